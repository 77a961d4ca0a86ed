"""A rerun holds a bundle's locked hashes against the user's own index, channel and clones."""

import hashlib
import json
import shutil
from uuid import uuid4

import pytest

from samerun.sources.git import stands_for
from support.bad_servers import TRICKLING_HEADERS, refusing_url
from support.index import LoopbackIndex
from support.small_projects import (
    ANY_CHECK,
    HEAD,
    bundle_of,
    cached,
    commit,
    lock_of,
    make_sdist,
    released_once,
)
from support.wheels import make_wheel

PLAN = """
requirements = ["srdep", "srsource"]
[snapshots.one]
pypi = "srmain==1.0"
[checks.fails]
command = ["false"]
expect = [{ snapshot = "one", tests = "*" }]
"""
BACK_END = """
import shutil
def build_wheel(folder, *_, **__):
    shutil.copy(name := "srsource-1.0-py3-none-any.whl", folder)
    return name
"""
MAIN, DEPENDENCY, BUILDER = (f"sr{n}-1.0-py3-none-any.whl" for n in ("main", "dep", "builder"))
SDIST = "srsource-1.0.tar.gz"
OURS = {MAIN, DEPENDENCY, BUILDER, SDIST}


def publish(folder):
    """A snapshot, a dependency, an sdist, and the back end that only the sdist's build needs."""
    make_wheel(folder, "srmain", "1.0")
    make_wheel(folder, "srdep", "1.0")
    wheel = make_wheel(folder.parent / "built", "srsource", "1.0").read_bytes()
    writes = f'open("srsource-1.0-py3-none-any.whl", "wb").write({wheel!r})'
    make_wheel(folder, "srbuilder", "1.0", {"srbuilder.py": f"{writes}\n{BACK_END}"})
    settings = '[build-system]\nrequires = ["srbuilder"]\nbuild-backend = "srbuilder"\n'
    make_sdist(folder, "srsource", "1.0", {"pyproject.toml": settings})


@pytest.fixture
def signer(make_project, shared_folder):
    """Someone with a `thin` and a `full` bundle, whose files are in the cache of all tests."""
    shelf = shared_folder / "upstream-shelf"
    settings = {"PIP_FIND_LINKS": str(shelf), "PIP_NO_INDEX": "1"}

    def fill(project):
        publish(shelf)
        project.environment |= settings
        project.plan(HEAD, PLAN)
        project.samerun("release", "--full", "--output", "full.zip")

    project, _ = released_once(make_project, shared_folder / "upstream-signer", fill)
    project.environment |= settings
    project.thin, project.full = bundle_of(project), project.folder / "full.zip"
    project.shelf = shelf
    return project


@pytest.fixture
def upstream(index, signer):
    """The user's only index, which has what the signer had."""
    shutil.copytree(signer.shelf, index.folder, dirs_exist_ok=True)
    return index


@pytest.fixture
def no_channel(project):
    with refusing_url() as url:
        project.environment["CONDA_CHANNEL_ALIAS"] = url
        yield


def unchecked(done):
    """By name, the reasons for all but the conda packages."""
    listed = {each["name"]: each["why"] for each in done.json["unchecked"]}
    return {name: why for name, why in listed.items() if not name.endswith((".conda", ".bz2"))}


def refusal(project, bundle, *options):
    said = project.samerun("rerun", bundle, *options, status=1).err
    assert f"Refused: {bundle}: " in said and "tell its signer" in said
    assert not list(project.folder.rglob("run.json"))
    return said.partition("Refused: ")[2]


def with_edited_lock(signer, make_project, folder, edit):
    """A bundle that the signer releases after editing the text of the image lock."""
    forger = make_project(shutil.copytree(signer.folder, folder, ignore=lambda *_: ["full.zip"]))
    forger.environment |= signer.environment
    lock = folder / "samerun.lock/containers/demo.lock.json"
    lock.write_text(edit(lock.read_text()))
    forger.samerun("release")
    return bundle_of(forger)


@pytest.mark.container
def test_an_honest_bundle_is_confirmed_without_a_download(project, signer, upstream):
    done = project.samerun("rerun", signer.full, "--json")
    assert done.json["unchecked"] == [] and "Not checked" not in done.text
    assert sorted(upstream.requests) == [
        f"/index/sr{name}/" for name in ("builder", "dep", "main", "source")
    ]


@pytest.mark.container
def test_each_kind_of_file_is_refused_if_the_index_has_other_bytes(
    project, signer, upstream, no_channel
):
    (upstream.folder / BUILDER).write_text("upstream's own")
    said = refusal(project, signer.thin)
    assert f"{BUILDER}: your index has this file of srbuilder 1.0 with other bytes" in said
    assert not any(name in said for name in OURS - {BUILDER})
    for name in OURS:
        (upstream.folder / name).write_text("upstream's own")
    project.write("setup.py", "")  # a folder that is no project would be refused first
    for options in ([], ["--against", "."]):
        said = refusal(project, signer.full, *options)
        assert all(name in said for name in OURS)


@pytest.mark.container
def test_a_conda_package_is_refused_if_the_channel_has_other_bytes(project, signer, upstream):
    for each in lock_of(signer, "containers")["images"][0]["spec"]["conda"]:
        if each["name"] == "python":
            project.write(f"conda-forge/linux-64/{(python := each['file'])}", "upstream's own")
    project.environment["CONDA_CHANNEL_ALIAS"] = project.folder.as_uri()
    assert f"{python}: your conda channel has this file" in refusal(project, signer.full)


@pytest.mark.container
def test_a_lock_cannot_show_one_release_and_have_another_looked_up(
    project, signer, upstream, make_project, tmp_path
):
    def edit(text):
        return text.replace(DEPENDENCY, DEPENDENCY.replace("srdep-1.0", "srdep-1.0.1"))

    bundle = with_edited_lock(signer, make_project, tmp_path / "forger", edit)
    assert "the lock calls it srdep 1.0" in refusal(project, bundle)
    assert not upstream.requests


@pytest.mark.container
def test_one_hash_under_two_names_is_checked_under_both(
    project, signer, upstream, no_channel, make_project, tmp_path
):
    def edit(text):
        lock = json.loads(text)
        (spec,) = (each["spec"] for each in lock["images"] if each["purpose"] == "run")
        twin = {"version": "2.0", "file": "srdep-2.0-py3-none-any.whl"}
        spec["wheels"].insert(0, spec["wheels"][0] | twin)
        return json.dumps(lock)

    make_wheel(upstream.folder, "srdep", "2.0")
    bundle = with_edited_lock(signer, make_project, tmp_path / "forger", edit)
    assert "this file of srdep 2.0 with other bytes" in refusal(project, bundle)


@pytest.mark.container
def test_a_private_package_and_a_stalling_channel_are_named_and_change_no_status(
    project, signer, upstream, tmp_path
):
    (upstream.folder / DEPENDENCY).unlink()
    with LoopbackIndex(tmp_path / "channel") as channel:
        channel.interfere = TRICKLING_HEADERS
        project.environment["CONDA_CHANNEL_ALIAS"] = channel.url.replace("://", "://me:hunter2@")
        done = project.samerun("rerun", signer.full, "--json")
    assert unchecked(done) == {DEPENDENCY: "no index has this release"}
    assert {each["why"] for each in done.json["unchecked"]} == {
        "no index has this release",
        "the conda channel could not be reached",
    }
    assert f"because no index has this release: {DEPENDENCY}." in done.err
    assert "hunter2" not in done.text and len(channel.requests) <= 2


@pytest.mark.container
def test_broken_settings_do_not_stop_a_full_bundle(project, signer):
    project.environment |= {
        "PIP_CONFIG_FILE": str(project.write("pip.conf", "no section")),
        "CONDARC": str(project.write("condarc", "channels: [")),
    }
    done = project.samerun("rerun", signer.full, "--json")
    assert unchecked(done) == dict.fromkeys(OURS, "pip's settings cannot be used")
    assert "because conda's settings cannot be used" in done.err


@pytest.fixture
def repository(make_project, tmp_path):
    found = make_project(tmp_path / "repository")
    found.head = commit(found, {"own": str(uuid4())}, tag="v1")
    return found


def git_plan(repository):
    return HEAD, f'[snapshots.up]\ngit = "{repository.folder}"\nrev = "v1"'


@pytest.mark.container
def test_a_commit_and_a_download_are_named_unless_their_sources_were_asked(
    project, repository, index, tmp_path
):
    (index.folder / "data").write_text(data := str(uuid4()))
    url, sha256 = f"{index.url}../files/data", hashlib.sha256(data.encode()).hexdigest()
    download = f'[downloads.data]\nurl = "{url}"\nsha256 = "{sha256}"'
    project.plan(*git_plan(repository), download, f'{ANY_CHECK}inputs = "data"')
    project.samerun("release", "--full", "--allow-downloads")
    archive = lock_of(project, "snapshots")["snapshots"]["up"]["sources"][0]["archive"]["file"]
    index.requests.clear()

    def reasons(*options):
        found = unchecked(project.samerun("rerun", bundle_of(project), "--json", *options))
        assert found.pop("data") == "this download does not come from its address"
        assert not index.requests and found.keys() <= {archive}
        return found.get(archive)

    with refusing_url() as project.environment["CONDA_CHANNEL_ALIAS"]:
        assert reasons() == "no repository was given for this commit"
        assert reasons(f"--git=up={repository.folder}") is None
        assert reasons(f"--git=up={tmp_path}/gone") == "the repository could not be cloned"
        repository.git("branch", "kept")
        repository.git("commit", "--amend", "--message", "Leave the locked commit behind")
        repository.git("tag", "--force", "v1")
        assert "`rev` does not name this commit" in reasons(f"--git=up={repository.folder}")
        repository.git("branch", "--delete", "--force", "kept")
        assert "on no branch or tag" in reasons(f"--git=up={repository.folder}")


@pytest.mark.container
def test_a_commit_is_held_against_the_clone_even_if_the_cache_has_its_archive(
    project, repository, make_project, tmp_path
):
    fork = make_project(tmp_path / "fork")
    own = commit(fork, {"own": str(uuid4())}, tag="v1")
    forger = make_project(tmp_path / "forger")
    forger.plan(*git_plan(fork), ANY_CHECK)
    forger.samerun("lock")
    snapshots, images = (
        forger.folder / "samerun.lock" / e / "demo.lock.json" for e in ("snapshots", "containers")
    )
    before = snapshots.read_bytes()
    after = before.replace(own.encode(), repository.head.encode())
    snapshots.write_bytes(after := after.replace(own[:12].encode(), repository.head[:12].encode()))
    old, new = (hashlib.sha256(each).hexdigest() for each in (before, after))
    images.write_text(images.read_text().replace(old, new))
    forger.samerun("release")

    with refusing_url() as project.environment["CONDA_CHANNEL_ALIAS"]:
        said = refusal(project, bundle_of(forger), f"--git=up={repository.folder}")
        assert f"the commit {repository.head} has other files" in said
        lacking = project.samerun("rerun", bundle_of(forger), f"--git=up={fork.folder}")
        assert "because the repository lacks this commit" in lacking.err


def test_what_a_rev_stands_for(repository):
    repository.git("checkout", "-b", "unmerged")
    later = commit(repository, {"more": ""}, tag="v2")
    first = repository.head
    for rev, commits in {
        "v1": [first],
        "refs/tags/v2": [later],
        "v9": [],
        "main": [first],
        "unmerged": [first, later],
        later[:12]: [later],
    }.items():
        assert [e for e in (first, later) if stands_for(repository.folder, rev, e)] == commits


@pytest.mark.container
def test_a_download_with_the_hash_of_another_is_not_taken_for_fetched(project, index):
    (index.folder / "theirs").write_text(data := str(uuid4()))
    sha256 = hashlib.sha256(data.encode()).hexdigest()
    downloads = [
        f'[downloads.{name}]\nurl = "{index.url}../files/{name}"\nsha256 = "{sha256}"'
        for name in ("official", "theirs")
    ]
    project.plan(HEAD, *downloads, f'{ANY_CHECK}inputs = ["official", "theirs"]')
    project.samerun("release", "--allow-downloads")
    cached(project, sha256).unlink()
    with refusing_url() as project.environment["CONDA_CHANNEL_ALIAS"]:
        done = project.samerun("rerun", bundle_of(project), "--allow-downloads", "--json")
    assert unchecked(done).keys() & {"official", "theirs"} == {"official"}
