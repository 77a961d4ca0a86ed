"""Compare authentic bundles cell by cell, for `samerun compare` and `samerun rerun`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from samerun.core.formats.attestation import Agreement
from samerun.core.formats.cells import Cell, variants_of
from samerun.core.plan.substitutions import LockPair
from samerun.core.trust.across_platforms import PlatformComparison, compare_platforms
from samerun.core.trust.agreement import CellComparison, CellRun, Remark, compare_runs, worst
from samerun.core.trust.policy import people_among
from samerun.core.trust.verify import Verified
from samerun.errors import Exit
from samerun.verify.built_wheels import BuiltWheel, compare_built_wheels
from samerun.verify.changes import Changes, changes_between
from samerun.verify.explain import Side, detail_of

_Place = tuple[str, str, str]  # a cell without its platform


@dataclass(frozen=True)
class Comparison:
    """The result of comparing whole bundles: each cell's result, and who signed."""

    cells: list[CellComparison]
    people: Sequence[Sequence[int]]  # for each person, the indexes of the bundles that they signed
    replays: Sequence[int]  # the bundles with a replayed cell, which count for nobody
    threshold: int | None
    changes: Sequence[Changes]  # from the first bundle to each that is another experiment
    wheels: Sequence[BuiltWheel]  # they do not count for the result
    native_reruns: Sequence[int]  # those of another platform's bundle, which count for nobody
    # By the indexes of a bundle and of one that ran on another platform.
    platforms: Mapping[tuple[int, int], PlatformComparison]
    only_platforms_differ: bool  # native reruns alone make it incomparable, and contradict nothing

    @property
    def keys(self) -> int:
        """The number of signers. All the keys of one person count as one."""
        return len(self.people)

    @property
    def threshold_met(self) -> bool:
        """Whether at least `threshold` people signed the bundles, if a threshold is set."""
        return self.threshold is None or self.keys >= self.threshold

    @property
    def result(self) -> Agreement:
        """The worst result of any cell. With too few signers, `same` becomes `unknown`."""
        result = worst(cell.result for cell in self.cells)
        return "unknown" if result == "same" and not self.threshold_met else result

    @property
    def exit_status(self) -> Exit:
        if self.only_platforms_differ:
            return Exit.UNKNOWN
        return {"same": Exit.OK, "unknown": Exit.UNKNOWN}.get(self.result, Exit.DISAGREES)


def compare_bundles(bundles: Sequence[Verified], threshold: int | None) -> Comparison:
    """Compare every cell that is in any of the bundles.

    `threshold` is the number of people needed for the overall result to be `same`.
    """
    # Cells are paired without their platform, which is part of the identity. A cell that ran on
    # another platform is therefore reported as incomparable, and not as missing.
    runs: dict[_Place, dict[int, Side]] = {}
    for index, bundle in enumerate(bundles):
        for cell, result in bundle.cells.items():
            runs.setdefault(cell[:3], {})[index] = Side(bundle, result)
    cells = [_compare_cell(sides, len(bundles)) for sides in runs.values()]
    natives = [index for index, bundle in enumerate(bundles) if bundle.is_native_rerun]
    platforms = _across_platforms(bundles, natives, runs)
    explained = {pair for pair, across in platforms.items() if not across.other_fields}
    changes = []
    for index in range(1, len(bundles)):
        if explained.isdisjoint([(0, index), (index, 0)]):
            changes.append(changes_between(bundles[0], bundles[index], index))
    replays = [index for index, bundle in enumerate(bundles) if bundle.has_replays]
    people = []
    for signed in people_among([bundle.signer for bundle in bundles]):
        if live := [index for index in signed if index not in (*replays, *natives)]:
            people.append(live)
    wheels = compare_built_wheels(bundles)
    is_harmless = _only_platforms_differ(bundles, natives, platforms)
    found = [*filter(None, changes)]
    return Comparison(
        cells, people, replays, threshold, found, wheels, natives, platforms, is_harmless
    )


def _across_platforms(
    bundles: Sequence[Verified], natives: Sequence[int], runs: Mapping[_Place, Mapping[int, Side]]
) -> dict[tuple[int, int], PlatformComparison]:
    """Hold each bundle of another platform against the first that is no native rerun.

    One with a verdict in every cell is preferred, since an error there would hide a difference.
    """

    def unfitness(index: int) -> tuple[bool, bool]:
        return index in natives, not all(cell.verdict for cell in bundles[index].cells.values())

    found = {}
    first = min(range(len(bundles)), key=unfitness, default=0)
    for index, other in enumerate(bundles):
        one = bundles[first]
        if other.platform == one.platform:
            continue
        pairs = {}
        for place, sides in runs.items():
            theirs = {number: CellRun.of(side.result) for number, side in sides.items()}
            if first in sides or index in sides:
                pairs[Cell(*place, other.platform)] = theirs.get(first), theirs.get(index)
        old, new = one.experiment.locks, other.experiment.locks
        locks = LockPair(old, one.platform, new, other.platform, set(variants_of(other.cells)))
        departures = locks.other_patches()
        if other.is_native_rerun and old != new:  # it may be a rerun of some other bundle
            departures = locks.departures()
        platforms = one.platform, other.platform
        found[first, index] = compare_platforms(platforms, pairs, locks.substitutions, departures)
    return found


def _only_platforms_differ(
    bundles: Sequence[Verified],
    natives: Sequence[int],
    platforms: Mapping[tuple[int, int], PlatformComparison],
) -> bool:
    if not platforms:
        return False
    for (_, index), across in platforms.items():
        if index not in natives or across.outcomes == "differ" or across.other_fields:
            return False
    moved = {index for _, index in platforms}
    others = [bundle for index, bundle in enumerate(bundles) if index not in moved]
    return compare_bundles(others, None).result in ("same", "unknown")


def _compare_cell(sides: Mapping[int, Side], count: int) -> CellComparison:
    """Compare one cell's runs, and add to each finding what only whole bundles can show."""

    def explained(remark: Remark) -> Remark:
        if len(remark.bundles) == 1:
            return remark
        detail = detail_of(remark.finding, *(sides[index] for index in remark.bundles))
        return replace(remark, finding=replace(remark.finding, detail=detail))

    runs = {index: CellRun.of(side.result) for index, side in sides.items()}
    compared = compare_runs(sides[min(sides)].result.cell, runs, count)
    return replace(compared, remarks=[*map(explained, compared.remarks)])
