import json
import os
import sys
from pathlib import Path

import pytest
from halves import rounded
from sample_numbers import HALF


def test_a_half_goes_up():
    assert rounded(HALF) == 3, "it went to the even number"


@pytest.mark.xfail(reason="A float is not exact.")
def test_a_hair_below_a_half_goes_down():
    assert rounded(2.4999999999999999) == 2 != rounded(HALF)


@pytest.mark.xfail(reason="It passes all the same.")
def test_a_whole_number_stays():
    assert rounded(2) == 2


@pytest.mark.skip(reason="It is here for its outcome.")
def test_no_number():
    assert rounded(None) is None


def test_how_pytest_was_started():
    """The output is part of the verdict, so a rerun that starts pytest otherwise differs."""
    start = {"command": sys.orig_argv, "path": sys.path, "variables": sorted(os.environ)}
    Path("/out/start.json").write_text(json.dumps(start, indent=2))
    assert Path.cwd() == Path("/src")
