"""A release tests the wheel that its sdist builds, or wheels that were built elsewhere."""

import json

import pytest

from support.small_projects import (
    HEAD,
    HERE,
    bundle_of,
    commit,
    contents,
    public_key,
    pyproject,
    python_check,
    rerun,
)
from support.wheels import make_wheel

pytestmark = pytest.mark.container

SETTINGS = pyproject("tiny", ["setuptools"], "setuptools.build_meta")
FILES = {"pyproject.toml": SETTINGS, "README.md": "x", "src/tiny/__init__.py": ""}
LEAKY = FILES | {"src/tiny/local_util.py": "", "MANIFEST.in": "global-exclude local_*"}
GIVEN = '[snapshots.built]\nwheels = "wheelhouse/*.whl"\n'


def test_a_module_that_the_sdist_lacks_is_named_and_missed(project):
    commit(project, LEAKY)
    project.plan(HEAD, HERE, python_check("import tiny.local_util"))
    project.samerun("run")
    done = project.samerun("release", status=None)
    assert done.status and "it lacks tiny/local_util.py" in done.text
    assert "lacks tiny/local_util.py." in project.samerun("release", "--dist", "up", status=2).err
    project.samerun("run")

    project.plan(HEAD, HERE + "sdist = false", python_check("import tiny.local_util"))
    project.samerun("release")


def test_an_sdist_that_does_not_build_stops_the_release(project):
    commit(
        project,
        FILES | {"notes": "x", "setup.py": "open('notes')\n__import__('setuptools').setup()"},
    )
    project.plan(HEAD, HERE, python_check("import tiny"))
    said = project.samerun("release", status=2).err
    assert "from its sdist" in said and "'notes'" in said and "sdist = false" in said
    assert not bundle_of(project).exists()

    commit(project, {"pyproject.toml": SETTINGS + '\nclassifiers = ["Private :: Do Not Upload"]'})
    project.samerun("release")


def test_a_wheel_that_lacks_the_whole_package_stops_the_release(project):
    setup = "# Private :: Do Not Upload\n__import__('setuptools').setup(name='tiny', packages=[])"
    commit(project, {"setup.py": setup, "tiny/__init__.py": ""})
    project.plan(HEAD, HERE, python_check("import tiny"))
    assert "Have the back end pack tiny" in project.samerun("release", status=2).err


def test_all_pythons_test_one_pure_wheel_from_one_sdist(project):
    commit(project, FILES)
    project.plan('name = "demo"\npython = ["3.11", "3.12"]', HERE, python_check("import tiny"))
    project.samerun("lock")
    project.plan(
        'name = "demo"\npython = ["3.11", "3.12"]\nfrom_source = "a"',
        HERE,
        python_check("import tiny"),
    )
    project.samerun("run", "--python", "3.12")
    project.samerun("lock")
    project.samerun("release")
    bundled = contents(bundle_of(project))
    first, second = (json.loads(data) for path, data in bundled.items() if "build.json" in path)
    assert first == second and first["sdist"] == "tiny-1.0.tar.gz"


def test_each_cell_tests_the_given_wheel_that_fits_it(project):
    folder = project.folder / "wheelhouse"
    for tag in ("py3-none-any", "cp311-cp311-manylinux_2_17_x86_64", "cp311-cp311-win_amd64"):
        make_wheel(folder, "given", "1.0", {"given.py": f"TAG = {tag!r}"}, tag=tag)
    project.plan(HEAD, GIVEN, python_check("import given; assert 'manylinux' in given.TAG"))
    project.samerun("release")
    bundled = contents(bundle_of(project))
    record = json.loads(bundled["cells/code/built/3.11-linux-64/run.json"])
    assert "manylinux" in record["wheel"] and f"sources/built/{record['wheel']}" in bundled
    project.samerun("verify", bundle_of(project), "--trust", public_key(project))
    rerun(project, project)

    make_wheel(folder, "given", "2.0")
    assert "several releases: given 1.0" in project.samerun("run", status=2).err


def test_a_wheel_for_a_newer_glibc_gets_the_line_that_lets_it_run(project):
    make_wheel(project.folder / "wheelhouse", "given", "1.0", tag="py3-none-manylinux_2_35_x86_64")
    code = "import ctypes.util, locale, os, given\nlocale.setlocale(locale.LC_ALL, '')\n"
    code += (
        "assert ctypes.util.find_library('m') and os.confstr('CS_GNU_LIBC_VERSION')[6:] == '2.39'"
    )
    project.plan(HEAD, GIVEN, python_check(code))
    line = project.samerun("run", status=2).err.strip().rpartition(": ")[2]
    project.plan(HEAD + line, GIVEN, python_check(code))
    project.samerun("run")
