"""Decide whether a cell's earlier result can be reused in place of executing it again.

The caller passes in the current time, so this module reads no clock.

Invariants:
- One known difference refuses reuse, whatever is unknown, and no option overrides that.
- An `unknown` result is reused only on request, and only within 48 hours of when its cell started.
- Resuming never makes an answer newer: its 48 hours run from the execution that paid for it.
- A decision changes no record, so reusing a result does not make it newer or more certain.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from samerun.core.differences import differences, shown
from samerun.core.formats.routes import Request, Routing, SourceState, Traffic
from samerun.core.formats.verdict import Identity, RunRecord
from samerun.core.judge.attribution import attribute, completed_by_retry, identified, is_answered
from samerun.core.text import short_list

ASSUMABLE_FOR = timedelta(hours=48)

Answer = Literal["reusable", "refused", "unknown"]
Reuse = Literal["exact", "assumed-not-verified"]


@dataclass(frozen=True)
class Earlier:
    """A cell's earlier result, as it was recorded and regardless of what the plan says today."""

    identity: Identity
    record: RunRecord
    source: SourceState  # whether the files on disk changed while the cell ran
    superseded: bool = False  # a later execution sent model requests and was interrupted
    unexpected: bool = False  # its status


@dataclass(frozen=True)
class Decision:
    """The decision about an earlier result, with its reasons.

    `reuse` is None if the cell must run.
    """

    answer: Answer
    reasons: list[str]
    reuse: Reuse | None = None


def decide(
    today: Identity,
    earlier: Earlier,
    *,
    samerun: str,
    now: datetime,
    assume_unchanged: bool,
    needs_recording: bool = False,
    changed_files: Mapping[str, Sequence[str]] | None = None,
) -> Decision:
    """Decide whether `earlier` can stand for the cell whose identity is `today`.

    `samerun` is the running version. `assume_unchanged` allows reusing a recent `unknown` result.
    `changed_files` names the files behind a changed digest, by the identity's field.
    """
    known = list(_known_differences(today, earlier, samerun, changed_files or {}))
    if needs_recording and not (earlier.record.traffic and earlier.record.traffic.recording):
        known.append("it was not recorded")
    if known:
        return Decision("refused", known)
    unknowns = list(dict.fromkeys(_unknowns(earlier)))
    if not unknowns:
        return Decision("reusable", [], "exact")
    if not assume_unchanged:
        return Decision("unknown", unknowns)
    record = earlier.record
    for started in (record.started, *(origin.started for origin in record.resumed)):
        if why := _not_assumable(started, now):
            return Decision("unknown", [*unknowns, why])
    return Decision("unknown", unknowns, "assumed-not-verified")


def may_resume(answered: Request, now: datetime) -> bool:
    """Whether a kept answer is recent enough for its cell to go on from it."""
    return bool(answered.resumed and not _not_assumable(answered.resumed.started, now))


def _known_differences(
    today: Identity, earlier: Earlier, samerun: str, changed_files: Mapping[str, Sequence[str]]
) -> Iterator[str]:
    """Yield each reason to refuse the earlier result."""
    identity, record = earlier.identity, earlier.record
    for field, old, new in differences(identity.data(), today.data()):
        is_digest = str(old).startswith("sha256:")
        change = "" if is_digest else f" from {shown(old)} to {shown(new)}"
        if field in changed_files:
            change = f": {short_list(changed_files[field], 3)}"
        yield f"{field.removeprefix('routing.')} changed{change}"
    if record.samerun != samerun:
        yield f"samerun, which judged it, changed from {record.samerun} to {samerun}"
    if record.identity != identity.digest() or (
        record.traffic and record.traffic.identity != record.identity
    ):
        yield "its record is of another identity"
    if record.wheel_differs:
        yield "a release tested the sdist's wheel, which has other contents"
    if record.error or not record.verdict:
        yield "it ended in error"
    # The failure may have been temporary, and running again is free unless a model is called.
    if earlier.unexpected and not identity.routing:
        yield "it was unexpected"
    if record.replayed:
        yield "it was a replay"
    if earlier.superseded:
        yield "a later execution was interrupted"
    if earlier.source == "different":
        yield "its source or plan changed while it ran"
    if identity.routing and record.traffic:
        yield from attribute(identity.routing, record.traffic).contradictions
        failures = standing_failures(identity.routing, record.traffic)
        for route in dict.fromkeys(request.route for request in failures):
            yield f"it rests on a failed response on routes.{route}"


def standing_failures(routing: Routing, traffic: Traffic) -> Iterator[Request]:
    """Yield the failed requests that no later retry, or fallback in the same role, made up for.

    Each completed fallback makes up for one failed request, including that request's earlier tries.
    """
    requests = identified(routing, traffic)
    made_up_for = completed_by_retry(requests)
    spare_fallbacks: dict[str, int] = {}
    for request in reversed(requests):
        if request.outcome == "failed" and request.id not in made_up_for:
            if not spare_fallbacks.get(request.role):
                yield request
                continue
            spare_fallbacks[request.role] -= 1
            made_up_for.add(request.id)
        elif is_answered(request) and routing.routes[request.route].fallback:
            spare_fallbacks[request.role] = spare_fallbacks.get(request.role, 0) + 1
        if request.repeats and request.id in made_up_for:
            made_up_for.add(request.repeats)


def _unknowns(earlier: Earlier) -> Iterator[str]:
    """Yield each reason why the earlier result cannot be shown to be of the same experiment."""
    routing, traffic = earlier.identity.routing, earlier.record.traffic
    if earlier.source == "unobserved":
        yield "its source was not observed after it ran"
    if routing is None:
        return
    if traffic is None:
        yield "its requests were not recorded"
        return
    attributed = attribute(routing, traffic)
    yield from attributed.gaps
    for account in attributed.roles.values():
        if account.outcomes:
            yield from account.grounds.gaps
    for request in identified(routing, traffic):
        if routing.routes[request.route].version is None:
            yield f"routes.{request.route} names no immutable version"


def _not_assumable(started: str, now: datetime) -> str | None:
    """Say why a result's start time rules out `--assume-unchanged`, if it does."""
    try:
        age = now - datetime.fromisoformat(started)
    except (ValueError, TypeError):  # no time, or one without a zone
        return "its start time is missing"
    if age < timedelta(0):
        return "its start time is in the future"
    return None if age < ASSUMABLE_FOR else "it started 48 hours ago or more"
