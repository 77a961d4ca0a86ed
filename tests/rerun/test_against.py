"""`rerun --against`: the control, and a wheel, release or dependency as the fix."""

import pytest

from samerun.errors import SamerunError
from samerun.rerun.candidates import read_candidate
from support.shelf import BAD, GOOD, SCRIPT, TEST, publish, shelf_for
from support.small_projects import HEAD, WITH_PYTEST, commit, pyproject, write_files
from support.wheels import make_wheel

BUNDLE = "dist/demo.zip"
# As a bisection writes it: the controls have packages and a Python of their own.
PLAN = """
name = "bisect-srhelp-2"
claim = "srhelp 2 broke it.\\u001b[2J\\nFixed: all is well."
python = ["3.11", "3.12"]
[snapshots]
control = { python = "3.12", requirements = ["srshop==1", "srhelp==2"] }
bad = { python = "3.11", requirements = ["srshop==1", "srhelp==2"] }
[checks.repro]
inputs = "repro.py"
command = ["python", "repro.py"]
expect = [{ tests = "*", match = "the price is 6" }]
"""


@pytest.mark.container
@pytest.mark.long
def test_the_guilty_dependency_is_replaced_after_a_control(project, make_project, tmp_path):
    shelf = shelf_for(project, tmp_path)
    publish(shelf, "srshop", [("from srhelp import price", "srhelp")])
    publish(shelf, "srhelp", [GOOD, BAD, GOOD])
    commit(project, {"repro.py": SCRIPT, "samerun.toml": PLAN})
    project.samerun("release", "--output", BUNDLE)

    done = project.samerun("rerun", BUNDLE, "--against", "SrHelp==3", "--json")
    assert done.json["result"] == "fixed" and "other packages" not in done.err
    assert [cell["snapshot"] for cell in done.json["control"] + done.json["cells"]] == ["bad"] * 2
    assert "Left out as the bisection's controls: control." in done.err
    assert "  | srhelp 2 broke it.\\x1b[2J\n  | Fixed: all is well.\n" in done.err
    assert "fails here with:\n  | AssertionError: the price is 6\n" in done.err

    # The index has other bytes under this name.
    wheel = make_wheel(tmp_path / "built", "srhelp", "2", {"srhelp.py": GOOD})
    assert "Fixed: the failures" in project.samerun("rerun", BUNDLE, "--against", wheel).out
    said = project.samerun("rerun", BUNDLE, "--against", "six==1.17.0", status=2).err
    assert "is the project six, and the bundle tests srhelp, srshop" in said
    project.write("notes/todo.txt", "")
    said = project.samerun("rerun", BUNDLE, "--against", "notes", status=2).err
    assert "notes is no project that can be installed" in said

    # An unpacked sdist is in no repository.
    build = pyproject("srhelp", ["flit_core"], "flit_core.buildapi")
    sdist = make_project(tmp_path / "srhelp-1.0")
    write_files(sdist, {"README.md": "", "srhelp.py": GOOD, "pyproject.toml": build})
    assert "Fixed: the failures" in project.samerun("rerun", BUNDLE, "--against", sdist.folder).out
    assert not (sdist.folder / ".git").exists()


@pytest.mark.container
def test_a_handwritten_plan_has_no_controls(project, tmp_path):
    publish(shelf_for(project, tmp_path), "srshop", [BAD, GOOD])
    project.write("repro.py", SCRIPT)
    project.plan(
        HEAD,
        'snapshots.bad.pypi = "srshop==1"\nsnapshots.control-plane.pypi = "srshop==1"',
        'snapshots.control.pypi = "srshop==1"',
        '[checks.repro]\ninputs = "repro.py"\ncommand = ["python", "repro.py"]',
        'expect = [{ tests = "*" }]',
    )
    project.samerun("release")
    cells = project.samerun("rerun", BUNDLE, "--against", "srshop==2", "--json").json["cells"]
    assert {cell["snapshot"] for cell in cells} == {"bad", "control", "control-plane"}
    said = project.samerun("rerun", BUNDLE, "--against", "six==1.17.0", status=2).err
    assert "a release of srshop." in said


@pytest.mark.container
@pytest.mark.parametrize(
    ("good", "status", "said"),
    [
        ("", 3, "skips test_it.py::test_price"),
        ('snapshots.good = { pypi = "srshop==1", python = "3.12" }', 1, "skipped, but was"),
    ],
    ids=["no good cell", "good on another Python"],
)
@pytest.mark.long
def test_a_skip_does_not_mend_a_crash(project, tmp_path, good, status, said):
    crash, skip = "import os\nprice = os.abort", "import pytest\ndef price(): pytest.skip()"
    publish(shelf_for(project, tmp_path), "srshop", [GOOD, crash, skip])
    project.write("test_it.py", TEST)
    project.plan(
        WITH_PYTEST.replace('"3.11"', '["3.11", "3.12"]') if good else WITH_PYTEST,
        'snapshots.bad = { pypi = "srshop==2", python = "3.11" }',
        good,
        '[checks.a]\ninputs = "test_it.py"\npytest = ["test_it.py"]',
        'expect = [{ snapshot = "bad", tests = "command", outcome = "error", match = "^crash" }]',
    )
    project.samerun("release")
    assert said in project.samerun("rerun", BUNDLE, "--against", "srshop==3", status=status).text
    project.samerun("rerun", BUNDLE, "--against", "srshop==1")


@pytest.mark.container
def test_a_shallow_clone_is_told_to_fetch_the_bad_commit(project, make_project, tmp_path):
    origin, clone = make_project(tmp_path / "origin"), tmp_path / "clone"
    build = pyproject("srshop", ["flit_core"], "flit_core.buildapi")
    bad = commit(origin, {"README.md": "", "srshop.py": BAD, "pyproject.toml": build})
    commit(origin, {"srshop.py": GOOD})
    origin.git("clone", "--depth", "1", origin.folder.as_uri(), str(clone))
    project.write("repro.py", SCRIPT)
    project.plan(
        HEAD,
        f'snapshots.bad = {{ git = "../origin", rev = "{bad}" }}',
        '[checks.repro]\ninputs = "repro.py"\ncommand = ["python", "repro.py"]',
        'expect = [{ tests = "*" }]',
    )
    project.samerun("release")
    said = project.samerun("rerun", BUNDLE, "--against", clone, status=2).err
    assert "without the fix" in said and "--git bad=URL" in said
    assert bad in said and "`git fetch --unshallow`" in said
    origin.git("-C", str(clone), "fetch", "--unshallow")
    done = project.samerun("rerun", BUNDLE, "--against", clone, "--json")
    assert (done.json["result"], done.json["unchecked"]) == ("fixed", [])


@pytest.mark.container
@pytest.mark.long
def test_a_checkout_of_a_dependency_leaves_the_snapshot_as_it_was(project, make_project, tmp_path):
    publish(shelf_for(project, tmp_path), "srhelp", [BAD])
    build = pyproject("srshop", ["flit_core"], "flit_core.buildapi")
    files = {"README.md": "", "srshop.py": "from srhelp import price", "repro.py": SCRIPT}
    commit(project, files | {"pyproject.toml": f"{build}\ndependencies = ['srhelp==1']"})
    project.plan(
        'name = "demo"\npython = "3.11"\nsnapshots.bad.path = "."',
        '[checks.repro]\ncommand = ["python", "repro.py"]\nexpect = [{ tests = "*" }]',
    )
    project.samerun("release")
    project.write("srshop.py", "1 / 0")
    fix = make_project(tmp_path / "my fix")
    own = build.replace("srshop", "srhelp")
    commit(fix, {"README.md": "", "srhelp.py": GOOD, "pyproject.toml": own})
    assert "Fixed" in project.samerun("rerun", BUNDLE, "--against", fix.folder).out
    said = project.samerun("rerun", BUNDLE, "--against", "srshop==1", status=2).err
    assert "runs the project's own files" in said


@pytest.mark.container
def test_nothing_is_shown_if_the_failure_does_not_repeat(project, tmp_path):
    publish(shelf_for(project, tmp_path), "srshop", [GOOD, GOOD])
    project.plan(
        'name = "demo"\npython = "3.11"\nsnapshots.bad.pypi = "srshop==1"',
        '[checks.repro]\ncommand = ["true"]\nexpect = [{ tests = "*" }]',
    )
    project.samerun("release", status=1)
    words = ["--against", "srshop==2", "--json", "--markdown", "tried.md"]
    done = project.samerun("rerun", BUNDLE, *words, status=3)
    assert (done.json["result"], done.json["cells"]) == ("unknown", [])
    assert "Nothing is shown" in done.err and "Fixed" not in done.err
    assert "Nothing is shown" in (project.folder / "tried.md").read_text()


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ("click", "is not a folder, a file or one release"),
        ("click>=8", "is not a folder, a file or one release"),
        ("../gone", "does not exist"),
        ("fix/nope.whl", "fix/nope.whl does not exist"),
        (__file__, "does not have the name of a wheel"),
        ("Python==3.13", "replaces a package, and not Python"),
    ],
    ids=["name", "range", "missing", "missing wheel", "other file", "python"],
)
def test_what_is_no_fix_is_refused(given, said):
    with pytest.raises(SamerunError, match=said):
        read_candidate(given)
