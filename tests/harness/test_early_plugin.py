import signal
import subprocess
import sys

CONFTEST = """\
from samerun.harness.samerun_early import EarlyLook
def pytest_configure(config):
    tests = ["test_a.py::test_favourite", "test_a.py::test_endless"]
    config.pluginmanager.register(EarlyLook(tests, seconds=1, favourites=1))
"""
TESTS = """\
def test_endless():
    while True: pass
def test_favourite(): pass
"""


def test_a_test_that_outlasts_the_looks_time_is_ended(tmp_path):
    (tmp_path / "conftest.py").write_text(CONFTEST)
    (tmp_path / "test_a.py").write_text(TESTS)
    command = [sys.executable, "-m", "pytest", "-v"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert "test_favourite PASSED" in done.stdout
    assert done.returncode == -signal.SIGPROF
