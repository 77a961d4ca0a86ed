"""`pins`, read from files that the real tools wrote. What they would install is the oracle."""

import hashlib
import os
import sys

import pytest
from hypothesis import given, strategies as st
from packaging.requirements import Requirement

from samerun.errors import SamerunError
from samerun.fetch.archives import Archives
from samerun.image.target import Target
from samerun.lock.existing import ExistingLocks
from samerun.lock.pinning import Pinning
from samerun.lock.provider import Wanted
from samerun.lock.releases import Releases
from samerun.lock.resolver import resolve
from samerun.project.pins import read_pins_file
from samerun.store.cache import open_cache
from support.index import LoopbackIndex
from support.network import PORTS, Certificates, Network
from support.surroundings import host_with
from support.wheels import make_wheel

PROJECT = """
[project]
name = "mine"
version = "1"
requires-python = ">=3.11,<3.13"
dependencies = ["top<2; python_version < '3.12'", "top>=2; python_version >= '3.12'"]
[tool.poetry]
package-mode = false
[[tool.poetry.source]]
name = "own"
url = "URL"
"""
URL = f"http://127.0.0.1:{PORTS[0]}/index/"
UV = "uv -q --no-config {} --default-index URL"
WRITERS = {
    "uv.lock": UV.format("lock"),
    "pylock.toml": UV.format("export -o pylock.toml"),
    "requirements.txt": UV.format("export --no-emit-project -o requirements.txt"),
    "poetry.lock": "poetry -q lock",
}


@pytest.fixture
def served(tmp_path, monkeypatch):
    """`top` needs `low`, and each has the releases 1 and 2."""
    with LoopbackIndex(tmp_path / "index") as index:
        for version in "12":
            make_wheel(index.folder, "top", version, requires=[f"low>={version}"])
            make_wheel(index.folder, "low", version)
        settings = {"PIP_INDEX_URL": index.url, "PIP_EXTRA_INDEX_URL": "", "PIP_FIND_LINKS": ""}
        for name, value in (settings | {"SAMERUN_CACHE": str(tmp_path / "cache")}).items():
            monkeypatch.setenv(name, value)
        yield index


def chosen(file, *requirements, python="3.11", outranking=()):
    target, own = Target(python, "linux-64", f"{python}.1"), frozenset(outranking)
    pinning = Pinning(read_pins_file(file.parent, file.name), target, own)
    asked = [*map(Requirement, requirements)]
    wanted = Wanted(asked, target, None, [], [], [pinning])
    with open_cache(rehash=False) as cache:
        resolution = resolve(wanted, Releases(Archives(cache), ExistingLocks(None)), None)
    return {each.name: each.version for each in resolution.packages}


def write(folder, name, text):
    (folder / name).write_bytes(text.encode())
    return folder / name


def run_apart(served, folder, command):
    """Run a tool where it can reach nothing but a copy of the index."""

    def answer(request):
        name = request.url.rstrip("/").rpartition("/")[2]
        if (served.folder / name).is_file():
            return 200, (served.folder / name).read_bytes(), {}
        return 200, served.page(name), {"Content-Type": "text/html"}

    (folder / "home").mkdir()
    own = {"HOME": folder / "home", "PATH": os.environ["PATH"], "UV_PYTHON": sys.executable}
    own |= {"POETRY_VIRTUALENVS_CREATE": "false", "POETRY_KEYRING_ENABLED": "false"}
    network = Network(Certificates(folder / "home"), host_with("--unshare-net"), answer)
    done = network.run(command, folder, own)
    assert done.returncode == 0, done.stdout


@pytest.mark.needs("uv", "poetry", "openssl")
@pytest.mark.parametrize("name", WRITERS)
def test_the_tools_own_lock_decides_versions_and_bytes(served, tmp_path, name):
    write(tmp_path, "pyproject.toml", PROJECT.replace("URL", URL))
    run_apart(served, tmp_path, WRITERS[name].replace("URL", URL).split())
    for project in ("top", "low"):
        make_wheel(served.folder, project, "3")
    make_wheel(served.folder, "low", "2", tag="py311-none-any")  # a better wheel, uploaded later

    file = tmp_path / name
    assert chosen(file, "top") == {"top": "1", "low": "2"}
    assert chosen(file, "top", python="3.12") == {"top": "2", "low": "2"}
    digest = read_pins_file(tmp_path, name).digest()
    write(tmp_path, name, "\ufeff# saved on Windows\n" + file.read_text().replace("\n", "\r\n"))
    assert read_pins_file(tmp_path, name).digest() == digest

    make_wheel(served.folder, "top", "1", {"other.py": ""})
    for served.states_hashes in (True, False):
        with pytest.raises(SamerunError, match=f"none of the hashes that {name} gives"):
            chosen(file, "top")


def test_pdms_lock_and_poetrys_old_one(served, tmp_path):
    sha256 = hashlib.sha256((served.folder / "low-1-py3-none-any.whl").read_bytes()).hexdigest()
    entry = '[[package]]\nname = "LOW"\nversion = "1"\n'
    for name, text in {
        "pdm.lock": entry + 'files = [{file = "x", hash = "HASH"}]',
        "poetry.lock": entry + '[metadata.files]\nlow = [{file = "x", hash = "HASH"}]',
    }.items():
        file = write(tmp_path, name, text.replace("HASH", f"sha256:{sha256}"))
        assert chosen(file, "low") == {"low": "1"}
        with pytest.raises(SamerunError, match="none of the hashes"):
            chosen(write(tmp_path, name, text.replace("HASH", "md5:00")), "low")


def test_constraints_hold_as_in_pip(served, tmp_path):
    write(tmp_path, "more.txt", "-c c.txt\nLow \\\n  !=2  # why\nlow>5; os_name == 'nt'\nunused==1")
    file = write(tmp_path, "c.txt", "--no-binary :none:\n-r more.txt\nlow>=1\n")
    write(tmp_path, "pip.txt", "Low!=2\nlow>5; os_name == 'nt'\nunused==1\nlow>=1\n")
    pip = [sys.executable, "-m", "pip", "download", "-q", "-c", "pip.txt", "-d", "got", "top"]
    run_apart(served, tmp_path, [*pip, "--index-url", URL])
    got = dict(each.name.split("-")[:2] for each in (tmp_path / "got").iterdir())
    assert chosen(file, "top") == got == {"top": "1", "low": "1"}


def test_only_a_snapshots_requirements_outrank_pins_and_only_as_far_as_needed(served, tmp_path):
    make_wheel(served.folder, "side", "1"), make_wheel(served.folder, "side", "2")
    file = write(tmp_path, "c.txt", "top==1\nlow==1\nside==1")
    with pytest.raises(SamerunError, match=r"requires top>=2\. c\.txt pins top==1"):
        chosen(file, "top>=2")
    assert chosen(file, "top", outranking=["top"]) == {"top": "1", "low": "1"}
    assert chosen(file, "top>=2", "side", outranking=["top"]) == {
        "top": "2",
        "low": "2",
        "side": "1",
    }


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("uv.lock", '[[package]]\nname = "low"\nversion = "1"\nsource = {git = "https://a:pw@h"}'),
        ("poetry.lock", '[[package]]\nname = "low"\nsource = {type = "git", url = "pw@h"}'),
        ("pdm.lock", '[[package]]\nname = "low"\ngit = "https://a:pw@h"'),
        ("pylock.toml", '[[packages]]\nname = "low"\nvcs = {type = "git", url = "https://pw@h"}'),
        ("r.txt", "low @ git+https://a:pw@h"),
        ("r.txt", "-e .\ngit+https://a:pw@h/x/Low.git@v1"),
        ("r.txt", "-e git+https://a:pw@h#egg=low"),
    ],
)
def test_a_git_source_is_a_place(tmp_path, name, text):
    write(tmp_path, name, text)
    (pin,) = read_pins_file(tmp_path, name).entries
    assert (pin.name, pin.bounds, pin.place.kind) == ("low", "", "git")
    assert "pw@h" in pin.place.address


def test_no_pin_holds_back_what_the_snapshot_requires(served, tmp_path):
    make_wheel(served.folder, "top", "0.5", requires=["low"])
    file = write(tmp_path, "c.txt", "top==3\nlow==1")
    assert chosen(file, "low", "top<3", outranking=["top"]) == {"top": "2", "low": "2"}


@pytest.mark.parametrize("term", ["extra == 'x'", "'dev' in dependency_groups"])
def test_a_condition_on_a_group_leaves_the_one_on_python(served, tmp_path, term):
    entry = '[[packages]]\nname = "low"\nversion = "{}"\nmarker = "python_version {} and {}"\n'
    text = entry.format(1, "< '3.12'", term) + entry.format(2, ">= '3.12'", term)
    assert chosen(write(tmp_path, "pylock.toml", text), "low") == {"low": "1"}


def test_a_local_version_beside_the_pinned_one_is_passed_over(served, tmp_path):
    make_wheel(served.folder, "low", "1+cpu")
    sha256 = hashlib.sha256((served.folder / "low-1-py3-none-any.whl").read_bytes()).hexdigest()
    assert chosen(write(tmp_path, "c.txt", f"low==1 --hash=sha256:{sha256}"), "low") == {"low": "1"}


def test_a_pin_that_no_index_has_is_not_passed_over(served, tmp_path):
    with pytest.raises(SamerunError, match=r"c\.txt pins low==7, and no index has that"):
        chosen(write(tmp_path, "c.txt", "low==7"), "top", outranking=["top"])


PIECES = [
    *("[[package]]\n", "[[packages]]\n", 'name = "a"\n', 'version = "1"\n', "version = 2\n"),
    *("source = 1\n", "files = [1]\n", 'marker = "x"\n', "markers = [1]\n", "metadata = 1\n"),
    *(
        "package = 1\n",
        'wheels = [{hash = "x"}]\n',
        "a==1",
        " --hash=x",
        "\\\n",
        "-r x\n",
        "@ ;\0",
        "-r \0",
    ),
]


@given(st.sampled_from(["uv.lock", "r.txt"]), st.lists(st.sampled_from(PIECES), max_size=6))
def test_any_text_gives_pins_or_an_error_that_names_the_file(tmp_path_factory, name, pieces):
    folder = tmp_path_factory.getbasetemp()
    write(folder, name, "".join(pieces))
    try:
        assert read_pins_file(folder, name).digest()
    except SamerunError as error:
        assert "cannot be used as `pins`" in error.problem
