"""The check before a request: it agrees with a full look, and seldom needs one."""

import errno
import mmap
import os
import random
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest

from samerun.core.formats.cells import Cell
from samerun.project import watch as watch_module
from samerun.project.files import ProjectFiles, read_patches
from samerun.project.plan import Project
from samerun.project.watch import CopiedFiles, SourceCheck, Watch
from samerun.sources.snapshots import patched

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="inotify is part of Linux")
if sys.platform == "linux":
    from samerun.project import notifications

PLAN = """
name = "watched"
python = "3.11"
snapshots.plain = { path = "code", include = "." }
snapshots.patched = { base = "plain", patch = "move.diff" }
checks.probe = { command = ["true"], inputs = ["code/pkg"] }
"""
PATCH = """\
diff --git a/top.py b/moved.py
similarity index 100%
rename from top.py
rename to moved.py
"""
FILES = ["top.py", "pkg/a.py", "pkg/b.py", "pkg/deep/c.py"]
CELL = Cell("probe", "plain", "3.11", "linux-64")
SAME = SourceCheck("same")


class Watched:
    """A small project, and a count of the looks at its code."""

    def __init__(self, top, stack):
        self.top, self._stack, self.looks = top, stack, 0
        self.folder = top / "above/project"
        self.code = self.folder / "code"
        for name in [*FILES, "pkg/run.dat"]:
            write(self.code / name, "one")
        write(self.folder / ".gitignore", "*.dat\n")
        write(self.code / ".gitignore", "*.dat\n")
        write(self.folder / "move.diff", PATCH)
        write(self.folder / "samerun.toml", PLAN)
        (top / "scratch").mkdir()

    def watch(self):
        files = ProjectFiles(Project(self.folder / "samerun.toml"), self.top / "scratch")
        plan, patches = files.project.plan, read_patches(files.project)
        trees = {
            name: patched(plan, name, files.snapshot_tree(name), patches, files.scratch)
            for name in plan.snapshots
        }
        copied = CopiedFiles({"probe": files.check_tree("probe")}, trees, patches)
        return self._stack.enter_context(closing(Watch(files, copied)))

    def started(self):
        watch = self.watch()
        assert quick(watch) == SAME
        self.looks = 0
        return watch


@pytest.fixture
def watched(tmp_path, monkeypatch):
    stamp_at = watch_module.stamp_at

    def counted(path):
        made.looks += path.endswith("/top.py")
        return stamp_at(path)

    monkeypatch.setattr(watch_module, "stamp_at", counted)
    with ExitStack() as stack:
        made = Watched(tmp_path, stack)
        yield made


def quick(watch, cell=CELL):
    return watch.check(cell, before_request=True)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def save_by_rename(path, text):
    write(draft := path.with_name("draft"), text)
    draft.replace(path)


def replace_by_copy(folder, aside):
    folder.rename(aside)
    shutil.copytree(aside, folder, symlinks=True)


def write_through_link(path, link, text):
    link.hardlink_to(path)
    link.write_text(text)


def write_through_mapping(path):
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        mapping[:1] = b"!"


def instances():
    return sum("inotify" in os.path.realpath(each) for each in Path("/proc/self/fd").iterdir())


def test_only_the_end_of_a_cell_looks_at_untouched_files(watched):
    watch = watched.started()
    assert [quick(watch) for _ in range(5)] == [SAME] * 5
    assert watched.looks == 0
    assert (watch.check(CELL), watched.looks) == (SAME, 1)


@pytest.mark.parametrize(
    "edit",
    [
        lambda w: write(w.code / "pkg/a.py", "other"),
        lambda w: save_by_rename(w.code / "pkg/a.py", "other"),
        lambda w: (w.code / "pkg/a.py").chmod(0o755),
        lambda w: (w.code / "pkg/a.py").unlink(),
        lambda w: (w.code / "pkg/run.dat").rename(w.code / "pkg/run.py"),
        lambda w: (w.code / "pkg/deep").rename(w.top / "away"),
        lambda w: (w.code / ".gitignore").unlink(),
        lambda w: write(w.code / "new/er/d.py", ""),
        lambda w: write_through_link(w.code / "pkg/a.py", w.top / "link", "other"),
        lambda w: write_through_mapping(w.code / "pkg/a.py"),
        lambda w: write(w.folder / "samerun.toml", "half saved ["),
    ],
)
def test_an_edit_is_noticed_by_the_next_request(watched, edit):
    watch = watched.started()
    edit(watched)
    assert quick(watch).state == "different"


@pytest.mark.parametrize("folder", ["above", "above/project/code", "above/project/code/pkg"])
def test_a_replaced_folder_is_watched_again(watched, folder):
    watch = watched.started()
    replace_by_copy(watched.top / folder, watched.top / "aside")
    assert (quick(watch), quick(watch), watched.looks) == (SAME, SAME, 1)
    write(watched.code / "pkg/deep/c.py", "other")
    assert quick(watch).state == "different"


def test_a_linked_plan_is_followed(watched):
    plan = watched.folder / "samerun.toml"
    plan.symlink_to(plan.rename(watched.top / "real.toml"))
    watch = watched.started()
    save_by_rename(watched.top / "real.toml", PLAN.replace("true", "false"))
    assert quick(watch) == SourceCheck("different", str(plan))


def test_a_file_that_a_patch_renames_still_counts(watched):
    watch, cell = watched.watch(), Cell("probe", "patched", "3.11", "linux-64")
    assert quick(watch, cell) == SAME
    (watched.code / "top.py").unlink()
    assert quick(watch, cell).state == "different"


def test_busy_ignored_files_cause_no_look(watched):
    watch, log = watched.started(), watched.code / "pkg/run.dat"
    for number in range(5):
        with log.open("a") as stream:
            stream.write("more\n")
        log.touch()
        save_by_rename(log, "rotated\n")
        write(journal := watched.code / f"journal-{number}", "")
        journal.unlink()
        assert quick(watch) == SAME
    assert watched.looks == 0


def test_an_edit_during_the_first_look_is_noticed_next(watched, monkeypatch):
    watch, look = watched.watch(), watch_module._Scope._look

    def look_then_edit(scope):
        look(scope)
        if watched.looks == 1:
            write(watched.code / "top.py", "other")

    monkeypatch.setattr(watch_module._Scope, "_look", look_then_edit)
    assert [quick(watch), quick(watch)] == [SAME, SourceCheck("different", "top.py")]


def test_a_file_that_was_away_during_the_look_does_not_pass_as_ignored(watched, monkeypatch):
    watch, look, new = watched.watch(), watch_module._Scope._look, watched.code / "new.py"

    def remove_then_look(scope):
        if f"{watched.code}/top.py" in scope._paths and not watched.looks:
            new.unlink()
        look(scope)

    monkeypatch.setattr(watch_module._Scope, "_look", remove_then_look)
    write(new, "")
    assert quick(watch) == SAME
    write(new, "")
    assert quick(watch) == SourceCheck("different", "new.py")


def test_an_edit_is_noticed_after_the_queue_overflowed(watched):
    room = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    if room > 100_000:
        pytest.skip("the queue is too long to fill")
    watch, log = watched.started(), watched.code / "pkg/run.dat"
    for _ in range(room // 4 + 1):
        log.rename(log.with_name("old.dat")).rename(log)
    write(watched.code / "top.py", "other")
    assert quick(watch) == SourceCheck("different", "top.py")


def failing(number):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    return fail


@pytest.mark.parametrize(
    "hinder",
    [
        lambda m: m.setattr(notifications, "INotify", failing(errno.EMFILE)),
        lambda m: m.setattr(notifications.INotify, "add_watch", failing(errno.ENOSPC)),
        lambda m: m.setattr(notifications.INotify, "add_watch", failing(errno.EACCES)),
        lambda m: m.setattr(notifications, "_watch_limit", lambda: 14),
        lambda m: m.setattr(notifications, "file_system", lambda _: "nfs4"),
        lambda m: m.setitem(sys.modules, notifications.__name__, None),
    ],
)
def test_without_notifications_every_request_looks(watched, monkeypatch, hinder):
    hinder(monkeypatch)
    watch = watched.started()
    assert (quick(watch), quick(watch), watched.looks) == (SAME, SAME, 2)
    write(watched.code / "pkg/a.py", "other")
    assert quick(watch).state == "different"


def test_a_file_system_is_named_by_its_mount():
    assert notifications.file_system("/proc/version") == "proc"


def test_one_instance_is_held_from_the_first_request_until_closing(watched):
    before, watch = instances(), watched.watch()
    assert (watch.check(CELL), instances()) == (SAME, before)
    assert (quick(watch), instances()) == (SAME, before + 1)
    watch.close()
    write(watched.code / "top.py", "other")
    assert (quick(watch).changed, instances()) == ("top.py", before)


def test_notifications_are_not_imported_at_start_up():
    script = "import sys, samerun.api.steps; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"inotify_simple", notifications.__name__} & set(modules)


def test_every_thread_notices_an_edit(watched):
    watch = watched.watch()
    cells = [CELL, Cell("probe", "patched", "3.11", "linux-64")] * 8
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda cell: quick(watch, cell), cells)) == {SAME}
        write(watched.code / "pkg/a.py", "other")
        assert {each.state for each in pool.map(lambda c: quick(watch, c), cells)} == {"different"}


def edit_at_random(watched, chance, step):
    """Make one edit. Most leave the content as it was, since a difference ends a sequence."""
    code, spare = watched.code, watched.top / f"spare-{step}"
    file = code / chance.choice(FILES)
    log = file.with_name(chance.choice(["run.dat", "other.dat"]))
    text = "one" if chance.random() < 0.8 else "other" * (step + 1)
    folder = chance.choice([watched.top / "above", code, code / "pkg", code / "pkg/deep"])
    harmless = [
        lambda: write(file, text),
        lambda: save_by_rename(file, text),
        lambda: write_through_link(file, spare, text),
        lambda: (file.rename(spare), write(file, text)),
        lambda: file.rename(spare).rename(file),
        lambda: replace_by_copy(folder, spare),
        lambda: folder.rename(spare).rename(folder),
        lambda: write(log, text),
        lambda: save_by_rename(log, text),
        lambda: log.unlink(),
        lambda: write(file.parent / f"logs-{step}/run.dat", text),
    ]
    harmful = [
        lambda: file.unlink(),
        lambda: file.chmod(0o755),
        lambda: write(file.with_name("new.py"), text),
        lambda: write(file.parent / f"new-{step}/new.py", text),
        lambda: log.rename(log.with_suffix(".py")),
        lambda: (log.unlink(), write(log.with_suffix("") / "new.py", text)),
        lambda: save_by_rename(code / ".gitignore", ""),
        lambda: folder.symlink_to(folder.rename(spare)),
        lambda: shutil.rmtree(folder),
    ]
    with suppress(OSError):  # an earlier edit may have removed what this one needs
        chance.choice(harmless if chance.random() < 0.88 else harmful)()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(100))
def test_the_quick_check_agrees_with_a_full_look(watched, seed):
    chance, watch, reference = random.Random(seed), watched.watch(), watched.watch()
    cell = Cell("probe", chance.choice(["plain", "plain", "patched"]), "3.11", "linux-64")
    for step in range(30):
        if chance.random() < 0.6:
            due = reference.check(cell)
            assert watch.check(cell, before_request=chance.random() < 0.9) == due
            if due.state == "different":
                break
        edit_at_random(watched, chance, step)
