"""A dependency from Git is locked by its commit, and fetched only with the user's approval."""

import shutil

import pytest

from samerun.errors import SamerunError
from samerun.models.consent import Consent
from samerun.sources import git
from support.small_projects import commit, python_check, write_files
from support.workspaces import HEAD, HERE, application, lock_texts, output, package

WHO = python_check("import greeter, sibling; print(greeter.WHO, sibling.WHO)")


@pytest.fixture
def upstream(make_project, tmp_path):
    """A workspace, in which `greeter` needs its sibling. No other test has this commit."""
    repository = make_project(tmp_path / "upstream")
    sources = "[tool.uv.sources]\nsibling = { workspace = true }\n"
    write_files(repository, package("greeter", ["sibling"], sources, code="WHO = 1"), "libs/a")
    write_files(repository, package("sibling", code="WHO = 1"), "libs/b")
    settings = f'[tool.uv.workspace]\nmembers = ["libs/*"]\n# {tmp_path}\n'
    repository.first = commit(repository, {"pyproject.toml": settings})
    repository.url = repository.folder.as_uri()
    return repository


def move_on(upstream):
    return commit(upstream, {"libs/a/greeter.py": "WHO = 2", "libs/b/sibling.py": "WHO = 2"})


@pytest.mark.container
@pytest.mark.long
def test_a_branch_stays_at_its_commit_through_run_release_and_rerun(project, upstream):
    line = f"greeter @ git+{upstream.url}@main#subdirectory=libs/a"
    commit(project, package("front", [line]))
    project.plan(HEAD, HERE, WHO)
    refused = project.samerun("run", "--allow-downloads", status=2).err
    assert f"--allow-git {upstream.url}" in refused
    assert output(project, "--allow-git", upstream.url) == ["1", "1"]
    locks = "".join(lock_texts(project))
    assert upstream.first in locks and str(upstream.folder) not in locks

    move_on(upstream)
    commit(project, package("front", [line, "six==1.16.0"]))
    assert output(project) == ["1", "1"]

    project.samerun("release")
    assert "--git greeter=URL" in project.samerun("rerun", "dist/demo.zip", status=2).err
    done = project.samerun("rerun", "dist/demo.zip", "--git", f"greeter={upstream.url}")
    assert "Same" in done.text and "no repository was given" not in done.text

    project.samerun("lock", "--update", "--allow-git", upstream.url)
    assert output(project) == ["2", "2"]
    project.samerun("release", "--full")
    shutil.rmtree(upstream.folder)
    assert "no repository was given" in project.samerun("rerun", "dist/demo.zip").text


@pytest.mark.container
def test_the_projects_lock_decides_the_commit_and_a_lost_commit_is_fetched(project, upstream):
    move_on(upstream)
    sources = f'[tool.uv.sources.greeter]\ngit = "{upstream.url}"\nsubdirectory = "libs/a"\n'
    lock = f'[[package]]\nname = "greeter"\nsource.git = "{upstream.url}?subdirectory=libs/a#'
    files = {"pyproject.toml": application(["greeter"], sources)}
    commit(project, files | {"uv.lock": f'{lock}{upstream.first}"\n'})
    project.plan(HEAD + 'pins = "uv.lock"', HERE, WHO)
    assert output(project, "--allow-git", upstream.url) == ["1", "1"]

    project.write("uv.lock", f'{lock}{upstream.git("rev-parse", "HEAD").strip()}"\n')
    assert "stale" in project.samerun("run", "--locked", status=2).err
    assert output(project, "--allow-git", upstream.url) == ["2", "2"]


@pytest.mark.parametrize(
    ("consent", "url", "logs_in"),
    [
        (Consent(allow_downloads=True), "https://example.org/a.git", False),
        (Consent(allow_git="https://example.org/a"), "https://me:pw@example.org/a.git", True),
        (Consent(allow_git=["ssh://example.org/a"]), "ssh://git@example.org/a", True),
        (Consent(ask_downloads=lambda _: True), "ssh://example.org/a", True),
        (Consent(allow_downloads=True), "ssh://example.org/a", None),
        (Consent(allow_downloads=True), "http://example.org/a", None),
        (Consent(allow_downloads=True), "file:///a", None),
        (Consent(allow_downloads=True), "https://:@example.org/a", None),
        (Consent(allow_downloads=True), "https://@example.org/a", None),
        (Consent(allow_git="https://example.org/a"), "https://me:pw@example.org/ab", None),
    ],
)
def test_which_approval_covers_which_address(consent, url, logs_in):
    if logs_in is None:
        with pytest.raises(SamerunError, match="--allow-git") as refused:
            consent.may_log_in("a", url)
        assert "pw" not in str(refused.value)
    else:
        assert consent.may_log_in("a", url) is logs_in


def test_an_anonymous_git_has_none_of_the_users_settings(upstream, tmp_path, monkeypatch):
    (tmp_path / ".gitconfig").write_text("[credential]\nhelper = store\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("GIT_CONFIG_GLOBAL", raising=False)
    monkeypatch.setenv("GIT_CONFIG_PARAMETERS", "'http.extraheader=Authorization: x'")
    for anonymous in (False, True):
        settings = git.git(tmp_path, "config", "--list", anonymous=anonymous).decode()
        assert ("credential" in settings, "Authorization" in settings) == (not anonymous,) * 2
        assert ("http.emptyauth=false" in settings) == anonymous
    with pytest.raises(git.GitFailed, match="not allowed"):
        git.clone(upstream.url, tmp_path, tmp_path, anonymous=True)
