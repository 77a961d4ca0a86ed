"""Routes in a plan."""

import pytest

from samerun.core.plan.parse import parse_plan
from samerun.core.rules import RULES
from samerun.errors import SamerunError

HEAD = 'name = "n"\npython = "3.11"\n[snapshots.s]\npath = "."\n[checks.c]\ncommand = ["true"]\n'
ROUTE = '[checks.c.routes.primary]\nrole = "main"\nmodel = "a"\nurl = "https://example.org/v1"\n'
EXPECT = "[[checks.c.expect]]\n"


def routing(text):
    plan = parse_plan((HEAD + text).encode(), "samerun.toml")
    return plan.checks["c"].routing(plan.cells("linux-64")[0], RULES[3])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ROUTE + "key_evn = 'K'", "Did you mean 'key_env'"),
        (ROUTE.replace("https", "ftp"), "needs an ASCII address"),
        (ROUTE.replace("example.org", "example.org:x"), "needs an ASCII address"),
        (ROUTE.replace("//", "//me:hunter2@"), "no user, password"),
        (ROUTE.replace("/v1", "/v1?key=hunter2"), "no user, password, query"),
        (ROUTE.replace("https", "http") + "key_env = 'K'", "in the clear"),
        (ROUTE + "fallback = true", "main has no primary route"),
        (ROUTE + ROUTE.replace("primary", "Primary"), "would share SAMERUN_ROUTE_PRIMARY"),
        ("env.SAMERUN_ROUTE_PRIMARY = 'x'\n" + ROUTE, "env may not set"),
        ("max_requests = 3", "need a check that has routes"),
        (ROUTE + EXPECT + "reason = 'r'", "lacks the key 'tests'"),
        (ROUTE + EXPECT + "attribution = 'unknown'\noutcome = 'failed'", "lacks the key 'tests'"),
        (
            f"{ROUTE}{EXPECT}attribution = 'unknown'\n{EXPECT}attribution = 'contradicted'",
            "two attributions",
        ),
    ],
)
def test_a_bad_route_is_refused_by_line(text, message):
    with pytest.raises(SamerunError, match=message) as caught:
        routing(text)
    assert "samerun.toml, line " in str(caught.value)
    assert "hunter2" not in str(caught.value)


def test_spelling_and_whose_key_pays_are_no_part_of_the_identity():
    typed = ROUTE.replace('"main"', '"Main"').replace('"a"', '" a "') + "key_env = 'MINE'"
    typed += "\nworkspace = 'wrkspc_1'"
    assert routing(typed) == routing(ROUTE)
    assert routing("") is None
