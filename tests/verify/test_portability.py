"""`verify`, `compare` and `why` work where there is no container, network or Unix."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

SAMPLES = Path(__file__).parents[2] / "attestations/samples"
ABSENT = ["fcntl", "termios", "tty", "pty", "pwd", "grp", "resource"]
UNUSED = {"docker", "rattler", "httpx2", "requests", "aiohttp", "http.client", "ssl", "sigstore"}
UNUSED |= {f"samerun.{name}" for name in ("build", "fetch", "image", "models", "run", "runtime")}
WITHOUT_UNIX = f"""
import atexit, json, sys
sys.modules.update(dict.fromkeys({ABSENT}))
atexit.register(lambda: print(json.dumps(list(sys.modules)), file=sys.stderr))
from samerun.cli import main
main()
"""
IDENTITY = "--identity nobody@example.org --issuer https://login.example.org"


@pytest.mark.parametrize(
    ("command", "status", "said"),
    [
        ("verify format-1/path.zip --trust format-1/path.pub", 0, "Authentic: yes"),
        ("verify format-1/path.zip --trust format-1/git.pub", 1, "no trusted key"),
        ("verify format-3/ssh.zip --trust format-3/allowed_signers", 0, "Authentic: yes"),
        (f"verify format-1/path.zip --trust format-1/path.pub {IDENTITY}", 0, "Authentic: yes"),
        ("why format-2/rules.zip *", 0, "image"),
        ("compare format-1/routes.zip format-1/rerun.zip --trust format-1", 1, "Incomparable"),
    ],
)
def test_a_bundle_is_read_without_them(command, status, said):
    arguments = [sys.executable, "-c", WITHOUT_UNIX, *command.split()]
    done = subprocess.run(arguments, cwd=SAMPLES, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    assert said in done.stdout + done.stderr
    loaded = json.loads(done.stderr.splitlines()[-1])
    assert "samerun.core.trust.verify" in loaded
    assert UNUSED.isdisjoint(loaded)
