"""The command that compares bundles. It needs no container or network."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from samerun.api.checking import Trust, Verification, policy_for, verification_of
from samerun.api.paths import AnyPath, optional_path
from samerun.core.text import counted, plural
from samerun.core.trust.agreement import score_table
from samerun.core.trust.verify import Verified, verify_bundle
from samerun.errors import Refused, SamerunError
from samerun.reporting.markdown import sentence, span, table
from samerun.store.destinations import check_summary, write_summary
from samerun.verify.built_wheels import describe_built_wheels
from samerun.verify.compare import Comparison, compare_bundles
from samerun.verify.reader import checking_on_spare_core, open_bundle

_MOST_FINDINGS = 5


@dataclass(frozen=True)
class BundleComparison(Comparison):
    """How some bundles compare, cell by cell, and which of them were counted."""

    bundles: Sequence[Verification]  # the authentic ones; a remark's indexes refer to this list
    refused: Mapping[Path, str]  # the others, each with the reason
    warnings: Sequence[str] = ()  # what was left out of the files of trusted keys

    def document(self) -> dict[str, Any]:
        """What `samerun compare --json` prints."""
        platforms = [
            across.document() | {"bundles": pair} for pair, across in self.platforms.items()
        ]
        return {
            "format": 1,
            **({"platforms": platforms} if platforms else {}),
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
                    "replayed": index in self.replays,
                    "platform": bundle.platform,
                    "native_rerun": index in self.native_reruns,
                    "as_expected": bundle.as_expected,
                    "ignored": bundle.ignored,
                    "warnings": bundle.warnings,
                }
                for index, bundle in enumerate(self.bundles)
            ],
            "changes": [*map(asdict, self.changes)],
            "wheels": [*map(asdict, self.wheels)],
            "refused": [{"path": str(path), "problem": why} for path, why in self.refused.items()],
            "cells": [
                {
                    **each.cell._asdict(),
                    "result": each.result,
                    "findings": [asdict(r.finding) | {"bundles": r.bundles} for r in each.remarks],
                    "scores": [row._asdict() for row in each.scores],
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
    def wheels_sentence(self) -> str:
        """Whether the built wheels have the same bytes. It is empty if none can be compared."""
        return describe_built_wheels(self.wheels)

    @property
    def conclusion(self) -> str:
        """The reason for `result`, in a few words."""
        results = [each.result for each in self.cells]
        if self.only_platforms_differ:
            rule = "a rerun on another platform confirms no bundle, and counts as no signer"
            if all(across.outcomes == "agree" for across in self.platforms.values()):
                return f"the tests' outcomes agree, but {rule}"
            return f"not every cell has a verdict. Besides, {rule}"
        if set(results) != {"same"}:
            return f"of the cells, {counted(results)}" if results else "no bundle is authentic"
        live = [self.bundles[index] for person in self.people for index in person]
        signers = {each.signer.credential: each.signer.kind for each in live}
        are_keys = list(signers.values()) == ["key"] * self.keys
        one, many = ("key", "keys") if are_keys else ("person", "people")
        words = f"1 {one} claims" if self.keys == 1 else f"{self.keys} {many} claim"
        words += " the same verdict in every cell"
        if self.native_reruns and not self.keys:
            words = "every cell has the same verdict"
        if len(live) > 1 and any(each.attributed for each in live[0].cells):
            words += " (with model routes: the same behaviour, outcomes and outputs)"
        if len(live) > 1 and any(each.scores for each in self.cells):
            words += ", with scores within their tolerances"
        if self.replays:
            count = len(self.replays)
            words += ", and 1 replay agrees" if count == 1 else f", and {count} replays agree"
        if self.native_reruns:
            words += f" (no signer counts for {plural(len(self.native_reruns), 'native rerun')})"
        if not self.bundles[0].as_expected:
            words += ", though not every verdict is as the plan declares"
        if not self.threshold_met:
            words += f", but the threshold is {self.threshold}"
        if not all(each.signer.is_trusted for each in self.bundles):
            words += ". The first signer is unknown"
        return words

    def paragraphs(self) -> Iterator[str]:
        """The comparison in Markdown."""
        for (_, index), across in self.platforms.items():
            yield f"**{across.headline}**" + (
                f" (Bundle {index + 1}.)" if len(self.bundles) > 2 else ""
            )
            yield "\n".join(f"- {words}{names and span(names)}" for words, names in across.lines())
        yield f"**Compared: {self.result}.** {self.conclusion[0].upper()}{self.conclusion[1:]}."
        yield from map(sentence, self.notes)
        if self.wheels:
            yield sentence(self.wheels_sentence)
        for changes in self.changes:
            lines = (f"- {heading}: {span(names)}" for _, heading, names in changes.lines(10))
            yield "\n".join([f"From bundle 1 to bundle {changes.bundle + 1}:", "", *lines])
        rows = [["", "bundle", "signer"]]
        for index, bundle in enumerate(self.bundles):
            signer = sentence(bundle.signer)
            if not bundle.signer.is_trusted:
                signer += ", unknown"
            if index in self.replays:
                signer += ", a replay"
            if index in self.native_reruns:
                signer += f", a rerun on {bundle.platform}"
            rows.append([str(index + 1), span(bundle.path.name), signer])
        rows += (["", span(path.name), "refused"] for path in self.refused)
        yield table(rows)
        rows = [["cell", "result", "differences"]]
        for compared in self.cells:
            differences = ", ".join(map(span, compared.differences[:_MOST_FINDINGS]))
            rows.append([span(compared.cell), compared.result, differences])
        yield table(rows)
        rows = [[span(cell), span(name), *rest] for cell, name, *rest in score_table(self.cells)]
        numbers = (f"bundle {number}" for number in range(1, len(self.bundles) + 1))
        yield table([["cell", "score", *numbers, "tolerance"], *rows]) if rows else ""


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
    paths = [Path(bundles)] if isinstance(bundles, str | os.PathLike) else [*map(Path, bundles)]
    if len(paths) < 2:
        raise SamerunError("compare needs two bundles or more.", "samerun rerun makes a second.")
    if threshold < 1:
        raise SamerunError(f"A threshold of {threshold} would need no signer.", "Give 1 or more.")
    for path in paths:
        if path.suffix in (".pub", ".keys") and path.is_file():
            raise SamerunError(f"{path} is no bundle.", "Repeat --trust before each file of keys.")
    check_summary(file := optional_path(markdown))
    policy = policy_for(trust, sigstore_config)
    authentic = []
    refused = {}
    with ExitStack() as stack:
        for path in paths:
            try:
                opened = stack.enter_context(open_bundle(path))
                authentic.append(verify_bundle(opened, policy, checking_on_spare_core))
            except Refused as error:
                if policy.is_empty:
                    raise
                refused[path] = error.problem
        comparison = compare_verified(authentic, threshold)
    comparison = replace(comparison, refused=refused, warnings=policy.warnings)
    if file:
        write_summary(file, comparison.paragraphs())
    return comparison


def compare_verified(bundles: Sequence[Verified], threshold: int | None = None) -> BundleComparison:
    """Compare bundles that are still open. After a rerun there is no threshold."""
    comparison = compare_bundles(bundles, threshold)
    return BundleComparison(
        **vars(comparison), bundles=[*map(verification_of, bundles)], refused={}
    )
