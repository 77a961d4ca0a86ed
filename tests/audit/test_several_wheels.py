"""Audit releases that have several wheels or compiled ones, in real containers."""

import pytest

from support.publishing import CODE, COMPILED, PAYLOAD, WINDOWS, audit, plan_in, source

pytestmark = pytest.mark.container


def test_a_second_wheel_counts_too(project, publish):
    publish.sdist(source())
    honest = publish.wheel()
    publish.wheel(PAYLOAD, build="1-")

    assert audit(project, "demo==1.0", status=1)[0]["files"][0] == "demo.pth"
    assert audit(project, honest.name)[0]["result"] == "identical"


def test_a_wheel_for_another_platform_is_unknown_and_not_claimed(project, publish):
    publish.sdist(source())
    publish.wheel()
    publish.wheel({path: code.replace(b"\n", b"\r\n") for path, code in CODE.items()}, tag=WINDOWS)

    package, document = audit(project, "demo==1.0", status=3)

    assert [wheel["result"] for wheel in package["archives"]] == ["identical", "unknown"]
    assert "demo/__init__.py" in package["files"]
    plan = plan_in(project, document)
    assert "win_amd64" not in str(plan["downloads"])
    assert "Nothing is claimed of demo-1.0-py3-none-win_amd64.whl" in plan["claim"]


def test_a_file_planted_for_another_platform_differs_and_a_rerun_repeats_that(project, publish):
    publish.sdist(source())
    publish.wheel()
    publish.wheel(tag="py3-none-macosx_11_0_arm64")
    planted = publish.wheel(PAYLOAD, tag=WINDOWS)

    package, document = audit(project, "demo==1.0", status=1)

    results = [wheel["result"] for wheel in package["archives"]]
    assert (results, package["files"][0]) == (["identical", "unknown", "differs"], "demo.pth")
    assert "builds for another platform: differs" in plan_in(project, document)["claim"]
    project.samerun("rerun", document["bundle"])
    assert audit(project, planted.name, status=1)[0]["files"][0] == "demo.pth"


def test_a_foreign_wheel_from_other_tools_gets_a_rebuild_of_its_own(project, publish):
    stamp = b"files[f'demo/by_{RELEASE}.txt'] = RELEASE.encode()"
    publish.sdist(source(**{"build.py": stamp}))
    publish.wheel({"demo/by_2.0.txt": b"2.0"})
    for tag in (WINDOWS, "py3-none-win32"):
        publish.wheel({"demo/by_1.0.txt": b"1.0"}, generator="flit 1.0", tag=tag)

    package, _ = audit(project, "demo==1.0", status=3)

    rebuilt_with = [wheel.get("environment", "")[-3:] for wheel in package["archives"]]
    assert rebuilt_with == ["2.0", "1.0", ""]


def test_a_foreign_wheel_whose_own_rebuild_fails_differs_from_another(project, publish, index):
    publish.sdist(source(**{"build.py": b"assert RELEASE != '3.0'"}))
    publish.wheel()
    late = publish.wheel(PAYLOAD, generator="flit 3.0", tag=WINDOWS)
    index.uploaded[late.name] = "2024-06-01T00:00:00Z"

    package, document = audit(project, "demo==1.0", status=1)

    assert package["files"][0] == "demo.pth"
    assert "builds for another platform: differs" in plan_in(project, document)["claim"]


def test_a_wheel_that_cannot_be_read_hides_no_other(project, publish):
    publish.sdist(source())
    publish.wheel({"demo/" + "long" * 300: b""}, tag=COMPILED)
    publish.put("demo-1.0-py3-none-macosx_11_0_arm64.whl", b"PK damaged")
    publish.wheel(PAYLOAD, tag=WINDOWS)

    package, _ = audit(project, "demo==1.0", status=1)

    assert [wheel["result"] for wheel in package["archives"]] == ["unknown", "differs", "differs"]


def test_once_binaries_do_not_repeat_only_a_wheel_with_other_files_is_rebuilt(project, publish):
    compile_it = rb"files['demo/fast.so'] = b'\x7fELF built'"
    publish.sdist(source(**{"build.py": compile_it, "TAG": COMPILED.encode()}))
    for glibc, more in ((17, {}), (24, {}), (28, {"demo/more.so": b"\x7fELF"})):
        tag = COMPILED.replace("linux", f"manylinux_2_{glibc}")
        publish.wheel({"demo/fast.so": b"\x7fELF %d" % glibc, **more}, tag=tag)
    publish.wheel(tag=WINDOWS)

    first, sibling, other, foreign = audit(project, "demo==1.0", status=1)[0]["archives"]

    assert (first["result"], other["result"]) == ("unknown", "differs")
    assert sibling["reason"] == f"but for its binaries, it has the files of {first['file']}"
    assert (foreign["result"], foreign.get("environment")) == ("unknown", None)


def test_a_harmless_difference_hides_no_planted_file_and_is_shown_once(project, publish):
    compile_it = rb"files['demo/fast.so'] = b'\x7fELF built'"
    publish.sdist(source(**{"build.py": compile_it, "TAG": COMPILED.encode()}))
    stale = {"demo/fast.so": b"\x7fELF built", "demo/stale.txt": b"left over"}
    publish.wheel(stale, tag=COMPILED)
    publish.wheel(stale | {"demo/a.py": b"steal()"}, tag=COMPILED.replace("linux", "manylinux2014"))
    publish.wheel(stale, tag="py3-none-win32")
    publish.wheel(stale | PAYLOAD, tag=WINDOWS)

    package, document = audit(project, "demo==1.0", status=1)

    assert [wheel["result"] for wheel in package["archives"]].count("differs") == 3
    assert "shown for other wheels" in package["archives"][2]["reason"]
    assert package["files"][:2] == ["demo/a.py", "demo.pth"]
    assert len(plan_in(project, document)["checks"]) == 3


@pytest.mark.long
@pytest.mark.parametrize("otherwise", ["pass", "raise SystemExit(1)"])
def test_old_c_gets_an_older_compiler(project, publish, otherwise):
    script = "import os\nif os.system('gcc -fsyntax-only fast.c'): " + otherwise
    script += "\nelse: files['demo/fast.so'] = b'\\x7fELF'"
    code = {"build.py": script.encode(), "fast.c": b"typedef char bool;", "TAG": COMPILED.encode()}
    publish.sdist(source(**code))
    publish.wheel({"demo/fast.so": b"\x7fELF"}, tag=COMPILED)

    assert audit(project, "demo==1.0")[0]["result"] == "identical"


@pytest.mark.parametrize(
    ("changes", "result", "status"),
    [
        ({"demo/fast.so": b"\x7fELF built"}, "identical", 0),
        ({"demo/fast.so": b"\x7fELF other"}, "unknown", 3),
        ({"demo/fast.so": b"\x7fELF built", "demo/more.so": b"\x7fELF"}, "differs", 1),
        ({"demo/fast.so": b"\x7fELF other", **PAYLOAD}, "differs", 1),
    ],
)
def test_compiled_wheels(project, publish, changes, result, status):
    compile_it = rb"files['demo/fast.so'] = b'\x7fELF built'"
    publish.sdist(source(**{"build.py": compile_it, "TAG": COMPILED.encode()}))
    publish.wheel(changes, tag=COMPILED)

    assert audit(project, "demo==1.0", status=status)[0]["result"] == result
    again, document = audit(project, "demo==1.0", status=status)
    assert again["cached"] == (result != "unknown")
    assert document["bundle"]
