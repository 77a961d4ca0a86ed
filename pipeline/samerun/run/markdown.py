"""Write a run's results as Markdown, for an issue or a CI page."""

from collections.abc import Iterator

from samerun.reporting import markdown
from samerun.reporting.descriptions import MARKS, REPLAY_MEANS, describe_scores, summarise
from samerun.reporting.unchecked import unchecked_sentences
from samerun.run.results import Results

_MOST_CELLS = 20
_MOST_TESTS = 10
_MOST_TRACEBACKS = 5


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


def results_paragraphs(results: Results) -> Iterator[str]:
    """The count, the claim, the table, and what is not as the plan declares."""
    troubled = [result for result in results.cells if result.status != "as-expected"]
    total = len(results.cells)
    name = markdown.span(results.plan.name)
    yield f"**{total - len(troubled)} of {total} cells as expected** in {name}."
    yield markdown.sentence(results.plan.claim or "")
    yield results_table(results)
    if any(result.replayed for result in results.cells):
        yield REPLAY_MEANS
    yield "\n".join(
        f"- {markdown.span(result.cell)}: {markdown.span(words)}"
        for result in results.cells
        for words in describe_scores(result.verdict)
    )
    for result in troubled[:_MOST_CELLS]:
        trouble = result.record.error or result.judgement.misattributed
        surprises = [f"{test} {how}" for test, how in result.judgement.surprises.items()]
        listed = [*map(markdown.span, filter(None, [trouble, *surprises[:_MOST_TESTS]]))]
        if len(surprises) > _MOST_TESTS:
            listed.append(f"and {len(surprises) - _MOST_TESTS:,} more")
        yield "\n".join([f"{markdown.span(result.cell)}:", "", *(f"- {item}" for item in listed)])
    tracebacks: dict[str, str] = {}
    for result in troubled:
        tracebacks |= result.unexpected_tracebacks
    for test, text in list(tracebacks.items())[:_MOST_TRACEBACKS]:
        yield f"{markdown.span(test)}:\n\n{markdown.block(text, most_lines=40)}"
    yield from map(markdown.sentence, unchecked_sentences(results.unchecked or ()))
    if results.bundle:
        signer = markdown.sentence(results.signer)
        yield f"{markdown.span(results.bundle.name)} is signed by {signer}."
