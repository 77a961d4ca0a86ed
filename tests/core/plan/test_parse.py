from fnmatch import fnmatchcase

import pytest
from hypothesis import given, strategies as st

from samerun.core.patterns import matches_path, matches_test
from samerun.core.plan.parse import parse_plan
from samerun.errors import SamerunError

PLAN = """\
name = "demo"
python = ["3.11", "3.12"]
requirements = [
  "pytest",  # inputs
]

[snapshots.old]
pypi = "greeter==1.0"

[snapshots.new]
pypi = "greeter==2.0"

[checks.first]
inputs = ["test_a.py"]
pytest = ["test_a.py"]

[[checks.first.expect]]
snapshot = "old"
tests = "*"
outcome = "failed"
reason = '''
match = "only text"
'''

[[checks.first.expect]]
tests = "*::test_b"
match = "boom"
reason = "It goes off."

[checks.second]
command = ["true"]
python = "3.12"
timeout = 5
"""


def refusal(text):
    with pytest.raises(SamerunError) as caught:
        parse_plan(text if isinstance(text, bytes) else text.encode(), "samerun.toml")
    return str(caught.value)


def test_cells_are_the_parts_of_the_matrix_that_checks_ask_for():
    cells = parse_plan(PLAN.encode(), "p").cells("linux-64")
    assert [(cell.check, cell.snapshot, cell.python) for cell in cells] == [
        ("first", "old", "3.11"),
        ("first", "old", "3.12"),
        ("first", "new", "3.11"),
        ("first", "new", "3.12"),
        ("second", "old", "3.12"),
        ("second", "new", "3.12"),
    ]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("right", "typed", "line", "suggestion"),
    [
        ("name =", "Name =", 1, "name"),
        ("requirements =", "requirments =", 3, "requirements"),
        ('pypi = "greeter==2.0"', 'pipy = "greeter==2.0"', 11, "pypi"),
        ("inputs =", "input =", 14, "inputs"),
        ('match = "boom"', 'matches = "boom"', 27, "match"),
        ("[checks.second]", "[check.second]", 30, "checks"),
        ("timeout =", "TIMEOUT =", 33, "timeout"),
        ('snapshot = "old"', 'snapshot = "olt"', 18, "old"),
    ],
)
def test_a_typo_names_its_line_and_the_nearest_key(right, typed, line, suggestion, newline):
    said = refusal(PLAN.replace(right, typed).replace("\n", newline))
    assert f"samerun.toml, line {line}:" in said
    assert f"Did you mean {suggestion!r}?" in said


@pytest.mark.parametrize(
    ("right", "typed", "cause"),
    [
        ('["3.11", "3.12"]', "[3.10]", "the number 3.1"),
        ('["3.11", "3.12"]', '["3.8"]', "not a CPython version"),
        ('name = "demo"', "", "lacks the key 'name'"),
        ('name = "demo"', 'name = "../demo"', "usable as a file name"),
        ('name = "demo"', 'format = 2\nname = "demo"', "format 2"),
        ("greeter==1.0", "greeter[x]", "must be a name and versions"),
        ('"pytest",', '"pytest @ https://example.org/x",', "which a lock cannot record"),
        ('inputs = ["test_a.py"]', 'inputs = ["../secret"]', "not inside the plan's folder"),
        ('match = "boom"', 'match = "("', "not a regular expression"),
        ('command = ["true"]', "", "exactly one of pytest and command"),
        ('command = ["true"]', 'command = "true"', "valid list"),
        ('python = "3.12"', 'python = "3.13"', "not one of the Pythons"),
        ("timeout = 5", "timeout = 0", "greater than or equal to 1"),
        ("timeout = 5", 'show = ["a.txt"]', "not among the outputs"),
        ("timeout = 5", "timeout = 5 5", "line 33"),
        ("[snapshots.new]", "[snapshots.OLD]", "would share a folder"),
        ('pypi = "greeter==2.0"', 'base = "new"\npatch = "p"', "is based on itself"),
        ('pypi = "greeter==2.0"', 'pypi = "greeter==2.0"\nrev = "v2"', "rev does not go with pypi"),
    ],
)
def test_a_bad_value_is_refused_with_its_cause(right, typed, cause):
    assert cause in refusal(PLAN.replace(right, typed))


def test_plans_past_the_limits_are_refused():
    assert "larger than 1 MiB" in refusal(PLAN + "#" * 2**20)
    assert "nested too deeply" in refusal("a = " + "[" * 100_000)
    assert "not UTF-8" in refusal(PLAN.encode("utf-16"))


def test_a_plan_saved_on_windows_is_the_same_plan():
    saved = b"\xef\xbb\xbf" + PLAN.replace("\n", "\r\n").encode()
    assert parse_plan(saved, "p") == parse_plan(PLAN.encode(), "p")


@given(st.integers(0, len(PLAN)), st.integers(0, 8), st.text("[]{}.=\"'\n#,1a* ", max_size=4))
def test_any_slip_of_the_hand_gives_a_plan_or_a_plain_error(start, length, typed):
    text = PLAN[:start] + typed + PLAN[start + length :]
    try:
        assert parse_plan(text.encode(), "samerun.toml").cells("linux-64")
    except SamerunError as error:
        assert error.problem.startswith("samerun.toml")


@given(st.text("ab[]?!-.\\:\n"), st.text("ab[]?!-.\\:\n"))
def test_only_the_star_is_special_in_test_patterns(one, other):
    assert matches_test(one, other) == (one == other)
    assert matches_test(f"{one}*{other}", f"{one}x/[y]{other}")


@given(st.text("ab*", max_size=6), st.text("ab", max_size=6))
def test_the_star_means_what_it_does_in_a_shell(pattern, test_id):
    assert matches_test(pattern, test_id) == fnmatchcase(test_id, pattern)


@pytest.mark.parametrize(
    ("pattern", "path", "matches"),
    [
        ("tests", "tests/a/b.py", True),
        ("tests", "tests2/b.py", False),
        ("*.py", "a/b.py", False),
        ("**/*.py", "b.py", True),
        ("a/**/c", "a/b/b/c/d", True),
        ("data[1].csv", "data[1].csv", True),
        ("caf\u00e9", "cafe\u0301/menu", True),
        (".", "anything/at/all", True),
    ],
)
def test_path_patterns(pattern, path, matches):
    assert matches_path(pattern, path) == matches
