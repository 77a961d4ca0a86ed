import os
import time

from samerun.store.cache import open_cache, read_pointer, write_pointer
from samerun.store.stamps import stamp_at

A, B = "a" * 64, "b" * 64


def test_a_pointer_that_was_edited_cut_or_moved_counts_as_missing(tmp_path):
    pointer = tmp_path / "key"
    assert read_pointer(pointer) == []
    write_pointer(pointer, A, B)
    assert read_pointer(pointer) == [A, B]
    intact = pointer.read_text()
    assert read_pointer(pointer.rename(tmp_path / "other key")) == []
    for damaged in (intact.replace(A, B), intact[:-1], intact[65:], ""):
        pointer.write_text(damaged)
        assert read_pointer(pointer) == []


def test_an_edit_that_keeps_the_size_and_the_time_changes_the_stamp(tmp_path):
    file = tmp_path / "file"
    assert stamp_at(file) is None
    file.write_text("one")
    before = stamp_at(file)
    assert stamp_at(file) == before
    time.sleep(0.02)  # a file system's clock ticks only every few milliseconds
    file.write_text("two")
    os.utime(file, ns=(before.modified_ns, before.modified_ns))
    assert stamp_at(file) != before


def test_an_entry_that_a_link_has_replaced_is_judged_by_its_content(tmp_path, monkeypatch):
    monkeypatch.setenv("SAMERUN_CACHE", str(tmp_path / "cache"))
    with open_cache(rehash=False) as cache:
        entry = cache.add([b"kept"])
        entry.holder.symlink_to(entry.holder.rename(tmp_path / "moved"))
        assert cache.find(entry.sha256).read() == b"kept"
        (tmp_path / "moved").write_bytes(b"damaged")
        assert cache.find(entry.sha256) is None
