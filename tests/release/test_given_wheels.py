"""A bundle of wheels that were built elsewhere is scanned, unpacked and tried against a fix."""

import pytest

from support.small_projects import HEAD, bundle_of, public_key, python_check, rerun
from support.wheels import make_wheel

GIVEN = '[snapshots.given]\nwheels = ["out/*.whl"]\n'
CHECK = python_check("import tiny; assert tiny.VERSION == '1.1'")
FAILS = (
    '[[checks.code.expect]]\ntests = ["command"]\noutcome = "failed"\nmatch = "AssertionError"\n'
)


@pytest.mark.container
def test_from_release_to_a_fix(project, make_project, tmp_path):
    project.environment["PIP_NO_INDEX"] = "1"
    files = {"tiny/__init__.py": "VERSION = '1.0'", "tiny/.netrc": "machine a password b"}
    wheel = make_wheel(project.folder / "out", "tiny", "1.0", files)
    project.plan(HEAD, GIVEN, CHECK, FAILS)
    said = project.samerun("release", status=2).err
    assert f"out/{wheel.name} (tiny/.netrc)" in said
    assert 'publish = ["tiny/.netrc"]' in said

    project.plan(HEAD + 'publish = ["tiny/.netrc"]', GIVEN, CHECK, FAILS)
    project.samerun("release")
    project.samerun("unpack", bundle_of(project), "../unpacked", "--trust", public_key(project))
    unpacked = make_project(tmp_path / "unpacked")
    assert (unpacked.folder / "sources/given" / wheel.name).read_bytes() == wheel.read_bytes()
    unpacked.samerun("run")

    fix = make_wheel(tmp_path / "fix", "tiny", "1.1")
    assert "Fixed" in rerun(project, project, "--against", fix).text
