"""What pytest says without a plugin leads to the line that adds it."""

import subprocess
import sys

import pytest

from samerun.advice.modules import missing_modules

CASES = {
    "pytest-mock": ("def test(mocker): pass", []),
    "pytest-trio": ("import pytest\n@pytest.mark.trio\ndef test(): pass", ["--strict-markers"]),
    "pytest-asyncio": ("import pytest\n@pytest.mark.asyncio\nasync def test(): pass", []),
    "pytest-cov": ("", ["--cov=shop"]),
    "pytest-timeout": ("", ["-o", "addopts=", "-c", "slow.ini"]),
    "pytest-xdist": ("", ["-n4"]),
    None: ("def test(timeout): pass", []),
}


@pytest.mark.parametrize("plugin", CASES)
def test_a_missing_plugin_is_named_unless_the_image_has_it(tmp_path, plugin):
    source, arguments = CASES[plugin]
    (tmp_path / "test_it.py").write_text(source)
    (tmp_path / "slow.ini").write_text("[pytest]\ntimeout = 5")
    log = subprocess.run(
        [sys.executable, "-m", "pytest", *arguments],
        cwd=tmp_path,
        env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ).stdout
    advice = missing_modules(log, ["pytest"], (), ())
    assert advice.endswith(f'requirements = ["pytest", "{plugin}"]') if plugin else not advice
    assert not missing_modules(log, ["pytest"], (), [plugin])
