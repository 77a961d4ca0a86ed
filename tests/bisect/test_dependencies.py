"""`bisect --good` in a project whose own files have not changed."""

import pytest

from support.shelf import culprits, date, publish, unique
from support.small_projects import HEAD, commit, contents, public_key

CHECK = '[checks.uses]\ninputs = "uses.py"\ncommand = ["python", "uses.py"]\n'
NUMBERED = [f"N = {number}" for number in range(1, 7)]

pytestmark = pytest.mark.container


class Story:
    def __init__(self, project, index):
        self.project, self.index = project, index

    def publish(self, **packages):
        for name, releases in packages.items():
            publish(self.index.folder, name, releases)

    def begin(self, condition, requirements="abc", more=""):
        """Commit a green project, on the first release of each package."""
        imports = "".join(f"import {name}\n" for name in requirements)
        self.project.write("uses.py", unique(f"{imports}assert {condition}, 'broken'"))
        self.project.plan(HEAD, f"requirements = {list(requirements)}", more, CHECK)
        self.project.samerun("run")
        commit(self.project)

    def bisect(self, good="HEAD", status=0):
        self.project.samerun("lock", "--update")
        return self.project.samerun("bisect", "--good", good, "--json", status=status)


@pytest.fixture
def story(project, index):
    made = Story(project, index)
    made.publish(a=NUMBERED[:1], b=NUMBERED[:1], c=NUMBERED[:1])
    return made


def test_two_packages_are_guilty_together(story):
    story.begin("a.N < 3 or c.N < 5")
    story.publish(a=NUMBERED, b=NUMBERED, c=NUMBERED)
    project = story.project
    plan = (project.folder / "samerun.toml").read_bytes()
    done = story.bisect()
    assert sorted(culprits(done)) == [("a", "2", "3"), ("c", "4", "5")]
    verified = project.samerun(
        "verify", done.json["bundle"], "--trust", public_key(project), "--json"
    )
    assert {each["snapshot"] for each in verified.json["cells"]} == {"good-a", "good-c", "bad"}
    assert (project.folder / "samerun.toml").read_bytes() == plan
    assert b'"a==3", "c==5"' in contents(project.folder / done.json["bundle"])["samerun.toml"]
    project.samerun("run", "--plan", done.json["plan"])


def test_a_decrypted_check_is_not_quoted(story):
    story.begin("b.N < 4 or not 'hunter2'")
    project = story.project
    project.write(".gitattributes", "uses.py filter=crypt")
    project.git("-c", "filter.crypt.clean=base64", "add", "--renormalize", ".")
    story.publish(b=NUMBERED)
    project.samerun("lock", "--update")
    done = project.samerun("bisect", "--good", "HEAD", "--markdown", "issue.md", "--json")
    summary = (project.folder / "issue.md").read_text()
    assert "b 4 broke" in summary and "hunter2" not in summary and not done.json["plan"]


def test_the_good_commit_may_have_its_locks_beside_the_plan(story):
    story.begin("b.N < 4")
    story.project.git("mv", "samerun.lock/containers", "samerun.lock/snapshots", ".")
    commit(story.project)
    story.publish(b=NUMBERED)
    story.project.git("mv", "containers", "snapshots", "samerun.lock")
    done = story.bisect()
    assert culprits(done) == [("b", "3", "4")]
    assert "those of containers/" in done.err


@pytest.mark.long
def test_a_second_cause_that_fails_in_another_way_is_mentioned(story):
    story.begin("a.N < 3 and 1 / (c.N - 6)")
    story.publish(a=NUMBERED, c=NUMBERED)
    done = story.bisect()
    assert culprits(done) == [("a", "2", "3")] and "also fails" in done.json["notes"][0]


@pytest.mark.long
def test_only_sets_that_resolve_are_tried(story):
    story.publish(core=NUMBERED[:1], b=[("N = 1", "core==1")])
    story.begin("__import__('core').N < 4")
    twins = [(text, f"core=={number}") for number, text in enumerate(NUMBERED, 1)]
    story.publish(a=NUMBERED, core=NUMBERED, b=twins)
    done = story.bisect()
    assert culprits(done) == [("b", "3", "4")] and "core 3 to 4" in done.json["notes"][0]


@pytest.mark.long
def test_a_dependency_that_was_dropped_leads_to_the_release_that_dropped_it(story):
    story.publish(lent=[""], a=[("", "lent")])
    story.begin("__import__('lent')")
    story.publish(a=[("", "lent"), ("", "lent"), "", ""], b=NUMBERED)
    done = story.bisect()
    assert culprits(done) == [("a", "2", "3")] and "lent 1 removed" in done.json["notes"][0]


@pytest.mark.long
def test_a_date_and_another_tools_lock_serve_as_the_good_end(story):
    story.begin("b.N < 4")
    story.publish(a=NUMBERED, b=NUMBERED)
    story.index.uploaded = {
        file.name: f"2100-0{file.name.split('-')[1]}-01T00:00:00Z"
        for file in story.index.folder.iterdir()
    }
    assert culprits(story.bisect("2100-02-15")) == [("b", "3", "4")]
    story.project.git("rm", "-rf", "--cached", "samerun.lock")
    source = 'source = { registry = "https://example.org" }'
    story.project.write(
        "uv.lock", f'version = 1\n[[package]]\nname = "b"\nversion = "2"\n{source}\n'
    )
    story.project.git("add", "uv.lock")
    story.project.git("commit", "--message", "Lock with uv")
    done = story.bisect()
    assert culprits(done) == [("b", "3", "4")] and "of uv.lock at HEAD" in done.err


def test_of_two_changes_that_are_both_needed_the_later_is_the_culprit(story):
    story.begin("a.N < 2 or c.N < 3")
    story.publish(a=NUMBERED[:3], c=NUMBERED[:3])
    story.index.default_upload = "2100-01-01T00:00:00Z"
    date(story.index, a="2100-01-01 2100-06-01 2100-07-01", c="2100-01-01 2100-02-01 2100-03-01")
    done = story.bisect()
    assert culprits(done) == [("a", "1", "2")]
    assert done.json["also_needed"] == [{"name": "c", "good": "2", "bad": "3"}]


def test_a_change_of_python_is_found_down_to_its_patch_release(story):
    project = story.project
    project.write("uses.py", unique("import sys\nassert sys.version_info < (3, 11, 4)"))
    project.plan('name = "p"\npython = "3.11.3"', CHECK)
    project.samerun("run")
    commit(project)
    project.plan('name = "p"\npython = "3.11.5"', CHECK)
    done = story.bisect()
    assert culprits(done) == [("python", "3.11.3", "3.11.4")] and done.json["bundle"]


@pytest.mark.long
def test_a_release_that_does_not_resolve_leaves_a_range(story):
    story.begin("b.N < 3")
    story.publish(b=["N = 1", ("N = 2", "absent"), "N = 3"])
    done = story.bisect(status=3).json
    assert (done["ranges"], done["skipped"]) == ([{"name": "b", "good": "1", "bad": "3"}], ["b==2"])


@pytest.mark.long
def test_it_says_when_the_dependencies_are_not_the_cause(story):
    story.begin("True")
    assert "Every cell is as expected" in story.bisect(status=1).json["finding"]
    story.project.write("uses.py", "assert False")
    assert "the same packages" in story.bisect(status=1).json["finding"]
    story.publish(a=NUMBERED)
    assert "your own files" in story.bisect(status=1).json["notes"][0]
    assert "neither a commit" in story.bisect("yesterday", status=2).err
    assert "nor a date" in story.bisect("2020-13-01", status=2).err


@pytest.mark.long
def test_a_declared_failure_that_now_passes_and_a_failing_before(story):
    declared = 'expect = [{ tests = "*", match = "broken" }]'
    project, before = story.project, 'before = [["python", "-c", "import b; assert b.N < 4"]]'
    story.begin("True")
    story.publish(a=NUMBERED, b=NUMBERED)
    for condition, line, due in (("a.N > 2", declared, "a"), ("True", before, "b")):
        project.write("uses.py", unique(f"import a\nassert {condition}, 'broken'"))
        project.plan(HEAD, f"requirements = {list('abc')}", CHECK, line)
        done = story.bisect()
        assert culprits(done)[0][0] == due and done.json["bundle"]
    project.plan(HEAD, f"requirements = {list('abc')}", CHECK, 'outputs = "absent"')
    assert "did not write" in story.bisect(status=2).err
