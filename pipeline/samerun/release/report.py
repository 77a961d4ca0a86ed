"""Render a bundle's report.html: a single page with no scripts and no network requests."""

from dataclasses import dataclass, field
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from samerun.core.attest import statements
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
from samerun.reporting.descriptions import (
    REPLAY_MEANS,
    Tone,
    describe_snapshot,
    describe_state,
    summarise,
    tone_of_test,
)
from samerun.reporting.model_usage import describe_account, describe_request

# These limits keep the page small for a large run. It links to the files that hold the rest.
MOST_ROWS = 200
MOST_SHOWN_BYTES = 16 * 2**10
MOST_MESSAGE_CHARACTERS = 2000


@dataclass(frozen=True)
class _Test:
    """One test's row in a cell's section of the report."""

    name: str
    outcome: str
    tone: Tone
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


def render_report(
    evidence: BundleContents,
    files: PinnedFiles,
    signer: Signer,
    rerun_of: str | None,
    compared: RerunComparison | None,
) -> str:
    """Return the HTML of the report. `files` is read for the outputs that the page shows."""
    environment = Environment(
        loader=PackageLoader(__package__),
        undefined=StrictUndefined,
        autoescape=True,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["href"] = quote
    return environment.get_template("report.html.jinja").render(
        evidence=evidence,
        plan=evidence.experiment.plan,
        signer=signer,
        rerun_of=rerun_of,
        compared=compared,
        describe_state=describe_state,
        replay_means=REPLAY_MEANS,
        scores=_scores(evidence, compared),
        rows=_matrix(evidence),
        shown=_shown(evidence, files),
        anchors={cell: f"cell-{number}" for number, cell in enumerate(evidence.cells, 1)},
        summaries={cell: summarise(result) for cell, result in evidence.cells.items()},
        tests_of=_tests,
        describe_snapshot=describe_snapshot,
        describe_account=describe_account,
        describe_request=describe_request,
        statement_of=statements.test_result_path,
        bundle_paths=bundle_paths,
        sealing=sealing,
        most=MOST_ROWS,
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
        compare_runs(cell, {0: CellRun.of(each)}, 1)
        for cell, each in evidence.cells.items()
        if each.identity.scores
    )


def _shown(evidence: BundleContents, files: PinnedFiles) -> list[_Shown]:
    """Collect the outputs to show. Cells that wrote the same bytes share one entry."""
    shown: dict[tuple[str, str, str], _Shown] = {}
    for cell, result in evidence.cells.items():
        for wanted in evidence.experiment.plan.checks[cell.check].show:
            for name in select_paths(wanted, result.outputs):
                key, path = (cell.check, name, result.outputs[name]), result.output_path(name)
                if key not in shown and len(shown) < MOST_ROWS:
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
            tone_of_test(result, name),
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
