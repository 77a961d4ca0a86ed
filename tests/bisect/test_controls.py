"""A release is blamed only if nothing that came later is the cause."""

import tomllib

import pytest

from support.shelf import BAD, GOOD, SCRIPT, culprits, date, publish, unique

USES = ("from srhelp import price", "srhelp")
OWN = (GOOD, "srhelp")
NEEDS_OLD_PYTHON = "import sys\ndef price(): return 5 + (sys.version_info >= (3, 11, 4))"

pytestmark = pytest.mark.container


@pytest.fixture(autouse=True)
def script(project):
    project.write("repro.py", unique(SCRIPT))


def bisect(project, *arguments, python="3.11", status=0):
    words = ["bisect", "repro.py", "--python", python, "--json", *arguments]
    return project.samerun(*words, status=status)


def plan_of(project, done):
    return tomllib.loads((project.folder / done.json["plan"]).read_text())


def test_a_dependency_that_changed_later_is_the_culprit(project, index):
    publish(index.folder, "srhelp", [GOOD, BAD, BAD])
    publish(index.folder, "srshop", [OWN, USES, USES])
    date(
        index, srshop="2100-01-01 2100-02-01 2100-03-01", srhelp="2100-01-01 2100-04-01 2100-05-01"
    )
    done = bisect(project, "--package", "srshop")
    assert culprits(done) == [("srhelp", "1", "2")]
    assert done.json["also_needed"] == [{"name": "srshop", "good": "1", "bad": "2"}]
    assert plan_of(project, done)["snapshots"].keys() == {"good", "good-srshop", "bad"}
    assert "together with another change: srshop 1 to 2" in plan_of(project, done)["claim"]

    # The user knows that release 2 has worked, although it does not today.
    assert culprits(bisect(project, "--package", "srshop", "--good", "2")) == culprits(done)
    publish(index.folder, "srhelp", [GOOD, BAD, BAD, GOOD])
    date(index, srhelp="2100-01-01 2100-04-01 2100-05-01 2100-06-01")
    project.samerun("rerun", done.json["bundle"], "--against", "srhelp==4")


def test_a_release_with_a_fault_of_its_own_is_not_the_other_change(project, index):
    publish(index.folder, "srhelp", [GOOD, BAD])
    publish(index.folder, "srshop", [OWN, BAD, USES])
    date(index, srshop="2100-01-01 2100-02-01 2100-03-01", srhelp="2100-01-01 2100-04-01")
    done = bisect(project, "--package", "srshop")
    assert culprits(done) == [("srhelp", "1", "2")]
    assert done.json["also_needed"] == [{"name": "srshop", "good": "1", "bad": "3"}]


def test_a_later_workaround_is_not_all_that_is_found(project, index):
    publish(index.folder, "srhelp", [GOOD, BAD])
    publish(index.folder, "srshop", [USES, OWN])
    date(index, srshop="2100-01-01 2100-03-01", srhelp="2100-01-01 2100-02-01")
    done = bisect(project, "--package", "srshop")
    assert culprits(done) == [("srhelp", "1", "2")] and "good again with srshop 2" in done.err


def test_a_release_that_came_after_the_dependency_is_blamed_with_its_control(project, index):
    publish(index.folder, "srhelp", [GOOD, BAD, BAD])
    publish(index.folder, "srshop", [OWN, USES])
    date(index, srshop="2100-01-01 2100-03-01", srhelp="2100-01-01 2100-02-01 2100-04-01")
    done = bisect(project, "--package", "srshop")
    assert culprits(done) == [("srshop", "1", "2")] and not done.json["caveats"]
    assert done.json["controls"] == ["srshop 2 with the packages of 2100-03-01"]
    assert plan_of(project, done)["snapshots"]["control"]["requirements"] == ["srhelp==2"]
    cells = project.samerun("rerun", done.json["bundle"], "--json").json["cells"]
    assert len(cells) == 3


def test_a_control_that_cannot_be_had_is_named_in_the_claim(project, index):
    publish(index.folder, "srhelp", ["raise OSError('broken')", GOOD])
    publish(index.folder, "srshop", [OWN, (f"import srhelp\n{BAD}", "srhelp")])
    date(index, srshop="2100-01-01 2100-02-01", srhelp="2100-01-01 2100-03-01")
    done = bisect(project, "--package", "srshop")
    (caveat,) = done.json["caveats"]
    assert "control is missing" in caveat and "OSError: broken" in caveat
    assert caveat in plan_of(project, done)["claim"]


@pytest.mark.long
def test_a_patch_release_of_python_is_a_suspect(project, index):
    publish(index.folder, "srshop", [GOOD, NEEDS_OLD_PYTHON])
    date(index, srshop="2023-04-20 2023-05-01")
    done = bisect(project, "--package", "srshop", python="3.11.5")
    assert culprits(done) == [("python", "3.11.3", "3.11.4")]
    project.samerun("rerun", done.json["bundle"])


def test_without_dates_the_dependencies_are_stepped_back(project, index):
    publish(index.folder, "srhelp", [GOOD, BAD, BAD])
    publish(index.folder, "srshop", [OWN, USES])
    done = bisect(project, "--package", "srshop")
    assert culprits(done) == [("srhelp", "1", "2")] and "No dates" in done.json["caveats"][0]


def test_all_of_a_scripts_packages_are_searched(project, index):
    publish(index.folder, "srhelp", [GOOD, GOOD, BAD])
    publish(index.folder, "srshop", [USES, USES])
    project.write("old.txt", "srshop==1\nsrhelp==1\n")
    project.write("new.txt", "srshop\n")
    for ends in (["--good", "old.txt", "--bad", "new.txt"], ["--good", "old.txt"]):
        assert culprits(bisect(project, *ends)) == [("srhelp", "2", "3")]
    since = ["--requirements", "new.txt", "--good", "2100-01-15"]
    assert "does not say when" in bisect(project, *since, status=2).err
    date(index, srshop="2100-01-01 2100-04-01", srhelp="2100-01-01 2100-02-01 2100-03-01")
    done = bisect(project, *since)
    assert culprits(done) == [("srhelp", "2", "3")] and done.json["bundle"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ([], "or --good to search all its packages"),
        (["--good", "1.2"], "For a version, add --package"),
        (["--good", "2026-01-01", "--bad", "3"], "--bad 3 is not a file"),
        (["--package", "a", "--project", "b"], "need --git"),
        (["--package", "a", "--match", "("], "not a regular expression"),
        (["--package", "a", "--by", "time", "--flaky"], "do not go with --by time"),
    ],
)
def test_options_that_do_not_fit_are_explained(project, index, arguments, said):
    assert said in bisect(project, *arguments, status=2).err
