"""Derive the plan that runs a bundle's checks on a checkout, where its failures must be gone."""

import glob
import re
from pathlib import Path

from samerun.core.attest.contents import RecordedCell
from samerun.core.judge.expectations import COMMAND_TEST, FAILURES
from samerun.core.plan.requirements import without_bounds
from samerun.core.trust.verify import Verified
from samerun.errors import SamerunError
from samerun.project.derived_plans import Table, as_a_folder, standalone_document
from samerun.sources.folder import in_git

_ONLY_IF_FAILED = re.compile(r"(setUp|tearDown)(Class|Module) \(|unittest\.loader\._FailedTest\.")


def plan_against(bundle: Verified, checkout: Path) -> Table:
    """The bundle's plan, with `checkout` in place of each snapshot that has declared failures."""
    plan = bundle.experiment.plan
    failing = {
        cell: tests for cell, result in bundle.cells.items() if (tests := _must_pass(result))
    }
    names = list(dict.fromkeys(cell.snapshot for cell in failing))
    if not names:
        raise SamerunError(
            f"{bundle.label} declares no failure, so a checkout has nothing to fix.",
            "Rerun it without --against.",
        )
    locks = bundle.experiment.locks
    document = standalone_document(plan, locks, with_placed=True)
    checks: Table = {}
    for cell in bundle.cells:
        if cell.snapshot not in names:
            continue
        blank: Table = document["checks"][cell.check] | {"snapshots": [], "expect": []}
        check = checks.setdefault(cell.check, blank)
        check["snapshots"].append(cell.snapshot)
        if cell in failing and failing[cell] != [COMMAND_TEST]:
            where = {"snapshot": cell.snapshot, "python": cell.python}
            check["expect"].append(where | {"tests": failing[cell], "outcome": "passed"})
    for name in list(checks):
        checks |= _tests_behind(bundle, name, checks[name]["snapshots"], document["checks"], checks)
    # The bundle's tests count, and not the checkout's files of the same names.
    inputs = {path for name in checks for path in bundle.experiment.inputs[name].files}
    files: Table = {"exclude": sorted(map(glob.escape, inputs))} if inputs else {}
    files |= {} if in_git(checkout) else {"include": ["."]}
    path = str(checkout.resolve())
    snapshots = {
        name: as_a_folder(plan, locks, name, path, with_placed=True) | files for name in names
    }
    return document | {"platforms": bundle.platform, "snapshots": snapshots, "checks": checks}


def _tests_behind(
    bundle: Verified, name: str, snapshots: list[str], every: Table, taken: Table
) -> Table:
    """The pytest check that the check `name` runs as a command, with all that passed in it.

    A bisection declares a crash in such a command, which would pass even if the test were skipped.
    """
    command = bundle.experiment.plan.checks[name].command or []
    found = {}
    for result in bundle.cells.values():
        check, arguments = result.cell.check, result.identity.arguments
        is_behind = "pytest" in command and command[len(command) - len(arguments) :] == arguments
        if is_behind and result.identity.kind == "pytest" and check not in taken:
            passed = [test for test, outcome in result.tests.items() if outcome == "passed"]
            expect = [{"tests": passed, "outcome": "passed"}] if passed else []
            found[check] = every[check] | {"snapshots": snapshots, "expect": expect}
    return found


def without_snapshots_bounds(document: Table) -> Table:
    """The same plan, in which the checkout's own requirements may rule out the bundle's choices."""
    snapshots = {
        name: table | {"requirements": [*map(without_bounds, table.get("requirements", ()))]}
        for name, table in document["snapshots"].items()
    }
    return document | {"snapshots": snapshots}


def _must_pass(result: RecordedCell) -> list[str]:
    """The tests that the cell's plan declares to fail. A command fails by itself if it does."""
    declared = result.judgement.declared if result.judgement else {}
    tests = [test for test in declared if any(rule.outcome in FAILURES for rule in declared[test])]
    # unittest has ids for a failed import or fixture, which are gone once that works.
    lasting = [test for test in tests if test != COMMAND_TEST and not _ONLY_IF_FAILED.match(test)]
    return lasting or ([COMMAND_TEST] if tests else [])
