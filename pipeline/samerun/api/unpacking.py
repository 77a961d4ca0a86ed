"""The commands for a maintainer who got a bundle: unpack it, and try a fix against it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from samerun.api.checking import Trust, policy_for
from samerun.api.options import Options
from samerun.api.paths import AnyPath, optional_path
from samerun.api.steps import fresh_matrix, note_left_out_logs, open_stages, project_inputs
from samerun.core.formats import bundle_paths
from samerun.core.formats.cells import Cell
from samerun.core.plan.experiment import Experiment
from samerun.core.plan.locks import Locks
from samerun.core.text import short_list
from samerun.core.trust.verify import Verified
from samerun.errors import SamerunError
from samerun.lock.images import ImageSlot, Preferences
from samerun.lock.locker import lock_plan
from samerun.lock.resolver import Unresolvable
from samerun.models.consent import Consent, key_in
from samerun.project.derived_plans import Table, plan_bytes
from samerun.project.files import ProjectFiles
from samerun.project.locks import lock_files
from samerun.project.plan import RESULTS_FOLDER, Project
from samerun.release.payload import packages_by_path
from samerun.rerun.against import plan_against, without_snapshots_bounds
from samerun.rerun.inputs import (
    bind_or_replay,
    check_inputs_of,
    inputs_of,
    recorded_cells,
    recordings_of,
    require_platform,
    supply_archives,
)
from samerun.rerun.unpacking import check_unpack_destination, project_tree, write_project
from samerun.rerun.upstream.check import check_upstream
from samerun.run.plan_home import PlanHome
from samerun.run.result_store import ResultStore
from samerun.run.results import Results
from samerun.run.results_folder import ResultsFolder
from samerun.run.stages import Stages
from samerun.run.summaries import results_paragraphs
from samerun.store.destinations import check_summary, write_summary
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


def rerun_against(
    bundle: AnyPath,
    checkout: AnyPath,
    trust: Trust = (),
    *,
    sigstore_config: AnyPath | None = None,
    routes: Mapping[str, str] | None = None,
    route_keys: Mapping[str, str] | None = None,
    markdown: AnyPath | None = None,
    consent: Consent = Consent(),
    options: Options = Options(),
) -> Results:
    """Run a bundle's checks on `checkout`, in place of the snapshots with declared failures.

    A cell is as expected if those tests pass and no other fails. Nothing is signed.
    """
    checkout, summary = Path(checkout), optional_path(markdown)
    if not checkout.is_dir():
        raise SamerunError(f"{checkout} is not a folder.", "Give --against the project's folder.")
    check_summary(summary)
    with (
        open_bundle(Path(bundle)) as opened,
        open_stages(options, rehash=True, fastest=False) as stages,
    ):
        original = accept_for_running(opened, policy_for(trust, sigstore_config), options.progress)
        require_platform(original, stages.platform)
        supply_archives(stages.archives, original)
        unchecked = check_upstream(original, stages.archives, (), stages.progress)
        files, locks = _lock_checkout(
            original, checkout, stages, [*filter(None, [summary])], consent
        )
        plan = files.project.plan
        cells = plan.cells(original.platform)
        bindings, replayed = bind_or_replay(original, plan, cells, routes or {}, route_keys or {})
        locked = lock_files(plan.name, locks)
        inputs = project_inputs(stages, files, cells, locked)
        note_left_out_logs(stages, files)
        for note in _differences(original, inputs.experiment):
            stages.progress.note(note)
        # A wheel's cell had no pytest settings or conftest.py of the project's, and gets none now.
        wheels = set()
        for cell, result in original.cells.items():
            if result.source.archive and result.source.archive.is_wheel:
                wheels.add(cell.snapshot)
        executor = stages.executor(replace(inputs, wheel_only=wheels))
        folder = Path(RESULTS_FOLDER, f"{plan.name}-against")
        recordings = recordings_of(original, replayed, stages.cache.scratch)
        matrix = fresh_matrix(stages, executor, folder, ResultsFolder(folder), bindings, recordings)
        without_claim = plan.model_copy(update={"claim": None})
        results = replace(matrix.run(cells), plan=without_claim, unchecked=unchecked)
        if summary:
            keys = {variable: key_in(variable) for variable in (route_keys or {}).values()}
            write_summary(summary, results_paragraphs(results, not files.hidden()), keys)
        return results


def _lock_checkout(
    bundle: Verified, checkout: Path, stages: Stages, outputs: list[Path], consent: Consent
) -> tuple[ProjectFiles, Locks]:
    """Lock the checkout with the bundle's packages, as far as its requirements allow."""
    document, earlier = plan_against(bundle, checkout), bundle.experiment.locks
    scratch, cells = stages.cache.scratch, {each.snapshot: each for each in bundle.cells}
    given = check_inputs_of(bundle, scratch)

    def versions(slot: ImageSlot) -> Mapping[str, str]:
        cell = Cell(slot.check or "", *slot.variant)
        return earlier.image(cell).versions() if slot.purpose == "run" else {}

    def lock(plan: Table) -> tuple[ProjectFiles, Locks]:
        project = Project(scratch / f"the plan for {checkout.resolve().name}", plan_bytes(plan))
        files, preferences = (
            ProjectFiles(project, scratch, outputs, given, consent),
            Preferences(versions),
        )
        archives, progress = stages.archives, stages.progress
        return files, lock_plan(files, earlier, archives, stages.images, progress, preferences)

    try:
        files, locks = lock(document)
    except Unresolvable:  # such as after the fix of holding a dependency back
        files, locks = lock(without_snapshots_bounds(document))
    for name in document["snapshots"]:
        theirs, ours = (each.source(cells[name].variant).distribution for each in (earlier, locks))
        if theirs and not (ours and ours.name == theirs.name):
            what = f"is the project {ours.name}" if ours else "is no project that can be installed"
            raise SamerunError(
                f"{checkout} {what}, and the bundle tests {theirs.name}.",
                f"Give --against the top folder of a checkout of {theirs.name}.",
            )
    return files, locks


def _differences(bundle: Verified, now: Experiment) -> Iterator[str]:
    """Say what else may make the failures go away: other packages, or changed tests."""
    earlier = bundle.experiment
    results = [each for each in bundle.cells.values() if each.cell.snapshot in now.plan.snapshots]
    packages, tests = set[str](), set[str]()
    for result in results:
        old, new = (each.locks.image(result.cell).versions() for each in (earlier, now))
        packages |= {f"{n} {new[n]} for {old[n]}" for n in new if old.get(n, new[n]) != new[n]}
        if local := earlier.local_sources.get(result.cell.snapshot):
            before, after = local.tree.files, now.local_sources[result.cell.snapshot].tree.files
            files = (test.partition("::")[0] for test in result.tests)
            own = (path for path in files if path not in earlier.inputs[result.cell.check].files)
            tests |= {path for path in own if before.get(path) != after.get(path)}
    if packages:
        yield f"The checkout's requirements lead to other packages: {short_list(sorted(packages))}."
    if tests:
        yield f"These tests of the checkout differ from the bundle's: {short_list(sorted(tests))}."
