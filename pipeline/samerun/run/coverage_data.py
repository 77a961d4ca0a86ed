"""Combine what pytest-cov measured in the cells into one data file, with the host's paths."""

import posixpath
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from pydantic import Field, ValidationError

from samerun.core.formats.document import Model
from samerun.run.workdir import Workdir
from samerun.store.atomic import replacing
from samerun.store.tree import File, Link, Spool, Tree

COVERAGE_REPORT = "run/coverage.json"  # the harness's pytest plugin writes this

_MAX_BYTES = 256 * 2**20
_Line = Annotated[int, Field(gt=-(10**7), lt=10**7)]  # in an arc, negative for entry and exit


class _Measured(Model):
    lines: list[_Line]
    arcs: list[tuple[_Line, _Line]]
    is_relative: bool = False  # as with coverage's `relative_files`


class _Coverage(Model):
    has_arcs: bool
    files: dict[str, _Measured]


def project_coverage(
    report: File | Link | None, workdir: Workdir, origins: dict[str, Tree], scratch: Path
) -> File | None:
    """A cell's coverage of the user's own files, by their paths from the plan's folder.

    `origins` has those files, under the folder that they were copied from. The result is None if
    the cell gave no usable report.
    """
    if not isinstance(report, File) or report.size > _MAX_BYTES:
        return None
    try:
        measured = _Coverage.model_validate_json(report.read())
    except ValidationError:
        return None
    files: dict[str, _Measured] = {}
    for name, each in measured.files.items():
        if path := next(_paths_on_host(name, workdir, origins), None):
            twin = files.get(path, each)  # a module may run both installed and from the source
            files[path] = _Measured(
                lines=sorted({*each.lines, *twin.lines}),
                arcs=sorted({*each.arcs, *twin.arcs}),
                is_relative=not name.startswith("/"),
            )
    with Spool(scratch) as spool:
        return spool.add(_Coverage(has_arcs=measured.has_arcs, files=files).encode())


def _paths_on_host(name: str, workdir: Workdir, origins: dict[str, Tree]) -> Iterator[str]:
    name = posixpath.normpath(posixpath.join("/src", name))
    _, is_installed, module = name.rpartition("/site-packages/")
    installed = [root + module for root in workdir.roots if is_installed and workdir.is_own(name)]
    for path in installed or [name.removeprefix("/src/")]:
        for folder, tree in origins.items():
            ran, given = workdir.tree.get(path), tree.get(path)
            # A build or a patch may have changed the file, and then its lines are other ones.
            if isinstance(ran, File) and isinstance(given, File) and ran.sha256 == given.sha256:
                yield posixpath.normpath(f"{folder}/{path}")


def write_coverage(reports: Sequence[File], plan_folder: Path, destination: Path) -> None:
    """Write the union of these results of `project_coverage` as a data file of coverage.py."""
    from coverage import CoverageData  # noqa: PLC0415 (slow to import, and seldom needed)

    cells = [_Coverage.model_validate_json(each.read()) for each in reports]
    has_arcs = all(each.has_arcs for each in cells)  # a data file has either lines or arcs
    top = plan_folder.resolve()
    with TemporaryDirectory() as folder, replacing(destination) as stream:
        data = CoverageData(f"{folder}/data")
        for cell in cells:
            files = {
                path if each.is_relative else str((top / path).resolve()): each
                for path, each in cell.files.items()
            }
            if has_arcs:
                data.add_arcs({path: each.arcs for path, each in files.items()})
            else:
                data.add_lines({path: each.lines for path, each in files.items()})
            data.touch_files(files)
        stream.write(Path(data.data_filename()).read_bytes())
