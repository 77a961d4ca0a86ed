"""A lock of format 1 runs under today's rules, unless its image would give a false result."""

import json
from pathlib import Path

import pytest

from support.small_projects import HERE, commit, lock_of, pyproject, python_check, spec_of, versions
from support.wheels import make_wheel

STORED = Path(__file__).parents[2] / "attestations/samples/format-1/releases/containers"
HEAD = 'name = "demo"\npython = "3.12"\n'
KIT = 'snapshots.kit.pypi = "samerun-kit==1.0"\n'

pytestmark = pytest.mark.container


@pytest.fixture
def links(project, tmp_path):
    project.environment["PIP_FIND_LINKS"] += f" {tmp_path / 'links'}"
    metadata, requires = "Provides-Extra: fast\n", ["greeter; extra == 'fast'"]
    files = {"kit/__init__.py": ""}
    make_wheel(
        tmp_path / "links", "samerun-kit", "1.0", files, requires=requires, metadata=metadata
    )
    return tmp_path / "links"


def lock_as_before(project, without=()):
    """Lock, then give every image the stored lock's conda packages and recipe."""
    project.samerun("lock")
    stored = json.loads((STORED / "releases.lock.json").read_text())["images"][0]["spec"]
    lock = lock_of(project, "containers") | {"format": 1}
    for image in lock["images"]:
        spec = image["spec"]
        assert spec["python"] == stored["python"]
        del spec["order"]
        spec |= {"conda": stored["conda"], "recipe": stored["recipe"]}
        spec["wheels"] = [each for each in spec["wheels"] if each["name"] not in without]
    project.write("samerun.lock/containers/demo.lock.json", json.dumps(lock))


def stops_until_locked_again(project, words):
    before = versions(spec_of(project, "run", "kit")["conda"])
    said = project.samerun("run", "--locked", status=2).text
    assert words in said and "Run `samerun lock`" in said
    project.samerun("lock")
    project.samerun("run")
    assert versions(spec_of(project, "run", "kit")["conda"]).items() >= before.items()


def test_it_gets_one_environment(project, links):
    make_wheel(links, "samerun-plugin", "1.0", {"kit/plugin.py": ""})
    project.plan(HEAD, 'requirements = ["samerun-plugin"]', KIT, python_check("import kit.plugin"))
    lock_as_before(project)
    project.samerun("run")


def test_it_gets_the_new_build_and_judgement(project):
    settings = pyproject("tiny", ["setuptools"], "setuptools.build_meta")
    files = {"src/tiny.py": "N = 999", "build/lib/tiny.py": "N = 1", "README.md": ""}
    commit(project, files | {"pyproject.toml": settings})
    project.plan(HEAD, HERE, python_check("import tiny; assert tiny.N == 1"))
    lock_as_before(project)
    project.samerun("run", status=1)
    project.plan(HEAD, HERE, python_check("import absent"), 'expect = [{tests = "command"}]')
    assert "a missing module" in project.samerun("run", status=1).out


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("from ctypes.util import find_library as f; assert f('z')", "find_library"),
        ("import mimetypes; assert mimetypes.guess_type('a.docx')[0]", "mime.types"),
        ("import socket; socket.getservbyname('redis')", "/etc/services"),
    ],
)
def test_a_failure_for_want_of_a_system_table_is_an_error(project, links, code, words):
    project.plan(HEAD, KIT, python_check(code))
    lock_as_before(project)
    stops_until_locked_again(project, words)


def test_a_skip_for_want_of_a_library_is_an_error(project, links):
    tests = """
        import ctypes.util, pytest
        def test_fine(): pass
        @pytest.mark.skipif(not ctypes.util.find_library("z"), reason="no zlib")
        def test_it(): pass
    """
    project.write("test_it.py", tests)
    pytest_check = '[checks.c]\ninputs = "test_it.py"\npytest = []'
    project.plan(HEAD, 'requirements = ["pytest==8.3.5"]', KIT, pytest_check)
    lock_as_before(project)
    stops_until_locked_again(project, "find_library")


def test_it_cannot_say_who_keeps_a_shared_file(project, links):
    make_wheel(
        links, "samerun-full", "1.0", {"kit/__init__.py": "FULL = 1"}, requires=["samerun-kit"]
    )
    project.plan(HEAD, 'requirements = ["samerun-full"]', KIT, python_check("from kit import FULL"))
    lock_as_before(project)
    stops_until_locked_again(project, "two packages have the file kit/__init__.py")


def test_it_lacks_an_extra_that_a_dependency_asks_of_the_snapshot(project, links):
    make_wheel(links, "samerun-plugin", "1.0", requires=["samerun-kit[fast]"])
    project.plan(HEAD, 'requirements = ["samerun-plugin"]', KIT, python_check("import greeter"))
    lock_as_before(project, without=["greeter"])
    stops_until_locked_again(project, "the image lacks greeter")
