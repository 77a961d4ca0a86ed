"""Compute each cell's identity from a plan, its locks and the digests of its files.

The runner and the verifier both use this module, so they cannot disagree about an identity.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from samerun.core.formats.cells import Cell
from samerun.core.formats.digests import as_digest
from samerun.core.formats.manifest import LocalSource, Manifest
from samerun.core.formats.verdict import Identity, SourceIdentity
from samerun.core.plan.locks import Locks
from samerun.core.plan.model import Plan
from samerun.core.rules import Rules


@dataclass(frozen=True)
class Experiment:
    """A plan with all that pins it down: its locks, and manifests of local files and the harness.

    The locks must match the plan: `locks.stale(plan)` is None.
    """

    plan: Plan
    locks: Locks
    inputs: Mapping[str, Manifest]  # by check
    local_sources: Mapping[str, LocalSource]  # by snapshot, for those whose origin is a `path`
    harness: Manifest
    rules: Rules

    def identity(self, cell: Cell, image: str, build_image: str | None) -> Identity:
        """Compute a cell's identity.

        `image` and `build_image` are the digests of the images that were built from `locks.image`
        and `locks.builder`.
        """
        check = self.plan.checks[cell.check]
        source = self.locks.source(cell.variant)
        local = self.local_sources.get(cell.snapshot)
        checkout = local.checkout if local else source.checkout
        downloads = self.plan.downloads_of(cell.check)
        return Identity(
            check=cell.check,
            snapshot=cell.snapshot,
            python=cell.python,
            platform=cell.platform,
            image=image,
            source=SourceIdentity(
                tree=source.tree or self._local_digests[cell.snapshot],
                archive=as_digest(source.archive.sha256) if source.archive else None,
                commit=source.commit,
                version=local.version if local else source.version,
                build_image=build_image,
                checkout=checkout.digest() if checkout else None,
            ),
            inputs=self._input_digests[cell.check],
            kind=check.kind,
            arguments=check.command or check.pytest or [],
            outputs=check.all_outputs,
            environment=self.locks.image(cell).recipe.environment | check.env,
            limits=check.limits(),
            expectations=check.expectations(cell),
            harness=self.harness.digest(),
            routing=check.routing(cell),
            rules=self.rules.in_identity,
            may_change=check.may_change and sorted(check.may_change),
            before=check.before or None,
            downloads={path: as_digest(each.sha256) for path, each in downloads.items()} or None,
            scores=check.scores,
        )

    @cached_property
    def _input_digests(self) -> dict[str, str]:
        return {check: manifest.digest() for check, manifest in self.inputs.items()}

    @cached_property
    def _local_digests(self) -> dict[str, str]:
        return {name: local.tree.digest() for name, local in self.local_sources.items()}
