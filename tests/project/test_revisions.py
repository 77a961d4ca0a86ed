"""The version and commit that a bundle gives for a `path` snapshot."""

import base64
import json
import shutil

import pytest

from samerun.project.files import ProjectFiles
from samerun.project.plan import Project
from support.small_projects import (
    ANY_CHECK,
    HEAD,
    HERE,
    bundle_of,
    commit,
    contents,
    digests,
    public_key,
    pyproject,
    rerun,
)

FILES = {"pkg/a.py": "a = 1\n", "pkg/notes.txt": "", "other.py": "", ".gitignore": "*.log\n"}
SNAPSHOT = '[snapshots.here]\npath = "pkg"\nexclude = ["notes.txt"]\n'


def revision(project, tmp_path):
    (tmp_path / "scratch").mkdir(exist_ok=True)
    files = ProjectFiles(Project(project.folder / "samerun.toml"), tmp_path / "scratch")
    return files.snapshot_revision("here").data()


def test_a_note_names_an_edit_that_git_does_not_show(project, tmp_path):
    project.plan(HEAD, SNAPSHOT, ANY_CHECK)
    commit(project, FILES | {"pkg/b.py": "b = 1\n"})
    converted_by_git(project)
    project.git("update-index", "--assume-unchanged", "pkg/b.py")
    project.write("pkg/b.py", b"b = 1\r\n")
    project.write(".git/info/attributes", "b.py -text\n")
    notes = []
    files = ProjectFiles(Project(project.folder / "samerun.toml"), tmp_path)
    assert files.snapshot_revision("here", note=notes.append).edited
    assert notes == ["The snapshot 'here' has uncommitted edits, as in b.py. The bundle says so."]


def hidden_edit(project):
    project.git("update-index", "--assume-unchanged", "pkg/a.py")
    project.write("pkg/a.py", "a = 2\n")


def converted_by_git(project):
    project.git("config", "core.autocrlf", "true")
    project.write("pkg/a.py", b"a = 1\r\n")


def stripped_by_a_filter(project):
    project.git("config", "filter.strip.clean", "grep -v DEBUG")
    project.write(".git/info/attributes", "a.py filter=strip\n")
    project.write("pkg/a.py", "a = 1\na = 2  # DEBUG\n")


CHANGES = {
    "filtered": (True, stripped_by_a_filter),
    "none": (False, lambda project: None),
    "saved again": (False, lambda project: project.write("pkg/a.py", "a = 1\n")),
    "line ends": (False, converted_by_git),
    "ignored": (False, lambda project: project.write("pkg/a.log", "")),
    "excluded": (False, lambda project: project.write("pkg/notes.txt", "new")),
    "outside": (False, lambda project: project.write("other.py", "new")),
    "edited": (True, lambda project: project.write("pkg/a.py", "a = 2\n")),
    "hidden": (True, hidden_edit),
    "untracked": (True, lambda project: project.write("pkg/b.py", "")),
    "staged": (True, lambda project: (project.write("pkg/b.py", ""), project.git("add", "."))),
    "deleted": (True, lambda project: project.git("rm", "pkg/sub/é c.py")),
    "executable": (True, lambda project: (project.folder / "pkg/a.py").chmod(0o755)),
}


@pytest.mark.parametrize("name", CHANGES)
def test_edited_means_that_the_snapshots_files_are_not_the_commits(name, project, tmp_path):
    project.plan(HEAD, SNAPSHOT, ANY_CHECK)
    head = commit(project, FILES | {"pkg/sub/é c.py": ""})
    edited, change = CHANGES[name]
    change(project)
    index = (project.folder / ".git/index").read_bytes()
    assert revision(project, tmp_path) == {"commit": head, "edited": edited}
    assert (project.folder / ".git/index").read_bytes() == index


def test_an_edit_in_a_submodule(project, make_project, tmp_path):
    commit(library := make_project(tmp_path / "library"), {"b.py": "", "notes.txt": ""})
    project.plan(HEAD, HERE, 'include = ["vendor/*.py"]', ANY_CHECK)
    commit(project, FILES)
    project.git("-c", "protocol.file.allow=always", "submodule", "add", library.folder, "vendor")
    commit(project)
    assert revision(project, tmp_path)["edited"] is False
    project.write("vendor/notes.txt", "not included")
    assert revision(project, tmp_path)["edited"] is False
    project.git("-C", "vendor", "update-index", "--assume-unchanged", "b.py")
    project.write("vendor/b.py", "new")
    assert revision(project, tmp_path)["edited"] is True
    project.plan(HEAD, HERE, ANY_CHECK)
    shutil.rmtree(project.folder / "vendor")
    assert revision(project, tmp_path)["edited"] is True


def test_it_is_the_copy_that_counts_and_not_the_files_of_a_moment_later(project, tmp_path):
    project.plan(HEAD, SNAPSHOT, ANY_CHECK)
    (project.folder / "pkg").mkdir()
    (project.folder / "pkg/link").symlink_to("a.py")
    commit(project, FILES)
    assert revision(project, tmp_path)["edited"] is False
    project.write("pkg/a.py", "a = 2\n")
    files = ProjectFiles(Project(project.folder / "samerun.toml"), tmp_path / "scratch")
    files.snapshot_tree("here")
    project.git("stash")
    assert files.snapshot_revision("here").edited


def test_outside_git_and_before_the_first_commit(project, tmp_path):
    project.plan(HEAD, HERE, 'include = ["a.py"]', ANY_CHECK)
    project.write("a.py", "")
    assert revision(project, tmp_path) == {}
    project.git("init")
    assert revision(project, tmp_path) == {}


@pytest.mark.container
def test_a_bundle_names_them_and_no_identity_does(project, make_project, tmp_path):
    def released():
        cells = digests(project.samerun("release", "--json"))
        verify = ["verify", bundle_of(project), "--trust", public_key(project)]
        files = contents(bundle_of(project))
        (envelope,) = (data for path, data in files.items() if "/wheel-snapshots" in path)
        statement = json.loads(base64.b64decode(json.loads(envelope)["payload"]))
        said = [
            project.samerun(*verify).out,
            *(files[e].decode() for e in ("report.html", "README.md")),
        ]
        return cells, said, statement["predicate"]["buildDefinition"]

    project.plan(HEAD, HERE, ANY_CHECK)
    metadata = pyproject("demo", ["flit_core"], "flit_core.buildapi", 'version = "1.2rc1"')
    first = commit(project, {"pyproject.toml": metadata, "README.md": "", "demo.py": ""})
    cells, said, provenance = released()
    words = f"version 1.2rc1, commit {first}, with no uncommitted edits"
    assert all(words in each for each in said)
    assert {"name": "commit", "digest": {"gitCommit": first}} in provenance["resolvedDependencies"]

    project.git("commit", "--allow-empty", "--message", "Change nothing")
    second = project.git("rev-parse", "HEAD").strip()
    again, said, _ = released()
    assert again == cells and all(second in each for each in said)

    project.write("demo.py", "edited = True\n")
    _, said, provenance = released()
    assert all(f"commit {second}, with uncommitted edits" in each for each in said)
    state = {"version": "1.2rc1", "commit": second, "edited": True}
    assert provenance["externalParameters"].items() >= state.items()
    assert "gitCommit" not in json.dumps(provenance)

    stranger = make_project(tmp_path / "stranger")
    ours = rerun(stranger, project, "--json").json["bundle"]
    verified = stranger.samerun("verify", ours, "--trust", public_key(stranger), "--json").json
    assert (verified["snapshots"], verified["compared"]) == ({"here": state}, "same")
