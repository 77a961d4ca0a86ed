"""Prepare a bundle of another platform to run natively on this machine's."""

import re
from dataclasses import replace

from samerun.core.formats import bundle_paths
from samerun.core.formats.cells import variants_of
from samerun.core.formats.document import Platform
from samerun.core.plan.locks import Locks
from samerun.core.plan.substitutions import LockPair
from samerun.core.text import printable
from samerun.core.trust.verify import Verified
from samerun.errors import SamerunError
from samerun.fetch.archives import Archives
from samerun.image.target import Target
from samerun.models.consent import Consent
from samerun.rerun.inputs import patches_of, supply_archives
from samerun.rerun.upstream.check import check_compiled_wheels
from samerun.store.progress import Progress


def moved_to(
    platform: Platform, bundle: Verified, archives: Archives, consent: Consent, progress: Progress
) -> Verified:
    """A view of the bundle with the locks and cells of `platform`.

    Each cell leads to the result that the same check had on the bundle's own platform.
    """
    experiment = bundle.experiment
    if platform not in experiment.plan.platforms:
        _require_portable_builds(bundle, platform)
        locks = _ported_locks(platform, bundle, archives, progress)
        if added := _added_wheels(LockPair(experiment.locks, bundle.platform, locks, platform)):
            consent.require_downloads(f"On {platform}, {bundle.label}", added)
        experiment = replace(experiment, plan=experiment.plan.for_rerun_on(platform), locks=locks)
    cells = {cell._replace(platform=platform): result for cell, result in bundle.cells.items()}
    builds = {}
    for folder, build in bundle.builds.items():
        builds[re.sub(f"-{bundle.platform}$", f"-{platform}", folder)] = build
    moved = replace(bundle, experiment=experiment, platform=platform, cells=cells, builds=builds)
    if problem := _lacking_files(moved):
        raise _cannot_rerun(bundle, platform, problem)
    return moved


def _require_portable_builds(bundle: Verified, platform: Platform) -> None:
    """Raise if a cell would hold what `platform` builds against another platform's wheel."""
    for cell, result in bundle.cells.items():
        for package in bundle.experiment.plan.downloaded_packages(cell.check):
            if result.is_only_built and package.is_compiled_wheel:
                problem = f"The check {cell.check!r} needs a build of {package.file}."
                raise _cannot_rerun(bundle, platform, problem)


def _ported_locks(
    platform: Platform, bundle: Verified, archives: Archives, progress: Progress
) -> Locks:
    # The solvers are slow to import.
    from samerun.lock.ported_wheels import NotPortable  # noqa: PLC0415
    from samerun.lock.porting import LockPorter  # noqa: PLC0415

    supply_archives(archives, bundle)
    check_compiled_wheels(bundle, archives, progress)  # `check_upstream` sees only the new ones
    plan, locks = bundle.experiment.plan, bundle.experiment.locks
    porter = LockPorter(plan, locks, patches_of(bundle), archives, bundle.platform, platform)
    try:
        with progress.stage("Locking", len(locks.images.images)) as advance:
            return porter.port(advance)
    except NotPortable as error:
        raise _cannot_rerun(bundle, platform, str(error)) from None


def _added_wheels(pair: LockPair) -> list[str]:
    """The wheels that the bundle asks for by name alone. It has no hash to show that it knows them.

    One may be private, and a check could copy it into the log that the rerun publishes.
    """
    added = []
    for _, old, new in pair.substitutions:
        if new and not old and new.origin == "pypi":
            added.append(f"{new.file} from your index")
    return list(dict.fromkeys(added))


def _lacking_files(moved: Verified) -> str | None:
    """Say what the cells need of the signer's own files, and the bundle does not have."""
    experiment = moved.experiment
    for snapshot, name in experiment.locks.outside_members(moved.cells):
        if bundle_paths.member_source(snapshot, name) not in moved.files.sums:
            return f"It lacks the member {name}, which only that platform needs."
    for variant in variants_of(moved.cells):
        if experiment.plan.origin(variant.snapshot).wheels:
            spec = experiment.locks.shared_image(variant)
            target = Target.of(spec.python, spec.platform, spec.conda)
            if not any(map(target.fits, experiment.local_sources[variant.snapshot].tree.files)):
                return f"None of the wheels of the snapshot {variant.snapshot!r} fits {target}."
    return None


def _cannot_rerun(bundle: Verified, platform: Platform, problem: str) -> SamerunError:
    return SamerunError(
        f"{bundle.label} was run on {bundle.platform}, and cannot be rerun on {platform} with its "
        "versions. " + printable(problem, keep="\n"),
        f"Use a machine for {bundle.platform}, or an engine that emulates one. To try other "
        "versions, run `samerun unpack`.",
    )
