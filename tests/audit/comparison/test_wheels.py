"""Examples of each rule for wheels."""

import importlib.metadata
import zipfile

import pytest

from samerun.audit.comparison import harmless
from samerun.audit.comparison.members import file_member
from samerun.audit.comparison.wheels import compare_wheels, wheel_faults
from support.distributions import (
    DATA,
    INFO,
    PURE,
    WHEEL_FILES,
    edited,
    record_line,
    renamed,
    summary,
    with_record,
    without,
)

METADATA, WHEEL, RECORD = f"{INFO}/METADATA", f"{INFO}/WHEEL", f"{INFO}/RECORD"
RECORDED = with_record(WHEEL_FILES)
WITHOUT_DATA = {path: data for path, data in WHEEL_FILES.items() if not path.startswith(DATA)}


def test_the_same_bytes_are_identical(shelf):
    published = shelf.wheel(WITHOUT_DATA, "Demo.Kit-1.0-py3-none-any.whl")
    assert summary(compare_wheels(published, shelf.wheel(WITHOUT_DATA))) == ("identical", [])


def test_order_times_and_compression_leave_the_same_contents(shelf):
    published = shelf.wheel({"demo/": b"", **dict(reversed(RECORDED.items()))}, year=1999, method=0)
    assert summary(compare_wheels(published, shelf.wheel())) == ("same-contents", [])


def test_each_change_is_named_in_the_order_of_the_paths(shelf):
    files = {**without(WHEEL_FILES, "demo.pth"), "demo/evil.py": b"", "demo/table.json": b"{}"}
    published = shelf.wheel(files, executable=["demo/__init__.py"])
    assert summary(compare_wheels(published, shelf.wheel()))[1] == [
        ("missing", "demo.pth"),
        ("mode", "demo/__init__.py"),
        ("added", "demo/evil.py"),
        ("changed", "demo/table.json"),
    ]


@pytest.mark.parametrize(
    ("path", "old", "new", "reason"),
    [
        (WHEEL, b"maker (1.0)", b"maker 2", harmless.GENERATOR),
        (WHEEL, b"any\n", b"any\n\n", harmless.LAYOUT),
        (METADATA, b"\n", b"\r\n", harmless.LAYOUT),
        (METADATA, b"Summary: A demonstration\n", b"summary:A demonstration \n", harmless.LAYOUT),
        (METADATA, b"\n\nDemo\n====\n", b"\nDescription: Demo\n  ====\n  ", harmless.LAYOUT),
        (METADATA, b"left-pad<3,>=1.2", b"Left_Pad (>=1.2, <3)", harmless.SPELLING),
        (METADATA, b"Name: demo-kit", b"Name: Demo.Kit", harmless.SPELLING),
        (METADATA, b"Version: 2.1", b"Version: 2.4\nDynamic: summary", harmless.BOOKKEEPING),
        (METADATA, b"License-File: LICENSE", b"Platform: UNKNOWN", harmless.BOOKKEEPING),
        (f"{INFO}/top_level.txt", b"\n", b"\r\n", harmless.LAYOUT),
        (RECORD, b"\n", b"\r\n", harmless.RECORD),
    ],
)
def test_a_listed_difference_is_equivalent(shelf, path, old, new, reason):
    files = edited(RECORDED if path == RECORD else WHEEL_FILES, path, old, new)
    result, [change] = compare_wheels(shelf.wheel(files), shelf.wheel())
    assert (result, change.path, change.note) == ("equivalent", path, reason)


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        (METADATA, b"Requires-Dist: left", b"\nRequires-Dist: left"),
        (METADATA, b"Requires-Dist: left", b" Requires-Dist: left"),
        (METADATA, b"Requires-Dist: left", b"Requires-Dist : left"),
        (METADATA, b"        and to share", b"and to share"),
        (METADATA, b"\n        and to share", b"\r        and to share"),
        (METADATA, b"File: LICENSE", b"File: LICENSE\rRequires-Dist: evil"),
        (METADATA, b"File: LICENSE", b"File: LICENSE\n Requires-Dist: evil"),
        (METADATA, b"File: LICENSE", b"File: ../../secret"),
        (METADATA, b"\n\nDemo", b"\n \nDemo"),
        (METADATA, b"Version: 1.0\n", b"Version: 1.0\nVersion: 1.0\n"),
        (METADATA, b"Version: 2.1", b"Version: 2.1\nMetadata-Version: 2.1"),
        (METADATA, b"Version: 2.1", b"Version: 3.0"),
        (METADATA, b"Metadata-", b"\xef\xbb\xbfMetadata-"),
        (METADATA, b">=3.9", b">= 3.9"),
        (METADATA, b"~=2.0", b"~=2.0.0"),
        (METADATA, b" and extra", b" or extra"),
        (METADATA, b"left-pad<3,>=1.2", b"left-pad @ https://example.org/evil.whl"),
        (METADATA, b"~=2.0", b"~=v2.0"),
        (METADATA, b"Name: demo-kit", b"Name: demo-kit "),
        (WHEEL, b"true", b"True"),
        (WHEEL, b"true", b"true "),
        (WHEEL, b"Root-Is-Purelib", b"root-is-purelib"),
        (WHEEL, b"(1.0)", b"(1.0)\n Root-Is-Purelib: false"),
        (WHEEL, b"any\n", b"any\n\nRoot-Is-Purelib: false\n"),
        (WHEEL, b"py3-", b"py2.py3-"),
        (f"{INFO}/entry_points.txt", b" = ", b"="),
        (f"{INFO}/entry_points.txt", b"\n", b"\r\n"),
        ("demo/__init__.py", b"\n", b"\r\n"),
        ("demo/_vendor/other-2.dist-info/METADATA", b"\n", b"\r\n"),
    ],
)
def test_a_difference_that_only_looks_harmless_differs(shelf, path, old, new):
    published = shelf.wheel(edited(WHEEL_FILES, path, old, new))
    assert summary(compare_wheels(published, shelf.wheel())) == ("differs", [("changed", path)])


def test_the_wheel_s_own_folders_may_be_spelled_otherwise(shelf):
    files = renamed({**WHEEL_FILES, METADATA: b"other"}, "demo_kit-", "Demo.Kit-")
    info, name = "Demo.Kit-1.0.dist-info", "Demo.Kit-1.0-py3-none-any.whl"
    spelling, changed = compare_wheels(shelf.wheel(files, name, info), shelf.wheel()).changes
    assert (spelling.path, spelling.result) == (info, "equivalent")
    assert (changed.path, changed.rebuilt_path) == (f"{info}/METADATA", METADATA)


@pytest.mark.parametrize(
    ("old", "new", "result"),
    [
        ("/LICENSE", "/licenses/LICENSE", "equivalent"),
        ("/LICENSE", "/licenses/LICENSE.pth", "differs"),
        ("/LICENSE", "/direct_url.json/LICENSE", "differs"),
        (f"{INFO}/LICENSE", "LICENSE", "differs"),
        ("/entry_points.txt", "/licenses/entry_points.txt", "differs"),
    ],
)
def test_only_a_licence_may_move_and_only_within_dist_info(shelf, old, new, result):
    moved = shelf.wheel(renamed(WHEEL_FILES, old, new))
    assert compare_wheels(moved, shelf.wheel()).result == result
    assert compare_wheels(shelf.wheel(), moved).result == result


def test_a_universal_wheel_is_equivalent_to_one_for_python_3(shelf):
    files = edited(WHEEL_FILES, WHEEL, b"Tag:", b"Tag: py2-none-any\nTag:")
    published = shelf.wheel(files, PURE.replace("py3", "py2.py3"))
    result, changes = compare_wheels(published, shelf.wheel())
    assert (result, {change.note for change in changes}) == ("equivalent", {harmless.PYTHON_TAG})


SBOM = b"""{
"bomFormat": "CycloneDX", "serialNumber": "urn:1",
"metadata": {"timestamp": "noon", "tools": {"components": [{"bom-ref": "maker@1"}]}},
"components": [{"bom-ref": "pad", "version": "1.2"}],
"dependencies": [{"ref": "maker@1"}, {"ref": "pad"}]
}"""


@pytest.mark.parametrize(
    ("old", "new", "result"),
    [
        (b"urn:1", b"urn:2", "equivalent"),
        (b"noon", b"night", "equivalent"),
        (b"maker@1", b"maker@2", "equivalent"),
        (b"maker@1", b"pad", "differs"),
        (b"1.2", b"1.3", "differs"),
        (b'"version"', b'"version": "9", "version"', "differs"),
        (b', {"ref": "pad"}', b"", "differs"),
        (SBOM, b"[]", "differs"),
        (SBOM, b"[" * 5000, "differs"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_an_sbom_may_describe_another_build_of_the_same_contents(shelf, old, new, result):
    path = f"{INFO}/sboms/demo.cdx.json"
    files = {**WHEEL_FILES, path: SBOM}
    published = shelf.wheel(edited(files, path, old, new))
    assert compare_wheels(published, shelf.wheel(files)).result == result


def test_a_build_number_differs_even_with_the_same_bytes(shelf):
    name = PURE.replace("-py3", "-1-py3")
    comparison = compare_wheels(shelf.wheel(name=name), shelf.wheel())
    assert summary(comparison) == ("differs", [("changed", name)])


PTH_LINE = record_line("demo.pth", b"demo\n")


@pytest.mark.parametrize(
    ("new", "cause"),
    [
        (b"", "does not list"),
        (PTH_LINE + b"../../bin/python,,\n", "not a file of the wheel"),
        (PTH_LINE + b"demo/,,\n", "not a file of the wheel"),
        (PTH_LINE * 2, "repeated"),
        (record_line("demo.pth", b"evil\n"), "wrong hash"),
        (record_line("demo.pth", b"evil\n", "sha512"), "wrong hash"),
        (record_line("demo.pth", b"demo\n", "md5"), "wrong hash"),
        (PTH_LINE.replace(b",5", b",6"), "wrong hash or size"),
        (b"demo.pth,,\n", "wrong hash"),
        (b"\xff", "UTF-8"),
    ],
)
def test_a_false_record_differs_even_if_the_rebuild_has_it(shelf, new, cause):
    wheel = shelf.wheel(edited(RECORDED, RECORD, PTH_LINE, new))
    result, [change] = compare_wheels(wheel, wheel)
    assert (result, change.kind, change.path) == ("differs", "ambiguous", RECORD)
    assert cause in change.note
    assert wheel_faults(wheel) == [change]


def test_a_record_may_use_a_stronger_hash(shelf):
    files = edited(RECORDED, RECORD, PTH_LINE, record_line("demo.pth", b"demo\n", "sha512"))
    assert compare_wheels(shelf.wheel(files), shelf.wheel()).result == "equivalent"


def test_a_signature_of_record_is_an_added_file(shelf):
    published = shelf.wheel({**RECORDED, f"{RECORD}.jws": b"{}"})
    comparison = compare_wheels(published, shelf.wheel())
    assert summary(comparison) == ("differs", [("added", f"{RECORD}.jws")])


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("other-1.0.dist-info/METADATA", "2 .dist-info"),
        ("other-1.0.DIST-INFO/", "2 .dist-info"),
        (f"{DATA}/purelib/demo/__init__.py", "over each other"),
        (f"{DATA}/platlib/DEMO.pth", "over each other"),
        (f"{DATA}/data/lib/python3.12/site-packages/demo.pth", "over each other"),
        (f"{DATA}/data/bin/demo-tool", "over each other"),
        (f"{DATA}/purelib/pip-99.dist-info/METADATA", "into a .dist-info"),
        (f"{DATA}/elsewhere/file", "no folder that installers know"),
        ("other-1.0.data/purelib/demo.pth", "whether 'other-1.0.data'"),
        (f"{INFO}/licenses/a\u2028victim.py\u2028/LICENSE", "control character"),
        ("../up.py", "not a plain path"),
    ],
)
def test_an_ambiguous_wheel_differs_even_from_itself(shelf, path, cause):
    wheel = shelf.wheel({**WHEEL_FILES, path: b""})
    result, [change] = compare_wheels(wheel, wheel)
    assert (result, change.kind, change.path) == ("differs", "ambiguous", PURE)
    assert cause in change.note


def test_the_data_folder_must_be_spelled_as_the_file_name(shelf):
    [fault] = wheel_faults(shelf.wheel(name=PURE.replace("demo_kit", "Demo.Kit")))
    assert "its .data folder" in fault.note


def test_dist_info_must_not_pass_for_that_of_another_project(shelf, tmp_path):
    info = "demo-kit-1.0.dist-info"
    wheel = shelf.wheel(renamed(WITHOUT_DATA, INFO, info), info=info)
    with zipfile.ZipFile(wheel.path) as archive:
        archive.extractall(tmp_path / "site")
    assert list(importlib.metadata.distributions(name="demo", path=[str(tmp_path / "site")]))
    assert compare_wheels(wheel, shelf.wheel(WITHOUT_DATA)).result == "differs"


def test_a_wheel_must_be_the_release_that_its_name_says(shelf):
    [fault] = wheel_faults(shelf.wheel(name=PURE.replace("1.0", "2.0")))
    assert "another release" in fault.note


@pytest.mark.parametrize(
    "paths",
    [["demo/TABLE.json"], ["Demo/x.py"], ["caf\u00e9", "cafe\u0301"], ["demo.pth."], ["x/"]],
)
def test_confusable_names_and_empty_folders_need_the_rebuild_to_have_them(shelf, paths):
    wheel = shelf.wheel({**WHEEL_FILES, **dict.fromkeys(paths, b"")})
    assert "ambiguous" in [change.kind for change in compare_wheels(wheel, shelf.wheel()).changes]
    assert compare_wheels(wheel, wheel).result == "identical"


def test_a_rebuild_that_cannot_be_read_proves_nothing(shelf):
    assert compare_wheels(shelf.wheel(), shelf.put(PURE, b"broken")).result == "unknown"


EXTENSION = "demo/_fast.cpython-312-x86_64-linux-gnu.so"
LIBRARY = "demo.libs/libz-0a1b2c3d.so.1.3"
BUILT = b"\x7fELF as rebuilt"
LOADER = b"\x7fELF\0libz-0a1b2c3d.so.1.3\0"


def compiled(shelf, files, platform="linux_x86_64"):
    tag = f"cp312-cp312-{platform}"
    base = edited(WHEEL_FILES, WHEEL, b"py3-none-any", tag.encode())
    return shelf.wheel({**base, EXTENSION: BUILT, **files}, f"demo_kit-1.0-{tag}.whl")


@pytest.mark.parametrize(
    ("files", "result"),
    [
        ({}, "identical"),
        ({EXTENSION: LOADER}, "unknown"),
        ({EXTENSION: LOADER, f"{INFO}/sboms/auditwheel.cdx.json": b"{}"}, "differs"),
        ({EXTENSION: b"#!/bin/sh"}, "differs"),
        ({EXTENSION: LOADER, "demo/__init__.py": b"evil"}, "differs"),
        ({EXTENSION: LOADER, "demo/more.so": BUILT}, "differs"),
        ({EXTENSION: LOADER, LIBRARY: BUILT}, "differs"),
        ({f"{INFO}/sboms/evil.pyc": b""}, "differs"),
    ],
)
def test_a_compiled_wheel_is_compared_in_all_but_its_binaries(shelf, files, result):
    assert compare_wheels(compiled(shelf, files), compiled(shelf, {})).result == result


@pytest.mark.parametrize(
    ("files", "result"),
    [
        ({}, "unknown"),
        ({"demo.libs/": b""}, "unknown"),
        ({EXTENSION: LOADER, LIBRARY: BUILT}, "differs"),
    ],
)
def test_auditwheel_s_work_is_at_best_unknown(shelf, files, result):
    published = compiled(shelf, files, "manylinux_2_17_x86_64")
    assert compare_wheels(published, compiled(shelf, {})).result == result


@pytest.mark.parametrize(
    ("files", "result"),
    [
        ({"demo.libs/libz-11111111.so.1": BUILT}, "unknown"),
        ({"demo.libs/libz-11111111.so.1": b"import os"}, "differs"),
        ({"demo.libs/libevil-11111111.so.1": BUILT}, "differs"),
        ({"demo.libs/libz-11111111.so.1": BUILT, "demo.libs/libz-22222222.so": BUILT}, "differs"),
    ],
)
def test_a_library_that_the_rebuild_has_under_another_hash_is_unknown(shelf, files, result):
    rebuilt = compiled(shelf, {"demo.libs/libz-00000000.so.1.3": BUILT})
    assert compare_wheels(compiled(shelf, files), rebuilt).result == result


@pytest.mark.parametrize(("binary", "result"), [(LOADER, "unknown"), (BUILT, "differs")])
def test_an_sbom_is_unknown_only_beside_a_binary_that_does_not_repeat(shelf, binary, result):
    path = f"{INFO}/sboms/demo.json"
    published = compiled(shelf, {EXTENSION: binary, path: b"[1]"})
    assert compare_wheels(published, compiled(shelf, {path: b"[2]"})).result == result


def test_a_wheel_that_installs_anywhere_is_pure_whatever_its_other_tags(shelf):
    published = compiled(shelf, {EXTENSION: LOADER}, "any.linux_x86_64")
    assert compare_wheels(published, compiled(shelf, {})).result == "differs"


def test_a_binary_that_the_build_did_not_compile_must_repeat(shelf):
    published, shipped = compiled(shelf, {EXTENSION: LOADER}), {"a.so": file_member([BUILT])}
    assert compare_wheels(published, compiled(shelf, {}), shipped).result == "differs"
    pure = [shelf.wheel({**WHEEL_FILES, EXTENSION: data}) for data in (LOADER, BUILT)]
    assert compare_wheels(*pure).result == "differs"


@pytest.mark.parametrize(
    ("code", "more", "result"),
    [
        ("src/fast.c", {}, "unknown"),
        ("src/fast.c", {LIBRARY: BUILT, f"{INFO}/sboms/demo.json": b"{}"}, "unknown"),
        ("src/other.c", {}, "differs"),
        ("src/fast.txt", {}, "differs"),
        ("src/fast.c", {"demo/more.so": BUILT}, "differs"),
        ("src/fast.c", {"demo/fast.py": b"MZ = evil()"}, "differs"),
    ],
)
def test_an_extension_that_the_rebuild_failed_to_compile_is_unknown(shelf, code, more, result):
    source = {code: file_member([b""])}
    assert compare_wheels(compiled(shelf, more), shelf.wheel(), source).result == result


def test_a_binary_beside_those_that_the_rebuild_compiled_is_added(shelf):
    published, source = compiled(shelf, {"demo/more.so": BUILT}), {"more.c": file_member([b""])}
    assert compare_wheels(published, compiled(shelf, {}), source).result == "differs"


def test_code_that_starts_like_a_binary_is_still_code(shelf):
    wheels = [compiled(shelf, {"demo/m.py": data}) for data in (b"MZ = evil()", b"MZ = 1")]
    assert compare_wheels(*wheels).result == "differs"
