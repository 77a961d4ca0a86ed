"""Say whether a plan's locks still match the plan, and the project's files that it refers to."""

from samerun.core.formats.digests import sha256_of
from samerun.core.formats.locks import Referred
from samerun.core.plan.locks import Locks
from samerun.core.text import short_list
from samerun.project.files import ProjectFiles, read_patches
from samerun.project.in_use import Row, digest_of_rows
from samerun.project.locks import stale_lock


def require_fresh(files: ProjectFiles, locks: Locks) -> None:
    """Raise `StaleLocks` unless every variant that the locks claim to hold is up to date."""
    if why := why_stale(files, locks):
        raise stale_lock(files.project, why)


def why_stale(files: ProjectFiles, locks: Locks) -> str | None:
    """Say why the locks are stale, if they are. Variants that are pending do not count."""
    project, lock = files.project, locks.images
    if why := locks.stale_beside_pending(project.plan) or _changed_patch(files, locks):
        return why
    if project.is_unpacked:  # it lacks the signer's files, and its packages are the bundle's
        return None
    pins, referred = records_of(files, locks)
    for file, digest in pins.items():
        if (lock.pins or {}).get(file) != (
            digest if lock.format > 2 else files.pins[file].digest()
        ):
            return f"{file} changed"
    for name in project.plan.snapshots:
        before, now = (lock.referred or {}).get(name, Referred()), referred.get(name, Referred())
        old, new = _all_lines(before), _all_lines(now)
        if new - old:
            return f"the project's groups or files now require {short_list(sorted(new - old))}"
        if old - new:
            return (
                f"the project's groups or files no longer require {short_list(sorted(old - new))}"
            )
        if before != now:
            return f"the project's dependencies, sources or constraints for {name!r} changed"
    return None


def records_of(files: ProjectFiles, locks: Locks) -> tuple[dict[str, str], dict[str, Referred]]:
    """The fields `pins` and `referred` that the image lock must have, given its images."""
    rows: dict[str, set[Row]] = {}
    referred = {}
    for name in files.project.plan.snapshots:
        in_use = files.in_use(name, locks)
        if pins := files.references(name).pins:
            rows.setdefault(pins.file, set()).update(in_use.pins)
        if in_use.referred().data():
            referred[name] = in_use.referred()
    return {file: digest_of_rows(used) for file, used in rows.items()}, referred


def _all_lines(referred: Referred) -> set[str]:
    of_checks = [line for lines in (referred.checks or {}).values() for line in lines]
    return {*(referred.requirements or ()), *of_checks}


def _changed_patch(files: ProjectFiles, locks: Locks) -> str | None:
    plan = files.project.plan
    for name, patch in read_patches(files.project).items():
        for variant in locks.variants(plan, name):
            if locks.source(variant).patches[-1:] != [sha256_of(patch)]:
                return f"{plan.snapshots[name].patch} changed"
    return None
