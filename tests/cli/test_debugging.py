"""pytest's habits, from the command line to a cell and back."""

import os
import pty
import re
import select
import signal
import subprocess
import sys
import time

import pytest

from support.processes import wait_until
from support.project import GREETERS

TESTS = """\
import pytest
def total(): return 405
def test_first(): open("/out/r.txt", "w")
def test_alpha():
    found = total(); print("total is", found)
    assert found == 406
@pytest.mark.skip
def test_skipped(): pass
def test_omega(): raise OSError("omega")
"""
CHECKS = """
[checks.a]
inputs = "test_a.py"
pytest = ["test_a.py"]
outputs = "r.txt"
[checks.b]
inputs = "test_b.py"
pytest = ["test_b.py"]
"""
ONE = ("--check", "a", "--snapshot", "new")


@pytest.fixture
def user(greeters):
    greeters.write("test_a.py", TESTS)
    greeters.write("test_b.py", "def test_gamma(): pass")
    greeters.plan(GREETERS, CHECKS)
    return greeters


def ran(user, *arguments, status):
    """By check: the tests that ran on the snapshot `new`, in their order."""
    done = user.samerun("run", "--json", "--snapshot", "new", "--", "-v", *arguments, status=status)
    assert "reuse" not in done.err
    return {
        cell["check"]: re.findall(r"^\S+::test_(\w+) ", log, re.MULTILINE)
        for cell in done.cells.values()
        for log in [user.result(cell, "log.txt").read_text()]
    }


@pytest.mark.container
def test_a_traceback_stands_once_for_all_cells_and_before_what_follows_from_it(user):
    user.write("test_a.py", TESTS.replace('open("/out/r.txt", "w")', "pass"))
    user.write("test_b.py", "import absent_module")
    shown = user.samerun("run", status=2).out
    assert shown.count("\ntest_a.py:6: in test_alpha\n    assert found == 406\nE   assert 405") == 1
    assert len(re.findall(r"___ test_a.py::test_alpha in a/(?:old|new)/3.11", shown)) == 1
    assert shown.count("test_a.py::test_alpha fails in the same way in a/") == 1
    assert shown.count("E   ModuleNotFoundError: No module named 'absent_module'") == 1
    assert "--- Captured stdout call ---\ntotal is 405" in shown
    assert shown.index("OSError: omega") < shown.index("did not write the declared output")


@pytest.mark.container
def test_long_lists_are_cut_and_a_declared_failure_has_no_traceback(user):
    many = "".join(f"def test_{n}(): raise OSError('line\\n' * 99)\n" for n in range(9))
    user.write("test_b.py", many)
    user.plan(GREETERS, CHECKS, 'expect = [{tests = "*::test_0"}]')
    shown = user.samerun("run", "--check", "b", status=1).out
    assert re.findall(r"^___ \S+::test_(\d)", shown, re.MULTILINE) == [*"12345"]
    assert "more lines are in the log" in shown and "3 more tracebacks are in the logs" in shown
    assert len(shown.splitlines()) < 300


@pytest.mark.container
def test_an_error_in_conftest_is_shown(user):
    user.write("conftest.py", "raise OSError('no database')")
    user.plan(GREETERS, '[checks.b]\ninputs = "*.py"\npytest = []')
    assert "OSError: no database" in user.samerun("run", status=2).out


@pytest.mark.container
def test_stopping_and_selecting(user):
    assert ran(user, "-x", status=1) == {"a": ["first", "alpha"], "b": ["gamma"]}
    assert ran(user, "-k", "gamma", status=0) == {"b": ["gamma"]}
    assert ran(user, "-k", "skipped", status=0) == {"a": ["skipped"]}
    assert ran(user, "test_a.py::test_omega", "-k", "test_a.py", status=1) == {"a": ["omega"]}
    assert ran(user, user.folder / "test_a.py::test_first", status=0) == {"a": ["first"]}
    assert "No cell has typo.py" in user.samerun("run", "--", "test_b.py", "typo.py", status=2).err
    assert "that fits" in user.samerun("run", "--", "test_b.py::test_new", status=2).err


@pytest.mark.container
def test_stopping_at_a_declared_failure_is_said_and_lf_passes_it_over(user):
    user.plan(GREETERS, CHECKS, '[[checks.a.expect]]\ntests = "*alpha"')
    assert "did not run 2 of its tests" in user.samerun("run", *ONE, "--", "-x").out
    user.samerun("run", *ONE, status=1)
    assert ran(user, "--lf", status=1) == {"a": ["omega"]}


@pytest.mark.container
def test_a_slow_reader_does_not_time_a_cell_out(user):
    user.write("test_b.py", "def test_it(): print('line\\n' * 500_000)")
    user.plan(GREETERS, '[checks.b]\ninputs = "*_b.py"\npytest = ["-p", "no:capture"]')
    process = user.start("run", "--snapshot", "new")
    log = user.folder / ".samerun/greetings/cells/b/new/3.11-linux-64/log.txt"
    wait_until(lambda: log.exists() and "1 passed" in log.read_text())
    assert process.communicate()[1].count("line\n") == 500_000 and process.returncode == 0


@pytest.mark.container
def test_the_last_failures_stay_until_they_pass(user):
    user.samerun("run", "--snapshot", "new", status=1)
    assert ran(user, "--lf", "-x", status=1) == {"a": ["alpha"]}
    assert ran(user, "--ff", status=1)["a"] == ["alpha", "omega", "first", "skipped"]
    user.write("test_a.py", TESTS.replace("405", "406"))
    assert ran(user, "--lf", status=1) == {"a": ["alpha", "omega"]}
    assert ran(user, "--lf", status=1) == {"a": ["omega"]}
    assert not user.samerun("run", "--json", *ONE, status=1).cells["a/new/3.11"]["reused"]


class Terminal:
    """samerun on a pseudo-terminal."""

    def __init__(self, user, *arguments):
        self.ours, theirs = pty.openpty()
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
        variables = {"TERM": "xterm", "NO_COLOR": "", "COLUMNS": 200, "PYTHONFAULTHANDLER": 1}
        self.process = user.start(*arguments, env=variables, **streams)
        os.close(theirs)
        self.seen, self.unread = "", 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            self.process.wait(30)
        except subprocess.TimeoutExpired:
            self.process.send_signal(signal.SIGABRT)  # faulthandler says where it hangs
            self.expect("no such text")
        finally:
            os.close(self.ours)

    def expect(self, text, then=""):
        deadline = time.monotonic() + 120
        while (found := self.seen.find(text, self.unread)) < 0:
            assert select.select([self.ours], [], [], 120)[0], self.seen
            assert time.monotonic() < deadline, self.seen[-5000:]
            try:
                self.seen += os.read(self.ours, 65536).decode(errors="replace")
            except OSError:
                pytest.fail(f"no {text!r} in {self.seen}")
        self.unread = found + len(text)
        os.write(self.ours, then.encode())


@pytest.mark.container
def test_pdb_gives_a_prompt_in_a_single_cell(user, runtime):
    assert "--check a --snapshot old" in user.samerun("run", "--", "--pdb", status=2).err
    with Terminal(user, "run", *ONE, "--runtime", runtime, "--", "--pdb") as terminal:
        terminal.expect("(Pdb) ", "found * 2\n")
        terminal.expect("810")
        terminal.expect("(Pdb) ", "q\n")
        terminal.expect("test_a.py::test_alpha failed")
        assert terminal.process.wait() == 1


@pytest.mark.container
def test_a_breakpoint_outlasts_the_timeout_and_its_result_is_never_reused(user):
    test = "def test_it():\n    wrong = ['x']\n    breakpoint()\n    assert not wrong"
    user.write("test_b.py", test)
    user.plan(GREETERS, CHECKS, "timeout = 8")
    with Terminal(user, "run", "--check", "b", "--snapshot", "new") as terminal:
        terminal.expect("(Pdb) ", "__import__('time').sleep(8), wrong.pop()\n")
        terminal.expect("(None, 'x')", "c\n")
        terminal.expect("it was debugged")
        assert terminal.process.wait() == 2
    assert "For a prompt" in user.samerun("run", "--check", "b", status=1).out


WAITS = """\
import time
def test_quick(): pass
def test_waits():
    print("\\n::error::forged ##[error] \\x1b[35mpurple \\x1b[2J waiting")
    time.sleep(300)
"""


@pytest.mark.container
def test_one_cell_shows_its_output_as_it_happens_with_nothing_but_colours(user):
    user.write("test_b.py", WAITS)
    with Terminal(user, "run", "--check", "b", "--snapshot", "new", "--", "-s") as terminal:
        terminal.expect("\x1b[32m.")
        terminal.expect("\n:\\:error::forged ##\\[error] \x1b[35mpurple \\x1b[2J waiting")
        log = user.folder / ".samerun/greetings/cells/b/new/3.11-linux-64/log.txt"
        wait_until(lambda: "##[error] purple" in log.read_text())


@pytest.mark.container
def test_several_cells_show_their_latest_lines_or_else_all_with_their_names(user):
    user.write("test_b.py", WAITS)
    with Terminal(user, "run", "--check", "b", "--jobs", "2") as terminal:
        terminal.expect("b/old/3.11-linux-64")
        terminal.expect("test_b.py .")
    with Terminal(user, "run", "--check", "b", "--jobs", "2", "--", "-s") as terminal:
        terminal.expect("b/old/3.11-linux-64 | :\\:error")


@pytest.mark.container
def test_colours_change_no_verdict(user):
    rule = '[[checks.b.expect]]\ntests = "*"'
    test = "def test_it(pytestconfig): assert pytestconfig.get_terminal_writer().hasmarkup"
    user.write("test_b.py", test)
    user.plan(GREETERS, CHECKS, rule)
    with Terminal(user, "run", "--check", "b", "--snapshot", "new") as terminal:
        terminal.expect("\x1b[31mFAILED")
        terminal.expect("1 of 1 cells as expected")
    coloured, plain = (
        user.samerun("run", "--json", "--check", "b", *more).cells["b/new/3.11"]
        for more in ([], ["--fresh"])
    )
    assert coloured["reused"] and coloured["verdict_digest"] == plain["verdict_digest"]


@pytest.mark.container
def test_github_gets_our_annotations_and_no_command_of_a_cell(user):
    forges = "def test_it():\n    raise OSError('a\\n::error::forged\\n##[error]forged 5%')"
    user.write("test_b.py", forges)
    github = {"GITHUB_ACTIONS": "true", "GITHUB_WORKSPACE": user.folder.parent}
    done = user.samerun("run", "--check", "b", "--snapshot", "new", status=1, env=github)
    (command,) = re.findall(r"^\s*::.*", done.text, re.MULTILINE)
    title = "test_b.py%3A%3Atest_it in b/new/3.11-linux-64"
    assert command.startswith(f"::error title={title},file={user.folder.name}/test_b.py,line=2::")
    assert "%0A" in command and "5%25" in command and "##[" not in done.text


@pytest.mark.slow
def test_bash_completes_commands_and_the_plans_names(user):
    user.plan(GREETERS, CHECKS, '[checks."$(x)"]\npytest = []')

    def completed(line):
        script = (
            f"source <({sys.prefix}/bin/samerun --show-completion; :)"
            f"; COMP_WORDS=({line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))"
            f'; _samerun_completion {sys.prefix}/bin/samerun; echo "${{COMPREPLY[@]}}"'
        )
        return subprocess.check_output(["bash", "-c", script], cwd=user.folder, text=True).split()

    assert completed("samerun re") == ["release", "rerun"]
    assert completed("samerun run --check ''") == ["a", "b"]
    assert completed("samerun shell --snapshot n") == ["new"]
    assert completed("samerun run --plan absent --python 3") == []


@pytest.mark.container
@pytest.mark.parametrize(
    ("option", "printed"),
    [
        ("--collect-only", "<Function test_omega>"),
        ("--fixtures", "tmp_path_factory"),
        ("--markers", "@pytest.mark.skipif"),
        ("--help", "--maxfail"),
        ("--fixtures-per-test", "no tests ran"),
    ],
)
def test_pytests_listings_are_shown_and_are_no_result_of_the_plan(user, option, printed):
    done = user.samerun("run", *ONE, "--", option)
    assert printed in done.err and "ran no test" in done.out and "stopped early" not in done.out
    user.samerun("run", *ONE, status=1)
    user.plan(GREETERS, CHECKS.replace('["test_a.py"]', f'["test_a.py", "{option}"]'))
    user.samerun("run", *ONE, status=2)
    user.samerun("run", *ONE, "--", "-x", status=2)


@pytest.mark.container
def test_pytest_that_leaves_early_without_being_asked_is_an_error(user):
    user.write("test_a.py", "import pytest\ndef test_it(): pytest.exit('bye', returncode=0)")
    user.samerun("run", *ONE, "--", "-x", status=2)
    user.write("conftest.py", "import pytest\ndef pytest_collection(): pytest.exit('bye', 0)")
    user.plan(GREETERS, CHECKS.replace('"test_a.py"\n', '["test_a.py", "conftest.py"]\n'))
    assert "pytest ran no test" in user.samerun("run", *ONE, "--", "-x", status=2).out


def test_an_option_of_pytest_without_the_dashes_gets_a_hint(user):
    assert "put `--` before it" in user.samerun("run", "--lf", status=2).err
