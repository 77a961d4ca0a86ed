"""samerun why"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from samerun.cli.bundles import AsJson, BundlePath, Trust
from samerun.errors import SamerunError

if TYPE_CHECKING:
    from rich.text import Text

    from samerun.trust.why import Step

_MOST_OF_A_KIND = {"output": 10, "file": 100}


def why(
    bundle: BundlePath,
    pattern: Annotated[str, typer.Argument(help="A test's id, or part of one. * is a wildcard.")],
    trust: Trust = None,
    as_json: AsJson = False,
) -> None:
    """Follow a test's verdict back to its inputs, source, image and packages."""
    from samerun.attest.keys import load_trusted_keys
    from samerun.bundle.cautions import cautions
    from samerun.bundle.reader import open_bundle
    from samerun.cli.terminal import out, plain, print_json
    from samerun.text import some
    from samerun.trust.verify import verify
    from samerun.trust.why import trace_tests

    trusted = load_trusted_keys(trust or [])
    with open_bundle(bundle) as opened:
        verified = verify(opened, trusted)
    cells = trace_tests(verified, pattern)
    if not cells:
        verdicts = (result.verdict for result in verified.cells.values() if result.verdict)
        tests = dict.fromkeys(test for verdict in verdicts for test in verdict.tests)
        hint = f"Its tests are {some(tests)}." if tests else "All its cells are in error."
        raise SamerunError(f"No test in {bundle} matches {pattern!r}.", hint)

    warnings = cautions(verified) + [
        f"{cell} is in error, so it has no tests to show."
        for cell, result in verified.cells.items()
        if not result.verdict
    ]
    if as_json:
        document = {"format": 1, "signer": verified.signer.fingerprint, "warnings": warnings}
        print_json(document | {"cells": [asdict(cell) for cell in cells]})
        return
    out.print(plain(f"{bundle} is authentic, signed by the {verified.signer}"))
    for warning in warnings:
        out.print(plain(warning, "yellow"))
    seen: set[object] = set()
    for cell in cells:
        out.print("", *_lines([cell], "", seen), sep="\n")


def _lines(steps: Sequence["Step"], indent: str, seen: set[object]) -> Iterator["Text"]:
    """A listing that several cells share is spelled out once."""
    from samerun.cli.terminal import plain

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
            yield plain(f"{indent}... and {counts[kind] - most:,} more, which --json lists")
