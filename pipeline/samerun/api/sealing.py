"""Run all cells of a project, and seal results into a bundle."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from samerun.api.steps import (
    project_executor,
    retire_released_answers,
    run_project,
)
from samerun.core.attest.signers import Signer
from samerun.core.formats import sealing
from samerun.core.formats.cells import Cell
from samerun.errors import Exit
from samerun.models.consent import route_keys_of
from samerun.project.files import ProjectFiles
from samerun.project.outputs import record_outputs
from samerun.release.ignored import check_ignored_files
from samerun.release.imports import check_imports
from samerun.release.payload import PayloadCollector
from samerun.release.publishable import PublicationCheck
from samerun.release.seal import seal
from samerun.run.executor import CellExecutor
from samerun.run.history import ReusePolicy
from samerun.run.results import Results
from samerun.run.selection import Selection
from samerun.run.stages import Stages
from samerun.signers.methods import SigningMethod


def release_project(
    stages: Stages,
    files: ProjectFiles,
    signing: SigningMethod,
    bundle: Path,
    *,
    full: bool = False,
    fresh: bool = False,
    junit: Path | None = None,
    as_declared: bool = False,
    check_built: Callable[[PayloadCollector, Sequence[Cell]], None] | None = None,
) -> Results:
    """Do the work of `release`. With `as_declared`, an unexpected cell also means no bundle.

    `check_built` may stop the release once the wheels are built, before any cell runs.
    """
    project = files.project
    outputs = written_with(bundle)
    files.outputs = [*files.outputs, *outputs]
    cells = Selection().cells(project.plan, stages.platform)
    executor = project_executor(stages, files, cells, from_sdist=not as_declared)
    local = (name for name in executor.inputs.local_trees if project.plan.origin(name).path)
    revisions = {}
    for name in local:
        members = [
            folder for key, folder in executor.inputs.member_folders.items() if key[0] == name
        ]
        revisions[name] = files.snapshot_revision(name, members, stages.progress.note)
    payload = replace(payload_of(stages, executor), revisions=revisions)
    publication = PublicationCheck(payload, signing.sealing_key, route_keys_of(project.plan))
    publication.check_sources(files, cells, full)
    executor.prepare(cells, stages.progress)
    publication.check_distributions(cells)
    if not as_declared:
        check_ignored_files(files, executor, cells, stages.progress)
        check_imports(executor, stages.tools, cells, stages.progress)
    if check_built:
        check_built(payload, cells)
    reuse = ReusePolicy(fresh=fresh)
    results = run_project(stages, files, executor, reuse=reuse, junit=junit, is_release=True)
    if results.exit_status == Exit.FAILED or (as_declared and results.exit_status):
        return results
    publication.check_results(results, original=None)
    results = seal_results(payload, results, signing, bundle, full=full)
    retire_released_answers(stages, project, results)
    record_outputs(project, [*outputs, *filter(None, [results.kept])])
    return results


def written_with(bundle: Path) -> list[Path]:
    return [bundle, bundle.parent / sealing.SUMS]


def payload_of(stages: Stages, executor: CellExecutor) -> PayloadCollector:
    return PayloadCollector(
        executor.inputs, executor.snapshots, stages.images, stages.archives, stages.progress
    )


def seal_results(
    collector: PayloadCollector,
    results: Results,
    signing: SigningMethod,
    output: Path,
    full: bool = False,
) -> Results:
    rerun_of = collector.original.sums_digest if collector.original else None
    with collector.progress.stage("Packing", 1) as advance:
        payload = collector.collect(results.cells, full)
        advance(1)
    # No bar is drawn from here on, since signing may prompt at the terminal.
    kept = seal(payload, signing, output, platform=collector.images.platform, rerun_of=rerun_of)
    if kept:
        collector.progress.note(f"The earlier {output} says otherwise, so it was moved to {kept}.")
    signer, public_key = Signer(signing.credential()), signing.public_path
    return replace(results, bundle=output, signer=signer, public_key=public_key, kept=kept)
