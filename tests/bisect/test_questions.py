"""`--flaky`, `--match` and `--by`: what counts as bad."""

import json
import random
import tomllib

import pytest
from hypothesis import given, strategies as st

from samerun.bisect import measure
from samerun.bisect.failure_signature import Observation
from samerun.bisect.flaky import FlakySampler
from samerun.bisect.measuring import Measured
from samerun.bisect.narrowing import narrow
from samerun.bisect.outputs import steady_output
from samerun.bisect.probes import Point
from samerun.bisect.sampler import Flaky, Inconclusive, Misjudged
from samerun.bisect.timing import TimeSampler
from support.histories import BUG, PASSES
from support.shelf import GOOD, SCRIPT, culprits, publish, shelf_for, unique

BY_SET_ORDER = "def price(): return 5 + (next(iter({{'a', 'b', {!r}}})) == 'a')"


@pytest.fixture
def shelf(project, tmp_path):
    project.write("repro.py", unique(SCRIPT))
    return shelf_for(project, tmp_path)


def bisect(project, *arguments, status=0):
    words = ["bisect", "repro.py", "--package", "srshop", "--python", "3.11", "--json", *arguments]
    return project.samerun(*words, status=status)


@pytest.mark.container
@pytest.mark.long
def test_a_bug_in_the_order_of_a_set_is_not_pinned_on_a_bystander(project, shelf):
    publish(shelf, "srshop", [GOOD, *map(BY_SET_ORDER.format, "cde")])
    done = bisect(project, "--good", "1", status=3).json
    assert "flaky" in done["finding"] and "--flaky" in done["notes"][0]
    done = bisect(project, "--flaky")
    assert culprits(done) == [("srshop", "1", "2")] and "1 in 1,000" in done.json["finding"]
    plan = tomllib.loads((project.folder / done.json["plan"]).read_text())
    assert plan["checks"]["repro"]["repeat"] > 10 and done.json["bundle"]


@pytest.mark.container
def test_match_says_which_failure_is_the_bug(project, shelf):
    raises = "def price(): raise ValueError({!r})".format
    publish(shelf, "srshop", [GOOD, raises("bad token"), raises("bad token at line 1")])
    assert "--match" in bisect(project, status=3).json["notes"][0]
    done = bisect(project, "--match", "bad token")
    assert culprits(done) == [("srshop", "1", "2")] and done.json["bundle"]
    # The traceback has this only in a line of source.
    assert "--match must fit" in bisect(project, "--match", "def price|assert", status=1).err


@pytest.mark.container
@pytest.mark.long
def test_a_change_of_output_is_found_past_noise_and_versions(project, shelf):
    releases = [f"VERSION = '{n}'\nTOTAL = {13 if n < 3 else 3}" for n in range(1, 5)]
    publish(shelf, "srshop", releases)
    lines = "'srshop', srshop.VERSION", "'took', os.urandom(4).hex()", "'total', srshop.TOTAL"
    project.write(
        "repro.py", unique("import os, srshop\n" + "".join(f"print({e})\n" for e in lines))
    )
    done = bisect(project, "--by", "output")
    assert culprits(done) == [("srshop", "2", "3")] and "-total 13\n+total 3" in done.err
    expected = (project.folder / done.json["plan"]).with_name("samerun-expected.txt")
    assert expected.read_text() == "srshop <varies>\ntook <varies>\ntotal 13\n"
    project.samerun("rerun", done.json["bundle"])


def test_dots_in_an_output_stand_for_themselves():
    steady = steady_output([Measured(output="Loading...\nb\n", seconds=0, pace=0, versions={})])
    assert measure.fits(steady, "Loading...\nb\n")
    assert not measure.fits(steady, "Loading...\na\nb\n")


@pytest.mark.container
def test_an_output_that_a_package_and_its_dependency_both_changed_has_a_culprit(project, shelf):
    publish(shelf, "srhelp", ["B = 1", "B = 2"])
    publish(shelf, "srshop", [(f"from srhelp import B\nA = {n}", "srhelp") for n in (1, 2)])
    project.write("repro.py", unique("import srshop\nprint('a', srshop.A)\nprint('b', srshop.B)"))
    done = bisect(project, "--by", "output")
    assert done.json["bundle"] and "changed what it prints" in done.json["finding"]


@pytest.mark.container
@pytest.mark.long
def test_a_slowdown_ends_in_a_bundle(project, shelf):
    publish(shelf, "srshop", [GOOD, f"import time\ntime.sleep(0.25)\n{GOOD}"])
    done = bisect(project, "--by", "time")
    assert culprits(done) == [("srshop", "1", "2")] and done.json["bundle"]


TEXTS = st.text("ab1. \n:", max_size=30)


@given(st.lists(TEXTS, min_size=1, max_size=4))
def test_the_steady_output_fits_every_run(outputs):
    runs = [Measured(output=text, seconds=1, pace=1, versions={"a": "1.1"}) for text in outputs]
    assert all(measure.fits(steady_output(runs), text) for text in outputs)


def pair_of(sampler, line):
    """The pair that a search ends with, or None."""
    for _ in range(40):
        try:
            sampler.seek_failure_of(line[0], lambda: line[-1:])
            if sampler.kinds(line[-1:]) != ["good"]:
                return None
            pair = narrow(line, sampler)
            sampler.confirm(pair.good, pair.bad)
        except Misjudged:
            continue
        except (Flaky, Inconclusive):
            return None
        return line.index(pair.bad)
    return None


@pytest.mark.slow
@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_a_flaky_search_is_hardly_ever_wrong(rate):
    chance = random.Random(3)

    def observe(runs):
        return [BUG if place <= 4 and chance.random() < rate else PASSES for place, _ in runs]

    assert [pair_of(FlakySampler(observe, 2), range(9)) for _ in range(60)] == [4] * 60


def timed(seconds_at, chance):
    """A line of points and its sampler, on a machine that is often busy."""
    line = [Point(str(place), {"place": place}) for place in range(9)]

    def observe(runs):
        for point, _ in runs:
            seconds = seconds_at(line.index(point)) * (1 + chance.expovariate(5))
            report = {"output": "", "seconds": seconds, "pace": 1, "versions": {}}
            yield Observation(measured=json.dumps(report))

    return TimeSampler(lambda runs: list(observe(runs)), 1), line


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seconds_at", "allowed"),
    [(lambda n: 1.6 if n <= 4 else 1, {4}), (lambda _: 1, {None}), (lambda n: 0.9**n, {None})],
    ids=["a step", "only noise", "bit by bit"],
)
def test_noise_is_not_taken_for_a_slowdown(seconds_at, allowed):
    chance = random.Random(4)
    assert {pair_of(*timed(seconds_at, chance)) for _ in range(30)} == allowed
