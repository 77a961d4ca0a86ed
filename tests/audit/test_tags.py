"""Finding a release's commit and folder in a real repository."""

import random

import pytest

from samerun.audit.tags import find_release
from samerun.errors import SamerunError
from samerun.sources.git import clone, read_commit
from samerun.sources.tags import Tags
from support.small_projects import POINTER, commit

NAMELESS = {"setup.py": "from setuptools import setup\nsetup(name=open('NAME').read())\n"}


def declaring(name, folder="."):
    return {f"{folder}/pyproject.toml": f'[project]\nname = "{name}"\n'}


@pytest.fixture
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("scratch")


@pytest.fixture
def find(project, scratch):
    def find(name="acme", version="1.2.3", rev=None, url=str(project.folder)):
        return find_release(clone(url, scratch, scratch), url, name, version, rev, scratch)

    return find


def refusal(find, *arguments, **keywords):
    with pytest.raises(SamerunError) as caught:
        find(*arguments, **keywords)
    return str(caught.value)


def test_the_usual_spellings_of_a_tag_fit_and_their_neighbours_do_not(project):
    fitting = {
        (
            "acme-core",
            "1.2.3",
        ): "1.2.3 v1.2.3 V1.2.3 v.1.2.3 rel_1_2_3 release-1.2.3 releases/1.2.3 "
        "acme-core-1.2.3 Acme_Core/v1.2.3 acme-core==1.2.3 acme.core@1.2.3 libs/acme-core/v1.2.3 "
        "core==1.2.3 python-v1.2.3 acme-core-python-1.2.3",
        ("boto3", "3.1"): "boto3-3.1 boto3_3_1 3.1.0",
        ("acme", "2024.7.4"): "2024.07.04 2024-07-04",
        ("acme", "1.2.0"): "v1.2",
        ("acme", "2.0rc1"): "v2.0-rc.1 rel_2_0_0rc1",
        ("acme", "2.0.post1"): "2.0.post1 v2.0-1",
    }
    others = {
        ("acme-core", "1.2.3"): "11.2.3 0.1.2.3 1.2.30 1.2.3rc1 1.2.3.post1 rel_0_1_2_3 acme-1.2.3 "
        "acme-cli-1.2.3 other-core-1.2.3 acme-core-extra-1.2.3 js-v1.2.3 acme-core/cli/1.2.3",
        ("boto3", "3.1"): "boto3.1 boto3-1",
        ("acme", "1.0.0"): "v1",
    }
    head = commit(project)
    for cases, fits in ((fitting, True), (others, False)):
        for (name, version), spellings in cases.items():
            for tag in spellings.split():
                project.git("tag", tag)
                found = Tags(project.folder, name).of_version(version)
                assert found == ({tag: head} if fits else {}), tag
                project.git("tag", "--delete", tag)


@pytest.mark.parametrize("seed", range(3))
def test_each_package_of_a_monorepo_gets_its_own_tag(project, seed):
    chance = random.Random(seed)
    commit(project)
    tags = {}
    for name in ("acme", "acme-core", "acme-core2", "acme-python", "core", "h2"):
        style = chance.choice(["{}-{}", "{}/v{}", "{}=={}", "{}-v{}", "packages/{}@{}"])
        for version in chance.sample(["1.2", "2.1.2", "1.2.1", "12.1", "1.2b1", "2.2"], 4):
            tags[name, version] = style.format(name, version)
            project.git("tag", "--force", tags[name, version])
            project.git("tag", "--force", f"v{version}")
    for (name, version), tag in tags.items():
        assert list(Tags(project.folder, name).of_version(version)) == [tag]


def test_an_annotated_tag_wins_over_a_branch_and_a_shorter_version(project, find):
    commit(project, declaring("Acme"), tag="v1.2")
    released = commit(project, {"a": ""})
    project.git("tag", "--annotate", "--message", "Release", "v1.2.0")
    commit(project, {"b": ""})
    project.git("branch", "v1.2.0")
    project.git("branch", "1.2.0")
    project.git("tag", "acme-1.2.0", "HEAD^{tree}")
    found = find(version="1.2.0")
    assert (found.rev, found.commit) == ("v1.2.0", released)
    assert (found.project, found.exclude, found.warning) == (None, [], None)


def test_a_missing_tag_is_refused_with_the_nearest_ones(project, find):
    commit(project, NAMELESS)
    project.git("branch", "1.2.3")
    assert "no tags at all" in refusal(find)
    for tag in ("v1.2.2", "v1.2.4", "v1.3.3", "v70.0", "stable"):
        project.git("tag", tag)
    said = refusal(find)
    assert "no tag for acme 1.2.3" in said and "--rev" in said
    assert "v1.2.2" in said and "stable" not in said
    assert "Check --git and --rev" in refusal(find, rev="--all")


def test_equally_good_tags_must_be_on_one_commit(project, find):
    first = commit(project, NAMELESS, tag="v1.2.3")
    project.git("tag", "1.2.3")
    assert find().commit == first
    commit(project, tag="release-1.2.3")
    said = refusal(find)
    assert "different commits: 1.2.3, release-1.2.3, v1.2.3" in said and "--rev" in said
    assert find(rev="v1.2.3").commit == first


def test_a_shallow_clone_without_the_tag_says_so(project, find, scratch):
    commit(project, NAMELESS, tag="v1.2.3")
    commit(project)
    project.git("clone", "--depth=1", project.folder.as_uri(), scratch / "shallow")
    assert "--unshallow" in refusal(find, url=str(scratch / "shallow"))


def test_the_folder_is_the_one_that_declares_the_package(project, find):
    files = declaring("acme") | declaring("Acme_Core", "libs/one")
    files |= declaring("acme-core", "tests/acme-core") | declaring("acme", "old/acme")
    files |= {
        "cfg/setup.cfg": "\ufeff[metadata]\r\nname = acme.cfg\r\n",
        "script/setup.py": "raise SystemExit\nNAME = 'acme-script'\nsetup(name=NAME)\n",
        "poetry/pyproject.toml": '[tool.poetry]\nname = "acme-poetry"\n',
        "broken/pyproject.toml": "[",
        "deep/setup.py": "-" * 100_000 + "1",
        "libs/acme_dynamic/setup.py": NAMELESS["setup.py"],
    }
    commit(project, files, tag="v1.2.3")
    folders = {
        "acme": None,
        "acme-core": "libs/one",
        "acme-cfg": "cfg",
        "acme-script": "script",
        "acme-poetry": "poetry",
        "acme-dynamic": "libs/acme_dynamic",
    }
    assert {name: find(name).project for name in folders} == folders


def test_a_top_with_only_tool_settings_is_no_project(project, find):
    files = {"pyproject.toml": "[tool.ruff]\n", "python/setup.py": NAMELESS["setup.py"]}
    commit(project, files, tag="v1.2.3")
    assert find().project == "python"


def test_another_projects_repository_is_refused(project, find):
    commit(project, declaring("other"), tag="v1.2.3")
    assert "no Python project named acme. It has other." in refusal(find)


def test_a_plain_tag_is_not_for_a_member_that_has_tags_of_its_own(project, find):
    commit(project, declaring("acme") | declaring("backend", "backend"), tag="v1.2.3")
    project.git("tag", "backend-v1.2.2")
    project.git("tag", "acme-0.9")
    assert find("acme").rev == "v1.2.3"
    said = refusal(find, "backend")
    assert "v1.2.3 may be another package's" in said and "backend-v1.2.2" in said
    assert find("backend", rev="v1.2.3").project == "backend"


def test_exactly_what_a_snapshot_cannot_have_is_excluded(project, find, scratch):
    head = commit(project, NAMELESS | {"data[1].bin": POINTER, "data1.bin": "x" * 200})
    (project.folder / "outside").symlink_to("../elsewhere")
    (project.folder / "inside").symlink_to("setup.py")
    project.git("add", ".")
    project.git("update-index", "--add", "--cacheinfo", f"160000,{head},vendor/setup.py")
    project.git("commit", "--message", "Add a submodule and links")
    found = find(rev="main")
    assert found.exclude == ["data[[]1].bin", "outside", "vendor/setup.py"]
    tree = read_commit(project.folder, found.commit, found.exclude, "acme", scratch)
    assert sorted(tree) == ["data1.bin", "inside", "setup.py"]


def test_a_commit_that_only_a_fork_has_gets_a_warning(project, find):
    released = commit(project, NAMELESS)
    forked = commit(project, {"extra.py": ""})
    project.git("update-ref", "refs/pull/1/head", forked)
    project.git("reset", "--hard", released)
    assert find(rev=released).warning is None
    found = find(rev="refs/pull/1/head", url=project.folder.as_uri())
    assert found.commit == forked and "fork" in found.warning
