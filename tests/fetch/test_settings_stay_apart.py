"""A project chooses no proxy and no authority, and one client's settings reach no other."""

import sys

import pytest

from samerun.errors import SamerunError
from samerun.fetch.client import Client
from samerun.fetch.conda_settings import conda_mirror
from samerun.fetch.pip_settings import pip_mirror
from samerun.models.connections import proxy_for
from samerun.models.consent import Binding
from samerun.models.live_server import Gateway
from samerun.sources.git import GitFailed, git
from support.mirror_user import PROXY, SERVER
from support.small_projects import ANY_CHECK, HEAD, commit

pytestmark = pytest.mark.needs("openssl")

PLAIN, SECURE = f"http://{SERVER}", f"https://{SERVER}"
CONDARC = f"proxy_servers: {{http: 'http://{PROXY}'}}"
PIP_CONF = f"[global]\nproxy = http://{PROXY}"
GIT_CONFIG = f"[http]\nproxy = http://{PROXY}"
FOLDERS = ["HOME", "XDG_CONFIG_HOME", "XDG_CONFIG_DIRS", "CONDA_PREFIX", "CONDA_ROOT"]
FOLDERS += ["MAMBA_ROOT_PREFIX"]
FILES = ["CONDARC", "MAMBARC", "PIP_CONFIG_FILE", "NETRC", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"]
FILES += ["SSL_CERT_FILE", "SSL_CERT_DIR", "PIP_CERT", "CONDA_SSL_VERIFY"]
GIT_SNAPSHOT = '[snapshots.up]\ngit = "{}"\nrev = "v1"\n'


@pytest.fixture
def user(user):
    user.configure({"PIP_INDEX_URL": PLAIN, "CONDA_CHANNEL_ALIAS": PLAIN})
    return user


@pytest.fixture
def upstream(user, make_project):
    """A repository that every server has, over Git's plain HTTP protocol."""
    repository = make_project(user.root / "upstream")
    commit(repository, {"file": "text"}, tag="v1")
    repository.git("update-server-info")

    def answer(request):
        file = repository.folder / ".git" / request.url.partition("/up.git/")[2].partition("?")[0]
        return (200, file.read_bytes(), {}) if file.is_file() else user.answer(request)

    user.network.answer = answer
    with open(user.folder / "samerun.toml", "a") as plan:
        plan.write(GIT_SNAPSHOT.format(f"{PLAIN}/up.git"))
    return repository


def proxies_by_client(user):
    kinds = {"/conda-forge/": "conda", "/greeter/": "pip", "/up.git/": "git"}
    seen = user.network.seen
    return {kind: {each.via for each in seen if part in each.url} for part, kind in kinds.items()}


@pytest.mark.parametrize(
    "variables",
    [{}, dict.fromkeys(FOLDERS + FILES, ""), dict.fromkeys(FOLDERS, ".")],
    ids=["unset", "empty", "relative"],
)
def test_no_file_in_the_project_chooses_a_proxy(user, upstream, variables):
    for folder in ("", ".config/", *(f"${name}/" for name in FOLDERS)):
        for name in (".condarc", "condarc", ".mambarc", "conda/.condarc", "condarc.d/a.yml"):
            user.write(user.folder / f"{folder}{name}", CONDARC)
        for name in ("pip.conf", "pip/pip.conf", ".pip/pip.conf"):
            user.write(user.folder / f"{folder}{name}", PIP_CONF)
        for name in (".gitconfig", "git/config"):
            user.write(user.folder / f"{folder}{name}", GIT_CONFIG)
    user.configure({"./$MAMBARC": CONDARC, "./$CONDARC": CONDARC} | variables)
    user.configure({"./pip/__init__.py": "raise SystemExit(1)"})
    done = user.lock()
    assert done.returncode == 0, done.stdout
    assert proxies_by_client(user) == {kind: {"direct"} for kind in ("conda", "pip", "git")}


def test_no_file_in_the_project_is_taken_for_an_authority(user):
    user.configure({"~/.condarc": "ssl_verify: true", "CONDA_CHANNEL_ALIAS": SECURE})
    for name in ("True", "true"):
        user.write(user.folder / name, user.certificates.ca.read_bytes())
    assert "certificate verify failed" in user.lock().stdout


@pytest.mark.parametrize("variable", FILES)
def test_a_relative_path_in_a_setting_is_refused(monkeypatch, index, variable):
    for name in FILES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv(variable, "theirs")
    with pytest.raises(SamerunError, match="relative path 'theirs'"):
        mirror = (pip_mirror if variable.startswith("PIP") else conda_mirror)()
        Client(mirror).get(index.url.replace("http:", "https:"), bool)


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "SSL_CERT_DIR"])
def test_the_gateway_refuses_a_relative_authority(monkeypatch, variable):
    monkeypatch.setenv(variable, "theirs")
    with pytest.raises(SamerunError, match=f"{variable} names the relative path"):
        Gateway(None, {"main": Binding("https://provider.test", "key")}, lambda: None)


def test_the_gateway_takes_a_proxy_without_a_scheme_for_http(monkeypatch):
    monkeypatch.setenv("https_proxy", PROXY)
    monkeypatch.setenv("no_proxy", "near.test")
    assert proxy_for("https://provider.test") == f"http://{PROXY}"
    assert proxy_for("https://near.test") is None


def test_git_finds_no_authority_in_the_project(user, upstream):
    user.write(user.folder / "ca.pem", user.certificates.ca.read_bytes())
    user.configure({"./samerun.toml": HEAD + GIT_SNAPSHOT.format(f"{SECURE}/up.git") + ANY_CHECK})
    user.configure({"GIT_SSL_CAINFO": "ca.pem"})
    assert "git clone failed" in user.lock().stdout
    user.configure({"GIT_SSL_CAINFO": "<ca>"})
    assert user.lock().returncode == 0


def test_each_client_keeps_its_own_proxy_in_a_program_that_uses_the_api(user, upstream):
    program = """
import os, sys
changes = []
sys.addaudithook(lambda event, what: event in ("os.putenv", "os.unsetenv") and changes.append(what))
from samerun import api
api.lock()
api.lock(update=True)
assert changes == [], changes
"""
    condarc = f"proxy_servers: {{https: 'http://{PROXY}'}}\nssl_verify: <ca>"
    user.configure({"~/.condarc": condarc, "CONDA_CHANNEL_ALIAS": SECURE})
    user.configure({"PIP_INDEX_URL": SECURE, "PIP_CERT": "<ca>", "GIT_SSL_CAINFO": "<ca>"})
    plan = user.folder / "samerun.toml"
    plan.write_text(plan.read_text().replace(PLAIN, SECURE))
    done = user.run(sys.executable, "-P", "-c", program)
    assert done.returncode == 0, done.stdout
    expected = {"conda": {"connect:3128"}, "pip": {"direct"}, "git": {"direct"}}
    assert proxies_by_client(user) == expected


@pytest.mark.parametrize("address", ["../upstream", "../bare", f"{PLAIN}/up.git"])
def test_git_snapshots_work_under_gits_stricter_settings(user, upstream, address):
    upstream.git("clone", "--bare", ".", user.root / "bare.git")
    settings = "[safe]\nbareRepository = explicit\n[clone]\ndefaultRemoteName = other"
    plan = HEAD + GIT_SNAPSHOT.format(address) + ANY_CHECK
    user.configure({"~/.gitconfig": settings, "./samerun.toml": plan})
    assert user.run("git", "clone", address, user.root / "by-git").returncode == 0
    head = user.run("git", "-C", user.root / "by-git", "rev-parse", "v1^{commit}").stdout.strip()
    done = user.lock()
    assert done.returncode == 0, done.stdout
    assert head in (user.folder / "samerun.lock/snapshots/demo.lock.json").read_text()


def test_committed_files_that_look_like_a_repository_configure_nothing(make_project, tmp_path):
    outer = make_project(tmp_path / "outer")
    config = f"[core]\nrepositoryformatversion = 0\nbare = false\nworktree = .\n{GIT_CONFIG}"
    files = {"HEAD": "ref: refs/heads/main\n", "objects/x": "", "refs/x": "", "config": config}
    commit(outer, {f"inner/{name}": text for name, text in files.items()})
    asked = ("config", "--local", "http.proxy")
    assert PROXY in outer.git("-c", "safe.bareRepository=all", "-C", "inner", *asked)
    with pytest.raises(GitFailed):
        git(outer.folder / "inner", *asked)
