"""The command that turns a bundle into a project: unpack."""

from collections.abc import Mapping
from pathlib import Path

from samerun.api.checking import Trust, policy_for
from samerun.api.options import Options
from samerun.api.paths import AnyPath
from samerun.api.steps import open_stages
from samerun.core.formats import bundle_paths
from samerun.project.plan import Project
from samerun.release.payload import packages_by_path
from samerun.rerun.inputs import (
    inputs_of,
    recorded_cells,
    recordings_of,
)
from samerun.rerun.unpacking import check_unpack_destination, project_tree, write_project
from samerun.run.plan_home import PlanHome
from samerun.run.result_store import ResultStore
from samerun.verify.reader import open_bundle
from samerun.verify.warnings import accept_for_running


def unpack(
    bundle: AnyPath,
    folder: AnyPath,
    trust: Trust = (),
    *,
    sigstore_config: AnyPath | None = None,
    repositories: Mapping[str, str] | None = None,
    options: Options = Options(),
) -> Path:
    """Check a bundle, write its plan, locks and files to a new folder, and return the plan's path.

    `trust` and `repositories` are as for `rerun`. No container is started.
    """
    folder, repositories = Path(folder), repositories or {}
    check_unpack_destination(folder)
    with open_bundle(Path(bundle)) as opened, open_stages(options) as stages:
        original = accept_for_running(opened, policy_for(trust, sigstore_config), options.progress)
        archives, harness = stages.archives, stages.tools.harness
        inputs = inputs_of(original, archives, harness, repositories, consent=None)
        tree = project_tree(original, inputs, archives, repositories)
        # With the packages of a full bundle in the cache, `run` needs no network.
        packages = packages_by_path(original.experiment.locks, list(original.cells))
        archives.files([each for path, each in packages.items() if path in original.files.sums])
        for path, each in (original.experiment.plan.downloads or {}).items():
            if bundle_paths.download(path) in original.files.sums:
                archives.suppliers[each.sha256]()
        for dependency in original.experiment.locks.git_dependencies(list(original.cells)):
            archives.file(dependency.sdist)
        write_project(tree, folder)
        if recordings := recordings_of(original, recorded_cells(original), stages.cache.scratch):
            home = PlanHome(stages.cache, Project(folder / bundle_paths.PLAN), is_new=True)
            home.remember()
            store = ResultStore(stages.cache, home.owner)
            for cell, recording in recordings.items():
                store.mark_recording(cell, recording, (), went_well=True)  # for `run --replay`
    return folder / bundle_paths.PLAN
