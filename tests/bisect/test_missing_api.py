"""Which failures only ask for what a release lacks, from tracebacks that real programs print."""

import subprocess
import sys

import pytest

from samerun.bisect.missing_api import lacks_api

LIBRARY = """
def total(xs): return sum(xs)
def wrapped(*args, **options): return total(*args, **options)
def later():
    raise NotImplementedError
def deep(): return later()
def nothing(): pass
def typo(xs): return xs.lenght
def miscalls(): return total([], start=1)
def __getattr__(name):
    raise AttributeError(name)
"""
CASES = {
    "lib.total([1], start=10)": True,
    "lib.total([1], 10)": True,
    "lib.wrapped([1], start=10)": True,
    "lib.later()": True,
    "lib.absent": True,
    "from lib import absent": True,
    "import absent": True,
    "__import__('importlib').import_module('absent')": True,
    "lib.deep()": False,
    "lib.nothing().size": False,
    "lib.typo([])": False,
    "lib.miscalls()": False,
    "lib.total(None)": False,
    "import broken": False,
    "assert lib.total([]), 'ImportError'": False,
}


@pytest.fixture
def printed(tmp_path):
    (tmp_path / "lib.py").write_text(LIBRARY)
    (tmp_path / "broken.py").write_text("import absent")

    def run(text, *words):
        (tmp_path / "test_it.py").write_text(text)
        done = subprocess.run(
            [sys.executable, *words, "test_it.py"], cwd=tmp_path, capture_output=True, text=True
        )
        return done.stdout + done.stderr.replace(f"{tmp_path}/", "")

    return run


@pytest.mark.parametrize(("line", "due"), CASES.items())
def test_a_scripts_traceback(printed, line, due):
    assert lacks_api(printed(f"import lib\n{line}"), ["test_it.py"]) == due


def test_pytests_tracebacks(printed):
    tests = [f"def test_{number}():\n    {line}\n" for number, line in enumerate(CASES)]
    log = printed("import lib\n" + "".join(tests), "-m", "pytest", "--tb=short", "-rN")
    found = [lacks_api(part, ["test_it.py"]) for part in log.split("_ test_")[1:]]
    assert dict(zip(CASES, found, strict=True)) == CASES


def test_only_the_last_exception_of_a_chain_counts(printed):
    script = "import lib\ntry: lib.absent\nexcept AttributeError: lib.total(None)"
    assert not lacks_api(printed(script), ["test_it.py"])
