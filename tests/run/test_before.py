import pytest

from samerun import api
from samerun.core.judge.evidence import ErrorKind
from support.project import GREETERS


@pytest.mark.container
def test_the_error_has_the_status_of_a_failed_before_command(greeters, monkeypatch):
    for name, value in greeters.environment.items():
        monkeypatch.setenv(name, value)
    failing = '[checks.a]\nbefore = [["sh", "-c", "exit 7"]]\ncommand = ["true"]'
    absent = '[checks.b]\nbefore = [["absent"]]\ncommand = ["true"]'
    plan = greeters.plan(GREETERS, failing, absent)
    results = api.run(plan, selection=api.Selection(snapshots="new"))
    found = [(cell.error.kind, cell.error.status) for cell in results.cells]
    assert found == [(ErrorKind.BEFORE_FAILED, 7), (ErrorKind.NOT_STARTED, None)]
