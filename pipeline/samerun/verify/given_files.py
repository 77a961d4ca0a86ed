"""Hold files on disk against those that a bundle's cells tested, for `verify --file`."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from samerun.core.attest.contents import BundleContents, RecordedCell
from samerun.core.formats.cells import Cell
from samerun.core.text import plural
from samerun.errors import SamerunError

FileResult = Literal["tested", "untested", "unused-sdist", "other-name", "other-bytes", "unknown"]


@dataclass(frozen=True)
class CheckedFile:
    """A file on disk, and whether it is one that the bundle's cells tested."""

    path: Path
    sha256: str
    result: FileResult
    reason: str
    cells: Sequence[Cell] = ()

    @property
    def is_tested(self) -> bool:
        return self.result == "tested"

    def document(self) -> dict[str, Any]:
        cells = [str(cell) for cell in self.cells]
        return vars(self) | {"path": str(self.path), "cells": cells}


def check_files(bundle: BundleContents, paths: Sequence[Path]) -> list[CheckedFile]:
    """Say of each file whether cells tested it, by name and bytes."""
    if not paths:
        raise SamerunError("The list of files to check is empty.", "Name a wheel or an sdist.")
    known: dict[tuple[str, str], list[Cell]] = {}
    for found in bundle.distributions:
        known.setdefault((found.file, found.sha256), []).extend(found.cells)
    for cell, result in bundle.cells.items():
        if bundle.experiment.plan.snapshots[cell.snapshot].pypi and not result.is_only_built:
            for key in _files_of_release(result):
                known.setdefault(key, []).append(cell)
    used_sdists = {build.record.sdist for build in bundle.builds.values()}
    uninstalled = _uninstalled_files(bundle)
    return [_check(path, known, used_sdists, uninstalled) for path in paths]


def _uninstalled_files(bundle: BundleContents) -> set[tuple[str, str]]:
    """The name and hash of what was only downloaded from an index, built, or built from."""
    plan = bundle.experiment.plan
    packages, found = plan.downloaded_packages(*plan.checks), set[tuple[str, str]]()
    for result in bundle.cells.values():
        if result.is_only_built and result.build:
            found.update(result.build.record.files.items())
            packages += filter(None, [result.source.archive])
    return found | {(package.file, package.sha256) for package in packages}


def _files_of_release(result: RecordedCell) -> list[tuple[str, str]]:
    """The published wheel that a cell installed, or the published sdist of that wheel."""
    archive = result.source.archive
    if result.verdict and archive and (archive.is_wheel or result.record.wheel):
        return [(archive.file, archive.sha256)]
    return []


def _check(
    path: Path,
    known: dict[tuple[str, str], list[Cell]],
    used_sdists: set[str | None],
    uninstalled: set[tuple[str, str]],
) -> CheckedFile:
    name, sha256 = path.name, _hash(path)
    is_wheel = name.endswith(".whl")
    if cells := known.get((name, sha256)):
        what = "this wheel" if is_wheel else "a wheel that was built from this sdist"
        reason = f"{plural(len(cells), 'cell')} tested {what}"
        return CheckedFile(path, sha256, "tested", reason, cells)
    if (name, sha256) in uninstalled:
        return CheckedFile(
            path, sha256, "untested", "the bundle names it, but no cell installed it"
        )
    if (name, sha256) in known:
        if is_wheel or name in used_sdists:
            return CheckedFile(path, sha256, "untested", "it is signed, but no cell tested it")
        reason = "it is signed, but the wheel that the cells tested was not built from it"
        return CheckedFile(path, sha256, "unused-sdist", reason)
    named = [*known, *sorted(uninstalled)]
    for other_name, other_sha256 in named:
        if other_sha256 == sha256:
            reason = f"the bundle has these bytes under another name, {other_name}"
            return CheckedFile(path, sha256, "other-name", reason)
    if any(other_name == name for other_name, _ in named):
        reason = "the bundle's file of this name has other bytes"
        return CheckedFile(path, sha256, "other-bytes", reason)
    reason = "the bundle has no wheel or sdist with this name or these bytes"
    return CheckedFile(path, sha256, "unknown", reason)


def _hash(path: Path) -> str:
    if path.is_dir():
        raise SamerunError(f"{path} is a folder.", f"Name its files, as in --file {path / '*'}.")
    if not path.is_file():
        raise SamerunError(f"There is no file {path}.", "Give --file a wheel or an sdist.")
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
