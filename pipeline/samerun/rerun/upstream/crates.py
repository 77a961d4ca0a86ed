"""Ask the user's crate registry, through their cargo, for the checksums of locked crates."""

from collections.abc import Sequence

from samerun.core.formats.locks import Package
from samerun.errors import SamerunError
from samerun.fetch.archives import Archives
from samerun.rerun.upstream.decision import Answer, Offer
from samerun.sources.cargo_workspaces import Crate


def ask_registry(
    archives: Archives, packages: Sequence[Package]
) -> tuple[dict[Package, list[Answer]], list[Exception]]:
    """The answer on each crate, and the error that left them unconfirmed, if there was one."""
    why = "no cargo could be found"
    try:
        cargo = archives.mirrors().cargo()
        why = "the crate registry could not be read"
        listed = cargo.look_up([Crate.of(package) for package in packages])
    except (SamerunError, OSError) as failure:
        return {package: [Answer(failure=why)] for package in packages}, [failure]
    answers = {}
    for package in packages:
        if entry := listed[Crate.of(package)]:
            is_same = entry.sha256 == package.sha256 if entry.sha256 else None
            answers[package] = [Answer([Offer(entry.file, is_same)])]
        else:
            why = "the crate registry lacks this release, or one that it requires"
            answers[package] = [Answer(failure=why)]
    return answers, []
