"""Name the fields, tests and outputs in which two verdicts differ."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from samerun.core.differences import differences, shown
from samerun.core.formats.routes import Replayed
from samerun.core.formats.verdict import Identity, Verdict
from samerun.core.judge.outputs import is_within
from samerun.core.text import plural, short_list


@dataclass(frozen=True)
class Finding:
    """One thing that a comparison reports about a cell, such as a test whose outcome changed."""

    kind: Literal[
        "field", "test", "score", "output", "attribution", "replay", "requests", "missing", "error"
    ]
    name: str
    summary: str
    detail: list[str] = field(default_factory=list)

    @property
    def brief(self) -> str:
        if self.kind == "field":
            return self.name
        return f"{self.kind} {self.name}".strip() + f": {self.summary}"


def identity_findings(one: Identity, other: Identity) -> Iterator[Finding]:
    """Yield each field in which two identities differ."""
    for name, old, new in differences(one.data(), other.data()):
        yield Finding("field", name, f"{shown(old)} -> {shown(new)}")


def verdict_findings(one: Verdict, other: Verdict) -> Iterator[Finding]:
    """Yield each test and output in which two verdicts differ."""
    yield from outcome_findings(one, other)
    yield from (Finding("output", *change) for change in changes(one.outputs, other.outputs))
    yield from attribution_findings(one, other)


def attribution_findings(one: Verdict, other: Verdict) -> Iterator[Finding]:
    if one.attribution != other.attribution:
        yield Finding("attribution", "", f"{one.attribution} -> {other.attribution}")


def score_findings(one: Verdict, other: Verdict) -> Iterator[Finding]:
    """Yield each score that is missing, or differs by more than its tolerance."""
    for name, tolerance in (one.identity.scores or {}).items():
        was, now = (one.scores or {}).get(name), (other.scores or {}).get(name)
        if was is None or now is None or not is_within(was, now, tolerance):
            yield Finding("score", name, f"{was} -> {now}, beyond {tolerance}")


def outcome_findings(one: Verdict, other: Verdict) -> Iterator[Finding]:
    """Yield each test whose outcome, or whose `match` result, differs between two verdicts."""
    for test in sorted(one.tests | other.tests | one.matches | other.matches):
        outcomes = [verdict.tests.get(test, "absent") for verdict in (one, other)]
        if outcomes[0] != outcomes[1]:
            yield Finding("test", test, " -> ".join(outcomes))
        elif one.matches.get(test) != other.matches.get(test):
            held = (verdict.matches.get(test) for verdict in (one, other))
            summary = " -> ".join("match held" if each else "match failed" for each in held)
            yield Finding("test", test, summary)
        elif (one.undeclared or {}).get(test) != (other.undeclared or {}).get(test):
            how = ((each.undeclared or {}).get(test, "as declared") for each in (one, other))
            yield Finding("test", test, " -> ".join(how))


def changes(old: Mapping[str, object], new: Mapping[str, object]) -> Iterator[tuple[str, str]]:
    """Yield each name whose value differs, and whether it was added, removed or changed."""
    for name in sorted({*old, *new}):
        if old.get(name) != new.get(name):
            yield name, "added" if name not in old else "removed" if name not in new else "changed"


def describe_unused(replayed: Replayed) -> str:
    """Name the recorded answers that a replay never asked for."""
    answers = plural(len(replayed.unused), "recorded answer")
    return f"{answers} went unused: {short_list(replayed.unused)}"
