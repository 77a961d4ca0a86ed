"""The steps of a bisection: search, write the final plan, and release it."""

import os
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from samerun.api.options import Options
from samerun.api.signing import release_project
from samerun.api.steps import project_executor, run_project
from samerun.bisect import proof
from samerun.bisect.commits import Repository, search_commits
from samerun.bisect.dependencies import DependencySearch, plan_of_cell
from samerun.bisect.finding import BAD, Finding, conclude, skipped, start_sampler
from samerun.bisect.probes import Prober
from samerun.bisect.releases import ReleaseSearch
from samerun.bisect.result import Bisection
from samerun.bisect.script import CHECK, ScriptOptions, read_script
from samerun.core.formats.cells import Cell
from samerun.core.judge.expectations import FAILURES
from samerun.errors import Exit, SamerunError
from samerun.models.consent import Consent
from samerun.project.derived_plans import Table, plan_bytes
from samerun.project.files import ProjectFiles
from samerun.project.inputs import gather_inputs
from samerun.project.locks import LockFiles, write_locks
from samerun.project.outputs import record_outputs
from samerun.project.plan import Project
from samerun.release.publishable import Unpublishable
from samerun.run.executor import CellExecutor
from samerun.run.history import ReusePolicy
from samerun.run.results import CellResult
from samerun.run.selection import Selection
from samerun.run.stages import Stages
from samerun.signers.methods import SigningMethod
from samerun.sources.git import clone, local_repository


@dataclass(frozen=True)
class ScriptSource:
    """Where a script's package comes from, and the ends of the search."""

    package: str | None
    git: str | None
    good: str | None
    bad: str | None
    exclude: Sequence[str]


@dataclass(frozen=True)
class Bisector:
    """One bisection, with the stages that it uses and the places of its outputs."""

    stages: Stages
    signing: SigningMethod
    output: Path | None
    summary: Path | None
    consent: Consent
    options: Options

    def script(
        self, given: str, source: ScriptSource, python: str | None, needs: ScriptOptions
    ) -> Bisection:
        scratch, progress = self.stages.cache.scratch, self.stages.progress
        script = read_script(given, source.package, python, needs, scratch)
        name = source.package and canonicalize_name(Requirement(source.package).name)
        plan, inputs = script.plan(name, self.stages.platform), {CHECK: script.files}
        project = Project(scratch / "the plan for the script", plan_bytes(plan))
        prober = self._prober(plan, ProjectFiles(project, scratch, inputs=inputs))
        sampler = start_sampler(prober, progress)
        search: Callable[[], Finding]
        if source.git:
            settings = {"extras": script.extras_of(name), "exclude": list(source.exclude)}
            repository = Repository(
                clone(source.git, Path.cwd(), scratch),
                source.git,
                {key: value for key, value in settings.items() if value},
            )
            ends = str(source.good), source.bad or "HEAD"
            search = partial(search_commits, repository, *ends, prober, sampler, progress)
        else:
            releases = ReleaseSearch(str(name), script, prober, sampler, progress)
            search = partial(releases.run, source.good, source.bad)
        finding = conclude(search, sampler, prober)
        result = Bisection(
            **vars(finding), skipped=skipped(sampler), script=(script.path, script.text)
        )
        if not finding.points:
            return result
        local = source.git and local_repository(source.git, Path.cwd())
        address = os.path.relpath(local, finding.name) if local else source.git
        document = proof.final_plan(prober.plan, finding, {"git": address} if address else {})
        project = Project(proof.write_in_own_folder(document, finding.name, script.files))
        files = ProjectFiles(
            project, scratch, inputs=dict.fromkeys(project.plan.checks, script.files)
        )
        output = self.output or Path("dist", project.default_bundle.name)
        return self._release(result, prober, files, output)

    def dependencies(self, project: Project, selection: Selection, since: str) -> Bisection:
        stages, progress = self.stages, self.stages.progress
        outputs = [project.plan_file, *filter(None, [self.output, self.summary])]
        files = ProjectFiles(project, stages.cache.scratch, outputs)
        cells = selection.cells(project.plan, stages.platform)
        checks = [each.check for each in cells if not project.plan.checks[each.check].routes]
        if not checks:
            raise SamerunError(
                "bisect repeats a check many times, so it runs none that calls a model.",
                "Name another --check.",
            )
        selection = replace(selection, checks=checks)
        cells = selection.cells(project.plan, stages.platform)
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
        if not (failing := [each for each in results.cells if each.status != "as-expected"]):
            sentence = "Every cell is as expected with the locks on disk."
            advice = ["To try the newest packages, first run `samerun lock --update`."]
            return Bisection(Exit.DISAGREES, sentence, advice=advice)
        cell, record, locks = failing[0].cell, failing[0].record, executor.inputs.experiment.locks
        if record.error and record.exit_status == 0:
            raise SamerunError(
                f"{cell} is in error, and yet exits with 0: {record.error}.",
                "bisect follows failures. Have the check assert what it needs, or name another.",
            )
        progress.step(f"Searching for what breaks {cell}.")
        prober = self._prober(plan_of_cell(project.plan, locks, cell), files)
        builder = locks.builder(cell.variant)
        prober.earlier, prober.build_versions = locks, builder.versions() if builder else {}
        sampler = start_sampler(prober, progress)
        search = DependencySearch(project, locks, cell, prober, sampler, progress)
        finding = conclude(partial(search.run, since), sampler, prober)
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
                self.stages,
                files,
                self.signing,
                output,
                self.consent,
                self.options,
                as_declared=True,
            )
        except SamerunError as error:
            advice = str(error)
            if result.script and isinstance(error, Unpublishable):  # `exclude` would drop it
                advice = f"{error.problem}\nTake that out, and search again."
            return replace(result, advice=[*result.advice, advice, f"To release the plan: {again}"])
        result = replace(result, results=results)
        if any(each.verdict and _contradicts(each) for each in results.cells):
            prober.forget()
            sentence = f"The check is flaky: {project.plan.name} ended otherwise than the search."
            return replace(
                result, exit_status=Exit.UNKNOWN, sentence=sentence, culprits=(), through=()
            )
        if not results.bundle:
            advice = f"No bundle was written, since the plan does not run as declared. See: {again}"
            return replace(result, advice=[*result.advice, advice])
        sources = {name: project.plan.origin(name).git for name in result.points}
        clones = [
            f"{project.plan.lineage(name)[0]}={address}"
            for name, url in sources.items()
            if url
            for address in ["URL" if local_repository(url, project.folder) else url]
        ]
        words = [word for each in dict.fromkeys(clones) for word in ("--git", each)]
        return replace(result, check_command=shlex.join(["samerun", "rerun", output.name, *words]))


def _contradicts(result: CellResult) -> bool:
    """Whether a good cell fails, or the bad one does not fail as it did."""
    has_failed = not set(FAILURES).isdisjoint(result.tests.values())
    return result.status == "unexpected" and not (result.cell.snapshot == BAD and has_failed)
