"""Sum up how two different experiments differ: first their tests, then packages and sources."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from samerun.core.attest.contents import BundleContents, RecordedCell
from samerun.core.differences import version_changes
from samerun.core.formats.manifest import Manifest
from samerun.core.judge.expectations import FAILURES
from samerun.core.text import short_list
from samerun.core.trust.findings import changes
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
    every = _pairs(first, other)
    pairs = [(old, new) for old, new in every if old.record.identity != new.record.identity]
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
    old = {cell[:3]: result for cell, result in first.cells.items()}
    new = {cell[:3]: result for cell, result in other.cells.items()}
    pairs = [(old[key], new[key]) for key in old if key in new]
    unpaired: dict[tuple[str, str], tuple[list[RecordedCell], list[RecordedCell]]] = {}
    for key, result in (old | new).items():
        if key not in old or key not in new:
            gone, added = unpaired.setdefault((result.cell.check, result.cell.python), ([], []))
            (gone if key in old else added).append(result)
    for gone, added in unpaired.values():
        if len(gone) == len(added) == 1:
            pairs.append((gone[0], added[0]))
    return pairs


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
    for of_conda in (False, True):
        before, after = (
            {p.name: p.version for p in spec.packages() if (p.origin == "conda") == of_conda}
            for spec in (old.image.spec, new.image.spec)
        )
        yield from version_changes(before, after)
    if new.is_only_built and old.build and new.build:
        before, after = (build.builder.spec.versions() for build in (old.build, new.build))
        yield from (f"{change} in the build" for change in version_changes(before, after))


def _sources(
    first: BundleContents, other: BundleContents, old: RecordedCell, new: RecordedCell
) -> Iterator[str]:
    before, after = first.experiment, other.experiment
    if old.identity.source.tree != new.identity.source.tree:
        old_local = before.local_sources.get(old.cell.snapshot)
        new_local = after.local_sources.get(new.cell.snapshot)
        if old_local and new_local:
            yield f"{new.cell.snapshot}: {_files(old_local.tree, new_local.tree)}"
        else:
            was = describe_snapshot(before.plan, old.cell.snapshot, old.source)
            now = describe_snapshot(after.plan, new.cell.snapshot, new.source)
            yield f"{new.cell.snapshot}: {was} -> {now}"
    for name in sorted((old.identity.members or {}).keys() & (new.identity.members or {}).keys()):
        old_own = before.member_sources.get((old.cell.snapshot, name))
        new_own = after.member_sources.get((new.cell.snapshot, name))
        if old_own and new_own and old_own.tree != new_own.tree:
            yield f"the member {name}: {_files(old_own.tree, new_own.tree)}"
    if old.identity.inputs != new.identity.inputs:
        check = new.cell.check
        yield f"the inputs of {check}: {_files(before.inputs[check], after.inputs[check])}"


def _files(old: Manifest, new: Manifest) -> str:
    return f"{short_list(path for path, _ in changes(old.files, new.files))} changed"
