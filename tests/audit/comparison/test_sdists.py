"""Examples of each rule for sdists."""

import tarfile

import pytest

from samerun.audit.comparison.members import file_member
from samerun.audit.comparison.sdists import compare_sdists
from samerun.audit.comparison.unread import excusing_unread
from support.distributions import (
    COMMITTED,
    EGG,
    NOT_PACKED,
    SDIST,
    SDIST_FILES,
    TAG,
    TOP,
    edited,
    renamed,
    summary,
    tar_entry,
    without,
)

SOURCES, REQUIRES = f"{EGG}/SOURCES.txt", f"{EGG}/requires.txt"


@pytest.fixture
def compare(shelf):
    def compare(*files, **options):
        return summary(compare_sdists(shelf.sdist(*files, **options), shelf.sdist(), TAG))

    return compare


def test_the_same_files_are_identical_or_have_the_same_contents(compare):
    assert compare() == ("identical", [])
    assert compare(mtime=5, uname="ada") == ("same-contents", [])


def test_a_file_of_the_commit_needs_no_build(compare):
    files = {**SDIST_FILES, **NOT_PACKED}
    assert compare(files) == ("same-contents", [])
    assert compare(edited(files, SOURCES, b"LICENSE", b"LICENSE\nci/notes.txt"))[0] == "equivalent"


def test_a_file_is_generated_only_if_the_build_makes_it(compare):
    files = {**without(SDIST_FILES, "LICENSE"), "demo/_version.py": b"evil", "m4/host.m4": b""}
    assert compare(files, executable=["pyproject.toml"]) == (
        "differs",
        [
            ("missing", "LICENSE"),
            ("changed", "demo/_version.py"),
            ("added", "m4/host.m4"),
            ("mode", "pyproject.toml"),
        ],
    )


@pytest.mark.parametrize(
    ("path", "old", "new", "result"),
    [
        ("PKG-INFO", b"Version: 2.1", b"Version: 1.2", "equivalent"),
        (f"{EGG}/PKG-INFO", b"\n", b"\r\n", "equivalent"),
        (REQUIRES, b"left-pad<3,>=1.2", b"Left_Pad>=1.2,<3", "equivalent"),
        (REQUIRES, b'os_name == "posix"', b"os_name=='posix'", "equivalent"),
        (SOURCES, b"LICENSE\n", b"\nLICENSE\r\n", "equivalent"),
        ("PKG-INFO", b"left-pad", b"leftpad", "differs"),
        (REQUIRES, b'[fast:os_name == "posix"]\n', b"", "differs"),
        (REQUIRES, b"1.2\n", b"1.2\\\n", "differs"),
        (SOURCES, b"demo/table.json\n", b"", "differs"),
        (SOURCES, b"LICENSE", b"LICENSE\n../../secret", "differs"),
        (SOURCES, b"LICENSE", b"LICENSE\nci/notes.txt", "differs"),
        (f"{EGG}/entry_points.txt", b"\n", b"\r\n", "differs"),
        ("setup.cfg", b"= ", b"= evil", "differs"),
    ],
)
def test_generated_metadata_has_the_harmless_list_and_no_more(compare, path, old, new, result):
    assert compare(edited(SDIST_FILES, path, old, new)) == (result, [("changed", path)])


def test_egg_info_must_be_where_setuptools_looks_for_it(compare):
    assert compare(renamed(SDIST_FILES, "demo_kit.egg", "Demo.Kit.egg"))[0] == "differs"


@pytest.mark.parametrize(
    ("published", "rebuilt", "result"),
    [
        (b"2.2", b"2.1", "differs"),
        (b"2.4", b"2.4\nDynamic: Requires-Dist", "differs"),
        (b"2.4", b"2.2\nDynamic: license-file", "equivalent"),
        (b"2.4\nDynamic: Requires-Dist", b"2.4", "equivalent"),
        (b"2.1", b"2.4\nDynamic: Requires-Dist", "equivalent"),
    ],
)
def test_pkg_info_must_not_make_open_requirements_final(shelf, published, rebuilt, result):
    sdists = [shelf.sdist(edited(SDIST_FILES, "PKG-INFO", b"2.1", v)) for v in (published, rebuilt)]
    assert compare_sdists(*sdists, TAG).result == result


@pytest.mark.parametrize("project", ["", "."])
@pytest.mark.parametrize(
    ("path", "result"),
    [("vendor/a.py", "unknown"), ("vendor/a.pyc", "differs"), ("vendored.py", "differs")],
)
def test_only_a_source_file_in_a_submodule_is_unknown(shelf, project, path, result):
    comparison = compare_sdists(shelf.sdist({**SDIST_FILES, path: b""}), shelf.sdist(), TAG)
    assert excusing_unread(comparison, ["vendor"], project).result == result


def test_committed_metadata_is_data(shelf):
    path = "tests/old.egg-info/PKG-INFO"
    published = shelf.sdist({**SDIST_FILES, path: b"Name: old\r\n"})
    rebuilt = shelf.sdist({**SDIST_FILES, path: b"Name: old\n"})
    tag = {**TAG, path: file_member([b"Name: old\n"])}
    assert compare_sdists(published, rebuilt, tag).result == "differs"


def test_a_link_is_judged_by_what_it_leads_to(compare):
    link = tar_entry(f"{TOP}/LICENSE", type=tarfile.SYMTYPE, linkname="pyproject.toml")
    assert compare(without(SDIST_FILES, "LICENSE"), extra=link)[1] == [("changed", "LICENSE")]


def test_another_version_or_an_empty_folder_differs(compare):
    assert compare(name="Demo-Kit-1.0.tar.gz")[0] == "identical"
    assert compare(name="demo_kit-2.0.tar.gz")[0] == "differs"
    folder = tar_entry(f"{TOP}/numpy", type=tarfile.DIRTYPE)
    assert compare(extra=folder) == ("differs", [("added", "numpy")])


def test_an_ambiguous_sdist_differs_even_from_itself(shelf):
    sdist = shelf.sdist(extra=tar_entry(f"{TOP}/LICENSE"))
    assert summary(compare_sdists(sdist, sdist, TAG)) == ("differs", [("ambiguous", SDIST)])


def test_without_a_build_the_rest_is_unknown(shelf):
    published = shelf.sdist({**COMMITTED, "LICENSE": b"other", "PKG-INFO": b""})
    changes = [("changed", "LICENSE"), ("added", "PKG-INFO"), ("changed", SDIST)]
    assert summary(compare_sdists(published, None, TAG)) == ("unknown", changes)
    assert compare_sdists(shelf.sdist(COMMITTED), shelf.put(SDIST, b""), TAG).result == "unknown"


def test_added_bytecode_differs_even_without_a_build(shelf):
    published = shelf.sdist({**COMMITTED, "demo/__pycache__/__init__.cpython-312.pyc": b""})
    assert compare_sdists(published, None, TAG).result == "differs"
