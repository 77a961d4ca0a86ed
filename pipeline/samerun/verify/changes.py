"""Sum up how two different experiments differ: first their tests, then packages and sources."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from samerun.core.attest.contents import BundleContents, RecordedCell
from samerun.core.formats.manifest import Manifest
from samerun.core.judge.expectations import FAILURES
from samerun.core.text import short_list
from samerun.reporting.descriptions import describe_snapshot

NEWLY_FAILING = "newly failing"
TEST_CHANGES = (NEWLY_FAILING, "fixed", "newly skipped", "no longer skipped", "added", "gone")

_NOT_RUN = ("skipped", "xfailed")
_Pair = tuple[RecordedCell, RecordedCell]


@dataclass(frozen=True)
class Changes:
    """What happened from the first bundle to another, in the cells that are not the same."""

    bundle: int  # the other's index
    tests: Mapping[str, Mapping[str, Sequence[str]]]  # by kind of change and by test: its cells
    packages: Sequence[str]
    sources: Sequence[str]

    def lines(self, most: int = 5) -> Iterator[tuple[str, str, str]]:
        """Each kind of change, with its heading and the first few names under it."""
        for kind, tests in self.tests.items():
            yield kind, f"{len(tests):,} {kind}", short_list(tests, most)
        if not self.tests:
            yield "tests", "tests", "none has another outcome"
        if self.packages:
            yield "packages", "packages", short_list(self.packages, 2 * most)
        for source in self.sources[:most]:
            yield "sources", "sources", source


def changes_between(first: BundleContents, other: BundleContents, index: int) -> Changes | None:
    """The changes, or None if no cell of the two is the same check with another identity."""
    pairs = [p for p in _pairs(first, other) if p[0].record.identity != p[1].record.identity]
    if not pairs:
        return None
    tests: dict[str, dict[str, list[str]]] = {kind: {} for kind in TEST_CHANGES}
    for old, new in pairs:
        for test in {**old.tests, **new.tests} if old.verdict and new.verdict else ():
            if kind := _change(old.tests.get(test), new.tests.get(test)):
                tests[kind].setdefault(test, []).append(str(new.cell))
    packages = dict.fromkeys(line for pair in pairs for line in _packages(*pair))
    sources = dict.fromkeys(line for pair in pairs for line in _sources(first, other, *pair))
    found = {kind: listed for kind, listed in tests.items() if listed}
    return Changes(index, found, list(packages), list(sources))


def _pairs(first: BundleContents, other: BundleContents) -> list[_Pair]:
    """The cells of equal names, and those that differ only in the name of their one snapshot."""
    old, new = ({cell[:3]: e for cell, e in side.cells.items()} for side in (first, other))
    pairs = [(old[key], new[key]) for key in old if key in new]
    rests = [[key for key in side if (key in old) != (key in new)] for side in (old, new)]
    counts = [Counter(key[::2] for key in rest) for rest in rests]
    twins = {key[::2]: key for key in rests[1]}
    alone = (key for key in rests[0] if counts[0][key[::2]] == counts[1][key[::2]] == 1)
    return pairs + [(old[key], new[twins[key[::2]]]) for key in alone]


def _change(old: str | None, new: str | None) -> str | None:
    if new in FAILURES:
        return None if old in FAILURES else NEWLY_FAILING
    if old is None or new is None:
        return "added" if old is None else "gone"
    if new in _NOT_RUN:
        return None if old in _NOT_RUN else "newly skipped"
    if old in FAILURES or old == "xfailed":
        return "fixed"
    return "no longer skipped" if old == "skipped" else None


def _packages(old: RecordedCell, new: RecordedCell) -> Iterator[str]:
    before, after = (
        {(p.origin == "conda", p.name): p.version for p in each.image.spec.packages()}
        for each in (old, new)
    )
    for key in sorted({*before, *after}):
        if key not in before or key not in after:
            yield f"{key[1]} {after[key]} added" if key in after else f"{key[1]} removed"
        elif before[key] != after[key]:
            yield f"{key[1]} {before[key]} -> {after[key]}"


def _sources(
    first: BundleContents, other: BundleContents, old: RecordedCell, new: RecordedCell
) -> Iterator[str]:
    sides = (first.experiment, old), (other.experiment, new)
    if old.identity.source.tree != new.identity.source.tree:
        trees = [side.local_sources.get(each.cell.snapshot) for side, each in sides]
        if trees[0] and trees[1]:
            yield f"{new.cell.snapshot}: {_files(trees[0].tree, trees[1].tree)}"
        else:
            names = (describe_snapshot(s.plan, e.cell.snapshot, e.source) for s, e in sides)
            yield f"{new.cell.snapshot}: {' -> '.join(names)}"
    if old.identity.inputs != new.identity.inputs:
        inputs = (side.inputs[each.cell.check] for side, each in sides)
        yield f"the inputs of {new.cell.check}: {_files(*inputs)}"


def _files(old: Manifest, new: Manifest) -> str:
    paths = sorted({*old.files, *new.files})
    changed = [path for path in paths if old.files.get(path) != new.files.get(path)]
    return f"{short_list(changed)} changed"
