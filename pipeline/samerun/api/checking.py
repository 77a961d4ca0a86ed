"""The commands that read bundles: verify, compare and why. They need no container or network."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from samerun.api.options import AnyPath, optional_path, path_list
from samerun.api.signers import Trust, policy_for
from samerun.bundle.cautions import accept_bundle, cautions
from samerun.bundle.reader import open_bundle
from samerun.bundle.second_opinion import SecondOpinion, ask_in_toto
from samerun.core.attest.evidence import CellEvidence
from samerun.core.attest.signers import Signer
from samerun.core.formats.attestation import ReleasedSnapshot
from samerun.core.markdown import sentence, span, table
from samerun.core.plan.model import Plan
from samerun.core.text import counted, some
from samerun.core.trust.compare import Comparison, compare_bundles
from samerun.core.trust.original import RerunComparison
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
    signer: Signer
    cells: Sequence[CellEvidence]
    as_expected: bool  # every cell is as the plan declares
    sums_digest: str  # the digest of its SHA256SUMS, by which a rerun names it
    rerun_of: str | None  # for a rerun, the `sums_digest` of the original
    compared: RerunComparison | None  # for a rerun, how it compares with the original
    snapshots: Mapping[str, ReleasedSnapshot]  # the version and commit of each `path` snapshot
    full: bool  # it holds every package
    rules: int  # by which its cells were built and judged
    ignored: Sequence[str]  # unsigned files such as .DS_Store, which were not read
    warnings: Sequence[str]
    in_toto: SecondOpinion | None = None

    @property
    def exit_status(self) -> Exit:
        return Exit.OK if self.as_expected else Exit.DISAGREES

    def document(self) -> dict[str, Any]:
        """What `samerun verify --json` prints."""
        compared = self.compared and self.compared.results
        return {
            "format": 1,
            "authentic": True,
            "as_expected": self.as_expected,
            "name": self.plan.name,
            "signer": self.signer.fingerprint,
            "signed_by": self.signer.document(),
            "sums_digest": self.sums_digest,
            "rerun_of": self.rerun_of,
            "compared": self.compared and self.compared.result,
            "snapshots": {name: each.model_dump() for name, each in self.snapshots.items()},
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
                | ({"compared": compared[result.cell]} if compared else {})
                for result in self.cells
            ],
        } | ({"in_toto": asdict(self.in_toto)} if self.in_toto else {})


@dataclass(frozen=True)
class BundleComparison(Comparison):
    """How some bundles compare, cell by cell, and which of them were counted."""

    bundles: Sequence[Verification]  # the authentic ones; a remark's indexes refer to this list
    refused: Mapping[Path, str]  # the others, each with the reason
    warnings: Sequence[str] = ()  # what was left out of the files of trusted keys

    def document(self) -> dict[str, Any]:
        """What `samerun compare --json` prints."""
        return {
            "format": 1,
            "result": self.result,
            "keys": self.keys,
            "people": self.people,
            "threshold": self.threshold,
            "warnings": self.warnings,
            "bundles": [
                {
                    "path": str(bundle.path),
                    "signer": bundle.signer.fingerprint,
                    "signed_by": bundle.signer.document(),
                    "trusted": bundle.signer.is_trusted,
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

    @property
    def notes(self) -> list[str]:
        """Why a bundle or a key did not count as a signer of its own."""
        twins = (", ".join(f"[{n + 1}]" for n in each) for each in self.people if len(each) > 1)
        return [
            *(
                f"One person signed {each}, and counts once. Keys are one person's if they have "
                "one principal, or lie in one list without principals."
                for each in twins
            ),
            *self.warnings,
            *(f"Untrusted, so it counts neither way: {each}" for each in self.refused.values()),
        ]

    @property
    def conclusion(self) -> str:
        """The reason for `result`, in a few words."""
        results = [each.result for each in self.cells]
        if set(results) != {"same"}:
            return f"of the cells, {counted(results)}" if results else "no bundle is authentic"
        signers = {each.signer.credential: each.signer.kind for each in self.bundles}
        are_keys = list(signers.values()) == ["key"] * self.keys
        one, many = ("key", "keys") if are_keys else ("person", "people")
        words = f"1 {one} claims" if self.keys == 1 else f"{self.keys} {many} claim"
        words += " the same verdict in every cell"
        if any(each.attributed for each in self.bundles[0].cells):
            words += " (with model routes: the same behaviour and outcomes)"
        if not self.bundles[0].as_expected:
            words += ", though not every verdict is as the plan declares"
        if not self.threshold_met:
            words += f", but the threshold is {self.threshold}"
        if not all(each.signer.is_trusted for each in self.bundles):
            words += ". The first signer is unknown"
        return words

    def paragraphs(self) -> Iterator[str]:
        """The comparison in Markdown."""
        yield f"**Compared: {self.result}.** {self.conclusion[0].upper()}{self.conclusion[1:]}."
        yield from map(sentence, self.notes)
        for changes in self.changes:
            lines = (f"- {heading}: {span(names)}" for heading, names in changes.lines(10))
            yield "\n".join([f"From bundle 1 to bundle {changes.bundle + 1}:", "", *lines])
        rows = [
            [
                str(number),
                span(each.path.name),
                sentence(each.signer) + ", unknown" * (not each.signer.is_trusted),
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

    signer: Signer
    cells: Sequence[Step]
    warnings: Sequence[str]

    def document(self) -> dict[str, Any]:
        """What `samerun why --json` prints."""
        return {
            "format": 1,
            "signer": self.signer.fingerprint,
            "signed_by": self.signer.document(),
            "warnings": self.warnings,
            "trusted": self.signer.is_trusted,
            "cells": [asdict(cell) for cell in self.cells],
        }


def verify(
    bundle: AnyPath, trust: Trust, *, sigstore_config: AnyPath | None = None, in_toto: bool = False
) -> Verification:
    """Check that someone in `trust` signed the bundle and that its files agree. Return its results.

    Raises `Refused` if the bundle is not authentic. With `in_toto`, an authentic bundle is also
    given to in-toto's own verifier, for a second opinion.
    """
    policy = policy_for(trust, sigstore_config)
    with open_bundle(Path(bundle)) as opened:
        verified = verify_bundle(opened, policy)
        return _verification(verified, policy.warnings, ask_in_toto(verified) if in_toto else None)


def compare(
    bundles: Iterable[AnyPath],
    trust: Trust,
    *,
    sigstore_config: AnyPath | None = None,
    threshold: int = 2,
    markdown: AnyPath | None = None,
) -> BundleComparison:
    """Compare two or more bundles cell by cell, and count the trusted people who agree.

    The result is `same` only if at least `threshold` different people signed equal verdicts.
    A bundle that is not authentic is listed in `refused`, and does not count.
    """
    paths = path_list(bundles)
    if len(paths) < 2:
        raise SamerunError("compare needs two bundles or more.", "samerun rerun makes a second.")
    if threshold < 1:
        raise SamerunError(f"A threshold of {threshold} would need no signer.", "Give 1 or more.")
    for path in (each for each in paths if each.suffix in (".pub", ".keys") and each.is_file()):
        raise SamerunError(f"{path} is no bundle.", "Repeat --trust before each file of keys.")
    check_summary(file := optional_path(markdown))
    policy, authentic, refused = policy_for(trust, sigstore_config), [], {}
    with ExitStack() as stack:
        for path in paths:
            try:
                authentic.append(verify_bundle(stack.enter_context(open_bundle(path)), policy))
            except Refused as error:
                if policy.is_empty:
                    raise
                refused[path] = error.problem
        comparison = compare_verified(authentic, threshold)
    comparison = replace(comparison, refused=refused, warnings=policy.warnings)
    if file:
        write_summary(file, comparison.paragraphs())
    return comparison


def why(
    bundle: AnyPath, pattern: str, trust: Trust = (), *, sigstore_config: AnyPath | None = None
) -> Explanation:
    """Verify a bundle, and trace the tests that match `pattern` to all that they depend on.

    `pattern` is a test's id or a part of one, in which `*` stands for any text. Without
    `trust`, the bundle need only be whole.
    """
    policy = policy_for(trust, sigstore_config)
    with open_bundle(Path(bundle)) as opened:
        verified = accept_bundle(opened, policy)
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
    return Explanation(verified.signer, cells, [*policy.warnings, *cautions(verified), *in_error])


def compare_verified(bundles: Sequence[Verified], threshold: int | None = None) -> BundleComparison:
    """Compare bundles that are still open. After a rerun there is no threshold."""
    comparison = compare_bundles(bundles, threshold)
    return BundleComparison(**vars(comparison), bundles=[*map(_verification, bundles)], refused={})


def _verification(
    bundle: Verified, warnings: Sequence[str] = (), in_toto: SecondOpinion | None = None
) -> Verification:
    return Verification(
        path=Path(bundle.label),
        plan=bundle.experiment.plan,
        signer=bundle.signer,
        cells=list(bundle.cells.values()),
        as_expected=bundle.as_expected,
        sums_digest=bundle.sums_digest,
        rerun_of=bundle.release.rerun_of,
        compared=bundle.compared,
        snapshots=bundle.path_snapshots,
        full=bundle.full,
        rules=bundle.experiment.rules,
        ignored=bundle.ignored,
        warnings=[*warnings, *cautions(bundle)],
        in_toto=in_toto,
    )
