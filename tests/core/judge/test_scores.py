from decimal import Decimal

import pytest
from hypothesis import given, strategies as st

from samerun.core.formats.document import Malformed
from samerun.core.judge.outputs import is_within, read_scores
from samerun.core.plan.parse import parse_plan
from samerun.errors import SamerunError

HUNDREDTHS = st.integers(-200, 200).map(lambda each: Decimal(each) / 100)
PLAN = 'name = "a"\npython = "3.12"\n[checks.c]\ncommand = ["true"]\n'


@given(HUNDREDTHS, HUNDREDTHS, st.sampled_from([-1, 0, 1]))
def test_a_tolerance_is_absolute_and_exact_at_its_edge(one, other, more):
    tolerance = abs(one - other) + Decimal(more) / 100
    assert is_within(float(one), float(other), float(tolerance)) == (more >= 0)


@pytest.mark.parametrize(
    "data",
    [
        b'{"accuracy": 1}',
        b'\xef\xbb\xbf{\r\n  "accuracy": 1.0\r\n}\r\n',
        '{"accuracy": 1e0}'.encode("utf-16"),
    ],
)
def test_a_file_as_programs_write_it(data):
    assert read_scores(data, ["accuracy"]) == ({"accuracy": 1.0}, None)


def test_all_else_in_the_file_has_one_digest():
    rests = [b'"n": 1, "e": NaN', b'"e": NaN, "n": 1', b'"e": NaN, "n": 2']
    digests = [
        read_scores(b'{"a": %d, %b}' % each, ["a"]).other_scores for each in enumerate(rests)
    ]
    assert digests[0] == digests[1] != digests[2]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        *((b'{"a": %b}' % e, "not a finite number") for e in (b"NaN", b"-Infinity", b"1e999")),
        *(
            (b'{"a": %b}' % e, "not a finite number")
            for e in (b"true", b'"1"', b"null", b"9" * 400)
        ),
        (b'{"A": 1}', "lacks the score 'a'; it has \"A\""),
        (b'{"a": 1, "a": 2}', "repeated"),
        (b"[1]", "not an object"),
        (b"", "not JSON"),
        (b"[" * 10**5, "not JSON"),
        (b" " * 2**21, "larger than 1 MiB"),
    ],
    ids=range(13),
)
def test_a_score_that_is_missing_or_not_finite(data, cause):
    with pytest.raises(Malformed, match=cause):
        read_scores(data, ["a"])


@pytest.mark.parametrize(
    "line",
    [
        *(f"scores = {{ a = {each} }}" for each in ("-0.1", "nan", "inf", '"5%"', "true")),
        "scores = {}",
        "record = true",
    ],
)
def test_a_plan_that_cannot_mean_anything(line):
    with pytest.raises(SamerunError, match=line.split()[0]):
        parse_plan(f"{PLAN}{line}".encode(), "samerun.toml")


def test_a_whole_number_is_the_same_tolerance_as_its_decimal():
    plans = (parse_plan(f"{PLAN}scores.a = {each}".encode(), "") for each in ("0", "0.0"))
    assert len({each.encode() for each in plans}) == 1
