"""The command `samerun why`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Annotated

import typer
from rich.text import Text

from samerun import api
from samerun.cli import shared
from samerun.cli.encoding import as_typed
from samerun.cli.output import print_json
from samerun.cli.terminal import out, plain
from samerun.verify.why import Step

_MOST_OF_A_KIND = {"output": 10, "file": 100, "package": 0}
_MOST_OUTCOMES = 20


def why(
    bundle: shared.BundlePath,
    pattern: Annotated[
        str,
        typer.Argument(metavar="TEST", help="A test's id, or part of one. * stands for any text."),
    ],
    trust: shared.Trust = None,
    identity: shared.Identity = None,
    issuer: shared.Issuer = None,
    sigstore_config: shared.SigstoreConfig = None,
    as_json: shared.AsJson = False,
) -> None:
    """Show everything that one test's result depends on.

    That is the check's inputs, the source files, the image and its packages, each with its hash.
    """
    explanation = api.why(
        bundle,
        as_typed(pattern),
        shared.trusted(trust, identity, issuer),
        sigstore_config=sigstore_config,
    )
    if as_json:
        print_json(explanation.document())
        return
    outcomes = [
        f"{step.name}: {_outcome(step)} in {cell.name}"
        for cell in explanation.cells
        for step in cell.steps
        if step.kind == "test"
    ]
    for line in outcomes[:_MOST_OUTCOMES]:
        out.print(plain(line, "bold"))
    if len(outcomes) > _MOST_OUTCOMES:
        out.print(plain(f"... and {len(outcomes) - _MOST_OUTCOMES:,} more, below"))
    state = "is authentic, signed" if explanation.signer.is_trusted else "is signed"
    out.print(plain(f"{bundle} {state} by {explanation.signer}"))
    for warning in explanation.warnings:
        out.print(plain(warning, "yellow"))
    seen: set[object] = set()
    for cell in explanation.cells:
        out.print("", *_lines([cell], "", seen), sep="\n")


def _outcome(test: Step) -> str:
    declared = [step.name for step in test.steps if step.kind == "expectation"]
    return f"{test.note} as declared" if test.note in declared else str(test.note)


def _lines(steps: Sequence[Step], indent: str, seen: set[object]) -> Iterator[Text]:
    """The steps as indented lines. A listing that several cells share is shown only once."""
    counts: Counter[str] = Counter()
    for step in steps:
        counts[step.kind] += 1
        if counts[step.kind] > _MOST_OF_A_KIND.get(step.kind, len(steps)):
            continue
        first, *rest = step.name.split("\n") if step.kind == "message" else [step.name]
        line = plain(f"{indent}{step.kind} ", "cyan") + plain(first)
        if step.note:
            line += plain(f"  {step.note}", "bold" if step.kind in ("cell", "test") else "")
        if step.digest:
            line += plain(f"  {step.digest}", "dim")
        listing = (step.digest, *((inner.name, inner.digest) for inner in step.steps))
        if step.digest and step.steps and listing in seen:
            yield line + plain("  (as above)")
            continue
        yield line
        yield from (plain(f"{indent}  | {text}") for text in rest)
        yield from _lines(step.steps, f"{indent}  ", seen)
        seen.add(listing)
    for kind, most in _MOST_OF_A_KIND.items():
        if counts[kind] > most:
            left = f"... and {counts[kind] - most:,} more" if most else f"{counts[kind]:,} {kind}s"
            yield plain(f"{indent}{left}, which --json lists")
