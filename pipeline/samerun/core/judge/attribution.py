"""Decide a cell's attribution: whether its recorded requests show that the planned models answered.

Invariants:
- Only recorded requests are evidence. A route in the plan does not prove that anything was sent.
- Each role is judged separately, and a request keeps the role that it was recorded with.
- One contradiction makes the attribution `contradicted`, whatever else is unknown or as planned.

The verifier recomputes attributions with this module, so its conclusions are part of format 1.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from samerun.core.formats.routes import (
    EMBEDDINGS,
    ROLES,
    TOKEN_COUNTS,
    TOO_LARGE,
    Attempt,
    Attribution,
    PlannedRoute,
    Request,
    RequestOutcome,
    Role,
    Routing,
    provider_of,
)
from samerun.core.formats.verdict import Identity, RunRecord
from samerun.core.rules import RULES, Rules

# A model's name, optionally followed by a date or revision, such as `model-a-2026-06-01`.
_ALIAS = r"(models/)?{}([-@]\d\d\d+(-\d\d)*)?"
# OpenAI answers `text-embedding-ada-002` as `text-embedding-ada-002-v2`.
_EMBEDDINGS_ALIAS = _ALIAS + r"(-v\d+)?"


@dataclass(frozen=True)
class Grounds:
    """The reasons for an attribution.

    A contradiction is a known departure from the plan. A gap is something that the records leave
    open.
    """

    contradictions: list[str]
    gaps: list[str]

    @property
    def attribution(self) -> Attribution:
        """`contradicted` with any contradiction, else `unknown` with any gap, else `as-planned`."""
        if self.contradictions:
            return "contradicted"
        return "unknown" if self.gaps else "as-planned"

    @property
    def reasons(self) -> list[str]:
        """The reasons that decided the attribution. There are none for `as-planned`."""
        return self.contradictions or self.gaps


@dataclass(frozen=True)
class Tokens:
    """A sum of token counts, and the number of requests that are missing from it."""

    total: int | None  # summed over the requests that reported a count; None if none did
    unreported: int  # how many requests were sent and reported no count


@dataclass(frozen=True)
class Account:
    """A summary of one role's requests: their attribution, outcomes and token usage."""

    grounds: Grounds
    outcomes: dict[RequestOutcome, int]
    input_tokens: Tokens
    output_tokens: Tokens


@dataclass(frozen=True)
class Attributed(Grounds):
    """A whole cell's attribution with its reasons, and an account of each role."""

    roles: dict[Role, Account]


def attribute_cell(identity: Identity, record: RunRecord) -> Attributed | None:
    """Attribute a cell from its run record. Returns None for a cell without model routes."""
    routing, traffic = identity.routing, record.traffic
    return attribute(routing, traffic) if routing and traffic else None


def attribute(routing: Routing, attempt: Attempt) -> Attributed:
    """Work out one execution's attribution by comparing its requests with the plan's routes."""
    valid = identified(routing, attempt)
    declared = [role for role in ROLES if any(r.role == role for r in routing.routes.values())]
    roles = {
        role: _account(role, routing, [each for each in valid if each.role == role])
        for role in declared
    }
    # The `main` role decides the cell's attribution, or every role if there is no `main`. Another
    # role's fallbacks and gaps show only in its own account. But a wrong model, output limit or
    # version, or a hand-over to a model that no route declares, contradicts the plan in any role.
    leading = [roles["main"]] if "main" in roles else list(roles.values())
    contradictions = [why for account in leading for why in account.grounds.contradictions]
    contradictions += filter(None, (departure(each, routing.routes[each.route]) for each in valid))
    gaps = [why for account in leading for why in account.grounds.gaps]
    if strays := attempt.unidentified + len(attempt.requests) - len(valid):
        gaps.append(f"{strays:,} of its calls could not be identified")
    return Attributed(_distinct(contradictions), gaps, roles)


def identified(routing: Routing, attempt: Attempt) -> list[Request]:
    """The requests that count as evidence: those with a unique id and a planned route and role."""
    ids = Counter(each.id for each in attempt.requests)
    return [
        each
        for each in attempt.requests
        if ids[each.id] == 1
        and each.route in routing.routes
        and routing.routes[each.route].role == each.role
    ]


def rules_of(routing: Routing) -> Rules:
    """The rules for a cell's model requests. Rules 1 and 2 treat them alike."""
    return RULES[routing.rules or 2]


def is_answered(request: Request) -> bool:
    """Whether a model answered the request in full. No model writes a count of tokens."""
    return request.outcome == "completed" and request.protocol not in TOKEN_COUNTS


def completed_by_retry(requests: Sequence[Request]) -> set[str]:
    """The ids of the requests that a later try with the same bytes completed."""
    retried: set[str] = set()
    for request in reversed(requests):
        if request.repeats and (request.outcome == "completed" or request.id in retried):
            retried.add(request.repeats)
    return retried


def departure(request: Request, route: PlannedRoute) -> str | None:
    """Describe how a request differs from its route in model, output limit or version, if it does.

    A response that announced a hand-over differs too, whichever model it named. The response may
    still be incomplete: only what it has said so far is checked.
    """
    field, limit = f"routes.{request.route}", request.behaviour.max_output_tokens
    if request.model != route.model:
        return f"{field}.model is {route.model!r}, but a request asked for {request.model!r}"
    if route.max_output_tokens not in (None, limit) and request.protocol not in TOKEN_COUNTS:
        carried = "none" if limit is None else limit
        return (
            f"{field}.max_output_tokens is {route.max_output_tokens}, but a request had {carried}"
        )
    if request.handed_over:
        return f"{field}.model is {route.model!r}, but {request.handed_over}"
    for named in request.answered_by:
        if route.version not in (None, named):
            return f"{field}.version is {route.version!r}, but a response named {named!r}"
    return None


def _account(role: Role, routing: Routing, requests: Sequence[Request]) -> Account:
    sent = [each for each in requests if each.outcome != "refused"]
    grounds = Grounds(
        _distinct(_contradictions(routing, requests)), _distinct(_gaps(role, routing, requests))
    )
    reading = [request for request in sent if request.protocol not in TOKEN_COUNTS]
    generating = [request for request in reading if request.protocol not in EMBEDDINGS]
    return Account(
        grounds,
        dict(Counter(each.outcome for each in requests)),
        _tokens([request.usage.input_tokens if request.usage else None for request in reading]),
        _tokens([each.usage.output_tokens if each.usage else None for each in generating]),
    )


def _contradictions(routing: Routing, requests: Sequence[Request]) -> Iterator[str]:
    first_named: dict[str, str] = {}
    for each in requests:
        route = routing.routes[each.route]
        if why := departure(each, route):
            yield why
        elif each.outcome != "refused":
            if route.fallback and each.protocol not in TOKEN_COUNTS:
                yield f"{each.role} used its fallback routes.{each.route} ({each.model})"
            if each.provider != (planned := provider_of(route.url)):
                yield f"routes.{each.route}.url is at {planned}, but it was sent to {each.provider}"
            for named in each.answered_by:
                if (first := first_named.setdefault(each.route, named)) != named:
                    yield f"routes.{each.route} was answered by both {first!r} and {named!r}"


def _gaps(role: Role, routing: Routing, requests: Sequence[Request]) -> Iterator[str]:
    if not any(map(is_answered, requests)):
        yield f"no {role} request was seen to complete"
    made_up_for = _made_up_for(requests) if rules_of(routing).retry_closes_gap else set()
    for request in requests:
        if request.outcome == "refused":
            continue
        route = routing.routes[request.route]
        if request.outcome == "unknown" and request.id not in made_up_for:
            yield f"the outcome of a request on routes.{request.route} is unknown"
        elif is_answered(request) and route.version and not request.answered_by:
            yield f"a response on routes.{request.route} named no version"
        # A response that names another model could be an alias or a substitute, and we cannot tell
        # which. Only the planned name, with an optional date or revision, counts as the same model.
        alias = _EMBEDDINGS_ALIAS if request.protocol in EMBEDDINGS else _ALIAS
        for named in [] if route.version else request.answered_by:
            if not re.fullmatch(
                alias.format(re.escape(route.model.removeprefix("models/"))), named
            ):
                yield f"routes.{request.route} asks for {route.model!r}, and {named!r} answered"


def _made_up_for(requests: Sequence[Request]) -> set[str]:
    """The ids of the requests whose unknown outcome leaves no gap.

    What the cell got of a retried request was read, so a wrong model in it still shows. That is not
    so for a response that was too large.
    """
    too_large = {request.id for request in requests if request.problem == TOO_LARGE}
    return completed_by_retry(requests) - too_large


def _tokens(counts: Sequence[int | None]) -> Tokens:
    given = [count for count in counts if count is not None]
    return Tokens(sum(given) if given else None, len(counts) - len(given))


def _distinct(reasons: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(reasons))
