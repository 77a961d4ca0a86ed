"""Render the two pages of a bundle that are for people.

The README says what the bundle claims and how to check that. The report is a single HTML page with
no scripts and no network requests.
"""

import shlex
from dataclasses import dataclass, field
from functools import cache
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from samerun.core.attest import sshsig, statements
from samerun.core.attest.contents import BundleContents, RecordedCell
from samerun.core.attest.signers import Signer
from samerun.core.formats import bundle_paths, sealing
from samerun.core.formats.cells import Cell
from samerun.core.formats.verdict import Expected
from samerun.core.patterns import select_paths
from samerun.core.text import printable
from samerun.core.trust.agreement import CellRun, compare_runs, score_table
from samerun.core.trust.files import PinnedFiles
from samerun.core.trust.original import RerunComparison
from samerun.reporting import descriptions
from samerun.reporting.distributions import (
    built_elsewhere,
    describe_built_elsewhere,
    describe_tested,
)
from samerun.reporting.markdown import prose, span

# These limits keep the page small for a large run. It links to the files that hold the rest.
MOST_ROWS = 200
MOST_SHOWN_BYTES = 16 * 2**10
MOST_MESSAGE_CHARACTERS = 2000


@dataclass(frozen=True)
class _Test:
    """One test's row in a cell's section of the report."""

    name: str
    outcome: str
    tone: descriptions.Tone
    surprise: str | None
    expectations: list[Expected]
    message: str


@dataclass(frozen=True)
class _Shown:
    """An output that a check's `show` puts below its matrix, and the cells that wrote it."""

    check: str
    name: str
    path: str
    text: str | None
    pythons: dict[str, list[str]] = field(default_factory=dict)  # by snapshot


def render_pages(
    evidence: BundleContents,
    files: PinnedFiles,
    signer: Signer,
    private_sigstore: bool,
    rerun_of: str | None,
    compared: RerunComparison | None,
) -> tuple[str, str]:
    """Return the README's Markdown and the report's HTML.

    `files` is read for the outputs that are shown. `rerun_of` identifies a rerun's original.
    """
    markdown, html = environments()
    common = {
        "evidence": evidence,
        "plan": evidence.experiment.plan,
        "signer": signer,
        "rerun_of": rerun_of,
        "compared": compared,
        "bundle_paths": bundle_paths,
        "descriptions": descriptions,
        "built_elsewhere": built_elsewhere(evidence.distributions),
        "describe_built_elsewhere": describe_built_elsewhere,
        "describe_tested": describe_tested,
        "sealing": sealing,
        "sshsig": sshsig,
        "statements": statements,
    }
    readme = markdown.get_template("README.md.jinja").render(
        common,
        private_sigstore=private_sigstore,
        example=next((result for result in evidence.cells.values() if result.verdict), None),
    )
    report = html.get_template("report.html.jinja").render(
        common,
        scores=_scores(evidence, compared),
        rows=_matrix(evidence),
        shown=_shown(evidence, files),
        anchors={cell: f"cell-{number}" for number, cell in enumerate(evidence.cells, 1)},
        summaries={cell: descriptions.summarise(result) for cell, result in evidence.cells.items()},
        tests_of=_tests,
        most=MOST_ROWS,
    )
    return readme, report


@cache
def environments() -> tuple[Environment, Environment]:
    """Jinja's settings for Markdown and for HTML. Each keeps the templates that it has compiled."""
    common = Environment(
        loader=PackageLoader(__package__), undefined=StrictUndefined, trim_blocks=True
    )
    common.filters.update(prose=prose, span=span, href=quote)
    common.filters["word"] = lambda text: shlex.quote(printable(text))
    return (
        common.overlay(keep_trailing_newline=True),
        common.overlay(autoescape=True, finalize=_as_text, lstrip_blocks=True),
    )


def _as_text(value: object) -> object:
    """Make a value printable before Jinja escapes it. The templates' own markup is left alone."""
    if isinstance(value, Markup):
        return value
    return printable(str(value).replace("\r\n", "\n"), keep="\n\t")


def _matrix(evidence: BundleContents) -> dict[str, dict[str, dict[str, Cell]]]:
    """Group the cells by check, snapshot and Python. Checks that have a `show` come first."""
    checks = evidence.experiment.plan.checks
    rows: dict[str, dict[str, dict[str, Cell]]] = {}
    for cell in sorted(evidence.cells, key=lambda cell: not checks[cell.check].show):
        rows.setdefault(cell.check, {}).setdefault(cell.snapshot, {})[cell.python] = cell
    return rows


def _scores(evidence: BundleContents, compared: RerunComparison | None) -> list[list[str]]:
    """The rows of the table of scores. A rerun's have the original's value too."""
    if compared:
        return score_table(compared.cells)
    return score_table(
        compare_runs(cell, {0: CellRun.of(result)}, 1)
        for cell, result in evidence.cells.items()
        if result.identity.scores
    )


def _shown(evidence: BundleContents, files: PinnedFiles) -> list[_Shown]:
    """Collect the outputs to show. Cells that wrote the same bytes share one entry."""
    shown: dict[tuple[str, str, str], _Shown] = {}
    for cell, result in evidence.cells.items():
        for wanted in evidence.experiment.plan.checks[cell.check].show:
            for name in select_paths(wanted, result.outputs):
                key = (cell.check, name, result.outputs[name])
                if key not in shown and len(shown) < MOST_ROWS:
                    path = result.output_path(name)
                    shown[key] = _Shown(cell.check, name, path, files.text(path, MOST_SHOWN_BYTES))
                if key in shown:
                    shown[key].pythons.setdefault(cell.snapshot, []).append(cell.python)
    return list(shown.values())


def _tests(result: RecordedCell) -> list[_Test]:
    """Return a cell's tests: first the unexpected ones, then declared failures, then the rest."""
    if not (result.verdict and result.judgement):
        return []
    tests = [
        _Test(
            name,
            outcome,
            descriptions.tone_of_test(result, name),
            result.judgement.surprises.get(name),
            result.judgement.declared.get(name, []),
            _shortened(result.record.messages.get(name, "")),
        )
        for name, outcome in result.verdict.tests.items()
    ]
    order = ("unexpected", "expected", "passed")
    return sorted(tests, key=lambda test: (order.index(test.tone), test.outcome == "passed"))


def _shortened(message: str) -> str:
    if len(message) <= MOST_MESSAGE_CHARACTERS:
        return message
    return f"{message[:MOST_MESSAGE_CHARACTERS]}\n[the rest is in {bundle_paths.RUN_RECORD}]"
