"""Turn what a finished cell left behind into a verdict, or into the reason why there is none."""

import json
from dataclasses import dataclass, field

from samerun.core.formats.document import Malformed
from samerun.core.formats.routes import Attribution
from samerun.core.formats.verdict import Identity, Verdict
from samerun.core.patterns import matches_path
from samerun.core.rules.missing import skipped_program
from samerun.core.rules.status import FAILURES, judge_cell
from samerun.core.text import some
from samerun.run.matching import MAX_SEARCH_SECONDS, match_messages
from samerun.run.observations import Observer
from samerun.run.outputs import declared_outputs, declared_scores
from samerun.run.reports import Report, read_report
from samerun.run.workdir import Workdir
from samerun.runtime.sandbox import SEARCHED_LOG_BYTES, JobResult
from samerun.store.tree import File

HAS_NO = "it has no "  # starts the warning for a path that the user gave

_CHANGED_FILES = "run/changed.json"


@dataclass(frozen=True)
class Conclusion:
    """What a cell comes to: a verdict, or else an error."""

    report: Report
    verdict: Verdict | None = None
    error: str | None = None
    warnings: list[str] = field(default_factory=list)


def conclude(
    identity: Identity,
    result: JobResult,
    workdir: Workdir,
    observer: Observer | None,
    attribution: Attribution | None,
) -> Conclusion:
    """Read and judge a finished cell. There is no `observer` under rules 1."""
    report, warnings = read_report(identity, result), []
    if changed := _changed_files(identity, result, workdir):
        warnings.append(
            f"it changed files that it was given: {some(changed)}. If it may do so, name them in "
            "the check's `may_change`."
        )
        if identity.kind == "command":
            report.account_for_changes(changed)
    if report.lacked_keyboard and (report.error or report.has_failures):
        warnings.append("it opened a debugger. For a prompt, `run` a single cell at a terminal.")
    warnings += (HAS_NO + path for path in report.absent)
    needed, used = observer.lacking_imports(result) if observer else ([], [])
    if used:
        warnings.append(f"its tests import {some(used)}, which the snapshot's wheel lacks")
    if needed:
        report.error = (
            f"the snapshot imports {some(needed)}, which its source has and its wheel lacks. "
            "Add that to the project's packages, or to the snapshot's `exclude`"
        )
    elif observer and (data := observer.lacking_files(result)):
        report.error = (
            f"the snapshot reads {some(data)}, which its source has and its wheel lacks. "
            "Add that to the project's package data, or to the snapshot's `exclude`"
        )
    # A shell goes on after `$(find ...)` finds no `find`, and may then pass with nothing checked.
    passed = identity.rules and identity.kind == "command" and result.status == 0
    if passed and (program := skipped_program(result.log_tail(SEARCHED_LOG_BYTES))):
        report.error = f"it passed without {program}, which its shell could not find"
    try:
        outcome = report.error or _verdict(identity, result, report, workdir, attribution)
    except Malformed as error:
        outcome = str(error)
    except TimeoutError:
        outcome = f"a `match` took more than {MAX_SEARCH_SECONDS} s on one message; simplify it"

    skips = "skipped" in report.tests.values()
    if observer and (table := observer.lacking_table(result, not _is_explained(outcome), skips)):
        before = f"{outcome}, perhaps" if isinstance(outcome, str) else "its result may be false"
        outcome = f"{before} because its image is too old to have {table}. Run `samerun lock`"
    if isinstance(outcome, str):
        return Conclusion(report, error=outcome, warnings=warnings)
    if report.not_run and outcome.status == "as-expected":
        warnings.append(f"pytest stopped early, and did not run {report.not_run:,} of its tests")
    return Conclusion(report, verdict=outcome, warnings=warnings)


def _verdict(
    identity: Identity,
    result: JobResult,
    report: Report,
    workdir: Workdir,
    attribution: Attribution | None,
) -> Verdict | str:
    """The cell's verdict, or else the reason why the cell is in error."""
    for module, file in report.imports.items():
        if workdir.impostor(module, file):
            return f"{module} was imported from {file}, which is not the snapshot's"
    matches, undeclared = match_messages(identity, report)
    judgement = judge_cell(identity, report.tests, matches, attribution, undeclared)
    if judgement.error:
        return judgement.error
    outputs = declared_outputs(identity.outputs, result, bool(identity.partial))
    scores = declared_scores(identity, result)
    return Verdict(
        format=3 if identity.scores else 2 if identity.rules else 1,
        identity=identity,
        status="unexpected" if judgement.status == "unexpected" else "as-expected",
        tests=report.tests,
        matches=matches,
        undeclared=undeclared or None,
        outputs=outputs,
        attribution=attribution,
        scores=scores.scores if scores else None,
        other_scores=scores.other_scores if scores else None,
    )


def _is_explained(outcome: Verdict | str) -> bool:
    """Whether there is a verdict in which every failure has the message that the plan declares."""
    return isinstance(outcome, Verdict) and all(
        outcome.matches.get(test) for test, each in outcome.tests.items() if each in FAILURES
    )


def _changed_files(identity: Identity, result: JobResult, workdir: Workdir) -> list[str]:
    """The inputs and source files that the check changed or removed, without leave to do so."""
    listing = result.files.get(_CHANGED_FILES)
    if not (identity.rules and isinstance(listing, File)):
        return []
    return [
        path
        for path in json.loads(listing.read())
        if path in workdir.given
        and not any(matches_path(pattern, path) for pattern in identity.may_change or ())
    ]
