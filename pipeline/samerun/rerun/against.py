"""Derive the plan that runs a bundle's checks on a candidate, where its failures must be gone."""

import glob
import re
from collections.abc import Mapping
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from samerun.core.attest.contents import RecordedCell
from samerun.core.formats.cells import Cell
from samerun.core.formats.document import Outcome
from samerun.core.judge.expectations import COMMAND_TEST, FAILURES
from samerun.core.plan.requirements import without_bounds
from samerun.core.text import short_list
from samerun.core.trust.verify import Verified
from samerun.errors import SamerunError
from samerun.project.derived_plans import Table, as_a_folder, standalone_document
from samerun.rerun.candidates import Candidate
from samerun.sources.folder import in_git

# The requirements file, beside the plan, that names a candidate for a dependency.
CANDIDATE_FILE = "against.txt"

# How a bisection names its plan and its controls.
_BISECTION, _CONTROL = "bisect-", re.compile(r"control(-[0-9]+)?")
_ONLY_IF_FAILED = re.compile(r"(setUp|tearDown)(Class|Module) \(|unittest\.loader\._FailedTest\.")


def controls_of(bundle: Verified) -> list[str]:
    """The snapshots that are controls, if a bisection wrote the plan."""
    plan = bundle.experiment.plan
    if not (plan.name.startswith(_BISECTION) and "bad" in plan.snapshots):
        return []
    return [name for name in plan.snapshots if _CONTROL.fullmatch(name)]


def failures_to_fix(bundle: Verified) -> dict[Cell, list[str]]:
    """The tests that are declared to fail, by cell. A bisection's controls need no fix."""
    controls = controls_of(bundle)
    failing = {}
    for cell, result in bundle.cells.items():
        if cell.snapshot not in controls and (tests := _must_pass(result)):
            failing[cell] = tests
            if result.is_only_built:
                raise SamerunError(
                    f"{bundle.label}: the failing snapshot {cell.snapshot!r} has `build_only`, so "
                    "it installs nothing that a fix could replace.",
                    "Rerun it without --against. To try other files, run `samerun unpack`.",
                )
    if not failing:
        raise SamerunError(
            f"{bundle.label} declares no failure, so there is nothing to fix.",
            "Rerun it without --against.",
        )
    return failing


def failing_part(bundle: Verified) -> Verified:
    """The bundle with only the cells of the snapshots that have failures to fix."""
    names = {cell.snapshot for cell in failures_to_fix(bundle)}
    cells = {cell: result for cell, result in bundle.cells.items() if cell.snapshot in names}
    return replace(bundle, cells=cells)


def snapshots_that_stay(bundle: Verified, candidate: Candidate) -> list[str]:
    """The failing snapshots that get the candidate as a dependency. It replaces the others.

    Raises if it is neither what they test nor one of their packages.
    """
    if candidate.name is None and candidate.is_package:
        return []  # only its build can tell
    cells = failing_part(bundle).cells
    replaced, tested, packages = set(), set(), set[str]()
    for cell, result in cells.items():
        versions = bundle.experiment.locks.image(cell).versions()
        packages |= versions.keys()
        own, origin = result.source.distribution, bundle.experiment.plan.origin(cell.snapshot)
        if own:
            tested.add(own.name)
            is_it = own.name == candidate.name
        else:  # a folder that installs nothing has no name to compare
            is_it = bool(candidate.checkout and (origin.path or origin.git))
        if is_it and candidate.name not in versions:
            replaced.add(cell.snapshot)
    names = [*sorted(tested), *sorted(packages)]
    if candidate.name is None:  # mere files can stand in only for a folder or a commit
        origins = (bundle.experiment.plan.origin(cell.snapshot) for cell in cells)
        if not all(origin.path or origin.git for origin in origins):
            raise unrelated(candidate.label, None, names)
        return []
    if not (replaced or candidate.name in packages):
        raise unrelated(candidate.label, candidate.name, names)
    return list(dict.fromkeys(cell.snapshot for cell in cells if cell.snapshot not in replaced))


def unrelated(label: str, name: str | None, names: list[str]) -> SamerunError:
    what = f"is the project {name}" if name else "is no project that can be installed"
    problem = f"{label} {what}, and the bundle tests {short_list(names) or 'no package'}."
    if not names:
        return SamerunError(problem, "Run `samerun unpack`, and try the fix in that project.")
    which = names[0] if len(names) == 1 else "one of those"
    return SamerunError(
        problem, f"Give --against the top folder of a checkout, a wheel or a release of {which}."
    )


def plan_against(bundle: Verified, candidate: Candidate, staying: Mapping[str, Table]) -> Table:
    """The bundle's plan for the snapshots with declared failures, each with the candidate.

    `staying` has the tables of those of which it is a dependency, and of their bases.
    """
    plan, failing = bundle.experiment.plan, failures_to_fix(bundle)
    names = list(dict.fromkeys(cell.snapshot for cell in failing))
    document = standalone_document(plan, bundle.experiment.locks, with_placed=True)
    checks: Table = {}
    for cell in bundle.cells:
        if cell.snapshot not in names:
            continue
        blank: Table = document["checks"][cell.check] | {"snapshots": [], "expect": []}
        check = checks.setdefault(cell.check, blank)
        check["snapshots"].append(cell.snapshot)
        due = [test for test in failing.get(cell, ()) if test != COMMAND_TEST]
        if bundle.cells[cell].tests.get(COMMAND_TEST) == "error":
            due += _passed_elsewhere(bundle, bundle.cells[cell])
        if due:
            where = {"snapshot": cell.snapshot, "python": cell.python}
            check["expect"].append(where | {"tests": due, "outcome": "passed"})
    for name in list(checks):
        checks |= _tests_behind(bundle, name, checks[name]["snapshots"], document["checks"], checks)
    inputs = {path for name in checks for path in bundle.experiment.inputs[name].files}
    snapshots = {name: dict(table) for name, table in staying.items()}
    for name in names:
        if name in staying:
            snapshots[name]["requirement_files"] = [CANDIDATE_FILE]
        else:
            snapshots[name] = _in_place_of(bundle, name, candidate, inputs)
    # The bundle's versions are preferred anyway, and a fix is newer than any of its dates.
    for table in (document, *snapshots.values(), *checks.values()):
        table.pop("exclude_newer", None)
        if "requirements" in table:
            table["requirements"] = _for_any_release(table["requirements"], candidate.name)
    return document | {"platforms": bundle.platform, "snapshots": snapshots, "checks": checks}


def _in_place_of(bundle: Verified, name: str, candidate: Candidate, inputs: set[str]) -> Table:
    """The table of a snapshot that is the candidate, and is installed as the snapshot `name` is."""
    plan, locks = bundle.experiment.plan, bundle.experiment.locks
    table = as_a_folder(plan, locks, name, str(candidate.checkout), with_placed=True)
    if candidate.checkout:
        # The bundle's tests count, and not the checkout's files of the same names.
        table |= {"exclude": sorted(map(glob.escape, inputs))} if inputs else {}
        return table if in_git(candidate.checkout) else table | {"include": ["."]}
    for key in ("path", "project", "members", "sdist", "skip_imports"):
        table.pop(key, None)
    if plan.origin(name).pypi and plan.origin(name).sdist and not candidate.wheel:
        return table | {"pypi": candidate.pin, "sdist": True}
    _require_own_tests(bundle, name, candidate)
    return table | {"pypi": candidate.pin}


def _require_own_tests(bundle: Verified, name: str, candidate: Candidate) -> None:
    """Raise if the failing tests are among the snapshot's source files, which a wheel lacks."""
    if bundle.experiment.plan.origin(name).wheels:
        return
    for cell, tests in failures_to_fix(bundle).items():
        archive = bundle.cells[cell].source.archive
        if cell.snapshot != name or (archive and archive.is_wheel):
            continue
        inputs = bundle.experiment.inputs[cell.check].files
        files = {test.partition("::")[0] for test in tests if "::" in test}
        if not inputs or files - inputs.keys():
            raise SamerunError(
                f"The check {cell.check!r} runs the project's own files, which {candidate.label} "
                "does not have.",
                f"Give --against a checkout of {candidate.name}.",
            )


def _for_any_release(lines: list[str], name: str | None) -> list[str]:
    """The requirements, without their bounds on the project `name`."""
    found = []
    for line in lines:
        is_about_it = canonicalize_name(Requirement(line).name) == name
        found.append(without_bounds(line) if is_about_it else line)
    return found


def suspect_tests(bundle: Verified, cell: Cell, outcomes: Mapping[str, Outcome]) -> list[str]:
    """Those of a cell's tests with the fix that may be the one that hung or crashed without it.

    They are the skipped ones, if no other cell of the bundle says which tests must pass.
    """
    before = bundle.cells.get(cell)
    if not before or before.tests.get(COMMAND_TEST) != "error" or _passed_elsewhere(bundle, before):
        return []
    # pytest does not run a test that is marked xfail(run=False).
    return [test for test, outcome in outcomes.items() if outcome in ("skipped", "xfailed")]


def _passed_elsewhere(bundle: Verified, broken: RecordedCell) -> list[str]:
    """The tests that passed wherever this cell's check did not break down.

    A declared hang or crash names no test, and would be gone even if that test were skipped.
    Other Pythons may have other tests, so they count only if its own has no such cell.
    """
    good = []
    for other in bundle.cells.values():
        is_alike = other.cell.check == broken.cell.check
        if is_alike and other.verdict and other.tests.get(COMMAND_TEST) != "error":
            good.append(other)
    passed = []
    for other in [other for other in good if other.cell.python == broken.cell.python] or good:
        passed.append({test for test, outcome in other.tests.items() if outcome == "passed"})
    return sorted(set.intersection(*passed) - {COMMAND_TEST}) if passed else []


def _tests_behind(
    bundle: Verified, name: str, snapshots: list[str], every: Table, taken: Table
) -> Table:
    """The pytest check that the check `name` runs as a command, with all that passed in it.

    Older bisections declared a crash in such a command, which passes even if the test is skipped.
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
    """The same plan, in which the candidate's requirements may rule out the bundle's choices."""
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
