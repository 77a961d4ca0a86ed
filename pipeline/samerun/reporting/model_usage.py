"""Describe a cell's model requests and token usage, for the terminal, the report and `why`."""

from typing import Any

from samerun.core.formats.routes import Request, Traffic
from samerun.core.judge.attribution import Account, Attributed, Tokens


def describe_account(account: Account) -> str:
    """Describe one role in a line: its requests by outcome, its tokens and its attribution."""
    count = sum(account.outcomes.values())
    if not count:
        return "no request"
    outcomes = ", ".join(f"{number:,} {outcome}" for outcome, number in account.outcomes.items())
    return (
        f"{count:,} request{'s' * (count != 1)} ({outcomes}); "
        f"tokens in {describe_tokens(account.input_tokens)}, "
        f"out {describe_tokens(account.output_tokens)}; {account.grounds.attribution}"
    )


def describe_tokens(tokens: Tokens) -> str:
    """Format a token total, and say how many requests reported no count."""
    if tokens.total is None:
        return "not reported"
    return f"{tokens.total:,}" + (
        f" ({tokens.unreported:,} not reported)" * bool(tokens.unreported)
    )


def describe_request(request: Request) -> str:
    """Describe one request in a line: its role, route, model, provider and outcome."""
    named = f", answered by {', '.join(request.answered_by)}" if request.answered_by else ""
    handed_over = f"; {request.handed_over}" if request.handed_over else ""
    problem = f": {request.problem}" if request.problem else ""
    return (
        f"{request.role} on {request.route}, {request.model} at {request.provider}, "
        f"{request.protocol}, {request.outcome}{named}{problem}{handed_over}"
    )


def traffic_document(traffic: Traffic, attributed: Attributed) -> dict[str, Any]:
    """A cell's requests and attribution for `--json`. A value that was not observed is null."""
    return {
        "attribution": attributed.attribution,
        "attribution_reasons": attributed.reasons,
        "requests": [each.model_dump(mode="json") for each in traffic.requests],
        "unidentified": traffic.unidentified,
        "interrupted": [each.model_dump(mode="json") for each in traffic.interrupted],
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
