"""From a plan to a bundle and on to its rerun, with nothing simulated."""

import hashlib
import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from samerun.core.trust.verify import verify_bundle
from samerun.errors import Refused
from samerun.signers.trusted import load_policy
from samerun.verify.reader import open_bundle
from support.project import GREETERS
from support.surroundings import as_offline_stranger

REPOSITORY = Path(__file__).parents[2]
TEST = """
from greeter import greet

def test_greets():
    open("/out/said.txt", "w").write(greet("Ada"))
    assert "Ada" in greet("Ada"), "the name was dropped"

def test_is_polite():
    assert "Hello" in greet("Ada")
"""
CHECK = """
[checks.names]
inputs = ["test_names.py"]
pytest = ["test_names.py"]
outputs = ["said.txt"]
show = ["said.txt"]

[[checks.names.expect]]
snapshot = "old"
tests = "*::test_greets"
outcome = "failed"
match = "name was dropped"
reason = "1.0 forgets the name."
"""
BUNDLE = "dist/greetings.zip"

pytestmark = pytest.mark.container


@pytest.fixture
def author(greeters):
    greeters.plan(GREETERS, CHECK)
    greeters.write("test_names.py", TEST)
    for key in "ab":
        greeters.samerun("keygen", f"../{key}")
    return greeters


def test_a_release_verifies_and_any_changed_file_is_named(author, tmp_path):
    shown = author.samerun("release", "--key", "../a").out
    assert "names, old, Python 3.11: Hello\nnames, new, Python 3.11: Hello Ada\n" in shown
    assert "Authentic: yes" in author.samerun("verify", BUNDLE, "--trust", "../a.pub").out
    subprocess.run(
        ["sha256sum", "--strict", "-c", "SHA256SUMS"], cwd=author.folder / "dist", check=True
    )

    with zipfile.ZipFile(author.folder / BUNDLE) as archive:
        archive.extractall(tmp_path)
    top, trusted = tmp_path / "greetings", load_policy([tmp_path / "a.pub"])
    files = [path for path in top.rglob("*") if path.is_file()]
    assert top / "sources/old/greeter-1.0.dist-info/licenses/LICENSE" in files
    for file in files:
        honest = file.read_bytes()
        file.write_bytes(honest + b" ")
        with pytest.raises(Refused) as refused, open_bundle(top) as bundle:
            verify_bundle(bundle, trusted)
        assert str(file.relative_to(top)) in refused.value.problem
        file.write_bytes(honest)
    (top / "inputs/test_names.py").write_text("")
    assert (
        "inputs/test_names.py" in author.samerun("verify", top, "--trust", "../a.pub", status=1).err
    )


def test_a_stranger_with_no_network_and_no_cache_gets_the_same_bytes(
    author, runtime, make_project, tmp_path, monkeypatch
):
    monkeypatch.setenv("SAMERUN_CACHE", author.environment["SAMERUN_CACHE"])
    first = author.samerun("release", "--json", "--full", "--key", "../a", "--runtime", runtime)
    stranger = make_project(tmp_path / "stranger")
    for file in (author.folder / BUNDLE, tmp_path / "a.pub", tmp_path / "b", tmp_path / "b.pub"):
        shutil.copy(file, stranger.folder)
    stranger.environment["SAMERUN_CACHE"] = str(stranger.folder / "cache")
    stranger.environment["SAMERUN_RUNTIME"] = "bubblewrap"  # no engine lets that user in
    second = stranger.samerun(
        *("rerun", "greetings.zip", "--trust", "a.pub", "--key", "b", "--json"),
        within=as_offline_stranger(stranger.folder),
    )
    digests = [
        {name: cell["verdict_digest"] for name, cell in done.cells.items()}
        for done in (first, second)
    ]
    assert digests[0] == digests[1]
    assert second.json["comparison"]["result"] == "same"
    both = ("greetings.zip", second.json["bundle"], "--trust", "a.pub", "--trust", "b.pub")
    assert "2 keys claim" in stranger.samerun("compare", *both, "--threshold", "2").out


def test_one_key_twice_is_not_two(author):
    author.samerun("release", "--key", "../a")
    author.samerun("rerun", BUNDLE, "--trust", "../a.pub", "--key", "../a", "--output", "again.zip")
    author.samerun("compare", BUNDLE, "again.zip", "--trust", "../a.pub", status=3)
    before = (author.folder / BUNDLE).read_bytes()
    author.samerun("rerun", BUNDLE, "--trust", "../a.pub", "--output", BUNDLE, status=2)
    assert (author.folder / BUNDLE).read_bytes() == before


def test_a_random_output_differs_by_name_and_a_changed_input_by_field(author):
    author.write(
        "test_names.py",
        TEST.replace('write(greet("Ada"))', "write(__import__('uuid').uuid4().hex)"),
    )
    author.samerun("release", "--key", "../a")
    said = author.samerun("rerun", BUNDLE, "--trust", "../a.pub", "--key", "../b", status=1).out
    assert "different" in said and "output said.txt" in said
    assert len(list(author.folder.glob("dist/greetings-rerun-*.zip"))) == 1

    author.write("test_names.py", TEST)
    author.samerun("release", "--key", "../b", "--output", "other.zip")
    said = author.samerun(
        "compare", BUNDLE, "other.zip", "--trust", "../a.pub", "--trust", "../b.pub", status=1
    ).out
    assert "incomparable" in said and "inputs" in said and "test_names.py" in said


def test_an_unexpected_cell_is_signed_as_such_and_an_error_is_not(author):
    author.write("test_names.py", TEST + "def test_more(): assert False")
    author.samerun("release", "--key", "../a", status=1)
    verified = author.samerun("verify", BUNDLE, "--trust", "../a.pub", "--json", status=1).json
    assert (verified["authentic"], verified["as_expected"]) == (True, False)

    before = hashlib.sha256((author.folder / BUNDLE).read_bytes()).digest()
    author.write("test_names.py", "import no_such_module")
    assert "No bundle was written" in author.samerun("release", "--key", "../a", status=2).err
    assert hashlib.sha256((author.folder / BUNDLE).read_bytes()).digest() == before
    assert sorted(path.name for path in (author.folder / "dist").iterdir()) == [
        "SHA256SUMS",
        "greetings.zip",
    ]


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.long)])
def test_samerun_works_when_installed_outside_its_checkout(author, tmp_path, source):
    def run(*command, **options):
        return subprocess.run([*map(str, command)], check=True, text=True, **options)

    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, REPOSITORY)
    wanted = (
        next(tmp_path.glob("samerun-*.whl")) if source == "wheel" else f"git+{REPOSITORY.as_uri()}"
    )
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    pip = [sys.executable, "-m", "pip", "--python", tmp_path / "venv/bin/python"]
    run(*pip, "install", "-q", "--no-compile", wanted)
    shutil.rmtree(author.folder / "samerun.lock")

    author.python = tmp_path / "venv/bin/python"
    released = author.samerun("release", "--json")
    assert released.cells["names/old/3.11"]["tests"]["test_names.py::test_greets"] == "failed"
    (public,) = Path(author.environment["XDG_DATA_HOME"]).rglob("*.pub")
    assert str(public) in released.err
    assert json.loads(author.samerun("verify", BUNDLE, "--trust", public, "--json").out)[
        "as_expected"
    ]
