"""Write a run's results for other tools and pages: as Markdown, and as JUnit XML."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, starmap
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from samerun.core.formats.cells import Cell
from samerun.core.judge.outcomes import END_OF_OUTPUT
from samerun.core.text import plural, printable, short_list
from samerun.reporting import markdown
from samerun.reporting.descriptions import (
    MARKS,
    REPLAY_MEANS,
    describe_scores,
    summarise,
    unchecked_sentences,
)
from samerun.run.results import CellResult, Results
from samerun.store.atomic import replacing

NOTHING_QUOTED = "*Details are left out: they may quote content that Git does not hold.*"

_MOST_CELLS = 20
_MOST_TESTS = 10
_MOST_TRACEBACKS = 5
_COUNTED = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def results_table(results: Results) -> str:
    """The matrix, with a column for each Python."""
    used = {result.cell.python for result in results.cells}
    pythons = [python for python in results.plan.python if python in used]
    rows: dict[tuple[str, str], dict[str, str]] = {}
    for result in results.cells:
        summary = summarise(result)
        entry = f"{MARKS[summary.tone]} {summary}" + (" (reused)" if result.reused else "")
        rows.setdefault(result.cell[:2], {})[result.cell.python] = markdown.prose(entry)
    table = [["check", "snapshot", *(f"Python {python}" for python in pythons)]]
    for names, entries in rows.items():
        table.append([*map(markdown.span, names), *(entries.get(python, "") for python in pythons)])
    return markdown.table(table)


def results_paragraphs(results: Results, may_quote: bool = True) -> Iterator[str]:
    """The count, the claim, the table, and what is not as the plan declares.

    Without `may_quote`, it has no test id, message or traceback.
    """
    troubled = [result for result in results.cells if result.status != "as-expected"]
    held, total = len(results.cells) - len(troubled), len(results.cells) + len(results.stopped)
    name = markdown.span(results.plan.name)
    yield f"**{held} of {total} cells as expected** in {name}."
    yield markdown.sentence(results.plan.claim or "")
    if results.cells:
        yield results_table(results)
    if results.stopped:
        cells = short_list(map(markdown.span, results.stopped), _MOST_CELLS)
        yield f"`--fail-fast` stopped {plural(len(results.stopped), 'cell')}: {cells}."
    if any(result.replayed for result in results.cells):
        yield REPLAY_MEANS
    yield "\n".join(
        f"- {markdown.span(result.cell)}: {markdown.span(words)}"
        for result in results.cells
        for words in describe_scores(result.verdict)
    )
    if may_quote:
        yield from _troubles(troubled)
        for failure in results.failures[:_MOST_TRACEBACKS]:
            cells = short_list(map(markdown.span, failure.cells), 3)
            block = markdown.block(failure.traceback, most_lines=40)
            yield f"{markdown.span(failure.test)} in {cells}:\n\n{block}"
    elif held < total:
        yield NOTHING_QUOTED
    yield from map(markdown.sentence, unchecked_sentences(results.unchecked or ()))
    if results.bundle:
        signer = markdown.sentence(results.signer)
        yield f"{markdown.span(results.bundle.name)} is signed by {signer}."


def _troubles(troubled: Sequence[CellResult]) -> Iterator[str]:
    for result in troubled[:_MOST_CELLS]:
        trouble = result.record.error or result.judgement.misattributed
        surprises = [f"{test} {how}" for test, how in result.judgement.surprises.items()]
        listed = [*map(markdown.span, filter(None, [trouble, *surprises[:_MOST_TESTS]]))]
        if len(surprises) > _MOST_TESTS:
            listed.append(f"and {len(surprises) - _MOST_TESTS:,} more")
        yield "\n".join([f"{markdown.span(result.cell)}:", "", *(f"- {item}" for item in listed)])


def write_junit(results: Results, path: Path, route_keys: Mapping[str, str]) -> None:
    """Write one test suite for each cell. A declared failure is reported as skipped."""
    with replacing(path) as stream:
        stream.write(b'<?xml version="1.0" encoding="utf-8"?>\n<testsuites>\n')
        stopped = starmap(_stopped_suite, results.stopped.items())
        for suite in chain(map(_suite, results.cells), stopped):
            _leave_out_secrets(suite, route_keys)
            stream.write(tostring(suite, "utf-8") + b"\n")
        stream.write(b"</testsuites>\n")


def _suite(result: CellResult) -> Element:
    name, record, judgement = _xml(str(result.cell)), result.record, result.judgement
    suite = Element("testsuite", name=name, time=str(record.seconds), timestamp=record.started)
    case = partial(_add_case, suite)
    for test, outcome in result.tests.items():
        said = record.messages.get(test, "")
        if test in judgement.surprises:
            case(test, "failure", judgement.surprises[test], said)
        elif outcome in ("passed", "xpassed"):
            case(test, None, "")
        elif declared := judgement.declared.get(test):
            reasons = " ".join(each.reason for each in declared)
            case(test, "skipped", f"{outcome} as declared: {reasons}", said)
        else:
            case(test, "skipped", outcome, said)
    if record.error:
        case("cell", "error", record.error)
    elif judgement.misattributed:
        case("cell", "failure", judgement.misattributed)
    _count_cases(suite)
    if output := result.unexpected_tracebacks.get(END_OF_OUTPUT):
        SubElement(suite, "system-out").text = _xml(output)
    if result.warnings:
        SubElement(suite, "system-err").text = _xml("\n".join(result.warnings))
    return suite


def _stopped_suite(cell: Cell, tracebacks: Mapping[str, str]) -> Element:
    suite = Element("testsuite", name=_xml(str(cell)))
    for test, traceback in tracebacks.items():
        _add_case(suite, test, "failure", "failed", traceback)
    _add_case(suite, "cell", "skipped", "stopped by --fail-fast")
    _count_cases(suite)
    return suite


def _add_case(suite: Element, test: str, tag: str | None, message: str, detail: str = "") -> None:
    element = SubElement(suite, "testcase", classname=suite.attrib["name"], name=_xml(test))
    if tag:
        SubElement(element, tag, message=_xml(message)).text = _xml(detail)


def _count_cases(suite: Element) -> None:
    suite.set("tests", str(len(suite)))
    for attribute, tag in _COUNTED.items():
        suite.set(attribute, str(len(suite.findall(f"testcase/{tag}"))))


def _leave_out_secrets(suite: Element, route_keys: Mapping[str, str]) -> None:
    """CI services publish the report, so it is held to the rules of a summary."""
    from samerun.reporting.secrets import RouteKeys, kind_in  # noqa: PLC0415 (slow to compile)

    keys = RouteKeys(route_keys)

    def shown(text: str) -> str:
        kind = text and kind_in(text, keys)
        return f"left out, since it holds {kind}" if kind else text

    names = {case: case.attrib["name"] for case in suite.iter("testcase")}
    if kind_in("\n".join(names.values()), keys):  # one search, since there may be very many
        for number, (case, name) in enumerate(names.items(), 1):
            if kind_in(name, keys):
                case.set("name", f"{shown(name.partition('[')[0])}[test {number}]")
    for element in suite.iter():
        element.text = element.text and shown(element.text)
        if message := element.get("message"):
            element.set("message", shown(message))


def _xml(text: str) -> str:
    """Replace what XML cannot hold even as an entity: most control characters, U+FFFE, U+FFFF."""
    return printable(text, keep="\n\t").replace("\ufffe", "\\ufffe").replace("\uffff", "\\uffff")
