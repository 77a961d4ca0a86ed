"""A released wheel imports with only the dependencies that it declares."""

import json
import subprocess
import sys

import pytest

from samerun.release.imports import _SCRIPT, forgotten_modules, top_level_modules
from support.small_projects import ANY_CHECK, HEAD, bundle_of
from support.wheels import make_wheel

REQUIREMENTS = 'requirements = ["for-tests", "only-on-windows", "zone-b"]\n'
GIVEN = '[snapshots.given]\nwheels = ["out"]\n'
DECLARED = ["direct[fast]", "only-on-windows; os_name == 'nt'", "for-tests; extra == 'tests'"]
MODULES = {
    "good": "import direct, speed, zone.a",
    "needs_extra": "import for_tests",
    "needs_marked": "import only_on_windows",
    "needs_neighbour": "import zone.b",
}


@pytest.mark.container
def test_only_declared_dependencies_are_there(project, tmp_path):
    links = tmp_path / "links"
    requires = ["zone-a", 'speed; extra == "fast"']
    make_wheel(links, "direct", "1.0", requires=requires, metadata="Provides-Extra: fast\n")
    for name in ("speed", "for-tests", "only-on-windows"):
        make_wheel(links, name, "1.0")
    for part in "ab":
        make_wheel(links, f"zone-{part}", "1.0", {f"zone/{part}/__init__.py": ""})
    project.environment |= {"PIP_FIND_LINKS": str(links), "PIP_NO_INDEX": "1"}
    files = {f"{name}.py": code for name, code in MODULES.items()}
    make_wheel(project.folder / "out", "tiny", "1.0", files, requires=DECLARED)
    project.plan(HEAD + REQUIREMENTS, GIVEN, ANY_CHECK)

    said = project.samerun("release", status=2).err
    line = 'skip_imports = ["needs_extra", "needs_marked", "needs_neighbour"]'
    assert line in said
    assert "No module named 'for_tests'" in said
    assert '"for-tests", "only-on-windows"' in said
    assert "[project] dependencies" in " ".join(said.split())
    assert not bundle_of(project).exists()

    project.plan(HEAD + REQUIREMENTS, GIVEN + line, ANY_CHECK)
    project.samerun("release")

    project.plan(HEAD + REQUIREMENTS, GIVEN + "dependencies = false", ANY_CHECK)
    project.samerun("lock")
    assert "could not check" in project.samerun("release").err


def test_a_namespace_package_stands_for_its_first_regular_packages():
    paths = [
        *(
            "a/__init__.py",
            "a/b/__init__.py",
            "a/c.py",
            "d.py",
            "e.cpython-312-x86_64-linux-gnu.so",
        ),
        *("zone/x/y/__init__.py", "zone/x/y/z/__init__.py", "zone/notes.py", "bare/core.py"),
        *("a.libs/libz.so", "libz.so", "a-stubs/__init__.py", "a.pth", "__main__.py", "data/a.txt"),
    ]
    assert top_level_modules(paths) == ["a", "bare.core", "d", "e", "zone.x.y"]


def test_a_module_that_the_wheel_forgot_is_imported_too():
    sources = ["my_tiny/__init__.py", "src/other/__init__.py", "tests/__init__.py", "setup.py"]
    assert forgotten_modules("my-tiny", sources, []) == ["my_tiny", "other"]
    assert forgotten_modules("my-tiny", sources, ["tests"]) == ["my_tiny"]
    assert forgotten_modules("my-tiny", sources, ["my_tiny.part"]) == []


def test_an_import_that_takes_too_long_fails(tmp_path):
    report = tmp_path / "report"
    subprocess.run([sys.executable, "-c", _SCRIPT, report, "0.0001", "asyncio"], check=True)
    assert json.loads(report.read_text()) == {"asyncio": "It did not end within 0.0001 s."}
