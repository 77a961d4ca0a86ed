"""When a retry makes up for a model request whose outcome is unknown."""

import pytest

from samerun.core.formats.routes import TOO_LARGE
from samerun.core.judge.attribution import attribute
from support.records import changed, request, routing, traffic


def attribution(*requests, rules=3):
    return attribute(changed(routing(), rules=rules), traffic(*requests)).attribution


@pytest.mark.parametrize(
    ("outcomes", "due"),
    [
        (["completed"], "as-planned"),
        (["unknown", "failed", "refused", "completed"], "as-planned"),
        ([], "unknown"),
        (["failed"], "unknown"),
        (["completed", "unknown"], "unknown"),
    ],
)
def test_only_a_later_try_that_completed_counts(outcomes, due):
    tries = [request(outcome="unknown")]
    for outcome in outcomes:
        tries.append(request(outcome=outcome, repeats=tries[-1].id))
    assert attribution(*tries, request()) == due
    assert attribution(*tries, request(), rules=None) == "unknown"


@pytest.mark.parametrize(
    ("first", "due"),
    [
        ({"answered_by": ["a-001"]}, "as-planned"),
        ({"answered_by": ["a-002"]}, "contradicted"),
        ({"problem": TOO_LARGE}, "unknown"),
    ],
)
def test_what_the_cell_got_of_the_first_try_still_counts(first, due):
    broken = request(outcome="unknown", **first)
    assert attribution(broken, request(repeats=broken.id)) == due


@pytest.mark.parametrize(
    ("protocol", "due"), [("anthropic-count", "as-planned"), ("openai-chat", "contradicted")]
)
def test_a_token_count_is_no_use_of_a_fallback(protocol, due):
    assert attribution(request("backup", protocol=protocol, answered_by=[]), request()) == due
