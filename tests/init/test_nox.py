"""A noxfile's plain sessions become snapshots and checks. The file is never run."""

import pytest

from samerun.errors import SamerunError

PROJECT = """
[project]
name = "lib"
version = "1"
requires-python = ">=3.11,<3.13"
optional-dependencies.fast = []
[dependency-groups]
test = ["pytest"]
"""
NOXFILE = """
import os
from pathlib import Path
import nox

open("ran", "w")
ROOT = Path(__file__).parent
PYTHONS = [f"3.{minor}" for minor in (11, 12)]
nox.options.sessions = ["tests", "computed"]

def prepare(session, *packages):
    session.install("-e", ".[fast]", *packages)

@nox.session(python=PYTHONS)
@nox.parametrize("django", ["4.2", nox.param("5.2", id="new")])
def tests(session, django):
    prepare(session, f"django=={django}", "--group", "test")
    arguments = session.posargs or [ROOT / "tests"]
    if os.environ.get("CI"):
        arguments.append("--never")
    session.env["A"] = "1"
    session.run("pytest", *arguments, env={"B": "2"})

@nox.session
def computed(session):
    session.install(*Path("x").read_text().split())
    session.run("pytest")

@nox.session
def slow(session):
    session.install("pytest")
    session.run("pytest", "--slow")
"""


def session(*lines):
    body = "".join(f"    {line}\n" for line in lines)
    text = f"import nox\n@nox.session\ndef test(s):\n{body}"
    return {"pyproject.toml": PROJECT, "noxfile.py": text, "needs.txt": "pytest"}


def test_plain_sessions_are_read_and_the_rest_are_named(init, project):
    written = init({"pyproject.toml": PROJECT, "noxfile.py": NOXFILE})
    common = {"groups": ["test"], "extras": ["fast"]}
    assert written.installs == {
        "django4.2": common | {"requirements": ["django==4.2"]},
        "django5.2": common | {"requirements": ["django==5.2"]},
    }
    assert written.checks == {"tests": {"pytest": ["tests"], "env": {"A": "1", "B": "2"}}}
    assert "(line 26): computed" in written.notes and "default sessions: slow" in written.notes
    assert not (project.folder / "ran").exists()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("s.install('-r', 'needs.txt', '.')", {"requirement_files": ["needs.txt"]}),
        ("s.install('.', *nox.project.dependency_groups(TOML, 'test'))", {"groups": ["test"]}),
        (
            "s.run_install('uv', 'sync', *(f'--group={g}' for g in ['test']), '--extra=fast')",
            {"groups": ["test"], "extras": ["fast"]},
        ),
        ("for name in ('.', 'pytest<9'): s.install(name)", {"requirements": ["pytest<9"]}),
    ],
)
def test_what_a_session_installs(init, line, expected):
    written = init(session(line, "s.run('pytest', '-q')"))
    assert written.installs == {"current": expected}
    assert written.checks == {"tests": {"pytest": ["-q"]}}


@pytest.mark.parametrize(
    "line",
    [
        "if unknown(): s.install('a')",
        "if unknown(): return",
        "helper_from_elsewhere(s)",
        "s.run('uv', 'sync', *unknown())",
        "s.conda_install('a')",
        "version = s.run('git', 'describe', silent=True)",
        "names = ['a']\n    while unknown(): names.append('b')\n    s.install(*names)",
    ],
)
def test_a_session_that_is_not_plain_is_not_guessed_at(init, line):
    written = init(session(line, "s.run('pytest', '-q')"))
    assert "is not plain enough" in written.notes
    assert written.checks == {"tests": {"pytest": []}}


def test_each_command_keeps_its_variables_and_its_packages(init):
    lines = ["s.install('.')", "s.run('make', env={'A': '1'})", "s.run('pytest')"]
    written = init(session(*lines, "s.install('later')", "s.run('pytest', '-q')"))
    assert written.checks == {"tests": {"before": [["env", "A=1", "make"]], "pytest": []}}
    assert "later" not in written.plan.requirements and "installs again" in written.notes


def test_variables_of_the_process_reach_only_their_own_session(init):
    files = session("s.install('.')", "os.environ['B'] = '2'", "return s.run('pytest', '-q')")
    files["noxfile.py"] += (
        "os.environ['A'] = '1'\n@nox.session\ndef other(s):\n s.install('.')\n s.run('pytest')"
    )
    assert init(files).checks == {
        "tests": {"pytest": ["-q"], "env": {"A": "1", "B": "2"}},
        "tests-other": {"pytest": [], "env": {"A": "1"}},
    }


def test_what_is_under_an_unknown_condition_is_named(init):
    files = session("s.install('.')", "if unknown(): s.env['A'] = '1'", "s.run('pytest')")
    files["noxfile.py"] += "if unknown():\n @nox.session\n def more(s): s.run('pytest')"
    notes = init(files).notes
    assert "the variable in line 5" in notes and "(line 9): more" in notes


def test_a_password_in_a_parameter_stays_out_of_the_plan(init):
    text = (
        "@nox.session\n@nox.parametrize('a', ['a<2', 'git+https://me:hunter2@code.example/a'])\n"
        "def test(s, a):\n s.install('.', a)\n s.run('pytest')"
    )
    written = init({"pyproject.toml": PROJECT, "noxfile.py": text})
    assert "installs from a URL" in written.notes and "hunter2" not in written.text


def test_a_session_that_installs_nothing_leaves_that_to_the_usual_names(init):
    assert init(session("s.run('pytest')")).installs == {"current": {"groups": ["test"]}}


def test_a_noxfile_that_cannot_be_parsed_is_named(init):
    assert "cannot parse (line 1)" in init({"noxfile.py": "def ("}).notes


def test_a_noxfile_that_multiplies_is_refused(init):
    loops = " ".join(f"for x{number} in TEN" for number in range(12))
    with pytest.raises(SamerunError, match=r"noxfile\.py cannot be used: .* too many steps"):
        init({"noxfile.py": f"TEN = {list(range(10))}\nALL = [0 {loops}]"})


def test_a_noxfile_that_joins_long_strings_is_refused(init):
    with pytest.raises(SamerunError, match=r"noxfile\.py cannot be used: .* too many steps"):
        init({"noxfile.py": f"A = '{'a' * 5000}'\nALL = [A.join(A) for _ in A]"})
