"""Compare authentic bundles, cell by cell.

Unknown is not different, and neither is it the same. One known difference outranks any unknown,
and one trusted dissent defeats any number of agreements.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Literal, get_args

from samerun.core.formats.cells import Cell
from samerun.core.formats.routes import Routing
from samerun.core.trust.explain import Finding, Side, identity_findings, verdict_findings
from samerun.core.trust.routed import Run, routed_findings
from samerun.core.trust.verify import Verified
from samerun.errors import Exit

Result = Literal["incomparable", "different", "unknown", "same"]
_WORST_FIRST: tuple[Result, ...] = get_args(Result)


@dataclass(frozen=True)
class Remark:
    bundles: tuple[int, ...]  # indexes: the one that it is about, or the two that differ
    finding: Finding


_Weighed = tuple[Result | None, Remark]  # None: it decides nothing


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


def compare_bundles(bundles: Sequence[Verified], threshold: int | None) -> Comparison:
    # The platform is a field of the identity: on another one, a cell is incomparable, not missing.
    runs: dict[tuple[str, str, str], dict[int, Side]] = {}
    for index, bundle in enumerate(bundles):
        for cell, result in bundle.cells.items():
            runs.setdefault(cell[:3], {})[index] = Side(bundle, result)
    cells = [_compare_cell(sides, len(bundles)) for sides in runs.values()]
    return Comparison(cells, len({bundle.signer for bundle in bundles}), threshold)


def _compare_cell(sides: Mapping[int, Side], count: int) -> CellComparison:
    by_identity: dict[str, dict[int, Side]] = {}
    for index, side in sides.items():
        by_identity.setdefault(side.result.record.identity, {})[index] = side

    firsts = [min(alike) for alike in by_identity.values()]
    weighed: list[_Weighed] = [
        ("incomparable", remark) for remark in _against_the_first(firsts, sides, identity_findings)
    ]
    results: set[Result | None] = {"incomparable" if len(firsts) > 1 else "same"}
    for first, alike in zip(firsts, by_identity.values(), strict=True):
        if routing := sides[first].result.identity.routing:
            weighed += _by_behaviour(routing, alike)
            continue
        voices: dict[str, int] = {}  # the first bundle to give each verdict
        for index, side in alike.items():
            if verdict := side.result.record.verdict:
                voices.setdefault(verdict, index)
        results.add("different" if len(voices) > 1 else "same")
        remarks = _against_the_first([*voices.values()], sides, verdict_findings)
        weighed += [("different", remark) for remark in remarks]
    weighed += [("unknown", remark) for remark in _gaps(sides, count)]

    results.update(weight for weight, _ in weighed)
    result = next(each for each in _WORST_FIRST if each in results)
    return CellComparison(sides[firsts[0]].result.cell, result, [each for _, each in weighed])


def _by_behaviour(routing: Routing, alike: Mapping[int, Side]) -> Iterator[_Weighed]:
    """Every pair, since two runs can each agree with a third that shows less, and still clash."""
    runs = {
        index: Run(side.result.verdict, side.result.record.traffic)
        for index, side in alike.items()
        if side.result.verdict and side.result.record.traffic
    }
    for one, other in combinations(runs, 2):
        for weight, finding in routed_findings(routing, runs[one], runs[other]):
            yield weight, Remark((one, other), finding)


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
