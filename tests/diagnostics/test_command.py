"""`python -m live_trace` as a user runs it, here without ADK. Cells test it with ADK."""

import os
import subprocess
import sys
from pathlib import Path

import live_trace


def run(path):
    env = {**os.environ, "PYTHONPATH": str(Path(live_trace.__file__).parent.parent)}
    command = [sys.executable, "-m", "live_trace", str(path)]
    return subprocess.run(command, env=env, capture_output=True, text=True, check=False)


def test_one_malformed_case_stops_all_and_is_named(tmp_path):
    path = tmp_path / "my cases.json"
    path.write_text(
        '{"cases": [{"id": "good", "steps": [{"user": "Hi"}]},'
        ' {"id": "bad", "steps": [{"user": "Hi"}, {"txet": "a"}]}]}'
    )
    done = run(path)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr == f"{path}: case 'bad': steps[1].txet: unknown key; did you mean text?\n"


def test_without_adk_it_says_what_to_install(tmp_path):
    path = tmp_path / "cases.json"
    path.write_text('{"cases": [{"id": "good", "steps": [{"user": "Hi"}]}]}')
    done = run(path)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.endswith("install google-adk 2.10 or later\n")
