"""Carry over what the locks have for the variants that one run leaves for later."""

from collections.abc import Collection, Iterator, Sequence
from typing import Literal

from samerun.core.formats.cells import Variant
from samerun.core.formats.locks import LockedImage, Source
from samerun.core.plan.locks import Locks, recorded_resolving, snapshot_request
from samerun.core.plan.model import Plan

Pending = dict[str, Literal["new", "outdated"]]


def pending_after(earlier: Locks | None, left: Sequence[Variant], rest_holds: bool) -> Pending:
    """Which of the variants that are `left` are yet to be locked.

    With `rest_holds`, the earlier locks are up to date but for those that were pending.
    """
    if earlier is None:
        return dict.fromkeys(map(str, left), "new")
    before = earlier.images.pending or {}
    names = [name for name in map(str, left) if name in before or not rest_holds]
    return {name: before.get(name, "outdated") for name in names}


def carried_source(plan: Plan, earlier: Locks, variant: Variant) -> Source | None:
    """The variant's source, if the plan still names the same release or revision."""
    locked = earlier.snapshots.snapshots.get(variant.snapshot)
    request = snapshot_request(plan, variant.snapshot)
    if not locked or any(
        locked.request.get(key) != request.get(key) for key in ("git", "rev", "pypi")
    ):
        return None
    for source in locked.sources:
        if variant.target in source.targets:
            return source.model_copy(update={"targets": [variant.target]})
    return None


def carried_images(plan: Plan, earlier: Locks, variant: Variant) -> Iterator[LockedImage]:
    """The variant's images, each for one check. None if its versions are now chosen otherwise."""
    before = recorded_resolving(earlier.images, variant.snapshot)
    if not before.is_like(plan.resolving(variant.snapshot)):
        return
    own: Collection[str] = [name for name, check in plan.checks.items() if check.has_own_image]
    for image in earlier.images.images:
        is_its = (image.spec.python, image.spec.platform) == (variant.python, variant.platform)
        if is_its and variant.snapshot in image.snapshots:
            alone = image.model_copy(update={"snapshots": [variant.snapshot]})
            if not image.checks:
                yield alone
            for check in sorted(set(image.checks or ()) & set(own)):
                yield alone.model_copy(update={"snapshots": [variant.snapshot], "checks": [check]})
