"""The commands that run every cell and sign the results: release and rerun."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from samerun.api.checking import Trust, policy_for
from samerun.api.comparing import BundleComparison, compare_verified
from samerun.api.options import Options
from samerun.api.paths import DEFAULT_PLAN, AnyPath, optional_path
from samerun.api.platforms import on_this_machine
from samerun.api.sealing import payload_of, release_project, seal_results, written_with
from samerun.api.steps import (
    check_reports,
    fresh_matrix,
    open_stages,
    save_results_summary,
)
from samerun.core.attest.signers import SigstoreIdentity
from samerun.core.trust.policy import TrustPolicy
from samerun.core.trust.verify import Verified, verify_bundle
from samerun.errors import SamerunError
from samerun.models.consent import Consent, key_in
from samerun.project.files import ProjectFiles
from samerun.project.plan import RESULTS_FOLDER, Project
from samerun.release.publishable import PublicationCheck
from samerun.release.secrets import refuse_git_logins
from samerun.rerun.builders import check_builders
from samerun.rerun.inputs import (
    bind_or_replay,
    harness_of,
    inputs_of,
    recordings_of,
)
from samerun.rerun.upstream.check import check_upstream
from samerun.run.results import Results
from samerun.run.results_folder import ResultsFolder
from samerun.run.selection import check_platform
from samerun.run.summaries import results_paragraphs
from samerun.signers.choose import choose_signing
from samerun.signers.methods import own_policy
from samerun.store.destinations import check_bundle_destination, check_summary, write_summary
from samerun.store.progress import Progress
from samerun.verify.reader import open_bundle
from samerun.verify.warnings import accept_for_running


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
    sigstore: bool = False,
    sigstore_config: AnyPath | None = None,
    output: AnyPath | None = None,
    dist: AnyPath | None = None,
    full: bool = False,
    fresh: bool = False,
    consent: Consent = Consent(),
    junit: AnyPath | None = None,
    markdown: AnyPath | None = None,
    options: Options = Options(),
) -> Results:
    """Execute every cell of the plan, sign the results, and write them to a bundle.

    `key` is a private key or the public half of one in ssh-agent, by default your personal key.
    With `sigstore`, your identity signs instead. With `full`, the bundle also holds every package.
    If a cell is in error, no bundle is written, and the results' `bundle` is None.
    Recorded cells go on from the answers of a release that wrote no bundle, unless `fresh`.
    If every cell is as expected, the folder `dist` gets the sdists and wheels to upload.
    """
    project = Project(Path(plan))
    junit, summary = optional_path(junit), optional_path(markdown)
    bundle = Path(output or project.default_bundle)
    check_bundle_destination(bundle)
    check_reports(junit, summary, written_with(bundle))
    refuse_git_logins(project.plan)
    outputs = [*filter(None, [junit, summary])]
    upload = None
    if dist is not None:
        from samerun.release.dist.upload import Upload  # noqa: PLC0415 (loads docutils)

        upload = Upload(Path(dist), project, bundle, outputs)
        outputs += upload.earlier_files
    with open_stages(options, rehash=True, fastest=False) as stages:
        check_platform(project.plan, stages.platform)
        config = optional_path(sigstore_config)
        signing = choose_signing(optional_path(key), sigstore, config, options.progress)
        files = ProjectFiles(project, stages.cache.scratch, outputs, consent=consent)
        results = release_project(
            stages,
            files,
            signing,
            bundle,
            full=full,
            fresh=fresh,
            junit=junit,
            check_built=upload.choose if upload else None,
        )
        save_results_summary(summary, results, files)
    return upload.write(results, signing) if upload else results


def rerun(
    bundle: AnyPath,
    trust: Trust = (),
    *,
    key: AnyPath | None = None,
    sigstore: bool = False,
    sigstore_config: AnyPath | None = None,
    output: AnyPath | None = None,
    repositories: Mapping[str, str] | None = None,
    routes: Mapping[str, str] | None = None,
    route_keys: Mapping[str, str] | None = None,
    markdown: AnyPath | None = None,
    consent: Consent = Consent(),
    options: Options = Options(),
) -> RerunResults:
    """Verify a bundle, execute its cells again, sign the results, and compare the two bundles.

    `trust` names the trusted signers. Without any, the bundle need only be whole.
    `repositories` gives each git snapshot and Git dependency the address to clone it from.
    `routes` gives each model route its URL, and `route_keys` the variable that holds its key.
    A check that was recorded is replayed, unless `routes` names one of its routes.
    `consent` counts only for the plan's downloads, and for wheels that only this platform needs.
    A bundle of another platform runs under the engine's emulation, or else natively with the same
    versions. `comparison.platforms` then says whether the outcomes agree.
    """
    bundle = Path(bundle)
    policy = policy_for(trust, sigstore_config, signs=sigstore)
    check_summary(summary := optional_path(markdown))
    repositories, routes, route_keys = repositories or {}, routes or {}, route_keys or {}
    with open_bundle(bundle) as opened:
        original = accept_for_running(opened, policy, options.progress)
        harness = harness_of(original)
        with open_stages(options, rehash=True, fastest=False, harness_code=harness) as stages:
            runnable = on_this_machine(original, stages, consent)
            plan, cells = runnable.experiment.plan, list(runnable.cells)
            bindings, replayed = bind_or_replay(runnable, plan, cells, routes, route_keys)
            config = optional_path(sigstore_config) if sigstore else None
            signing = choose_signing(optional_path(key), sigstore, config, options.progress)
            output = Path(output or f"dist/{plan.name}-rerun-{signing.short_name}.zip")
            if output.exists() and output.samefile(bundle):
                problem = f"{output} is the bundle that is being rerun."
                raise SamerunError(problem, "Choose another --output.")
            check_bundle_destination(output)

            archives = stages.archives
            inputs = inputs_of(runnable, archives, stages.tools.harness, repositories, consent)
            unchecked = check_upstream(runnable, archives, repositories, stages.progress)
            executor = stages.executor(inputs)
            check_builders(runnable, executor.snapshots, stages.images, archives)
            recordings = recordings_of(runnable, replayed, stages.cache.scratch)
            folder = ResultsFolder(output.parent / RESULTS_FOLDER / output.stem)
            matrix = fresh_matrix(stages, executor, output, folder, bindings, recordings)
            results = replace(matrix.run(cells), unchecked=unchecked)

            payload = replace(payload_of(stages, executor), original=original)
            keys = {variable: key_in(variable) for variable in route_keys.values()}
            PublicationCheck(payload, signing.sealing_key, keys).check_results(results, original)
            results = seal_results(payload, results, signing, output)
        with open_bundle(output) as ours:
            rerun = _as_listed(verify_bundle(ours, own_policy(signing)), policy, options.progress)
            comparison = compare_verified([original, rerun])
    if summary:
        write_summary(summary, [*comparison.paragraphs(), *results_paragraphs(results)], keys)
    return RerunResults(**vars(results), comparison=comparison)


def _as_listed(ours: Verified, policy: TrustPolicy, progress: Progress) -> Verified:
    """The user's own bundle, with the name that their files of keys give them."""
    if isinstance(key := ours.signer.credential, SigstoreIdentity):
        return ours
    if holder := policy.holder_of(key):
        return replace(ours, signer=holder)
    for objection in policy.objections_to(key)[:1]:
        progress.note(
            f"`verify` and `compare` will refuse your bundle with this file: {objection}."
        )
    return ours
