"""What a bisection sees of real cells."""

import json
from dataclasses import replace

import pytest

from samerun import api
from samerun.bisect.failure_signature import kind_of
from samerun.bisect.observations import observation_of
from samerun.store.tree import Spool
from support.project import GREETERS

pytestmark = pytest.mark.container

RUN = "import subprocess, sys\ndone = subprocess.run([sys.executable, '-c', sys.argv[1]], {})\n"


@pytest.fixture
def observe(greeters, monkeypatch, tmp_path):
    """Run one check for each keyword, which gives its command or its whole table."""
    for name, value in greeters.environment.items():
        monkeypatch.setenv(name, value)

    def observe(**checks):
        tables = []
        for name, how in checks.items():
            keys = how if isinstance(how, str) else f"command = {json.dumps(how)}"
            tables.append(f'[checks.{name}]\ninputs = "own"\n{keys}')
        plan = greeters.plan(GREETERS, *tables)
        results = api.run(plan, selection=api.Selection(snapshots="new"))
        seen = {}
        for result in results.cells:
            log = (results.folders[result.cell] / "log.txt").read_bytes()
            with Spool(tmp_path) as spool:
                result = replace(result, log=spool.add(log))
            seen[result.cell.check] = observation_of(result)
        return seen

    return observe


def test_a_childs_exception_is_compared_and_shown(greeters, observe):
    greeters.write("own/checks.py", RUN.format("check=True, capture_output=True"))
    greeters.write("own/reads.py", RUN.format("capture_output=True") + "x = done.stdout\nassert x")
    greeters.write("own/shell.sh", 'set -e\nx=$(python -c "$1" 2>&1)')
    ways = {"checks": ["python", "own/checks.py"], "reads": ["python", "own/reads.py"]}
    ways["shell"] = ["sh", "own/shell.sh"]
    checks = {}
    for way, words in ways.items():
        checks[f"{way}-sought"] = [*words, "assert 0, 'sou' + 'ght'"]
        checks[f"{way}-other"] = [*words, "import absent"]
    seen = observe(**checks)
    for way in ways:
        sought, other = seen[f"{way}-sought"], seen[f"{way}-other"]
        assert (kind_of(sought, sought.failures), kind_of(other, sought.failures)) == (
            "bad",
            "skip",
        )
        assert "AssertionError: sought" in sought.traceback
        assert "AssertionError: sought" in sought.first_failure.text
        assert "No module named 'absent'" in other.describe()
        assert other.first_failure.lacks_api and not sought.first_failure.lacks_api


def test_the_checks_own_files_are_told_from_the_snapshots(greeters, observe):
    greeters.write("own/test_a.py", "import greeter\ndef test_a(): greeter.absent()")
    greeters.write("own/test_b.py", "from greeter import absent")
    seen = observe(
        test='pytest = ["own/test_a.py"]',
        collection='pytest = ["own/test_b.py"]',
        script=["python", "own/test_b.py"],
    )
    assert all(run.first_failure.lacks_api for run in seen.values())
