"""Decide whether two CycloneDX SBOMs differ only in what they say about the build."""

from __future__ import annotations

import json
import re
from typing import Any

from samerun.audit.comparison.layout import INFO

SBOM_KEY = re.compile(rf"{INFO}sboms/[^/]+\.json")


def list_same_contents(published: bytes, rebuilt: bytes) -> bool:
    """Whether the SBOMs agree in all but their serial number, time, tools and build steps."""
    try:
        return _without_build(published) == _without_build(rebuilt)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return False  # One of them does not have CycloneDX's shape.


def _without_build(data: bytes) -> str:
    sbom = json.loads(data.decode(), object_pairs_hook=_unique_keys)
    if sbom["bomFormat"] != "CycloneDX":
        raise ValueError("it is of another format")
    sbom.pop("serialNumber", None)
    sbom.pop("formulation", None)
    metadata = sbom.get("metadata", {})
    metadata.pop("timestamp", None)
    tools = _references(metadata.pop("tools", None))

    # A tool must not take the reference of a part of the wheel, to hide that part's dependencies.
    tools -= _references(sbom)
    dependencies = sbom.get("dependencies", [])
    sbom["dependencies"] = [entry for entry in dependencies if entry["ref"] not in tools]
    return json.dumps(sbom, sort_keys=True)


def _references(value: object) -> set[str]:
    """Every `bom-ref` in a JSON value."""
    found = set()
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, list):
            waiting += value
        elif isinstance(value, dict):
            waiting += value.values()
            if "bom-ref" in value:
                found.add(value["bom-ref"])
    return found


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) != len(pairs):
        raise ValueError("a key appears twice")
    return fields
