"""Run a plan's matrix on this machine or on a cluster."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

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
from samerun.harness import WAITING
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
from samerun.run.stages import Stages
from samerun.run.write_back import WriteBack, require_own_snapshots
from samerun.runtime.earlier_jobs import EarlierJobs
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
    on_results: Callable[[Results], object] = lambda results: None,
) -> Results:
    """Run the selected cells of the plan, and return a result for each.

    A cell is not executed if an earlier result still counts for it; `reuse` can change that.
    Stale locks are updated, or with `locked` refused. `consent` approves model routes, downloads
    and the like. `junit` names a JUnit XML file to write, and `markdown` a summary. With `write`,
    the files that checks made, changed or removed are made, changed or removed in the project too.
    `on_results` gets the results before the last containers are removed, which may take a while.
    """
    project = Project(Path(plan))
    request = RunRequest.of(plan, selection, reuse, consent, locked, write, junit, markdown)
    with open_stages(options, fastest=not project.is_unpacked) as stages:
        earlier = request.give_head_starts(stages)
        results = request.run(stages, request.files(project, stages.cache.scratch))
        on_results(results)
        if earlier:
            earlier.save()
        return results


@dataclass(frozen=True)
class RunRequest:
    """The arguments of `run`, which `watch` runs again and again."""

    plan: Path
    selection: Selection
    reuse: ReusePolicy
    consent: Consent
    locked: bool
    write: bool
    junit: Path | None
    summary: Path | None

    @classmethod
    def of(
        cls,
        plan: AnyPath,
        selection: Selection,
        reuse: ReusePolicy,
        consent: Consent,
        locked: bool,
        write: bool,
        junit: AnyPath | None,
        markdown: AnyPath | None,
    ) -> Self:
        plan, junit, summary = Path(plan), optional_path(junit), optional_path(markdown)
        arguments = [_from_folder(word, plan.parent) for word in selection.pytest_arguments]
        selection = replace(selection, pytest_arguments=arguments)
        check_reports(junit, summary)
        return cls(plan, selection, reuse, consent, locked, write, junit, summary)

    def files(self, project: Project, scratch: Path) -> ProjectFiles:
        outputs = [*filter(None, [self.junit, self.summary])]
        return ProjectFiles(project, scratch, outputs, consent=self.consent)

    def give_head_starts(self, stages: Stages) -> EarlierJobs | None:
        """Have the sandbox expect the jobs of the last such run. A fresh run starts them cold."""
        if self.reuse.fresh:
            return None
        harness, chosen = stages.tools.harness, self.selection
        selected = [chosen.python, chosen.snapshots, chosen.checks, chosen.pytest_arguments]
        key = [str(self.plan.resolve()), [*map(list, selected)], harness.digest]
        earlier = EarlierJobs(stages.cache, key)
        stages.tools.sandbox.expected.give_head_starts(earlier, harness.files[WAITING])
        return earlier

    def run(
        self,
        stages: Stages,
        files: ProjectFiles,
        around_cells: Callable[[LockFiles], AbstractContextManager[object]] = nullcontext,
    ) -> Results:
        """Run once. `around_cells` surrounds the work that is done with one state of the locks."""
        project, selection, write = files.project, self.selection, self.write
        cells = selection.cells(project.plan, stages.platform)
        if write:
            require_own_snapshots(project, cells)

        def run_cells(locks: LockFiles) -> tuple[Results, WriteBack]:
            with around_cells(locks):
                executor = project_executor(
                    stages,
                    files,
                    cells,
                    locks,
                    keeps_bytecode=True,
                    keeps_edits=write,
                    reuses_builds=not self.reuse.fresh,
                )
                results = run_project(stages, files, executor, selection, self.reuse, self.junit)
            return results, WriteBack(files, executor.inputs)

        results, write_back = with_current_locks(stages, files, selection, self.locked, run_cells)
        if write:
            edits = write_back.write(results.cells, results.stopped)
        else:
            edits = write_back.discard(results.cells)
        results = replace(results, edits=edits)
        results = _with_coverage(results, project, stages.progress)
        save_results_summary(self.summary, results, files)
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
