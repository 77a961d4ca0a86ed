"""Write results as JUnit XML. Only what departs from the plan shows as a failure or an error."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from samerun.core.text import printable
from samerun.run.results import CellResult
from samerun.store.atomic import replacing

_COUNTED = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def write_junit(results: Sequence[CellResult], path: Path) -> None:
    """Write one test suite for each cell. A declared failure is reported as skipped."""
    with replacing(path) as stream:
        stream.write(b'<?xml version="1.0" encoding="utf-8"?>\n<testsuites>\n')
        for result in results:
            stream.write(tostring(_suite(result), "utf-8") + b"\n")
        stream.write(b"</testsuites>\n")


def _suite(result: CellResult) -> Element:
    name, record, judgement = _xml(str(result.cell)), result.record, result.judgement
    suite = Element("testsuite", name=name, time=str(record.seconds), timestamp=record.started)

    def case(test: str, tag: str | None, message: str, detail: str = "") -> None:
        element = SubElement(suite, "testcase", classname=name, name=_xml(test))
        if tag:
            SubElement(element, tag, message=_xml(message)).text = _xml(detail)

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
    suite.set("tests", str(len(suite)))
    for attribute, tag in _COUNTED.items():
        suite.set(attribute, str(len(suite.findall(f"testcase/{tag}"))))
    if result.warnings:
        SubElement(suite, "system-err").text = _xml("\n".join(result.warnings))
    return suite


def _xml(text: str) -> str:
    """Replace what XML cannot hold even as an entity: most control characters, U+FFFE, U+FFFF."""
    return printable(text, keep="\n\t").replace("\ufffe", "\\ufffe").replace("\uffff", "\\uffff")
