import os
from pathlib import Path

import pytest

from samerun.runtime.rootfs import unpacked
from samerun.store.cache import open_cache
from samerun.store.layers import FILE_TIME
from samerun.store.tree import Spool


def test_a_layer_is_unpacked_once_and_again_if_it_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("SAMERUN_CACHE", str(tmp_path))
    with open_cache(rehash=False) as cache:
        with Spool(cache.scratch) as spool:
            tree = {"lib/file": spool.add(b"kept")}
        root = unpacked(cache, "layer", lambda: tree)
        assert (unpacked(cache, "layer", dict) / "lib/file").read_text() == "kept"
        for damaged in (b"HURT", b"kep", b"kept and more"):
            (root / "lib/file").write_bytes(damaged)
            os.utime(root / "lib/file", (FILE_TIME, FILE_TIME))
            assert (unpacked(cache, "layer", lambda: tree) / "lib/file").read_text() == "kept"


@pytest.mark.container
def test_a_container_that_started_on_a_damaged_layer_gets_no_job(project):
    project.environment["SAMERUN_RUNTIME"] = "bubblewrap"
    project.write(
        "samerun.toml",
        'name = "damaged"\npython = "3.11"\nrequirements = ["mdurl==0.1.0"]\n'
        "[snapshots.none]\nrequirements = []\n"
        '[checks.c]\ncommand = ["python", "-c", "import mdurl._url as m; '
        "assert 'HURT' not in open(m.__file__).read()\"]\n",
    )
    project.samerun("run")
    roots = Path(project.environment["SAMERUN_CACHE"], "roots")
    found = list(roots.glob("*/*/lib/python3.11/site-packages/mdurl-0.1.0.dist-info"))
    assert found
    for info in found:
        with open(info.with_name("mdurl") / "_url.py", "a") as source:
            source.write("# HURT\n")
    project.samerun("run", "--fresh")
