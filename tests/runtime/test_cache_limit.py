"""The cache's size, through the real command line."""

import json
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from samerun.store.eviction import disk_usage
from support.agents import run, write_agent
from support.project import GREETERS
from support.wheels import make_wheel

MIB = 2**20

pytestmark = pytest.mark.container


@pytest.fixture
def own_cache(greeters, tmp_path):
    """A cache for `greeters` alone. It starts with links to the shared one's files."""
    greeters.plan(GREETERS, '[checks.c]\nsnapshots = ["new"]\ncommand = ["true"]')
    greeters.samerun("run")
    shared, cache = Path(greeters.environment["SAMERUN_CACHE"]), tmp_path / "cache"
    lock = (greeters.folder / "samerun.lock/containers/greetings.lock.json").read_text()
    (cache / "blobs").mkdir(parents=True)
    for blob in shared.glob("blobs/*"):
        if blob.name in lock:
            shutil.copy(blob, cache / "blobs")
    greeters.environment["SAMERUN_CACHE"] = str(cache)
    return cache


@pytest.mark.long
def test_a_small_change_costs_little_and_paid_results_outlive_the_rest(
    greeters, own_cache, provider
):
    write_agent(greeters, provider.url, "primary:a")
    plan = (greeters.folder / "samerun.toml").read_text()
    run(greeters)
    before = disk_usage(own_cache / "blobs") + disk_usage(own_cache / "roots")

    wheels = greeters.folder.parent / "wheels"
    wheels.mkdir()
    make_wheel(wheels, "tiny", "1")
    links = f"{greeters.environment['PIP_FIND_LINKS']} {wheels}"
    other = GREETERS.replace("greetings", "other").replace('5"]', '5", "tiny"]')
    greeters.write("other.toml", f'{other}[checks.c]\nsnapshots = ["new"]\ncommand = ["true"]')
    for kind in ("containers", "snapshots"):
        locks = greeters.folder / "samerun.lock" / kind
        shutil.copy(locks / "greetings.lock.json", locks / "other.lock.json")
    greeters.samerun("lock", "--plan", "other.toml", env={"PIP_FIND_LINKS": links})
    greeters.samerun("run", "--plan", "other.toml")
    assert 0 < disk_usage(own_cache / "blobs") + disk_usage(own_cache / "roots") - before < 3 * MIB

    greeters.samerun("run", "--plan", "other.toml", env={"SAMERUN_CACHE_LIMIT": "1MiB"})
    assert disk_usage(own_cache) <= MIB
    parts = greeters.samerun("cache", "--prune", "--json").json["parts"]
    assert [part["entries"] for part in parts] == [0, 0, 0, 2]
    greeters.plan(plan)
    assert run(greeters)["reused"] and len(provider.log) == 1


@pytest.mark.long
def test_only_the_images_that_this_cache_loaded_leave_an_engine(greeters, own_cache, engine):
    # An image of this test's own, so that no other test loses one.
    lock = greeters.folder / "samerun.lock/containers/greetings.lock.json"
    lock.write_text(lock.read_text().replace('"TZ"', f'"T{time.time_ns()}": "", "TZ"'))
    greeters.samerun("run", "--runtime", engine)
    stamps = list(own_cache.glob(f"{engine}/*.stamp"))
    ids_by_stamp = [json.loads(stamp.read_bytes())["ids"] for stamp in stamps]

    def present():
        listing = [engine, "images", "--all", "--quiet", "--no-trunc"]
        listed = subprocess.check_output(listing, text=True).split()
        return [any(image in listed for image in ids) for ids in ids_by_stamp]

    listed = greeters.samerun("cache", "--json", "--runtime", engine).json["parts"][-1]
    assert listed["entries"] == 2 and listed["size"] > 100 * MIB and present() == [True, True]

    # Without its stamp, an image counts as someone else's, also after a run has used it.
    foreign = max(stamps, key=lambda stamp: stamp.stat().st_size)
    record = foreign.read_bytes()
    foreign.unlink()
    greeters.samerun("run", "--fresh", "--runtime", engine, env={"SAMERUN_CACHE_LIMIT": "1MiB"})
    assert present() == [stamp == foreign for stamp in stamps]
    foreign.write_bytes(record)
    greeters.samerun("cache", "--prune", "--runtime", engine)
    assert present() == [False, False]
