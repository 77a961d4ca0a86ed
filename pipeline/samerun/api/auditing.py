"""The command that holds published files against their source, and signs the result: audit."""

import shlex
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from samerun.api.options import Options
from samerun.api.paths import AnyPath, optional_path
from samerun.api.sealing import payload_of, seal_results
from samerun.api.steps import check_reports, open_stages, project_executor, save_summary
from samerun.audit.auditor import Auditor, ReleaseProofs
from samerun.audit.cells import contradicted, run_cells
from samerun.audit.files import FileAuditor
from samerun.audit.plan import AuditPlan, comparer_files
from samerun.audit.pythons import Pythons
from samerun.audit.rebuilds import Rebuilder
from samerun.audit.repositories import Repository
from samerun.audit.results import Audit
from samerun.audit.subjects import Subject, named_subjects, pinned_subjects
from samerun.core.plan.model import Plan
from samerun.core.plan.parse import MAX_PLAN_BYTES
from samerun.errors import SamerunError, as_error
from samerun.lock.existing import ExistingLocks
from samerun.lock.releases import Releases
from samerun.project.derived_plans import plan_bytes
from samerun.project.files import ProjectFiles
from samerun.project.locks import lock_files
from samerun.project.plan import Project
from samerun.run.executor import CellExecutor
from samerun.run.stages import Stages
from samerun.signers.choose import choose_signing
from samerun.signers.methods import SigningMethod
from samerun.store.destinations import check_bundle_destination
from samerun.store.threads import in_parallel


def audit(
    packages: Sequence[str] | str = (),
    *,
    pins: AnyPath | None = None,
    git: str | None = None,
    rev: str | None = None,
    key: AnyPath | None = None,
    sigstore: bool = False,
    sigstore_config: AnyPath | None = None,
    output: AnyPath | None = None,
    markdown: AnyPath | None = None,
    options: Options = Options(),
) -> Audit:
    """Rebuild published wheels from their sdists, compare them, and sign what was found.

    Each of `packages` is NAME==VERSION, or the file name of one wheel. `pins` names a lock or a
    requirements file in their place. With `git`, the sdist is also held against the release's tag
    in that repository, or else against `rev`.
    """
    subjects = _subjects([packages] if isinstance(packages, str) else packages, pins, git, rev)
    output, summary = optional_path(output), optional_path(markdown)
    check_bundle_destination(output or Path("dist/audit.zip"))
    check_reports(None, summary, [output] if output else ())
    config = optional_path(sigstore_config)
    signing = choose_signing(optional_path(key), sigstore, config, options.progress)
    with open_stages(options, rehash=True, fastest=False) as stages:
        repository = Repository.at(git, rev, stages.cache.scratch) if git else None
        releases = _search(stages, subjects, repository)
        result = _Signing(stages, repository, signing, output).sign(releases)
    save_summary(summary, result.paragraphs(), None)
    return result


def _subjects(
    packages: Sequence[str], pins: AnyPath | None, git: str | None, rev: str | None
) -> list[Subject]:
    if not packages and pins is None:
        raise SamerunError("There is nothing to audit.", "Give NAME==VERSION, or --pins FILE.")
    if packages and pins is not None:
        raise SamerunError("--pins names the releases itself.", "Give either it or NAME==VERSION.")
    if rev is not None and not git:
        raise SamerunError("--rev names a commit of a repository.", "Add --git URL.")
    if git is not None and pins is not None:
        raise SamerunError(
            "--git names one repository, so it does not go with --pins.",
            "Give NAME==VERSION --git URL.",
        )
    if git == "":
        raise SamerunError("--git is empty.", "Give the repository's address, or a clone's path.")
    return named_subjects(packages) if pins is None else pinned_subjects(Path(pins))


def _search(
    stages: Stages, subjects: Sequence[Subject], repository: Repository | None
) -> list[ReleaseProofs]:
    archives = stages.archives
    files = FileAuditor(Rebuilder(archives, stages.images), Pythons(archives, stages.platform))
    auditor = Auditor(Releases(archives, ExistingLocks(None)), files)
    with stages.progress.stage("Auditing", len(subjects)) as advance, ThreadPoolExecutor() as aside:
        # These get ready while the first files download. A fault shows when they are needed.
        aside.submit(files.pythons.load)
        aside.submit(stages.runtime)

        def audit_one(subject: Subject) -> ReleaseProofs:
            proofs = auditor.audit(subject, repository)
            advance(1)
            return proofs

        # One more than there are containers, since downloads wait for the network.
        return in_parallel(audit_one, subjects, stages.images.jobs + 1)


@dataclass(frozen=True)
class _Signing:
    """The last step of an audit: repeat its comparisons in the cells of a plan, and seal those."""

    stages: Stages
    repository: Repository | None
    method: SigningMethod
    output: Path | None

    def sign(self, releases: Sequence[ReleaseProofs]) -> Audit:
        """The findings stand even if no bundle can be written."""
        stages, plan = self.stages, AuditPlan(releases, self.stages.platform)
        audit = Audit([release.result() for release in releases])
        if not (shown := plan.shown):
            return audit
        output = self.output or Path("dist", f"{plan.name}.zip")
        try:
            executor = self._executor(plan)
            results = run_cells(executor, shown, stages.cache, stages.progress)
            if results.exit_status:
                return self.sign(contradicted(releases, shown, results, stages.cache))
            results = seal_results(payload_of(stages, executor), results, self.method, output)
        except (SamerunError, OSError) as error:
            advice = f"No bundle was written. {as_error(error)}"
            return replace(audit, advice=[advice], is_unsigned=True)
        words = ["samerun", "rerun", output.name]
        for name in _commits(results.plan):
            words += ["--git", f"{name}={(self.repository and self.repository.address) or 'URL'}"]
        return replace(audit, bundle=output, signer=results.signer, check_command=shlex.join(words))

    def _executor(self, plan: AuditPlan) -> CellExecutor:
        stages, scratch, checks = self.stages, self.stages.cache.scratch, plan.shown
        if len(content := plan_bytes(plan.document())) > MAX_PLAN_BYTES:
            raise SamerunError(f"A plan cannot hold {len(checks):,} files.", "Audit fewer at once.")
        project = Project(scratch / "the plan of the audit", content)
        files = ProjectFiles(
            project, scratch, inputs=dict.fromkeys(checks, comparer_files(scratch))
        )
        if repository := self.repository:
            clones = dict.fromkeys(_commits(project.plan), lambda: repository.clone)
            stages.archives.clones.update(clones)
        locks = lock_files(plan.name, plan.locks(files))
        return project_executor(stages, files, project.plan.cells(stages.platform), locks)


def _commits(plan: Plan) -> list[str]:
    return [name for name, snapshot in plan.snapshots.items() if snapshot.git]
