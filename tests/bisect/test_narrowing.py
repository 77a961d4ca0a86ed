"""The searches, on made-up histories. Whatever they name must be adjacent, good and bad."""

import random
from contextlib import suppress

import pytest
from hypothesis import assume, given, settings, strategies as st

from samerun.bisect.culprits import CulpritSearch
from samerun.bisect.failure_signature import Observation, failure_of_test
from samerun.bisect.narrowing import look_back, narrow, narrow_commits
from samerun.bisect.sampler import Flaky, NotAsNamed, Sampler

KINDS = st.sampled_from(["good", "bad", "good", "bad", "other", "uninstallable"])
WIDTHS = st.integers(1, 4)


def failing(message):
    return Observation(failures={"t": failure_of_test("failed", [message])}, unexpected=["t"])


RUNS = {
    "good": Observation(passed=["t"]),
    "bad": failing("KeyError: 'sought'"),
    "other": failing("KeyError: 'another'"),
    "uninstallable": Observation(trouble="it cannot be installed", is_installed=False),
}


def sampler_of(truth, width, bad, good=None):
    sampler = Sampler(lambda runs: [RUNS[truth(point)] for point, _ in runs], width)
    sampler.seek_failure_of(bad)
    if good is not None:
        sampler.require(good, "good")
    return sampler


@given(st.lists(KINDS, max_size=40), WIDTHS)
def test_a_pair_of_releases_is_true_despite_skips_fixes_and_relapses(inner, width):
    line = ["bad", *inner, "good"]
    pair = narrow(range(len(line)), sampler_of(line.__getitem__, width, 0, len(line) - 1))
    assert (line[pair.good], line[pair.bad]) == ("good", "bad")
    assert list(pair.between) == list(range(pair.bad + 1, pair.good))
    assert {line[each] for each in pair.between} <= {"other", "uninstallable"}


@given(st.integers(1, 500), st.integers(1, 500), st.integers(0, 500), WIDTHS)
def test_looking_back_finds_the_release_in_few_steps(bad, good, ancient, width):
    line = ["bad"] * bad + ["good"] * good + ["other"] * ancient
    sampler = sampler_of(line.__getitem__, width, 0)
    pair = narrow(range(look_back(range(len(line)), sampler) + 1), sampler)
    assert (pair.bad, pair.good) == (bad - 1, bad)
    assert len(sampler.runs) <= 50


def test_looking_back_ends_where_nothing_passes():
    sampler = sampler_of(lambda _: "bad", 2, 0)
    assert look_back(range(2000), sampler) is None and len(sampler.runs) < 32


class Graph:
    def __init__(self, parents):
        self.parents = parents.__getitem__
        self.ancestors = []
        for commit, own in enumerate(parents):
            self.ancestors.append({commit}.union(*(self.ancestors[each] for each in own)))

    def merge_base(self, one, other):
        return max(self.ancestors[one] & self.ancestors[other], default=None)

    def path(self, older, newer):
        if older == newer:
            return [older]
        parent = next(each for each in self.parents(newer) if older in self.ancestors[each])
        return [*self.path(older, parent), newer]


@st.composite
def graphs(draw):
    def parents(commit):
        earlier = st.integers(max(commit - 5, 0), commit - 1)
        return draw(st.lists(earlier, min_size=1, max_size=3, unique=True))

    return Graph([[], *map(parents, range(1, draw(st.integers(2, 30))))])


@pytest.mark.slow
@settings(max_examples=300)
@given(graphs(), st.data(), WIDTHS)
def test_a_pair_of_commits_is_a_parent_and_its_child(graph, data, width):
    commits = range(len(graph.ancestors))
    truth = [data.draw(KINDS) for _ in commits]
    good, bad = data.draw(st.lists(st.sampled_from(commits), min_size=2, max_size=2, unique=True))
    truth[good], truth[bad] = "good", "bad"
    pair = narrow_commits(good, bad, graph, sampler_of(truth.__getitem__, width, bad, good))
    if pair is None:
        assert truth[graph.merge_base(good, bad)] not in ("good", "bad")
        return
    assert (truth[pair.good], truth[pair.bad]) == ("good", "bad")
    assert {truth[each] for each in pair.between} <= {"other", "uninstallable"}
    chain = sorted([pair.good, *pair.between, pair.bad])
    assert all(chain[n] in graph.parents(each) for n, each in enumerate(chain[1:]))


@given(graphs(), st.data(), WIDTHS, st.booleans())
def test_the_one_commit_that_made_a_change_is_found_behind_merges(graph, data, width, is_fix):
    tip = len(graph.ancestors) - 1
    culprit = data.draw(st.sampled_from(sorted(graph.ancestors[tip] - {0})))

    def truth(commit):
        return "bad" if (culprit in graph.ancestors[commit]) != is_fix else "good"

    good, bad = (tip, 0) if is_fix else (0, tip)
    pair = narrow_commits(good, bad, graph, sampler_of(truth, width, bad, good))
    assert (pair.good if is_fix else pair.bad) == culprit


def test_a_branch_is_searched_even_if_its_fork_is_skipped():
    graph = Graph([[], [0], [0], [2], [3], [1, 4]])
    truth = ["uninstallable", "good", "good", "bad", "bad", "bad"]
    assert narrow_commits(1, 5, graph, sampler_of(truth.__getitem__, 2, 5, 1)).bad == 3


class Index:
    """Packages with the releases 0 to 7. Each pair in `twins` must be of one release."""

    def __init__(self, twins=()):
        self.twins = twins

    def resolve(self, wishes):
        return [self._nearest(dict(versions), fixed) for versions, fixed in wishes]

    def _nearest(self, versions, fixed):
        for core, user in self.twins:
            if versions[core] != versions[user] and core in fixed and user in fixed:
                return None
            versions[core] = versions[user] = versions[core if core in fixed else user]
        return tuple(sorted(versions.items()))

    def versions(self, point):
        return dict(point)

    def between(self, name, start, end):
        return [str(each) for each in range(int(start) - 1, int(end), -1)]


NAMES = "abcdefghij"
OLD, NEW = (tuple((name, version) for name in NAMES) for version in "07")
CAUSES = st.dictionaries(st.sampled_from(NAMES), st.integers(1, 7), min_size=1, max_size=3)


def find(truth, width, index):
    search = CulpritSearch(OLD, index, sampler_of(truth, width, NEW, OLD))
    return search.find(NEW), search


def broken_by(*causes):
    def truth(point):
        versions = dict(point)
        is_bad = any(all(int(versions[n]) >= v for n, v in each.items()) for each in causes)
        return "bad" if is_bad else "good"

    return truth


@given(CAUSES, WIDTHS)
def test_joint_culprits_are_each_narrowed_to_their_release(cause, width):
    steps, search = find(broken_by(cause), width, Index())
    assert {each.name: int(dict(each.bad)[each.name]) for each in steps} == cause
    assert all(each.is_adjacent for each in steps) and not search.has_another_cause


@given(CAUSES, CAUSES, WIDTHS)
def test_of_two_separate_causes_the_smaller_is_named(one, other, width):
    assume(one.keys().isdisjoint(other))
    steps, search = find(broken_by(one, other), width, Index())
    assert len(steps) == min(len(one), len(other)) and search.has_another_cause


@given(st.sampled_from("abc"), st.integers(1, 7), WIDTHS)
def test_packages_that_move_together_count_as_one(name, release, width):
    (step,), _ = find(broken_by({name: release}), width, Index([("a", "b"), ("d", "j")]))
    assert (step.name, dict(step.bad)[step.name]) == (name.replace("a", "b"), str(release))


@settings(max_examples=300)
@given(st.integers(), WIDTHS, st.booleans())
def test_a_named_step_is_true_whatever_the_other_sets_do(seed, width, has_twins):
    def truth(point):
        chance = random.Random(f"{seed} {point}").choice(["good", "bad", "bad", "other"])
        return {OLD: "good", NEW: "bad"}.get(point, chance)

    steps, _ = find(truth, width, Index([("a", "b")] * has_twins))
    assert len({each.bad for each in steps}) == 1
    for step in steps:
        assert (truth(step.good), truth(step.bad)) == ("good", "bad")
        good, bad = dict(step.good), dict(step.bad)
        if step.is_adjacent:
            assert int(bad[step.name]) - int(good[step.name]) == 1
            twins = {"a", "b"} if has_twins and step.name in "ab" else {step.name}
            assert {name for name in NAMES if good[name] != bad[name]} == twins


@pytest.mark.parametrize("releases", [2, 64])
def test_a_check_that_fails_half_the_time_is_called_flaky_and_hardly_ever_blames(releases):
    chance, searches, blamed, flaky = random.Random(15), 10_000, 0, 0
    for _ in range(searches):
        with suppress(NotAsNamed):
            try:
                sampler = sampler_of(lambda _: chance.choice(["good", "bad"]), 2, 0, releases - 1)
                pair = narrow(range(releases), sampler)
                sampler.confirm(pair.good, pair.bad)
                blamed += 1
            except Flaky:
                flaky += 1
    assert blamed < searches / 1000 and flaky > searches * 0.99
