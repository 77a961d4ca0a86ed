"""Compare the runs of the same checks on two platforms.

They are two experiments, so they are never `same`. What can be said is whether their tests have the
same outcomes, and which packages were substituted. A rerun signs the first, so its rules are fixed.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from samerun.core.formats.attestation import AcrossPlatforms, Outcomes
from samerun.core.formats.cells import Cell
from samerun.core.formats.digests import as_digest
from samerun.core.formats.document import Platform
from samerun.core.formats.locks import Package
from samerun.core.formats.verdict import Identity, Verdict
from samerun.core.plan.substitutions import Substitution
from samerun.core.text import plural, short_list
from samerun.core.trust.agreement import CellRun
from samerun.core.trust.findings import (
    Finding,
    attribution_findings,
    changes,
    identity_findings,
    outcome_findings,
    score_findings,
)

_OF_PLATFORM = re.compile(r"platform|image|(source|members\..+)\.build_image")
_OF_ARCHIVE = ("source.archive", "source.tree")
_MOST_DIFFERENCES = 20
_SAME_VERSION = "substituted at the same version"
_OTHER_VERSION = "substituted with another version"
_ONE_SIDED = "that an image has on only one platform"


@dataclass(frozen=True)
class PlatformComparison:
    """How the cells of a second platform compare with those of a first."""

    platforms: tuple[Platform, Platform]
    outcomes: Outcomes
    differences: Sequence[tuple[Cell, Finding]]  # in tests, scores and attributions; or an error
    outputs: Sequence[tuple[Cell, Finding]]  # they do not count for `outcomes`
    other_fields: Sequence[str]  # of the identities and locks, which the platform does not explain
    substitutions: Sequence[Substitution]

    @property
    def summary(self) -> AcrossPlatforms:
        """What a rerun signs of it. The rest follows from files that it signs too."""
        return AcrossPlatforms(original_platform=self.platforms[0], outcomes=self.outcomes)

    @property
    def headline(self) -> str:
        first, second = self.platforms
        if self.outcomes == "unknown":
            return f"It is unknown whether the tests' outcomes on {second} and {first} agree."
        verb = "agree with" if self.outcomes == "agree" else "differ from"
        return f"The tests' outcomes on {second} {verb} those on {first}."

    def lines(self) -> Iterator[tuple[str, str]]:
        """What follows the headline: for each line, our own words and then the bundles' names."""
        found = [*self.differences, *self.outputs]
        for cell, finding in found[:_MOST_DIFFERENCES]:
            yield "", f"{'/'.join(cell[:3])}: {finding.brief}"
        if len(found) > _MOST_DIFFERENCES:
            yield f"... and {len(found) - _MOST_DIFFERENCES:,} more, which --json lists", ""
        if self.other_fields:
            yield "More than the platform differs: ", short_list(self.other_fields)
        groups: dict[str, list[str]] = {_OTHER_VERSION: [], _ONE_SIDED: [], _SAME_VERSION: []}
        for substitution in self.substitutions:
            if substitution.keeps_version:
                how = _SAME_VERSION
            else:
                how = _OTHER_VERSION if substitution.old and substitution.new else _ONE_SIDED
            if str(substitution) not in groups[how]:  # each Python may have a file of its own
                groups[how].append(str(substitution))
        for how, names in groups.items():
            if names:
                yield f"{plural(len(names), 'package')} {how}: ", ", ".join(names)

    def document(self) -> dict[str, Any]:
        """Its form in the JSON that commands print."""
        differences = []
        for cell, finding in (*self.differences, *self.outputs):
            about = {"kind": finding.kind, "name": finding.name, "summary": finding.summary}
            differences.append(cell._asdict() | about)
        substituted = []
        for name, old, new in self.substitutions:
            substituted.append({"name": name, "old": _file(old), "new": _file(new)})
        return {
            "outcomes": self.outcomes,
            "from": self.platforms[0],
            "to": self.platforms[1],
            "differences": differences,
            "other_fields": self.other_fields,
            "substituted": substituted,
        }


def compare_platforms(
    platforms: tuple[Platform, Platform],
    runs: Mapping[Cell, tuple[CellRun | None, CellRun | None]],
    substitutions: Sequence[Substitution],
    departures: Iterable[str] = (),
) -> PlatformComparison:
    """Compare each cell's two runs.

    A known difference outranks a cell that has no verdict. Equal outcomes agree only if they are
    those of the same checks on the same sources, and the locks have no `departures`.
    """
    differences, gaps, outputs = [], [], []
    other_fields = set(departures)
    for cell, (one, other) in runs.items():
        for platform, run in zip(platforms, (one, other), strict=True):
            if not run:
                gaps.append((cell, Finding("missing", "", f"there is no such cell on {platform}")))
            elif not run.verdict:
                gaps.append((cell, Finding("error", "", f"on {platform}: {run.record.error}")))
        if one and other and one.verdict and other.verdict:
            first, second = one.verdict, other.verdict
            other_fields.update(_unexplained(first.identity, second.identity, substitutions))
            differences += [(cell, finding) for finding in _result_findings(first, second)]
            for change in changes(first.outputs, second.outputs):
                outputs.append((cell, Finding("output", *change)))
    outcomes: Outcomes = "agree"
    if differences:
        outcomes = "differ"
    elif gaps or other_fields:
        outcomes = "unknown"
    return PlatformComparison(
        platforms, outcomes, differences + gaps, outputs, sorted(other_fields), substitutions
    )


def _result_findings(first: Verdict, second: Verdict) -> Iterator[Finding]:
    yield from outcome_findings(first, second)
    yield from score_findings(first, second)
    yield from attribution_findings(first, second)


def _unexplained(
    one: Identity, other: Identity, substitutions: Sequence[Substitution]
) -> Iterator[str]:
    """The fields that differ for another reason than the platform and its files."""
    has_twin_wheel = False
    for substitution in substitutions:
        old, new = substitution.old, substitution.new
        if old and new and old.is_wheel and new.is_wheel and substitution.keeps_version:
            archives = as_digest(old.sha256), as_digest(new.sha256)
            has_twin_wheel |= archives == (one.source.archive, other.source.archive)
    for finding in identity_findings(one, other):
        is_of_wheel = has_twin_wheel and finding.name in _OF_ARCHIVE
        if not (is_of_wheel or _OF_PLATFORM.fullmatch(finding.name)):
            yield finding.name


def _file(package: Package | None) -> dict[str, str] | None:
    if package is None:
        return None
    return package.model_dump(include={"origin", "version", "file", "sha256"})
