"""Write the plan that shows a finding: the good and the bad snapshot, and the declared failure."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from samerun.bisect.failure_signature import WHOLE_CHECK, Failure, as_pattern
from samerun.bisect.finding import BAD, Finding
from samerun.bisect.probes import IN_BEFORE
from samerun.core.formats import bundle_paths
from samerun.core.judge.expectations import COMMAND_TEST, FAILURES
from samerun.core.plan.model import Check
from samerun.core.text import numbered
from samerun.errors import SamerunError
from samerun.project.derived_plans import Table, plan_bytes
from samerun.project.locks import lock_paths
from samerun.store.atomic import replacing
from samerun.store.tree import File, Tree, files_of

# A hang, a crash or a failed collection puts a cell in error, which no plan can declare. This
# turns it into a failure. The `>` keeps samerun from reading that output as a test runner's.
_AS_A_FAILURE = (
    'timeout --kill-after=5 {seconds} "$@" >/tmp/output 2>&1 && exec cat /tmp/output; status=$?; '
    "sed 's/^/> /' /tmp/output; echo; echo It ended with the status $status.; exit 1"
)
_SPARE_SECONDS = 30


def final_plan(plan: Table, finding: Finding, changed: Table) -> Table:
    """`plan`, with the finding's snapshots. `changed` holds other values for their keys."""
    ((name, check),) = plan["checks"].items()
    failures = finding.failures
    good = [each for each in finding.points if each != BAD]
    own = [each | {"snapshot": good} for each in check.get("expect", ())]
    check = check | {"snapshots": list(finding.points)}
    if not (whole := _as_a_whole(failures)):
        checks = {name: check | {"expect": [*own, *_expectations(failures)]}}
    else:
        command = _as_a_command(check, whole.cause == IN_BEFORE) | {
            "expect": _expectations({COMMAND_TEST: whole})
        }
        checks = {name: command}
        # The check itself shows which tests pass, and allows for those that may fail.
        if own or "pytest" in check:
            checks = {
                name: check | {"snapshots": good} | ({"expect": own} if own else {}),
                f"{name}-whole": command | ({"snapshots": [BAD]} if own else {}),
            }
    snapshots = {name: point.snapshot | changed for name, point in finding.points.items()}
    head = {key: value for key, value in plan.items() if value and key != "checks"}
    return (
        {"name": "", "claim": finding.sentence}
        | head
        | {"snapshots": plan.get("snapshots", {}) | snapshots, "checks": checks}
    )


def _as_a_whole(failures: Mapping[str, Failure]) -> Failure | None:
    """The failure to declare for the whole check, if it cannot be declared test by test."""
    # In a plan, `*` stands for any text, so such an id would also name tests that pass.
    if starred := [test for test in failures if "*" in test]:
        matches = [f"(FAILED|ERROR) {as_pattern(starred[0])}"]
        return Failure(outcome="failed", cause="", matches=matches)
    return failures.get(WHOLE_CHECK)


def _expectations(failures: Mapping[str, Failure]) -> list[Table]:
    tests: dict[tuple[str, str | None], list[str]] = {}
    for test, failure in failures.items():
        matches: Sequence[str | None] = failure.matches or [None]
        for match in matches if failure.outcome in FAILURES else ():
            tests.setdefault((failure.outcome, match), []).append(test)
    return [
        {"snapshot": BAD, "tests": named, "outcome": outcome} | ({"match": match} if match else {})
        for (outcome, match), named in tests.items()
    ]


def _as_a_command(check: Table, with_before: bool) -> Table:
    usual = Check(command=["true"]).timeout
    seconds = check.get("timeout", usual)
    seconds = min(seconds, usual - _SPARE_SECONDS) if seconds <= usual else seconds
    pytest = ["python", "-m", "pytest", *([] if check.get("cwd") else ["--rootdir=/src"])]
    words = check.get("command") or [*pytest, *check["pytest"]]
    if with_before:
        check = dict(check)
        words = ["sh", "-c", " && ".join(map(shlex.join, [*check.pop("before"), words]))]
    command = ["sh", "-c", _AS_A_FAILURE.format(seconds=seconds), "sh", *words]
    kept = {key: value for key, value in check.items() if key not in ("pytest", "expect")}
    environment = check.get("env", {}) | {"SAMERUN_REPORT": "0"}  # its log is what is declared
    return kept | {"command": command, "env": environment, "timeout": seconds + _SPARE_SECONDS}


def write_in_own_folder(plan: Table, name: str, inputs: Tree) -> Path:
    """Write the plan and its inputs to the folder `name`, or to `name-2` if that is taken."""
    for each in numbered(name):
        files = _with_plan(files_of(inputs), bundle_paths.PLAN, plan, each)
        if not os.path.lexists(each) or _holds(Path(each), files):
            break
    for path, content in files.items():
        with replacing(Path(each, path)) as stream:
            stream.writelines([content] if isinstance(content, bytes) else content.chunks())
        if isinstance(content, File) and content.executable:
            Path(each, path).chmod(content.mode)
    return Path(each, bundle_paths.PLAN)


def write_beside(plan: Table, name: str, folder: Path) -> Path:
    """Write the plan into a project's folder, under a name that no other plan there has."""
    for each in numbered(name):
        files = _with_plan({}, f"{each}.toml", plan, each)
        taken = map(os.path.lexists, [folder / f"{each}.toml", *lock_paths(folder, each).values()])
        if not any(taken) or _holds(folder, files):
            break
    with replacing(folder / f"{each}.toml") as stream:
        stream.write(plan_bytes(plan | {"name": each}))
    return folder / f"{each}.toml"


def _with_plan(
    files: Mapping[str, File], path: str, plan: Table, name: str
) -> dict[str, File | bytes]:
    if path in files:
        raise SamerunError(f"An input is called {path}, like the plan.", "Rename it.")
    return {**files, path: plan_bytes(plan | {"name": name})}


def _holds(folder: Path, files: Mapping[str, File | bytes]) -> bool:
    """Whether an earlier search has written these very files."""
    return not folder.is_symlink() and all(
        (folder / path).is_file()
        and (folder / path).read_bytes() == (each if isinstance(each, bytes) else each.read())
        for path, each in files.items()
    )
