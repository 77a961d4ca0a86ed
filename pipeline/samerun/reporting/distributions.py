"""Say what a bundle shows of its own project's wheels and sdists."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from samerun.core.text import plural

if TYPE_CHECKING:
    from samerun.core.attest.contents import Distributed


def describe_tested(found: "Distributed") -> str:
    """Say in a few words how a file was tested, and whether samerun built it."""
    cells = plural(len(found.cells), "cell") if found.cells else "no cell"
    if not found.file.endswith(".whl"):
        return f"its wheel was tested by {cells}"
    return f"tested by {cells}" if found.is_built_here else f"built elsewhere, tested by {cells}"


def built_elsewhere(distributions: Iterable["Distributed"]) -> dict[str, list["Distributed"]]:
    """The files of each `wheels` snapshot."""
    by_snapshot: dict[str, list[Distributed]] = {}
    for found in distributions:
        if not found.is_built_here:
            by_snapshot.setdefault(found.snapshot, []).append(found)
    return by_snapshot


def describe_built_elsewhere(files: list["Distributed"]) -> str:
    """Say what a bundle does not show of one `wheels` snapshot."""
    untested = sum(not found.cells for found in files)
    words = f"samerun did not build its {plural(len(files), 'wheel')}"
    return f"{words}, and no cell tested {untested:,} of them" if untested else words


def distribution_document(found: "Distributed") -> dict[str, Any]:
    """A file for `--json`."""
    return {
        "file": found.file,
        "sha256": found.sha256,
        "snapshot": found.snapshot,
        "path": found.path,
        "built_here": found.is_built_here,
        "cells": [str(cell) for cell in found.cells],
    }
