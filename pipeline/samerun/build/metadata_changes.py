"""Compare a wheel's requirements with the locked ones, as far as an image depends on them."""

from collections.abc import Collection

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from samerun.core.formats.locks import Distribution, ImageSpec
from samerun.core.plan.requirements import extras_in
from samerun.image.target import Target
from samerun.image.wheels import without_urls


def changes_image(
    locked: Distribution, built: Distribution, spec: ImageSpec, excluded: Collection[str]
) -> bool:
    """Whether the project's name or requirements have changed in a way that matters to `spec`.

    The packages that are `excluded` are absent even if they are asked for.
    """
    locked = without_urls(locked)
    if locked.name != built.name:
        return True
    if locked.requires == built.requires:
        return False
    target = Target.of(spec.python, spec.platform, spec.conda)
    try:
        before = [Requirement(line) for line in locked.requires]
        changed = [Requirement(line) for line in {*locked.requires} ^ {*built.requires}]
    except InvalidRequirement:
        return True
    unused = _unused_extras(
        before, target, {*(spec.order or spec.versions()), locked.name, *excluded}
    )
    return any(target.applies(line, extras_in(str(line.marker)) - unused) for line in changed)


def _unused_extras(
    requirements: list[Requirement], target: Target, installed: Collection[str]
) -> set[str]:
    """The extras that nothing has asked for, since one of their packages is not installed."""
    unused = set()
    for line in requirements:
        if canonicalize_name(line.name) not in installed and not target.applies(line):
            unused |= {name for name in extras_in(str(line.marker)) if target.applies(line, [name])}
    return unused
