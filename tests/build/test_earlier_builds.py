"""`run` builds a wheel again only if the build could have seen what changed."""

import ctypes
import json
import os
import random
import shutil
import subprocess
import sys

import pytest

from samerun import api
from samerun.harness import samerun_checkout, samerun_reads
from samerun.store.cache import cache_folder
from support.cluster import cluster
from support.rebuilds import PLAN, Rebuilds
from support.small_projects import ANY_CHECK, HERE, commit, pyproject, rerun

IN_TREE = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
# The wheel records what each expression in learn.txt comes to.
BACKEND = """
    import os, subprocess, zipfile
    from pathlib import Path

    def sh(command):
        # The shell stands in for a build tool that runs the project's scripts.
        if not os.path.exists("/tmp/ninja"):
            os.symlink("/bin/sh", "/tmp/ninja")
        return subprocess.check_output(["/tmp/ninja", "-c", command], text=True)

    def build_wheel(folder, *_):
        learned = [eval(line) for line in Path("learn.txt").read_text().splitlines()]
        files = {
            "demo.py": repr(learned),
            "demo-1.dist-info/METADATA": "Metadata-Version: 2.1\\nName: demo\\nVersion: 1\\n",
            "demo-1.dist-info/WHEEL": "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n",
            "demo-1.dist-info/RECORD": "",
        }
        with zipfile.ZipFile(f"{folder}/demo-1-py3-none-any.whl", "w") as wheel:
            for name, text in files.items():
                wheel.writestr(zipfile.ZipInfo(name), text)
"""
WAYS_TO_READ = {
    "data/python": "Path('data/python').read_text()",
    "data/child": "sh('env -i cat data/child')",
    "data/quietly": "os.read(os.open('data/quietly', os.O_NOATIME), 99)",
    "data/linked": "sh('ln -s /src/data/linked /tmp/link; cat /tmp/link')",
    "data/hard": "sh('mkdir new; ln data/hard new/hard; cat new/hard; rm -r new')",
    "data/renamed": "sh('mv data/renamed other; cat other; mv other data/renamed')",
    "data/moved": "sh('mv data/moved /tmp; cat /tmp/moved')",
    "folder/inside": "sh('mv folder elsewhere; cat elsewhere/inside; mv elsewhere folder')",
    "data/size": "getattr(os.path, 'get' + 'size')('data/size')",
    "data/item": "os.stat('data/item')[6]",
    "data/unpacked": "[*os.stat('data/unpacked')][6]",
}
# A size that a build tool's script looks up so obscurely escapes the watch, and shows any shortcut.
UNSEEN = """sh('python -c "import os; print(os.stat(chr(120))[6])"')"""
LISTS_ALL = (
    "[(str(p), oct(p.lstat().st_mode), p.is_symlink() and os.readlink(p)) "
    "for p in sorted(Path('tests').iterdir())]"
)


def learning(project, monkeypatch, expressions, files, **options):
    own = {"pyproject.toml": IN_TREE, "backend.py": BACKEND, "learn.txt": "\n".join(expressions)}
    return Rebuilds(project, monkeypatch, own | {"tests/test_it.py": "1"} | files, **options)


@pytest.mark.container
def test_each_way_to_read_a_file_is_seen_and_an_unread_file_costs_no_build(project, monkeypatch):
    expressions = [*WAYS_TO_READ.values(), LISTS_ALL]
    demo = learning(project, monkeypatch, expressions, dict.fromkeys(WAYS_TO_READ, "1"))
    wheels = [demo.run()]
    assert len(demo.builds) == 1  # that of the lock
    assert demo.checked({"tests/test_it.py": "22"}) == []
    for path in WAYS_TO_READ:
        wheels.append(demo.run({path: "22"}))
    assert len(set(wheels)) == len(wheels)

    # Undoing the edits, one after the other, costs nothing.
    for path, wheel in reversed(list(zip(WAYS_TO_READ, wheels, strict=False))):
        assert demo.run({path: "1", "tests/test_it.py": "333"}) == wheel
        assert demo.builds == []


@pytest.mark.container
def test_names_modes_links_and_emptiness_count_without_being_read(project, monkeypatch):
    expressions = [LISTS_ALL, "sh('test -s tests/test_it.py && echo full; true')"]
    demo = learning(project, monkeypatch, expressions, {})
    tests, wheels = project.folder / "tests", [demo.run()]
    for edit in (
        lambda: (tests / "test_it.py").chmod(0o755),
        lambda: (tests / "test_it.py").write_text(""),
        lambda: (tests / "new.py").write_text("1"),
        lambda: (tests / "link").symlink_to("new.py"),
        lambda: ((tests / "link").unlink(), (tests / "link").symlink_to("test_it.py")),
        lambda: (tests / "new.py").unlink(),
    ):
        edit()
        wheels.append(demo.run())
    assert len(set(wheels)) == len(wheels)


@pytest.mark.container
@pytest.mark.parametrize(
    "expression",
    [
        "os.closerange(3, 100)",
        "sh('stat -c %s tests/*')",
        """sh('python -c "import os, sys; print(os.path.getsize(sys.argv[1]))" tests/*')""",
        """subprocess.getoutput('python -c "import os,sys;print(os.stat(sys.argv[1])[6])" t*/*')""",
    ],
)
def test_a_build_that_cannot_be_watched_is_made_again(project, monkeypatch, expression):
    demo = learning(project, monkeypatch, [expression], {})
    demo.run()
    assert len(demo.checked({"tests/test_it.py": "22"})) == 1


@pytest.mark.container
@pytest.mark.parametrize(
    ("command", "builds"),
    [
        ("git describe --tags --dirty; git status --porcelain; git ls-files", 0),
        ("git show HEAD:tests/test_it.py", 1),
        pytest.param("git archive HEAD tests | cksum", 1, marks=pytest.mark.long),
        pytest.param("git rev-parse HEAD:tests", 1, marks=pytest.mark.long),
    ],
)
def test_a_build_that_asks_git_is_made_again_if_it_learns_contents(
    project, monkeypatch, command, builds
):
    demo = learning(project, monkeypatch, [f"sh({command!r})"], {".gitignore": "samerun.lock"})
    commit(project, tag="v1")
    demo.run({"tests/test_it.py": "2"})
    assert len(demo.checked({"tests/test_it.py": "3"})) == builds
    commit(project)
    assert len(demo.checked()) == 1


@pytest.mark.container
@pytest.mark.parametrize(
    ("requires", "backend", "settings"),
    [
        (["setuptools", "setuptools-scm"], "setuptools.build_meta", "[tool.setuptools_scm]"),
        (["hatchling", "hatch-vcs"], "hatchling.build", '[tool.hatch.version]\nsource = "vcs"'),
    ],
)
def test_a_version_from_git_needs_no_build_after_an_edit_of_a_test(
    project, monkeypatch, requires, backend, settings
):
    files = {"README.md": "x", "src/demo/__init__.py": "", "tests/test_it.py": "1"}
    rest = f'dynamic = ["version"]\n{settings}'
    files["pyproject.toml"] = pyproject("demo", requires, backend, rest)
    demo = Rebuilds(project, monkeypatch, files)
    commit(project, tag="v1.0")
    demo.run({"tests/test_it.py": "2"})
    assert demo.checked({"tests/test_it.py": "3"}) == []


@pytest.mark.container
@pytest.mark.long
@pytest.mark.parametrize(
    ("tool", "backend"),
    [
        ("uv_build", "uv_build"),
        ("poetry-core", "poetry.core.masonry.api"),
        ("pdm-backend", "pdm.backend"),
    ],
)
def test_other_back_ends_need_no_build_after_an_edit_of_a_test(project, monkeypatch, tool, backend):
    files = {"README.md": "x", "src/demo/__init__.py": "", "tests/test_it.py": "1"}
    files["pyproject.toml"] = pyproject("demo", [tool], backend)
    demo = Rebuilds(project, monkeypatch, files)
    demo.run()
    assert demo.checked({"tests/test_it.py": "22"}) == []


@pytest.mark.container
def test_each_member_of_a_workspace_is_built_for_its_own_files(project, monkeypatch):
    rest = 'version = "1"\ndependencies = ["part"]'
    files = {
        "pyproject.toml": pyproject("demo", ["flit_core"], "flit_core.buildapi", rest),
        "part/pyproject.toml": pyproject("part", ["flit_core"], "flit_core.buildapi"),
        **dict.fromkeys(["README.md", "demo.py", "part/README.md", "part/part.py"], "1"),
        "part/tests/test_it.py": "1",
    }
    demo = Rebuilds(project, monkeypatch, files, (PLAN, HERE, 'members = ["part"]', ANY_CHECK))
    demo.run()
    for path, builds in {"part/tests/test_it.py": 0, "part/part.py": 1, "demo.py": 1}.items():
        demo.run({path: "2"})
        assert len(demo.builds) == builds


@pytest.mark.container
def test_only_run_finds_the_wheel_of_a_shortcut(project, make_project, monkeypatch, tmp_path):
    plan = (PLAN, HERE, "sdist = false", ANY_CHECK)
    demo = learning(project, monkeypatch, [UNSEEN], {"x": "1"}, plan=plan)
    first = demo.run()
    assert demo.run({"x": "22"}) == first
    assert demo.run(fresh=True) != first

    outdated = demo.run({"x": "333"})
    assert demo.builds == []
    other = make_project(shutil.copytree(project.folder, tmp_path / "other"))
    (of_other,) = api.run(other.folder / "samerun.toml").cells
    assert of_other.record.wheel_sha256 != outdated

    commit(project)
    for done in (project.samerun("release", "--json"), rerun(project, project, "--json")):
        (cell,) = done.cells.values()
        record = json.loads(project.result(cell, "run.json").read_text())
        assert record["wheel_sha256"] == of_other.record.wheel_sha256

    demo.run({"x": "4444"})
    assert demo.builds == []
    api.lock(demo.plan, update=True)
    assert len(demo.builds) == 1

    demo.run({"x": "55555"})
    assert demo.builds == []
    api.bisect(plan=demo.plan, good="2025-01-01")
    assert len(demo.builds) == 1


@pytest.mark.container
@pytest.mark.long
def test_the_client_of_a_cluster_builds_as_its_workers_do(project, monkeypatch, tmp_path):
    demo = learning(project, monkeypatch, [UNSEEN], {"x": "1"})
    demo.run()
    project.write("x", "22")
    with cluster(tmp_path, project.environment, [cache_folder()]) as (address, _):
        project.samerun("run", "--scheduler", address)


@pytest.mark.container
@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.long) for n in (1, 2))])
def test_after_random_edits_the_wheel_is_that_of_a_fresh_build(project, monkeypatch, seed):
    chance = random.Random(seed)
    files = {"pyproject.toml": pyproject("demo", ["flit_core"], "flit_core.buildapi")}
    edited = ["README.md", "demo/__init__.py", "demo/data.txt", "tests/test_it.py", "notes.txt"]
    demo = Rebuilds(project, monkeypatch, files | dict.fromkeys(edited, "1"))
    demo.run()
    counts = []
    for _ in range(12):
        optional = project.folder / chance.choice(["demo/more.py", "tests/test_more.py"])
        match chance.choice(["edit"] * 4 + ["add or remove", "mode"]):
            case "edit":
                project.write(chance.choice(edited), str(chance.randrange(4)))
            case "add or remove" if optional.exists():
                optional.unlink()
            case "add or remove":
                optional.write_text("1")
            case "mode":
                (project.folder / chance.choice(edited)).chmod(chance.choice([0o644, 0o755]))
        counts.append(len(demo.checked()))
    assert set(counts) == {0, 1}


def test_the_watch_loses_no_file_when_its_queue_overflows(tmp_path, monkeypatch):
    with open("/proc/sys/fs/inotify/max_queued_events") as limit:
        paths = [f"{tmp_path}/{number}" for number in range(min(int(limit.read()), 2**14))]
    for path in [*paths, canary := f"{tmp_path}/canary", unread := f"{tmp_path}/unread"]:
        os.mknod(path)
    monkeypatch.setattr(samerun_reads, "_CANARY", canary)
    watch = samerun_reads.FileWatch([unread, *paths])
    script = "import sys\nfor path in sys.stdin.read().split(): open(path).close()"
    subprocess.run([sys.executable, "-c", script], input="\n".join(paths), text=True, check=True)
    assert watch.unread() == {unread}


def test_without_an_inotify_instance_every_file_counts_as_read(tmp_path, monkeypatch):
    os.mknod(canary := f"{tmp_path}/canary")
    os.mknod(unread := f"{tmp_path}/unread")
    monkeypatch.setattr(samerun_reads, "_CANARY", canary)
    libc = ctypes.CDLL(None)
    libc.inotify_init1 = lambda flags: -1
    monkeypatch.setattr(ctypes, "CDLL", lambda name: libc)
    assert samerun_reads.FileWatch([unread]).unread() == set()


@pytest.mark.parametrize(
    ("command", "may_show"),
    [
        ("git --git-dir /src/.git describe --dirty --tags --long --match '*[0-9]*'", False),
        ("git -c log.showSignature=false log -n 1 HEAD --format=%cI", False),
        ("git rev-parse --is-inside-work-tree", False),
        ("git ls-files -z --recurse-submodules", False),
        ("git --version", False),
        ("git ls-files -s", True),
        ("git ls-tree HEAD", True),
        ("git log -1 --format=%T", True),
        ("git rev-parse 'HEAD^{tree}'", True),
        ("git status --porcelain=v2", True),
        ("git write-tree", True),
    ],
)
def test_git_commands_that_may_print_a_hash_of_contents(command, may_show):
    assert samerun_checkout.may_show_hashes(command) == may_show
