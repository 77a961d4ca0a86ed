"""The early look, in real containers.

The suite says that it took ten minutes, so no test has to wait. And a real cell stands at a gate
until the test opens it, so whatever comes out before is the early look's.
"""

import json
import os
import signal
import uuid
from contextlib import contextmanager, suppress

import pytest

from support.processes import running, wait_until
from support.project import Done
from support.small_projects import HERE, commit, pyproject, write_files
from support.watching import Watching

CONFTEST = """\
import os, pathlib, subprocess, sys, pytest
def pytest_sessionstart(session):
    gate = pathlib.Path(__file__).with_name("gate")
    if "samerun_early" in sys.modules or hasattr(session.config, "workerinput"):
        return
    if os.path.exists(gate):
        subprocess.run(["sh", "-c", 'sleep "$1"; true', *gate.read_text().split()])
    if not os.path.exists(gate.with_name("short")):
        with open("/run/durations.jsonl", "a") as file:
            print('{"seconds": 600, "tests": {}}', file=file)
@pytest.fixture(scope="session")
def prices():
    assert not hasattr(sys, "was_set_up")
    sys.was_set_up = True
    return [2, 3]
"""
SHOP = """\
def _add(prices):
    return sum(prices)
def total(prices):
    return _add(prices)
def greet():
    return "hello"
"""
CART = """\
import pytest, shop
class TestCart:
    @pytest.mark.parametrize("times", [1, 2])
    def test_checkout(self, prices, times):
        assert shop.total(prices * times) == 5 * times
@pytest.mark.skip
def test_skipped():
    assert not shop.total([1])
def test_unselected():
    assert not shop.total([1])
"""
GREETING = "import shop\ndef test_words(prices):\n    assert shop.greet() == 'hello'\n"
BROKEN = SHOP.replace("sum(prices)", "sum(prices) + 1")
# It passes in the ordinary order alone.
ORDERED = """\
import shop
def test_first():
    shop.seen = True
def test_second():
    assert shop.total([]) == 0 and shop.seen
"""
ARGUMENTS = '"tests", "-k", "not unselected"'
PYTEST = f"pytest = [{ARGUMENTS}]"
EARLY = "in an early look at tests/here/3."
CHECKOUT = "tests/test_cart.py::TestCart::test_checkout[1]"

pytestmark = pytest.mark.container


class Shop:
    """A package in src/ whose suite has had one green run."""

    def __init__(self, project, check=PYTEST, needs=("pytest==8.3.5",), python="3.11", **files):
        self.project = project
        head = f'name = "shop"\npython = "{python}"\nrequirements = {json.dumps(needs)}'
        project.plan(head, HERE, f"[checks.tests]\n{check}")
        files = {f"tests/{name}.py": text for name, text in files.items()}
        files |= {"tests/conftest.py": CONFTEST, "tests/test_cart.py": CART}
        files |= {"tests/a/test_greeting.py": GREETING, "src/shop/__init__.py": SHOP}
        files["pyproject.toml"] = pyproject("shop", ["flit_core"], "flit_core.buildapi")
        commit(project, files | {"README.md": ""})
        project.samerun("run", "--allow-routes")

    def edit(self, source):
        self.project.write("src/shop/__init__.py", source)

    @contextmanager
    def held(self, *arguments):
        """Start a run whose cell waits at the gate. Leaving opens that, and sets `done`."""
        marker = uuid.uuid4().hex
        self.project.write("tests/gate", f"{marker} 60")
        with self.project.start("run", "--jobs", "2", *arguments) as process:
            self.seen, self._stream = "", process.stdout
            try:
                yield self
            finally:
                wait_until(lambda: running(marker) or process.poll() is not None)
                for pid in running(marker):
                    with suppress(OSError):  # on an engine, the gate may have to open by itself
                        os.kill(pid, signal.SIGKILL)
                out, err = process.stdout.read(), process.stderr.read()
                self.done = Done(process.wait(), self.seen + out, err)
                (self.project.folder / "tests/gate").unlink()

    def next_traceback(self):
        traceback = ""
        while (line := self._stream.readline()).strip():
            traceback += line
        self.seen += traceback
        return traceback

    def shows_a_look(self, *command, status=1):
        """Whether an early traceback comes, if the cell gives it a lead of three seconds."""
        self.project.write("tests/gate", "lead 3")
        return "early look" in self.project.samerun(*command, status=status).text


def test_the_traceback_comes_before_the_cell_has_begun_and_only_once(project):
    shop = Shop(project)
    shop.edit(BROKEN)
    with shop.held():
        first, second = shop.next_traceback(), shop.next_traceback()
    assert first.startswith(f"___ {CHECKOUT} {EARLY}11")
    assert "tests/test_cart.py:5: in test_checkout" in first
    assert "assert 11 == (5 * 2)" in second
    assert shop.done.status == 1
    assert shop.done.out.count("___ ") == 2
    assert f"{CHECKOUT} fails in the same way in tests/here/3.11" in shop.done.out

    # With no further edit, the last failures are tried.
    with shop.held():
        assert shop.next_traceback().startswith(f"___ {CHECKOUT} {EARLY}")


@pytest.mark.parametrize(
    ("check", "needs", "python"),
    [
        (
            f'pytest = [{ARGUMENTS}, "-n", "1", "--cov=shop", "--cov-fail-under=90"]',
            ["pytest>=9.2", "pytest-xdist", "pytest-cov"],
            "3.12",
        ),
        (
            'pytest = ["-k", "not unselected"]\ncwd = "tests"\ngit = true\n'
            'before = [["git", "rev-parse", "HEAD"]]',
            ["pytest==7.0.1"],
            "3.9",
        ),
        (
            """command = ["sh", "-c", "python -m pytest tests -k 'not unselected' && true"]""",
            ["pytest==8.3.5"],
            "3.11",
        ),
    ],
    ids=["xdist and coverage", "cwd, git and before", "command"],
)
def test_it_works_with_other_kinds_of_check(project, check, needs, python):
    shop = Shop(project, check, needs, python)
    shop.edit(BROKEN)
    with shop.held():
        assert f"test_cart.py::TestCart::test_checkout[1] {EARLY}" in shop.next_traceback()
    assert shop.done.out.count("___ ") == 2
    with shop.held("--", *([] if "command" in check else ["-q"])):  # for the last failures
        assert f"test_cart.py::TestCart::test_checkout[1] {EARLY}" in shop.next_traceback()


def test_each_run_of_a_watch_has_one_on_each_runtime_and_a_save_ends_it(project, runtime):
    project.environment["SAMERUN_RUNTIME"] = runtime
    shop, gate, look = Shop(project), uuid.uuid4().hex, uuid.uuid4().hex
    sleeps = ["sh", "-c", "sleep 200; true", look]
    hanging = SHOP.replace("sum(prices)", f"__import__('subprocess').call({sleeps})")
    with Watching(project, "--jobs", "2") as watching:
        watching.next()
        project.write("tests/gate", f"{gate} 200")
        shop.edit(hanging)
        wait_until(lambda: running(look), 60)
        shop.edit(BROKEN)
        wait_until(lambda: f"{CHECKOUT} {EARLY}" in watching.err)
        assert not running(look)
        (project.folder / "tests/gate").unlink()
        (cell,) = watching.next().cells.values()
        assert cell["tests"][CHECKOUT] == "failed"

        project.write("tests/gate", f"{gate} 200")
        shop.edit(hanging)
        wait_until(lambda: running(look) and running(gate))
    assert not running(look) and not running(gate)  # after Ctrl-C


def test_a_failure_of_the_look_alone_decides_nothing_and_is_not_repeated(project):
    shop = Shop(project, test_order=ORDERED)
    shop.edit(SHOP.replace("sum(prices)", "sum(prices, 0)"))
    with shop.held("--fail-fast"):
        assert f"test_order.py::test_second {EARLY}" in shop.next_traceback()
    assert shop.done.status == 0
    assert "test_order.py::test_second failed in the early look only" in shop.done.err
    assert "✓ 5 passed" in shop.done.out
    (cell,) = project.samerun("run", "--json", "--", "--lf").cells.values()
    assert len(cell["tests"]) == 6  # so there is no last failure

    shop.edit(SHOP)
    assert not shop.shows_a_look("run", status=0)


def test_new_tests_and_errors_of_collection_are_found(project):
    shop = Shop(project)
    project.write("tests/a/test_new.py", "def test_it():\n    raise KeyError('new')\n")
    with shop.held():
        assert f"tests/a/test_new.py::test_it {EARLY}" in shop.next_traceback()
    (project.folder / "tests/a/test_new.py").unlink()
    shop.edit(f"{SHOP}RATE = 1 / 0\n")
    with shop.held():
        traceback = shop.next_traceback()
    assert EARLY in traceback
    assert "src/shop/__init__.py:7: in <module>" in traceback


def test_it_sees_the_new_build_if_an_edit_may_have_changed_more_than_a_copy(project):
    shop = Shop(project)
    settings = (project.folder / "pyproject.toml").read_text()
    asks = "from importlib.metadata import version\ndef test_it():\n    assert not version('shop')"
    write_files(project, {"pyproject.toml": settings.replace("1.0", "2.0")})
    project.write("tests/test_version.py", asks)
    with shop.held():
        traceback = shop.next_traceback()
    assert EARLY in traceback
    assert "assert not '2.0'" in traceback


def test_with_one_job_and_damaged_durations_the_run_is_as_usual(project):
    shop = Shop(project)
    shop.edit(BROKEN)
    assert project.samerun("run", "--jobs", "1", status=1).out.count("___ ") == 2
    shop.edit(SHOP)
    project.write(
        "tests/test_z.py", "def test_z():\n    open('/run/durations.jsonl', 'a').write('{')"
    )
    assert "1 of 1 cells as expected" in project.samerun("run").out


def test_a_declared_failure_is_not_shown(project):
    expect = 'expect = [{tests = "*test_always_*"}]'
    always = "import shop\n"
    for number in range(5):
        always += f"def test_always_{number}():\n    assert shop._add([]) is None\n"
    shop = Shop(project, f"{PYTEST}\n{expect}", test_add=always)
    shop.edit(BROKEN)
    with shop.held():
        assert CHECKOUT in shop.next_traceback()
    assert "___ tests/test_add.py" not in shop.done.out


def test_a_check_with_model_routes_has_none(project, provider):
    route = f'[checks.tests.routes.main]\nrole = "main"\nurl = "{provider.url}"\nmodel = "a"'
    shop = Shop(project, f"{PYTEST}\n{route}")
    shop.edit(BROKEN)
    assert not shop.shows_a_look("run", "--allow-routes")


def test_it_is_left_out_of_a_release_a_selection_and_a_short_suite(project):
    shop = Shop(project)
    shop.edit(BROKEN)
    assert not shop.shows_a_look("run", "--", "-k", "checkout")
    assert not shop.shows_a_look("release", status=None)

    shop.edit(SHOP)
    project.write("tests/short", "")
    (project.folder / "tests/gate").unlink()
    project.samerun("run")
    shop.edit(BROKEN)
    assert not shop.shows_a_look("run")
