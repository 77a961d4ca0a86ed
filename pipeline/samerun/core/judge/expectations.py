"""Decide a cell's status by comparing its tests' outcomes with the plan's expectations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from samerun.core.formats.document import Outcome
from samerun.core.formats.routes import Attribution, Routing
from samerun.core.formats.verdict import Expected, Identity, Status
from samerun.core.judge.evidence import CellError, ErrorKind
from samerun.core.patterns import select_tests
from samerun.core.rules import RULES, Rules

FAILURES = ("failed", "error")
COMMAND_TEST = "command"  # the test that stands for a command, or for its exit status


@dataclass(frozen=True)
class Judgement:
    """The result of comparing a cell's outcomes with its expectations."""

    declared: dict[str, list[Expected]]  # by test: the expectations that name it
    surprises: dict[str, str]  # by unexpected test: how it departs from the plan
    error: CellError | None  # why the cell can have no verdict, such as "no test passed or failed"
    misattributed: str | None = None  # how the attribution departs from the declared one

    @property
    def status(self) -> Status:
        """`error` if there is one, else `unexpected` if anything departs from the plan."""
        if self.error:
            return "error"
        return "unexpected" if self.surprises or self.misattributed else "as-expected"


def compare_outcomes(
    tests: Mapping[str, Outcome],
    matches: Mapping[str, bool],
    expectations: Sequence[Expected],
    partial: bool = False,
    undeclared: Mapping[str, str] | None = None,
    command_covers: bool = False,
    may_break_down: bool = False,
) -> Judgement:
    """Compare the tests' outcomes with the expectations.

    Every expectation that names a test must hold, and a test that none names must not fail.
    `matches` and `undeclared` are as in a `Verdict`. It is an error if a pattern matches no test,
    or if every test is skipped, unless the run is `partial`: it ran only some of the tests,
    or only listed them. If it `may_break_down`, an error of the test "command" is a result too.
    """
    declared, idle_patterns = assign_expectations(tests, expectations)
    if command_covers:
        declared |= covered_by_command(tests, declared)
    surprises = {}
    for test, outcome in tests.items():
        if surprise := _surprise(outcome, matches.get(test, False), declared.get(test, [])):
            surprises[test] = surprise
    for test, what in (undeclared or {}).items():
        surprises.setdefault(test, f"failed with {what}, which no `match` of the plan names")
    error = None
    is_broken_down = may_break_down and tests.get(COMMAND_TEST) == "error"
    if not (partial or is_broken_down or {"passed", "failed"}.intersection(tests.values())):
        error = CellError(ErrorKind.NOTHING_TESTED, "no test passed or failed")
    elif idle_patterns and not partial:
        problem = f"the expectation for {idle_patterns[0]!r} matches no test"
        error = CellError(ErrorKind.BAD_EXPECTATION, problem)
    return Judgement(declared, surprises, error)


def compare_with_plan(
    identity: Identity,
    tests: Mapping[str, Outcome],
    matches: Mapping[str, bool],
    attribution: Attribution | None,
    undeclared: Mapping[str, str] | None = None,
) -> Judgement:
    """Judge a cell's outcomes and its attribution, which is None for a cell without routes."""
    rules = RULES[identity.rules or 1]
    judgement = compare_outcomes(
        tests,
        matches,
        identity.expectations,
        bool(identity.partial),
        undeclared,
        command_covers=identity.kind == "command" and rules.reports_commands,
        may_break_down=bool(declared_breakdowns(identity, rules)),
    )
    if identity.routing is None or attribution is None:
        return judgement
    return replace(judgement, misattributed=_misattributed(identity.routing, attribution))


def declared_breakdowns(identity: Identity, rules: Rules) -> list[Expected]:
    """The expectations by which the whole check must hang, crash or the like."""
    declared = []
    for expected in identity.expectations if rules.declares_breakdowns else ():
        if COMMAND_TEST in expected.tests and expected.outcome == "error":
            declared.append(expected)
    return declared


def covered_by_command(
    tests: Mapping[str, Outcome], declared: Mapping[str, list[Expected]]
) -> dict[str, list[Expected]]:
    """A declared failure of "command" also applies to its failed tests that nothing else names."""
    own = []
    for expected in declared.get(COMMAND_TEST, []):
        if COMMAND_TEST in expected.tests and expected.outcome == "failed":
            own.append(expected)
    covered = {}
    for test, outcome in tests.items():
        if own and outcome in FAILURES and test not in declared:
            covered[test] = [expected.model_copy(update={"outcome": outcome}) for expected in own]
    return covered


def _misattributed(routing: Routing, attribution: Attribution) -> str | None:
    if routing.attribution is None:
        return "its attribution is contradicted" if attribution == "contradicted" else None
    if routing.attribution != attribution:
        return f"its attribution is {attribution}, but was declared {routing.attribution}"
    return None


def assign_expectations(
    tests: Mapping[str, Outcome], expectations: Sequence[Expected]
) -> tuple[dict[str, list[Expected]], list[str]]:
    """Return the expectations that name each test, and the patterns that match no test."""
    declared: dict[str, list[Expected]] = {}
    idle_patterns = []
    patterns = (pattern for expectation in expectations for pattern in expectation.tests)
    selected = select_tests(patterns, tests)
    for expectation in expectations:
        named: set[str] = set()
        for pattern in expectation.tests:
            found = selected[pattern]
            if expectation.literal:
                found = [pattern] if pattern in tests else []
            named.update(found)
            if not found:
                idle_patterns.append(pattern)
        for test in sorted(named):
            declared.setdefault(test, []).append(expectation)
    return declared, idle_patterns


def _surprise(outcome: Outcome, matched: bool, expectations: list[Expected]) -> str | None:
    """Say how one test's outcome departs from its expectations, if it does."""
    if not expectations:
        return outcome if outcome in FAILURES else None
    for each in expectations:
        if each.outcome != outcome:
            return f"{outcome}, but was declared {each.outcome}"
    patterns = [repr(each.match) for each in expectations if each.match is not None]
    if patterns and not matched:
        return f"{outcome}, but a message of it does not match {' and '.join(patterns)}"
    return None
