"""The differences that an audit shows for real archives, and their order."""

import io
import tarfile

import pytest

from samerun.audit.comparison.archives import Archive
from samerun.audit.comparison.members import file_member
from samerun.audit.comparison.sdists import compare_sdists
from samerun.audit.comparison.wheels import compare_wheels
from samerun.audit.diffs import MOST_DIFFS, MOST_FILE_BYTES, differences
from samerun.store.tree import Spool
from support.wheels import make_wheel


@pytest.fixture
def between_wheels(tmp_path):
    """The differences between two wheels, by path. The tests' RECORDs have no hashes."""

    def compare(rebuilt_files, published_files, **metadata):
        ours = make_wheel(tmp_path / "published", "a", "1", published_files, **metadata)
        theirs = make_wheel(tmp_path / "rebuilt", "a", "1", rebuilt_files)
        published, rebuilt = Archive(ours.name, ours), Archive(theirs.name, theirs)
        found = differences(compare_wheels(published, rebuilt), published, rebuilt)
        return {one.path: one for one in found if not one.path.endswith("/RECORD")}

    return compare


def sdist(path, files):
    with tarfile.open(path, "w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"a-1/{name}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return Archive("a-1.tar.gz", path)


def test_what_runs_unasked_comes_first_in_a_wheel(between_wheels):
    paths = [
        "a-1.data/purelib/y.pth",
        "sitecustomize/__init__.py",
        "z.pth",
        "a-1.dist-info/entry_points.txt",
        "a-1.data/scripts/tool",
        "a-1.dist-info/METADATA",
        "a/z/__init__.py",
        "a/module.py",
        "a/__pycache__/module.cpython-312.pyc",
        "a/program",
        "a/docs/client.py",
        "a/model.pth",
        "a/docs/index.txt",
    ]
    files = dict.fromkeys(paths, "payload\n") | {"a/program": "\x7fELF\0"}
    found = between_wheels({}, files, requires=["evil"])
    assert list(found) == paths
    assert [path for path in paths if not found[path].runs] == ["a/model.pth", "a/docs/index.txt"]
    assert (
        found["z.pth"].diff == "--- source/z.pth\n+++ published/z.pth\n@@ -0,0 +1,1 @@\n+payload\n"
    )


def test_metadata_with_the_same_requirements_runs_nothing(between_wheels):
    found = between_wheels({}, {"a/data.json": "{}"}, metadata="Summary: other\n")
    assert list(found) == ["a/data.json", "a-1.dist-info/METADATA"]
    assert found["a-1.dist-info/METADATA"].runs is None


def test_an_sdist_is_diffed_against_the_commit_where_the_rebuild_lacks_a_file(tmp_path):
    paths = ["hatch_build.py", "setup.py", "a/__init__.py", "a/docs/b.py", "a/data.txt"]
    published = sdist(tmp_path / "published", dict.fromkeys(paths, "new\n"))
    rebuilt = sdist(tmp_path / "rebuilt", {"setup.py": "built\n"})
    with Spool(tmp_path) as spool:
        tag = {path: spool.add(b"old\n") for path in paths}
    comparison = compare_sdists(published, rebuilt, dict.fromkeys(paths, file_member([b"old\n"])))
    found = differences(comparison, published, rebuilt, tag)
    assert [one.path for one in found] == paths
    assert found[0].diff.endswith("-old\n+new\n")
    assert found[1].diff.endswith("-built\n+new\n")
    assert "installed" in found[1].runs


@pytest.mark.parametrize(
    ("old", "new", "note"),
    [
        ("a\nb\n", "a\r\nb\r\n", "only its line ends differ"),
        ("\0ab", "\0abcd", "binary, 5 bytes, against 3 from the source"),
        ("", "a" * (MOST_FILE_BYTES + 1), "no diff is shown: it has 4,194,305 bytes, against 0"),
        ("", "\n" * 200_000, "no diff is shown: it has 200,000 bytes"),
    ],
    ids=["line ends", "binary", "large", "many lines"],
)
def test_a_note_stands_for_a_diff_that_would_not_help(between_wheels, old, new, note):
    found = between_wheels({"a.py": old}, {"a.py": new})["a.py"]
    assert (found.result, found.diff) == ("differs", None)
    assert found.note.startswith(note)


def test_other_line_ends_do_not_bury_a_change(between_wheels):
    old = "".join(f"line {number}\n" for number in range(1000))
    new = old.replace("line 900", "payload").replace("\n", "\r\n")
    found = between_wheels({"a.py": old}, {"a.py": new})["a.py"]
    assert "\n-line 900\n+payload\n" in found.diff
    assert "line ends" in found.note


def test_line_ends_are_not_dropped_in_silence(between_wheels):
    found = between_wheels({"a.sh": "a\r\nb\\\nc\n"}, {"a.sh": "A\r\nb\\\r\nc\n"})["a.sh"]
    assert "line ends" in found.note


def test_a_null_byte_does_not_hide_what_a_pth_file_runs(between_wheels):
    found = between_wheels({}, {"a.pth": "#\0\nimport evil\n"})["a.pth"]
    assert found.diff.endswith("+#\\x00\n+import evil\n")


@pytest.mark.parametrize(
    ("old", "new"), [("a\n", "a\r\n"), ("a\n", None), (None, "")], ids=["ends", "missing", "empty"]
)
def test_files_that_add_nothing_do_not_bury_one_that_does(between_wheels, old, new):
    paths = [f"a/{number}/__init__.py" for number in range(2 * MOST_DIFFS)]
    rebuilt, published = ({} if text is None else dict.fromkeys(paths, text) for text in (old, new))
    first, *rest = between_wheels(rebuilt, published | {"a/z.py": "payload()\n"}).values()
    assert first.diff.endswith("+payload()\n")
    assert not any(one.runs for one in rest)


def test_many_harmless_files_do_not_take_the_diff_of_one_that_runs(between_wheels):
    files = {f"a/{number}.txt": "text\n" for number in range(2 * MOST_DIFFS)}
    found = between_wheels({}, files | {"z.pth": "import evil\n"})
    assert "+import evil" in found["z.pth"].diff
    assert sum(bool(one.diff) for one in found.values()) == MOST_DIFFS
    assert all(one.diff or "no diff is shown" in one.note for one in found.values())


def test_a_damaged_archive_has_only_its_fault(tmp_path):
    wheel = make_wheel(tmp_path, "a", "1")
    (tmp_path / "damaged").write_bytes(b"no zip")
    published, rebuilt = Archive(wheel.name, tmp_path / "damaged"), Archive(wheel.name, wheel)
    (found,) = differences(compare_wheels(published, rebuilt), published, rebuilt)
    assert (found.path, found.kind, found.diff) == (wheel.name, "ambiguous", None)
    assert found.note
