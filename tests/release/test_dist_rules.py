"""Which files `release --dist` chooses, and what it refuses because PyPI would."""

import zipfile
from dataclasses import replace

import pytest

from samerun.errors import SamerunError
from samerun.release.dist.archive import read_archive
from samerun.release.dist.choosing import Candidate, choose_uploads
from samerun.release.dist.file_rules import review
from samerun.store.tree import Spool
from support.small_projects import make_sdist
from support.wheels import make_wheel

HEAD = "Metadata-Version: 2.4\nName: demo\nVersion: 1.0\n"
MANYLINUX = "cp311-cp311-manylinux_2_17_x86_64.manylinux2014_x86_64"


def candidate(path, snapshot="here", python="3.11"):
    with Spool(path.parent) as spool:
        file = spool.add(path.read_bytes())
    return Candidate(path.name, file, snapshot, python, "Repair it.")


def sdist(folder, version="1.0", metadata="", files=None):
    info = HEAD.replace("1.0", version) + metadata
    return make_sdist(folder, "demo", version, {"PKG-INFO": info} | (files or {}))


def names(folder, *candidates):
    return [chosen.name for chosen in choose_uploads(candidates, folder, pytest.fail)]


def refusal(folder, *candidates):
    with pytest.raises(SamerunError) as raised:
        names(folder, *candidates)
    return str(raised.value)


@pytest.mark.parametrize(
    ("metadata", "words"),
    [
        ("Requires-Dist: a @ https://u:secret@example.org/a.zip\n", "requires a by a direct URL"),
        ("Requires-Dist: a >>> 1\n", "its metadata is invalid"),
        ("Provides-Dist: a >>> 1\n", "invalid requirement 'a >>> 1'"),
        ("Classifier: Topic :: Nonsense\n", "'Topic :: Nonsense' is unknown"),
        ("Classifier: Private :: Do Not Upload\n", "forbids an upload"),
        ("Classifier: Natural Language :: Ukranian\n", "with 'Natural Language :: Ukrainian'"),
        ("\nTitle\n=====\n\n`open\n", "reStructuredText: line 4: "),
        ("\n```sh\nls\n```\n\n[a](b)_\n`open\n", "set its content type to text/markdown"),
        ("Description-Content-Type: text/html\n", "its metadata is invalid"),
        ("Author-email: Ada <ada@localhost>\n", "'ada@localhost' is invalid"),
        ("Project-URL: Source, git@example.org:a.git\n", "'Source' is not an http"),
        ("Home-page: https://example.org:port\n", "'Home-page' is not an http"),
        (f"Project-URL: {'a' * 33}, https://example.org\n", "1 to 32 characters"),
        (f"Summary: {'a' * 513}\n", "longer than 512"),
        ("License: MIT\nLicense-Expression: MIT\n", "both License and License-Expression"),
        ("License-File: LICENSE\n", "it lacks demo-1.0/LICENSE"),
        ("Colour: blue\n", "'colour' is unknown"),
    ],
)
def test_bad_metadata_is_refused_with_the_files_name(tmp_path, metadata, words):
    said = refusal(tmp_path, candidate(sdist(tmp_path, metadata=metadata)))
    assert "\n  demo-1.0.tar.gz: " in said and words in said and "secret" not in said


@pytest.mark.parametrize(
    "metadata",
    [
        "Description-Content-Type: text/markdown; variant=GFM\n\n`open\n",
        "\nTitle\n=====\n\nWords.\n",
        "Author-email: Ada <ada@example.org>, Bob <bob@example.org>\n",
        "License-Expression: MIT\nLicense-File: COPYING\nClassifier: Typing :: Typed\n",
    ],
)
def test_good_metadata_is_taken(tmp_path, metadata):
    good = sdist(tmp_path, metadata=metadata, files={"COPYING": "Do."})
    assert names(tmp_path, candidate(good)) == [good.name]


def test_a_licence_file_counts_only_from_metadata_2_4_as_for_twine(tmp_path):
    old = make_wheel(tmp_path, "demo", "1.0", metadata="License-File: LICENSE\n")
    assert names(tmp_path, candidate(old)) == [old.name]


def test_a_local_version_is_named_once_for_all_files(tmp_path):
    files = [sdist(tmp_path, "1.0+g1a2"), make_wheel(tmp_path, "demo", "1.0+g1a2")]
    said = refusal(tmp_path, *map(candidate, files))
    assert f"{files[0].name}, {files[1].name}: its version has the local part +g1a2." in said
    assert said.count("tagged commit") == 1


@pytest.mark.parametrize(
    ("platform", "step"),
    [
        ("linux_x86_64", "Repair it."),
        ("manylinux_2_28_x86_64.linux_x86_64", "Repair it."),
        ("macosx_13_3_arm64", "MACOSX_DEPLOYMENT_TARGET"),
        ("freebsd_14_0_amd64", "Leave that wheel out"),
    ],
)
def test_a_platform_that_pypi_does_not_take_is_refused(tmp_path, platform, step):
    wheel = make_wheel(tmp_path, "demo", "1.0", tag=f"cp311-abi3-{platform}")
    said = refusal(tmp_path, candidate(wheel))
    assert f"{wheel.name}: it has the platform tag {platform.split('.')[-1]}." in said
    assert step in said


def test_a_files_name_must_follow_from_its_metadata(tmp_path):
    capital = make_wheel(tmp_path, "Demo", "1.0")
    assert "its name must start with demo-1.0-" in refusal(tmp_path, candidate(capital))
    other = make_sdist(tmp_path, "demo", "2.0", {"PKG-INFO": HEAD})
    assert "its name must be demo-1.0.tar.gz" in refusal(tmp_path, candidate(other))
    renamed = capital.rename(tmp_path / "other-1.0-py3-none-any.whl")
    assert "it lacks other-1.0.dist-info/METADATA" in refusal(tmp_path, candidate(renamed))


@pytest.mark.parametrize(
    ("path", "content", "compression", "words"),
    [
        ("demo-1.0.dist-info/entry_points.txt", "[console_scripts]\na/b = c:d", 0, "named 'a/b'"),
        ("demo-1.0.dist-info/entry_points.txt", "a = b", 0, "entry points are malformed"),
        ("demo/data", "a", zipfile.ZIP_LZMA, "other than deflate"),
    ],
)
def test_a_wheels_contents_are_held_to_the_rules(tmp_path, path, content, compression, words):
    wheel = make_wheel(tmp_path, "demo", "1.0")
    with zipfile.ZipFile(wheel, "a", compression) as archive:
        archive.writestr(path, content)
    assert words in refusal(tmp_path, candidate(wheel))


def test_a_damaged_file_is_named(tmp_path):
    (wheel := tmp_path / "demo-1.0-py3-none-any.whl").write_text("not a ZIP")
    assert f"{wheel.name} cannot be unpacked" in refusal(tmp_path, candidate(wheel))


def test_a_large_file_gets_a_warning_and_a_zip_bomb_is_refused(tmp_path):
    small = candidate(make_wheel(tmp_path, "demo", "1.0"))
    archive = read_archive(small.name, small.file, tmp_path)
    large = review(replace(archive, size=101 * 2**20, unpacked_size=2**30), "")
    assert large.faults == [] and "has 101.0 MiB. PyPI takes at most 100" in large.warnings[0]
    (fault,) = review(replace(archive, unpacked_size=2**30), "").faults
    assert "ZIP bomb" in fault.cause


def test_a_manylinux_tag_that_auditwheel_has_not_confirmed_is_refused(tmp_path):
    wheel = candidate(make_wheel(tmp_path, "demo", "1.0", tag="py3-none-manylinux2014_x86_64"))
    assert names(tmp_path, wheel) == [wheel.name]
    assert "Repair it." in refusal(tmp_path, replace(wheel, is_audited=False))


def test_equal_files_are_chosen_once(tmp_path):
    wheel = make_wheel(tmp_path, "demo", "1.0")
    copies = [candidate(wheel), candidate(wheel, python="3.12"), candidate(wheel, "oldest")]
    assert names(tmp_path, *copies) == [wheel.name]


def test_two_files_of_one_name_are_refused_with_what_differs(tmp_path):
    first = candidate(make_wheel(tmp_path, "demo", "1.0", {"a.py": "", "b.py": "1"}))
    other = make_wheel(tmp_path, "demo", "1.0", {"a.py": "", "b.py": "2", "c.py": ""})
    said = refusal(tmp_path, first, candidate(other, python="3.12"))
    assert "'here' on Python 3.12. They differ in b.py, c.py." in said and "samerun lock" in said
    assert "sdist = false" in refusal(tmp_path, first, candidate(other, "second"))


def test_wheels_from_elsewhere_take_the_place_of_only_their_own_projects(tmp_path):
    own = [sdist(tmp_path), make_wheel(tmp_path, "demo", "1.0", tag="cp311-cp311-linux_x86_64")]
    sibling = make_wheel(tmp_path, "demo-tools", "3.0")
    tags = ["cp311-abi3-macosx_11_0_arm64", "cp311-abi3-win_amd64", MANYLINUX]
    foreign = [make_wheel(tmp_path, "demo", "1.0", tag=tag) for tag in tags]
    candidates = [*map(candidate, own), candidate(sibling, "tools")]
    candidates += [candidate(wheel, "built", None) for wheel in foreign]
    expected = sorted(path.name for path in [own[0], sibling, *foreign])
    assert names(tmp_path, *candidates) == expected


def test_one_projects_files_must_agree_in_version_and_name(tmp_path):
    source = candidate(sdist(tmp_path))
    stale = candidate(make_wheel(tmp_path, "demo", "0.9"), "built", None)
    assert "files of demo have two versions" in refusal(tmp_path, source, stale)
    other = candidate(make_wheel(tmp_path, "other", "1.0"))
    assert "'here' has files of two projects" in refusal(tmp_path, source, other)
