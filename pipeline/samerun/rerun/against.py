"""Derive the plan that runs a bundle's checks on a checkout, where its failures must be gone."""

import glob
from pathlib import Path

from samerun.core.attest.contents import RecordedCell
from samerun.core.judge.expectations import COMMAND_TEST, FAILURES
from samerun.core.plan.requirements import without_bounds
from samerun.core.trust.verify import Verified
from samerun.errors import SamerunError
from samerun.project.derived_plans import Table, as_a_folder, document_without_pins
from samerun.sources.folder import in_git


def plan_against(bundle: Verified, checkout: Path) -> Table:
    """The bundle's plan, with `checkout` in place of each snapshot that has declared failures."""
    plan, results = bundle.experiment.plan, bundle.cells.values()
    names = list(dict.fromkeys(each.cell.snapshot for each in results if _must_pass(each)))
    if not names:
        raise SamerunError(
            f"{bundle.label} declares no failure, so a checkout has nothing to fix.",
            "Rerun it without --against.",
        )
    document, checks = document_without_pins(plan), {}
    for name, check in document["checks"].items():
        own = [each for each in results if each.cell.check == name and each.cell.snapshot in names]
        expect = [
            {"snapshot": each.cell.snapshot, "python": each.cell.python, "tests": tests}
            | {"outcome": "passed"}
            for each in own
            if (tests := _must_pass(each)) and tests != [COMMAND_TEST]
        ]
        if own:
            checks[name] = check | {"snapshots": [e.cell.snapshot for e in own], "expect": expect}
    for name in list(checks):
        checks |= _tests_behind(bundle, name, checks[name]["snapshots"], document["checks"], checks)
    # The bundle's tests count, and not the checkout's files of the same names.
    inputs = {path for name in checks for path in bundle.experiment.inputs[name].files}
    files: Table = {"exclude": sorted(map(glob.escape, inputs))} if inputs else {}
    files |= {} if in_git(checkout) else {"include": ["."]}
    path = str(checkout.resolve())
    snapshots = {name: as_a_folder(plan, name, path) | files for name in names}
    return document | {"platforms": bundle.platform, "snapshots": snapshots, "checks": checks}


def _tests_behind(
    bundle: Verified, name: str, snapshots: list[str], every: Table, taken: Table
) -> Table:
    """The pytest check that the check `name` runs as a command, with all that passed in it.

    A bisection declares a crash in such a command, which would pass even if the test were skipped.
    """
    command, found = bundle.experiment.plan.checks[name].command or [], {}
    for result in bundle.cells.values():
        check, arguments = result.cell.check, result.identity.arguments
        is_behind = "pytest" in command and command[len(command) - len(arguments) :] == arguments
        if is_behind and result.identity.kind == "pytest" and check not in taken:
            passed = [test for test, outcome in result.tests.items() if outcome == "passed"]
            expect = [{"tests": passed, "outcome": "passed"}] * bool(passed)
            found[check] = every[check] | {"snapshots": snapshots, "expect": expect}
    return found


def without_snapshots_bounds(document: Table) -> Table:
    """The same plan, in which the checkout's own requirements may rule out the bundle's choices."""
    snapshots = {
        name: each | {"requirements": [*map(without_bounds, each.get("requirements", ()))]}
        for name, each in document["snapshots"].items()
    }
    return document | {"snapshots": snapshots}


def _must_pass(result: RecordedCell) -> list[str]:
    """The tests that the cell's plan declares to fail. A command fails by itself if it does."""
    declared = result.judgement.declared if result.judgement else {}
    tests = [test for test, each in declared.items() if any(e.outcome in FAILURES for e in each)]
    return [test for test in tests if test != COMMAND_TEST] or tests
