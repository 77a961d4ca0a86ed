"""`samerun run --watch`, as its user meets it."""

import json
import os
import signal
import threading
from contextlib import closing
from pathlib import Path

import pytest

from samerun import api
from support.agents import run as run_agent, write_agent
from support.processes import descends_from, running, wait_until
from support.small_projects import (
    HEAD,
    HERE,
    WITH_PYTEST,
    commit,
    pyproject,
    python_check,
    write_files,
)
from support.watching import Watching
from support.workspaces import application, package

pytestmark = pytest.mark.container

TESTS = '[checks.tests]\npytest = ["tests"]\n'
TEST = "import shop\ndef test_price(): assert shop.PRICE == 5\n"


@pytest.fixture
def shop(project):
    settings = pyproject("shop", ["flit_core"], "flit_core.buildapi")
    files = {"README.md": "", "shop.py": "PRICE = 5\n", "tests/test_price.py": TEST}
    commit(project, files | {"pyproject.toml": settings, ".gitignore": "*.out\n"})
    project.plan(WITH_PYTEST, HERE, TESTS)
    return project


def status(done):
    (cell,) = done.cells.values()
    return cell["status"]


def log(project, done):
    (cell,) = done.cells.values()
    return project.result(cell, "log.txt").read_text()


def children(process):
    found = [int(name) for name in os.listdir("/proc") if name.isdigit()]
    return [pid for pid in found if pid != process.pid and descends_from(pid, process.pid)]


def waiting_pytests(process):
    return [pid for pid in running("samerun_pytest") if descends_from(pid, process.pid)]


def test_each_save_is_run_and_no_error_ends_the_watch(shop):
    with Watching(shop, "--junit", "report.xml", "--fail-fast") as watching:
        assert status(watching.next()) == "as-expected"  # it has written the locks, too
        shop.write("shop.py", "PRICE = 6\n")
        assert "assert 6 == 5" in watching.next().text + (shop.folder / "report.xml").read_text()
        wait_until(lambda: "assert 6 == 5" in watching.err)

        shop.plan("broken")
        assert "samerun.toml" in watching.next().json["error"]
        shop.plan(WITH_PYTEST, HERE, TESTS)
        watching.next()
        (shop.folder / "shop.py").unlink()
        assert "Could not build the wheel" in watching.next().json["error"]
        shop.write("shop.py", "PRICE = 5  # mended\n")
        assert status(watching.next()) == "as-expected"

        # The container that waits for the next save is lost, as when an engine restarts.
        (waiting,) = wait_until(lambda: waiting_pytests(watching.process))
        launcher = int(Path(f"/proc/{waiting}/stat").read_text().rpartition(")")[2].split()[1])
        os.kill(launcher, signal.SIGKILL)
        shop.write("shop.py", "PRICE = 5  # again\n")
        assert status(watching.next()) == "as-expected"
        wait_until(lambda: waiting_pytests(watching.process))
        left = children(watching.process)
    assert [names.split(",")[0] for names in watching.starts[:1]] == ["shop.py"]
    assert len(watching.starts) == 6, watching.err
    wait_until(lambda: not any(os.path.exists(f"/proc/{pid}/exe") for pid in left), 10)


def test_a_save_drops_the_run_and_a_change_that_no_cell_gets_does_not(shop):
    marker = f"{1000 + os.getpid()}.5"
    hangs = f"import subprocess\ndef test_it(): subprocess.run(['sleep', '{marker}'])\n"
    shop.write("tests/test_hangs.py", hangs)
    with Watching(shop) as watching:
        (first,) = wait_until(lambda: running(marker))
        write_files(shop, {"x.out": "", ".shop.py.swp": "", "README.md": ""})
        shop.write("shop.py", "PRICE = 5  # saved\n")
        (second,) = wait_until(lambda: set(running(marker)) - {first})
        assert running(marker) == [second]
        write_files(shop, {"x.out": "more", "shop.py": "PRICE = 5  # saved\n"})
        shop.git("commit", "--allow-empty", "--message", "Nothing")
        os.kill(second, signal.SIGTERM)
        assert status(watching.next()) == "as-expected"
    assert set(watching.starts) == {"shop.py"} and "Starting over" in watching.err


def test_a_check_that_always_writes_causes_no_endless_loop(project):
    commit(project, {"count.txt": "", "other.txt": ""})
    project.plan(HEAD, HERE, python_check("open('count.txt', 'a').write('x')") + 'may_change = "*"')
    with Watching(project, "--write") as watching:
        for count in ("x", "xx"):
            assert watching.next().json["edits"]["written"] == ["count.txt"]
            assert watching.next().json["edits"]["discarded"] == ["count.txt"]
            assert (project.folder / "count.txt").read_text() == count
            project.write("other.txt", count)


def test_no_save_sends_a_model_request(greeters, provider):
    write_agent(greeters, provider.url, "primary:a", check="record = true")
    with Watching(greeters, "--allow-routes") as watching:
        assert "--replay" in watching.next().json["next_step"]
    assert not provider.log
    run_agent(greeters)
    with Watching(greeters, "--allow-routes", "--replay") as watching:
        watching.next()
        with open(greeters.folder / "agent.py", "a") as agent:
            agent.write("print('edited')\n")
        assert "edited" in log(greeters, watching.next())
    assert len(provider.log) == 1


def test_what_cannot_work_is_refused_at_once(project):
    assert "There is no plan" in project.samerun("run", "--watch", status=2).err
    project.plan(WITH_PYTEST, HERE, TESTS)
    assert "Debug without" in project.samerun("run", "--watch", "--", "--pdb", status=2).err
    refused = project.samerun("run", "--watch", "--scheduler", "tcp://127.0.0.1:1", status=2)
    assert "only on this machine" in refused.err


@pytest.mark.long
def test_a_member_outside_the_folder_and_a_new_dependency(project, make_project):
    sources = '[tool.uv.sources]\ngreeter = { path = "../lib" }\n'
    write_files(project, package("greeter"), "lib")
    commit(project, {"app/pyproject.toml": application(["greeter"], sources)})
    app = make_project(project.folder / "app")
    code = "import greeter, importlib.util as u; print(greeter.WHO, bool(u.find_spec('six')))"
    app.plan(HEAD, HERE, python_check(code))
    settings = (project.folder / "lib/pyproject.toml").read_text()
    project.write("lib/pyproject.toml", "broken")
    with Watching(app) as watching:
        assert "pyproject.toml" in watching.next().json["error"]  # so no lock names the member
        write_files(project, package("greeter", ["six<0"]), "lib")
        assert "six" in watching.next().json["error"]
        project.write("lib/pyproject.toml", settings)
        assert log(app, watching.next()) == "ours False\n"
        project.write("lib/greeter.py", "WHO = 'edited'\n")
        assert log(app, watching.next()) == "edited False\n"
        app.write("pyproject.toml", application(["greeter", "six"], sources))
        assert log(app, watching.next()) == "edited True\n"
        project.write("lib/greeter.py", "WHO = 'again'\n")
        assert log(app, watching.next()) == "again True\n"
    assert watching.starts[2:] == ["../lib/greeter.py", "pyproject.toml", "../lib/greeter.py"]


@pytest.mark.long
def test_a_commit_or_a_tag_counts_if_the_build_asks_git(project):
    rest = 'dynamic = ["version"]\n[tool.hatch.version]\nsource = "vcs"'
    settings = pyproject("shop", ["hatchling", "hatch-vcs"], "hatchling.build", rest)
    files = {"README.md": "", "shop.py": "", "pyproject.toml": settings}
    project.plan(
        HEAD, HERE, python_check("import importlib.metadata as m; print(m.version('shop'))")
    )
    commit(project, files, tag="v1.0")
    with Watching(project) as watching:
        assert log(project, watching.next()) == "1.0\n"
        project.git("commit", "--allow-empty", "--message", "Nothing")
        assert log(project, watching.next()).startswith("1.1.dev1+")
        project.git("tag", "v2.0")
        assert log(project, watching.next()) == "2.0\n"


def test_the_generator_keeps_no_more_after_many_runs_than_after_two(shop, monkeypatch):
    for name, value in shop.environment.items():
        monkeypatch.setenv(name, value)
    scratch = Path(shop.environment["SAMERUN_CACHE"], "scratch")

    def held():
        """The process's threads, descriptors and scratch folders."""
        opened = []
        for name in os.listdir("/proc/self/fd"):
            if os.path.exists(link := f"/proc/self/fd/{name}"):
                opened.append(os.readlink(link))
        folders = [Path(path).parent for path in opened if path.startswith(str(scratch))]
        files = sum(len(list(folder.iterdir())) for folder in folders)
        return len(os.listdir("/proc/self/task")), len(opened), files

    threads, seen = threading.active_count(), []
    with closing(api.watch(shop.folder / "samerun.toml")) as runs:
        for number in range(8):
            assert next(runs).exit_status == 0
            seen.append(held())
            shop.write("shop.py", f"PRICE = 5  # {number}\n")
    for early, late in zip(map(max, *seen[1:4]), map(min, *seen[5:]), strict=True):
        assert late <= early, json.dumps(seen)
    wait_until(lambda: threading.active_count() <= threads and not held()[2], 10)


@pytest.mark.long
def test_only_a_run_asks_for_approval(project, make_project, tmp_path, monkeypatch):
    outside = make_project(tmp_path / "outside")
    commit(outside, package("greeter"))
    sources = '[tool.uv.sources]\ngreeter = { path = "../outside" }\n'
    commit(project, {"pyproject.toml": application(["greeter"], sources)})
    project.plan(HEAD, HERE, python_check("import greeter"))
    project.samerun("lock", "--allow-path", outside.folder)
    for name, value in project.environment.items():
        monkeypatch.setenv(name, value)
    answers, starts = [True, False], []
    consent = api.Consent(ask_paths=lambda folders: answers.pop())
    plan = project.folder / "samerun.toml"
    with closing(api.watch(plan, consent=consent, on_start=starts.append)) as runs:
        assert "--allow-path" in next(runs).next_step
        project.write("notes.txt", "")
        assert next(runs).exit_status == 0
        outside.write("greeter.py", "raise ValueError")
        assert next(runs).exit_status == 1
    assert starts == [[], ["notes.txt"], ["../outside/greeter.py"]]
