"""Find earlier results that a run can reuse, and store its new results for later runs."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from samerun.core.formats.cells import Cell
from samerun.core.formats.digests import as_sha256
from samerun.core.formats.manifest import Manifest
from samerun.core.formats.verdict import Identity
from samerun.core.judge.attribution import completed_by_retry
from samerun.core.judge.breakdowns import STACK
from samerun.core.judge.expectations import FAILURES
from samerun.core.judge.outcomes import END_OF_LOG
from samerun.core.plan.experiment import Experiment
from samerun.errors import SamerunError
from samerun.models.interface import AnswerLog, Journals, KeptAnswer, Recording, read_answers
from samerun.project.watch import Watch
from samerun.run.plan_home import PlanHome
from samerun.run.result_store import ResultStore
from samerun.run.results import CellResult
from samerun.run.reuse import Decision, Earlier, decide, may_resume, standing_failures
from samerun.store.stamps import SourceCheck
from samerun.store.threads import Memo
from samerun.version import exact_version


@dataclass(frozen=True)
class ReusePolicy:
    """The settings that say when a run may reuse a cell's earlier result.

    By default, a result is reused only if it is known to come from the same experiment.

    Attributes:
        fresh: Execute every cell, and reuse no result or answer (`--fresh`).
        assume_unchanged: Also reuse a result under 48 hours old when samerun cannot tell whether
            it still counts, such as one from a model with no fixed version (`--assume-unchanged`).
            A result with a known difference is never reused.
        replay: Answer model requests from each cell's last recording, and send none (`--replay`).
        clock: Returns the current time, with a time zone. It is used to measure those 48 hours.
    """

    fresh: bool = False
    assume_unchanged: bool = False
    clock: Callable[[], datetime] = lambda: datetime.now(UTC)
    replay: bool = False


class History:
    """The stored results of a plan's cells, with the policy for reusing them.

    A rerun has no project on disk and so no `watch`. Its results are not stored. A result for which
    `needs_files` is true is reused only if it has routes, since of the others' edits the cache has
    only the names. A release reuses no result, and its cells' answers can be resumed until it has
    written a bundle for which none was missing.
    """

    def __init__(
        self,
        store: ResultStore,
        experiment: Experiment,
        watch: Watch | None,
        policy: ReusePolicy,
        needs_files: Callable[[CellResult], bool] | None = None,
        home: PlanHome | None = None,
        is_release: bool = False,
    ) -> None:
        self._home = home
        self._is_release = is_release
        self.store = store
        self._experiment = experiment
        self._watch = watch
        self._policy = policy
        self._needs_files = needs_files
        self._listed = Memo[object]()

    def may_know(self, cell: Cell) -> bool:
        """Whether a reusable result may exist. Unlike `consult`, this needs no image."""
        return not (self._policy.fresh or self._is_release) and self.store.folder(cell).exists()

    def consult(self, cell: Cell, identity: Identity) -> CellResult | Decision | None:
        """Look for an earlier result of the cell.

        Returns the result if it can be reused, a `Decision` that says why if it cannot, and None if
        there is no earlier result.
        """
        digest, policy = identity.digest(), self._policy
        found = self.store.get(cell, digest) or self.store.latest(cell)
        if found is None:
            return None
        superseded = bool(
            identity.routing and found.verdict and digest in self.journals(cell).identities()
        )
        unexpected = found.status == "unexpected"
        decision = decide(
            identity,
            Earlier(found.identity, found.record, found.source, superseded, unexpected),
            samerun=exact_version(),
            now=policy.clock(),
            assume_unchanged=policy.assume_unchanged,
            changed_files=self._changed_files(cell, found.identity),
            needs_recording=bool(self._experiment.plan.checks[cell.check].record),
        )
        if (
            decision.reuse
            and not identity.routing
            and self._needs_files
            and self._needs_files(found)
        ):
            return Decision("refused", ["--write needs the files that it edited"])
        return replace(found, decision=decision) if decision.reuse else decision

    def check_source(self, cell: Cell, *, before_request: bool = False) -> SourceCheck:
        """Whether the cell's files on disk still match the copies that this run made."""
        if not self._watch:
            return SourceCheck("unobserved")
        return self._watch.check(cell, before_request=before_request)

    def recordings(self, cells: Sequence[Cell], arguments: Sequence[str]) -> dict[Cell, Recording]:
        """The last recording of each of these cells that has routes. Raises if one has none."""
        found, checks = {}, self._experiment.plan.checks
        for cell in cells:
            if not checks[cell.check].routes:
                continue
            if not (recording := self.store.last_recording(cell, arguments)):
                problem = f"There is no recording of {cell} to replay."
                next_step = "Run it once without --replay, or leave it out with --check."
                if not checks[cell.check].record:
                    next_step = f"Add `record = true` to the check {cell.check!r}. {next_step}"
                raise SamerunError(problem, next_step)
            found[cell] = recording
        return found

    def other_recordings(self, cell: Cell, tried: Recording) -> Iterator[Recording]:
        """Yield the recordings that a replay may turn to. A rerun has only its bundle's."""
        for recording in self.store.all_recordings(cell) if self._watch else ():
            if recording.file.sha256 != tried.file.sha256:
                yield recording

    def remember_home(self) -> None:
        """Make sure that the plan finds its results again if its folder is moved."""
        if self._home:
            self._home.remember()

    def open_answers(
        self, cell: Cell, identity: Identity
    ) -> tuple[AnswerLog | None, list[KeptAnswer]]:
        """The log for a new execution's answers, and the earlier ones that it may go on from.

        Hold the cell's lock.
        """
        if not self._watch:
            return None, []
        logs, digest, now = self.store.answer_logs(cell), identity.digest(), self._policy.clock()
        earlier = logs.unfinished(digest)
        if self._is_release:
            earlier = [*logs.unreleased(digest), *earlier]
        kept = []
        if self._policy.fresh:
            self.store.retire_answers(cell, digest, earlier)
        else:
            kept = read_answers(earlier, self.store.cache.scratch)
        started = now.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        recent = [answer for answer in kept if may_resume(answer.record, now)]
        return logs.new(digest, started), recent

    def lock(self, cell: Cell) -> AbstractContextManager[None]:
        """The file lock that keeps two runs from executing a cell with model routes at once."""
        return self.store.cache.lock(self.store.folder(cell).name)

    def journals(self, cell: Cell) -> Journals:
        """The gateway's logs of the model requests that the cell sent since its last verdict."""
        return Journals(self.store.folder(cell))

    def keep(self, result: CellResult, is_plans_own: bool, arguments: Sequence[str]) -> None:
        """Store a result for later runs. A reused result keeps its original entry and start time.

        `is_plans_own` is false if options such as `--no-expect` changed the cell's identity. Such a
        result does not become the cell's latest. A replay is not stored at all. `arguments` are
        those that the run added to pytest's.
        """
        if self._watch and result.identity.kind == "pytest":
            self._note_failures(result)
        if result.replayed:
            return
        if self._watch and not result.reused:
            self.store.put(result)
            for manifest in self._manifests(result.cell).values():
                self._list(manifest)
        if self._watch and result.record.traffic and result.recording:
            recording = Recording(result.record.traffic, result.recording)
            added = arguments if result.identity.partial else ()
            self.store.mark_recording(result.cell, recording, added, _went_well(result, recording))
            if not result.reused:
                self._close_answers(result)
        if self._watch and is_plans_own:
            self.store.mark_latest(result)
        if result.record.traffic and result.verdict and not result.reused:
            journals = self.journals(result.cell)
            # A leftover journal marks an interrupted execution, and blocks the reuse of that
            # identity's older result. So those results must go before the journals are cleared.
            for identity in journals.identities() - {result.record.identity}:
                self.store.forget(result.cell, identity)
            journals.clear()

    def add_failures(self, cell: Cell, tests: Collection[str]) -> None:
        """Add to the list for `--lf` the tests that failed in a cell before it was stopped."""
        if tests and self._experiment.plan.checks[cell.check].kind == "pytest":
            self.store.set_last_failed(cell, {*self.store.last_failed(cell), *tests})

    def _close_answers(self, result: CellResult) -> None:
        """Leave an execution's answers to be resumed only by whatever still needs them."""
        if not is_finished(result):
            return
        logs, identity = self.store.answer_logs(result.cell), result.record.identity
        if self._is_release:
            logs.keep_for_release(identity)
        else:
            self.store.retire_answers(result.cell, identity, logs.unfinished(identity))

    def _note_failures(self, result: CellResult) -> None:
        """Update the list for `--lf`. An unexpected failure stays on it until it runs again."""
        before = self.store.last_failed(result.cell)
        if not result.verdict:
            failed = before | result.unexpected_tracebacks.keys() - {END_OF_LOG, STACK}
        else:
            failed = {each for each in result.judgement.surprises if result.tests[each] in FAILURES}
            if result.identity.partial:
                ran = {*result.tests, *(test.partition("::")[0] for test in result.tests)}
                failed |= before - ran
        if failed != before:
            self.store.set_last_failed(result.cell, failed)

    def _manifests(self, cell: Cell) -> dict[str, Manifest]:
        """The cell's file lists, by the field of the identity that holds each one's digest."""
        experiment = self._experiment
        local = experiment.local_sources.get(cell.snapshot)
        inputs = {"inputs": experiment.inputs[cell.check]}
        for _, name in experiment.locks.outside_members([cell]):
            inputs[f"members.{name}.tree"] = experiment.member_sources[cell.snapshot, name].tree
        return inputs | {"source.tree": local.tree} if local else inputs

    def _list(self, manifest: Manifest) -> None:
        """Save a file list in the cache, so that a later run can name the files that changed."""
        self._listed.get(id(manifest), lambda: self.store.cache.add([manifest.encode()]))

    def _changed_files(self, cell: Cell, earlier: Identity) -> dict[str, list[str]]:
        """The files that differ from an earlier result's, by the identity's field for them."""
        digests = {"inputs": earlier.inputs, "source.tree": earlier.source.tree}
        digests |= {
            f"members.{name}.tree": own.tree for name, own in (earlier.members or {}).items()
        }
        changed = {}
        for field, manifest in self._manifests(cell).items():
            if manifest.digest() == digests.get(field, manifest.digest()):
                continue
            if before := self.store.document(Manifest, as_sha256(digests[field])):
                old, new = before.files, manifest.files
                changed[field] = sorted(
                    path for path in old | new if old.get(path) != new.get(path)
                )
        return changed


def is_finished(result: CellResult) -> bool:
    """Whether a live execution reached a verdict that does not rest on a missing answer."""
    routing, traffic = result.identity.routing, result.record.traffic
    assert routing and traffic
    if not result.verdict or any(standing_failures(routing, traffic)):
        return False
    retried = completed_by_retry(traffic.requests)
    is_cut_off = any(
        request.outcome == "unknown" and request.id not in retried for request in traffic.requests
    )
    return not (is_cut_off and result.status == "unexpected")


def _went_well(result: CellResult, recording: Recording) -> bool:
    """Whether a live execution is as expected, with an answer to everything that it asked."""
    assert result.identity.routing
    failures = standing_failures(result.identity.routing, recording.traffic)
    return result.status == "as-expected" and recording.answers > 0 and not any(failures)
