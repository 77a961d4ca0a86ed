"""samerun's nox sessions, beside a noxfile's own."""

import os
import subprocess
import sys

import pytest

from samerun.signers.key_files import generate_key
from support.simulator import Simulator
from support.small_projects import ANY_CHECK, HEAD

OWN = 'import nox\n@nox.session\ndef build(session):\n    "Make my wheel."\n'


@pytest.mark.slow
@pytest.mark.parametrize(
    ("noxfile", "warns"),
    [
        (OWN + "register()", True),
        ("register()\n" + OWN, True),
        (OWN + "register(prefix='s')", False),
    ],
)
def test_a_noxfile_keeps_its_own_session(project, noxfile, warns):
    project.plan(HEAD, ANY_CHECK)
    project.write("noxfile.py", f"from samerun.sessions import register\n{noxfile}")
    command = [sys.executable, "-m", "nox", "--list"]
    done = subprocess.run(command, cwd=project.folder, capture_output=True, text=True, check=True)
    assert "* build -> Make my wheel." in done.stdout and "release ->" in done.stdout
    assert ("has its own build" in done.stderr and "prefix=" in done.stderr) == warns


@pytest.mark.slow
def test_verify_holds_files_against_the_plans_own_bundle(project, tmp_path):
    project.plan(HEAD, ANY_CHECK)
    project.write("noxfile.py", "from samerun.sessions import register\nregister()")
    (tmp_path / "samerun").mkdir()
    key = generate_key(tmp_path / "samerun/personal.key")
    Simulator().release(key, project.folder / "dist/demo.zip")
    command = [sys.executable, "-m", "nox", "-s", "verify", "--", "--file", "noxfile.py"]
    variables = os.environ | {"XDG_DATA_HOME": str(tmp_path)}
    done = subprocess.run(
        command, cwd=project.folder, env=variables, capture_output=True, text=True
    )
    assert done.returncode == 1 and "Files tested: no, 0 of 1" in done.stdout, done.stderr
