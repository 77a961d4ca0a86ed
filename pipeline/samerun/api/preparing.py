"""The commands that prepare a plan without running it: lock, build and verify_sources."""

from dataclasses import dataclass
from pathlib import Path

from samerun.api.locking import Locking, current_locks, solve_locks
from samerun.api.options import Options
from samerun.api.paths import DEFAULT_PLAN, AnyPath
from samerun.api.steps import open_stages, project_inputs
from samerun.core.formats import bundle_paths
from samerun.image.oci import archive_chunks
from samerun.models.consent import Consent
from samerun.project.files import ProjectFiles
from samerun.project.inputs import supply_git_dependencies
from samerun.project.locks import lock_paths, read_locks
from samerun.project.outputs import record_outputs
from samerun.project.plan import Project
from samerun.run.selection import check_platform
from samerun.sources.snapshots import HashCheck
from samerun.store.atomic import replacing
from samerun.store.destinations import check_image_destination


@dataclass(frozen=True)
class BuiltImage:
    """An image that `build` made, and the snapshots whose cells run in it."""

    python: str
    platform: str
    digest: str
    snapshots: list[str]
    archive: Path | None  # its OCI archive, if one was asked for


@dataclass(frozen=True)
class SourceReport:
    """The locked and the observed hashes of one snapshot, for the targets that share its files."""

    snapshot: str
    targets: list[str]
    checks: list[HashCheck]  # none for a `path` snapshot, whose files no lock pins


def lock(
    plan: AnyPath = DEFAULT_PLAN,
    *,
    update: bool = False,
    consent: Consent = Consent(),
    options: Options = Options(),
) -> list[Path]:
    """Pin every package and snapshot of the plan by hash, and return the paths of the two locks.

    Existing pins are kept where they still fit, unless `update` is set. `consent` approves Git
    dependencies, and members outside the repository.
    """
    project = Project(Path(plan))
    earlier = None if update else read_locks(project)
    with open_stages(options, fastest=not project.is_unpacked) as stages:
        files = ProjectFiles(project, stages.cache.scratch, consent=consent)
        solve_locks(stages, files, earlier.locks if earlier else None)
    return list(lock_paths(project.folder, project.plan.name).values())


def build(
    plan: AnyPath = DEFAULT_PLAN,
    *,
    output: AnyPath | None = None,
    consent: Consent = Consent(),
    options: Options = Options(),
) -> list[BuiltImage]:
    """Build the images that cells run in. With `output`, write each there as an OCI archive."""
    project = Project(Path(plan))
    with open_stages(options, fastest=not project.is_unpacked) as stages:
        check_platform(project.plan, stages.platform)
        files = ProjectFiles(project, stages.cache.scratch, consent=consent)
        locks = current_locks(stages, files, Locking.FIRST).locks
        supply_git_dependencies(files, locks, stages.archives)
        wanted = [
            locked
            for locked in locks.images.images
            if locked.purpose == "run" and locked.spec.platform == stages.platform
        ]
        images = stages.images.build_all([locked.spec for locked in wanted])
        built = []
        for locked, image in zip(wanted, images, strict=True):
            spec = image.spec
            archive = None
            if output:
                archive = Path(output, f"{Path(bundle_paths.image_folder(spec)).name}.tar")
                check_image_destination(archive)
                with replacing(archive) as stream:
                    stream.writelines(archive_chunks(image))
                record_outputs(project, [archive])
            built.append(
                BuiltImage(spec.python, spec.platform, image.digest, locked.snapshots, archive)
            )
        return built


def verify_sources(
    plan: AnyPath = DEFAULT_PLAN, *, consent: Consent = Consent(), options: Options = Options()
) -> list[SourceReport]:
    """Hash every snapshot afresh, and report each locked hash beside the observed one."""
    project = Project(Path(plan))
    with open_stages(options, rehash=True) as stages:
        files = ProjectFiles(project, stages.cache.scratch, consent=consent)
        inputs = project_inputs(stages, files, cells=(), snapshots=project.plan.snapshots)
        installer, reports = stages.installer(inputs), []
        for name in project.plan.snapshots:
            for variant in project.plan.variants(name):
                source = inputs.experiment.locks.source(variant)
                if variant.target != source.targets[0]:
                    continue
                checks = installer.hashed_tree(variant)[1]
                if archive := source.archive:
                    found, asserted = stages.archives.file(archive), bool(source.archive_asserted)
                    checks = [
                        HashCheck(archive.file, archive.sha256, found.sha256, asserted),
                        *checks,
                    ]
                reports.append(SourceReport(name, source.targets, checks))
        return reports
