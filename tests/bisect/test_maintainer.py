"""What someone does with a stranger's bundle: rerun, why, rerun --against and unpack."""

import json
import subprocess

import pytest

from support.project import GREETERS
from support.shelf import BAD, GOOD, SCRIPT, TEST, publish, shelf_for
from support.simulator import Simulator
from support.small_projects import (
    HEAD,
    HERE,
    WITH_PYTEST,
    commit,
    digests,
    public_key,
    pyproject,
    released_once,
    write_files,
)

BUILD = pyproject("srshop", ["flit_core"], "flit_core.buildapi")
BUNDLE = "dist/demo.zip"
UNKNOWN = "signer is unknown"
ASK = """
import os, urllib.request
url = os.environ["SAMERUN_ROUTE_MAIN"] + "/chat/completions"
urllib.request.urlopen(url, b'{"model": "a"}').read()
"""
REPORT = """
[snapshots.good]
pypi = "srshop==1"
[snapshots.bad]
pypi = "srshop==2"
[checks.repro]
inputs = "tests/test_it.py"
pytest = ["tests/test_it.py"]
expect = [{ snapshot = "bad", tests = "*::test_price", match = "6 == 5" }]
"""


@pytest.fixture
def report(make_project, shared_folder, project):
    """A reporter with a released bundle. `project` is the maintainer, with a checkout."""
    shelf_for(project, shared_folder)

    def fill(reporter):
        publish(shelf_for(reporter, shared_folder), "srshop", [GOOD, BAD])
        reporter.write("tests/test_it.py", TEST)
        reporter.plan(WITH_PYTEST, REPORT)

    reporter, _ = released_once(make_project, shared_folder / "reporter", fill)
    reporter.bundle = reporter.folder / BUNDLE
    return reporter


@pytest.mark.container
def test_a_whole_bundle_of_an_unknown_signer_reruns_and_explains(project, report, tmp_path):
    done = project.samerun("rerun", report.bundle, "--json", "--markdown", "rerun.md")
    assert UNKNOWN in done.err
    assert [each["trusted"] for each in done.json["comparison"]["bundles"]] == [False, True]
    assert "**Compared: same.**" in (project.folder / "rerun.md").read_text()
    said = project.samerun("why", report.bundle, "test_price").out
    assert said.splitlines()[1].startswith("tests/test_it.py::test_price: failed as declared in")
    assert UNKNOWN in said and "authentic" not in said and "pluggy-" not in said

    project.samerun("keygen", "other")
    for command in (["rerun"], ["why", "test_price"], ["unpack", "x"], ["rerun", "--against", "."]):
        words = [command[0], report.bundle, *command[1:]]
        assert "no trusted key" in project.samerun(*words, "--trust", "other.pub", status=1).err
    assert "--trust is missing" in project.samerun("verify", report.bundle, status=1).err
    project.samerun("compare", report.bundle, report.bundle, status=1)

    subprocess.run(
        [project.python, "-m", "zipfile", "-e", report.bundle, tmp_path / "x"], check=True
    )
    (tmp_path / "x/demo/inputs/tests/test_it.py").write_text("")
    assert "it was changed" in project.samerun("why", tmp_path / "x", "test", status=1).err


@pytest.mark.container
def test_large_limits_need_a_trusted_signer(greeters):
    greeters.plan(GREETERS, '[checks.c]\ncommand = ["true"]\nmemory_mib = 100_000')
    bundle = greeters.samerun("release", "--json").json["bundle"]
    for words in (["rerun", bundle], ["unpack", bundle, "x"], ["why", bundle, "command"]):
        assert "100,000 memory_mib" in greeters.samerun(*words, status=1).err
    greeters.samerun("unpack", bundle, "x", "--trust", public_key(greeters))


@pytest.mark.container
@pytest.mark.parametrize(
    ("files", "status", "said"),
    [
        ({"srshop.py": GOOD}, 0, "Fixed"),
        ({"srshop.py": BAD}, 1, "failed, but was declared passed"),
        (
            {"srshop.py": "import pytest\ndef price(): pytest.skip()"},
            1,
            "skipped, but was declared",
        ),
        ({"srshop.py": "raise OSError"}, 1, "could not collect"),
        # The checkout's own tests and settings were no part of the report.
        ({"srshop.py": GOOD, "tests/test_it.py": "1 / 0", "conftest.py": "1 / 0"}, 0, "Fixed"),
        ({"other.py": "", "pyproject.toml": BUILD.replace("srshop", "other")}, 2, "tests srshop"),
    ],
    ids=["fixed", "unfixed", "skipped", "broken", "own tests", "another project"],
)
def test_a_fix_is_tried_against_a_checkout(project, report, files, status, said):
    commit(project, {"pyproject.toml": BUILD, "README.md": ""} | files)
    assert said in project.samerun("rerun", report.bundle, "--against", ".", status=status).text
    assert project.git("status", "--porcelain") == ""


@pytest.mark.container
@pytest.mark.long
def test_a_fix_is_tried_with_replayed_answers(project, provider, tmp_path):
    publish(shelf_for(project, tmp_path), "srshop", [GOOD, BAD])
    project.write("tests/test_it.py", ASK + TEST)
    route = f'routes.main = {{ role = "main", url = "{provider.url}", model = "a" }}'
    project.plan(WITH_PYTEST, REPORT, "record = true", route)
    project.samerun("release", "--allow-routes")
    write_files(project, {"fix/pyproject.toml": BUILD, "fix/README.md": "", "fix/srshop.py": GOOD})
    project.git("init", "fix")
    done = project.samerun("rerun", BUNDLE, "--against", "fix")
    assert "nothing else fails, with replayed answers" in done.out and len(provider.log) == 2


@pytest.mark.container
def test_an_unpacked_report_runs_inside_a_checkout_that_ignores_it(project, report):
    commit(project, {".gitignore": "*"})
    assert UNKNOWN in project.samerun("unpack", report.bundle, "report").err
    run = ("run", "--plan", "report/samerun.toml")
    released = json.loads(report.folder.with_suffix(".json").read_text())
    due = {each["verdict_digest"] for each in json.loads(released["out"])["cells"]}
    assert set(digests(project.samerun(*run, "--json")).values()) == due
    debugged = project.samerun(*run, "--snapshot", "bad", "--", "--pdb", typed="p 6 * 7\nc\n")
    assert "42" in debugged.err
    assert "not an empty folder" in project.samerun("unpack", report.bundle, "report", status=2).err


@pytest.mark.container
@pytest.mark.docker
def test_an_unpacked_folder_gets_the_strongest_runtime(project, report):
    project.samerun("unpack", report.bundle, ".")
    done = project.samerun("run", "--json", "--snapshot", "good", env={"SAMERUN_RUNTIME": ""})
    (cell,) = done.cells.values()
    assert json.loads(project.result(cell, "run.json").read_text())["runtime"].startswith("docker")


@pytest.mark.container
@pytest.mark.long
def test_path_snapshots_and_pins_come_to_lie_inside(project, make_project, tmp_path):
    library = make_project(tmp_path / "library")
    versioned = pyproject(
        "srshop", ["hatchling", "hatch-vcs"], "hatchling.build", "dynamic = ['version']"
    )
    files = {
        "pyproject.toml": f"{versioned}\n[tool.hatch.version]\nsource = 'vcs'",
        "README.md": "",
    }
    commit(library, files | {"srshop/__init__.py": GOOD, "price.py": "N = 5\n"}, tag="v3.1")
    (tmp_path / "pins.txt").write_text("iniconfig==2.0.0")
    test = "from importlib.metadata import version as v\ndef test(): assert v('srshop') == '3.1'"
    diff = "--- a/price.py\n+++ b/price.py\n@@ -1 +1 @@\n-N = 5\n+N = 6\n"
    write_files(project, {"test_a.py": test, "sources/data": "", "fix.diff": diff})
    project.plan(
        WITH_PYTEST,
        f'pins = "{tmp_path}/pins.txt"\n[snapshots.lib]\npath = "{library.folder}"',
        '[snapshots.fixed]\nbase = "lib"\npatch = "fix.diff"',
        '[checks.a]\ninputs = ["."]\npytest = ["test_a.py"]',
    )
    released = project.samerun("release", "--json")
    stranger = make_project(tmp_path / "stranger")
    stranger.samerun("unpack", project.folder / BUNDLE, ".")
    assert str(tmp_path) not in (stranger.folder / "samerun.toml").read_text()
    assert (stranger.folder / "sources-2/fixed/price.py").read_text() == "N = 6\n"
    ran = stranger.samerun("run", "--json").cells
    for name, cell in released.cells.items():
        assert (ran[name]["image"], ran[name]["tests"]) == (cell["image"], cell["tests"])


@pytest.mark.container
@pytest.mark.parametrize("name", [".GIT/config", "a/.git./hooks/x", "GIT~1/x", ".g\u200cit/x"])
def test_an_entry_that_git_could_take_for_its_own_is_refused(project, name):
    project.write(name, "")
    project.plan(
        'name = "demo"\npython = "3.11"', f'[checks.a]\ninputs = "{name}"\ncommand = ["true"]'
    )
    project.samerun("release")
    assert "cannot be unpacked safely" in project.samerun("unpack", BUNDLE, "x", status=1).err
    assert not list(project.folder.glob("x*")) and not list(project.folder.glob(".samerun-*"))


@pytest.mark.container
def test_two_releases_of_a_project_are_compared_by_their_tests(project):
    def release(output, outcomes, requirement):
        ways = {"p": "pass", "f": "assert 0", "s": "pytest.skip()"}
        tests = "".join(f"def test_{name}(): {ways[way]}\n" for name, way in outcomes.items())
        commit(project, {"test_a.py": f"import pytest\n{tests}", ".gitignore": "dist"})
        head = WITH_PYTEST.replace('"]\n', f'", "{requirement}"]\n')
        project.plan(head, HERE, "[checks.a]\npytest = []")
        project.samerun("lock")
        project.samerun("release", "--output", output, status=1)

    release("dist/1.zip", {"a": "p", "b": "f", "c": "p", "d": "p", "same": "p"}, "six==1.16.0")
    release("dist/2.zip", {"a": "f", "b": "p", "c": "s", "e": "p", "same": "p"}, "six==1.17.0")
    trust = ["--trust", public_key(project), "--markdown", "dist/compared.md"]
    said = project.samerun("compare", "dist/1.zip", "dist/2.zip", *trust, status=1).out
    assert said.replace("test_a.py::", "").splitlines()[1:8] == [
        "  1 newly failing: test_a",
        "  1 fixed: test_b",
        "  1 newly skipped: test_c",
        "  1 added: test_e",
        "  1 gone: test_d",
        "  packages: six 1.16.0 -> 1.17.0",
        "  sources: here: test_a.py changed",
    ]
    assert "Incomparable" in said and "layer" not in said
    assert "- 1 fixed: `test_a.py::test_b`" in (project.folder / "dist/compared.md").read_text()


@pytest.mark.container
def test_a_summary_is_added_to_githubs_page_and_is_no_input(project, tmp_path):
    commit(project, {"test_a.py": "def test_it(): assert '@me' == '```'"})
    project.plan(WITH_PYTEST, HERE, "[checks.a]\npytest = []")
    page = tmp_path / "page.md"
    page.write_text("Earlier text.\n")
    project.samerun("run", "--markdown", page, status=1, env={"GITHUB_STEP_SUMMARY": page})
    assert page.read_text().startswith("Earlier text.\n\n**0 of 1 cells as expected**")
    assert "````text\ntest_a.py:1: in test_it" in page.read_text()
    for _ in range(2):
        project.samerun("release", "--markdown", "summary.md", status=1)
    assert "`demo.zip` is signed by" in (project.folder / "summary.md").read_text()


@pytest.mark.container
def test_a_folder_that_git_would_take_for_a_repository_is_refused(project):
    write_files(project, dict.fromkeys(["HEAD", "config", "objects/a", "Refs/a"], ""), "lib")
    project.plan('name = "demo"\npython = "3.11"\n[checks.a]\ninputs = "lib"\ncommand = ["true"]')
    project.samerun("release")
    assert "lib/ looks like a Git" in project.samerun("unpack", BUNDLE, "x", status=1).err


@pytest.mark.container
@pytest.mark.long
def test_a_test_that_crashed_must_pass_and_not_skip(project, make_project, tmp_path):
    publish(shelf_for(project, tmp_path), "srshop", [GOOD, "import os\nprice = os.abort"])
    project.write("test_it.py", TEST)
    found = project.samerun("bisect", "test_it.py", "--package", "srshop", "--json").json
    checkout = make_project(tmp_path / "checkout")
    commit(checkout, {"pyproject.toml": BUILD, "README.md": ""})
    for text, status in (("import pytest\ndef price(): pytest.skip()", 1), (GOOD, 0)):
        checkout.write("srshop.py", text)
        project.samerun("rerun", found["bundle"], "--against", checkout.folder, status=status)


@pytest.mark.container
@pytest.mark.long
def test_holding_a_dependency_back_is_a_fix_and_changed_tests_are_named(project, tmp_path):
    publish(shelf := shelf_for(project, tmp_path), "srhelp", [GOOD])
    build = f"{BUILD}\ndependencies = ['srhelp']"
    files = {"srshop.py": "from srhelp import price", "test_it.py": TEST, ".gitignore": "dist"}
    commit(project, {"pyproject.toml": build, "README.md": ""} | files)
    project.plan(WITH_PYTEST, HERE, "[checks.a]\npytest = []")
    project.samerun("lock")
    commit(project)
    publish(shelf, "srhelp", [GOOD, BAD])
    project.samerun("lock", "--update")
    bundle = project.samerun("bisect", "--good", "HEAD", "--json").json["bundle"]
    project.samerun("rerun", bundle, "--against", ".", status=1)
    project.write("pyproject.toml", build.replace("'srhelp'", "'srhelp<2'"))
    project.write("test_it.py", f"{TEST}\n")
    said = project.samerun("rerun", bundle, "--against", ".").err
    assert "srhelp 1 for 2" in said and "differ from the bundle's: test_it.py" in said


@pytest.mark.container
@pytest.mark.long
def test_each_check_keeps_its_own_packages_against_a_checkout(project, tmp_path):
    publish(shelf_for(project, tmp_path), "srshop", [GOOD, BAD])
    commit(project, {"repro.py": SCRIPT, ".gitignore": "dist"})
    check = '[checks.{}]\nrequirements = "{}"\ncommand = ["python", "repro.py"]'
    declared = 'expect = [{ tests = "*", match = "is 6" }]'
    project.plan(
        HEAD, HERE, check.format("new", "srshop"), declared, check.format("old", "srshop<2")
    )
    project.samerun("release")
    assert "other packages" not in project.samerun("rerun", BUNDLE, "--against", ".", status=1).err


@pytest.mark.parametrize(
    "inputs",
    [{"d": ".", "out": "d/" * 41 + "../outside"}, {"a" * 300: b""}, {".gitmodules": "a"}],
    ids=["many hops", "long name", "link for Git"],
)
def test_a_crafted_entry_is_refused(project, key, inputs):
    simulated = Simulator(inputs={"test_hints.py": b"", **inputs})
    simulated.release(key, project.folder / "crafted.zip")
    done = project.samerun("unpack", "crafted.zip", "x", "--trust", key.public_path, status=1)
    assert "cannot be unpacked safely" in done.err and not list(project.folder.glob("[x.]*"))
