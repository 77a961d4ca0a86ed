"""Checks with `repeat`, and declared hangs, from the plan to a verified rerun."""

import pytest

from samerun.core.plan.parse import parse_plan
from samerun.errors import SamerunError
from support.project import GREETERS

SCRIPT = """import os, sys, time
def wait_for_ever(): time.sleep(600)
seed = os.environ["PYTHONHASHSEED"]
if sys.argv[1] == "hang" and seed == "1": wait_for_ever()
assert seed != sys.argv[1], "sometimes"
"""
DECLARED = 'expect = [{ tests = "command", match = "sometimes" }]'
HANGS = (
    'timeout = 2\nexpect = [{ tests = "command", outcome = "error", match = "^hang.*for_ever" }]'
)


def check(name, failing_seed, *lines):
    head = f'[checks.{name}]\nsnapshots = "new"\ninputs = "a.py"\nrepeat = 3'
    return "\n".join([head, f'command = ["python", "a.py", "{failing_seed}"]', *lines])


@pytest.mark.container
def test_the_first_telling_run_decides(greeters):
    greeters.write("a.py", SCRIPT)
    greeters.plan(
        GREETERS,
        check("steady", 3),
        check("flaky", 2),
        check("declared", 1, DECLARED),
        check("gone", 3, DECLARED),
        check("other", 0, DECLARED.replace("sometimes", "another")),
        check("fixed-seed", 1, 'env.PYTHONHASHSEED = "7"'),
    )
    cells = greeters.samerun("run", "--json", status=1).cells
    found = {cell["check"]: (cell["status"], *cell["warnings"]) for cell in cells.values()}
    assert found == {
        "steady": ("as-expected",),
        "flaky": ("unexpected", "this is run 3 of 3, with PYTHONHASHSEED=2"),
        "declared": ("as-expected", "this is run 2 of 3, with PYTHONHASHSEED=1"),
        "gone": ("unexpected", "none of its 3 runs failed as declared"),
        "other": ("unexpected", "this is run 1 of 3, with PYTHONHASHSEED=0"),
        "fixed-seed": ("as-expected",),
    }


@pytest.mark.container
def test_a_hang_shows_its_stack_and_once_declared_reruns_as_the_same(greeters):
    greeters.write("a.py", SCRIPT)
    greeters.plan(GREETERS, check("hang", "hang", "timeout = 2"))
    assert 'File "a.py", line 2, in wait_for_ever' in greeters.samerun("run", status=2).text
    greeters.plan(GREETERS, check("hang", "hang", HANGS))
    greeters.samerun("keygen", "../key")
    greeters.samerun("release", "--key", "../key")
    trusted = ["dist/greetings.zip", "--trust", "../key.pub", "--json"]
    assert greeters.samerun("verify", *trusted).json["as_expected"]
    assert greeters.samerun("rerun", *trusted).json["comparison"]["result"] == "same"


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ("repeat = 0", "greater than or equal to 1"),
        ("repeat = 10001", "less than or equal to 10000"),
        (
            'repeat = 2\nroutes.a = { role = "main", url = "https://example.org", model = "m" }',
            "repeat does not go with routes",
        ),
    ],
)
def test_a_bad_repeat_is_refused(lines, said):
    plan = f'name = "a"\npython = "3.11"\n[checks.a]\ncommand = ["true"]\n{lines}'
    with pytest.raises(SamerunError, match=said):
        parse_plan(plan.encode(), "samerun.toml")
