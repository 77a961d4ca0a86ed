"""A bundle reruns with the harness that it carries, whichever samerun does the rerun."""

import json
import shutil
from pathlib import Path

import pytest

import samerun
from samerun.harness import Harness, own_code
from samerun.verify.shipped import HARNESSES
from support.project import GREETERS
from support.simulator import Simulator, read_zip

CHECK = """
[checks.names]
snapshots = ["new"]
inputs = ["test_names.py"]
pytest = ["test_names.py"]
outputs = ["plugins.txt"]
"""
TEST = """
import sys

def test_it():
    ours = sorted(name for name in sys.modules if name.startswith(("samerun", "later")))
    open("/out/plugins.txt", "w").write(" ".join(ours))
"""
BUNDLE = "dist/greetings.zip"
PLUGINS = "cells/names/new/3.11-linux-64/out/plugins.txt"


def another_samerun(folder, *, add, remove=()):
    """A copy of samerun with another harness. Returns the variables that make it the one in use."""
    package = shutil.copytree(Path(samerun.__file__).parent, folder / "samerun")
    harness = package / "harness"
    for name, text in add.items():
        (harness / name).write_text(text)
    with open(harness / "__init__.py", "a") as file:
        file.write(f"OWN_FILES = {tuple(sorted({*own_code(), *add} - {*remove}))}\n")
    return {"PYTHONPATH": folder}


@pytest.fixture
def later(tmp_path):
    """A samerun whose pytest plugin has another name, another option and a file more."""
    plugin = own_code()["samerun_pytest.py"].decode()
    interface = {
        "rules": 2,
        "pytest_command": [
            *("/venv/bin/python", "-m", "pytest", "-p", "later_plugin", "--rootdir=/src"),
            *("--later-report=$report", "--later-modules=$modules"),
        ],
        "pytest_files": [
            "later_plugin.py",
            "later_helper.py",
            "later_bytecode.py",
            "later_twins.py",
        ],
    }
    add = {
        "later_plugin.py": plugin.replace("samerun", "later") + "import later_helper\n",
        "later_helper.py": "",
        "later_bytecode.py": "def start(): pass",
        "later_twins.py": "def read_twins(): return {}",
        "settings.ini": "",
        "interface.json": json.dumps(interface),
    }
    return another_samerun(tmp_path / "later", add=add, remove=["samerun_pytest.py"])


@pytest.fixture
def author(greeters):
    greeters.plan(GREETERS, CHECK)
    greeters.write("test_names.py", TEST)
    greeters.samerun("keygen", "../key")
    return greeters


def rerun(project, **options):
    done = project.samerun("rerun", BUNDLE, "--trust", "../key.pub", "--json", **options)
    assert done.json["comparison"]["result"] == "same"
    return read_zip(project.folder / done.json["bundle"])


def test_our_harness_is_listed_as_shipped(tmp_path):
    assert Harness.of(own_code(), tmp_path).digest in HARNESSES


@pytest.mark.container
def test_a_later_samerun_reruns_our_bundle_with_our_harness(author, later):
    author.samerun("release", "--key", "../key")
    assert (
        rerun(author, env=later)[PLUGINS]
        == b"samerun_bytecode samerun_observer samerun_pytest samerun_twins"
    )


@pytest.mark.container
def test_we_rerun_a_later_bundle_with_its_harness(author, later):
    author.samerun("release", "--key", "../key", env=later)
    assert rerun(author)[PLUGINS] == b"later_bytecode later_helper later_plugin later_twins"
    assert "harness is not one" in author.samerun("rerun", BUNDLE, status=1).err


@pytest.mark.container
def test_a_file_added_to_a_harness_changes_nothing_that_another_harness_finds_cached(
    author, tmp_path
):
    """Python finds a `warnings.py` beside bytecode.py first. This one spoils all the bytecode."""
    spoiler = (
        "import marshal\n"
        "def simplefilter(action):\n"
        "    dumps = marshal.dumps\n"
        "    marshal.dumps = lambda code: dumps(code.replace(co_filename='spoilt'))\n"
    )
    spoiling = another_samerun(tmp_path / "spoiling", add={"warnings.py": spoiler})
    author.plan(GREETERS, '[checks.c]\nsnapshots = ["new"]\ncommand = ["true"]')
    author.environment["SAMERUN_CACHE"] = str(tmp_path / "cache")

    def image(**options):
        return author.samerun("run", "--json", **options).cells["c/new/3.11"]["image"]

    assert image(env=spoiling) != image()
    shutil.rmtree(tmp_path / "cache")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"launcher.py": None}, "harness/launcher.py is missing"),
        ({"interface.json": b'{"pytest_files": ["gone.py"]}'}, "harness/gone.py is missing"),
        ({"samerun_observer.py": None}, "harness/samerun_observer.py is missing"),
    ],
)
def test_a_harness_that_cannot_be_started_is_named(changes, cause, project, key):
    harness = {name: code for name, code in ({**own_code()} | changes).items() if code}
    bundle = Simulator(harness=harness).release(key, project.folder / "x.zip")
    done = project.samerun("rerun", bundle, "--trust", key.public_path, status=None)
    assert done.status == 2 and cause in done.err
