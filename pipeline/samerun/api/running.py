"""Run a plan's matrix on this machine or on a cluster."""

import os
from dataclasses import replace
from pathlib import Path

from samerun.api.options import Options
from samerun.api.paths import DEFAULT_PLAN, AnyPath, optional_path
from samerun.api.steps import (
    check_reports,
    open_stages,
    project_executor,
    run_project,
    save_results_summary,
    with_current_locks,
)
from samerun.errors import SamerunError
from samerun.host.paths import with_forward_slashes
from samerun.models.consent import Consent
from samerun.project.files import ProjectFiles
from samerun.project.locks import LockFiles
from samerun.project.plan import Project
from samerun.run.coverage_data import write_coverage
from samerun.run.history import ReusePolicy
from samerun.run.results import Results
from samerun.run.selection import Selection
from samerun.run.shell import open_shell
from samerun.run.write_back import WriteBack, require_own_snapshots
from samerun.store.destinations import COVERAGE_FILE, check_coverage_destination
from samerun.store.progress import Progress


def run(
    plan: AnyPath = DEFAULT_PLAN,
    *,
    selection: Selection = Selection(),
    reuse: ReusePolicy = ReusePolicy(),
    consent: Consent = Consent(),
    locked: bool = False,
    write: bool = False,
    junit: AnyPath | None = None,
    markdown: AnyPath | None = None,
    options: Options = Options(),
) -> Results:
    """Run the selected cells of the plan, and return a result for each.

    A cell is not executed if an earlier result still counts for it; `reuse` can change that.
    Stale locks are updated, or with `locked` refused. `consent` approves model routes, downloads
    and the like. `junit` names a JUnit XML file to write, and `markdown` a summary. With `write`,
    the files that checks made, changed or removed are made, changed or removed in the project too.
    """
    project = Project(Path(plan))
    junit, summary = optional_path(junit), optional_path(markdown)
    arguments = [_from_folder(word, project.folder) for word in selection.pytest_arguments]
    selection = replace(selection, pytest_arguments=arguments)
    check_reports(junit, summary)
    with open_stages(options, fastest=not project.is_unpacked) as stages:
        cells = selection.cells(project.plan, stages.platform)
        if write:
            require_own_snapshots(project, cells)
        outputs = [*filter(None, [junit, summary])]
        files = ProjectFiles(project, stages.cache.scratch, outputs, consent=consent)

        def run_cells(locks: LockFiles) -> tuple[Results, WriteBack]:
            executor = project_executor(
                stages,
                files,
                cells,
                locks,
                keeps_bytecode=True,
                keeps_edits=write,
                reuses_builds=not reuse.fresh,
            )
            results = run_project(stages, files, executor, selection, reuse, junit)
            return results, WriteBack(files, executor.inputs)

        results, write_back = with_current_locks(stages, files, selection, locked, run_cells)
        if write:
            edits = write_back.write(results.cells, results.stopped)
        else:
            edits = write_back.discard(results.cells)
        results = replace(results, edits=edits)
        results = _with_coverage(results, project, stages.progress)
        save_results_summary(summary, results, files)
        return results


def _from_folder(argument: str, folder: Path) -> str:
    """Shorten a test's absolute path, as an editor gives it, to one that works in a cell."""
    path, separator, test = argument.partition("::")
    real, top = Path(os.path.realpath(path)), folder.resolve()
    if os.path.isabs(path) and os.path.exists(real) and real.is_relative_to(top):
        return f"./{real.relative_to(top).as_posix()}{separator}{test}"
    return with_forward_slashes(argument, folder)


def _with_coverage(results: Results, project: Project, progress: Progress) -> Results:
    """Write the cells' combined coverage beside the plan, if any was measured."""
    reports = [each.coverage for each in results.cells if each.coverage]
    file = project.folder / COVERAGE_FILE
    if not reports:
        return results
    try:
        check_coverage_destination(file)
    except SamerunError as error:  # no reason to hide the results
        progress.note(f"No coverage was written: {error.problem} Move it away.")
        return results
    write_coverage(reports, project.folder, file)
    return replace(results, coverage=file)


def shell(
    plan: AnyPath = DEFAULT_PLAN,
    *,
    selection: Selection = Selection(),
    consent: Consent = Consent(),
    options: Options = Options(),
) -> int:
    """Open bash in the first selected cell, on this process's terminal, and return its status."""
    project = Project(Path(plan))
    with open_stages(options, fastest=not project.is_unpacked) as stages:
        cell = selection.cells(project.plan, stages.platform)[0]
        files = ProjectFiles(project, stages.cache.scratch, consent=consent)

        def open_cell(locks: LockFiles) -> int:
            executor = project_executor(stages, files, [cell], locks, reuses_builds=True)
            return open_shell(executor, cell, stages.progress)

        return with_current_locks(stages, files, selection, False, open_cell)
