"""The command that tries a fix against a bundle: rerun --against."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from samerun.api.checking import Trust, policy_for
from samerun.api.options import Options
from samerun.api.paths import AnyPath, optional_path
from samerun.api.platforms import on_this_machine
from samerun.api.steps import fresh_matrix, note_left_out_logs, open_stages, project_inputs
from samerun.core.formats.cells import Cell
from samerun.core.plan.experiment import Experiment
from samerun.core.plan.locks import Locks
from samerun.core.text import short_list
from samerun.core.trust.verify import Verified
from samerun.errors import Exit, SamerunError
from samerun.lock.images import ImageSlot, Preferences
from samerun.lock.locker import lock_plan
from samerun.lock.resolver import Unresolvable
from samerun.models.consent import Consent, key_in
from samerun.project.derived_plans import Table, plan_bytes
from samerun.project.files import ProjectFiles
from samerun.project.inputs import RunInputs
from samerun.project.locks import lock_files
from samerun.project.plan import RESULTS_FOLDER, Project
from samerun.reporting.markdown import sentence
from samerun.rerun.against import (
    CANDIDATE_FILE,
    controls_of,
    failing_part,
    failures_to_fix,
    plan_against,
    snapshots_that_stay,
    suspect_tests,
    unrelated,
    without_snapshots_bounds,
)
from samerun.rerun.candidates import (
    Candidate,
    as_dependency,
    offer_wheel,
    read_candidate,
    require_installed,
)
from samerun.rerun.inputs import (
    bind_or_replay,
    harness_of,
    inputs_of,
    recordings_of,
)
from samerun.rerun.unpacking import write_snapshots
from samerun.rerun.upstream.check import check_upstream
from samerun.run.results import Results
from samerun.run.results_folder import ResultsFolder
from samerun.run.stages import Stages
from samerun.run.summaries import results_paragraphs
from samerun.sources.git import commit_id, repository_top
from samerun.store.destinations import check_summary, write_summary
from samerun.verify.reader import open_bundle
from samerun.verify.warnings import accept_for_running


@dataclass(frozen=True, kw_only=True)
class FixResults(Results):
    """The results of trying a fix.

    `control` has those of the bundle's failing cells as they are. Unless they fail here as
    declared, the fix is not tried, and there are no `cells`. `suspects` are the skipped tests that
    may be the one that hung or crashed. With any, nothing is shown either.
    """

    control: Results
    suspects: Sequence[str] = ()

    @property
    def result(self) -> Literal["fixed", "not-fixed", "unknown"]:
        if self.control.exit_status:
            return "unknown"
        if super().exit_status:
            return "not-fixed"
        return "unknown" if self.suspects else "fixed"

    @property
    def exit_status(self) -> Exit:
        statuses = {"fixed": Exit.OK, "not-fixed": Exit.DISAGREES, "unknown": Exit.UNKNOWN}
        return statuses[self.result]

    @property
    def conclusion(self) -> str:
        """The result, as a sentence or two."""
        if self.control.exit_status:
            cells = [str(each.cell) for each in self.control.cells if each.status != "as-expected"]
            verb = "does" if len(cells) == 1 else "do"
            return (
                f"Nothing is shown: even without the fix, {short_list(cells, 3)} {verb} not fail "
                "here as declared. The failure may depend on chance, the time or the machine."
            )
        if self.result == "unknown":
            return (
                "Nothing is shown: the bundle does not say which test hung or crashed, and the run "
                f"with the fix skips {short_list(self.suspects, 3)}."
            )
        if self.result == "not-fixed":
            return "Not fixed: the bundle's checks do not pass."
        how = ", with replayed answers" if any(each.replayed for each in self.cells) else ""
        return f"Fixed: the failures are gone, and nothing else fails{how}."

    def document(self) -> dict[str, Any]:
        control = self.control.document()["cells"]
        return super().document() | {"result": self.result, "control": control}


def rerun_against(
    bundle: AnyPath,
    checkout: AnyPath,
    trust: Trust = (),
    *,
    sigstore_config: AnyPath | None = None,
    repositories: Mapping[str, str] | None = None,
    routes: Mapping[str, str] | None = None,
    route_keys: Mapping[str, str] | None = None,
    markdown: AnyPath | None = None,
    consent: Consent = Consent(),
    options: Options = Options(),
) -> FixResults:
    """Run a bundle's failing cells as they are, and then with a possible fix. Nothing is signed.

    `checkout` is a folder, a wheel, or a release such as "click==8.3.2", of the tested project or
    of one of its dependencies. With it, a cell is as expected if the tests that were declared to
    fail pass, and no other fails. The other arguments are as for `rerun`.
    """
    candidate, summary = read_candidate(os.fspath(checkout)), optional_path(markdown)
    check_summary(summary)
    with open_bundle(Path(bundle)) as opened:
        original = accept_for_running(opened, policy_for(trust, sigstore_config), options.progress)
        snapshots_that_stay(original, candidate)  # to refuse another project at once
        repositories = _repositories(original, candidate, repositories or {})
        if controls := controls_of(original):
            options.progress.note(f"Left out as the bisection's controls: {', '.join(controls)}.")
        trial = _Trial(original, repositories, routes or {}, route_keys or {}, consent, options)
        control = trial.run_control()
        results, may_quote = Results(control.plan, [], {}, {}), True
        if not control.exit_status:
            results, may_quote = trial.run_fix(candidate, [*filter(None, [summary])])
        suspects: set[str] = set()
        for result in results.cells:
            suspects.update(suspect_tests(trial.bundle, result.cell, result.tests))
    results = replace(results, unchecked=control.unchecked)
    tried = FixResults(**vars(results), control=control, suspects=sorted(suspects))
    if summary:
        keys = {variable: key_in(variable) for variable in (route_keys or {}).values()}
        shown = results_paragraphs(tried if tried.cells else control, may_quote)
        write_summary(summary, [sentence(tried.conclusion), *shown], keys)
    return tried


def _repositories(
    bundle: Verified, candidate: Candidate, given: Mapping[str, str]
) -> dict[str, str]:
    """Those given, and the checkout's for each failing `git` snapshot that the bundle lacks."""
    top = candidate.checkout and repository_top(candidate.checkout)
    found = dict(given)
    for cell, result in failing_part(bundle).cells.items():
        commit, archive = result.source.commit, result.source.archive
        is_lacking = archive and archive.sha256 not in bundle.files.sums.values()
        name = bundle.experiment.plan.lineage(cell.snapshot)[0]
        if not (top and commit and is_lacking) or name in given:
            continue
        if commit_id(top, commit):
            found[name] = str(top)
        elif cell.snapshot not in snapshots_that_stay(bundle, candidate):
            raise SamerunError(
                f"samerun first runs the snapshot {name!r} without the fix, but neither "
                f"{bundle.label} nor {candidate.label} has its commit {commit}.",
                "Fetch that commit into your checkout (if it is shallow: `git fetch --unshallow`). "
                f"Or say where to clone it from: --git {name}=URL.",
            )
    return found


@dataclass
class _Trial:
    """The two runs that show whether a bundle's failures are fixed."""

    bundle: Verified  # from the control on, as it runs on this machine
    repositories: Mapping[str, str]
    routes: Mapping[str, str]
    route_keys: Mapping[str, str]
    consent: Consent
    options: Options

    def run_control(self) -> Results:
        """Run the failing cells as `rerun` does, with the bundle's own harness."""
        code = harness_of(self.bundle)
        with open_stages(self.options, rehash=True, fastest=False, harness_code=code) as stages:
            self.bundle = on_this_machine(self.bundle, stages, self.consent)
            failing = failing_part(self.bundle)
            inputs = self._inputs(stages, self.consent)
            unchecked = check_upstream(failing, stages.archives, self.repositories, stages.progress)
            cells = list(failures_to_fix(self.bundle))
            return replace(self._run(stages, inputs, cells, "control"), unchecked=unchecked)

    def run_fix(self, candidate: Candidate, outputs: list[Path]) -> tuple[Results, bool]:
        """The results with the candidate, and whether a summary may quote its files."""
        with open_stages(self.options, rehash=True, fastest=False) as stages:
            stages.runtime.use_platform(self.bundle.platform)
            offer_wheel(candidate, stages.archives)
            files, locks = self._lock(stages, candidate, outputs)
            candidate = replace(candidate, name=self._built_name(candidate, locks))
            staying = snapshots_that_stay(self.bundle, candidate)
            if staying and not files.project.plan.snapshots[staying[0]].requirement_files:
                files, locks = self._lock(stages, candidate, outputs)  # now as a dependency
            plan = files.project.plan
            cells = plan.cells(self.bundle.platform)
            require_installed(
                candidate, locks, [cell for cell in cells if cell.snapshot in staying]
            )
            inputs = project_inputs(stages, files, cells, lock_files(plan.name, locks))
            note_left_out_logs(stages, files)
            for note in _differences(self.bundle, inputs.experiment, candidate):
                stages.progress.note(note)
            # A wheel's cell had no pytest settings or conftest.py of the project's, and gets none.
            wheels = set()
            for cell, result in self.bundle.cells.items():
                archive = result.source.archive
                if (archive and archive.is_wheel) or self.bundle.experiment.plan.origin(
                    cell.snapshot
                ).wheels:
                    wheels.add(cell.snapshot)
            results = self._run(stages, replace(inputs, wheel_only=wheels), cells, "against")
            without_claim = plan.model_copy(update={"claim": None})
            return replace(results, plan=without_claim), not files.hidden()

    def _inputs(self, stages: Stages, consent: Consent | None) -> RunInputs:
        failing, harness = failing_part(self.bundle), stages.tools.harness
        return inputs_of(failing, stages.archives, harness, self.repositories, consent)

    def _run(self, stages: Stages, inputs: RunInputs, cells: list[Cell], purpose: str) -> Results:
        plan = inputs.experiment.plan
        bindings, replayed = bind_or_replay(self.bundle, plan, cells, self.routes, self.route_keys)
        recordings = recordings_of(self.bundle, replayed, stages.cache.scratch)
        folder, executor = Path(RESULTS_FOLDER, f"{plan.name}-{purpose}"), stages.executor(inputs)
        matrix = fresh_matrix(stages, executor, folder, ResultsFolder(folder), bindings, recordings)
        return matrix.run(cells)

    def _lock(
        self, stages: Stages, candidate: Candidate, outputs: list[Path]
    ) -> tuple[ProjectFiles, Locks]:
        """Lock the candidate with the bundle's packages, as far as its requirements allow."""
        scratch, earlier = stages.cache.scratch, self.bundle.experiment.locks
        folder = Path(tempfile.mkdtemp(dir=scratch))
        inputs, consent, staying = self._inputs(stages, None), self.consent, {}
        if names := snapshots_that_stay(self.bundle, candidate):
            staying = write_snapshots(
                failing_part(self.bundle), inputs, stages.archives, folder, names
            )
            dependency = as_dependency(candidate, scratch, outputs)
            (folder / CANDIDATE_FILE).write_bytes(dependency.requirement.encode())
            # A path that the bundle's own files name is not even offered for approval.
            paths = [*consent.allow_paths, *filter(None, [dependency.checkout])]
            consent = replace(consent, allow_paths=paths, ask_paths=None)

        def versions(slot: ImageSlot) -> Mapping[str, str]:
            if slot.purpose == "run":
                return earlier.image(Cell(slot.check or "", *slot.variant)).versions()
            builder = earlier.builder(slot.variant)
            return builder.versions() if builder else {}

        def lock(plan: Table) -> tuple[ProjectFiles, Locks]:
            project = Project(folder / "the plan for the fix", plan_bytes(plan))
            files = ProjectFiles(project, scratch, outputs, inputs.check_inputs, consent)
            archives, images, preferences = stages.archives, stages.images, Preferences(versions)
            return files, lock_plan(files, earlier, archives, images, stages.progress, preferences)

        document = plan_against(self.bundle, candidate, staying)
        try:
            return lock(document)
        except Unresolvable:  # such as after the fix of holding a dependency back
            return lock(without_snapshots_bounds(document))

    def _built_name(self, candidate: Candidate, locks: Locks) -> str | None:
        """The candidate's project. Raises if it installs nothing, and the snapshot did."""
        name = candidate.name
        for cell, result in failing_part(self.bundle).cells.items():
            theirs, ours = result.source.distribution, locks.source(cell.variant).distribution
            if theirs and not ours:
                raise unrelated(candidate.label, None, [theirs.name])
            if ours and not name:
                name = ours.name
        return name


def _differences(bundle: Verified, now: Experiment, candidate: Candidate) -> Iterator[str]:
    """Say what else may make the failures go away: other packages, or changed tests."""
    earlier = bundle.experiment
    packages, tests = set[str](), set[str]()
    for cell, result in failing_part(bundle).cells.items():
        old, new = (each.locks.image(cell).versions() for each in (earlier, now))
        for name in (old.keys() & new.keys()) - {candidate.name}:
            if old[name] != new[name]:
                packages.add(f"{name} {new[name]} for {old[name]}")
        snapshot = result.cell.snapshot
        if snapshot in earlier.local_sources and snapshot in now.local_sources:
            before = earlier.local_sources[snapshot].tree.files
            after = now.local_sources[snapshot].tree.files
            files = (test.partition("::")[0] for test in result.tests)
            own = (path for path in files if path not in earlier.inputs[result.cell.check].files)
            tests |= {path for path in own if before.get(path) != after.get(path)}
    if packages:
        yield f"The requirements lead to other packages: {short_list(sorted(packages))}."
    if tests:
        yield f"These tests of the checkout differ from the bundle's: {short_list(sorted(tests))}."
