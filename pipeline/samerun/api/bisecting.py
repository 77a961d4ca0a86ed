"""The command that finds what broke a check, and ends in a signed bundle: bisect."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from samerun.api.options import Options
from samerun.api.paths import DEFAULT_PLAN, AnyPath, optional_path
from samerun.api.signing import release_project
from samerun.api.steps import (
    open_stages,
    project_executor,
    project_inputs,
    run_project,
    save_summary,
)
from samerun.bisect import proof
from samerun.bisect.commits import CommitSearch, Repository
from samerun.bisect.dependencies import DependencySearch, commit_and_date, plan_of_cell
from samerun.bisect.finding import BAD, Search
from samerun.bisect.probes import Prober
from samerun.bisect.releases import ReleaseSearch
from samerun.bisect.result import Bisection
from samerun.bisect.script import CHECK, ScriptOptions, read_script
from samerun.core.formats.cells import Cell
from samerun.core.judge.expectations import FAILURES
from samerun.core.plan.values import python_version
from samerun.errors import Exit, SamerunError
from samerun.models.consent import Consent
from samerun.project.derived_plans import Table, plan_bytes
from samerun.project.files import ProjectFiles
from samerun.project.locks import LockFiles, write_locks
from samerun.project.outputs import record_outputs
from samerun.project.plan import Project
from samerun.release.publishable import Unpublishable
from samerun.release.secrets import refuse_git_login
from samerun.run.executor import CellExecutor
from samerun.run.results import CellResult
from samerun.run.selection import Selection
from samerun.run.stages import Stages
from samerun.signers.choose import choose_signing
from samerun.signers.methods import SigningMethod
from samerun.sources.git import clone, local_repository
from samerun.store.destinations import check_bundle_destination, check_summary


@dataclass(frozen=True)
class _ScriptSource:
    """Where a script's package comes from, and the ends of the search."""

    package: str | None
    git: str | None
    good: str | None
    bad: str | None
    exclude: Sequence[str]


def bisect(
    script: AnyPath | None = None,
    *,
    package: str | None = None,
    git: str | None = None,
    good: str | None = None,
    bad: str | None = None,
    python: str | None = None,
    needs: ScriptOptions = ScriptOptions(),
    exclude: Sequence[str] = (),
    plan: AnyPath = DEFAULT_PLAN,
    check: str | None = None,
    snapshot: str | None = None,
    key: AnyPath | None = None,
    sigstore: bool = False,
    sigstore_config: AnyPath | None = None,
    output: AnyPath | None = None,
    markdown: AnyPath | None = None,
    consent: Consent = Consent(),
    options: Options = Options(),
) -> Bisection:
    """Find the release, the commit or the changes of dependencies that broke or fixed a check.

    With a `script`, it searches the releases of `package`, or the commits of the repository `git`,
    less the paths in `exclude`. Without one, it searches the dependencies of the project's `plan`,
    from the commit or date `good` up to the locks on disk.
    """
    source = _ScriptSource(package, git, good, bad, exclude)
    _check_usage(script, source, needs, check or snapshot)
    output, summary = optional_path(output), optional_path(markdown)
    check_summary(summary)
    check_bundle_destination(output or Path("dist/bisect.zip"))
    project = None if script else Project(Path(plan))
    if project:
        commit_and_date(str(good), project.folder)
    config = optional_path(sigstore_config)
    signing = choose_signing(optional_path(key), sigstore, config, options.progress)
    with open_stages(options, rehash=True, fastest=not (project and project.is_unpacked)) as stages:
        bisector = _Bisector(stages, signing, output, summary, consent)
        if project:
            selection = Selection(python or (), snapshot or (), check or ())
            result = bisector.dependencies(project, selection, str(good))
        else:
            if git and git.startswith("file:///"):
                source = replace(source, git=unquote(git.removeprefix("file://")))
            result = bisector.script(os.fspath(script or ""), source, _python(python), needs)
    save_summary(summary, result.paragraphs(), project)
    return result


def _python(given: str | None) -> str | None:
    try:
        return given and python_version(given)
    except ValueError as error:
        raise SamerunError(f"--python: {error}.", "Write it like 3.12.") from None


def _check_usage(
    script: AnyPath | None, source: _ScriptSource, needs: ScriptOptions, cell: str | None
) -> None:
    see = "`samerun bisect --help` has examples."
    if script is None:
        if source.package or source.git or source.bad or source.exclude or needs != ScriptOptions():
            raise SamerunError("Those options need a script to run.", see)
        if not source.good:
            raise SamerunError("bisect needs a script, or in a project --good.", see)
        return
    if cell:
        raise SamerunError("--check and --snapshot are for a project, and take no script.", see)
    if not (source.package or source.git):
        raise SamerunError("A script needs --package NAME or --git URL.", see)
    if source.exclude and not source.git:
        raise SamerunError("--exclude leaves files out of commits, so it needs --git.", see)
    if source.git and not source.good:
        raise SamerunError("--git needs --good: a commit at which the script passes.", see)
    refuse_git_login(source.git or "", "--git")
    try:
        has_bounds = source.package and Requirement(source.package).specifier
    except InvalidRequirement:
        raise SamerunError(f"{source.package!r} is not the name of a package.", see) from None
    if has_bounds:
        raise SamerunError("--package takes no version.", "Name the ends with --good and --bad.")


@dataclass(frozen=True)
class _Bisector:
    """The steps of one bisection: search, write the final plan, and release it."""

    stages: Stages
    signing: SigningMethod
    output: Path | None
    summary: Path | None
    consent: Consent

    def script(
        self, given: str, source: _ScriptSource, python: str | None, needs: ScriptOptions
    ) -> Bisection:
        scratch = self.stages.cache.scratch
        progress = self.stages.progress
        script = read_script(given, source.package, python, needs, scratch)
        name = source.package and canonicalize_name(Requirement(source.package).name)
        plan = script.plan(name, self.stages.platform)
        project = Project(scratch / "the plan for the script", plan_bytes(plan))
        files = ProjectFiles(project, scratch, inputs={CHECK: script.files}, consent=self.consent)
        prober = self._prober(plan, files)
        search: Search
        if source.git:
            settings = {"extras": script.extras_of(name), "exclude": list(source.exclude)}
            settings = {key: value for key, value in settings.items() if value}
            repository = Repository(clone(source.git, Path.cwd(), scratch), source.git, settings)
            ends = str(source.good), source.bad or "HEAD"
            search = CommitSearch(prober, progress, repository, *ends)
        else:
            search = ReleaseSearch(prober, progress, str(name), script, source.good, source.bad)
        finding = search.conclude()
        shown = script.path, script.text
        result = Bisection(**vars(finding), skipped=search.skipped(), script=shown)
        if script.hidden:
            return _unpublished(result, script.hidden)
        if not finding.points:
            return result
        local = source.git and local_repository(source.git, Path.cwd())
        address = os.path.relpath(local, finding.name) if local else source.git
        document = proof.final_plan(prober.plan, finding, {"git": address} if address else {})
        project = Project(proof.write_in_own_folder(document, finding.name, script.files))
        inputs = dict.fromkeys(project.plan.checks, script.files)
        files = ProjectFiles(project, scratch, inputs=inputs, consent=self.consent)
        output = self.output or Path("dist", project.default_bundle.name)
        return self._release(result, prober, files, output)

    def dependencies(self, project: Project, selection: Selection, since: str) -> Bisection:
        stages = self.stages
        outputs = [project.plan_file, *filter(None, [self.output, self.summary])]
        files = ProjectFiles(project, stages.cache.scratch, outputs, consent=self.consent)
        cells = selection.cells(project.plan, stages.platform)
        checks = [cell.check for cell in cells if not project.plan.checks[cell.check].routes]
        if not checks:
            raise SamerunError(
                "bisect repeats a check many times, so it runs none that calls a model.",
                "Name another --check.",
            )
        selection = replace(selection, checks=checks)
        cells = selection.cells(project.plan, stages.platform)
        executor = project_executor(stages, files, cells)
        results = run_project(stages, files, executor, selection)
        if not (failing := [result for result in results.cells if result.status != "as-expected"]):
            sentence = "Every cell is as expected with the locks on disk."
            advice = ["To try the newest packages, first run `samerun lock --update`."]
            return Bisection(Exit.DISAGREES, sentence, advice=advice)
        cell, record = failing[0].cell, failing[0].record
        locks = executor.inputs.experiment.locks
        if record.error and record.exit_status == 0:
            raise SamerunError(
                f"{cell} is in error, and yet exits with 0: {record.error}.",
                "bisect follows failures. Have the check assert what it needs, or name another.",
            )
        stages.progress.step(f"Searching for what breaks {cell}.")
        prober = self._prober(plan_of_cell(project.plan, locks, cell), files)
        prober.earlier = locks
        if builder := locks.builder(cell.variant):
            prober.build_versions = builder.versions()
        search = DependencySearch(prober, stages.progress, project, locks, cell, since)
        finding = search.conclude()
        result = Bisection(**vars(finding), skipped=search.skipped())
        if hidden := files.hidden(project.plan.publish):
            return _unpublished(result, hidden)
        if not finding.points:
            return result
        document = proof.final_plan(prober.plan, finding, {})
        final = Project(proof.write_beside(document, finding.name, project.folder))
        record_outputs(project, [final.plan_file])
        files = ProjectFiles(final, stages.cache.scratch, outputs, consent=self.consent)
        return self._release(result, prober, files, self.output or final.default_bundle)

    def _prober(self, plan: Table, files: ProjectFiles) -> Prober:
        stages = self.stages

        def executor_for(files: ProjectFiles, locks: LockFiles, cell: Cell) -> CellExecutor:
            return stages.executor(project_inputs(stages, files, [cell], locks))

        jobs = stages.tools.sandbox.jobs
        return Prober(plan, files, stages.archives, stages.images, executor_for, jobs)

    def _release(
        self, result: Bisection, prober: Prober, files: ProjectFiles, output: Path
    ) -> Bisection:
        """Lock the final plan like its points, and release it. The finding stands if that fails."""
        project = files.project
        result = replace(result, plan=project.plan_file)
        versions = {name: prober.versions(point) or {} for name, point in result.points.items()}
        again = shlex.join(["samerun", "release", "--plan", str(project.plan_file)])
        try:
            write_locks(project, prober.lock(files, versions))
            results = release_project(self.stages, files, self.signing, output, as_declared=True)
        except SamerunError as error:
            advice = str(error)
            if result.script and isinstance(error, Unpublishable):  # `exclude` would drop it
                advice = f"{error.problem}\nTake that out, and search again."
            return replace(result, advice=[*result.advice, advice, f"To release the plan: {again}"])
        result = replace(result, results=results)
        if any(map(_contradicts, results.cells)):
            prober.forget()
            sentence = f"The check is flaky: {project.plan.name} ended otherwise than the search."
            return replace(
                result, exit_status=Exit.UNKNOWN, sentence=sentence, culprits=(), through=()
            )
        if not results.bundle:
            advice = f"No bundle was written, since the plan does not run as declared. See: {again}"
            return replace(result, advice=[*result.advice, advice])
        clones = []
        for name in result.points:
            if url := project.plan.origin(name).git:
                address = "URL" if local_repository(url, project.folder) else url
                clones.append(f"{project.plan.lineage(name)[0]}={address}")
        words = [word for source in dict.fromkeys(clones) for word in ("--git", source)]
        return replace(result, check_command=shlex.join(["samerun", "rerun", output.name, *words]))


def _unpublished(result: Bisection, hidden: Mapping[str, str]) -> Bisection:
    """The bare finding, for a check with files that Git hides. A traceback may quote them."""
    lines = ["No plan or bundle was written, because Git does not hold what these files have:"]
    lines += [f"  {path}: {reason}" for path, reason in hidden.items()]
    lines.append("To publish the finding, search again with files that may be public.")
    advice = [*result.advice, "\n".join(lines)]
    return replace(result, script=None, traceback="", may_quote=False, advice=advice)


def _contradicts(result: CellResult) -> bool:
    """Whether a good cell fails, or the bad one does not fail as it did."""
    has_failed = not set(FAILURES).isdisjoint(result.tests.values())
    return result.status == "unexpected" and not (result.cell.snapshot == BAD and has_failed)
