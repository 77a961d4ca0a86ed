"""Decide whether several runs of one cell agree.

A cell that is missing or in error is `unknown`, which is neither `same` nor `different`. A known
difference takes precedence over that. There is no majority vote: one run that disagrees makes the
cell `different`, however many others agree.

A rerun's bundle signs these results, and `verify` works them out again. A change to the rules must
therefore keep the old ones for stored bundles.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple, get_args

from samerun.core.formats.attestation import Agreement
from samerun.core.formats.cells import Cell
from samerun.core.formats.routes import Routing
from samerun.core.formats.verdict import Identity, RunRecord, Verdict
from samerun.core.trust.findings import Finding, identity_findings, verdict_findings
from samerun.core.trust.routed import Run, routed_findings

_WORST_FIRST: tuple[Agreement, ...] = get_args(Agreement)


class CellRun(NamedTuple):
    """One bundle's run of a cell. A run in error has no verdict, and its identity may be lost."""

    identity: Identity | None
    record: RunRecord
    verdict: Verdict | None


@dataclass(frozen=True)
class Remark:
    """A finding, together with the bundles that it is about."""

    bundles: tuple[int, ...]  # the index of the bundle that it is about, or of the two that differ
    finding: Finding


_Weighed = tuple[Agreement | None, Remark]  # the result that a remark implies, if any


@dataclass(frozen=True)
class CellComparison:
    """The result of comparing one cell across the bundles, with the findings that explain it."""

    cell: Cell
    result: Agreement
    remarks: list[Remark]

    @property
    def differences(self) -> list[str]:
        """A few words for each remark, such as "test test_a.py::test_b: passed -> failed"."""
        findings = (each.finding for each in self.remarks)
        words = (
            e.name if e.kind == "field" else f"{e.kind} {e.name}".strip() + f": {e.summary}"
            for e in findings
        )
        return list(dict.fromkeys(words))


def worst(results: Iterable[Agreement | None]) -> Agreement:
    """The result that outranks the others. With no result at all, nothing is known."""
    found = set(results)
    return next((each for each in _WORST_FIRST if each in found), "unknown")


def compare_runs(cell: Cell, runs: Mapping[int, CellRun], count: int) -> CellComparison:
    """Compare one cell's runs. `runs` is by bundle index, and `count` is the number of bundles."""
    by_identity: dict[str, dict[int, CellRun]] = {}
    for index, run in runs.items():
        by_identity.setdefault(run.record.identity, {})[index] = run

    first, *others = (min(alike) for alike in by_identity.values())
    weighed: list[_Weighed] = [
        ("incomparable", Remark((first, index), finding))
        for index in others
        if (one := runs[first].identity) and (other := runs[index].identity)
        for finding in identity_findings(one, other)
    ]
    results: set[Agreement | None] = {"incomparable" if others else "same"}
    for alike in by_identity.values():
        verdicts = {index: run.verdict for index, run in alike.items() if run.verdict}
        if routing := next((each.identity.routing for each in verdicts.values()), None):
            weighed += _by_behaviour(routing, alike)
            continue
        firsts: dict[str | None, int] = {}  # the first bundle to give each verdict
        for index in verdicts:
            firsts.setdefault(alike[index].record.verdict, index)
        results.add("different" if len(firsts) > 1 else "same")
        weighed += [
            ("different", Remark((min(verdicts), index), finding))
            for index in list(firsts.values())[1:]
            for finding in verdict_findings(verdicts[min(verdicts)], verdicts[index])
        ]
    weighed += [("unknown", remark) for remark in _gaps(runs, count)]

    results.update(weight for weight, _ in weighed)
    return CellComparison(cell, worst(results), [each for _, each in weighed])


def _by_behaviour(routing: Routing, alike: Mapping[int, CellRun]) -> Iterator[_Weighed]:
    """Compare the runs of a cell with model routes, pair by pair.

    Comparing with the first run is not enough: two runs can contradict each other, although neither
    contradicts a third that recorded less.
    """
    runs = {
        index: Run(run.verdict, run.record.traffic)
        for index, run in alike.items()
        if run.verdict and run.record.traffic
    }
    for one, other in combinations(runs, 2):
        for weight, finding in routed_findings(routing, runs[one], runs[other]):
            yield weight, Remark((one, other), finding)


def _gaps(runs: Mapping[int, CellRun], count: int) -> Iterator[Remark]:
    """Yield a remark for each bundle in which the cell is missing or in error."""
    for index in range(count):
        if index not in runs:
            yield Remark((index,), Finding("missing", "", "its plan has no such cell"))
        elif error := runs[index].record.error:
            yield Remark((index,), Finding("error", "", error))
