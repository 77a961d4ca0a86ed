"""Choose, among the wheels that were built elsewhere, the one that a cell installs."""

from packaging.utils import parse_wheel_filename

from samerun.core.text import short_list
from samerun.errors import SamerunError
from samerun.image.target import Target
from samerun.store.tree import Tree


def fitting_wheel(snapshot: str, wheels: Tree, target: Target) -> str:
    """The name of the wheel that pip would choose for `target`."""
    parsed = {name: parse_wheel_filename(name) for name in sorted(wheels)}
    releases = {f"{project} {version}" for project, version, _, _ in parsed.values()}
    if len(releases) > 1:
        raise SamerunError(
            f"The snapshot {snapshot!r} has wheels of several releases: "
            f"{short_list(sorted(releases))}.",
            "Remove the old ones, or make its `wheels` match only one release.",
        )
    fitting = {}
    for name, (_, _, build, tags) in parsed.items():
        if (rank := target.rank(tags)) is not None:
            fitting[name] = -rank, build
    if fitting:
        return max(fitting, key=fitting.__getitem__)
    problem = f"None of the wheels of the snapshot {snapshot!r} fits {target}"
    if libc := target.unmet_libc(tag for *_, tags in parsed.values() for tag in tags):
        raise SamerunError(f"{problem}: they need {libc}.", libc.advice or "Add one for glibc.")
    raise SamerunError(
        f"{problem}: {short_list(parsed)}.",
        "Add one that does, or give the snapshot a `python` without that one.",
    )
