"""Each save that changes what a run reads is noticed, and no other."""

import os
import random
import shutil
from contextlib import closing

import pytest

from samerun.project import saves as saves_module
from samerun.project.files import ProjectFiles
from samerun.project.reading import Reading
from samerun.project.saves import Saves
from support.processes import wait_until
from support.small_projects import ANY_CHECK, HEAD, HERE, commit, write_files


class Watched:
    """A project whose saves are watched. A run ends as soon as it has begun."""

    def __init__(self, project, scratch):
        self.project, self.scratch, self.looks, self.notes = project, scratch, 0, []
        self.saves = Saves(self._read, self.notes.append)
        self.run()

    def close(self):
        self.saves.close()

    def _read(self, earlier=None):
        self.looks += 1
        plan, outputs = self.project.folder / "samerun.toml", [self.project.folder / "report.xml"]

        def open_files(project, scratch):
            return ProjectFiles(project, scratch, outputs)

        return Reading(plan, lambda plan: plan.cells("linux-64"), open_files, self.scratch, earlier)

    def run(self):
        wait_until(lambda: self.saves.is_due, 20)
        self.reading, changed = self.saves.next(lambda: None)
        self.saves.end_run()
        return changed

    def settle(self):
        """Run until the last run has the files as they are now, and return all that changed."""
        changed = set()
        with closing(self._read()) as now:
            while self.reading.differences(now):
                changed.update(self.run())
        return changed


@pytest.fixture(params=["each folder", "whole trees", "no notifications"])
def watch(request, project, tmp_path, monkeypatch):
    """The first is Linux's way, and the second that of macOS and Windows."""
    monkeypatch.setenv("SAMERUN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setattr(saves_module, "_TICK_MS", 20)
    monkeypatch.setattr(saves_module, "watches_whole_trees", lambda: request.param == "whole trees")
    monkeypatch.setattr(saves_module, "may_hide_edits", lambda folder: False)
    if request.param == "no notifications":

        def refuse(*arguments):
            raise OSError("OS file watch limit reached")

        monkeypatch.setattr(saves_module, "RustNotify", refuse)
    (scratch := tmp_path / "scratch").mkdir()
    commit(project, {"a.py": "", "lib/b.py": "", ".gitignore": "*.out\nbuilt/\n"})
    project.plan(HEAD, HERE, ANY_CHECK)
    started = []

    def start():
        started.append(Watched(project, scratch))
        return started[-1]

    yield start
    for watched in started:
        watched.close()


def test_each_way_of_saving_is_noticed(project, watch, tmp_path):
    (project.folder / "empty/below").mkdir(parents=True)
    write_files(project, {"built/c.py": "", "only_ignored/x.out": "", "secret.py": ""})
    project.write(".git/info/exclude", "secret.py\n")
    watched, top = watch(), project.folder

    project.write("a.py.tmp.out", "1").replace(top / "a.py")
    assert watched.settle() == {"a.py"}
    for path in ("empty/below/new.py", "only_ignored/new.py", "new/deep/er/new.py"):
        project.write(path, "")
        assert watched.settle() == {path}
        project.write(path, "again")
        assert watched.settle() == {path}
    (top / "a.py").chmod(0o755)
    assert watched.settle() == {"a.py"}

    shutil.copytree(top / "lib", tmp_path / "other")
    shutil.rmtree(top / "lib")
    (tmp_path / "other").rename(top / "lib")
    project.write("a.py", "2")
    watched.settle()
    project.write("lib/b.py", "in the folder that replaced it")
    assert watched.settle() == {"lib/b.py"}

    project.write(".gitignore", "*.out\n")
    assert watched.settle() == {".gitignore", "built/c.py"}
    project.write("built/d.py", "")
    assert watched.settle() == {"built/d.py"}
    project.write(".git/info/exclude", "")
    assert watched.settle() == {"secret.py"}
    (tmp_path / "config/git").mkdir(parents=True)
    (tmp_path / "config/git/ignore").write_text("secret.py\n")
    assert watched.settle() == {"secret.py"}
    project.git("add", "--force", "only_ignored/x.out")
    assert watched.settle() == {"only_ignored/x.out"}

    project.git("checkout", "--force", "HEAD", "--", "a.py", "lib")
    assert watched.settle() == {"a.py", "lib/b.py"}
    shutil.copytree(top, tmp_path / "twin")
    (tmp_path / "twin/a.py").write_text("in another checkout")
    top.rename(tmp_path / "old")
    (tmp_path / "twin").rename(top)
    assert "a.py" in watched.settle()
    project.write("lib/b.py", "there too")
    assert watched.settle() == {"lib/b.py"}


def test_what_the_plan_names_is_watched_wherever_it_lies(project, watch, make_project, tmp_path):
    library = make_project(tmp_path / "library")
    commit(library, {"code.py": "", ".gitignore": "*.so\nbuild/\n", "build/lib/a.so": ""})
    watched = watch()
    project.plan("broken")
    assert watched.settle() == {"samerun.toml"} and watched.reading.error
    project.plan(
        HEAD, '[snapshots.lib]\npath = "../library"\nartifacts = "build/**/*.so"', ANY_CHECK
    )
    assert watched.settle() == {"samerun.toml"}
    assert str(library.folder / "code.py") in watched.reading.paths
    library.write("build/new/b.so", "")
    assert watched.settle() == {"../library/build/new/b.so"}

    project.write("needs.out", "-r built/more.txt\n")
    project.write("built/more.txt", "six\n")
    check = '[checks.any]\ncommand = ["true"]\ninputs = "data/*.csv"'
    project.plan(
        HEAD, 'requirement_files = "needs.out"', '[snapshots.a]\npypi = "six==1.16.0"', check
    )
    watched.settle()
    assert "matches no file" in watched.reading.error.problem
    project.write("data/1.csv", "")
    assert "data/1.csv" in watched.settle() and not watched.reading.error
    project.write("built/more.txt", "six\nidna\n")
    assert watched.settle() == {"built/more.txt"}
    project.write("a.py", "which no cell gets now")
    assert not watched.saves.catch_up()


def test_a_change_that_no_cell_gets_is_none(project, watch):
    write_files(project, {".venv/pyvenv.cfg": "", ".venv/lib/x.py": "", "built/deep/x": ""})
    watched = watch()
    names = [
        "x.out",
        "built/x",
        ".venv/lib/x.py",
        ".samerun/demo/log.txt",
        "report.xml",
        "test.log",
    ]
    names += ["lib/__pycache__/b.pyc", "lib/.#b.py", "lib/.b.py.swp", "a.py~", "lib/#b.py#"]
    for name in names:
        project.write(name, "text")
        assert not watched.saves.catch_up(), name
    project.write("a.py", "")
    project.git("commit", "--allow-empty", "--message", "No build here asks Git")
    assert not watched.saves.catch_up()
    assert len(os.listdir(watched.scratch)) <= 2


def test_a_file_that_comes_back_just_after_a_look_is_noticed(project, watch, monkeypatch):
    watched = watch()
    take_in, file = saves_module._Events.take_in, project.folder / "new.py"

    def come_back(events, reading, is_new):
        file.touch()
        take_in(events, reading, is_new)

    watched.saves.catch_up()
    with watched.saves._changing:  # no look ends meanwhile
        monkeypatch.setattr(saves_module._Events, "take_in", come_back)
        file.touch()
        file.unlink()
    wait_until(file.exists)
    assert watched.run() == ["new.py"]


def test_folders_of_tools_are_not_walked(project, watch, monkeypatch):
    files = [".venv/pyvenv.cfg", ".venv/lib/x.py", "built/deep/x", "target/debug/x.out"]
    write_files(project, dict.fromkeys([*files, "node_modules/x/y.out"], ""))
    project.write(".gitignore", "*.out\nbuilt/\ntarget\n")
    listed, scandir = set(), os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.add(str(path)) or scandir(path))
    watch()
    inside = {os.path.relpath(path, project.folder) for path in listed if "/project" in path}
    assert inside == {".", "lib"}


@pytest.mark.parametrize("seed", range(2))
def test_after_any_burst_of_edits_the_last_run_has_the_files_as_they_are(project, watch, seed):
    watched, chance = watch(), random.Random(seed)
    folders = ["", "lib/", "lib/x/", "built/", "new/y/z/"]

    def any_path():
        return project.folder / (chance.choice(folders) + chance.choice(["m.py", "n.py", "o.out"]))

    for _ in range(12):
        for _ in range(chance.randint(1, 4)):
            path, kind = any_path(), chance.choice("wwwrmdi")
            if kind == "w":
                project.write(path, str(chance.random()))
            elif kind == "r":
                path.unlink(missing_ok=True)
            elif kind == "m" and path.exists():
                path.replace(project.write(any_path(), ""))
            elif kind == "d" and path.parent != project.folder:
                shutil.rmtree(path.parent, ignore_errors=True)
            elif kind == "i":
                rules = chance.sample(["*.out", "built/", "x/", "n.py", "new/*", "!new/y"], 3)
                project.write(".gitignore", "\n".join(rules))
        watched.settle()
    assert not watched.reading.error
