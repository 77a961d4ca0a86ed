"""Compare authentic bundles, cell by cell.

Unknown is not different, and neither is it the same. One known difference outranks any unknown,
and one trusted dissent defeats any number of agreements.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from samerun.errors import Exit
from samerun.formats.verdict import Cell
from samerun.trust.explain import Finding, Side, identity_findings, verdict_findings
from samerun.trust.verify import Verified

Result = Literal["incomparable", "different", "unknown", "same"]


@dataclass(frozen=True)
class Remark:
    bundles: tuple[int, ...]  # indexes: the one that it is about, or the two that differ
    finding: Finding


@dataclass(frozen=True)
class CellComparison:
    cell: Cell
    result: Result
    remarks: list[Remark]


@dataclass(frozen=True)
class Comparison:
    cells: list[CellComparison]
    keys: int  # distinct signers
    threshold: int | None

    @property
    def threshold_met(self) -> bool:
        return self.threshold is None or self.keys >= self.threshold

    @property
    def result(self) -> Result:
        results = {each.result for each in self.cells}
        if "incomparable" in results:
            return "incomparable"
        if "different" in results:
            return "different"
        return "same" if results == {"same"} and self.threshold_met else "unknown"

    @property
    def exit_status(self) -> Exit:
        return {"same": Exit.OK, "unknown": Exit.UNKNOWN}.get(self.result, Exit.DISAGREES)


def compare(bundles: Sequence[Verified], threshold: int | None) -> Comparison:
    # The platform is a field of the identity: on another one, a cell is incomparable, not missing.
    runs: dict[tuple[str, str, str], dict[int, Side]] = {}
    for index, bundle in enumerate(bundles):
        for cell, result in bundle.cells.items():
            runs.setdefault(cell[:3], {})[index] = Side(bundle, result)
    cells = [_compare_cell(sides, len(bundles)) for sides in runs.values()]
    return Comparison(cells, len({bundle.signer for bundle in bundles}), threshold)


def _compare_cell(sides: Mapping[int, Side], count: int) -> CellComparison:
    by_identity: dict[str, dict[str | None, int]] = {}  # the first bundle to give each verdict
    for index, side in sides.items():
        record = side.result.record
        by_identity.setdefault(record.identity, {}).setdefault(record.verdict, index)

    firsts = [min(verdicts.values()) for verdicts in by_identity.values()]
    remarks = list(_against_the_first(firsts, sides, identity_findings))
    is_different = False
    for verdicts in by_identity.values():
        voices = [index for verdict, index in verdicts.items() if verdict]
        is_different |= len(voices) > 1
        remarks += _against_the_first(voices, sides, verdict_findings)
    gaps = list(_gaps(sides, count))

    result: Result = "unknown" if gaps else "same"
    if len(by_identity) > 1:
        result = "incomparable"
    elif is_different:
        result = "different"
    return CellComparison(sides[firsts[0]].result.cell, result, remarks + gaps)


def _against_the_first(
    indexes: Sequence[int],
    sides: Mapping[int, Side],
    explain: Callable[[Side, Side], Iterator[Finding]],
) -> Iterator[Remark]:
    for index in indexes[1:]:
        for finding in explain(sides[indexes[0]], sides[index]):
            yield Remark((indexes[0], index), finding)


def _gaps(sides: Mapping[int, Side], count: int) -> Iterator[Remark]:
    for index in range(count):
        if index not in sides:
            yield Remark((index,), Finding("missing", "", "its plan has no such cell"))
        elif error := sides[index].result.record.error:
            yield Remark((index,), Finding("error", "", error))
