"""Short descriptions of cells, snapshots and model requests, for the terminal and for a bundle."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Protocol

from samerun.core.formats.locks import Source
from samerun.core.formats.routes import Request, Traffic
from samerun.core.formats.verdict import RunRecord, Verdict
from samerun.core.judge.attribution import Account, Attributed, Tokens
from samerun.core.judge.expectations import COMMAND_TEST, FAILURES, Judgement
from samerun.core.plan.model import Plan
from samerun.core.text import plural, printable, short_list

if TYPE_CHECKING:
    from samerun.core.formats.attestation import ReleasedSnapshot

Tone = Literal["passed", "expected", "unexpected", "error"]

REPLAY_MEANS = (
    "A replay shows that a verdict follows from the recorded answers, not that a model gave them."
)

MARKS: dict[Tone, str] = {"passed": "✓", "expected": "◆", "unexpected": "✗", "error": "!"}
_NAMES_IN_A_SENTENCE = 3
_MOST_SENTENCES = 6


class Judged(Protocol):
    """A cell's result, whether it was just run or was read from a bundle."""

    @property
    def verdict(self) -> Verdict | None: ...

    @property
    def judgement(self) -> Judgement | None: ...

    @property
    def record(self) -> RunRecord: ...


@dataclass(frozen=True)
class Summary:
    """A cell's result in a few words, such as "2 failed as declared, 1 passed".

    `headline` is the most important part, and `tone` says how to display it.
    """

    tone: Tone  # "expected": there are failures or contradictions, all declared by the plan
    headline: str
    rest: str
    count: int = 0  # how many tests the headline is about

    def __str__(self) -> str:
        return ", ".join(filter(None, (self.headline, self.rest)))


def tone_of_test(result: Judged, test: str) -> Tone:
    """Classify one test as unexpected, a declared failure ("expected"), or else "passed"."""
    assert result.verdict and result.judgement
    if test in result.judgement.surprises:
        return "unexpected"
    return "expected" if result.verdict.tests[test] in FAILURES else "passed"


def summarise(result: Judged) -> Summary:
    """Count a cell's tests by result, and make the most important finding the headline."""
    summary = _summarise_tests(result)
    if result.record.replayed:
        origin = "replayed"
    elif resumed := result.record.resumed:
        origin = f"{plural(len(resumed), 'answer')} resumed"
    else:
        return summary
    return replace(summary, rest=f"{summary.rest}, {origin}" if summary.rest else origin)


def _stands_for_tests(result: Judged) -> bool:
    """Whether the test "command" is as declared only through other tests, which are counted."""
    if not result.judgement or COMMAND_TEST in result.judgement.surprises:
        return False
    for test, expectations in result.judgement.declared.items():
        if test != COMMAND_TEST and all(rule.tests == [COMMAND_TEST] for rule in expectations):
            return True
    return False


def _summarise_tests(result: Judged) -> Summary:
    if result.verdict is None:
        return Summary("error", "in error", "no verdict")
    words = {"unexpected": "unexpected", "expected": "failed as declared"}
    counts = Counter(
        words.get(tone_of_test(result, test), outcome)
        for test, outcome in result.verdict.tests.items()
        if not (test == COMMAND_TEST and _stands_for_tests(result))
    )
    order = (*words.values(), "passed", "xfailed", "xpassed", "skipped")
    first, *rest = [f"{counts[word]:,} {word}" for word in order if counts[word]] or ["ran no test"]
    if result.verdict.attribution:
        attribution = f"attribution {result.verdict.attribution}"
        if result.judgement and result.judgement.misattributed:
            return Summary("unexpected", attribution, ", ".join([first, *rest]))
        if result.verdict.attribution == "contradicted" and not counts[words["unexpected"]]:
            return Summary("expected", f"{attribution} as declared", ", ".join([first, *rest]))
        rest.append(attribution)
    count = next((counts[word] for word in order if counts[word]), 0)
    if counts[words["unexpected"]]:
        return Summary("unexpected", first, ", ".join(rest), count)
    tone: Tone = "expected" if counts[words["expected"]] else "passed"
    return Summary(tone, first, ", ".join(rest), count)


def describe_state(plan: Plan, name: str, state: "ReleasedSnapshot", is_rerun: bool) -> str:
    """Say which version and commit a `path` snapshot is, and whether it had uncommitted edits."""
    version = f"version {state.version}, " if state.version else ""
    if not state.commit:
        return f"{version}not from any commit"
    edits = "with uncommitted edits" if state.edited else "with no uncommitted edits"
    edits = "patched" if plan.snapshots[name].base else edits
    if state.artifacts:
        edits += ", and with files that Git ignores"
    source = ", says the original" if is_rerun else ""
    return f"{version}commit {state.commit}, {edits}{source}"


def describe_snapshot(plan: Plan, name: str, source: Source) -> str:
    """Say briefly where a snapshot comes from, such as `sqlparse==0.5.1` or `local files`."""
    origin = _describe_origin(plan, name, source)
    kind = plan.origin(name).build_only
    return f"{origin}, {kind} built and not installed" if kind else origin


def _describe_origin(plan: Plan, name: str, source: Source) -> str:
    snapshot = plan.snapshots[name]
    if snapshot.base:
        return f"{snapshot.base}, patched"
    if snapshot.pypi and source.archive and not re.fullmatch("[^=]+==[^,*]+", snapshot.pypi):
        return f"{source.archive.name}=={source.archive.version}"
    if snapshot.pypi:
        return snapshot.pypi
    if snapshot.wheels:
        return "wheels built elsewhere"
    if source.commit:
        return f"commit {source.commit[:12]}"
    return "local files" if snapshot.path is not None else "no files"


def describe_scores(verdict: Verdict | None) -> list[str]:
    """Words such as "accuracy 0.9 (tolerance 0.05)" for each of a verdict's scores."""
    if not (verdict and verdict.scores):
        return []
    tolerances = verdict.identity.scores or {}
    return [
        f"{name} {value} (tolerance {tolerances.get(name)})"
        for name, value in verdict.scores.items()
    ]


def describe_account(account: Account) -> str:
    """Describe one role in a line: its requests by outcome, its tokens and its attribution."""
    count = sum(account.outcomes.values())
    if not count:
        return "no request"
    outcomes = ", ".join(f"{number:,} {outcome}" for outcome, number in account.outcomes.items())
    return (
        f"{plural(count, 'request')} ({outcomes}); "
        f"tokens in {describe_tokens(account.input_tokens)}, "
        f"out {describe_tokens(account.output_tokens)}; {account.grounds.attribution}"
    )


def describe_tokens(tokens: Tokens) -> str:
    """Format a token total, and say how many requests reported no count."""
    if tokens.total is None:
        return "not reported"
    unreported = f" ({tokens.unreported:,} not reported)" if tokens.unreported else ""
    return f"{tokens.total:,}{unreported}"


def describe_request(request: Request) -> str:
    """Describe one request in a line: its role, route, model, provider and outcome."""
    named = f", answered by {', '.join(request.answered_by)}" if request.answered_by else ""
    handed_over = f"; {request.handed_over}" if request.handed_over else ""
    problem = f": {request.problem}" if request.problem else ""
    resumed = f"; resumed from {request.resumed.started}" if request.resumed else ""
    return (
        f"{request.role} on {request.route}, {request.model} at {request.provider}, "
        f"{request.protocol}, {request.outcome}{named}{problem}{handed_over}{resumed}"
    )


def describe_resumed(traffic: Traffic) -> str:
    """Say how many of a cell's answers came from its earlier executions, and since when."""
    answers = sum(request.outcome == "completed" for request in traffic.requests)
    since = min(origin.started for origin in traffic.resumed)
    return f"resumed {len(traffic.resumed):,} of {plural(answers, 'answer')}, kept since {since}"


def traffic_document(traffic: Traffic, attributed: Attributed) -> dict[str, Any]:
    """A cell's requests and attribution for `--json`. A value that was not observed is null."""
    return {
        "attribution": attributed.attribution,
        "attribution_reasons": attributed.reasons,
        "requests": [request.model_dump(mode="json") for request in traffic.requests],
        "unidentified": traffic.unidentified,
        "interrupted": [attempt.model_dump(mode="json") for attempt in traffic.interrupted],
        "source": traffic.source,
        "roles": {
            role: {
                "attribution": account.grounds.attribution,
                "requests": sum(account.outcomes.values()),
                "outcomes": account.outcomes,
                "input_tokens": account.input_tokens.total,
                "output_tokens": account.output_tokens.total,
                "input_unreported": account.input_tokens.unreported,
                "output_unreported": account.output_tokens.unreported,
            }
            for role, account in attributed.roles.items()
        },
    }


@dataclass(frozen=True)
class Unchecked:
    """A file whose bytes may be upstream's, but for which there is only the bundle's word.

    Attributes:
        name: The file's name, or the path of one of the plan's downloads.
        why: A short reason. It holds no address and no secret, so it can be published.
    """

    name: str
    why: str


def unchecked_sentences(unchecked: Iterable[Unchecked]) -> list[str]:
    """A few sentences for a terminal, one for each reason.

    The rarest reason comes first, so that one odd file is not lost among many that were offline.
    """
    names: dict[str, list[str]] = {}
    for file in unchecked:
        names.setdefault(file.why, []).append(file.name)
    groups = sorted(names.items(), key=lambda group: len(group[1]))
    if len(groups) > _MOST_SENTENCES:
        rest = [name for _, files in groups[_MOST_SENTENCES - 1 :] for name in files]
        groups[_MOST_SENTENCES - 1 :] = [("of other reasons, which --json lists", rest)]
    sentences = []
    for why, files in groups:
        listed = short_list(files, _NAMES_IN_A_SENTENCE)
        sentences.append(printable(f"Not checked against upstream, because {why}: {listed}."))
    return sentences
