"""A reader with earlier copies sees what a reader without them sees."""

import os
import random
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from samerun.sources import folder
from samerun.sources.copies import Copies
from samerun.store.stamps import TICK_NS
from samerun.store.tree import differing_paths, files_of, manifest_of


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


class Reader:
    def __init__(self, root, earlier=None):
        self.scratch = Path(tempfile.mkdtemp(dir=root.parent))
        self.copies = Copies(self.scratch, earlier and earlier.copies)
        files = folder.Folder(root, lambda _: False, self.scratch, copies=self.copies)
        self.tree = files.copy(["."], "It")
        self.steady_spool = self.tree["steady"].holder.name


def test_a_file_that_has_just_changed_is_read_again(root):
    first = Reader(root)
    assert Reader(root, first).steady_spool != first.steady_spool


def test_a_file_whose_copy_is_gone_is_read_again(root, later):
    first = Reader(root)
    shutil.rmtree(first.scratch)
    assert Reader(root, first).tree["steady"].read() == b"steady"


def test_every_edit_is_seen_and_no_unchanged_file_is_read_twice(root, later):
    chance, before = random.Random(29), Reader(root)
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
        now = Reader(root, before)
        shutil.rmtree(before.scratch)
        old, new = manifest_of(before.tree), manifest_of(now.tree)
        assert new == manifest_of(Reader(root).tree)
        assert now.steady_spool == before.steady_spool
        for path, copy in files_of(now.tree).items():
            assert copy.read() == (root / path).read_bytes()
        changed = [file.name] if old != new else []
        assert differing_paths(before.tree, now.tree) == changed
        before = now


@pytest.mark.needs("git")
def test_a_link_that_replaces_a_listed_file_is_not_followed(root):
    subprocess.run(["git", "init", "-q"], cwd=root, check=True)
    files = folder.Folder(root, lambda _: False, root.parent)
    (root / "steady").rename(root.parent / "outside")
    (root / "steady").symlink_to(root.parent / "outside")
    with pytest.raises(OSError):
        files.copy(["."], "It")
