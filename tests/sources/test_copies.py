"""Readers that share copies see what a reader without them sees."""

import os
import random
import time
from types import SimpleNamespace

import pytest

from samerun.sources import folder
from samerun.sources.copies import Copies
from samerun.store.stamps import TICK_NS
from samerun.store.tree import differing_paths, manifest_of


@pytest.fixture
def root(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/steady").write_text("steady")
    return tmp_path / "project"


@pytest.fixture
def later(monkeypatch):
    """Every file seems to be some seconds old."""
    monkeypatch.setattr(
        folder, "time", SimpleNamespace(time_ns=lambda: time.time_ns() + 2 * TICK_NS)
    )


def read(root, copies=None):
    return folder.Folder(root, lambda _: False, root.parent, copies=copies).copy(["."], "It")


def test_a_file_that_has_just_changed_is_read_again(root):
    copies = Copies()
    assert read(root, copies)["steady"].holder != read(root, copies)["steady"].holder


def test_a_fork_adds_nothing_to_the_original(root, later):
    copies = Copies()
    assert read(root, copies.fork())["steady"].holder != read(root, copies)["steady"].holder
    assert read(root, copies.fork()) == read(root, copies)


def test_every_edit_is_seen_and_no_unchanged_file_is_read_twice(root, later):
    chance, copies = random.Random(29), Copies()
    before = read(root, copies)
    for number in range(60):
        time.sleep(0.011)  # the kernel's clock for files moves in steps of up to 10 ms
        file = root / chance.choice("abc")
        edit = chance.choice(["disguise", "mode", "remove", "link", "replace"])
        if file.is_symlink() or not file.exists() or edit == "replace":
            (root / "new").write_text(f"{number:03}" * chance.choice([0, 1, 400_000]))
            (root / "new").replace(file)
        elif edit == "disguise":
            status = file.stat()
            file.write_text(f"{number:03}" * (status.st_size // 3))
            os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
        elif edit == "mode":
            file.chmod(file.stat().st_mode ^ 0o100)
        else:
            file.unlink()
            if edit == "link":
                file.symlink_to("steady")
        now = read(root, copies)
        old, new = manifest_of(before), manifest_of(now)
        assert new == manifest_of(read(root))
        assert now["steady"] is before["steady"]
        if file.is_file() and not file.is_symlink():
            assert now[file.name].read() == file.read_bytes()
        changed = [file.name] if old != new else []
        assert differing_paths(before, now) == old.differing_paths(new) == changed
        before = now
