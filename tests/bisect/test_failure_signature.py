import re

import pytest
from hypothesis import given, strategies as st

from samerun.bisect.failure_signature import (
    Observation,
    as_pattern,
    common_failures,
    failure_of_command,
    kind_of,
)


def run(error, source="check()"):
    frame = f'  File "/src/a.py", line 3, in <module>\n    {source}\n    ^^^^^'
    log = f"Traceback (most recent call last):\n{frame}\n{error}\nexit status 1"
    return Observation(failures={"command": failure_of_command(log)}, unexpected=["command"])


@given(st.text(st.characters(exclude_categories=["Cs"])))
def test_a_lines_pattern_finds_that_line(line):
    assert re.search(as_pattern(line), line)


@pytest.mark.parametrize(
    ("sought", "found", "kind"),
    [
        (run("OSError: <A at 0x7f1> in 8.3.0"), run("OSError: <A at 0x5e> in 8.10.1"), "bad"),
        (run("OSError: /tmp/a1/x after 0.5 s"), run("OSError: /tmp/b2/x after 1.25 s"), "bad"),
        (run("KeyError: 'a'"), run("KeyError: 'b'"), "skip"),
        (run("ValueError: 3"), run("TypeError: 3"), "skip"),
        (run("AssertionError", "assert a"), run("AssertionError", "assert a"), "bad"),
        (run("AssertionError", "assert a"), run("AssertionError", "assert b"), "skip"),
        (run("AssertionError: 6", "assert a, a"), run("AssertionError: 7", "assert a, a"), "bad"),
        (run("AssertionError: 6", "assert a, a"), run("AssertionError: 7", "assert b, b"), "skip"),
        (run("KeyError: 'a'"), Observation(passed=["command"]), "good"),
        (run("KeyError: 'a'"), Observation(passed=["another"]), "skip"),
        (run("KeyError: 'a'"), Observation(trouble="it used too much memory"), "skip"),
    ],
)
def test_bad_means_failing_in_the_same_way(sought, found, kind):
    assert kind_of(found, sought.failures) == kind


def test_a_message_that_differs_in_every_run_counts_only_by_its_cause():
    sought = common_failures([run("KeyError: 'x7'"), run("KeyError: 'q2'")])
    assert kind_of(run("KeyError: 'z'"), sought) == "bad"
    assert kind_of(run("OSError: 'z'"), sought) == "skip"


def test_a_silent_exit_is_not_like_a_traceback():
    silent = {"command": failure_of_command("exit status 1")}
    assert kind_of(run("KeyError: 'a'"), silent) == "skip"
