"""Decide a finished cell's verdict, or else the reason why it has none."""

from dataclasses import dataclass, replace

from samerun.core.formats.document import Malformed
from samerun.core.formats.verdict import Verdict
from samerun.core.judge.attribution import attribute
from samerun.core.judge.breakdowns import STACK, Breakdown, find_breakdown
from samerun.core.judge.children import add_children
from samerun.core.judge.evidence import CellError, ErrorKind, Evidence
from samerun.core.judge.expectations import (
    COMMAND_TEST,
    FAILURES,
    compare_with_plan,
    declared_breakdowns,
)
from samerun.core.judge.logs import any_skipped_program, lacking_table, skipped_program
from samerun.core.judge.matching import MAX_SEARCH_SECONDS, Search, match_messages
from samerun.core.judge.outcomes import end_of_output, read_report
from samerun.core.judge.outputs import declared_outputs, declared_scores
from samerun.core.judge.report import Report
from samerun.core.patterns import matches_path
from samerun.core.rules import Rules
from samerun.core.text import short_list


@dataclass(frozen=True)
class Conclusion:
    """What a cell comes to: a verdict or else an error, with its tests' report and any warnings."""

    verdict: Verdict | None
    error: CellError | None
    report: Report
    warnings: list[str]
    breakdown: Breakdown | None = None  # the hang, crash or the like, whether declared or not


def judge(evidence: Evidence, rules: Rules, search: Search) -> Conclusion:
    """Judge one execution of a cell. `search` finds the plan's `match` patterns in messages."""
    report = read_report(evidence, rules)
    changed = _changed_without_leave(evidence) if rules.watches_given_files else []
    if changed and evidence.identity.kind == "command":
        report.account_for_changes(changed)

    error = _skipped_program(evidence, report, rules) or _incomplete_wheel(evidence) or report.error
    outcome = error or _impostor(evidence, report) or _verdict(evidence, report, rules, search)
    add_children(evidence, report)
    breakdown = find_breakdown(evidence, report) if rules.declares_breakdowns else None
    if breakdown and breakdown.stack:
        report.tracebacks[STACK] = breakdown.stack
    if breakdown and error is report.error and declared_breakdowns(evidence.identity, rules):
        outcome = _of_declared_breakdown(evidence, report, breakdown, rules, search)
    outcome = _old_image(evidence, report, outcome) or outcome

    has_failed = evidence.exit_status or isinstance(outcome, CellError)
    if evidence.identity.kind == "command" and has_failed:
        report.output = end_of_output(evidence)
    warnings = _warnings(evidence, report, changed)
    if isinstance(outcome, CellError):
        return Conclusion(None, outcome, report, warnings, breakdown)
    if report.not_run and outcome.status == "as-expected":
        warnings.append(f"pytest stopped early, and did not run {report.not_run:,} of its tests")
    return Conclusion(outcome, None, report, warnings, breakdown)


def _of_declared_breakdown(
    evidence: Evidence, report: Report, breakdown: Breakdown, rules: Rules, search: Search
) -> Verdict | CellError:
    """A verdict, if it is the declared breakdown. Any other may be the machine's fault."""
    assert report.error
    declarable = breakdown.as_report(report)
    outcome = _verdict(evidence, declarable, rules, search, has_outputs=False)
    if isinstance(outcome, CellError):
        return replace(report.error, message=f"{report.error}, and {outcome}")
    if not outcome.matches.get(COMMAND_TEST) or COMMAND_TEST in (outcome.undeclared or {}):
        headline = breakdown.message.partition("\n")[0]
        message = f"{report.error}, and no `match` names that. Its message starts {headline!r}"
        return replace(report.error, message=message)
    report.messages, report.not_run = declarable.messages, 0
    return outcome


def _verdict(
    evidence: Evidence, report: Report, rules: Rules, search: Search, has_outputs: bool = True
) -> Verdict | CellError:
    identity, attribution = evidence.identity, None
    if identity.routing and evidence.traffic:
        attribution = attribute(identity.routing, evidence.traffic).attribution
    try:
        matches, undeclared = match_messages(identity, report, rules, search)
    except TimeoutError:
        message = f"a `match` took more than {MAX_SEARCH_SECONDS} s on one message; simplify it"
        return CellError(ErrorKind.BAD_EXPECTATION, message)
    judgement = compare_with_plan(identity, report.tests, matches, attribution, undeclared)
    if judgement.error:
        return judgement.error
    try:
        outputs = declared_outputs(evidence) if has_outputs or identity.scores else {}
        scores = declared_scores(evidence)
    except Malformed as error:
        return CellError(ErrorKind.BAD_OUTPUT, str(error))
    return Verdict(
        format=3 if identity.scores and rules.verdict_format < 3 else rules.verdict_format,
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


def _changed_without_leave(evidence: Evidence) -> list[str]:
    allowed = evidence.identity.may_change or []
    changed = []
    for path in evidence.changed_files:
        if not any(matches_path(pattern, path) for pattern in allowed):
            changed.append(path)
    return changed


def _skipped_program(evidence: Evidence, report: Report, rules: Rules) -> CellError | None:
    """A shell goes on after `$(find ...)` finds no `find`, and may pass with nothing checked."""
    has_passed = evidence.identity.kind == "command" and evidence.exit_status == 0
    if not (rules.reads_logs and has_passed):
        return None
    program = skipped_program(evidence.log_tail())
    # With tests of its own, such a line may be one that a test has printed.
    if rules.reports_commands and report.tests.keys() == {COMMAND_TEST}:
        program = program or any_skipped_program(evidence.log_tail())
    if program:
        message = f"it passed without {program}, which its shell could not find"
        return CellError(ErrorKind.MISSING_PROGRAM, message)
    return None


def _incomplete_wheel(evidence: Evidence) -> CellError | None:
    if modules := evidence.observed.needed_modules:
        use, setting = f"imports {short_list(modules)}", "packages"
    elif files := evidence.observed.data_files:
        use, setting = f"reads {short_list(files)}", "package data"
    else:
        return None
    return CellError(
        ErrorKind.INCOMPLETE_WHEEL,
        f"the snapshot {use}, which its source has and its wheel lacks. "
        f"Add that to the project's {setting}, or to the snapshot's `exclude`",
    )


def _impostor(evidence: Evidence, report: Report) -> CellError | None:
    for module, file in report.imports.items():
        if evidence.code.is_impostor(module, file):
            message = f"{module} was imported from {file}, which is not the snapshot's"
            return CellError(ErrorKind.WRONG_IMPORT, message)
    return None


def _old_image(
    evidence: Evidence, report: Report, outcome: Verdict | CellError
) -> CellError | None:
    """The error for a test that may have failed or skipped because its image lacks a table."""
    if evidence.observed.system_tables is None or evidence.breakdown:
        return None
    has_skips = "skipped" in report.tests.values()
    for table in [lacking_table(evidence.log_tail()), *evidence.observed.system_tables]:
        if table and (not _is_explained(outcome) or (has_skips and "find_library" in table)):
            doubt = "its result may be false"
            if isinstance(outcome, CellError):
                doubt = f"{outcome}, perhaps"
            message = f"{doubt} because its image is too old to have {table}. Run `samerun lock`"
            return CellError(ErrorKind.OLD_IMAGE, message)
    return None


def _is_explained(outcome: Verdict | CellError) -> bool:
    """Whether there is a verdict in which every failure has the message that the plan declares."""
    if isinstance(outcome, CellError):
        return False
    failed = [test for test, result in outcome.tests.items() if result in FAILURES]
    return all(outcome.matches.get(test) for test in failed)


def _warnings(evidence: Evidence, report: Report, changed: list[str]) -> list[str]:
    warnings = []
    if changed:
        warnings.append(
            f"it changed files that it was given: {short_list(changed)}. If it may do so, name "
            "them in the check's `may_change`."
        )
    if report.lacked_keyboard and (report.error or report.has_failures):
        warnings.append("it opened a debugger. For a prompt, `run` a single cell at a terminal.")
    if report.failed_tools:
        warnings.append(f"of its tools, these failed: {'; '.join(report.failed_tools[:5])}")
    for path in report.absent:
        warnings.append(f"it has no {path}")
    if used := evidence.observed.used_modules:
        warnings.append(f"its tests import {short_list(used)}, which the snapshot's wheel lacks")
    return warnings
