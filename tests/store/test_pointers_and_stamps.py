import os
import time

from samerun.store.cache import read_pointer, write_pointer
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
