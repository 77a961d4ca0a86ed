"""Combine what pytest-cov measured in the cells into one data file, with the host's paths."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from pydantic import Field, ValidationError

from samerun.core.formats.document import Model
from samerun.run.workdir import HostPaths
from samerun.store.atomic import replacing
from samerun.store.tree import File, Link, Spool

COVERAGE_REPORT = "run/coverage.json"  # the harness's pytest plugin writes this

_MAX_BYTES = 256 * 2**20
_Line = Annotated[int, Field(gt=-(10**7), lt=10**7)]  # in an arc, negative for entry and exit


class _Measured(Model):
    lines: list[_Line]
    arcs: list[tuple[_Line, _Line]]


class _Coverage(Model):
    has_arcs: bool
    is_relative: bool  # coverage's setting `relative_files`
    files: dict[str, _Measured]


def project_coverage(
    report: File | Link | None, paths: HostPaths, scratch: Path
) -> tuple[File | None, list[str]]:
    """A cell's coverage of the user's own files, by their paths on the host, and any warning.

    There is no coverage if the cell gave no usable report.
    """
    if not isinstance(report, File) or report.size > _MAX_BYTES:
        return None, []
    try:
        measured = _Coverage.model_validate_json(report.read())
    except ValidationError:
        return None, []
    files: dict[str, _Measured] = {}
    for name, each in measured.files.items():
        if path := paths.of(name):
            twin = files.get(path, each)  # a module may run both installed and from the source
            files[path] = _Measured(
                lines=sorted({*each.lines, *twin.lines}), arcs=sorted({*each.arcs, *twin.arcs})
            )
    ran = (paths.workdir.in_cell(name) for name, file in measured.files.items() if file.lines)
    modules, warnings = paths.workdir.modules, []
    if modules and not any(map(paths.workdir.code.is_own, ran)):
        warnings.append(
            "pytest-cov saw none of the snapshot's code run. "
            f"To measure it, give --cov={modules[0]}"
        )
    with Spool(scratch) as spool:
        return spool.add(measured.model_copy(update={"files": files}).encode()), warnings


def write_coverage(reports: Sequence[File], plan_folder: Path, destination: Path) -> None:
    """Write the union of these results of `project_coverage` as a data file of coverage.py."""
    from coverage import CoverageData  # noqa: PLC0415 (slow to import, and seldom needed)

    cells = [_Coverage.model_validate_json(each.read()) for each in reports]
    has_arcs = all(each.has_arcs for each in cells)  # a data file has either lines or arcs
    top = plan_folder.resolve()
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder, replacing(destination) as stream:
        data = CoverageData(f"{folder}/data")
        for cell in cells:
            files = {
                str(Path(path) if cell.is_relative else (top / path).resolve()): each
                for path, each in cell.files.items()
            }
            if has_arcs:
                data.add_arcs({path: each.arcs for path, each in files.items()})
            else:
                data.add_lines({path: each.lines for path, each in files.items()})
            data.touch_files(files)
        stream.write(Path(data.data_filename()).read_bytes())
