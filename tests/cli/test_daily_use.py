import os
import pty
import subprocess
import sys
import time
from xml.etree import ElementTree

import pytest

from samerun.signers.key_files import generate_key
from support.project import GREETERS

TESTS = """
import pytest
from greeter import greet

def test_name(): assert "Ada" in greet("Ada"), "dropped <b>\\x1b[2J"
def test_word(): assert "Hello" in greet("Ada")
"""
CHECKS = """
[checks.names]
inputs = ["test_names.py"]
pytest = ["test_names.py"]
[[checks.names.expect]]
snapshot = "old"
tests = "*::test_name"
outcome = "failed"
reason = "1.0 forgets."
[checks.script]
command = ["greet"]
"""


@pytest.fixture
def user(greeters):
    greeters.plan(GREETERS, CHECKS)
    greeters.write("test_names.py", TESTS)
    return greeters


@pytest.mark.container
def test_a_part_of_the_matrix_can_be_chosen(user):
    chosen = user.samerun(
        "run", "--json", "--check", "names", "--snapshot", "new", "--python", "3.11"
    )
    assert list(chosen.cells) == ["names/new/3.11"]
    assert "It has old, new." in user.samerun("run", "--snapshot", "nwe", status=2).err


@pytest.mark.container
def test_without_expectations_a_declared_failure_fails_and_its_text_stays_text(user):
    shown = user.samerun("run", "--snapshot", "old", "--no-expect", status=1).out
    assert "dropped <b>\\x1b[2J" in shown and "\x1b" not in shown


@pytest.mark.container
def test_arguments_reach_pytest_and_make_another_experiment(user):
    whole = user.samerun("run", "--json").cells
    part = user.samerun("run", "--json", "--", "-k", "word").cells
    assert list(part) == ["names/old/3.11", "names/new/3.11"]
    for name, cell in part.items():
        assert cell["tests"] == {"test_names.py::test_word": "passed"}
        assert cell["verdict_digest"] != whole[name]["verdict_digest"]
    assert (
        user.samerun("run", "--json").cells["names/old/3.11"]["tests"]
        == whole["names/old/3.11"]["tests"]
    )
    user.samerun("release", "--", "-k", "word", status=2)


@pytest.mark.container
def test_junit_is_red_only_where_the_run_is(user):
    def report(*arguments, status):
        user.samerun("run", "--junit", "out/junit.xml", *arguments, status=status)
        return ElementTree.parse(user.folder / "out/junit.xml")

    declared = report(status=0)
    assert not declared.findall(".//failure")
    assert declared.find(".//skipped").get("message") == "failed as declared: 1.0 forgets."
    (failed,) = report("--no-expect", status=1).findall(".//testcase[failure]")
    assert failed.attrib == {
        "classname": "names/old/3.11-linux-64",
        "name": "test_names.py::test_name",
    }


@pytest.mark.container
def test_results_stay_out_of_git(user):
    user.git("init")
    user.git("add", ".")
    user.git("commit", "-m", "Start")
    user.samerun("run")
    assert user.git("status", "--porcelain") == ""


@pytest.mark.container
def test_shell_takes_a_script(user, runtime):
    done = user.samerun(
        "shell", "--snapshot", "new", "--runtime", runtime, typed="ls; greet; exit 7", status=7
    )
    assert done.out == "test_names.py\nHello you\n"


@pytest.mark.container
def test_shell_is_a_terminal_on_a_terminal(user, runtime):
    ours, theirs = pty.openpty()
    shell = user.start("shell", "--runtime", runtime, stdin=theirs, stdout=theirs)
    os.close(theirs)

    def read_until(word):
        seen = b""
        while word not in seen:
            seen += os.read(ours, 4096)

    read_until(b"cell:/src$")
    os.write(ours, b"python -c 'import time; print(6 * 7, flush=True); time.sleep(600)'\n")
    read_until(b"42")
    os.write(ours, b"\x03")
    read_until(b"KeyboardInterrupt")
    os.write(ours, b"test -t 0 && exit 5\n")
    shell.communicate()
    os.close(ours)
    assert shell.returncode == 5


@pytest.mark.slow
def test_cache_shows_and_prunes_only_what_is_ours(user, tmp_path):
    cache = tmp_path / "cache"
    user.environment["SAMERUN_CACHE"] = str(cache)
    user.samerun("verify-sources")
    (cache / "notes.txt").write_text("the user's own")

    def entries(*arguments):
        return user.samerun("cache", "--json", *arguments).json["parts"][0]["entries"]

    kept = entries()
    long_ago = time.time() - 40 * 24 * 3600
    stamp = next(cache.glob("blobs/*.stamp"))
    for path in (stamp, stamp.with_suffix("")):
        os.utime(path, (long_ago, long_ago))
    assert entries("--prune", "--unused-days", "30") == kept - 1
    user.samerun("verify-sources")
    assert entries("--prune") == 0
    assert (cache / "notes.txt").exists()


@pytest.mark.container
def test_another_projects_noxfile_gets_the_sessions(user):
    user.plan(GREETERS.replace('["3.11"]', '["3.11", "3.12"]'), CHECKS)
    user.samerun("lock")
    user.write("noxfile.py", "import samerun.sessions\n\nsamerun.sessions.register()\n")

    def nox(*arguments):
        command = [sys.executable, "-m", "nox", *arguments]
        done = subprocess.run(
            command,
            cwd=user.folder,
            env=os.environ | user.environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    shown = nox("-s", "matrix", "-p", "3.12")
    assert "Python 3.12" in shown and "Python 3.11" not in shown
    verified = nox("-s", "release", "verify")
    assert "Authentic: yes" in verified and "in-toto-verify accepts the bundle too" in verified


@pytest.mark.slow
@pytest.mark.parametrize("target", ["samerun.toml", "key", ".", "/dev/null", "key/below"])
@pytest.mark.parametrize("option", ["--output", "--junit"])
def test_an_output_never_replaces_another_kind_of_file(user, option, target):
    generate_key(user.folder / "key")
    before = {path: path.read_bytes() for path in user.folder.iterdir() if path.is_file()}
    assert option in user.samerun("release", "--key", "key", option, target, status=2).err
    assert {path: path.read_bytes() for path in before} == before
    assert not list(user.folder.rglob("run.json"))


@pytest.mark.container
def test_what_samerun_wrote_elsewhere_is_no_input_of_the_next_run(user):
    user.plan(GREETERS, '[checks.c]\nsnapshots = ["new"]\ninputs = ["."]\ncommand = ["true"]')
    user.samerun("release", "--output", "out/a.zip", "--junit", "j.xml")
    assert user.samerun("run", "--json").cells["c/new/3.11"]["reused"]


def test_a_link_among_the_inputs_needs_its_target(user):
    (user.folder / "link").symlink_to("test_names.py")
    user.plan(GREETERS, '[checks.c]\ninputs = ["link"]\ncommand = ["cat", "link"]')
    assert "leads to test_names.py, which is not among" in user.samerun("run", status=2).err
