"""What a lock takes from the cache, and what it builds side by side."""

import hashlib
import threading

import pytest

from samerun.lock.prebuilding import Prebuilder
from support.small_projects import commit, lock_of, spec_of, versions
from support.wheels import make_wheel

CHECK = '[checks.c]\ncommand = ["true"]'
BACKEND = """\
import sys, time, zipfile

def build_wheel(folder, *_):  # {unseen}
    minor = sys.version_info[1]
    time.sleep(0.6 if minor == 11 else 0)  # the later Python's build ends first
    assert minor not in {failing}, "no build on 3.%d" % minor
    with zipfile.ZipFile(folder + "/toy-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("toy.py", "")
        wheel.writestr("toy-1.dist-info/METADATA", "Name: toy\\nVersion: 1\\n")
    return "toy-1-py3-none-any.whl"
"""


@pytest.mark.container
def test_metadata_is_fetched_once_for_each_hash_that_the_index_states(project, index, tmp_path):
    for name in ("toy", "needed"):
        make_wheel(index.folder, name, "1")
    served = [f"Name: toy\nVersion: 1\nSummary: {tmp_path.stat().st_ctime_ns}\n".encode()]
    links = index.page

    def page(name):
        stated = f'<a data-core-metadata="sha256={hashlib.sha256(served[-1]).hexdigest()}" '
        return links(name).replace(b"<a ", stated.encode()) if name == "toy" else links(name)

    def lock():
        (index.folder / "toy-1-py3-none-any.whl.metadata").write_bytes(served[-1])
        index.requests.clear()
        project.samerun("lock")
        fetched = [path for path in index.requests if path.endswith(".metadata")]
        return len(fetched), sorted(versions(spec_of(project, "run", "s")["wheels"]))

    index.page = page
    project.plan(
        'name = "demo"\npython = "3.11"\nrequirements = ["toy"]\nsnapshots.s.path = "."', CHECK
    )
    commit(project, {"a.py": ""})
    assert lock() == (1, ["toy"])
    assert lock() == (0, ["toy"])
    served.append(served[0] + b"Requires-Dist: needed\n")
    assert lock() == (1, ["needed", "toy"])


def write_project(project, tmp_path, failing=()):
    project.plan('name = "demo"\npython = ["3.11", "3.12"]\nsnapshots.s.path = "."', CHECK)
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    backend = BACKEND.format(failing=failing, unseen=tmp_path.stat().st_ctime_ns)
    commit(project, {"pyproject.toml": system, "backend.py": backend})


@pytest.mark.container
def test_the_locks_do_not_depend_on_which_build_ends_first(project, tmp_path):
    write_project(project, tmp_path)
    project.samerun("lock", "--jobs", "2")
    side_by_side = lock_of(project, "containers")
    builders = [image["spec"] for image in side_by_side["images"] if image["purpose"] == "build"]
    assert [spec["python"] for spec in builders] == ["3.11", "3.11"]
    project.samerun("lock", "--update", "--jobs", "1")
    assert lock_of(project, "containers") == side_by_side


@pytest.mark.container
@pytest.mark.parametrize("failing", [(11, 12), (12,)])
def test_the_oldest_python_whose_build_fails_is_reported(project, tmp_path, failing):
    write_project(project, tmp_path, failing)
    done = project.samerun("lock", "--jobs", "2", status=2)
    assert f"no build on 3.{failing[0]}" in done.err
    assert done.err.count("AssertionError") == 1


def test_later_builds_run_while_the_first_takes_long_and_each_runs_once():
    started, calls = threading.Event(), []

    def build():
        calls.append("later")
        started.set()
        raise OSError("ignored")

    with Prebuilder(lambda: 2) as prebuilder:
        with prebuilder.meanwhile({"later": build}):
            assert started.wait(60)
        started.clear()
        with prebuilder.meanwhile({"later": build, "last": started.set}):
            assert started.wait(60)
    assert calls == ["later"]
