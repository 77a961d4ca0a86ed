"""The steps that the commands which build or run something have in common."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from samerun.api.locking import Locking, current_locks, solve_locks
from samerun.api.options import Options
from samerun.cluster.address import check_scheduler
from samerun.core.formats.cells import Cell
from samerun.core.text import short_list
from samerun.errors import SamerunError
from samerun.harness import HarnessCode, own_code
from samerun.models.consent import Bindings, bind_planned, route_keys_of
from samerun.models.interface import ModelRoutes, Recording
from samerun.project.files import ProjectFiles
from samerun.project.inputs import RunInputs, gather_inputs
from samerun.project.left_out import LeftOut
from samerun.project.locks import LockFiles, StaleLocks
from samerun.project.outputs import record_logs, record_outputs
from samerun.project.plan import Project
from samerun.project.published import published_snapshots
from samerun.project.watch import CopiedFiles, Watch
from samerun.run.executor import CellExecutor
from samerun.run.history import History, ReusePolicy, is_finished
from samerun.run.matrix import ConnectCluster, MatrixRun
from samerun.run.plan_home import PlanHome
from samerun.run.result_store import ResultStore
from samerun.run.results import Results
from samerun.run.results_folder import ResultsFolder
from samerun.run.selection import Selection
from samerun.run.stages import Stages, connect_stages
from samerun.run.write_back import WriteBack
from samerun.runtime.pruning import open_limited_cache
from samerun.store.destinations import check_junit_destination, check_summary, write_summary

T = TypeVar("T")


@contextmanager
def open_stages(
    options: Options,
    *,
    rehash: bool = False,
    fastest: bool = True,
    harness_code: HarnessCode | None = None,
) -> Iterator[Stages]:
    """Open the cache and connect the stages, with this samerun's harness unless given another.

    With `rehash`, every cache entry is hashed again. Without `fastest`, the strongest runtime is
    preferred.
    """
    if options.scheduler is not None:
        check_scheduler(options.scheduler)
    code = harness_code or own_code()
    progress = options.progress
    with (
        open_limited_cache(rehash, progress.note) as opened,
        connect_stages(opened, code, options.runtime, options.jobs, progress, fastest) as stages,
    ):
        yield replace(stages, scheduler=options.scheduler)


def project_inputs(
    stages: Stages,
    files: ProjectFiles,
    cells: Sequence[Cell],
    locks: LockFiles | None = None,
    snapshots: Iterable[str] = (),
) -> RunInputs:
    """Copy what these cells and snapshots need from the project, locking it first if need be."""
    locks = locks or current_locks(stages, files, Locking.FIRST)
    return gather_inputs(files, locks, stages.archives, stages.tools.harness, cells, snapshots)


def project_executor(
    stages: Stages,
    files: ProjectFiles,
    cells: Sequence[Cell],
    locks: LockFiles | None = None,
    keeps_bytecode: bool = False,
    keeps_edits: bool = False,
    from_sdist: bool = False,
    reuses_builds: bool = False,
) -> CellExecutor:
    """With `from_sdist`, a package that may be published is built as `python -m build` does it.

    With `reuses_builds`, wheels and compiled code may come from builds of earlier states of the
    project. Leave it off for `--fresh`, and for whatever is signed.
    """
    inputs = project_inputs(stages, files, cells, locks)
    if from_sdist:
        inputs = replace(inputs, from_sdist=published_snapshots(inputs), compares_wheels=True)
    note_left_out_logs(stages, files)
    builds_of = files.project.folder if reuses_builds else None
    return stages.executor(replace(inputs, keeps_edits=keeps_edits), keeps_bytecode, builds_of)


def with_current_locks(
    stages: Stages,
    files: ProjectFiles,
    selection: Selection,
    locked: bool,
    work: Callable[[LockFiles], T],
) -> T:
    """Do `work` with locks that are up to date for the selection, unless they are to stay `locked`.

    Only a build shows that a project's own requirements have changed. `work` builds before it
    starts any cell, so it can then begin again.
    """
    stages.runtime.look_ahead()
    plan = files.project.plan
    only = set()
    for selected in selection.snapshots or plan.snapshots:
        for name in plan.lineage(selected):  # so that they keep one commit
            only |= {
                v for v in plan.variants(name) if v.python in (selection.python or plan.python)
            }
    locks = current_locks(stages, files, Locking.NEVER if locked else Locking.UPDATE, only)
    try:
        return work(locks)
    except StaleLocks:
        if locked or files.project.is_unpacked:
            raise
    return work(solve_locks(stages, files, locks.locks, only))


def note_left_out_logs(stages: Stages, files: ProjectFiles) -> None:
    if logs := files.left_out_logs():
        stages.progress.note(
            f"Cells do not get untracked logs: {short_list(logs)}. If a check reads one, add it "
            "to Git or name it in `inputs`. Otherwise list it in .gitignore."
        )


def _cluster_for(stages: Stages, local: CellExecutor) -> ConnectCluster | None:
    """How a run reaches the cluster that the options name, if they name one."""
    if stages.scheduler is None:
        return None
    from samerun.cluster.client import connect  # noqa: PLC0415 (needs the `cluster` extra)

    return partial(connect, stages.scheduler, local, stages.archives, stages.runtime_name)


def fresh_matrix(
    stages: Stages,
    executor: CellExecutor,
    owner: Path,
    folder: ResultsFolder,
    bindings: Bindings,
    recordings: Mapping[Cell, Recording],
) -> MatrixRun:
    """A run of a bundle's cells that reuses nothing. Its results are cached as those of `owner`."""
    store = ResultStore(stages.cache, owner.resolve())
    history = History(store, executor.inputs.experiment, None, ReusePolicy(fresh=True))
    models = ModelRoutes(lambda _: bindings, recordings)
    cluster = _cluster_for(stages, executor)
    return MatrixRun(executor, history, folder, Selection(), stages.progress, models, cluster)


def run_project(
    stages: Stages,
    files: ProjectFiles,
    executor: CellExecutor,
    selection: Selection = Selection(),
    reuse: ReusePolicy = ReusePolicy(),
    junit: Path | None = None,
    is_release: bool = False,
) -> Results:
    """Run the selected cells of a project, while watching its files for edits."""
    project = files.project
    inputs = executor.inputs
    copied = CopiedFiles(inputs.check_inputs, inputs.local_trees, inputs.patches, inputs.members_of)
    watch = Watch(files, copied)
    needs_files = WriteBack(files, inputs).has_changes if inputs.keeps_edits else None
    record_logs(project)
    home = PlanHome(stages.cache, project)
    store = ResultStore(stages.cache, home.owner)
    history = History(store, inputs.experiment, watch, reuse, needs_files, home, is_release)
    folder = ResultsFolder(project.results)
    cluster = _cluster_for(stages, executor)
    cells = selection.cells(project.plan, stages.platform)
    recordings = history.recordings(cells, selection.pytest_arguments) if reuse.replay else {}
    bind = partial(bind_planned, project.plan, project.plan_file, files.consent)
    models = ModelRoutes(bind, recordings)
    matrix = MatrixRun(executor, history, folder, selection, stages.progress, models, cluster)
    finder = LeftOut(files, inputs)
    left_out = {place: finder.of(*place) for place in {cell[:2] for cell in cells}}
    with closing(watch):
        results = matrix.run(cells)
    told = [replace(result, left_out=left_out[result.cell[:2]]) for result in results.cells]
    results = replace(results, cells=told)
    if junit:
        from samerun.run.summaries import write_junit  # noqa: PLC0415 (it loads XML)

        check_junit_destination(junit)
        write_junit(results, junit, route_keys_of(project.plan))
        record_outputs(project, [junit])
    return results


def retire_released_answers(stages: Stages, project: Project, results: Results) -> None:
    """Note that a bundle holds these results' answers, so that no other release resumes them.

    If a cell lacked an answer, as when a quota ran out, the next release needs them all.
    """
    if not all(is_finished(result) for result in results.cells if result.recording):
        return
    store = ResultStore(stages.cache, PlanHome(stages.cache, project).owner)
    for result in results.cells:
        cell, identity = result.cell, result.record.identity
        store.retire_answers(cell, identity, store.answer_logs(cell).unreleased(identity))


def check_reports(junit: Path | None, summary: Path | None, others: Sequence[Path] = ()) -> None:
    """Raise unless a JUnit report and a summary can be written, beside these other outputs."""
    if junit:
        check_junit_destination(junit, others)
    if summary and summary.resolve() in (each.resolve() for each in (*others, junit) if each):
        raise SamerunError(f"{summary} is where another output goes.", "Choose another --markdown.")
    check_summary(summary)


def save_results_summary(summary: Path | None, results: Results, files: ProjectFiles) -> None:
    """Write the Markdown of a project's results, if there is a path for it."""
    if summary:
        from samerun.run.summaries import results_paragraphs  # noqa: PLC0415 (it loads XML)

        may_quote = not files.hidden(files.project.plan.publish)
        save_summary(summary, results_paragraphs(results, may_quote), files.project)


def save_summary(summary: Path | None, paragraphs: Iterable[str], project: Project | None) -> None:
    """Write the Markdown if there is a path for it, and note it among the project's outputs."""
    if summary:
        write_summary(summary, paragraphs, route_keys_of(project.plan) if project else None)
        if project:
            record_outputs(project, [summary])
