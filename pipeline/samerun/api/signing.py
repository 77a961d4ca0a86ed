"""The commands that run every cell and sign the results: release and rerun."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from samerun.api.checking import BundleComparison, compare_with_keys
from samerun.api.options import DEFAULT_PLAN, AnyPath, Options, optional_path, path_list
from samerun.api.steps import cluster_for, open_stages, project_executor, run_project
from samerun.bundle.cautions import cautions, large_limits
from samerun.bundle.keys import load_signing_key, load_trusted_keys
from samerun.bundle.payload import PayloadCollector
from samerun.bundle.publishable import PublicationCheck
from samerun.bundle.reader import open_bundle
from samerun.bundle.rerun_inputs import harness_of, inputs_of
from samerun.bundle.seal import seal
from samerun.bundle.secrets import refuse_git_logins
from samerun.core.attest.signatures import SigningKey
from samerun.core.formats import sealing
from samerun.core.trust.verify import verify_bundle
from samerun.errors import Exit, SamerunError
from samerun.gateway.consent import Consent, bind_given
from samerun.project.destinations import check_bundle_destination, check_junit_destination
from samerun.project.files import ProjectFiles
from samerun.project.outputs import record_outputs
from samerun.project.plan import RESULTS_FOLDER, Project
from samerun.run.executor import CellExecutor
from samerun.run.history import History, ReusePolicy
from samerun.run.matrix import MatrixRun
from samerun.run.result_store import ResultStore
from samerun.run.results import Results
from samerun.run.results_folder import ResultsFolder
from samerun.run.selection import Selection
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
    options: Options = Options(),
) -> Results:
    """Execute every cell of the plan, sign the results, and write them to a bundle.

    `key` is the signing key, by default your personal one. With `full`, the bundle also holds
    every package. If a cell is in error, no bundle is written, and the results' `bundle` is None.
    """
    project, junit = Project(Path(plan)), optional_path(junit)
    bundle = Path(output or project.default_bundle)
    outputs = [bundle, bundle.parent / sealing.SUMS]
    cells = Selection().cells(project.plan, host_platform())
    check_bundle_destination(bundle)
    if junit:
        check_junit_destination(junit, outputs)
    refuse_git_logins(project.plan)
    signing_key = _signing_key(key, options.progress)
    with open_stages(options, cautious=True) as stages:
        files = ProjectFiles(project, stages.cache.scratch, [*outputs, *filter(None, [junit])])
        executor = project_executor(stages, files, cells, consent)
        payload = _payload(stages, executor)
        publication = PublicationCheck(payload, signing_key)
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
        if results.exit_status == Exit.FAILED:
            return results
        publication.check_results(results, original=None)
        results = _seal(payload, results, signing_key, bundle, full=full)
        record_outputs(project, [*outputs, *filter(None, [results.kept])])
        return results


def rerun(
    bundle: AnyPath,
    trust: AnyPath | Iterable[AnyPath],
    *,
    key: AnyPath | None = None,
    output: AnyPath | None = None,
    repositories: Mapping[str, str] | None = None,
    routes: Mapping[str, str] | None = None,
    route_keys: Mapping[str, str] | None = None,
    consent: Consent = Consent(),
    options: Options = Options(),
) -> RerunResults:
    """Verify a bundle, execute its cells again, sign the results, and compare the two bundles.

    `trust` names the public keys of trusted signers. `repositories` gives each git snapshot the
    address to clone it from. `routes` gives each model route its URL, and `route_keys` the
    environment variable that holds its key. `consent` counts only for the plan's downloads.
    """
    bundle, trusted = Path(bundle), load_trusted_keys(path_list(trust))
    with open_bundle(bundle) as opened:
        original = verify_bundle(opened, trusted)
        plan, cells = original.experiment.plan, list(original.cells)
        if original.platform != host_platform():
            raise SamerunError(
                f"{bundle} was run on {original.platform}.", "Rerun it on such a machine."
            )
        bindings = bind_given(plan, routes or {}, route_keys or {}, cells)
        for caution in [*cautions(original), *large_limits(plan)]:
            options.progress.note(caution)
        signing_key = _signing_key(key, options.progress)
        output = Path(output or f"dist/{plan.name}-rerun-{signing_key.public.fingerprint[:16]}.zip")
        if output.exists() and output.samefile(bundle):
            raise SamerunError(
                f"{output} is the bundle that is being rerun.", "Choose another --output."
            )
        check_bundle_destination(output)
        folder = ResultsFolder(output.parent / RESULTS_FOLDER / output.stem)
        with open_stages(options, cautious=True, harness_code=harness_of(original)) as stages:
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
    comparison = compare_with_keys([bundle, output], [*trusted, signing_key.public], None)
    return RerunResults(**vars(results), comparison=comparison)


def _signing_key(path: AnyPath | None, progress: Progress) -> SigningKey:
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
