"""Carry over what the locks have for the variants that one run leaves for later."""

from collections.abc import Iterator, Sequence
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
    # Even another Python's source says which commit or release to keep.
    ranked = sorted(locked.sources, key=lambda source: variant.target not in source.targets)
    return ranked[0].model_copy(update={"targets": [variant.target]}) if ranked else None


def carried_images(plan: Plan, earlier: Locks, variant: Variant) -> Iterator[LockedImage]:
    """The variant's images, or else another platform's or Python's, each for one check."""
    images = [image for image in earlier.images.images if variant.snapshot in image.snapshots]
    targets = [image.target for image in images]
    if not targets:
        return
    target = min(targets, key=lambda its: (its[0] != variant.python, its[1] != variant.platform))
    changes: dict[str, object] = {"python": variant.python, "platform": variant.platform}
    is_own = target == variant[1:]
    before = recorded_resolving(earlier.images, variant.snapshot)
    own = {name for name, check in plan.checks.items() if check.has_own_image}
    for image, its_target in zip(images, targets, strict=True):
        if its_target != target:
            continue
        spec = image.spec if is_own else image.spec.model_copy(update=changes)
        if not before.is_like(plan.resolving(variant.snapshot)):  # then only commits are kept
            commits = [dependency for dependency in spec.sdists if dependency.git]
            spec = spec.model_copy(update={"wheels": [], "sdists": commits, "order": []})
        for check in sorted(own.intersection(image.checks)) if image.checks else [None]:
            alone = {"snapshots": [variant.snapshot], "checks": check and [check], "spec": spec}
            yield image.model_copy(update=alone if is_own else alone | {"python": None})
