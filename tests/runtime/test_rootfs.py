from samerun.runtime.rootfs import unpacked
from samerun.store.cache import open_cache
from samerun.store.tree import Spool


def test_folders_of_a_family_share_intact_files_and_never_a_damaged_one(tmp_path, monkeypatch):
    monkeypatch.setenv("SAMERUN_CACHE", str(tmp_path))
    with open_cache(rehash=False) as cache:
        with Spool(cache.scratch) as spool:
            tree = {"lib/kept": spool.add(b"kept"), "lib/hurt": spool.add(b"hurt")}
        first = unpacked(cache, "first", lambda: tree, family="f")
        (first / "lib/hurt").write_bytes(b"HURT")
        second = unpacked(cache, "second", lambda: tree, family="f")
        assert (second / "lib/kept").samefile(first / "lib/kept")
        assert (second / "lib/hurt").read_bytes() == b"hurt"

        (second / "lib/kept").write_bytes(b"KEPT")
        for name in ("first", "second"):
            assert (
                unpacked(cache, name, lambda: tree, family="f") / "lib/kept"
            ).read_text() == "kept"
