"""Failures that are shown while their cells run, and `--fail-fast`.

Each suite ends with a test that never returns, so whatever comes out did not wait for the cell.
"""

import json
import os
import pty
import random
import signal
import uuid
from xml.etree import ElementTree

import pytest

from samerun.core.formats.cells import Cell
from samerun.core.judge.report import IN_A_CHILD
from samerun.run.live_failures import FailureFeed
from samerun.store.progress import Progress
from support.cluster import cluster
from support.processes import running
from support.project import GREETERS
from support.small_projects import HEAD, HERE, commit

TESTS = """\
import time, unittest
class Test(unittest.TestCase):
    def test_a(self): pass
    def test_b(self): raise OSError("no disk")
    def test_c(self): time.sleep(0.3); raise KeyError("no key")
    def test_z(self): time.sleep(600)
"""
RETRIED = """\
import time
first, second = [], []
def test_flaky(): first.append(1); time.sleep(0.1); assert len(first) > 1
def test_broken(): second.append(1); raise OSError(f"attempt {len(second)}")
def test_z(): time.sleep(600)
"""
# An answer is kept only if the client stays for all of it.
ASKS = """\
import os, urllib.request
url = os.environ["SAMERUN_ROUTE_MAIN"] + "/chat/completions"
urllib.request.urlopen(url, b'{"model": "a"}').read()
"""
# As the line of a test in which very many subtests fail.
FLOODS = """\
import json, sys
report = next(word for word in sys.argv if word.startswith("--samerun-report")).partition("=")[2]
def test_many():
    with open(report, "a") as file:
        for _ in range(20):
            line = {"event": "test", "id": "many", "reports": [["failed", ""]] * 100_000}
            print(json.dumps(line), file=file)
"""
CHECK = '[checks.a]\ninputs = "test_a.py"\n'
PYTEST = 'pytest = ["test_a.py"]'
RUNNERS = [
    PYTEST,
    'command = ["sh", "-c", "pytest test_a.py"]',
    'command = ["python", "-m", "unittest", "test_a"]',
]


@pytest.fixture
def user(greeters):
    greeters.write("test_a.py", TESTS)
    greeters.plan(GREETERS, CHECK + PYTEST)
    return greeters


def read_until(stream, words):
    seen = ""
    while words not in seen:
        line = stream.readline()
        assert line, seen
        seen += line
    return seen


@pytest.mark.container
@pytest.mark.parametrize("runner", RUNNERS)
def test_a_traceback_comes_while_the_cells_run_and_once_for_both(user, runner):
    user.plan(GREETERS, CHECK + runner)
    with user.start("run", "--jobs", "2") as process:
        try:
            shown = read_until(process.stdout, "KeyError: 'no key'")
        finally:
            process.send_signal(signal.SIGINT)
        assert (shown + process.stdout.read()).count("OSError: no disk") == 1


@pytest.mark.container
def test_on_a_terminal_it_also_comes_amid_a_single_cells_output(user):
    ours, theirs = pty.openpty()
    with user.start("run", "--snapshot", "new", stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        with open(ours) as terminal:
            try:
                shown = read_until(terminal, "OSError: no disk")
            finally:
                process.send_signal(signal.SIGINT)
                process.wait()
    assert "test session starts" in shown


@pytest.mark.container
@pytest.mark.parametrize("jobs", [1, 2])
def test_fail_fast_stops_every_cell_and_says_so_in_each_report(user, jobs):
    marker = uuid.uuid4().hex
    user.plan(GREETERS, CHECK, f'pytest = ["test_a.py", "-k", "not {marker}"]')
    reports = ["--json", "--junit", "junit.xml", "--markdown", "summary.md"]
    done = user.samerun("run", "--fail-fast", "--jobs", jobs, *reports, status=1)
    assert not running(marker)
    assert "OSError: no disk" in done.err and "0 of 2 cells as expected. 2 stopped." in done.err
    assert done.json["cells"] == []
    stopped = {cell["snapshot"]: cell["failed"][:1] for cell in done.json["stopped"]}
    assert stopped.keys() == {"old", "new"} and ["test_a.py::Test::test_b"] in stopped.values()
    failure = ElementTree.parse(user.folder / "junit.xml").find("testsuite/testcase/failure")
    assert "OSError: no disk" in failure.text
    assert "**0 of 2 cells as expected**" in (user.folder / "summary.md").read_text()

    again = user.samerun("run", "--json", "--", "--lf", status=1)
    assert all("test_a.py::Test::test_b" in cell["tests"] for cell in again.cells.values())


@pytest.mark.container
def test_a_declared_failure_stops_nothing(user):
    user.plan(GREETERS, CHECK + PYTEST, 'expect = [{tests = "*::test_b", match = "no disk"}]')
    done = user.samerun("run", "--fail-fast", status=1)
    assert "no key" in done.out and "no disk" not in done.out

    user.write("test_a.py", TESTS.partition("    def test_c")[0])
    assert "stopped" not in user.samerun("run", "--fail-fast").text


@pytest.mark.container
def test_a_cell_that_ends_badly_stops_the_rest_and_nothing_is_written(project):

    commit(project, {"data.txt": "old"})
    edit = '[checks.edit]\ninputs = "data.txt"\ncommand = ["sh", "-c", "echo new > data.txt"]'
    project.plan(HEAD, HERE, edit, '[checks.wait]\ncommand = ["sleep", "600"]')
    done = project.samerun("run", "--fail-fast", "--write", "--json", status=2)
    assert [cell["status"] for cell in done.json["cells"]] == ["unexpected"]
    assert [cell["check"] for cell in done.json["stopped"]] == ["wait"]
    assert "Did not write data.txt: --fail-fast stopped" in done.err
    assert (project.folder / "data.txt").read_text() == "old"


@pytest.mark.container
def test_fail_fast_waits_for_a_tests_last_attempt_in_a_worker(project):
    commit(project, {"test_a.py": RETRIED})
    needs = 'requirements = ["pytest", "pytest-xdist", "pytest-rerunfailures"]'
    check = 'pytest = ["test_a.py", "-n", "1", "--reruns", "2"]'
    project.plan(HEAD, needs, HERE, "[checks.a]", check)
    done = project.samerun("run", "--fail-fast", status=1)
    assert "attempt 3" in done.out and done.out.count("___ ") == 1 and "1 stopped" in done.out


@pytest.mark.container
def test_fail_fast_stops_a_repeated_cell_in_its_first_run_that_fails(user):
    tests = "import os, time\ndef test_a(): assert os.environ['PYTHONHASHSEED'] != '1'\n"
    tests += "def test_z(): time.sleep(600 * int(os.environ['PYTHONHASHSEED']))\n"
    user.write("test_a.py", tests)
    user.plan(GREETERS, CHECK + PYTEST, "repeat = 3")
    done = user.samerun("run", "--fail-fast", "--snapshot", "new", status=1)
    assert "assert '1' != '1'" in done.out and "1 stopped" in done.out


@pytest.mark.container
def test_fail_fast_stops_a_cell_with_routes_and_its_answers_are_not_asked_again(user, provider):
    user.write("test_a.py", ASKS + TESTS)
    route = f'[checks.a.routes.main]\nrole = "main"\nurl = "{provider.url}"\nmodel = "a"'
    user.plan(GREETERS, CHECK + PYTEST, "record = true", route)
    for _ in range(2):
        done = user.samerun("run", "--fail-fast", "--allow-routes", "--snapshot", "new", status=1)
        assert "OSError: no disk" in done.out and "1 stopped" in done.out
        assert len(provider.log) == 1


@pytest.mark.container
def test_a_huge_line_in_the_report_holds_up_no_later_failure(user):
    user.write("test_a.py", FLOODS + TESTS)
    done = user.samerun("run", "--fail-fast", "--snapshot", "new", status=1)
    assert "OSError: no disk" in done.out


@pytest.mark.container
@pytest.mark.long
def test_fail_fast_ends_a_clusters_cells(greeters, tmp_path):
    checks = '[checks.bad]\ncommand = ["false"]\n[checks.wait]\ncommand = ["sleep", "600"]'
    greeters.plan(GREETERS, checks)
    caches = [greeters.environment.get("SAMERUN_CACHE") or os.environ["SAMERUN_CACHE"]] * 2
    with cluster(tmp_path, greeters.environment, caches) as (address, _):
        arguments = ["--fail-fast", "--json", "--snapshot", "new", "--scheduler", address]
        done = greeters.samerun("run", *arguments, status=1)
    assert [cell["check"] for cell in json.loads(done.out)["stopped"]] == ["wait"]


class Heard(Progress):
    def __init__(self):
        self.failures = []

    def failure(self, failure):
        self.failures.append((failure.test, failure.traceback))


@pytest.mark.parametrize("seed", range(20))
def test_each_distinct_failure_is_told_once_in_any_order(seed):
    chance, heard = random.Random(seed), Heard()
    feed, distinct = FailureFeed(heard), set()
    for _ in range(30):
        test, error = chance.choice("ab"), chance.choice(["E   OSError", "E   KeyError"])
        distinct.add((test, error))
        cell = Cell("check", "snapshot", chance.choice(["3.11", "3.12"]), "linux-64")
        feed.add(cell, test, f"{error} at {chance.randrange(2**24, 2**25):#x}")
    assert sorted((test, text.partition(" at")[0]) for test, text in heard.failures) == sorted(
        distinct
    )


def test_what_ended_a_child_follows_the_traceback_that_was_told_before():
    heard, cell = Heard(), Cell("check", "snapshot", "3.11", "linux-64")
    feed = FailureFeed(heard)
    for traceback in ["E   assert 1", *[f"E   assert 1{IN_A_CHILD}KeyError"] * 2]:
        feed.add(cell, "test", traceback)
    assert heard.failures == [("test", "E   assert 1"), ("test", f"{IN_A_CHILD}KeyError")]
