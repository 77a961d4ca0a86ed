"""Which names a disk cannot hold. `tests/hosts/` tries this on exFAT and under wine."""

import ntpath
import random

import pytest

from samerun.errors import SamerunError
from samerun.host import paths
from samerun.host.names import require_fitting_names, unfit_names

UNFIT_ON_WINDOWS = [
    "aux.py",
    "a/NUL",
    "com1 .txt/b",
    "a.",
    "b /c",
    "x:stream",
    "C:/x",
    "..\\x",
    "?",
]
FIT = ["auxiliary.py", "com10", ".a", "é", "a b/c", "A", "x" * 150]


def test_a_disk_of_linux_holds_all_but_a_very_long_name(tmp_path):
    unfit = unfit_names(tmp_path / "new", [*UNFIT_ON_WINDOWS, *FIT, "a", "é" * 128])
    assert list(unfit) == ["é" * 128] and not list(tmp_path.iterdir())


def test_windows_own_rules_are_applied_unseen(monkeypatch, tmp_path):
    monkeypatch.setattr("sys.platform", "win32")
    too_deep = "/".join(["folder"] * 40)
    unfit = unfit_names(tmp_path, [*UNFIT_ON_WINDOWS, too_deep, *FIT[:-1]])
    assert list(unfit) == [*UNFIT_ON_WINDOWS, too_deep]
    with pytest.raises(SamerunError, match=r"aux\.py: aux\.py is the name of a device"):
        require_fitting_names(tmp_path, ["aux.py"], "Rename it.")


def test_no_path_that_stays_inside_leaves_its_folder_by_windows_rules(monkeypatch):
    monkeypatch.setattr(paths, "_IS_WINDOWS", True)
    chance, accepted = random.Random(0), 0
    for _ in range(3000):
        path = "".join(chance.choices(["a", "C", "/", "/", "\\", ":", ".", "..", " "], k=5))
        if paths.stays_inside(path):
            accepted += 1
            place = ntpath.normpath(ntpath.join("D:\\top\\folder", path))
            assert f"{place}\\".startswith("D:\\top\\folder\\"), path
    assert accepted > 300
