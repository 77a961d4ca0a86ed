"""Whole searches over made-up histories: whatever they blame must be the true culprit."""

import random
from collections import Counter
from datetime import timedelta

import pytest

from samerun.bisect.dependencies import RequirementSearch
from samerun.bisect.probes import Point
from samerun.bisect.question import Question
from samerun.bisect.releases import ReleaseSearch
from samerun.bisect.script import Script, ScriptOptions
from samerun.errors import SamerunError
from samerun.store.progress import Progress
from support.histories import APP, DAYS, START, History

SCRIPT = Script("repro.py", "repro.py", {}, "", "3.12", [], ScriptOptions())

pytestmark = pytest.mark.slow


def histories(count, **settings):
    """Histories that have the bug today, and in which one release brought it."""
    for seed in range(count):
        history = History(seed, **settings)
        if history.has_bug(history.on_day(DAYS)) and history.culprit():
            yield history


def last_good_day(history):
    name, version = history.culprit()
    return random.Random(history.seed).randrange(4, history.days[name][version])


def by_releases(history, question, good=None):
    return ReleaseSearch(history, Progress(), question, APP, SCRIPT, {}, good, None)


def from_a_release(history, question):
    good = history.on_day(last_good_day(history))[APP]
    return by_releases(history, question, None if good == history.releases(APP)[-1] else good)


def from_a_date(history, question):
    day = f"{START + timedelta(last_good_day(history)):%Y-%m-%d}"
    now = Point("today", {"requirements": [APP]})
    return RequirementSearch(history, Progress(), question, now, day)


def outcome(history, search):
    """Whether the search is "right", or names "none". Any other claim fails the test, but one:

    If the fix between two bouts of the bug cannot be run, or falls outside a sample, the search may
    name the "earlier" bout. It must then admit what it has left untried.
    """
    try:
        finding = search.conclude()
    except SamerunError:  # an end cannot be installed
        return "none"
    found = [(culprit.name, culprit.bad) for culprit in finding.culprits]
    if found in ([], [history.culprit()]):
        return "right" if found else "none"
    assert finding.caveats and history.mended and set(found) <= history.breaks(), history.seed
    return "earlier"


@pytest.mark.parametrize("search", [by_releases, from_a_release, from_a_date])
@pytest.mark.parametrize(("rate", "count"), [(1, 80), (0.3, 30)], ids=["steady", "flaky"])
def test_no_wrong_culprit_is_named(search, rate, count):
    outcomes, causes = Counter(), set()
    for history in histories(count, rate=rate):
        outcomes[found := outcome(history, search(history, Question(flaky=rate < 1)))] += 1
        if found == "right":
            causes.add(history.culprit()[0])
    assert outcomes["right"] > 0.6 * count and outcomes["earlier"] <= count / 30
    assert causes >= {APP, "one", "python"}


def test_a_flaky_bug_is_pinned_on_nothing_unless_the_search_is_told():
    for history in histories(200, rate=0.6):
        assert outcome(history, by_releases(history, Question())) == "none"


def test_without_dates_only_a_change_that_the_bug_needs_is_named():
    named = 0
    for history in histories(80, has_dates=False):
        culprits = by_releases(history, Question()).conclude().culprits
        assert {(culprit.name, culprit.bad) for culprit in culprits} <= history.breaks()
        named += bool(culprits)
    assert named > 40
