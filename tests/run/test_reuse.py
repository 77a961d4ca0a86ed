"""Reuse of ordinary cells, through the real command line."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from samerun.core.formats.cells import Cell
from samerun.project.files import ProjectFiles, read_patches
from samerun.project.plan import Project
from samerun.project.watch import CopiedFiles, SourceCheck, Watch
from samerun.run.result_store import ResultStore
from samerun.sources.snapshots import patched
from samerun.store.cache import open_cache
from support.project import GREETERS

CHECK = """
[checks.probe]
snapshots = ["new"]
inputs = ["data"]
command = ["sh", "-c", "echo $RANDOM$RANDOM | tee /out/token"]
env = { MODE = "a" }
"""
CELL = Cell("probe", "new", "3.11", "linux-64")


@pytest.fixture
def probe(greeters):
    greeters.plan(GREETERS, CHECK)
    greeters.write("data/case.txt", "one")
    return greeters


def run(project, *arguments, **options):
    (cell,) = project.samerun("run", "--json", *arguments, **options).cells.values()
    return cell


def left(project, cell):
    names = ("run.json", "verdict.json", "log.txt", "out/token")
    return [project.result(cell, name).read_bytes() for name in names]


def edit_keeping_size_and_time(file, text):
    before = file.stat()
    file.write_text(text)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert file.stat().st_size == before.st_size


@pytest.mark.container
def test_an_unchanged_cell_keeps_its_original_record(probe):
    first = run(probe)
    original = left(probe, first)
    (probe.folder / "data/case.txt").touch()
    probe.plan("# A comment.", GREETERS, CHECK, '[checks.other]\ncommand = ["true"]')
    shutil.rmtree(probe.folder / ".samerun")

    again = run(probe, "--check", "probe")
    assert (first["reused"], again["reused"], again["reuse"]) == (False, True, "exact")
    assert left(probe, again) == original
    assert re.search(r"\(reused from \d+ s ago\)", probe.samerun("run", "--check", "probe").out)
    assert left(probe, run(probe, "--check", "probe", "--fresh")) != original


@pytest.mark.container
def test_each_change_is_executed_and_named(probe):
    case = probe.folder / "data/case.txt"
    changes = [
        (lambda: edit_keeping_size_and_time(case, "two"), "inputs changed: data/case.txt"),
        (lambda: case.chmod(0o755), "inputs changed: data/case.txt"),
        (lambda: case.rename(case.with_name("b")), "inputs changed: data/b, data/case.txt"),
        (
            lambda: probe.plan(GREETERS, CHECK.replace('"a"', '"b"')),
            'environment.MODE changed from "a" to "b"',
        ),
        (
            lambda: probe.plan(GREETERS, CHECK.replace('"a"', '"b"').replace('"-c"', '"-ec"')),
            'arguments[1] changed from "-c" to "-ec"',
        ),
    ]
    run(probe)
    for change, reason in changes:
        change()
        done = probe.samerun("run", "--json")
        (cell,) = done.cells.values()
        assert (cell["reused"], cell["decision"]["reasons"]) == (False, [reason])
        assert reason in done.err


@pytest.mark.container
def test_an_equal_commit_proves_nothing(project):
    project.plan(
        'name = "local"\npython = "3.11"\n[snapshots.here]\npath = "."',
        '[checks.probe]\ncommand = ["grep", "one", "answer.txt"]',
    )
    answer = project.write("answer.txt", "one")
    for command in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        project.git(*command)
    run(project)
    edit_keeping_size_and_time(answer, "two")
    cell = run(project, status=1)
    assert cell["decision"]["reasons"] == ["source.tree changed: answer.txt"]


@pytest.mark.container
def test_an_error_is_never_reused_and_neither_is_a_surprise(greeters):
    checks = '[checks.broken]\nsnapshots = "new"\ncommand = ["no-such-program"]\n'
    greeters.plan(GREETERS, checks, '[checks.fails]\nsnapshots = "new"\ncommand = ["false"]')
    greeters.samerun("run", status=2)
    broken, fails = greeters.samerun("run", "--json", "--assume-unchanged", status=2).cells.values()
    assert (broken["reused"], broken["decision"]["reasons"]) == (False, ["it ended in error"])
    assert (fails["reused"], fails["decision"]["reasons"]) == (False, ["it was unexpected"])


@pytest.mark.container
def test_an_interrupted_matrix_goes_on_where_it_stopped(probe):
    slow = '[checks.slow]\nsnapshots = "new"\ncommand = ["sleep", "{}"]'
    probe.plan(GREETERS, CHECK, slow.format(600))
    with probe.start("run", "--jobs", 1) as process:
        while not any(probe.folder.glob(".samerun/*/cells/probe/*/*/run.json")):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.02)
        process.kill()
    probe.plan(GREETERS, CHECK, slow.format(0))
    cells = probe.samerun("run", "--json").cells.values()
    assert [cell["reused"] for cell in cells] == [True, False]


@pytest.mark.container
def test_a_run_that_departs_from_the_plan_evicts_nothing(greeters):
    greeters.write("test_it.py", "def test_a(): pass\ndef test_b(): assert False\n")
    greeters.plan(
        GREETERS,
        '[checks.t]\nsnapshots = "new"\ninputs = "test_it.py"\npytest = []',
        '[[checks.t.expect]]\ntests = "*::test_b"',
    )
    first = run(greeters)
    assert not run(greeters, "--no-expect", status=1)["reused"]
    assert not run(greeters, "--", "-k", "test_b")["reused"]
    again = run(greeters)
    assert (again["reused"], again["verdict_digest"]) == (True, first["verdict_digest"])


@pytest.mark.container
def test_release_executes_every_cell(probe):
    run(probe)
    (released,) = probe.samerun("release", "--json").cells.values()
    assert not released["reused"]


@pytest.mark.container
def test_a_run_that_reuses_all_loads_no_runtime_and_no_gateway(probe):
    run(probe)
    script = "import sys; from samerun import api; print(api.run().cells[0].reused, *sys.modules)"
    reused, *modules = subprocess.check_output(
        [sys.executable, "-c", script],
        cwd=probe.folder,
        env=os.environ | probe.environment,
        text=True,
    ).split()
    heavy = ("docker", "aiohttp", "rattler", "samerun.models.live_server", "cryptography")
    assert (reused, [name for name in modules if name.startswith(heavy)]) == ("True", [])


@pytest.mark.container
def test_a_shipped_results_folder_plants_nothing(probe, make_project, tmp_path):
    run(probe)
    clone = make_project(shutil.copytree(probe.folder, tmp_path / "clone"))
    assert not run(clone)["reused"]

    mine = tmp_path / "mine"
    mine.write_text("precious")
    (ignore := clone.folder / ".samerun/greetings/.gitignore").unlink()
    ignore.symlink_to(mine)
    assert "is a link" in clone.samerun("run", status=2).err
    assert mine.read_text() == "precious"


@pytest.mark.container
def test_a_damaged_or_edited_store_is_a_miss(probe, monkeypatch):
    monkeypatch.setenv("SAMERUN_CACHE", probe.environment["SAMERUN_CACHE"])
    run(probe)
    with open_cache(rehash=False) as cache:
        store = ResultStore(cache, probe.folder / "samerun.toml")
        result = store.latest(CELL)
        identity = result.record.identity
        pointer = store.folder(CELL) / identity.removeprefix("sha256:")
        sha256, *rest = pointer.read_text().split()
        entry = cache.find(sha256).holder
        forged = entry.read_bytes().replace(b'"passed"', b'"failed"')
        assert cache.add([forged]).sha256 == hashlib.sha256(forged).hexdigest() != sha256
        for file, content in [
            (entry, forged),
            (entry, b""),
            (result.log.holder, b"x" * result.log.holder.stat().st_size),
            (pointer, " ".join([hashlib.sha256(forged).hexdigest(), *rest]).encode()),
            (pointer, b"\xff"),
        ]:
            intact = file.read_bytes()
            file.write_bytes(content)
            assert store.get(CELL, identity) is None
            file.write_bytes(intact)
            assert store.get(CELL, identity) == result
        entry.write_bytes(forged)
    assert not run(probe)["reused"]


@pytest.mark.parametrize(
    ("act", "due"),
    [
        (lambda p: (p.folder / "data/case.txt").touch(), SourceCheck("same")),
        (lambda p: p.write("notes.txt", "outside its scope"), SourceCheck("same")),
        (
            lambda p: p.plan("# Why.", GREETERS, CHECK, '[checks.b]\ncommand = ["b"]'),
            SourceCheck("same"),
        ),
        (lambda p: p.plan("half saved ["), SourceCheck("different", "samerun.toml")),
        (lambda p: (p.folder / "data/out").symlink_to("/"), SourceCheck("unobserved")),
        (lambda p: p.write("data/more.txt", ""), SourceCheck("different", "data/more.txt")),
        (lambda p: shutil.rmtree(p.folder / "data"), SourceCheck("different", "data/case.txt")),
        (
            lambda p: edit_keeping_size_and_time(p.folder / "data/case.txt", "two"),
            SourceCheck("different", "data/case.txt"),
        ),
        (
            lambda p: p.plan(GREETERS, CHECK, "timeout = 5"),
            SourceCheck("different", "samerun.toml"),
        ),
    ],
)
@pytest.mark.parametrize("looked_before", [False, True])
def test_source_is_same_different_or_unobserved(
    probe, tmp_path, monkeypatch, act, due, looked_before
):
    monkeypatch.chdir(probe.folder)
    files = ProjectFiles(Project(Path("samerun.toml")), tmp_path)
    watch = Watch(files, CopiedFiles({"probe": files.folder(".").copy(["data"], "")}, {}, {}))
    if looked_before:
        assert watch.check(CELL) == SourceCheck("same")
    act(probe)
    assert watch.check(CELL) == due


@pytest.mark.parametrize("edited", ["code/a.txt", "add.diff"])
def test_a_patched_path_snapshot_is_watched(project, tmp_path, edited):
    plan = project.plan(
        'name = "local"\npython = "3.11"\nchecks.probe.command = ["true"]',
        'snapshots.old = { path = "code", include = "." }',
        'snapshots.new = { base = "old", patch = "add.diff" }',
    )
    project.write("code/a.txt", "one")
    project.write("add.diff", "--- /dev/null\n+++ b/b.txt\n@@ -0,0 +1 @@\n+one\n")
    files = ProjectFiles(Project(plan), tmp_path)
    patches = read_patches(files.project)
    tree = patched(files.project.plan, "new", files.snapshot_tree("new"), patches, tmp_path)
    watch = Watch(files, CopiedFiles({}, {"new": tree}, patches))
    assert watch.check(CELL) == SourceCheck("same")
    project.write(edited, (project.folder / edited).read_text().replace("one", "two"))
    assert watch.check(CELL) == SourceCheck("different", Path(edited).name)
