"""What the early look knows of each cell's last whole run: its tests' times, and its files."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from pydantic import Field

from samerun.build.installed import InstalledSnapshot
from samerun.core.formats.cells import Cell
from samerun.core.formats.digests import Sha256, sha256_of
from samerun.core.formats.document import Model, canonical
from samerun.core.judge.expectations import FAILURES
from samerun.project.inputs import RunInputs
from samerun.run.early.budget import is_worth_a_look
from samerun.run.early.last_build import LastBuild
from samerun.run.early.outline import Name, Outline
from samerun.run.result_store import ResultStore
from samerun.run.results import CellResult
from samerun.store.cache import read_pointer, write_pointer
from samerun.store.threads import Memo
from samerun.store.tree import File, files_of, placed_in

_LARGEST_SOURCE = 2**21  # bytes. A larger file was generated, and counts as data
_MOST_DURATION_BYTES = 2**24


class Durations(Model):
    """What the harness notes of the time of one run of pytest."""

    seconds: float = Field(ge=0, allow_inf_nan=False)
    tests: dict[str, float]  # by id, without parameters


class LastRun(Model):
    """A cell's last run of all its tests. It only guides the next early look."""

    setup: Sha256  # of the plan and the locks
    seconds: float  # of the whole cell
    durations: Durations
    files: dict[str, str]  # the SHA-256 of each of the user's files
    checksums: dict[str, dict[str, int]]  # of the definitions in each Python file
    failed: list[str]  # unexpectedly, in a command. The store has those of a pytest check
    misleading: list[str]  # tests that failed only in an early look
    build: LastBuild | None = None


class LastRuns:
    """The last runs of a plan's cells, held against the files of this run."""

    def __init__(self, store: ResultStore, inputs: RunInputs) -> None:
        self._store = store
        self._inputs = inputs
        self._checksums = Memo[dict[str, int]]()
        self._read = Memo[LastRun | None]()

    def has(self, cell: Cell) -> bool:
        """A quick check, which reads no run."""
        return self._pointer(cell).exists()

    def of(self, cell: Cell) -> LastRun | None:
        def read() -> LastRun | None:
            hashes = read_pointer(self._pointer(cell))
            file = self._store.cache.find(hashes[0]) if hashes else None
            try:
                return LastRun.model_validate_json(file.read()) if file else None
            except ValueError:
                return None

        return self._read.get(cell, read)

    @property
    def setup(self) -> Sha256:
        return sha256_of(b"".join(self._inputs.documents.values()))

    def files(self, cell: Cell) -> dict[str, File]:
        """The user's files that the cell gets today."""
        inputs = self._inputs
        tree = inputs.check_inputs[cell.check] | inputs.local_trees.get(cell.snapshot, {})
        for folder, member in inputs.members_of(cell).items():
            tree |= placed_in(folder, member)
        return files_of(tree)

    def sources(self, cell: Cell) -> dict[str, File]:
        """The Python files among those."""
        found = {}
        for path, file in self.files(cell).items():
            if path.endswith(".py") and file.size <= _LARGEST_SOURCE:
                found[path] = file
        return found

    def edits(self, cell: Cell, last: LastRun) -> dict[str, list[Name]]:
        """Each file that has changed, with its definitions that are new, changed or gone."""
        files, sources, edits = self.files(cell), self.sources(cell), {}
        for path in files.keys() | last.files.keys():
            if path in files and files[path].sha256 == last.files.get(path):
                continue
            old = last.checksums.get(path, {})
            new = self._checksums_of(sources[path]) if path in sources else {}
            names = [name for name in new | old if old.get(name) != new.get(name)]
            edits[path] = [tuple(filter(None, name.split("."))) for name in names]
        return edits

    def remember(
        self, result: CellResult, snapshot: InstalledSnapshot, misled: Sequence[str]
    ) -> None:
        """Make this the cell's last run. Of a short one nothing is kept, so it costs nothing."""
        cell, cache = result.cell, self._store.cache
        durations = _read_durations(result.durations)
        seconds = result.record.seconds / (result.identity.repeat or 1)
        if not is_worth_a_look(durations.seconds, seconds):
            self._pointer(cell).unlink(missing_ok=True)
            return
        last = self.of(cell)
        checksums = {}
        for path, file in self.sources(cell).items():
            if last and last.files.get(path) == file.sha256:
                checksums[path] = last.checksums[path]
            else:
                checksums[path] = self._checksums_of(file)
        failed = []
        for test in result.judgement.surprises if result.identity.kind == "command" else ():
            if "::" in test and result.tests.get(test) in FAILURES:
                failed.append(test)
        suspects = [*(last.misleading if last else ()), *misled]
        source = self._inputs.local_trees.get(cell.snapshot)
        run = LastRun(
            setup=self.setup,
            seconds=seconds,
            durations=durations,
            files={path: file.sha256 for path, file in self.files(cell).items()},
            checksums=checksums,
            failed=failed,
            misleading=[test for test in suspects if result.tests.get(test) == "passed"],
            build=LastBuild.of(snapshot, source, cache) if source else None,
        )
        write_pointer(self._pointer(cell), cache.add([run.model_dump_json().encode()]).sha256)

    def _checksums_of(self, file: File) -> dict[str, int]:
        return self._checksums.get(file.sha256, lambda: Outline(file.read()).checksums())

    def _pointer(self, cell: Cell) -> Path:
        """A check with other arguments may have other tests, so it starts anew."""
        check = self._inputs.experiment.plan.checks[cell.check]
        arguments = sha256_of(canonical([check.command, check.pytest, check.cwd]))
        return self._store.folder(cell) / f"early-{arguments}"


def _read_durations(file: File | None) -> Durations:
    """Join the harness's lines, of which a command has one for each of its runs of pytest."""
    seconds, tests = 0.0, defaultdict[str, float](float)
    is_usable = file and file.size <= _MOST_DURATION_BYTES
    for line in file.read().splitlines() if file and is_usable else ():
        run = Durations.model_validate_json(line)
        seconds += run.seconds
        for test, duration in run.tests.items():
            tests[test] += max(0, duration)
    return Durations(seconds=seconds, tests=dict(tests))
