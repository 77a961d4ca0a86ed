"""`bisect SCRIPT --package`, from the command line to the bundle."""

import shlex
import signal
import time
import tomllib
from pathlib import Path

import pytest

from support.shelf import BAD, GOOD, SCRIPT, TEST, culprits, publish, shelf_for, unique
from support.small_projects import commit, contents, public_key

OTHER = "raise RuntimeError('something else')"
STARRED = """import pytest, srshop
@pytest.mark.parametrize("sign", "*+")
def test_it(sign): assert sign == "+" or srshop.price() == 5
"""
LOGS = """import logging, sys, srshop
try: 1 / 0
except ZeroDivisionError: logging.exception("harmless")
sys.exit(srshop.TROUBLE)
"""
GROUP = "def price(): raise ExceptionGroup('tasks', [{}])"

pytestmark = pytest.mark.container


@pytest.fixture
def shelf(project, tmp_path):
    project.write("repro.py", unique(SCRIPT))
    return shelf_for(project, tmp_path)


def bisect(project, *arguments, script="repro.py", status=0):
    words = ["bisect", script, "--package", "SrShop", "--python", "3.11", "--json", *arguments]
    return project.samerun(*words, status=status)


def test_it_searches_back_and_ends_in_a_plan_a_bundle_and_a_summary(project, shelf):
    link = "Project-URL: Source, https://github.com/example/shop/tree/main\n"
    publish(shelf, "srshop", [OTHER, GOOD, GOOD, GOOD, *[BAD] * 7], metadata=link)
    commit(project, {".gitignore": "*"})
    project.write("bisect-srshop-5/mine.txt", "mine")
    done = bisect(project, "--markdown", "issue.md")
    assert culprits(done) == [("srshop", "4", "5")]
    assert "bad   srshop 11: it fails with AssertionError: the price is 6" in done.err
    assert "--git https://github.com/example/shop --good 4 --bad 5" in done.json["next_command"]
    assert [each.name for each in (project.folder / "bisect-srshop-5").iterdir()] == ["mine.txt"]
    assert done.json["plan"] == "bisect-srshop-5-2/samerun.toml"

    bundle = done.json["bundle"]
    assert project.samerun("verify", bundle, "--trust", public_key(project), "--json").json[
        "as_expected"
    ]
    plan = contents(project.folder / bundle)["samerun.toml"].decode()
    assert 'match = "AssertionError: the price is 6"' in plan
    summary = (project.folder / "issue.md").read_text()
    for part in ("srshop 5 broke it", SCRIPT, "the price is 6\n```", "| `bad` | ◆ 1 failed as"):
        assert part in summary
    assert str(project.folder) not in summary
    (command,) = (line for line in summary.splitlines() if line.endswith(".zip"))
    project.samerun("rerun", f"dist/{shlex.split(command)[2]}")

    project.write("issue.md", f"My own words.\n{summary}")
    assert "Choose another --markdown" in bisect(project, "--markdown", "issue.md", status=2).err


@pytest.mark.long
def test_a_fix_and_a_relapse(project, shelf):
    publish(shelf, "srshop", [GOOD, BAD, BAD, GOOD, GOOD, BAD, BAD, GOOD, GOOD])
    assert culprits(bisect(project, "--good", "5", "--bad", "2")) == [("srshop", "4", "3")]
    assert culprits(bisect(project)) == [("srshop", "8", "7")]
    done = bisect(project, "--bad", "7")
    assert culprits(done) == [("srshop", "5", "6")] and "--good 9 --bad 7" in done.json["notes"][1]
    assert project.samerun("run", "--plan", done.json["plan"]).status == 0


def test_skips_are_listed_and_a_range_blames_nothing(project, shelf):
    hangs, lacks = "import time; time.sleep(600)", (GOOD, "srabsent")
    publish(shelf, "srshop", [GOOD, OTHER, hangs, lacks, BAD])
    done = bisect(project, "--good", "1", "--timeout", "2", status=3).json
    assert (done["culprits"], done["bundle"]) == ([], None)
    assert done["ranges"] == [{"name": "srshop", "good": "1", "bad": "5"}]
    why = done["why_skipped"]
    assert sorted(done["skipped"]) == ["2", "3", "4"]
    assert "something else" in why["2"] and "srabsent" in why["4"]
    assert "hangs for 2 s, in srshop.py" in why["3"]
    assert not list(project.folder.glob("bisect-*"))


@pytest.mark.parametrize(
    ("releases", "arguments", "status", "said"),
    [
        ([GOOD, GOOD], ["--good", "1", "--bad", "2"], 1, "srshop 2, is not bad: it passes"),
        ([BAD, BAD], ["--good", "1"], 1, "srshop 1, is not good: it fails with AssertionError"),
        ([OTHER, BAD], ["--good", "1"], 1, "in another way"),
        ([BAD, BAD], [], 1, "None of the 2 releases that were tried is good"),
        ([GOOD, GOOD], [], 1, "none of the 1 before it"),
        ([(GOOD, "srabsent"), BAD], ["--good", "1"], 2, "No index has srabsent"),
        ([GOOD, BAD], ["--good", "7"], 2, "has no release 7"),
        ([GOOD, BAD], ["--with", "a b"], 2, "is not a requirement"),
        ([GOOD, BAD], ["--check", "a"], 2, "take no script"),
    ],
)
def test_ends_that_are_not_as_named(project, shelf, releases, arguments, status, said):
    publish(shelf, "srshop", releases)
    assert said in bisect(project, *arguments, status=status).text
    assert not list(project.folder.glob("bisect-*"))


def test_a_flaky_check_is_called_so(project, shelf):
    coin = "import os\ndef price(): return 5 + os.urandom(1)[0] % 2"
    publish(shelf, "srshop", [coin] * 3)
    done = bisect(project, "--good", "1", status=None)
    if done.status == 1:  # an end fell the wrong way eleven times, as in 1 search of 2,000
        done = bisect(project, "--good", "1", status=None)
    assert done.status == 3 and "flaky" in done.json["finding"] and not done.json["culprits"]
    assert "--flaky" in done.json["notes"][0]


@pytest.mark.parametrize(
    ("script", "text", "broken"),
    [
        ("repro.py", SCRIPT, "import ctypes; ctypes.string_at(0)"),
        ("repro.py", SCRIPT, "import srgone"),
        ("repro.py", "import srshop\nassert srshop.price() == 5", BAD),
        ("repro.py", "import srshop, sys\nsys.exit(srshop.price() - 5)", BAD),
        ("repro.py", TEST, BAD),
        ("tests/test_it.py::test_price", TEST, BAD),
        ("test_it.py", TEST, "from os import srgone"),
        ("test_it.py", STARRED, BAD),
        ("my é [1].py", f"\ufeff{SCRIPT}".replace("\n", "\r\n"), BAD),
    ],
    ids=[
        "crash",
        "import",
        "bare",
        "exit",
        "pytest",
        "id",
        "collection",
        "star",
        "windows",
    ],
)
@pytest.mark.long
def test_each_way_of_failing_is_declared(project, shelf, script, text, broken):
    publish(shelf, "srshop", [GOOD, broken])
    project.write(script.partition("::")[0], unique(text).encode())
    done = bisect(project, script=script)
    assert culprits(done) == [("srshop", "1", "2")] and done.json["bundle"], done.json["notes"]


@pytest.mark.long
def test_a_hang_is_recognised_soon_and_shown_with_its_stack(project, shelf):
    publish(shelf, "srshop", [GOOD, "import time\ndef price(): time.sleep(600)"])
    done = bisect(project, "--markdown", "issue.md")
    assert culprits(done) == [("srshop", "1", "2")] and "hangs with" in done.json["finding"]
    assert "in price" in (project.folder / "issue.md").read_text()
    plan = tomllib.loads((project.folder / done.json["plan"]).read_text())
    assert done.json["bundle"] and plan["checks"]["repro"]["timeout"] < 60


@pytest.mark.long
def test_a_slow_failure_is_not_taken_for_a_hang(project, shelf):
    slow = "import time\ntime.sleep(3.2)\n"
    publish(shelf, "srshop", [GOOD, slow + GOOD, slow + BAD])
    done = bisect(project, "--jobs", "22")
    assert "passes with srshop 2, and fails with srshop 3" in done.json["finding"]


def test_the_break_that_still_stands_is_named(project, shelf):
    publish(shelf, "srshop", [GOOD, *[BAD] * 3, GOOD, *[BAD] * 3])
    assert culprits(bisect(project, "--good", "1", "--jobs", "1")) == [("srshop", "5", "6")]


def test_a_release_that_only_lacks_an_api_makes_no_later_one_the_fix(project, shelf):
    publish(shelf, "srshop", ["def price(): pass", "def price(tax): return 5", "price = abs"])
    project.write("repro.py", unique("import srshop\nprint(srshop.price(7))"))
    done = bisect(project, status=1).json
    assert not done["culprits"] and "something else with srshop 2" in done["notes"][0]
    assert "only lacks" in bisect(project, "--bad", "1", status=1).json["finding"]


def test_an_end_that_is_not_bad_shows_its_output_and_what_to_try(project, shelf):
    publish(shelf, "srshop", [GOOD, f"import warnings\nwarnings.warn('going away')\n{GOOD}"])
    said = bisect(project, "--good", "1", status=1).err
    assert "UserWarning: going away" in said and 'simplefilter("error")' in said


def test_only_the_package_that_was_added_is_blamed(project, shelf):
    publish(shelf, "srleaf", [""])
    publish(shelf, "srtop", [("", "srleaf")])
    code = "from importlib.util import find_spec\ndef price(): return 5 + bool(find_spec('srtop'))"
    publish(shelf, "srshop", [code, (code, "srtop")])
    done = bisect(project).json
    assert done["through"] == [{"name": "srtop", "good": None, "bad": "1"}] and not done["notes"]


def test_the_scripts_metadata_inputs_and_conftest_count(project, shelf):
    publish(shelf, "srshop", [GOOD, BAD])
    publish(shelf, "srhelp", ["N = 5", "N = 0"])
    head = (
        '# /// script\n# requires-python = "==3.12.*"\n# dependencies = ["srhelp<2", "srshop==2"]'
    )
    test = "import srhelp, srshop\ndef test_it(n): assert srshop.price() == srhelp.N == n"
    project.write("tests/test_it.py", unique(f"{head}\n# ///\n{test}"))
    fixture = "import pytest\n@pytest.fixture\ndef n(): return int(open('data/n').read())"
    project.write("tests/conftest.py", fixture)
    project.write("data/n", "5")
    done = project.samerun(
        "bisect", "tests/test_it.py", "--package", "srshop", "--input", "data", "--json"
    )
    assert "cells/repro/bad/3.12-linux-64/log.txt" in contents(project.folder / done.json["bundle"])
    project.write("tests/test_it.py", f"{head}\n{test}")
    assert "does not end with" in bisect(project, script="tests/test_it.py", status=2).err


@pytest.mark.long
def test_other_packages_stay_constant_and_one_that_made_the_difference_is_named(project, shelf):
    uses = "from srhelp import price"
    publish(shelf, "srhelp", [GOOD, GOOD, BAD, BAD])
    publish(shelf, "srother", ["", ""])
    publish(shelf, "srshop", [(uses, "srhelp<2", "srother"), (uses, "srhelp", "srother<2")])
    done = bisect(project)
    assert done.json["through"] == [{"name": "srhelp", "good": "2", "bad": "3"}]
    assert "A dependency made the difference: srhelp 2 to 3" in done.json["finding"]
    lock = contents(project.folder / done.json["bundle"])["containers/bisect-srshop-2.lock.json"]
    assert b"srother-1-" in lock and b"srother-2-" not in lock

    publish(shelf, "srshop", [(GOOD, "srhelp<2"), (BAD, "srhelp")])
    done = bisect(project).json
    assert not done["through"] and "swapping them changes nothing" in done["notes"][0]


@pytest.mark.long
def test_it_goes_on_after_ctrl_c_without_repeating_a_run(project, shelf):
    # A run that is repeated prints another number, and the traceback that is shown has that.
    slow = "import os, time\ntime.sleep(1)\ndef price(): return 5"
    marked = "import os\ndef price(): print(os.urandom(8).hex(), flush=True); return 6"
    publish(shelf, "srshop", [slow, slow, marked])
    words = ["bisect", "repro.py", "--package", "srshop", "--python", "3.11", "--good", "1"]
    cache, started = project.environment["SAMERUN_CACHE"], time.time() - 1
    with project.start(*words) as process:
        while "good  srshop 1" not in process.stderr.readline():
            assert process.poll() is None
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate()[1] and process.returncode == 130
    small = (each for each in Path(cache, "blobs").iterdir() if each.stat().st_size < 10_000)
    before = b"".join(each.read_bytes() for each in small if each.stat().st_mtime >= started)
    done = project.samerun(*words)
    mark = done.out.strip().partition("\n")[0]
    assert len(mark) == 16 and mark.encode() in before


@pytest.mark.parametrize("text", [SCRIPT, TEST], ids=["script", "pytest"])
@pytest.mark.long
def test_one_assertion_is_one_way_of_failing_whatever_value_it_shows(project, shelf, text):
    publish(shelf, "srshop", [GOOD, BAD.replace("6", "7"), BAD])
    project.write("repro.py", unique(text))
    done = bisect(project)
    assert culprits(done) == [("srshop", "1", "2")] and done.json["bundle"]


@pytest.mark.parametrize(
    ("text", "releases"),
    [
        (SCRIPT, [GOOD, GROUP.format("KeyError('other')"), GROUP.format("KeyError('sought')")]),
        (TEST, [GOOD, GROUP.format("KeyError('other')"), GROUP.format("KeyError('sought')")]),
        (LOGS, ["TROUBLE = 0", "TROUBLE = 'other'", "TROUBLE = 'sought'"]),
        (SCRIPT, [GOOD, *(f"raise OSError('1 error:\\n{e}')" for e in ("other", "sought"))]),
    ],
    ids=["group", "group in pytest", "logged", "second line"],
)
@pytest.mark.long
def test_failures_that_only_start_alike_are_told_apart(project, shelf, text, releases):
    publish(shelf, "srshop", releases)
    project.write("repro.py", unique(text))
    assert bisect(project, "--good", "1", status=3).json["skipped"] == ["2"]
    publish(shelf, "srshop", [releases[0], releases[0], releases[2]])
    plan = contents(project.folder / bisect(project, "--good", "1").json["bundle"])["samerun.toml"]
    assert b"sought" in plan


def test_a_mistyped_test_is_not_searched_for(project, shelf):
    publish(shelf, "srshop", [GOOD, BAD])
    project.write("test_it.py", TEST)
    done = bisect(project, script="test_it.py::test_prize", status=1)
    assert "pytest finds no test_it.py::test_prize" in done.err and "srshop 1" not in done.err


def test_a_secret_enters_neither_the_bundle_nor_the_summary(project, shelf):
    publish(shelf, "srshop", [GOOD, BAD])
    url = "postgres://bob:Xk29vLq7pz@db.internal.acme.io/x"
    project.write("repro.py", unique(f"import srshop\nassert srshop.price() == 5, {url!r}"))
    done = bisect(project, "--markdown", "issue.md").json
    assert done["culprits"] and not done["bundle"] and "holds a password" in done["notes"][0]
    summary = (project.folder / "issue.md").read_text()
    assert "Xk29" not in summary and "srshop 2 broke it" in summary and "left out" in summary


def test_a_decrypted_script_is_searched_but_not_published(project, shelf):
    publish(shelf, "srshop", [GOOD, BAD])
    project.write(".gitattributes", "repro.py filter=crypt")
    project.write("repro.py", unique("import srshop\nassert srshop.price() == 5  # hunter2"))
    project.git("init")
    project.git("-c", "filter.crypt.clean=base64", "add", ".")
    done = bisect(project, "--markdown", "issue.md").json
    assert done["culprits"] and not done["bundle"] and not done["plan"]
    assert "repro.py: it has the filter crypt" in done["notes"][0]
    assert "hunter2" not in (project.folder / "issue.md").read_text()


def test_the_search_starts_at_the_newest_release_that_can_be_installed(project, shelf):
    publish(shelf, "srshop", [BAD] * 6, metadata="Requires-Python: >=3.99\n")
    publish(shelf, "srshop", [GOOD, BAD])
    done = bisect(project)
    assert culprits(done) == [("srshop", "1", "2")] and done.json["skipped"] == [*"6543"]
    said = bisect(project, "--with", "srabsent", status=2).err
    assert "No index has srabsent" in said
