import io
import os
import shutil
import struct
import subprocess
import unicodedata
import warnings
import zipfile
import zlib

import pytest

from samerun.core.formats import sealing
from samerun.core.trust.policy import TrustPolicy
from samerun.core.trust.verify import verify_bundle
from samerun.errors import Exit, Refused, SamerunError
from samerun.verify.reader import open_bundle, open_zip
from support.simulator import Pipe, Simulator, read_zip, write_folder

ACCENTED = "inputs/café menu.txt"


def zipped(files, *extra, top="hints/", stream=None, method=zipfile.ZIP_STORED):
    stream = stream or io.BytesIO()
    with warnings.catch_warnings(action="ignore"), zipfile.ZipFile(stream, "w", method) as archive:
        for name, data in [*((top + path, data) for path, data in files.items()), *extra]:
            archive.writestr(name, data)
    return stream.getvalue()


def verify_zip(data, key):
    return verify_bundle(open_zip(io.BytesIO(data), "x.zip"), TrustPolicy.of(key.public))


def verify_path(path, key):
    with open_bundle(path) as bundle:
        return verify_bundle(bundle, TrustPolicy.of(key.public))


def patched(data, at, form, *values):
    return data[:at] + struct.pack(form, *values) + data[at + struct.calcsize(form) :]


@pytest.fixture(scope="module")
def accented_zip(key, tmp_path_factory):
    simulator = Simulator(inputs={ACCENTED.removeprefix("inputs/"): b"1", "empty": b""})
    return simulator.release(key, tmp_path_factory.mktemp("accented") / "x.zip")


@pytest.mark.needs("zip", "unzip")
@pytest.mark.parametrize(
    "again",
    [
        "zip -qr ../again.zip hints",
        "zip -qr -0 ../again.zip hints",
        "zip -qr -fz ../again.zip hints",
        "zip -qr - hints | cat > ../again.zip",
        "cd hints && zip -qr ../../again.zip .",
        "mv hints 'hints (1)' && zip -qr ../again.zip . && echo note | zip -qz ../again.zip",
    ],
)
def test_unpacked_and_zipped_again_by_the_usual_tools(accented_zip, key, tmp_path, again):
    subprocess.run(["unzip", "-q", accented_zip, "-d", tmp_path / "here"], check=True)
    assert verify_path(tmp_path / "here/hints", key).as_expected
    assert verify_path(tmp_path / "here", key).as_expected
    subprocess.run(again, shell=True, cwd=tmp_path / "here", check=True)
    assert ACCENTED in verify_path(tmp_path / "again.zip", key).files.sums


def test_zipped_again_by_shutil(accented_zip, key, tmp_path):
    write_folder(read_zip(accented_zip), tmp_path / "hints")
    shutil.make_archive(tmp_path / "again", "zip", tmp_path, "hints")
    assert verify_path(tmp_path / "again.zip", key).as_expected


def test_as_macos_hands_it_back(accented_zip, key, tmp_path):
    files = {unicodedata.normalize("NFD", p): d for p, d in read_zip(accented_zip).items()}
    files[".DS_Store"] = b"x"
    data = zipped(files, ("__MACOSX/hints/._a", b"x"), stream=Pipe(), method=zipfile.ZIP_DEFLATED)
    verified = verify_zip(data, key)
    assert verified.ignored == ["__MACOSX/hints/._a", ".DS_Store"]
    assert b"".join(verified.chunks(ACCENTED)) == b"1"
    assert verify_path(write_folder(files, tmp_path), key).ignored == [".DS_Store"]


def test_as_powershell_zips_it(honest, key):
    files = {path.replace("/", "\\"): data for path, data in honest.items()}
    assert verify_zip(zipped(files, top="hints\\"), key).as_expected


def entry(name, **fields):
    info = zipfile.ZipInfo(name)
    for field, value in fields.items():
        setattr(info, field, value)
    return info


def second_name(name):
    return struct.pack("<HHBI", 0x7075, 5 + len(name), 1, zlib.crc32(b"hints/.DS_Store")) + name


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["hints/README.md"], "'hints/README.md' are two entries of one name"),
        (["hints/readme.MD"], "'hints/readme.MD' are two entries of one name"),
        (["hints/é", "hints/e\u0301"], "two entries of one name"),
        (["hints/README.md/"], "two entries of one name"),
        (["hints/README.md/x"], "two entries of one name"),
        (["hints/INPUTS/.DS_Store"], "'hints/INPUTS' are two entries of one name"),
        (["hints/a/../b"], "'hints/a/../b' is not a plain path"),
        (["hints/../"], "'hints/..' is not a plain path"),
        (["hints\\..\\b"], "is not a plain path"),
        (["hints//b"], "is not a plain path"),
        (["/etc/b"], "'/etc/b' is an absolute name"),
        (["C:\\b"], "is an absolute name"),
        (["hints/\x1b[2J"], "holds a control character"),
        (["beside.txt"], "beside.txt: it was added: it lies outside the top folder"),
        (["other/SHA256SUMS"], "other/SHA256SUMS: it was added"),
        (["hints/" + "a/" * 64 + "b"], "more than 64 folders deep"),
        (["hints/" + "a" * 1024], "longer than 1024 bytes"),
        ([entry("hints/.DS_Store", external_attr=0o120777 << 16)], ".DS_Store' is a link"),
        ([entry("hints/.DS_Store", compress_type=zipfile.ZIP_BZIP2)], "another method"),
        ([entry("hints/.DS_Store", extra=second_name(b"hints/README.md"))], "a second name"),
    ],
)
def test_hostile_entries(honest, key, names, message):
    assert verify_zip(zipped(honest), key).as_expected
    with pytest.raises(Refused) as caught:
        verify_zip(zipped(honest, *((name, b"") for name in names)), key)
    assert message in caught.value.problem
    assert "\x1b" not in caught.value.problem


@pytest.mark.parametrize(
    "at", [6, 8, 14, 18, 22, 36], ids=["flags", "method", "crc", "packed", "size", "name"]
)
def test_local_and_central_headers_that_disagree(honest, key, at):
    data = zipped(honest)
    with pytest.raises(Refused, match=f"headers of 'hints/{next(iter(honest))}' disagree"):
        verify_zip(patched(data, at, "B", data[at] ^ 2), key)


def test_a_data_descriptor_that_disagrees(honest, key):
    data = zipped(honest, stream=Pipe())
    with pytest.raises(Refused, match="disagree"):
        verify_zip(patched(data, data.index(b"PK\7\x08") + 4, "<I", 0), key)


def test_an_entry_that_only_a_streaming_unpacker_would_see(honest, key):
    stream = io.BytesIO(zipped(honest, ("hints/hidden", b"evil")))
    with zipfile.ZipFile(stream, "a") as archive:
        archive.filelist.pop()
        archive.comment = b""  # makes zipfile write its directory again
    with pytest.raises(Refused, match="stray bytes follow it"):
        verify_zip(stream.getvalue(), key)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: b"",
        lambda data: b"<html>404</html>",
        lambda data: data[:-1],
        lambda data: data[: len(data) // 2],
        lambda data: data + b"x",
        lambda data: b"#!/bin/sh\n" + data,
        lambda data: data + data,
    ],
)
def test_a_file_that_is_not_one_whole_zip(honest, key, spoil):
    with pytest.raises(Refused, match=r"x\.zip: "):
        verify_zip(spoil(zipped(honest)), key)


@pytest.mark.parametrize("from_end", [18, 26, 38, 82], ids=["end", "disks", "locator", "end64"])
def test_one_part_of_a_split_zip(honest, key, from_end, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 1)
    data = zipped(honest)
    assert verify_zip(data, key).as_expected
    with pytest.raises(Refused, match="end record"):
        verify_zip(patched(data, len(data) - from_end, "B", 2), key)


def claiming_size(size):
    """A ZIP whose SHA256SUMS unpacks to 1 MiB, whatever its headers say."""
    data = zipped({"SHA256SUMS": bytes(2**20)}, method=zipfile.ZIP_DEFLATED)
    return patched(patched(data, 22, "<I", size), data.index(b"PK\1\2") + 24, "<I", size)


def test_a_file_that_unpacks_to_more_than_it_says(key):
    with pytest.raises(Refused, match="SHA256SUMS: it unpacks to more than its header says"):
        verify_zip(claiming_size(10), key)


def test_a_document_past_the_limit_is_not_read(key):
    with pytest.raises(Refused, match="SHA256SUMS: it is larger than 64 MiB"):
        verify_zip(claiming_size(sealing.MAX_DOCUMENT_BYTES + 1), key)


def test_a_zip_past_the_limit_on_size_is_not_read(key):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("hints/bomb", b"")
        archive.filelist[0].file_size = sealing.MAX_UNPACKED_BYTES + 1
    with pytest.raises(Refused, match="more than 32 GiB; the largest file is 'hints/bomb'"):
        verify_zip(stream.getvalue(), key)


def test_a_zip_past_the_limit_on_entries_is_refused_by_its_last_bytes(key):
    count = sealing.MAX_ENTRIES + 1
    data = struct.pack("<4sQ12xQQQQ", b"PK\6\6", 44, count, count, 0, 0)
    data += struct.pack("<4s4xQI", b"PK\6\7", 0, 1)
    data += struct.pack("<4s4xHHIIH", b"PK\5\6", 0xFFFF, 0xFFFF, 0, 0, 0)
    with pytest.raises(Refused, match="more than 250,000 entries"):
        verify_zip(data, key)


def test_a_folder_past_the_limits(honest, key, tmp_path, monkeypatch):
    write_folder(honest, tmp_path)
    os.truncate(tmp_path / "README.md", sealing.MAX_UNPACKED_BYTES)
    with pytest.raises(Refused, match="more than 32 GiB"):
        verify_path(tmp_path, key)
    monkeypatch.setattr(sealing, "MAX_ENTRIES", 20)
    with pytest.raises(Refused, match="more than 20 entries"):
        verify_path(tmp_path, key)


@pytest.mark.parametrize("name", ["README.md", "inputs"])
def test_a_link_in_a_folder_is_not_followed(honest, key, tmp_path, name):
    folder = write_folder(honest, tmp_path / "hints")
    (folder / name).symlink_to((folder / name).rename(tmp_path / name))
    with pytest.raises(Refused, match=f"'{name}' is a link"):
        verify_path(folder, key)


def test_a_pipe_in_a_folder_is_not_opened(honest, key, tmp_path):
    os.mkfifo(write_folder(honest, tmp_path) / "pipe")
    with pytest.raises(Refused, match="'pipe' is a link or another special file"):
        verify_path(tmp_path, key)


def test_a_path_that_is_no_bundle(key, tmp_path):
    with pytest.raises(Refused, match="it has no SHA256SUMS"):
        verify_path(tmp_path, key)
    with pytest.raises(SamerunError, match="does not exist") as caught:
        verify_path(tmp_path / "typo.zip", key)
    assert caught.value.exit_status == Exit.FAILED
