"""Compare two runs of a cell with model routes, by their attributions and request settings.

A model's answers vary, so the number of requests is ignored. Something that only one run recorded
was simply not observed in the other, so it counts as unknown and not as different.
"""

from collections.abc import Iterator, Mapping
from typing import Literal

from samerun.core.differences import differences, shown
from samerun.core.formats.routes import Request, Routing, Traffic
from samerun.core.formats.verdict import Verdict
from samerun.core.judge.attribution import attribute, identified
from samerun.core.trust.findings import Finding

_MOST_REASONS = 5

Weight = Literal["incomparable", "different", "unknown"]
# By field: the distinct values seen in a route's requests, each under a hashable key.
Observed = dict[str, dict[object, object]]


def routed_findings(
    routing: Routing, verdicts: tuple[Verdict, Verdict], traffics: tuple[Traffic, Traffic]
) -> Iterator[tuple[Weight | None, Finding]]:
    """Yield each finding about two runs, with its weight: the result that it implies for the cell.

    The weight is None for a `child` route beside a `main` one, which is reported but decides
    nothing.
    """
    attributions = [str(verdict.attribution) for verdict in verdicts]
    if "unknown" in attributions or len(set(attributions)) > 1:
        weight: Weight = "unknown" if "unknown" in attributions else "different"
        found = (why for traffic in traffics for why in attribute(routing, traffic).reasons)
        reasons = list(dict.fromkeys(found))
        yield weight, Finding("attribution", "", " -> ".join(attributions), reasons[:_MOST_REASONS])

    has_main = any(route.role == "main" for route in routing.routes.values())
    first, second = (identified(routing, traffic) for traffic in traffics)
    for name, route in routing.routes.items():
        old, new = _observed(name, first), _observed(name, second)
        for field in old:
            for weight, summary in _departures(old[field], new[field]):
                finding = Finding("requests", f"{route.role} on {name}", f"{field}{summary}")
                yield None if route.role == "child" and has_main else weight, finding


def _observed(route: str, requests: list[Request]) -> Observed:
    sent = [each for each in requests if each.route == route and each.outcome != "refused"]
    return {
        "provider": {each.provider: each.provider for each in sent},
        "answered_by": {name: name for each in sent for name in each.answered_by},
        "behaviour": {
            (each.protocol, each.behaviour.encode()): each.behaviour.data()
            | {"protocol": each.protocol}
            for each in sent
        },
    }


def _departures(
    old: Mapping[object, object], new: Mapping[object, object]
) -> Iterator[tuple[Weight, str]]:
    """Compare one field's values in two runs.

    The runs are incomparable only if each has a value that the other lacks.
    """
    gone = [value for key, value in old.items() if key not in new]
    added = [value for key, value in new.items() if key not in old]
    if gone and added:
        for field, one, other in differences(gone[0], added[0]):
            inner = f".{field}" if field else ""
            yield "incomparable", f"{inner} {shown(one)} -> {shown(other)}"
    elif gone or added:
        yield "unknown", f" {shown((gone or added)[0])} was seen in only one run"
