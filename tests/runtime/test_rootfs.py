import os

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
