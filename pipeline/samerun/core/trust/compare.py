"""Compare authentic bundles cell by cell, for `samerun compare` and `samerun rerun`.

A cell that is missing or in error is `unknown`, which is neither `same` nor `different`. A known
difference takes precedence over that. There is no majority vote: one trusted bundle that disagrees
makes the cell `different`, however many others agree.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Literal, get_args

from samerun.core.formats.cells import Cell
from samerun.core.formats.routes import Routing
from samerun.core.trust.changes import Changes, changes_between
from samerun.core.trust.explain import Finding, Side, identity_findings, verdict_findings
from samerun.core.trust.routed import Run, routed_findings
from samerun.core.trust.verify import Verified
from samerun.errors import Exit

Result = Literal["incomparable", "different", "unknown", "same"]
_WORST_FIRST: tuple[Result, ...] = get_args(Result)


@dataclass(frozen=True)
class Remark:
    """A finding, together with the bundles that it is about."""

    bundles: tuple[int, ...]  # the index of the bundle that it is about, or of the two that differ
    finding: Finding


_Weighed = tuple[Result | None, Remark]  # the result that a remark implies, if any


@dataclass(frozen=True)
class CellComparison:
    """The result of comparing one cell across the bundles, with the findings that explain it."""

    cell: Cell
    result: Result
    remarks: list[Remark]

    @property
    def differences(self) -> list[str]:
        """A few words for each remark, such as "test test_a.py::test_b: passed -> failed"."""
        findings = (each.finding for each in self.remarks)
        words = (
            e.name if e.kind == "field" else f"{e.kind} {e.name}: {e.summary}" for e in findings
        )
        return list(dict.fromkeys(words))


@dataclass(frozen=True)
class Comparison:
    """The result of comparing whole bundles: each cell's result, and how many keys signed."""

    cells: list[CellComparison]
    keys: int  # distinct signers
    threshold: int | None
    changes: Sequence[Changes]  # from the first bundle to each that is another experiment

    @property
    def threshold_met(self) -> bool:
        """Whether at least `threshold` different keys signed the bundles, if a threshold is set."""
        return self.threshold is None or self.keys >= self.threshold

    @property
    def result(self) -> Result:
        """The worst result of any cell. With too few keys, `same` becomes `unknown`."""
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
    """Compare every cell that is in any of the bundles.

    `threshold` is the number of different keys needed for the overall result to be `same`.
    """
    # Cells are paired without their platform, which is part of the identity. A cell that ran on
    # another platform is therefore reported as incomparable, and not as missing.
    runs: dict[tuple[str, str, str], dict[int, Side]] = {}
    for index, bundle in enumerate(bundles):
        for cell, result in bundle.cells.items():
            runs.setdefault(cell[:3], {})[index] = Side(bundle, result)
    cells = [_compare_cell(sides, len(bundles)) for sides in runs.values()]
    changes = (changes_between(bundles[0], each, n) for n, each in enumerate(bundles) if n)
    keys = len({bundle.signer for bundle in bundles})
    return Comparison(cells, keys, threshold, [*filter(None, changes)])


def _compare_cell(sides: Mapping[int, Side], count: int) -> CellComparison:
    """Compare one cell's runs. `sides` is by bundle index, and `count` is the number of bundles."""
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
        verdicts: dict[str, int] = {}  # the first bundle to give each verdict
        for index, side in alike.items():
            if verdict := side.result.record.verdict:
                verdicts.setdefault(verdict, index)
        results.add("different" if len(verdicts) > 1 else "same")
        remarks = _against_the_first([*verdicts.values()], sides, verdict_findings)
        weighed += [("different", remark) for remark in remarks]
    weighed += [("unknown", remark) for remark in _gaps(sides, count)]

    results.update(weight for weight, _ in weighed)
    result = next(each for each in _WORST_FIRST if each in results)
    return CellComparison(sides[firsts[0]].result.cell, result, [each for _, each in weighed])


def _by_behaviour(routing: Routing, alike: Mapping[int, Side]) -> Iterator[_Weighed]:
    """Compare the runs of a cell with model routes, pair by pair.

    Comparing with the first run is not enough: two runs can contradict each other, although neither
    contradicts a third that recorded less.
    """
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
    """Yield a remark for each bundle in which the cell is missing or in error."""
    for index in range(count):
        if index not in sides:
            yield Remark((index,), Finding("missing", "", "its plan has no such cell"))
        elif error := sides[index].result.record.error:
            yield Remark((index,), Finding("error", "", error))
