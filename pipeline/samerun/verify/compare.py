"""Compare authentic bundles cell by cell, for `samerun compare` and `samerun rerun`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from samerun.core.formats.attestation import Agreement
from samerun.core.trust.agreement import CellComparison, CellRun, Remark, compare_runs, worst
from samerun.core.trust.policy import people_among
from samerun.core.trust.verify import Verified
from samerun.errors import Exit
from samerun.verify.built_wheels import BuiltWheel, compare_built_wheels
from samerun.verify.changes import Changes, changes_between
from samerun.verify.explain import Side, detail_of


@dataclass(frozen=True)
class Comparison:
    """The result of comparing whole bundles: each cell's result, and who signed."""

    cells: list[CellComparison]
    people: Sequence[Sequence[int]]  # for each person, the indexes of the bundles that they signed
    replays: Sequence[int]  # the bundles with a replayed cell, which count for nobody
    threshold: int | None
    changes: Sequence[Changes]  # from the first bundle to each that is another experiment
    wheels: Sequence[BuiltWheel]  # they do not count for the result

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
        return {"same": Exit.OK, "unknown": Exit.UNKNOWN}.get(self.result, Exit.DISAGREES)


def compare_bundles(bundles: Sequence[Verified], threshold: int | None) -> Comparison:
    """Compare every cell that is in any of the bundles.

    `threshold` is the number of people needed for the overall result to be `same`.
    """
    # Cells are paired without their platform, which is part of the identity. A cell that ran on
    # another platform is therefore reported as incomparable, and not as missing.
    runs: dict[tuple[str, str, str], dict[int, Side]] = {}
    for index, bundle in enumerate(bundles):
        for cell, result in bundle.cells.items():
            runs.setdefault(cell[:3], {})[index] = Side(bundle, result)
    cells = [_compare_cell(sides, len(bundles)) for sides in runs.values()]
    changes = (changes_between(bundles[0], bundles[n], n) for n in range(1, len(bundles)))
    replays = [index for index, bundle in enumerate(bundles) if bundle.has_replays]
    people = []
    for signed in people_among([bundle.signer for bundle in bundles]):
        if live := [index for index in signed if index not in replays]:
            people.append(live)
    wheels = compare_built_wheels(bundles)
    return Comparison(cells, people, replays, threshold, [*filter(None, changes)], wheels)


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
