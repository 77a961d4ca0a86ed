"""The command that finds what broke a check, and ends in a signed bundle: bisect."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from samerun.api.options import Options
from samerun.api.paths import DEFAULT_PLAN, AnyPath, optional_path
from samerun.api.sealing import release_project
from samerun.api.steps import (
    open_stages,
    project_executor,
    project_inputs,
    run_project,
    save_summary,
)
from samerun.bisect import proof
from samerun.bisect.catalogue import catalogue_of
from samerun.bisect.finding import Finding
from samerun.bisect.good_ends import commit_and_day
from samerun.bisect.measuring import reporting
from samerun.bisect.next_steps import commit_search
from samerun.bisect.probes import Prober
from samerun.bisect.projects import ProjectSearch, plan_of_cell, point_of_cell
from samerun.bisect.question import By, Question
from samerun.bisect.result import Bisection
from samerun.bisect.scope import Scope, script_search
from samerun.bisect.script import CHECK, ScriptOptions, read_script
from samerun.bisect.time_limit import TimeLimit
from samerun.core.formats.cells import Cell
from samerun.core.judge.evidence import ErrorKind
from samerun.core.judge.expectations import FAILURES
from samerun.core.plan.values import python_version
from samerun.errors import Exit, SamerunError
from samerun.host.paths import path_of_file_url, relative_path
from samerun.models.consent import Consent
from samerun.project.derived_plans import Table, plan_bytes
from samerun.project.files import ProjectFiles
from samerun.project.locks import LockFiles, write_locks
from samerun.project.outputs import record_outputs
from samerun.project.plan import Project
from samerun.release.publishable import Unpublishable
from samerun.run.executor import CellExecutor
from samerun.run.history import ReusePolicy
from samerun.run.results import CellResult
from samerun.run.selection import Selection
from samerun.run.stages import Stages
from samerun.signers.choose import choose_signing
from samerun.signers.methods import SigningMethod
from samerun.sources.git import local_repository
from samerun.store.destinations import check_bundle_destination, check_summary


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
    project: str | None = None,
    by: By = "failure",
    match: str | None = None,
    flaky: bool = False,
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
    """Find the release, commit, dependency or Python that broke or fixed a check.

    With a `script`, it searches the releases of `package`, or the commits of the repository `git`,
    less the paths in `exclude`, with the subfolder `project` as the package. With neither, it
    searches all the script's packages since the date or requirements file `good`.

    Without a script, it searches the dependencies of the project's `plan`, from the commit or date
    `good` up to the locks on disk.

    `by` says what counts as bad, `match` which failure is the bug, and `flaky` that it shows only
    in some runs.
    """
    scope, question = Scope(package, git, good, bad, exclude, project), Question(by, match, flaky)
    if script is None:
        scope.check_for_a_project(needs, question)
    else:
        scope.check_for_a_script(needs, check or snapshot)
    output, summary = optional_path(output), optional_path(markdown)
    check_summary(summary)
    check_bundle_destination(output or Path("dist/bisect.zip"))
    own = None if script else Project(Path(plan))
    if own:
        commit_and_day(str(good), own.folder)
    config = optional_path(sigstore_config)
    signing = choose_signing(optional_path(key), sigstore, config, options.progress)
    with open_stages(options, rehash=True, fastest=not (own and own.is_unpacked)) as stages:
        bisector = _Bisector(stages, signing, output, summary, consent, question)
        if own:
            selection = Selection(python or (), snapshot or (), check or ())
            result = bisector.dependencies(own, selection, str(good))
        else:
            if git and git.startswith("file:///"):
                scope = replace(scope, git=path_of_file_url(git))
            result = bisector.script(os.fspath(script or ""), scope, _python(python), needs)
    save_summary(summary, result.paragraphs(), own)
    return result


def _python(given: str | None) -> str | None:
    try:
        return given and python_version(given)
    except ValueError as error:
        raise SamerunError(f"--python: {error}.", "Write it like 3.12.") from None


@dataclass(frozen=True)
class _Bisector:
    """The steps of one bisection: search, write the final plan, and release it."""

    stages: Stages
    signing: SigningMethod
    output: Path | None
    summary: Path | None
    consent: Consent
    question: Question

    def script(
        self, given: str, scope: Scope, python: str | None, needs: ScriptOptions
    ) -> Bisection:
        scratch = self.stages.cache.scratch
        script = read_script(given, scope.package, python, scope.with_own_files(needs), scratch)
        plan, inputs = script.plan(scope.name, self.stages.platform), script.files
        lines = plan.pop("requirements")  # each point has its own, as a control lifts their bounds
        question = self.question
        if question.by != "failure":
            question = question.about(plan["checks"][CHECK])
            keys, driver = reporting(list(question.command))
            plan["checks"][CHECK] |= keys
            inputs = proof.with_inputs(plan, inputs, driver, scratch)
        project = Project(scratch / "the plan for the script", plan_bytes(plan))
        files = ProjectFiles(project, scratch, inputs={CHECK: inputs}, consent=self.consent)
        prober = self._prober(plan, files)
        if needs.timeout:
            prober.limit.least = needs.timeout
        search = script_search(prober, self.stages.progress, question, scope, script, lines)
        search.may_hang = not needs.timeout and question.by == "failure"
        finding = search.conclude()
        if not scope.git:
            finding = replace(
                finding, next_command=commit_search(finding, script, question, prober)
            )
        shown = script.path, script.text, script.language
        result = Bisection(**vars(finding), skipped=search.skipped(), script=shown)
        if script.hidden:
            return _unpublished(result, script.hidden)
        if not finding.proof:
            return result
        name = finding.proof.name
        inputs = proof.with_inputs(plan, inputs, finding.proof.demonstration.files, scratch)
        local = scope.git and local_repository(scope.git, Path.cwd())
        address = relative_path(local, name) if local else scope.git
        document = proof.final_plan(plan, finding, {"git": address} if address else {})
        project = Project(proof.write_in_own_folder(document, name, inputs))
        by_check = dict.fromkeys(project.plan.checks, inputs)
        files = ProjectFiles(project, scratch, inputs=by_check, consent=self.consent)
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
        if not results.exit_status and any(result.reused for result in results.cells):
            # `run` may have stored them, with the wheel of a shortcut.
            results = run_project(stages, files, executor, selection, ReusePolicy(fresh=True))
        failing = [result for result in results.cells if result.status != "as-expected"]
        if not failing and not (self.question.flaky and len(results.cells) == 1):
            sentence = "Every cell is as expected with the locks on disk."
            advice = [
                "To try the newest packages, first run `samerun lock --update`. If a cell fails "
                "only sometimes, add --flaky, and name it with --check, --snapshot and --python."
            ]
            return Bisection(Exit.DISAGREES, sentence, advice=advice)
        chosen = (failing or results.cells)[0]
        cell, record = chosen.cell, chosen.record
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
        now = point_of_cell(project.plan, locks, cell)
        question = self.question
        if project.plan.checks[cell.check].repeat:  # the plan says that one run is not enough
            question = replace(question, flaky=True)
        search = ProjectSearch(prober, stages.progress, question, now, since, project, locks, cell)
        search.may_hang = bool(chosen.error and chosen.error.kind == ErrorKind.TIMED_OUT)
        finding = search.conclude()
        result = Bisection(**vars(finding), skipped=search.skipped())
        if hidden := files.hidden(project.plan.publish):
            return _unpublished(result, hidden)
        if not finding.proof:
            return result
        document = proof.final_plan(prober.plan, finding, {})
        final = Project(proof.write_beside(document, finding.proof.name, project.folder))
        record_outputs(project, [final.plan_file])
        files = ProjectFiles(final, stages.cache.scratch, outputs, consent=self.consent)
        return self._release(result, prober, files, self.output or final.default_bundle)

    def _prober(self, plan: Table, files: ProjectFiles) -> Prober:
        stages = self.stages

        def executor_for(files: ProjectFiles, locks: LockFiles, cell: Cell) -> CellExecutor:
            return stages.executor(project_inputs(stages, files, [cell], locks))

        (check,) = plan["checks"]
        is_timed = self.question.by == "time"  # such runs disturb each other, and soon get stale
        return Prober(
            plan,
            files,
            stages.archives,
            stages.images,
            executor_for,
            width=1 if is_timed else stages.tools.sandbox.jobs,
            catalogue=catalogue_of(stages.archives, plan["python"], stages.platform),
            limit=TimeLimit(files.project.plan.checks[check].timeout),
            keeps_runs=not is_timed,
        )

    def _release(
        self, result: Bisection, prober: Prober, files: ProjectFiles, output: Path
    ) -> Bisection:
        """Lock the final plan like its points, and release it. The finding stands if that fails."""
        project = files.project
        result = replace(result, plan=project.plan_file)
        assert result.proof
        points, failing = result.proof.points, result.proof.failures
        versions = {name: prober.versions(point) or {} for name, point in points.items()}
        again = shlex.join(["samerun", "release", "--plan", project.plan_file.as_posix()])
        try:
            write_locks(project, prober.lock(files, versions))
            results = release_project(self.stages, files, self.signing, output, as_declared=True)
        except SamerunError as error:
            advice = str(error)
            if result.script and isinstance(error, Unpublishable):  # `exclude` would drop it
                advice = f"{error.problem}\nTake that out, and search again."
            return replace(result, advice=[*result.advice, advice, f"To release the plan: {again}"])
        result = replace(result, results=results)
        if any(_contradicts(cell, cell.cell.snapshot in failing) for cell in results.cells):
            prober.forget()
            sentence = f"The check is flaky: {project.plan.name} ended otherwise than the search."
            return replace(
                result, **vars(Finding(Exit.UNKNOWN, sentence, traceback=result.traceback))
            )
        if not results.bundle:
            advice = f"No bundle was written, since the plan does not run as declared. See: {again}"
            return replace(result, advice=[*result.advice, advice])
        clones = []
        for name in points:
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


def _contradicts(result: CellResult, is_bad: bool) -> bool:
    """Whether a good cell fails, or a bad one does not."""
    has_failed = not set(FAILURES).isdisjoint(result.tests.values())
    return result.status == "unexpected" and not (is_bad and has_failed)
