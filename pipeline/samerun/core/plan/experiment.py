"""Compute each cell's identity from a plan, its locks and the digests of its files.

The runner and the verifier both use this module, so they cannot disagree about an identity.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from samerun.core.formats.cells import Cell, Variant
from samerun.core.formats.digests import as_digest
from samerun.core.formats.locks import ImageSpec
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
    # By snapshot and name, for the members that lie outside their snapshot.
    member_sources: Mapping[tuple[str, str], LocalSource] = field(default_factory=dict)

    def identity(self, cell: Cell, built: Callable[[ImageSpec], str]) -> Identity:
        """Compute a cell's identity. `built` gives the digest of the image made from a spec."""
        builder = self.locks.builder(cell.variant)
        members = {}
        for name, member in self.locks.members(cell).items():
            own = self.member_sources[cell.snapshot, name] if member.folder is None else None
            members[name] = SourceIdentity(
                tree=self.member_digest(cell.variant, name),
                project=member.folder or None,
                build_image=built(self.locks.member_builder(cell.variant, name)),
                checkout=own.checkout.digest() if own and own.checkout else None,
            )
        check = self.plan.checks[cell.check]
        source = self.locks.source(cell.variant)
        local = self.local_sources.get(cell.snapshot)
        checkout = local.checkout if local else source.checkout
        origin = self.plan.origin(cell.snapshot)
        downloads = self.plan.downloads_of(cell.check)
        return Identity(
            check=cell.check,
            snapshot=cell.snapshot,
            python=cell.python,
            platform=cell.platform,
            image=built(self.locks.image(cell)),
            source=SourceIdentity(
                tree=self.tree_digest(cell.variant),
                archive=as_digest(source.archive.sha256) if source.archive else None,
                commit=source.commit,
                version=local.version if local else source.version,
                project=origin.project,
                build_image=built(builder) if builder else None,
                checkout=checkout.digest() if checkout else None,
                build_only=origin.build_only,
                source_date=origin.source_date or None,
                build_env=origin.build_env or None,
            ),
            members=members or None,
            inputs=self.inputs[cell.check].digest(),
            kind=check.kind,
            arguments=check.command or check.pytest or [],
            outputs=check.all_outputs,
            environment=self.rules.environment(self.locks.image(cell).recipe) | check.env,
            limits=check.limits(),
            expectations=check.expectations(cell),
            harness=self.harness.digest(),
            routing=check.routing(cell, self.rules),
            rules=self.rules.in_identity,
            may_change=check.may_change and sorted(check.may_change),
            before=check.before or None,
            cwd=check.cwd,
            git=check.git or None,
            downloads={path: as_digest(file.sha256) for path, file in downloads.items()} or None,
            scores=check.scores,
            repeat=check.repeat,
        )

    def member_digest(self, variant: Variant, name: str) -> str:
        """The digest of the files that a member is built from: its own, or else the snapshot's."""
        if (self.locks.source(variant).members or {})[name].folder is None:
            return self.member_sources[variant.snapshot, name].tree.digest()
        return self.tree_digest(variant)

    def tree_digest(self, variant: Variant) -> str:
        """The digest of a snapshot's files: the lock's, or else that of the local ones."""
        return self.locks.source(variant).tree or self.local_sources[variant.snapshot].tree.digest()
