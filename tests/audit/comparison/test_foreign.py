"""A wheel for another platform is unknown at best, and differs in all that no platform explains."""

import pytest

from samerun.audit.comparison.foreign import compare_foreign_wheel
from samerun.audit.comparison.members import file_member
from support.distributions import INFO, TOP, WHEEL_FILES, edited, without

WINDOWS, MACOS = "win_amd64", "macosx_11_0_arm64"
MODULE, METADATA = "demo/__init__.py", f"{INFO}/METADATA"
BUILT = {"demo/_fast.so": b"\x7fELF", "demo/_config.py": b"CC = 'gcc'\n"}
SHIPPED = {"demo/helper": b"\x7fELF ready-made"}
SDIST = WHEEL_FILES | SHIPPED | {"src/demo/_win.py": b"import winreg\n", "tests/a.pth": b"import a"}
REPAIRED = {f"{INFO}/DELVEWHEEL": b"Version: 1\n", "demo.libs/msvcp140-0a1b.dll": b"MZ"}
PATCH = b"# start delvewheel patch\r\nadd_dlls()\r\n# end delvewheel patch\r\n"
PATCHED = b'"""""" ' + PATCH + b"\r\n" + WHEEL_FILES[MODULE]


def wheel(shelf, files, platform, **options):
    tag = f"cp312-cp312-{platform}"
    files = edited(files, f"{INFO}/WHEEL", b"py3-none-any", tag.encode())
    return shelf.wheel(files, f"{TOP}-{tag}.whl", **options)


def result(shelf, files, platform, built=BUILT, sdist=SDIST, **options):
    published = wheel(shelf, files, platform, **options)
    rebuilt = wheel(shelf, WHEEL_FILES | SHIPPED | built, "linux_x86_64")
    source = {path: file_member([data]) for path, data in sdist.items()}
    return compare_foreign_wheel(published, rebuilt, source).result


@pytest.mark.parametrize(
    ("platform", "changes"),
    [
        (MACOS, BUILT),
        ("pyemscripten_2025_0_wasm32", {"demo/_fast.wasm32.so": b"\0asm"}),
        (MACOS, {"demo/_events.so": b"\xcf\xfa\xed\xfe", f"{INFO}/top_level.txt": b"more\n"}),
        (MACOS, {"demo/_config.py": b"CC = 'clang'\n", f"{INFO}/sboms/a.json": b"{}"}),
        (WINDOWS, {"demo/_fast.pyd": b"MZ", "demo/_fast.lib": b"!<arch>"}),
        (WINDOWS, {path: data.replace(b"\n", b"\r\n") for path, data in WHEEL_FILES.items()}),
        (WINDOWS, {"demo/_win.py": b"import winreg\r\n"}),
        (WINDOWS, {METADATA: WHEEL_FILES[METADATA] + "Â±".encode()}),
        (WINDOWS, {**REPAIRED, MODULE: PATCHED, "demo.libs/.load-order-demo-1.0": b"a.dll"}),
        (WINDOWS, {**REPAIRED, "demo/stubs/__init__.py": b'"""""" ' + PATCH}),
        (WINDOWS, {**REPAIRED, MODULE: PATCHED.replace(b'" #', b'"#')}),
        (WINDOWS, {**REPAIRED, MODULE: PATCHED.replace(b'" #', b'"  #')}),
    ],
)
def test_what_a_platform_explains_is_unknown(shelf, platform, changes):
    assert result(shelf, WHEEL_FILES | changes, platform) == "unknown"


def test_a_missing_file_and_other_permissions_are_unknown(shelf):
    files = without(WHEEL_FILES, "demo/table.json")
    assert result(shelf, files, MACOS, executable=[MODULE]) == "unknown"


@pytest.mark.parametrize(
    ("platform", "changes"),
    [
        (MACOS, {"demo/helper": b"\x7fELF another"}),
        (MACOS, {"demo/evil.py": b"MZ = evil()"}),
        (MACOS, {"a.pth": SDIST["tests/a.pth"]}),
        (MACOS, {MODULE: WHEEL_FILES[MODULE].replace(b"\n", b"\r\n")}),
        (MACOS, {**REPAIRED, MODULE: PATCHED}),
        (WINDOWS, {"demo/evil.py": b""}),
        (WINDOWS, {f"{INFO}/evil.dll": b"MZ"}),
        (WINDOWS, {MODULE: PATCHED}),
        (WINDOWS, {**REPAIRED, MODULE: PATCHED + b"evil()"}),
        (WINDOWS, {**REPAIRED, MODULE: PATCHED + PATCH}),
        (WINDOWS, {**REPAIRED, "evil.pth": PATCH}),
        (WINDOWS, {**REPAIRED, "sitecustomize.py": PATCH}),
        (WINDOWS, {**REPAIRED, ".load-order-1.pth": b"import evil"}),
    ],
)
def test_anything_else_differs(shelf, platform, changes):
    assert result(shelf, WHEEL_FILES | changes, platform) == "differs"


def test_a_binary_differs_if_the_sdist_has_nothing_to_compile(shelf):
    files = WHEEL_FILES | {"demo/_fast.pyd": b"MZ"}
    assert result(shelf, files, WINDOWS, built={}) == "differs"
    assert result(shelf, files, WINDOWS, built={}, sdist=SDIST | {"fast.c": b""}) == "unknown"


def test_delvewheel_explains_nothing_if_the_sdist_has_nothing_to_compile(shelf):
    files = WHEEL_FILES | {f"{INFO}/DELVEWHEEL": b"Version: 1\n", MODULE: PATCHED}
    assert result(shelf, files, WINDOWS, built={}) == "differs"


def test_the_encoding_on_windows_explains_no_other_requirement(shelf):
    line = b'Requires-Dist: evil; os_name != "nt"\nName:'
    built = edited(WHEEL_FILES, METADATA, b"Name:", line)
    files = edited(built, METADATA, b'"nt"', '"nté"'.encode())
    assert result(shelf, files, WINDOWS, built=built) == "differs"


def test_missing_entry_points_differ(shelf):
    assert result(shelf, without(WHEEL_FILES, f"{INFO}/entry_points.txt"), MACOS) == "differs"


@pytest.mark.parametrize(
    ("platform", "hook", "expected"),
    [
        (MACOS, b"import types\n", "unknown"),
        (WINDOWS, b"import types\r\n", "unknown"),
        (WINDOWS, b"import evil\n", "differs"),
    ],
)
def test_the_hook_of_a_namespace_may_name_another_python(shelf, platform, hook, expected):
    files = WHEEL_FILES | {f"{TOP}-py3.7-nspkg.pth": hook}
    built = {f"{TOP}-py3.12-nspkg.pth": b"import types\n"}
    assert result(shelf, files, platform, built=built) == expected


def test_a_damaged_wheel_differs(shelf):
    damaged = shelf.put(f"{TOP}-py3-none-{WINDOWS}.whl", b"PK damaged")
    assert compare_foreign_wheel(damaged, shelf.wheel(), {}).result == "differs"
