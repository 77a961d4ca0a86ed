"""No planted change passes, in any part of a wheel or an sdist. Harmless rewrites do."""

import random
import re
import tarfile
import zipfile
from dataclasses import replace

import pytest

from samerun.audit.comparison.archives import PastLimits
from samerun.audit.comparison.foreign import compare_foreign_wheel
from samerun.audit.comparison.members import file_member
from samerun.audit.comparison.outcome import GOOD
from samerun.audit.comparison.sdists import compare_sdists
from samerun.audit.comparison.wheels import compare_wheels
from support.distributions import (
    DATA,
    EGG,
    INFO,
    PURE,
    SDIST,
    SDIST_FILES,
    TAG,
    TOP,
    WHEEL_FILES,
    edited,
    gzipped,
    renamed,
    tar_bytes,
    tar_entry,
    with_record,
    without,
    zip_bytes,
)

SEEDS = range(2)
HARMLESS_LINE = re.compile(rb"Generator:|Metadata-Version:|License-File:|Dynamic:|\s*$")
PAYLOADS = [b"import evil", b"Requires-Dist: evil", b"Root-Is-Purelib: false", b"evil = evil:main"]
NEW_NAMES = ["evil.py", "evil.pth", "evil.pyc", "evil.so", "LICENSE.txt", "RECORD.jws", "PKG-INFO"]


def rewritten_metadata(data, chance):
    head, _, body = data.partition(b"\n\n")
    headers = re.split(rb"\n(?! )", head)
    headers += chance.sample([b"Dynamic: summary", b"Platform: UNKNOWN"], chance.randrange(3))
    chance.shuffle(headers)
    data = b"\n".join(headers) + b"\n\n" + body + b"\n" * chance.randrange(3)
    for old, new in [
        (b"Version: 2.1", b"Version: 2.0"),
        (b"left-pad<3,>=1.2", b"Left.Pad (>=1.2, <3)"),
        (b'os_name == "posix" and extra == "fast"', b"extra=='Fast' and (os_name=='posix')"),
        (b"\n", b"\r\n"),
    ]:
        if chance.random() < 0.5:
            data = data.replace(old, new)
    return data


def rewritten(files, chance):
    """The files in another order, with harmless differences that a change could hide among."""
    files = dict(chance.sample(list(files.items()), len(files)))
    for path in files.keys() & {f"{INFO}/METADATA"}:
        files[path] = rewritten_metadata(files[path], chance)
        files = edited(files, f"{INFO}/WHEEL", b"(1.0)", b"(%d)" % chance.randrange(99))
        files = renamed(files, "/LICENSE", chance.choice(["/LICENSE", "/licenses/LICENSE"]))
    for path in sorted(files.keys() & {"PKG-INFO", f"{EGG}/PKG-INFO"}):
        files[path] = rewritten_metadata(files[path], chance)
    return files


def planted_contents(data, chance):
    """Yield `data` with a change in each of its lines, and with a new line at each place."""
    lines = data.splitlines(keepends=True)
    for index, line in enumerate(lines):
        before, after = b"".join(lines[:index]), b"".join(lines[index + 1 :])
        ending = chance.choice([b"\n", b"\r\n", b"\r"])
        yield before + chance.choice(PAYLOADS) + ending + line + after
        if HARMLESS_LINE.match(line) or b"UNKNOWN" in line:
            continue
        yield before + after
        at = chance.choice([at for at, byte in enumerate(line) if not chr(byte).isspace()])
        yield before + line[:at] + b"7" + line[at:] + after
    yield data + chance.choice(PAYLOADS)


def planted_files(files, chance):
    """Yield each change to one file, as the files and the paths that are executable."""
    for path, data in files.items():
        for changed in planted_contents(data, chance):
            yield {**files, path: changed}, []
        yield files, [path]
        yield without(files, path), []
        for name in (f"{path}x", path.swapcase(), f"other/{path}"):
            yield {**without(files, path), name: data}, []
            yield {**files, name: data}, []
    folders = {path[: path.rfind("/") + 1] for path in files} | {f"{DATA}/purelib/"}
    for folder in sorted(folders):
        for name in NEW_NAMES:
            if folder + name not in files:
                yield {**files, folder + name: chance.choice(PAYLOADS)}, []


@pytest.mark.parametrize("seed", SEEDS)
def test_no_change_to_a_wheel_s_files_passes(shelf, seed):
    chance, rebuilt = random.Random(seed), shelf.wheel()
    files = rewritten(WHEEL_FILES, chance)
    honest = with_record(files)
    assert compare_wheels(shelf.wheel(honest), rebuilt).result == "equivalent"
    record = f"{INFO}/RECORD"
    for planted, executable in planted_files(files, chance):
        for variant in (planted, {**planted, record: honest[record]}):
            published = shelf.wheel(variant, executable=executable)
            assert compare_wheels(published, rebuilt).result == "differs", variant
    for changed in planted_contents(honest[record], chance):
        assert compare_wheels(shelf.wheel({**files, record: changed}), rebuilt).result == "differs"


def test_a_binary_that_does_not_repeat_hides_no_other_change(shelf):
    chance, tag = random.Random(0), "cp312-cp312-linux_x86_64"
    name, files = (
        f"{TOP}-{tag}.whl",
        edited(WHEEL_FILES, f"{INFO}/WHEEL", b"py3-none-any", tag.encode()),
    )
    rebuilt = shelf.wheel({**files, "demo/fast.so": b"\x7fELF as rebuilt"}, name)
    binary = {"demo/fast.so": b"\x7fELF\0libz-0a1b2c3d.so\0"}
    assert compare_wheels(shelf.wheel({**files, **binary}, name), rebuilt).result == "unknown"
    added = [({**files, path: b"\x7fELF"}, []) for path in ("evil.so", "a.libs/libz-0a1b2c3d.so")]
    for planted, executable in [*planted_files(files, chance), *added]:
        published = shelf.wheel({**planted, **binary}, name, executable=executable)
        assert compare_wheels(published, rebuilt).result == "differs", planted


@pytest.mark.parametrize("platform", ["win_amd64", "macosx_11_0_arm64"])
def test_another_platform_explains_no_planted_code(shelf, platform):
    chance, name = random.Random(0), f"{TOP}-py3-none-{platform}.whl"
    source = {path: file_member([data]) for path, data in WHEEL_FILES.items()}
    about_the_build = {f"{INFO}/WHEEL", f"{INFO}/top_level.txt"}
    rebuilt, differing = shelf.wheel(), 0
    for planted, executable in planted_files(WHEEL_FILES, chance):
        published = shelf.wheel(planted, name, executable=executable)
        result = compare_foreign_wheel(published, rebuilt, source).result
        assert result not in GOOD
        new = {path for path, data in planted.items() if data not in WHEEL_FILES.values()}
        if new - about_the_build:
            assert result == "differs", planted
            differing += 1
    assert differing > 100


def test_no_change_to_a_file_name_passes(shelf):
    wheel, sdist = shelf.wheel(), shelf.sdist()
    for at in range(len(PURE) - len(".whl") + 1):
        name = f"{PURE[:at]}x{PURE[at:]}"
        assert compare_wheels(replace(wheel, name=name), wheel).result not in GOOD, name
    for at in range(len(TOP) + 1):
        name = f"{SDIST[:at]}x{SDIST[at:]}"
        assert compare_sdists(replace(sdist, name=name), sdist, TAG).result == "differs", name


@pytest.mark.parametrize("seed", SEEDS)
def test_no_change_to_an_sdist_s_files_passes(shelf, seed):
    chance, rebuilt = random.Random(seed), shelf.sdist()
    files = rewritten(SDIST_FILES, chance)
    assert compare_sdists(shelf.sdist(files), rebuilt, TAG).result == "equivalent"
    for planted, executable in planted_files(files, chance):
        published = shelf.sdist(planted, executable=executable)
        assert compare_sdists(published, rebuilt, TAG).result == "differs", planted
        assert compare_sdists(published, None, TAG).result not in GOOD


@pytest.mark.parametrize("seed", SEEDS)
def test_nothing_can_be_slipped_into_the_structure_of_a_wheel(shelf, seed):
    chance, rebuilt = random.Random(seed), shelf.wheel()
    entries = list(with_record(WHEEL_FILES).items())
    data, evil = zip_bytes(entries), zip_bytes({"evil.pth": b"import evil"})
    variants = [data + evil, zip_bytes(entries, comment=evil)]
    for boundary in re.finditer(b"PK[\1\3\5]", data):
        piece = chance.choice([evil, evil[: evil.index(b"PK\1\2")]])
        variants.append(data[: boundary.start()] + piece + data[boundary.start() :])
    for path, _ in entries:
        at = chance.randrange(len(entries))
        variants.append(zip_bytes([*entries[:at], (path, b"evil"), *entries[at:]]))
        variants.append(data.replace(path.encode(), b"X" + path.encode()[1:], 1))
    for variant in variants:
        assert compare_wheels(shelf.put(PURE, variant), rebuilt).result == "differs"


@pytest.mark.parametrize("seed", SEEDS)
def test_nothing_can_be_slipped_into_the_structure_of_an_sdist(shelf, seed):
    chance, rebuilt = random.Random(seed), shelf.sdist()
    data = tar_bytes(SDIST_FILES)
    for at in range(0, len(data) + 1, 512):
        name = f"{TOP}/{chance.choice([*SDIST_FILES, 'evil.py'])}"
        kind = chance.choice([tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE, tarfile.DIRTYPE])
        renaming = tar_entry("x", pax_headers={"path": f"{TOP}/evil.py"})[:-512]
        for entry in (tar_entry(name, b"evil"), tar_entry(name, type=kind), renaming):
            rest = entry + data[at:]
            for variant in (gzipped(data[:at] + rest), gzipped(data[:at]) + gzipped(rest)):
                assert compare_sdists(shelf.put(SDIST, variant), rebuilt, TAG).result == "differs"


@pytest.mark.parametrize("seed", SEEDS)
def test_a_wheel_with_a_flipped_bit_passes_only_if_zipfile_finds_the_same_files(shelf, seed):
    chance, rebuilt = random.Random(seed), shelf.wheel()
    passed = 0
    for _ in range(150):
        data = bytearray(rebuilt.path.read_bytes())
        data[chance.randrange(len(data))] ^= 1 << chance.randrange(8)
        published = shelf.put(PURE, data)
        try:
            result = compare_wheels(published, rebuilt).result
        except PastLimits:
            continue
        if result in GOOD:
            passed += 1
            try:
                oracle = zipfile.ZipFile(published.path)
            except NotImplementedError:
                continue  # The bit was in "version needed", and pip installs nothing.
            with oracle:
                assert {n: oracle.read(n) for n in oracle.namelist()} == with_record(WHEEL_FILES)
                assert not any(entry.external_attr >> 16 & 0o111 for entry in oracle.infolist())
    assert 0 < passed < 75


def test_harmless_rewrites_pass_in_both_directions(shelf):
    chance = random.Random(0)
    for _ in range(40):
        wheels = [shelf.wheel(rewritten(WHEEL_FILES, chance)) for _ in range(2)]
        assert compare_wheels(*wheels).result in GOOD
        sdists = [shelf.sdist(rewritten(SDIST_FILES, chance)) for _ in range(2)]
        assert compare_sdists(*sdists, TAG).result in GOOD
