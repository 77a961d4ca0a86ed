"""Write a plan that samerun has derived from another plan, from a bundle or from a script."""

import re
from collections.abc import Mapping
from typing import Any

import tomli_w

from samerun.core.formats.document import Model
from samerun.core.plan.model import Plan

Table = dict[str, Any]

_LIST = re.compile(r'^(\w+ = \[)\n((?:  ".*",\n)+)\]$', re.MULTILINE)
_WIDTH = 100


def table_of(part: Model, *without: str) -> Table:
    """The keys that a plan, or one of its tables, states."""
    return part.model_dump(mode="json", exclude_unset=True, exclude_none=True, exclude={*without})


def plan_bytes(document: Mapping[str, Any]) -> bytes:
    return _LIST.sub(_on_one_line, tomli_w.dumps(document, indent=2)).encode()


def _on_one_line(found: re.Match[str]) -> str:
    """tomli-w gives each item of a list its own line. No string that it writes spans lines."""
    items = (item[2:] for item in found[2].split(",\n")[:-1])
    line = f"{found[1]}{', '.join(items)}]"
    return line if len(line) <= _WIDTH else found[0]


def document_without_pins(plan: Plan) -> Table:
    """The plan's keys, less `pins`, which names a file of the host that no bundle has."""
    document = table_of(plan, "pins", "snapshots")
    if "snapshots" in plan.model_fields_set:
        # A snapshot with no key at all is written by leaving the table out, or else needs one.
        document["snapshots"] = {
            name: table_of(snapshot, "pins") or {"python": plan.pythons(name)}
            for name, snapshot in plan.snapshots.items()
        }
    return document


def as_a_folder(plan: Plan, name: str, path: str) -> Table:
    """The table of a `path` snapshot that is installed as the snapshot `name` is."""
    about_files = ("pypi", "sdist", "sha256", "git", "rev", "include", "exclude", "version")
    dropped = (*about_files, "blobs", "pins")
    kept = {key: value for key, value in plan.settings(name).data().items() if key not in dropped}
    return kept | {"path": path}
