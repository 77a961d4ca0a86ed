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
from typing import NamedTuple, Self, get_args

from samerun.core.attest.contents import RecordedCell
from samerun.core.formats import bundle_paths
from samerun.core.formats.attestation import Agreement
from samerun.core.formats.cells import Cell
from samerun.core.formats.verdict import Identity, RunRecord, Verdict
from samerun.core.trust.findings import (
    Finding,
    changes,
    describe_unused,
    identity_findings,
    outcome_findings,
    score_findings,
    verdict_findings,
)
from samerun.core.trust.routed import routed_findings

_WORST_FIRST: tuple[Agreement, ...] = get_args(Agreement)


class CellRun(NamedTuple):
    """One bundle's run of a cell. A run in error has no verdict, and its identity may be lost."""

    identity: Identity | None
    record: RunRecord
    verdict: Verdict | None

    @classmethod
    def of(cls, result: RecordedCell) -> Self:
        return cls(result.identity, result.record, result.verdict)


@dataclass(frozen=True)
class Remark:
    """A finding, together with the bundles that it is about."""

    bundles: tuple[int, ...]  # the index of the bundle that it is about, or of the two that differ
    finding: Finding


_Weighed = tuple[Agreement | None, Remark]  # the result that a remark implies, if any


class ScoreRow(NamedTuple):
    """One of a cell's scores, side by side."""

    name: str
    tolerance: float
    values: list[float | None]  # by bundle; None where the cell is missing or in error


@dataclass(frozen=True)
class CellComparison:
    """The result of comparing one cell across the bundles, with the findings that explain it."""

    cell: Cell
    result: Agreement
    remarks: list[Remark]
    scores: list[ScoreRow]

    @property
    def differences(self) -> list[str]:
        """A few words for each remark, such as "test test_a.py::test_b: passed -> failed"."""
        return list(dict.fromkeys(remark.finding.brief for remark in self.remarks))


def score_table(cells: Iterable[CellComparison]) -> list[list[str]]:
    """A row for each score: the cell, the score's name, each bundle's value, and the tolerance."""
    return [
        [str(each.cell), name, *("none" if e is None else str(e) for e in values), str(tolerance)]
        for each in cells
        for name, tolerance, values in each.scores
    ]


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
        if any(each.identity.routing or each.identity.scores for each in verdicts.values()):
            weighed += _pair_by_pair(alike)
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
    return CellComparison(
        cell, worst(results), [each for _, each in weighed], _score_rows(runs, count)
    )


def _pair_by_pair(alike: Mapping[int, CellRun]) -> Iterator[_Weighed]:
    """Compare the runs of a cell that has model routes or scores, and so need not repeat itself.

    Comparing with the first run is not enough: two runs can contradict each other, although neither
    contradicts a third that recorded less.
    """
    for one, other in combinations(alike, 2):
        for weight, finding in _pair_findings(alike[one], alike[other]):
            yield weight, Remark((one, other), finding)
    for index, run in alike.items():
        if (replayed := run.record.replayed) and replayed.unused:
            yield None, Remark((index,), Finding("replay", "", describe_unused(replayed)))


def _pair_findings(one: CellRun, other: CellRun) -> Iterator[tuple[Agreement | None, Finding]]:
    first, second = one.verdict, other.verdict
    if not (first and second):
        return
    old, new = one.record.traffic, other.record.traffic
    is_replay = one.record.replayed or other.record.replayed
    if is_replay and old and new and old.live_recording == new.live_recording:
        # With the same answers, a cell must repeat itself like any other.
        if one.record.verdict != other.record.verdict:
            found = [*verdict_findings(first, second)] or [Finding("replay", "", "another verdict")]
            yield from (("different", finding) for finding in found)
        return
    yield from (("different", finding) for finding in outcome_findings(first, second))
    yield from (("different", finding) for finding in score_findings(first, second))
    for name, change in changes(first.outputs, second.outputs):
        is_scores = first.identity.scores and name == bundle_paths.SCORES
        if not is_scores or first.other_scores != second.other_scores:
            yield "unknown", Finding("output", name, change)
    if first.identity.routing and old and new:
        yield from routed_findings(first.identity.routing, (first, second), (old, new))


def _score_rows(runs: Mapping[int, CellRun], count: int) -> list[ScoreRow]:
    verdicts = [runs[index].verdict if index in runs else None for index in range(count)]
    identities = (run.identity for run in [*runs.values()][::-1] if run.identity)
    tolerances = {name: most for each in identities for name, most in (each.scores or {}).items()}
    return [
        ScoreRow(name, tolerance, [(e.scores or {}).get(name) if e else None for e in verdicts])
        for name, tolerance in tolerances.items()
    ]


def _gaps(runs: Mapping[int, CellRun], count: int) -> Iterator[Remark]:
    """Yield a remark for each bundle in which the cell is missing or in error."""
    for index in range(count):
        if index not in runs:
            yield Remark((index,), Finding("missing", "", "its plan has no such cell"))
        elif error := runs[index].record.error:
            yield Remark((index,), Finding("error", "", error))
