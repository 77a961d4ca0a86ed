"""Execute one cell: make its `Task`, run it, hand its `Evidence` to the judge, and record it."""

import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from samerun.advice.git import missing_repository
from samerun.advice.programs import missing_programs
from samerun.advice.servers import missing_server
from samerun.build.images import ImageBuilder
from samerun.build.installed import InstalledSnapshot
from samerun.build.snapshots import SnapshotInstaller
from samerun.build.tools import BuildTools
from samerun.core.formats.cells import Cell, variants_of
from samerun.core.formats.locks import Source
from samerun.core.formats.routes import Traffic, route_variable
from samerun.core.formats.verdict import Identity, RunRecord
from samerun.core.judge.attribution import attribute
from samerun.core.judge.evidence import CellError, ErrorKind, Evidence
from samerun.core.judge.outcomes import END_OF_OUTPUT
from samerun.core.judge.verdicts import judge
from samerun.core.text import short_list
from samerun.core.trust.findings import describe_unused
from samerun.errors import SamerunError
from samerun.models.interface import CellGateway
from samerun.project.inputs import RunInputs
from samerun.run.coverage_data import COVERAGE_REPORT, project_coverage
from samerun.run.edits import asking_for_edits, read_edits
from samerun.run.kept_bytecode import KeptBytecode
from samerun.run.live_log import LiveLog
from samerun.run.module_hints import module_hints
from samerun.run.repeats import HASH_SEED, run_repeatedly
from samerun.run.results import CellResult
from samerun.run.search import search
from samerun.run.task import DURATIONS, Task
from samerun.run.workdir import HostPaths, Workdir, make_workdir
from samerun.runtime.sandbox import Job, JobResult, Sandbox
from samerun.runtime.tunnel import PORT, Tunnel
from samerun.store.progress import Progress
from samerun.store.threads import StopSwitch, in_parallel
from samerun.store.tree import File, files_of, found_in
from samerun.version import exact_version


class CellExecutor:
    """The executor that runs cells on this machine. It reads `RunInputs`, never the project.

    With `bytecode_tools`, it keeps bytecode between the executions of a pytest cell. Only `run`
    gives it those, and only then may its cells have an early look.
    """

    def __init__(
        self,
        inputs: RunInputs,
        images: ImageBuilder,
        snapshots: SnapshotInstaller,
        sandbox: Sandbox,
        bytecode_tools: BuildTools | None = None,
    ) -> None:
        self.inputs = inputs
        self.images = images
        self.snapshots = snapshots
        self.sandbox = sandbox
        self.cells_at_once = sandbox.jobs
        self.takes_shortcuts = bytecode_tools is not None
        self._bytecode_tools = bytecode_tools
        self._locks = inputs.experiment.locks
        self._switch = StopSwitch()

    def stop(self) -> None:
        """End every cell that runs or is yet to run. Its `execute` raises `Stopped`."""
        self._switch.throw()

    def prepare(self, cells: Sequence[Cell], progress: Progress, runs_next: bool = False) -> None:
        """Build the images and snapshots for `cells`, so that errors show before any cell runs.

        With `runs_next`, the first cells' containers start while the snapshots are built.
        """
        for cell in cells:
            self._require_pytest(cell)
        self.sandbox.runtime()
        variants = variants_of(cells)
        in_parallel(self.snapshots.tree, variants, self.sandbox.jobs + 1)
        self.images.build_all(self._locks.specs(cells))
        for cell in cells[: self.cells_at_once] if runs_next else ():
            limits = self.inputs.experiment.plan.checks[cell.check].limits()
            self.sandbox.expected.expect(self.images.build(self._locks.image(cell)), limits)
        samples = list({cell.variant: cell for cell in cells}.values())
        with progress.stage("Snapshots", len(samples)) as advance:
            in_parallel(
                lambda each: (self.snapshots.install(each), advance(1)),
                samples,
                self.sandbox.jobs,
                often_cached=True,
            )
        for cell in cells:
            self.workdir(cell)

    def identity(self, cell: Cell) -> Identity:
        """The cell's identity as the plan defines it. Builds its images to get their digests."""
        return self.inputs.experiment.identity(cell, lambda spec: self.images.build(spec).digest)

    def workdir(self, cell: Cell, snapshot: InstalledSnapshot | None = None) -> Workdir:
        """The cell's /src folder: the snapshot's source and the check's inputs."""
        plan, snapshot = self.inputs.experiment.plan, snapshot or self.snapshots.install(cell)
        downloads = {path: self.inputs.downloads[path] for path in plan.downloads_of(cell.check)}
        inputs = self.inputs.check_inputs[cell.check] | downloads
        return make_workdir(cell, plan.checks[cell.check], snapshot, inputs)

    def task(
        self, cell: Cell, identity: Identity, snapshot: InstalledSnapshot | None = None
    ) -> Task:
        """The cell with its image, files and snapshot, which is built unless it is given."""
        snapshot = snapshot or self.snapshots.install(cell)
        return Task(
            identity,
            self.inputs.experiment.plan.checks[cell.check],
            self.images.build(self._locks.image(cell)),
            snapshot,
            self.workdir(cell, snapshot),
            self.inputs.harness,
        )

    def execute(
        self,
        cell: Cell,
        identity: Identity,
        gateway: CellGateway | None = None,
        live_log: LiveLog | None = None,
        hash_seed: int | None = None,
    ) -> CellResult:
        """Run the cell, as often as its `repeat` says, and judge it.

        A cell with model routes needs a `gateway`.

        With `hash_seed`, it runs exactly once, with that PYTHONHASHSEED unless the check's `env`
        sets one. An ordinary run has the seed 0, and `repeat = N` has 0 to N - 1. The identity does
        not show `hash_seed`, so such a result must be neither stored nor signed.
        """
        task = self.task(cell, identity)
        run = partial(self._execute_once, cell, task, gateway, live_log)
        if hash_seed is None and identity.repeat:
            return run_repeatedly(run, identity.repeat, HASH_SEED not in task.check.env)
        return run(hash_seed)

    def _execute_once(
        self,
        cell: Cell,
        task: Task,
        gateway: CellGateway | None,
        live_log: LiveLog | None,
        hash_seed: int | None,
    ) -> CellResult:
        identity = task.identity
        # A paid cell's edits are kept in any case, so that `--write` need not pay again.
        keeps_edits = self.inputs.keeps_edits or bool(gateway)
        job = asking_for_edits(task.job(self.sandbox.scratch), keeps_edits)
        if hash_seed is not None and HASH_SEED not in task.check.env:
            job = replace(job, environment=job.environment | {HASH_SEED: str(hash_seed)})
        if kept := self.kept_bytecode(cell, task, job):
            job = kept.lend()
        paths = self.host_paths(cell, task)
        if live_log:
            job = live_log.attach(job, identity, paths)

        started, clock = datetime.now(UTC), time.monotonic()
        result, traffic, recording = self._run(replace(job, switch=self._switch), gateway)
        seconds = time.monotonic() - clock
        if kept:
            kept.note(result)

        evidence = task.evidence(result, traffic)
        conclusion = judge(evidence, self.inputs.experiment.rules, search)
        verdict, error, report = conclusion.verdict, conclusion.error, conclusion.report

        measured = result.files.get(COVERAGE_REPORT)
        coverage, doubts = project_coverage(measured, paths, self.sandbox.scratch)
        warnings = [*task.snapshot.warnings, *conclusion.warnings, *_warnings(evidence), *doubts]
        if not verdict or verdict.status != "as-expected":
            warnings += self._hints(task, f"{error}\n{evidence.log_tail()}")
        if traffic and traffic.replayed and traffic.replayed.unused:
            warnings.append(describe_unused(traffic.replayed))
        wheel, imports = task.snapshot.wheel, report.imports
        record = RunRecord(
            format=traffic.record_format if traffic else 1,
            identity=identity.digest(),
            verdict=verdict.digest() if verdict else None,
            error=error.message if error else None,
            started=started.isoformat(timespec="seconds").replace("+00:00", "Z"),
            seconds=round(seconds, 3),
            runtime=result.runtime,
            kernel=result.kernel,
            samerun=exact_version(),
            exit_status=result.status,
            messages={test: "\n\n".join(said) for test, said in report.messages.items()},
            warnings=warnings,
            traffic=traffic,
            asserted=_asserted(self._locks.source(cell.variant)),
            wheel=wheel[0] if wheel else None,
            wheel_sha256=wheel[1].sha256 if wheel else None,
            wheel_differs=task.snapshot.wheel_differs or None,
            snapshot_folders=list(task.workdir.code.folders),
            imports={name: file for name, file in imports.items() if _is_top(name, imports)},
        )
        edits, edited_files = read_edits(job, result)
        tracebacks = {test: paths.in_traceback(text) for test, text in report.tracebacks.items()}
        if report.output:
            tracebacks[END_OF_OUTPUT] = paths.in_output(report.output)
        return CellResult(
            cell,
            identity,
            verdict,
            record,
            result.log,
            files_of(found_in("out", result.files)),
            error=error,
            breakdown=conclusion.breakdown,
            absent=report.absent,
            tracebacks=tracebacks,
            coverage=coverage,
            durations=files_of(result.files).get(DURATIONS),
            messages=report.messages,
            recording=recording,
            edits=edits,
            edited_files=edited_files,
            own_files=frozenset(paths.checks_own_files("\n".join(report.tracebacks.values()))),
        )

    def _run(
        self, job: Job, gateway: CellGateway | None
    ) -> tuple[JobResult, Traffic | None, File | None]:
        """Run the job. Behind a gateway, also return its model requests and their recording."""
        if not gateway:
            return self.sandbox.run(job), None, None
        base_urls = {
            route_variable(name): f"http://127.0.0.1:{PORT}/{name}" for name in gateway.routes
        }
        with gateway.serving() as connect, Tunnel(connect) as tunnel:
            environment, options = job.environment | base_urls, job.options | tunnel.options
            job = replace(job, environment=environment, options=options, conversation=tunnel)
            result = self.sandbox.run(job)
        if gateway.error:
            result = replace(result, breakdown=CellError(ErrorKind.GATEWAY, gateway.error))
        return result, *gateway.finish()

    def _hints(self, task: Task, log: str) -> list[str]:
        """What the log of a cell that went wrong suggests to add to the plan."""
        plan, scratch = self.inputs.experiment.plan, self.sandbox.scratch
        installed = {wheel.name for wheel in task.image.spec.wheels}
        hints = [
            missing_programs(log, plan.programs, task.check.programs or ()),
            missing_repository(log, task.identity.check, bool(task.identity.git)),
            missing_server(log),
            *module_hints(log, plan, task.identity.snapshot, task.workdir, installed, scratch),
        ]
        return [hint for hint in hints if hint]

    def kept_bytecode(self, cell: Cell, task: Task, job: Job) -> KeptBytecode | None:
        """The bytecode for a job of this task, if any is kept."""
        if not self._bytecode_tools or task.identity.kind != "pytest":
            return None
        owner = [self.inputs.experiment.plan.name, *cell]
        return KeptBytecode(self._bytecode_tools, owner, job, task.snapshot)

    def host_paths(self, cell: Cell, task: Task) -> HostPaths:
        """The way from the task's files back to the user's."""
        origins = [(".", self.inputs.check_inputs[cell.check])]
        if path := self.inputs.experiment.plan.snapshots[cell.snapshot].path:
            origins.append((path, self.inputs.local_trees[cell.snapshot]))
        members = list(self.inputs.members_of(cell).items())
        return HostPaths(task.workdir, origins, members, task.snapshot.importable)

    def _require_pytest(self, cell: Cell) -> None:
        own = self._locks.source(cell.variant).distribution
        names = {package.name for package in self._locks.image(cell).packages()}
        names.update(self._locks.members(cell))
        plan = self.inputs.experiment.plan
        if own and not plan.origin(cell.snapshot).build_only:
            names.add(own.name)
        if plan.checks[cell.check].kind == "pytest" and "pytest" not in names:
            raise SamerunError(
                f"The check {cell.check!r} runs pytest, which the image does not have.",
                'Add "pytest" to the plan\'s `requirements`.',
            )


def _warnings(evidence: Evidence) -> list[str]:
    warnings = []
    if evidence.identity.routing and evidence.traffic:
        attributed = attribute(evidence.identity.routing, evidence.traffic)
        if attributed.attribution == "unknown":
            warnings.append(f"its attribution is unknown: {'; '.join(attributed.gaps)}")
    if names := short_list(ascii(path[:80]) for path in evidence.unnameable):
        warnings.append(f"not collected, for their names: {names}")
    return warnings


def _is_top(module: str, imports: dict[str, str]) -> bool:
    """Whether none of the module's parent packages is in `imports`.

    Testing for a dot would not do: a namespace package has no file, so it is not in `imports`.
    """
    parts = module.split(".")
    return not any(".".join(parts[:length]) in imports for length in range(1, len(parts)))


def _asserted(source: Source) -> list[str]:
    """Which of the snapshot's hashes the plan itself states, such as "archive" or "blob a.py"."""
    whole = ["commit" if source.commit else "archive"] if source.archive_asserted else []
    return whole + [f"blob {path}" for path, blob in source.blobs.items() if blob.asserted]
