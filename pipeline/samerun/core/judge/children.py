"""Add to a failure's traceback what ended a child process. No verdict depends on it."""

from contextlib import suppress

from pydantic import ValidationError

from samerun.core.formats.document import Model
from samerun.core.judge.evidence import Evidence
from samerun.core.judge.expectations import COMMAND_TEST
from samerun.core.judge.report import IN_A_CHILD, Report
from samerun.core.judge.stacks import stacks_of_crash


class _Child(Model):
    test: str
    traceback: str


def add_children(evidence: Evidence, report: Report) -> None:
    """Give each failed test its last child's exception, and a command its child's crash."""
    endings = {}
    for line in evidence.children.splitlines():
        with suppress(ValidationError):  # the first line may have been cut off
            child = _Child.model_validate_json(line)
            endings[child.test] = child.traceback
    if (crashed := stacks_of_crash(evidence.stacks)).threads:
        endings[COMMAND_TEST] = f"{crashed}\na crash"
    for test, ending in endings.items():
        if test in report.tracebacks and IN_A_CHILD not in report.tracebacks[test]:
            report.tracebacks[test] += IN_A_CHILD + ending
