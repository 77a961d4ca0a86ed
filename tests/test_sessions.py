"""samerun's nox sessions, beside a noxfile's own."""

import subprocess
import sys

import pytest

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
