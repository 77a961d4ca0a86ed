"""The strict reading of ZIP and tar files, and its limits."""

import bz2
import lzma
import random
import struct
import tarfile
import zipfile

import pytest

from samerun.audit.comparison import limits
from samerun.audit.comparison.archives import PastLimits, read_archive
from samerun.audit.comparison.folders import read_folder
from samerun.errors import Malformed
from support.distributions import PURE, SDIST, TOP, gzipped, tar_bytes, tar_entry, zip_bytes

FILES = {"a.py": b"one\n", "deep/" * 30 + "caf\u00e9.txt": b"two\n" * 100_000, "empty": b""}
SMALL = {"a.py": b"one\n"}


def link(name, target, kind=tarfile.SYMTYPE):
    return tar_entry(f"{TOP}/{name}", type=kind, linkname=target)


def pax(content, kind=tarfile.XHDTYPE):
    return tar_entry("header", content, type=kind)


def zip_entry(name, **fields):
    entry = zipfile.ZipInfo(name)
    for field, value in fields.items():
        setattr(entry, field, value)
    return entry


def with_header_bytes(entry, at, data):
    header = bytearray(entry[:512])
    header[at : at + len(data)] = data
    header[148:156] = b" " * 8
    header[148:156] = b"%06o\0 " % sum(header)
    return bytes(header) + entry[512:]


@pytest.mark.parametrize(
    ("suffix", "data"),
    [
        (".tar.gz", lambda: gzipped(tar_bytes(FILES, mtime=1.5))),
        (".TGZ", lambda: gzipped(tar_bytes(FILES, tar_format=tarfile.GNU_FORMAT)) + bytes(99)),
        (".tar.bz2", lambda: bz2.compress(tar_bytes(FILES, tar_format=tarfile.USTAR_FORMAT))),
        (".tar.xz", lambda: lzma.compress(pax(b"13 comment=a\n", b"g") + tar_bytes(FILES))),
        (".zip", lambda: zip_bytes({f"{TOP}/{path}": data for path, data in FILES.items()})),
    ],
)
def test_every_kind_of_sdist_gives_the_files_below_its_top_folder(shelf, suffix, data):
    contents = read_archive(shelf.put(TOP + suffix, data()))
    assert contents.read(contents.members) == FILES
    assert contents.read([*FILES, "absent"], max_bytes=4) == {"a.py": b"one\n", "empty": b""}


def test_a_link_stands_for_the_file_that_it_leads_to(shelf):
    links = link("doc/b", "../here/a.py") + link("here", ".") + link("lost", "nothing")
    contents = read_archive(shelf.sdist(SMALL, extra=links))
    assert contents.members["doc/b"] == contents.members["a.py"]
    assert contents.read(["doc/b", "lost"]) == {"doc/b": b"one\n"}
    assert (contents.members["here"].link, contents.members["lost"].link) == (".", "nothing")


@pytest.mark.parametrize("target", ["nothing/../a.py", "a.py/../a.py", "a.py/", "a.py/."])
def test_a_link_that_the_system_cannot_follow_is_not_the_file(shelf, target):
    assert read_archive(shelf.sdist(SMALL, extra=link("b", target))).members["b"].link == target


def test_a_commit_s_links_resolve_inside_the_commit_only(tmp_path):
    top = tmp_path / "commit"
    (top / "sub").mkdir(parents=True)
    for path in (top / "LICENSE", tmp_path / "outside"):
        path.write_text("text")
    (top / "sub/LICENSE").symlink_to("../LICENSE")
    (top / "sub/out").symlink_to("../../outside")
    members = read_folder(top, "sub/")
    assert members.keys() == {"LICENSE", "out"}
    assert members["LICENSE"] == read_folder(top, ".")["LICENSE"]
    assert members["out"].link == "../../outside"


AMBIGUOUS_ZIPS = {
    "twice": zip_bytes([("a", b"1"), ("a", b"2")]),
    "different ways": zip_bytes({"a\\b": b""}),
    "name b'caf": zip_bytes({"cafXX": b""}).replace(b"XX", "\u00e9".encode()),
    "'../a' is not a plain": zip_bytes({"../a": b""}),
    "'/a' is not a plain": zip_bytes({"/a": b""}),
    "'C:a' is not a plain": zip_bytes({"C:a": b""}),
    "'a/./b' is not a plain": zip_bytes({"a/./b": b""}),
    "control character": zip_bytes({"a.py\0.txt": b""}),
    "folder, and also": zip_bytes({"a": b"", "a/b": b""}),
    "link or another": zip_bytes([(zip_entry("a", external_attr=0o120777 << 16), b"b")]),
    "set-user-ID": zip_bytes([(zip_entry("a", external_attr=0o104755 << 16), b"")]),
    "only some installers": zip_bytes([(zip_entry("a", external_attr=0o755 << 16), b"")]),
    "another archive": zip_bytes(SMALL, comment=b"PK\3\4"),
    "comment in it": zip_bytes([(zip_entry("a", comment=b"PK\1\2"), b"")]),
    "not where it says": zip_bytes(SMALL, comment=zip_bytes({"b": b""})),
    "does not start": b"#!/bin/sh\n" + zip_bytes(SMALL),
    "after its end": zip_bytes(SMALL) + b"more",
    "disagree": zip_bytes(SMALL).replace(b"a.py", b"b.py", 1),
    "'a.py': it was changed": zip_bytes(SMALL, method=0).replace(b"one", b"two"),
    "Deflate": zip_bytes(SMALL, method=zipfile.ZIP_BZIP2),
}


@pytest.mark.parametrize("cause", AMBIGUOUS_ZIPS)
def test_an_ambiguous_zip_is_refused(shelf, cause):
    with pytest.raises(Malformed, match=cause):
        read_archive(shelf.put(PURE, AMBIGUOUS_ZIPS[cause]))


EVIL = tar_entry(f"{TOP}/evil.py", b"x")
AMBIGUOUS_ENTRIES = {
    "twice": tar_entry(f"{TOP}/a.py", b"two"),
    "one top folder": tar_entry("other/a.py"),
    "not a plain path": tar_entry(f"{TOP}/../a.py"),
    "x/' is not a plain": tar_entry(f"{TOP}/x/"),
    "backslash": tar_entry(f"{TOP}/a\\b"),
    "not UTF-8": tar_entry(f"{TOP}/\udcff"),
    "'up' leads out": link("up", "../x"),
    "'root' leads out": link("root", "/etc"),
    "'twisted' leads out": link("a/b", "..") + link("twisted", "a/b/.."),
    "in a circle": link("x", "y") + link("y", "x"),
    "folder, and also": link("x", ".") + tar_entry(f"{TOP}/x/a.py"),
    "hard link": link("b.py", f"{TOP}/a.py", tarfile.LNKTYPE),
    "device": tar_entry(f"{TOP}/null", type=tarfile.CHRTYPE),
    "has content": tar_entry(f"{TOP}/folder", EVIL, type=tarfile.DIRTYPE),
    "after its end": bytes(512) + EVIL,
    "headers is damaged": b"x" * 512 + EVIL,
    "belong to no entry": EVIL[:-1] + b"x",
    "two sizes": pax(b"10 size=0\n") + EVIL,
    "read the size": with_header_bytes(EVIL, 124, b"0_000000001\0"),
    "two tar formats": with_header_bytes(with_header_bytes(EVIL, 257, b"ustar  \0"), 345, b"x"),
    "mixes two": with_header_bytes(pax(b"a\0", tarfile.GNUTYPE_LONGNAME), 257, bytes(8)) + EVIL,
    "repeat": pax(b"9 path=a\n") + pax(b"8 uid=0\n") + EVIL,
    "field 'path'": pax(b"a\0", tarfile.GNUTYPE_LONGNAME) + pax(b"9 path=b\n") + EVIL,
    "field 'size'": pax(b"10 size=1\n", tarfile.XGLTYPE) + EVIL,
    "field 'SUN.holes'": pax(b"15 SUN.holes=1\n") + EVIL,
    "extended headers is damaged": pax(b"21 comment=\n9 path=b\n") + EVIL,
    "ends with an extended": pax(b"9 path=a\n"),
}


@pytest.mark.parametrize("cause", AMBIGUOUS_ENTRIES)
def test_an_ambiguous_tar_entry_is_refused(shelf, cause):
    with pytest.raises(Malformed, match=cause):
        read_archive(shelf.sdist(SMALL, extra=AMBIGUOUS_ENTRIES[cause]))


@pytest.mark.parametrize(
    ("suffix", "pack"), [("gz", gzipped), ("bz2", bz2.compress), ("xz", lzma.compress)]
)
def test_only_one_whole_stream_is_accepted(shelf, suffix, pack):
    whole = tar_bytes(SMALL)
    for data, cause in [
        (pack(whole[:-1024]) + pack(EVIL + bytes(1024)), "second stream"),
        (pack(whole)[:-5], "cut short"),
        (pack(whole[:514]), "cut short"),
        (whole, "damaged"),
    ]:
        with pytest.raises(Malformed, match=cause):
            read_archive(shelf.put(f"{TOP}.tar.{suffix}", data))


def test_a_tar_that_is_also_a_zip_is_refused(shelf):
    packed, inner = gzipped(tar_bytes(SMALL)), zip_bytes({"setup.py": b"evil"})
    both = packed[:3] + b"\4" + packed[4:10] + struct.pack("<H", len(inner)) + inner + packed[10:]
    archive = shelf.put(SDIST, both)
    with zipfile.ZipFile(archive.path) as as_zip, tarfile.open(archive.path) as as_tar:
        assert (as_zip.namelist(), as_tar.getnames()) == (["setup.py"], [f"{TOP}/a.py"])
    with pytest.raises(Malformed, match="like a ZIP"):
        read_archive(archive)


TOO_LARGE = {
    "2 GiB": tar_entry(f"{TOP}/big", size=3 * 2**30),
    "unpacks to more": tar_entry(f"{TOP}/big", size=2**40),
    "100 times": tar_entry(f"{TOP}/big", size=2**30),
    "sparse": tar_entry(f"{TOP}/holes", type=tarfile.GNUTYPE_SPARSE),
    "a sparse": tar_entry(f"{TOP}/holes", pax_headers={"GNU.sparse.major": "1"}),
    "headers are too large": tar_entry("header", type=tarfile.XHDTYPE, size=2**30),
    "name longer": tar_entry(f"{TOP}/{'x' * 2000}"),
    "zeros": bytes(limits.MAX_PADDING_BYTES),
}


@pytest.mark.parametrize("cause", TOO_LARGE)
def test_a_tar_past_the_limits_is_refused_by_its_headers(shelf, cause):
    with pytest.raises(PastLimits, match=cause):
        read_archive(shelf.sdist(SMALL, extra=TOO_LARGE[cause]))


@pytest.mark.parametrize(("size", "cause"), [(3 * 2**30, "2 GiB"), (2**30, "100 times")])
def test_a_zip_bomb_is_refused_by_its_directory(shelf, size, cause):
    data = bytearray(zip_bytes(SMALL))
    struct.pack_into("<I", data, data.index(b"PK\1\2") + 24, size)
    with pytest.raises(PastLimits, match=cause):
        read_archive(shelf.put(PURE, data))


@pytest.mark.parametrize("files", [dict.fromkeys("abcdef", b""), {"a/b/c/d/e/f": b""}])
def test_files_and_folders_are_counted(shelf, monkeypatch, files):
    monkeypatch.setattr(limits, "MAX_ENTRIES", 5)
    for archive in (shelf.sdist(files), shelf.put(PURE, zip_bytes(files))):
        with pytest.raises(PastLimits, match="more than 5"):
            read_archive(archive)


def test_a_tar_with_altered_headers_is_refused_or_read_as_tarfile_reads_it(shelf):
    chance = random.Random(1)
    entries = [
        tar_entry(f"{TOP}/a.py", b"one"),
        tar_entry(f"{TOP}/caf\u00e9", b"two"),
        tar_entry(f"{TOP}/{'long' * 30}", b"three", tar_format=tarfile.GNU_FORMAT),
    ]
    accepted = 0
    for _ in range(400):
        altered = list(entries)
        index = chance.randrange(len(altered))
        at = chance.choice([chance.randrange(560), chance.randrange(124, 136), 156, 257, 345])
        byte = bytes([chance.choice(b"\0 0157/xgLK\x80")])
        if at < 512:
            altered[index] = with_header_bytes(altered[index], at, byte)
        else:
            altered[index] = altered[index][:at] + byte + altered[index][at + 1 :]
        archive = shelf.put(SDIST, gzipped(b"".join(altered) + bytes(1024)))
        try:
            contents = read_archive(archive)
        except (Malformed, PastLimits):
            continue
        accepted += 1
        with tarfile.open(archive.path) as oracle:
            files = {f.name: oracle.extractfile(f).read() for f in oracle if f.isreg()}
        assert contents.read(contents.members) == {n[len(TOP) + 1 :]: d for n, d in files.items()}
    assert accepted > 40
