"""The commands that read bundles: verify, compare and why. They need no container or network."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from samerun.api.options import AnyPath, optional_path, path_list
from samerun.bundle.cautions import accept_bundle, cautions
from samerun.bundle.keys import load_trusted_keys
from samerun.bundle.reader import open_bundle
from samerun.bundle.second_opinion import SecondOpinion, ask_in_toto
from samerun.core.attest.evidence import CellEvidence
from samerun.core.attest.signatures import PublicKey
from samerun.core.markdown import span, table
from samerun.core.plan.model import Plan
from samerun.core.text import some
from samerun.core.trust.compare import Comparison, compare_bundles
from samerun.core.trust.verify import Verified, verify_bundle
from samerun.core.trust.why import Step, trace_tests
from samerun.errors import Exit, Refused, SamerunError
from samerun.project.summaries import check_summary, write_summary

_MOST_FINDINGS = 5


@dataclass(frozen=True)
class Verification:
    """What an authentic bundle says. It may still report cells that are not as declared."""

    path: Path
    plan: Plan
    signer: PublicKey
    cells: Sequence[CellEvidence]
    as_expected: bool  # every cell is as the plan declares
    sums_digest: str  # the digest of its SHA256SUMS, by which a rerun names it
    rerun_of: str | None  # for a rerun, the `sums_digest` of the original
    full: bool  # it holds every package
    rules: int  # by which its cells were built and judged
    ignored: Sequence[str]  # unsigned files such as .DS_Store, which were not read
    warnings: Sequence[str]
    in_toto: SecondOpinion | None = None
    is_trusted: bool = True  # False for the original of a rerun without `trust`

    @property
    def exit_status(self) -> Exit:
        return Exit.OK if self.as_expected else Exit.DISAGREES

    def document(self) -> dict[str, Any]:
        """What `samerun verify --json` prints."""
        return {
            "format": 1,
            "authentic": True,
            "as_expected": self.as_expected,
            "name": self.plan.name,
            "signer": self.signer.fingerprint,
            "sums_digest": self.sums_digest,
            "rerun_of": self.rerun_of,
            "full": self.full,
            "rules": self.rules,
            "ignored": self.ignored,
            "warnings": self.warnings,
            "cells": [
                {
                    **result.cell._asdict(),
                    "image": result.image.digest,
                    "status": result.status,
                    "verdict_digest": result.record.verdict,
                }
                for result in self.cells
            ],
        } | ({"in_toto": asdict(self.in_toto)} if self.in_toto else {})


@dataclass(frozen=True)
class BundleComparison(Comparison):
    """How some bundles compare, cell by cell, and which of them were counted."""

    bundles: Sequence[Verification]  # the authentic ones; a remark's indexes refer to this list
    refused: Mapping[Path, str]  # the others, each with the reason

    def document(self) -> dict[str, Any]:
        """What `samerun compare --json` prints."""
        return {
            "format": 1,
            "result": self.result,
            "keys": self.keys,
            "threshold": self.threshold,
            "bundles": [
                {
                    "path": str(bundle.path),
                    "signer": bundle.signer.fingerprint,
                    "trusted": bundle.is_trusted,
                    "as_expected": bundle.as_expected,
                    "ignored": bundle.ignored,
                    "warnings": bundle.warnings,
                }
                for bundle in self.bundles
            ],
            "changes": [*map(asdict, self.changes)],
            "refused": [{"path": str(path), "problem": why} for path, why in self.refused.items()],
            "cells": [
                {
                    **each.cell._asdict(),
                    "result": each.result,
                    "findings": [asdict(r.finding) | {"bundles": r.bundles} for r in each.remarks],
                }
                for each in self.cells
            ],
        }

    def paragraphs(self) -> Iterator[str]:
        """The comparison in Markdown."""
        yield f"**Compared: {self.result}.**"
        for changes in self.changes:
            lines = (f"- {heading}: {span(names)}" for heading, names in changes.lines(10))
            yield "\n".join([f"From bundle 1 to bundle {changes.bundle + 1}:", "", *lines])
        rows = [
            [
                str(number),
                span(each.path.name),
                str(each.signer) + ", unknown" * (not each.is_trusted),
            ]
            for number, each in enumerate(self.bundles, 1)
        ]
        rows += (["", span(path.name), "refused"] for path in self.refused)
        yield table([["", "bundle", "signer"], *rows])
        rows = [
            [span(each.cell), each.result, ", ".join(map(span, each.differences[:_MOST_FINDINGS]))]
            for each in self.cells
        ]
        yield table([["cell", "result", "differences"], *rows])


@dataclass(frozen=True)
class Explanation:
    """What the outcomes of some tests depend on: one tree of steps for each cell that ran them."""

    signer: PublicKey
    cells: Sequence[Step]
    warnings: Sequence[str]
    is_trusted: bool = True

    def document(self) -> dict[str, Any]:
        """What `samerun why --json` prints."""
        head = {"format": 1, "signer": self.signer.fingerprint, "warnings": self.warnings}
        return head | {"trusted": self.is_trusted, "cells": [asdict(cell) for cell in self.cells]}


def verify(
    bundle: AnyPath, trust: AnyPath | Iterable[AnyPath], *, in_toto: bool = False
) -> Verification:
    """Check that a trusted key signed the bundle and that its files agree, and return its results.

    Raises `Refused` if the bundle is not authentic. With `in_toto`, an authentic bundle is also
    given to in-toto's own verifier, for a second opinion.
    """
    trusted = load_trusted_keys(path_list(trust))
    with open_bundle(Path(bundle)) as opened:
        verified = verify_bundle(opened, trusted)
        return _verification(verified, ask_in_toto(verified) if in_toto else None)


def compare(
    bundles: Iterable[AnyPath],
    trust: AnyPath | Iterable[AnyPath],
    *,
    threshold: int = 2,
    markdown: AnyPath | None = None,
) -> BundleComparison:
    """Compare two or more bundles cell by cell, and count the trusted keys that agree.

    The result is `same` only if at least `threshold` different keys signed equal verdicts.
    A bundle that is not authentic is listed in `refused`, and does not count.
    """
    paths = path_list(bundles)
    if len(paths) < 2:
        raise SamerunError("compare needs two bundles or more.", "samerun rerun makes a second.")
    if threshold < 1:
        raise SamerunError(f"A threshold of {threshold} would need no signer.", "Give 1 or more.")
    check_summary(file := optional_path(markdown))
    comparison = compare_with_keys(paths, load_trusted_keys(path_list(trust)), threshold)
    if file:
        write_summary(file, comparison.paragraphs())
    return comparison


def why(bundle: AnyPath, pattern: str, trust: AnyPath | Iterable[AnyPath] = ()) -> Explanation:
    """Verify a bundle, and trace the tests that match `pattern` to all that they depend on.

    `pattern` is a test's id or a part of one, in which `*` stands for any text. Without
    `trust`, the bundle need only be whole.
    """
    trusted = load_trusted_keys(path_list(trust))
    with open_bundle(Path(bundle)) as opened:
        verified = accept_bundle(opened, trusted)
    cells = trace_tests(verified, pattern)
    if not cells:
        tests = dict.fromkeys(test for result in verified.cells.values() for test in result.tests)
        hint = f"Its tests are {some(tests)}." if tests else "All its cells are in error."
        raise SamerunError(f"No test in {bundle} matches {pattern!r}.", hint)
    in_error = [
        f"{cell} is in error, so it has no tests to show."
        for cell, result in verified.cells.items()
        if not result.verdict
    ]
    return Explanation(verified.signer, cells, cautions(verified) + in_error, verified.is_trusted)


def compare_with_keys(
    paths: Sequence[Path], trusted: Sequence[PublicKey], threshold: int | None
) -> BundleComparison:
    """Verify and compare bundles. With no threshold, as after a rerun, all must be authentic."""
    counted, refused = [], {}
    with ExitStack() as stack:
        for path in paths:
            try:
                counted.append(verify_bundle(stack.enter_context(open_bundle(path)), trusted))
            except Refused as error:
                if threshold is None or not trusted:
                    raise
                refused[path] = error.problem
        comparison = compare_bundles(counted, threshold)
    bundles = [_verification(bundle) for bundle in counted]
    return BundleComparison(**vars(comparison), bundles=bundles, refused=refused)


def _verification(bundle: Verified, in_toto: SecondOpinion | None = None) -> Verification:
    return Verification(
        path=Path(bundle.label),
        plan=bundle.experiment.plan,
        signer=bundle.signer,
        cells=list(bundle.cells.values()),
        as_expected=bundle.as_expected,
        sums_digest=bundle.sums_digest,
        rerun_of=bundle.release.rerun_of,
        full=bundle.full,
        rules=bundle.experiment.rules,
        ignored=bundle.ignored,
        warnings=cautions(bundle),
        in_toto=in_toto,
    )
