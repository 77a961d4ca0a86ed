"""What earlier runs left, and what this one leaves for the next."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from filelock import FileLock

from samerun import __version__
from samerun.core.formats.cells import Cell
from samerun.core.formats.digests import as_sha256
from samerun.core.formats.manifest import Manifest
from samerun.core.formats.verdict import Identity
from samerun.core.rules.identity import Experiment
from samerun.core.rules.reuse import Decision, Earlier, decide
from samerun.core.text import some
from samerun.gateway.journal import Journals
from samerun.project.watch import SourceCheck, Watch
from samerun.run.result_store import ResultStore
from samerun.run.results import CellResult
from samerun.store.threads import Memo


@dataclass(frozen=True)
class ReusePolicy:
    fresh: bool = False  # execute every cell
    assume_unchanged: bool = False
    clock: Callable[[], datetime] = lambda: datetime.now(UTC)


class History:
    """Without a watch, as in a rerun, there is no source on disk and no result is kept."""

    def __init__(
        self, store: ResultStore, experiment: Experiment, watch: Watch | None, policy: ReusePolicy
    ) -> None:
        self.store = store
        self._experiment = experiment
        self._watch = watch
        self._policy = policy
        self._listed = Memo[object]()

    def may_know(self, cell: Cell) -> bool:
        return not self._policy.fresh and self.store.folder(cell).exists()

    def consult(self, cell: Cell, identity: Identity) -> CellResult | Decision | None:
        """The result to reuse, or why the earlier one does not count, or None if there is none."""
        digest, policy = identity.digest(), self._policy
        found = self.store.get(cell, digest) or self.store.latest(cell)
        if found is None:
            return None
        superseded = bool(
            identity.routing and found.verdict and digest in self.journals(cell).identities()
        )
        decision = decide(
            identity,
            Earlier(found.identity, found.record, found.source, superseded),
            samerun=__version__,
            now=policy.clock(),
            assume_unchanged=policy.assume_unchanged,
        )
        if decision.reuse:
            return replace(found, decision=decision)
        return self._naming_files(decision, cell, found.identity)

    def check_source(self, cell: Cell) -> SourceCheck:
        return self._watch.check(cell) if self._watch else SourceCheck("unobserved")

    def lock(self, cell: Cell) -> FileLock:
        return self.store.cache.lock(self.store.folder(cell).name)

    def journals(self, cell: Cell) -> Journals:
        return Journals(self.store.folder(cell))

    def keep(self, result: CellResult, is_plans_own: bool) -> None:
        """A reused result is left as it is, so that its time and its doubts stay with it."""
        if self._watch and not result.reused:
            self.store.put(result)
            for manifest in self._manifests(result.cell).values():
                self._list(manifest)
        if self._watch and is_plans_own:
            self.store.mark_latest(result)
        if result.record.traffic and result.verdict and not result.reused:
            journals = self.journals(result.cell)
            # Those journals were all that kept their identities' older results from being reused.
            for identity in journals.identities() - {result.record.identity}:
                self.store.forget(result.cell, identity)
            journals.clear()

    def _manifests(self, cell: Cell) -> dict[str, Manifest]:
        """By the field of the identity that holds their digest."""
        experiment = self._experiment
        local = experiment.local_sources.get(cell.snapshot)
        inputs = {"inputs": experiment.inputs[cell.check]}
        return inputs | {"source.tree": local.tree} if local else inputs

    def _list(self, manifest: Manifest) -> None:
        self._listed.get(id(manifest), lambda: self.store.cache.add([manifest.encode()]))

    def _naming_files(self, decision: Decision, cell: Cell, earlier: Identity) -> Decision:
        digests = {"inputs": earlier.inputs, "source.tree": earlier.source.tree}
        named = {}
        for field, manifest in self._manifests(cell).items():
            reason, sha256 = f"{field} changed", as_sha256(digests[field])
            if reason in decision.reasons and (before := self.store.document(Manifest, sha256)):
                old, new = before.files, manifest.files
                changed = sorted(path for path in old | new if old.get(path) != new.get(path))
                named[reason] = f"{reason}: {some(changed, 3)}"
        return replace(decision, reasons=[named.get(each, each) for each in decision.reasons])
