import errno
import os
import tempfile
import time
from functools import partial

import pytest
from hypothesis import given, strategies as st

from samerun.errors import SamerunError
from samerun.runtime.pruning import open_limited_cache, prune_cache
from samerun.store.cache import ESTIMATE, cache_limit, open_cache
from samerun.store.eviction import Entry, disk_usage, evict_until_fits, total_size

MIB = 2**20
PIECES = {name: 10 * number for number, name in enumerate("abcdefgh", 1)}
NAMES = st.sets(st.sampled_from([str(number) for number in range(8)]))


PARTS = st.lists(st.sets(st.sampled_from(list(PIECES))), max_size=8)


@given(PARTS, st.integers(0, 400), NAMES, NAMES)
def test_the_longest_unused_go_until_the_rest_fits(parts, room, protected, stuck):
    entries = [
        Entry(str(used), used, {p: PIECES[p] for p in pieces}, partial(stuck.isdisjoint, str(used)))
        for used, pieces in enumerate(parts)
    ]
    victims = evict_until_fits(entries[::-1], room, protected, ())
    free = [each for each in entries if each.name not in protected | stuck]
    assert victims == free[: len(victims)]
    left = [each for each in entries if each not in victims]
    assert total_size(left) <= room or victims == free
    if victims:
        assert total_size(entries) > room and total_size([*left, victims[-1]]) > 0.9 * room


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("SAMERUN_CACHE", str(tmp_path))
    monkeypatch.setenv("SAMERUN_CACHE_LIMIT", "4 MiB")
    return tmp_path


def add(note=print, count=1):
    with open_limited_cache(False, note) as cache:
        added = [cache.add([os.urandom(MIB)]) for _ in range(count)]
    time.sleep(0.02)  # file times are coarse
    return added[0]


def test_use_and_not_age_decides(root):
    first, second, _ = add(), add(), add()
    with open_limited_cache(False, print) as cache:
        assert cache.find(first.sha256)
    add()
    assert first.holder.exists() and not second.holder.exists()
    assert disk_usage(root) <= 4 * MIB


def test_what_a_running_samerun_holds_stays_until_it_ends(root):
    oldest = add()
    with open_cache(rehash=False) as running:
        held = running.find(oldest.sha256)
        for _ in range(6):
            add()
        assert len(held.read()) == MIB
    add()
    assert not oldest.holder.exists()


def test_a_command_that_needs_more_than_the_limit_says_so(root):
    notes = []
    add(notes.append, count=3)
    assert notes == []
    add(notes.append, count=5)
    assert "SAMERUN_CACHE_LIMIT" in notes[0] and disk_usage(root) <= 4 * MIB


def test_the_users_own_files_in_the_caches_folder_stay(root):
    names = ("blobs", "roots", "results", "scratch", "locks", "trees", "repodata")
    theirs = [root / name / "mine/notes.txt" for name in names]
    for file in theirs:
        file.parent.mkdir(parents=True)
        file.write_text("mine")
    add(count=5)
    prune_cache(root, None, [])
    assert all(file.exists() for file in theirs) and len(list(root.glob("blobs/*"))) == 1


@pytest.mark.parametrize(
    ("text", "size"), [("", 10 * 2**30), ("1GiB", 2**30), (" 1.5 gb ", 1.5e9), ("500M", 5e8)]
)
def test_a_limit_as_people_type_it(monkeypatch, text, size):
    monkeypatch.setenv("SAMERUN_CACHE_LIMIT", text)
    assert cache_limit() == size


@pytest.mark.parametrize("text", ["10", "0", "1,5 GB", "-1GB", "lots", "5 GB 3", "2 parsec"])
def test_an_unclear_limit_is_refused(monkeypatch, text):
    monkeypatch.setenv("SAMERUN_CACHE_LIMIT", text)
    with pytest.raises(SamerunError, match="like 500MB or 20GiB"):
        cache_limit()


def test_a_run_that_adds_nothing_neither_measures_nor_waits(root):
    first = add()
    (root / ESTIMATE).unlink()  # as after Ctrl-C
    with open_cache(rehash=False) as other, other.lock("trimming"):
        with open_limited_cache(False, print) as cache:
            assert cache.find(first.sha256)
        assert not (root / ESTIMATE).exists()
    add()
    assert int((root / ESTIMATE).read_text()) > 2 * MIB


def test_a_full_disk_does_not_stop_eviction(root, monkeypatch):
    def refuse(**_):
        raise OSError(errno.ENOSPC, "No space left on device")

    oldest = add(count=3)
    with open_limited_cache(False, print) as cache:
        cache.add([os.urandom(3 * MIB)])
        monkeypatch.setattr(tempfile, "mkdtemp", refuse)
    assert not oldest.holder.exists()


def test_a_lowered_limit_holds_even_if_nothing_is_added(root, monkeypatch):
    add(count=3)
    monkeypatch.setenv("SAMERUN_CACHE_LIMIT", "2 MiB")
    with open_limited_cache(False, print):
        pass
    assert disk_usage(root) <= 2 * MIB
