"""Execute one cell in its container, and turn its output into a verdict and a run record."""

import json
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from string import Template
from typing import NamedTuple

from samerun import __version__
from samerun.build.images import ImageBuilder
from samerun.build.snapshots import SnapshotInstaller
from samerun.build.tools import BuildTools
from samerun.core.formats.cells import Cell, variants_of
from samerun.core.formats.locks import Source
from samerun.core.formats.routes import Traffic
from samerun.core.formats.verdict import Identity, RunRecord
from samerun.core.rules.attribution import Attributed, attribute
from samerun.core.rules.missing import missing_programs
from samerun.core.rules.modules import missing_modules
from samerun.core.rules.summary import describe_unused
from samerun.core.text import some
from samerun.errors import SamerunError
from samerun.harness import OBSERVER
from samerun.project.inputs import RunInputs
from samerun.run.conclusion import conclude
from samerun.run.coverage_data import COVERAGE_REPORT, project_coverage
from samerun.run.following import Follower
from samerun.run.host_paths import HostPaths
from samerun.run.kept_bytecode import KeptBytecode
from samerun.run.observations import Observer
from samerun.run.reports import PYTEST_REPORT, declares_failure
from samerun.run.results import CellResult
from samerun.run.workdir import Workdir, make_workdir
from samerun.runtime.sandbox import SEARCHED_LOG_BYTES, Job, JobResult, Sandbox
from samerun.store.progress import Progress
from samerun.store.threads import in_parallel
from samerun.store.tree import File, Spool, files_of, found_in, placed_in

_PYTEST_CACHE = "run/pytest-cache"


class Routed(NamedTuple):
    """A job's result, with the model requests that it made and any recording of them."""

    result: JobResult
    traffic: Traffic | None = None
    recording: File | None = None


RoutedRun = Callable[[Job], Routed]  # runs a job in place of the sandbox


class CellExecutor:
    """The executor that runs cells on this machine. It reads `RunInputs`, never the project.

    With `bytecode_tools`, it keeps bytecode between the executions of a pytest cell.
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
        self._bytecode_tools = bytecode_tools
        self._locks = inputs.experiment.locks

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
            self.sandbox.expect(self.images.build(self._locks.image(cell)), limits)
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
        builder = self._locks.builder(cell.variant)
        return self.inputs.experiment.identity(
            cell,
            self.images.build(self._locks.image(cell)).digest,
            self.images.build(builder).digest if builder else None,
        )

    def workdir(self, cell: Cell) -> Workdir:
        """The cell's /src folder: the snapshot's source and the check's inputs."""
        snapshot = self.snapshots.install(cell)
        paths = self.inputs.experiment.plan.downloads_of(cell.check)
        downloads = {path: self.inputs.downloads[path] for path in paths}
        return make_workdir(cell, snapshot, self.inputs.check_inputs[cell.check] | downloads)

    def job(self, cell: Cell, identity: Identity, workdir: Workdir) -> Job:
        """The cell as a job for the sandbox. The harness decides how pytest is started."""
        snapshot, harness = self.snapshots.install(cell), self.inputs.harness
        files = snapshot.environment | placed_in("src", workdir.tree)
        observer = self._observer(cell, workdir)
        if line := observer and observer.start_line():
            with Spool(self.sandbox.scratch) as spool:
                added = {OBSERVER: harness.files[OBSERVER], "samerun.pth": spool.add(line)}
            files |= placed_in(snapshot.site_packages, added)
        command = identity.arguments
        if identity.kind == "pytest":
            plugins = {name: harness.files[name] for name in harness.interface.pytest_files}
            files |= placed_in(snapshot.site_packages, plugins)
            values = {
                "report": f"/{PYTEST_REPORT}",
                "modules": ",".join(workdir.modules),
                "declared": "1" if declares_failure(identity) else "",
            }
            start = (Template(word) for word in harness.interface.pytest_command)
            own = self.inputs.experiment.plan.checks[cell.check].pytest or []
            more = [f"--samerun-given={len(command) - len(own)}"] * bool(identity.partial)
            if identity.last_failed:
                more += ["-o", f"cache_dir=/{_PYTEST_CACHE}"]
                listed = json.dumps(dict.fromkeys(identity.last_failed, True)).encode()
                with Spool(self.sandbox.scratch) as spool:
                    files[f"{_PYTEST_CACHE}/v/cache/lastfailed"] = spool.add(listed)
            command = [*(word.safe_substitute(values) for word in start), *more, *command]
        image = self.images.build(self._locks.image(cell))
        options = {"watch": True, "fixed": [*self.inputs.experiment.plan.checks[cell.check].env]}
        options |= {"before": identity.before} if identity.before else {}
        return Job(
            image, files, command, identity.environment, identity.limits, ("/out", "/run"), options
        )

    def _observer(self, cell: Cell, workdir: Workdir) -> Observer | None:
        if self.inputs.experiment.rules == 1:
            return None
        is_old = self._locks.image(cell).is_old
        return Observer(self.snapshots.install(cell), workdir, image_lacks_tables=is_old)

    def execute(
        self,
        cell: Cell,
        identity: Identity,
        routed: RoutedRun | None = None,
        follower: Follower | None = None,
    ) -> CellResult:
        """Run the cell and judge it. A cell with model routes needs `routed`."""
        workdir = self.workdir(cell)
        job = self.job(cell, identity, workdir)
        kept = self._kept_bytecode(cell, job) if identity.kind == "pytest" else None
        job = kept.lend() if kept else job
        job = follower.attach(job, identity) if follower else job
        started, clock = datetime.now(UTC), time.monotonic()
        result, traffic, recording = routed(job) if routed else Routed(self.sandbox.run(job))
        seconds = time.monotonic() - clock
        if kept:
            kept.note(result)

        attributed = attribute(identity.routing, traffic) if identity.routing and traffic else None
        attribution = attributed.attribution if attributed else None
        concluded = conclude(identity, result, workdir, self._observer(cell, workdir), attribution)
        verdict, report = concluded.verdict, concluded.report
        snapshot = self.snapshots.install(cell)
        wheel, imports = snapshot.wheel, report.imports
        warnings = [*snapshot.warnings, *concluded.warnings, *_warnings(attributed, result)]
        paths, measured = self._host_paths(cell, workdir), result.files.get(COVERAGE_REPORT)
        coverage, doubts = project_coverage(measured, paths, self.sandbox.scratch)
        warnings += doubts
        if not verdict or verdict.status != "as-expected":
            said = f"{concluded.error}\n{result.log_tail(SEARCHED_LOG_BYTES)}"
            plan = self.inputs.experiment.plan
            own = plan.checks[cell.check].programs or ()
            warnings += filter(None, [missing_programs(said, plan.programs, own)])
            installed = {each.name for each in self._locks.image(cell).wheels}
            advice = missing_modules(said, plan.requirements, workdir.names(), installed)
            warnings += filter(None, [advice])
        if traffic and traffic.replayed and traffic.replayed.unused:
            warnings.append(describe_unused(traffic.replayed))
        record = RunRecord(
            format=2 if traffic and traffic.needs_format_2 else 1,
            identity=identity.digest(),
            verdict=verdict.digest() if verdict else None,
            error=concluded.error,
            started=started.isoformat(timespec="seconds").replace("+00:00", "Z"),
            seconds=round(seconds, 3),
            runtime=result.runtime,
            kernel=result.kernel,
            samerun=__version__,
            exit_status=result.status,
            messages={test: "\n\n".join(said) for test, said in report.messages.items()},
            warnings=warnings,
            traffic=traffic,
            asserted=_asserted(self._locks.source(cell.variant)),
            wheel=wheel[0] if wheel else None,
            wheel_sha256=wheel[1].sha256 if wheel else None,
            snapshot_folders=workdir.folders,
            imports={name: file for name, file in imports.items() if _is_top(name, imports)},
        )
        files = files_of(found_in("out", result.files))
        tracebacks = {test: paths.in_traceback(text) for test, text in report.tracebacks.items()}
        return CellResult(
            cell,
            identity,
            verdict,
            record,
            result.log,
            files,
            tracebacks=tracebacks,
            coverage=coverage,
            messages=report.messages,
            recording=recording,
        )

    def _kept_bytecode(self, cell: Cell, job: Job) -> KeptBytecode | None:
        owner, tools = [self.inputs.experiment.plan.name, *cell], self._bytecode_tools
        return KeptBytecode(tools, owner, job, self.snapshots.install(cell)) if tools else None

    def _host_paths(self, cell: Cell, workdir: Workdir) -> HostPaths:
        origins = [(".", self.inputs.check_inputs[cell.check])]
        if path := self.inputs.experiment.plan.snapshots[cell.snapshot].path:
            origins.append((path, self.inputs.local_trees[cell.snapshot]))
        return HostPaths(workdir, origins)

    def _require_pytest(self, cell: Cell) -> None:
        own = self._locks.source(cell.variant).distribution
        names = {package.name for package in self._locks.image(cell).packages()}
        has_pytest = "pytest" in names or (own and own.name == "pytest")
        if self.inputs.experiment.plan.checks[cell.check].kind == "pytest" and not has_pytest:
            raise SamerunError(
                f"The check {cell.check!r} runs pytest, which the image does not have.",
                'Add "pytest" to the plan\'s `requirements`, and run `samerun lock`.',
            )


def _warnings(attributed: Attributed | None, result: JobResult) -> list[str]:
    warnings = []
    if attributed and attributed.attribution == "unknown":
        warnings.append(f"its attribution is unknown: {'; '.join(attributed.gaps)}")
    if names := some(ascii(path[:80]) for path in result.unnameable):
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
