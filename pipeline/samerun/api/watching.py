"""Run a plan's matrix again at each save."""

import gc
import threading
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial

from samerun.api.options import Options
from samerun.api.paths import DEFAULT_PLAN, AnyPath
from samerun.api.running import RunRequest
from samerun.api.steps import check_reports, open_stages
from samerun.core.formats.cells import Cell
from samerun.core.formats.document import Platform
from samerun.core.plan.model import Plan
from samerun.errors import SamerunError, as_error
from samerun.models.consent import Consent
from samerun.project.locks import LockFiles, read_locks
from samerun.project.plan import UNPACKED_MARK, Project
from samerun.project.reading import Reading
from samerun.project.saves import Saves, is_looking_for_saves
from samerun.run.history import ReusePolicy
from samerun.run.results import Results
from samerun.run.selection import Selection
from samerun.run.stages import Stages
from samerun.runtime.sandbox import Stopped
from samerun.store.cache import open_cache
from samerun.store.threads import wait_for_dropped_work

_WINDING_UP_SECONDS = 5


def watch(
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
    on_start: Callable[[Sequence[str]], object] = lambda changed: None,
) -> Generator[Results | SamerunError, None, None]:
    """Do what `run` does, now and whenever a file changes that the selected cells depend on.

    It yields each run's results, or the error that `run` would have raised, and never ends. A run
    that a save makes out of date is dropped, and yields nothing. `on_start` is called before each
    run, with the names of what has changed. Close the generator to end its containers.

    Cells with model routes run only with `reuse.replay`. With `write`, the run that follows a
    write shows the state of the written files, and writes nothing itself.
    """
    if ask := consent.ask_paths:
        consent = replace(consent, ask_paths=lambda new: not is_looking_for_saves() and ask(new))
    request = RunRequest.of(plan, selection, reuse, consent, locked, write, junit, markdown)
    if selection.debugger:
        raise SamerunError(
            f"A save would end the debugger, so --watch does not take {selection.debugger}.",
            "Debug without --watch.",
        )
    if options.scheduler is not None:
        raise SamerunError("--watch runs cells only on this machine.", "Leave out --scheduler.")
    if not request.plan.is_file():
        Project(request.plan)  # raises the usual error
    return _runs(request, options, on_start)


def _runs(
    request: RunRequest, options: Options, on_start: Callable[[Sequence[str]], object]
) -> Generator[Results | SamerunError, None, None]:
    fastest = not (request.plan.parent / UNPACKED_MARK).exists()
    with ExitStack() as stack:
        scratch = stack.enter_context(open_cache(rehash=False)).scratch
        saves, has_written = None, False
        while True:
            # Each run has stages of its own, so that nothing adds up over hours.
            with open_stages(options, fastest=fastest) as stages:
                earlier = request.give_head_starts(stages)
                if not saves:
                    select = partial(_select, request, stages.platform)
                    read = partial(Reading, request.plan, select, request.files, scratch)
                    saves = stack.enter_context(closing(Saves(read, options.progress.note)))
                elif earlier:
                    _start_containers(request, stages, {job.image for job in earlier.jobs})
                if not saves.is_due:  # in this thread, a finalizer could swallow Ctrl-C
                    threading.Thread(target=gc.collect).start()
                follows_write = has_written and saves.catch_up()
                reading, changed = saves.next(stages.tools.sandbox.interrupt)
                on_start(changed)
                asked = replace(request, write=False) if follows_write else request
                outcome, has_written = _run(asked, stages, reading, saves), False
                if outcome:
                    yield outcome
                if isinstance(outcome, Results):
                    has_written = bool(outcome.edits.written or outcome.edits.removed)
                    if earlier:
                        earlier.save()


def _select(request: RunRequest, platform: Platform, plan: Plan) -> list[Cell]:
    cells = request.selection.cells(plan, platform)
    for cell in cells:
        if plan.checks[cell.check].routes and not request.reuse.replay:
            raise SamerunError(
                f"The check {cell.check!r} has model routes, and --watch sends no request to a "
                "model, since each save could cost money.",
                "Add --replay, or choose other checks with --check.",
            )
    return cells


def _start_containers(request: RunRequest, stages: Stages, used: Collection[str]) -> None:
    """Start the next run's containers, in those of the `used` images that are still locked."""
    with suppress(SamerunError, OSError):  # the run reports it
        project = Project(request.plan)
        if lock_files := read_locks(project):
            specs = [locked.spec for locked in lock_files.locks.images.images]
            images = {s.digest(): stages.images.build(s) for s in specs if s.digest() in used}
            stages.tools.sandbox.expected.expect_earlier(images)


def _run(
    request: RunRequest, stages: Stages, reading: Reading, saves: Saves
) -> Results | SamerunError | None:
    """Run the copies of `reading`. Returns None if a save has made that pointless."""

    @contextmanager
    def unless_outdated(locks: LockFiles) -> Iterator[None]:
        with saves.keeping(locks):
            yield
        if saves.is_due:  # so that it writes nothing
            raise Stopped

    failure = None
    try:
        if not reading.files:
            return reading.error
        _select(request, stages.platform, reading.files.project.plan)
        check_reports(request.junit, request.summary)
        return request.run(stages, reading.files, unless_outdated)
    except (Stopped, SamerunError, OSError) as error:
        failure = error
        stages.tools.sandbox.stop()
        # A thread that is still judging a cell must not write over the next run's results.
        wait_for_dropped_work(_WINDING_UP_SECONDS)
        if saves.is_due:
            return None
        if isinstance(error, Stopped):
            raise
        return as_error(error)
    finally:
        saves.end_run(failure)
