"""The commands that run every cell and sign the results: release and rerun."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from samerun.api.checking import BundleComparison, compare_with_keys
from samerun.api.options import DEFAULT_PLAN, AnyPath, Options, optional_path, path_list
from samerun.api.steps import (
    check_reports,
    cluster_for,
    open_stages,
    project_executor,
    run_project,
    with_summary,
)
from samerun.bundle.cautions import accept_bundle, cautions, large_limits
from samerun.bundle.keys import load_signing_key, load_trusted_keys
from samerun.bundle.payload import PayloadCollector
from samerun.bundle.publishable import PublicationCheck
from samerun.bundle.reader import open_bundle
from samerun.bundle.rerun_inputs import harness_of, inputs_of, require_this_platform
from samerun.bundle.seal import seal
from samerun.bundle.secrets import refuse_git_logins
from samerun.core.attest.signatures import SigningKey
from samerun.core.formats import sealing
from samerun.errors import Exit, SamerunError
from samerun.gateway.consent import Consent, bind_given
from samerun.project.destinations import check_bundle_destination
from samerun.project.files import ProjectFiles
from samerun.project.outputs import record_outputs
from samerun.project.plan import RESULTS_FOLDER, Project
from samerun.project.summaries import check_summary, write_summary
from samerun.run.executor import CellExecutor
from samerun.run.history import History, ReusePolicy
from samerun.run.markdown import results_paragraphs
from samerun.run.matrix import MatrixRun
from samerun.run.result_store import ResultStore
from samerun.run.results import Results
from samerun.run.results_folder import ResultsFolder
from samerun.run.selection import Selection, check_platform
from samerun.run.stages import Stages
from samerun.runtime.choose import host_platform
from samerun.store.progress import Progress


@dataclass(frozen=True, kw_only=True)
class RerunResults(Results):
    """The results of a rerun, and how they compare with the original bundle.

    `exit_status` says whether the cells are as the plan declares. The command `samerun rerun`
    exits with `comparison.exit_status`, which says whether they are the same as before.
    """

    comparison: BundleComparison

    def document(self) -> dict[str, Any]:
        return super().document() | {"comparison": self.comparison.document()}


def release(
    plan: AnyPath = DEFAULT_PLAN,
    *,
    key: AnyPath | None = None,
    output: AnyPath | None = None,
    full: bool = False,
    consent: Consent = Consent(),
    junit: AnyPath | None = None,
    markdown: AnyPath | None = None,
    options: Options = Options(),
) -> Results:
    """Execute every cell of the plan, sign the results, and write them to a bundle.

    `key` is the signing key, by default your personal one. With `full`, the bundle also holds
    every package. If a cell is in error, no bundle is written, and the results' `bundle` is None.
    """
    project, junit, summary = Project(Path(plan)), optional_path(junit), optional_path(markdown)
    bundle = Path(output or project.default_bundle)
    check_platform(project.plan, host_platform())
    check_bundle_destination(bundle)
    check_reports(junit, summary, _written_with(bundle))
    refuse_git_logins(project.plan)
    signing_key = signing_key_for(key, options.progress)
    with open_stages(options, rehash=True, strongest=True) as stages:
        files = ProjectFiles(project, stages.cache.scratch, [*filter(None, [junit, summary])])
        results = release_project(
            stages, files, signing_key, bundle, consent, options, full=full, junit=junit
        )
    return with_summary(project, results, summary)


def release_project(
    stages: Stages,
    files: ProjectFiles,
    key: SigningKey,
    bundle: Path,
    consent: Consent,
    options: Options,
    *,
    full: bool = False,
    junit: Path | None = None,
    as_declared: bool = False,
) -> Results:
    """Do the work of `release`. With `as_declared`, an unexpected cell also means no bundle."""
    project, outputs = files.project, _written_with(bundle)
    files.outputs = [*files.outputs, *outputs]
    cells = Selection().cells(project.plan, host_platform())
    executor = project_executor(stages, files, cells, consent)
    payload = _payload(stages, executor)
    publication = PublicationCheck(payload, key)
    publication.check_sources(files, cells, full)
    executor.prepare(cells, stages.progress)
    publication.check_distributions(cells)
    results = run_project(
        stages,
        files,
        executor,
        selection=Selection(),
        reuse=ReusePolicy(fresh=True),
        consent=consent,
        junit=junit,
        options=options,
    )
    if results.exit_status == Exit.FAILED or (as_declared and results.exit_status):
        return results
    publication.check_results(results, original=None)
    results = _seal(payload, results, key, bundle, full=full)
    record_outputs(project, [*outputs, *filter(None, [results.kept])])
    return results


def _written_with(bundle: Path) -> list[Path]:
    return [bundle, bundle.parent / sealing.SUMS]


def rerun(
    bundle: AnyPath,
    trust: AnyPath | Iterable[AnyPath] = (),
    *,
    key: AnyPath | None = None,
    output: AnyPath | None = None,
    repositories: Mapping[str, str] | None = None,
    routes: Mapping[str, str] | None = None,
    route_keys: Mapping[str, str] | None = None,
    markdown: AnyPath | None = None,
    consent: Consent = Consent(),
    options: Options = Options(),
) -> RerunResults:
    """Verify a bundle, execute its cells again, sign the results, and compare the two bundles.

    `trust` names the public keys of trusted signers. Without any, the bundle need only be whole.
    `repositories` gives each git snapshot the address to clone it from. `routes` gives each model
    route its URL, and `route_keys` the environment variable that holds its key.
    `consent` counts only for the plan's downloads.
    """
    bundle, trusted = Path(bundle), load_trusted_keys(path_list(trust))
    check_summary(summary := optional_path(markdown))
    with open_bundle(bundle) as opened:
        original = accept_bundle(opened, trusted)
        plan, cells = original.experiment.plan, list(original.cells)
        require_this_platform(original)
        bindings = bind_given(plan, routes or {}, route_keys or {}, cells)
        for caution in [*cautions(original), *large_limits(plan)]:
            options.progress.note(caution)
        signing_key = signing_key_for(key, options.progress)
        output = Path(output or f"dist/{plan.name}-rerun-{signing_key.public.fingerprint[:16]}.zip")
        if output.exists() and output.samefile(bundle):
            raise SamerunError(
                f"{output} is the bundle that is being rerun.", "Choose another --output."
            )
        check_bundle_destination(output)
        folder = ResultsFolder(output.parent / RESULTS_FOLDER / output.stem)
        with open_stages(
            options, rehash=True, strongest=True, harness_code=harness_of(original)
        ) as stages:
            inputs = inputs_of(
                original, stages.archives, stages.tools.harness, repositories or {}, consent
            )
            executor, store = stages.executor(inputs), ResultStore(stages.cache, output)
            history = History(store, inputs.experiment, None, ReusePolicy(fresh=True))
            cluster = cluster_for(stages, executor, options)
            matrix = MatrixRun(executor, history, folder, Selection(), stages.progress, cluster)
            results = matrix.run(cells, lambda _: bindings)
            payload = _payload(stages, executor)
            PublicationCheck(payload, signing_key).check_results(results, original)
            results = _seal(payload, results, signing_key, output, original.sums_digest)
    keys = [original.signer, signing_key.public]
    comparison = compare_with_keys([bundle, output], keys, None)
    if not original.is_trusted:
        theirs, ours = comparison.bundles
        theirs = replace(theirs, is_trusted=False, warnings=cautions(original))
        comparison = replace(comparison, bundles=[theirs, ours])
    if summary:
        write_summary(summary, [*results_paragraphs(results), *comparison.paragraphs()])
    return RerunResults(**vars(results), comparison=comparison)


def signing_key_for(path: AnyPath | None, progress: Progress) -> SigningKey:
    """The key at `path`, or else the personal key, of which the user is told."""
    key = load_signing_key(optional_path(path))
    if path is None:
        progress.note(f"Signing with your personal key. Its public half is {key.public_path}")
    return key


def _payload(stages: Stages, executor: CellExecutor) -> PayloadCollector:
    return PayloadCollector(
        executor.inputs, executor.snapshots, stages.images, stages.archives, stages.progress
    )


def _seal(
    collector: PayloadCollector,
    results: Results,
    key: SigningKey,
    output: Path,
    rerun_of: str | None = None,
    full: bool = False,
) -> Results:
    with collector.progress.stage("Signing", 1) as advance:
        payload = collector.collect(results.cells, full)
        kept = seal(payload, key, output, platform=host_platform(), rerun_of=rerun_of)
        advance(1)
    if kept:
        collector.progress.note(f"The earlier {output} differs, so it was moved to {kept}.")
    return replace(results, bundle=output, signer=key.public, public_key=key.public_path, kept=kept)
