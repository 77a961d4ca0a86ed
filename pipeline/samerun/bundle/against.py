"""Derive the plan that runs a bundle's checks on a checkout, where its failures must be gone."""

import glob
from pathlib import Path

from samerun.bundle.derived_plans import as_a_folder, document_without_pins
from samerun.core.attest.evidence import CellEvidence
from samerun.core.plan.writing import Table
from samerun.core.rules.status import COMMAND_TEST, FAILURES
from samerun.core.trust.verify import Verified
from samerun.errors import SamerunError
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
    # The bundle's tests count, and not the checkout's files of the same names.
    inputs = {path for name in checks for path in bundle.experiment.inputs[name].files}
    files: Table = {"exclude": sorted(map(glob.escape, inputs))} if inputs else {}
    files |= {} if in_git(checkout) else {"include": ["."]}
    path = str(checkout.resolve())
    snapshots = {name: as_a_folder(plan, name, path) | files for name in names}
    return document | {"platforms": bundle.platform, "snapshots": snapshots, "checks": checks}


def _must_pass(result: CellEvidence) -> list[str]:
    """The tests that the cell's plan declares to fail. A command fails by itself if it does."""
    declared = result.judgement.declared if result.judgement else {}
    tests = [test for test, each in declared.items() if any(e.outcome in FAILURES for e in each)]
    return [test for test in tests if test != COMMAND_TEST] or tests
