"""From outcomes and expectations to a cell's status. No I/O."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from samerun.core.formats.document import Outcome
from samerun.core.formats.routes import Attribution, Routing
from samerun.core.formats.verdict import Expected, Identity, Status
from samerun.core.patterns import matches_test

FAILURES = ("failed", "error")
MAX_SEARCH_SECONDS = 5


@dataclass(frozen=True)
class Judgement:
    declared: dict[str, list[Expected]]  # by test: the expectations that name it
    surprises: dict[str, str]  # by test: how it departs from them
    error: str | None  # why these outcomes are no verdict at all
    misattributed: str | None = None  # how the attribution departs from the declared one

    @property
    def status(self) -> Status:
        if self.error:
            return "error"
        return "unexpected" if self.surprises or self.misattributed else "as-expected"


def judge(
    tests: Mapping[str, Outcome],
    matches: Mapping[str, bool],
    expectations: Sequence[Expected],
    partial: bool = False,
) -> Judgement:
    """Every expectation that names a test must hold. A test that none names may not fail."""
    declared, idle_patterns = _assign(tests, expectations)
    surprises = {
        test: surprise
        for test, outcome in tests.items()
        if (surprise := _surprise(outcome, matches.get(test, False), declared.get(test, [])))
    }
    error = None
    if not {"passed", "failed"}.intersection(tests.values()):
        error = "no test passed or failed"
    elif idle_patterns and not partial:
        error = f"the expectation for {idle_patterns[0]!r} matches no test"
    return Judgement(declared, surprises, error)


def judge_cell(
    identity: Identity,
    tests: Mapping[str, Outcome],
    matches: Mapping[str, bool],
    attribution: Attribution | None,
) -> Judgement:
    """`attribution` is None for a cell without routes."""
    judgement = judge(tests, matches, identity.expectations, bool(identity.partial))
    if identity.routing is None or attribution is None:
        return judgement
    return replace(judgement, misattributed=_misattributed(identity.routing, attribution))


def _misattributed(routing: Routing, attribution: Attribution) -> str | None:
    if routing.attribution is None:
        return "its attribution is contradicted" if attribution == "contradicted" else None
    if routing.attribution != attribution:
        return f"its attribution is {attribution}, but was declared {routing.attribution}"
    return None


def search_messages(
    tests: Mapping[str, Outcome],
    messages: Mapping[str, list[str]],
    expectations: Sequence[Expected],
) -> dict[str, bool]:
    """For each test that a `match` applies to, whether each such `match` holds for each message.

    Raises TimeoutError, since a pattern may be a stranger's and `re` could not be stopped.
    """
    searching = [each for each in expectations if each.match is not None]
    if not searching:
        return {}
    import regex  # noqa: PLC0415 (slow to import, and most plans have no `match`)

    return {
        test: all(
            regex.search(each.match or "", message, timeout=MAX_SEARCH_SECONDS)
            for each in applying
            for message in messages.get(test, [""])
        )
        for test, applying in _assign(tests, searching)[0].items()
    }


def _assign(
    tests: Mapping[str, Outcome], expectations: Sequence[Expected]
) -> tuple[dict[str, list[Expected]], list[str]]:
    declared: dict[str, list[Expected]] = {}
    idle_patterns = []
    for expectation in expectations:
        named: set[str] = set()
        for pattern in expectation.tests:
            candidates = tests.keys() if "*" in pattern else tests.keys() & {pattern}
            found = [test for test in candidates if matches_test(pattern, test)]
            named.update(found)
            if not found:
                idle_patterns.append(pattern)
        for test in sorted(named):
            declared.setdefault(test, []).append(expectation)
    return declared, idle_patterns


def _surprise(outcome: Outcome, matched: bool, expectations: list[Expected]) -> str | None:
    if not expectations:
        return outcome if outcome in FAILURES else None
    for each in expectations:
        if each.outcome != outcome:
            return f"{outcome}, but was declared {each.outcome}"
    patterns = [repr(each.match) for each in expectations if each.match is not None]
    if patterns and not matched:
        return f"{outcome}, but a message of it does not match {' and '.join(patterns)}"
    return None
