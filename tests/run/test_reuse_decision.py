"""Attribution and the reuse decision, from records alone."""

from dataclasses import replace
from datetime import timedelta

import pytest
from hypothesis import given, strategies as st

from samerun.core.formats.routes import Usage
from samerun.core.formats.verdict import Expected
from samerun.core.judge.attribution import Tokens, attribute
from samerun.core.judge.expectations import compare_with_plan
from samerun.run.reuse import Decision
from support.records import OTHER, changed, decision, earlier, identity, request, routing, traffic

UNPINNED = {"primary": {"version": None}}
SECOND = timedelta(seconds=1)
TWO_DAYS = timedelta(hours=48)


def attribution(*requests, routes=None, **more):
    return attribute(routing(**routes or {}), traffic(*requests, **more)).attribution


def test_a_plan_proves_no_dispatch_and_finishing_earns_no_reuse():
    assert attribution() == "unknown"
    assert decision(earlier([])) == Decision("unknown", ["no main request was seen to complete"])


def test_a_childs_requests_stay_out_of_mains_account():
    main = request(usage=Usage(input_tokens=5, output_tokens=1))
    child = [request("child", "failed"), request("spare", usage=Usage(input_tokens=900))]
    alone, both = (attribute(routing(), traffic(main, *more)) for more in ([], child))
    assert both.roles["main"] == alone.roles["main"]
    assert both.roles["child"].outcomes == {"failed": 1, "completed": 1}
    assert both.roles["child"].grounds.attribution == "contradicted"
    assert both.attribution == "as-planned"
    assert attribution(request("child"), request("entry")) == "unknown"


def test_null_and_zero_tokens_stay_apart():
    requests = [request(usage=Usage(output_tokens=0)), request(), request(outcome="refused")]
    main = attribute(routing(), traffic(*requests)).roles["main"]
    assert (main.input_tokens, main.output_tokens) == (Tokens(None, 2), Tokens(0, 1))


@pytest.mark.parametrize("outcome", ["completed", "failed", "unknown"])
def test_a_fallback_of_main_contradicts_the_plan(outcome):
    assert attribution(request(), request("backup", outcome)) == "contradicted"


@pytest.mark.parametrize(
    "odd_one",
    [
        request(answered_by=["a-002"]),
        request(provider="other.example.org"),
        request(outcome="refused", model="b"),
        request("child", "refused", model="b"),
        request("entry", "refused", limit=65),
    ],
)
def test_one_contradiction_defeats_any_agreement(odd_one):
    agreeing = [request() for _ in range(20)]
    assert attribution(*agreeing) == "as-planned"
    assert attribution(*agreeing[:10], odd_one, *agreeing[10:]) == "contradicted"


def test_without_a_version_responses_still_speak():
    def named(*names):
        return attribution(*(request(answered_by=[name]) for name in names), routes=UNPINNED)

    assert named("a-001") == "as-planned"
    assert named("z") == "unknown"
    assert named("a-001", "a-002") == "contradicted"


@pytest.mark.parametrize(
    ("strays", "unidentified"),
    [
        ([], 1),
        ([changed(request(), route="gone")], 0),
        ([request(role="child")], 0),
        ([request(id="twin"), request(id="twin")], 0),
    ],
)
def test_an_event_without_identity_makes_coverage_unknown_and_siblings_count(strays, unidentified):
    seen = attribute(routing(), traffic(request(), *strays, unidentified=unidentified))
    assert (seen.attribution, seen.roles["main"].outcomes) == ("unknown", {"completed": 1})
    assert attribution(*strays, request("backup"), unidentified=unidentified) == "contradicted"


@pytest.mark.parametrize(
    ("declared", "observed", "status"),
    [
        (None, "as-planned", "as-expected"),
        (None, "unknown", "as-expected"),
        (None, "contradicted", "unexpected"),
        ("contradicted", "contradicted", "as-expected"),
        ("contradicted", "as-planned", "unexpected"),
        ("as-planned", "unknown", "unexpected"),
    ],
)
def test_attribution_is_judged(declared, observed, status):
    cell = identity(routing=changed(routing(), attribution=declared))
    assert compare_with_plan(cell, {"test": "passed"}, {}, observed).status == status


def test_all_known_and_equal_is_reusable_at_any_age():
    then = earlier([request("entry"), request(), request("child")])
    assert decision(then, after=timedelta(days=900)) == Decision("reusable", [], "exact")


DIFFERENT_TODAY = {
    "routes.primary.model": identity({"primary": {"model": "b"}}),
    "routes.primary.url": identity({"primary": {"url": "https://other.example.org"}}),
    "routes.primary.version": identity({"primary": {"version": "a-002"}}),
    "routes.entry.max_output_tokens": identity({"entry": {"max_output_tokens": 65}}),
    "source.tree": identity(source=changed(identity().source, tree=OTHER)),
    "inputs": identity(inputs=OTHER),
    "image": identity(image=OTHER),
    "harness": identity(harness=OTHER),
    "environment.MODE": identity(environment={"MODE": "strict"}),
    "expectations": identity(expectations=[Expected(tests=["*"], outcome="failed", reason="")]),
}


@pytest.mark.parametrize("field", DIFFERENT_TODAY)
def test_a_difference_is_refused_by_name(field):
    made = decision(earlier(), DIFFERENT_TODAY[field], assume=True)
    assert (made.answer, made.reuse) == ("refused", None)
    assert [reason.split()[0] for reason in made.reasons] == [field]


def test_another_samerun_judges_anew():
    assert decision(earlier(), samerun="2").answer == "refused"


@pytest.mark.parametrize(
    "then",
    [
        earlier(routes=UNPINNED),
        earlier([request(), request("child")], routes={"child": {"version": None}}),
        earlier([request(answered_by=[])]),
        earlier([request(), request(outcome="unknown")]),
        earlier([request(), request("child", "unknown")]),
        earlier(unidentified=1),
        earlier(source="unobserved"),
        earlier(traffic=None),
    ],
)
def test_a_missing_observation_or_version_is_unknown_and_not_reused(then):
    assert (decision(then).answer, decision(then).reuse) == ("unknown", None)
    assert decision(then, assume=True).reuse == "assumed-not-verified"


@pytest.mark.parametrize(
    ("after", "record", "why"),
    [
        (TWO_DAYS - SECOND, {}, None),
        (timedelta(0), {}, None),
        (TWO_DAYS, {}, "48 hours"),
        (TWO_DAYS + SECOND, {}, "48 hours"),
        (-SECOND, {}, "future"),
        (SECOND, {"started": ""}, "missing"),
        (SECOND, {"started": "2026-06-01T12:00:00"}, "missing"),
    ],
)
def test_an_assumption_holds_for_48_hours(after, record, why):
    made = decision(earlier(routes=UNPINNED, **record), assume=True, after=after)
    assert made.answer == "unknown"
    assert made.reuse == (None if why else "assumed-not-verified")
    assert (why or "immutable") in made.reasons[-1]


@pytest.mark.parametrize(
    "then",
    [
        earlier([request(), request("backup")]),
        earlier([request(), request("entry", "refused", limit=65)]),
        earlier(source="different"),
        earlier(identity=OTHER),
        earlier(traffic=traffic(request(), identity=OTHER)),
        earlier(verdict=None, error="it timed out"),
        replace(earlier(), superseded=True),
    ],
)
def test_some_results_are_never_reused_under_any_policy(then):
    for assume in (False, True):
        made = decision(then, assume=assume, after=SECOND)
        assert (made.answer, made.reuse) == ("refused", None)


def test_a_failed_response_counts_until_a_retry_or_fallback_makes_it_good():
    def answer(*requests):
        return decision(earlier(list(requests)), assume=True).answer

    first, second = (
        request(outcome="failed", id="x"),
        request(outcome="failed", id="y", repeats="x"),
    )
    assert answer(first, second, request(repeats="y")) == "reusable"
    assert answer(first, second) == "refused"
    assert answer(first, request()) == "refused"  # another question was answered
    assert answer(request(), request("child", "failed"), request("spare")) == "reusable"
    assert answer(request(), request("spare"), request("child", "failed")) == "refused"


UNKNOWNS = [
    lambda: {"requests": [request(outcome="unknown")]},
    lambda: {"requests": [request(answered_by=[])]},
    lambda: {"unidentified": 2},
    lambda: {"routes": UNPINNED},
    lambda: {"source": "unobserved"},
    lambda: {"started": ""},
]
DIFFERENCES = [
    lambda: {"requests": [request("backup")]},
    lambda: {"requests": [request(outcome="refused", model="z")]},
    lambda: {"requests": [request("child", answered_by=["c-002"])]},
    lambda: {"requests": [request(outcome="failed")]},
    lambda: {"source": "different"},
    lambda: {"identity": OTHER},
    *(lambda today=today: {"today": today} for today in DIFFERENT_TODAY.values()),
]


@given(
    unknowns=st.lists(st.sampled_from(UNKNOWNS), min_size=1),
    difference=st.sampled_from(DIFFERENCES),
    assume=st.booleans(),
    after=st.timedeltas(-TWO_DAYS, 2 * TWO_DAYS),
    order=st.randoms(),
)
def test_a_known_difference_outranks_every_unknown(unknowns, difference, assume, after, order):
    def decided(makers):
        settings, requests = {}, [request()]
        for make in makers:
            settings |= make()
            requests += settings.pop("requests", [])
        order.shuffle(requests)
        today = settings.pop("today", None)
        return decision(earlier(requests, **settings), today, assume=assume, after=after)

    assert decided([UNKNOWNS[2], *unknowns]).answer == "unknown"
    made = decided([*unknowns, difference])
    assert (made.answer, made.reuse) == ("refused", None)
