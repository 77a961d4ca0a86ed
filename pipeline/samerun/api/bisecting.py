"""The command that finds what broke a check, and ends in a signed bundle: bisect."""

import os
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from samerun.api.options import DEFAULT_PLAN, AnyPath, Options, optional_path
from samerun.api.signing import release_project, signing_key_for
from samerun.api.steps import open_stages, project_executor, run_project
from samerun.bisect import proof
from samerun.bisect.commits import Repository, search_commits
from samerun.bisect.dependencies import DependencySearch, plan_of_cell
from samerun.bisect.finding import Finding, conclude, skipped, start_trial
from samerun.bisect.probes import Prober
from samerun.bisect.releases import ReleaseSearch
from samerun.bisect.result import Bisection
from samerun.bisect.script import CHECK, ScriptOptions, read_script
from samerun.bundle.secrets import refuse_git_login
from samerun.core.attest.signatures import SigningKey
from samerun.core.formats.cells import Cell
from samerun.core.plan.values import python_version
from samerun.core.plan.writing import Table, plan_bytes
from samerun.errors import Exit, SamerunError
from samerun.gateway.consent import Consent
from samerun.project.destinations import check_bundle_destination
from samerun.project.files import ProjectFiles
from samerun.project.inputs import gather_inputs
from samerun.project.locks import LockFiles, write_locks
from samerun.project.outputs import record_outputs
from samerun.project.plan import Project
from samerun.project.summaries import check_summary, write_summary
from samerun.run.executor import CellExecutor
from samerun.run.history import ReusePolicy
from samerun.run.selection import Selection
from samerun.run.stages import Stages
from samerun.runtime.choose import host_platform
from samerun.sources.git import clone, local_repository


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
    _check_usage(script, package, git, good, bad, needs, exclude, check or snapshot)
    output, summary = optional_path(output), optional_path(markdown)
    check_summary(summary)
    check_bundle_destination(output or Path("dist/bisect.zip"))
    project = None if script else Project(Path(plan))
    signing_key = signing_key_for(key, options.progress)
    with open_stages(
        options, rehash=True, strongest=bool(project and project.is_unpacked)
    ) as stages:
        bisector = _Bisector(stages, signing_key, output, summary, consent, options)
        if project:
            selection = Selection(python or (), snapshot or (), check or ())
            result = bisector.dependencies(project, selection, str(good))
        else:
            source = _Source(package, git, good, bad, exclude)
            result = bisector.script(os.fspath(script or ""), source, _python(python), needs)
    if summary:
        write_summary(summary, result.markdown())
        if project:
            record_outputs(project, [summary])
    return result


@dataclass(frozen=True)
class _Source:
    """Where a script's package comes from, and the ends of the search."""

    package: str | None
    git: str | None
    good: str | None
    bad: str | None
    exclude: Sequence[str]


@dataclass(frozen=True)
class _Bisector:
    """The steps of one bisection: search, write the plan, and release it."""

    stages: Stages
    key: SigningKey
    output: Path | None
    summary: Path | None
    consent: Consent
    options: Options

    def script(
        self, given: str, source: _Source, python: str | None, needs: ScriptOptions
    ) -> Bisection:
        scratch, progress = self.stages.cache.scratch, self.stages.progress
        script = read_script(given, source.package, python, needs, scratch)
        name = source.package and canonicalize_name(Requirement(source.package).name)
        plan, inputs = script.plan(name), {CHECK: script.files}
        project = Project(scratch / "the plan for the script", plan_bytes(plan))
        prober = self._prober(plan, ProjectFiles(project, scratch, inputs=inputs))
        trial = start_trial(prober, progress)
        search: Callable[[], Finding]
        if source.git:
            settings = {"extras": script.extras_of(name), "exclude": list(source.exclude)}
            repository = Repository(
                clone(source.git, Path.cwd(), scratch),
                source.git,
                {key: value for key, value in settings.items() if value},
            )
            ends = str(source.good), source.bad or "HEAD"
            search = partial(search_commits, repository, *ends, prober, trial, progress)
        else:
            releases = ReleaseSearch(str(name), script, prober, trial, progress)
            search = partial(releases.run, source.good, source.bad)
        finding = conclude(search, trial, prober)
        result = Bisection(
            **vars(finding), skipped=skipped(trial), script=(script.path, script.text)
        )
        if not finding.points:
            return result
        local = source.git and local_repository(source.git, Path.cwd())
        address = os.path.relpath(local, finding.name) if local else source.git
        document = proof.final_plan(prober.plan, finding, {"git": address} if address else {})
        project = Project(proof.write_in_own_folder(document, finding.name, script.files))
        files = ProjectFiles(project, scratch, inputs=inputs)
        output = self.output or Path("dist", project.default_bundle.name)
        return self._release(result, prober, files, output)

    def dependencies(self, project: Project, selection: Selection, since: str) -> Bisection:
        stages, progress = self.stages, self.stages.progress
        outputs = [project.plan_file, *filter(None, [self.output, self.summary])]
        files = ProjectFiles(project, stages.cache.scratch, outputs)
        cells = selection.cells(project.plan, host_platform())
        checks = [each.check for each in cells if not project.plan.checks[each.check].routes]
        if not checks:
            raise SamerunError(
                "bisect repeats a check many times, so it runs none that calls a model.",
                "Name another --check.",
            )
        selection = replace(selection, checks=checks)
        cells = selection.cells(project.plan, host_platform())
        executor = project_executor(stages, files, cells, self.consent)
        results = run_project(
            stages,
            files,
            executor,
            selection=selection,
            reuse=ReusePolicy(),
            consent=self.consent,
            junit=None,
            options=self.options,
        )
        if not (failing := [each.cell for each in results.cells if each.status != "as-expected"]):
            sentence = "Every cell is as expected with the locks on disk."
            notes = ["To try the newest packages, first run `samerun lock --update`."]
            return Bisection(Exit.DISAGREES, sentence, notes=notes)
        cell, locks = failing[0], executor.inputs.experiment.locks
        progress.step(f"Searching for what breaks {cell}.")
        prober = self._prober(plan_of_cell(project.plan, locks, cell), files)
        builder = locks.builder(cell.variant)
        prober.earlier, prober.build_versions = locks, builder.versions() if builder else {}
        trial = start_trial(prober, progress)
        search = DependencySearch(project, locks, cell, prober, trial, progress)
        finding = conclude(partial(search.run, since), trial, prober)
        result = Bisection(**vars(finding), skipped=search.unresolved)
        if not finding.points:
            return result
        document = proof.final_plan(prober.plan, finding, {})
        final = Project(proof.write_beside(document, finding.name, project.folder))
        record_outputs(project, [final.plan_file])
        files = ProjectFiles(final, stages.cache.scratch, outputs)
        return self._release(result, prober, files, self.output or final.default_bundle)

    def _prober(self, plan: Table, files: ProjectFiles) -> Prober:
        stages = self.stages

        def executor_for(files: ProjectFiles, locks: LockFiles, cell: Cell) -> CellExecutor:
            inputs = gather_inputs(
                files,
                locks,
                stages.archives,
                stages.tools.harness,
                checks=[cell.check],
                snapshots=[cell.snapshot],
                consent=self.consent,
            )
            return stages.executor(inputs)

        jobs = stages.tools.sandbox.jobs
        return Prober(plan, files, stages.archives, stages.images, executor_for, jobs)

    def _release(
        self, result: Bisection, prober: Prober, files: ProjectFiles, output: Path
    ) -> Bisection:
        """Lock the final plan like its points, and release it. The finding stands if that fails."""
        project, result = files.project, replace(result, plan=files.project.plan_file)
        versions = {name: prober.versions(point) or {} for name, point in result.points.items()}
        again = shlex.join(["samerun", "release", "--plan", str(project.plan_file)])
        try:
            write_locks(project, prober.lock(files, versions))
            results = release_project(
                self.stages, files, self.key, output, self.consent, self.options, as_declared=True
            )
        except SamerunError as error:
            return replace(result, notes=[*result.notes, f"{error}\nThen run: {again}"])
        result = replace(result, results=results)
        if results.exit_status == Exit.DISAGREES:
            prober.forget(list(result.points.values()))
            sentence = (
                f"The check is flaky, so nothing is blamed: {project.plan_file} ended otherwise."
            )
            return replace(
                result, exit_status=Exit.UNKNOWN, sentence=sentence, culprits=(), through=()
            )
        if not results.bundle:
            note = f"No bundle was written, since a cell is in error. To try again: {again}"
            return replace(result, notes=[*result.notes, note])
        sources = {name: project.plan.origin(name).git for name in result.points}
        clones = [
            f"{project.plan.lineage(name)[0]}={address}"
            for name, url in sources.items()
            if url
            for address in ["URL" if local_repository(url, project.folder) else url]
        ]
        words = [word for each in dict.fromkeys(clones) for word in ("--git", each)]
        return replace(result, check_command=shlex.join(["samerun", "rerun", output.name, *words]))


def _python(given: str | None) -> str | None:
    try:
        return given and python_version(given)
    except ValueError as error:
        raise SamerunError(f"--python: {error}.", "Write it like 3.12.") from None


def _check_usage(
    script: AnyPath | None,
    package: str | None,
    git: str | None,
    good: str | None,
    bad: str | None,
    needs: ScriptOptions,
    exclude: Sequence[str],
    cell: str | None,
) -> None:
    see = "`samerun bisect --help` has examples."
    if script is None:
        if package or git or bad or exclude or needs != ScriptOptions():
            raise SamerunError("Those options need a script to run.", see)
        if not good:
            raise SamerunError("bisect needs a script, or in a project --good.", see)
        return
    if cell:
        raise SamerunError("--check and --snapshot are for a project, and take no script.", see)
    if not (package or git):
        raise SamerunError("A script needs --package NAME or --git URL.", see)
    if exclude and not git:
        raise SamerunError("--exclude leaves files out of commits, so it needs --git.", see)
    if git and not good:
        raise SamerunError("--git needs --good: a commit at which the script passes.", see)
    refuse_git_login(git or "", "--git")
    try:
        has_bounds = package and Requirement(package).specifier
    except InvalidRequirement:
        raise SamerunError(f"{package!r} is not the name of a package.", see) from None
    if has_bounds:
        raise SamerunError("--package takes no version.", "Name the ends with --good and --bad.")
