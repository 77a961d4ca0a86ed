"""Reading where a project takes its packages from. No container is started."""

import subprocess
from pathlib import Path

import pytest
from hypothesis import given, strategies as st
from pip._internal.req.constructors import install_req_from_line
from pip._internal.vcs.git import Git

from samerun.errors import SamerunError
from samerun.image.target import Target
from samerun.project.asked import LineReader
from samerun.project.files import ProjectFiles
from samerun.project.local_projects import LocalProjects
from samerun.project.places import place_at
from samerun.project.plan import Project
from samerun.project.tool_sources import places_of_part
from support.small_projects import ANY_CHECK, commit, write_files
from support.workspaces import HEAD, HERE, application, package

TARGET = Target("3.11", "linux-64", "3.11.9")
COMMIT = "a" * 40


def references(project, head="", snapshot=""):
    plan = project.plan(HEAD + head, HERE + snapshot, ANY_CHECK)
    return ProjectFiles(Project(plan), project.folder).references("here")


def place(project, name, **plan):
    found = references(project, **plan)
    return found.place(found.asked(None), name, TARGET)


@given(
    st.sampled_from(["https://h", "https://u:p@h:8", "ssh://git@h", "file://"]),
    st.sampled_from(["", "@main", "@v1.0", "@feature/x", "@refs/pull/1/head"]),
    st.sampled_from(["", "#egg=a", "#subdirectory=x/y", "#egg=a&subdirectory=x"]),
)
def test_a_git_url_is_split_as_pip_splits_it(site, rev, fragment):
    url = f"git+{site}/group/a.git{rev}{fragment}"
    ours, link = place_at(url, Path(), Path()), install_req_from_line(f"a @ {url}").link
    address, pips_rev, _ = Git.get_url_rev_and_auth(url)
    assert (ours.address, ours.rev) == (address, pips_rev or "")
    assert ours.subdirectory == (link.subdirectory_fragment or "")


@pytest.mark.parametrize(
    "line",
    [
        "-e ./my libs/a[x]",
        "--editable=file:my%20libs/a#egg=a[x]",
        './my libs/a[x] ; os_name == "posix"',
        "a[x] @ file:///${PROJECT_ROOT}/my%20libs/a",
        "-e a[x] @ file:///${PROJECT_ROOT}/my%20libs/a",
        "A[x]@{root:uri}/my%20libs/a",
    ],
)
def test_each_spelling_of_a_local_path(tmp_path, line):
    asked = LineReader(tmp_path, lambda folder: folder.name).read([line], tmp_path, "key")
    (requirement,), ((name, found),) = asked.requirements, asked.places
    assert (name, requirement.extras) == ("a", {"x"})
    assert (found.kind, found.address) == ("folder", str(tmp_path / "my libs/a"))


def test_a_requirements_file_as_people_save_it(project):
    project.write("base.txt", "\ufeffSix==1.16.0 \\\r\n  --hash=sha256:ab  # why\r\n-e .[Test]\r\n")
    project.write("limits.txt", "low<2\n")
    project.write("deps/all.txt", "--find-links=https://h/six/\n-r ../base.txt\n-c../limits.txt\n")
    asked = references(project, 'requirement_files = "deps/all.txt"').asked(None)
    assert ([*map(str, asked.requirements)], asked.own_extras) == (["Six==1.16.0"], ["Test"])
    assert [(pin.name, pin.hashes) for pin in asked.constraints[0].entries] == [
        ("six", ("sha256:ab",)),
        ("low", ()),
    ]


@pytest.mark.needs("uv")
@pytest.mark.parametrize("start", [".", "libs/a", "libs/out", "libs/a/tests/data", "other"])
def test_the_workspace_is_the_one_that_uv_finds(project, start):
    settings = '[tool.uv.workspace]\nmembers = ["libs/*", "deep/**/b"]\nexclude = ["libs/out"]\n'
    commit(project, package("top", rest=settings))
    for folder in ("libs/a", "libs/out", "libs/a/tests/data", "deep/x/b", "other"):
        write_files(project, package(Path(folder).name), folder)
    command = ["uv", "--offline", "--no-config", "workspace", "list"]
    listed = subprocess.check_output(command, cwd=project.folder / start, text=True).split()
    root = LocalProjects().at(project.folder / start).workspace
    assert sorted(member.name for member in (root, *root.members)) == sorted(listed)


def test_a_source_follows_its_marker_and_the_chosen_extra(project):
    sources = """
        [tool.uv.sources]
        a = [{ path = "win", marker = "os_name == 'nt'" }]
        b = [{ path = "gpu", extra = "gpu" }, { path = "cpu", extra = "CPU" }]
    """
    project.write("pyproject.toml", application(rest=sources))
    assert place(project, "a") is place(project, "b") is None
    assert place(project, "b", snapshot='extras = "cpu"').address.endswith("cpu")


@pytest.mark.parametrize(
    ("name", "entry"),
    [
        ("uv.lock", f'source.git = "https://h/a?branch=next#{COMMIT}"'),
        ("pdm.lock", f'git = "https://h/a"\nref = "next"\nrevision = "{COMMIT}"'),
        (
            "poetry.lock",
            '[package.source]\ntype = "git"\nurl = "https://h/a"\nreference = "next"\n'
            f'resolved_reference = "{COMMIT}"',
        ),
    ],
)
def test_a_locks_commit_counts_only_for_its_own_revision(project, name, entry):
    project.write(name, f'[[package]]\nname = "a"\n{entry}\n')
    for branch, expected in (("next", COMMIT), ("main", "")):
        source = f'[tool.uv.sources]\na = {{ git = "https://h/a", branch = "{branch}" }}\n'
        project.write("pyproject.toml", source)
        assert place(project, "a", head=f'pins = "{name}"').commit == expected


def test_a_member_gives_only_the_places_of_what_it_requires_with_its_extras(project):
    sources = """
        [project.optional-dependencies]
        all = ["lib[cpu]"]
        [tool.uv.sources]
        b = [{ path = "gpu", extra = "gpu" }, { path = "cpu", extra = "cpu" }]
        for-its-tests.path = "fake"
    """
    write_files(project, package("lib", ["b"], sources), "lib")
    project.write("pyproject.toml", application(["lib[all]"]))
    found = references(project)
    (asked := found.asked(None)).extend(places_of_part(LocalProjects().at(project.folder / "lib")))
    assert found.place(asked, "b", TARGET).address.endswith("cpu")
    assert found.place(asked, "for-its-tests", TARGET) is None


def test_a_top_that_is_no_project_has_its_members_groups(project):
    project.write(
        "pyproject.toml", 'tool.uv.workspace.members = ["a"]\ndependency-groups.dev = ["x"]'
    )
    write_files(project, package("a", rest='[dependency-groups]\ndev = ["y"]'), "a")
    asked = references(project, 'groups = "dev"').asked(None)
    assert [line.name for line in asked.requirements] == ["a", "x", "y"]


@pytest.mark.parametrize(
    ("line", "words"),
    [("-r ../secret", "--allow-path"), ("--index-url http://[x", "line 1"), ("-e ../x", "--allow")],
)
def test_a_requirements_file_that_is_refused(project, line, words):
    project.write("../secret", "token")
    commit(project, {"r.txt": line})
    with pytest.raises(SamerunError, match=words):
        references(project, 'requirement_files = "r.txt"').asked(None)


def test_poetrys_alternatives_are_all_allowed(project):
    project.write("pyproject.toml", '[tool.poetry.group.test.dependencies]\na = "^2 || ^1.2"\n')
    (requirement,) = references(project, 'groups = "test"').asked(None).requirements
    assert list(requirement.specifier.filter(["1.1", "1.2", "2.9", "3"])) == ["1.2", "2.9"]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("tool.uv.sources = 1", "tool.uv.sources must be a table"),
        ("tool.uv.sources.a = 1", "tool.uv.sources.a"),
        ("tool.uv.sources.a = {}", "tool.uv.sources.a: it needs one of"),
        ("tool.uv.sources.a.index = 'x'", "no index has the name 'x'"),
        ("tool.uv.sources.a = { git = 'u', rev = 1 }", "tool.uv.sources.a"),
        ("tool.uv.sources.a = { git = 'u', subdirectory = '../x' }", "not inside the repository"),
        ("tool.uv.sources.a = { path = 'u', marker = 'x' }", "tool.uv.sources.a"),
        ("tool.uv.workspace.members = 'a'", "tool.uv.workspace.members must be a list"),
        ("tool.uv.override-dependencies = ['>']", "entry 1 of tool.uv.override-dependencies"),
        ("tool.uv.constraint-dependencies = [1]", "must be a list of strings"),
        ("tool.uv.index = [{}]", "tool.uv.index has no url"),
        ("tool.poetry.dependencies.a.source = 'x'", "tool.poetry.dependencies.a: no source"),
        ("dependency-groups.test = [{ include-group = 'test' }]", "dependency-groups.test"),
        ("dependency-groups.test = ['a b']", "dependency-groups.test"),
        ("dependency-groups.tests = []", "Did you mean 'tests'"),
    ],
)
def test_bad_settings_are_named_with_their_file_and_key(project, settings, words):
    project.write("pyproject.toml", settings)
    with pytest.raises(SamerunError) as caught:
        references(project, 'groups = "test"').asked(None)
    assert "pyproject.toml" in caught.value.problem and words in str(caught.value)


KEYS = [
    *("project", "project.dependencies", "project.optional-dependencies.x", "tool", "tool.uv"),
    *("tool.uv.sources.a", "tool.uv.index", "tool.uv.workspace", "tool.uv.find-links"),
    *("tool.poetry.source", "tool.poetry.dependencies.a", "tool.poetry.group.test"),
    *("tool.poetry.extras.x", "tool.pdm.source", "tool.pdm.dev-dependencies.test"),
    *("dependency-groups", "dependency-groups.test", "project.name"),
]
VALUES = [
    *("1", "'a'", "true", "[]", "[1]", "['a @']", "['a @ git+http://[']", "{}", "[{}]", "['-e']"),
    *("{ path = 1 }", "{ git = [] }", "[{ url = 1 }]", "[{ url = 'http://[' }]", "{ extra = 1 }"),
    *("{ members = ['[', '/'] }", "{ include-groups = ['x'] }", "{ python = 1 }", "[[1]]"),
]


@given(st.dictionaries(st.sampled_from(KEYS), st.sampled_from(VALUES), max_size=2))
def test_any_settings_are_read_or_refused_by_name(make_project, tmp_path_factory, settings):
    project = make_project(tmp_path_factory.getbasetemp() / "any-settings")
    project.write(
        "pyproject.toml", "".join(f"{key} = {value}\n" for key, value in settings.items())
    )
    try:
        found = references(project, 'groups = "test"')
        found.unbuilt_metadata()
        assert all(place.kind for _, place in found.asked(None).places)
    except SamerunError as error:
        assert "pyproject.toml" in error.problem
