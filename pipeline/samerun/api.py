"""The commands as functions. They print nothing, and raise SamerunError when they cannot work."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from samerun.atomic import replacing
from samerun.destinations import check_bundle_destination, check_junit_destination
from samerun.errors import Exit, SamerunError
from samerun.formats import layout, sealing
from samerun.formats.verdict import Cell
from samerun.image.build import ImageBuilder
from samerun.image.oci import archive_chunks
from samerun.project import RESULTS_FOLDER, LockFiles, Project
from samerun.run.access import Consent, bind_given, bind_planned
from samerun.run.history import History, ReusePolicy
from samerun.run.materials import gather
from samerun.run.matrix import Matrix
from samerun.run.results import Results
from samerun.run.selection import Selection
from samerun.run.shelf import Shelf
from samerun.run.store import ResultStore
from samerun.run.watch import Watch
from samerun.runtime.choose import host_platform
from samerun.snapshot import HashCheck
from samerun.workbench import Options, Workbench, open_workbench

if TYPE_CHECKING:
    from samerun.attest.signatures import SigningKey

__all__ = [
    "Consent",
    "Options",
    "Results",
    "ReusePolicy",
    "Selection",
    "build",
    "lock",
    "release",
    "rerun",
    "run",
    "shell",
    "verify_sources",
]

DEFAULT_PLAN = Path(layout.PLAN)
_DEFAULTS = Options()
_EVERYTHING = Selection()
_WHEN_EXACT = ReusePolicy()
_NEVER = ReusePolicy(fresh=True)
_ONLY_APPROVED = Consent()


@dataclass(frozen=True)
class BuiltImage:
    python: str
    platform: str
    digest: str
    snapshots: list[str]
    archive: Path | None


@dataclass(frozen=True)
class SourceReport:
    snapshot: str
    targets: list[str]
    checks: list[HashCheck]  # none for a `path` snapshot, which no lock pins


def lock(
    plan: Path = DEFAULT_PLAN, *, update: bool = False, options: Options = _DEFAULTS
) -> list[Path]:
    """Write the plan's locks, and return their paths."""
    project = Project(plan)
    earlier = None if update else project.read_locks()
    with open_workbench(options) as bench:
        return [project.folder / path for path in _solve(bench, project, earlier).contents]


def build(
    plan: Path = DEFAULT_PLAN, *, output: Path | None = None, options: Options = _DEFAULTS
) -> list[BuiltImage]:
    """Build the images that cells run in. With `output`, write each there as an OCI archive."""
    project = Project(plan)
    _EVERYTHING.cells(project.plan, platform := host_platform())
    with open_workbench(options) as bench:
        locks = _locks(bench, project).locks
        if why := locks.stale(project.plan):
            raise project.stale_lock(why)
        wanted = [
            each
            for each in locks.images.images
            if (each.purpose, each.spec.platform) == ("run", platform)
        ]
        built = []
        for locked, image in zip(
            wanted, ImageBuilder(bench).build_all([each.spec for each in wanted]), strict=True
        ):
            spec, archive = image.spec, None
            if output:
                archive = output / f"{Path(layout.image_folder(spec)).name}.tar"
                with replacing(archive) as stream:
                    stream.writelines(archive_chunks(image))
                project.written.add([archive])
            built.append(
                BuiltImage(spec.python, spec.platform, image.digest, locked.snapshots, archive)
            )
        return built


def verify_sources(
    plan: Path = DEFAULT_PLAN, *, options: Options = _DEFAULTS
) -> list[SourceReport]:
    """Hash every snapshot afresh, and report each locked hash beside the observed one."""
    project = Project(plan)
    with open_workbench(options, rehash=True) as bench:
        lock_files = _locks(bench, project)
        cells = [
            Cell(next(iter(project.plan.checks)), name, python, platform)
            for name in project.plan.snapshots
            for platform in project.plan.platforms
            for python in project.plan.python
        ]
        subjects = Matrix(bench, gather(bench, project, lock_files, cells)).subjects
        reports = []
        for cell in cells:
            source = lock_files.locks.source(cell.snapshot, cell.target)
            if cell.target == source.targets[0]:
                archives = [source.archive] if source.archive else []
                whole = [
                    HashCheck(
                        each.file,
                        each.sha256,
                        bench.archive(each).sha256,
                        bool(source.archive_asserted),
                    )
                    for each in archives
                ]
                reports.append(
                    SourceReport(cell.snapshot, source.targets, whole + subjects.checks(cell)[1])
                )
        return reports


def run(
    plan: Path = DEFAULT_PLAN,
    *,
    selection: Selection = _EVERYTHING,
    reuse: ReusePolicy = _WHEN_EXACT,
    consent: Consent = _ONLY_APPROVED,
    junit: Path | None = None,
    options: Options = _DEFAULTS,
) -> Results:
    """Execute the cells for which no earlier result counts."""
    watch = Watch(partial(Project, plan, written=[junit] if junit else []))
    project = watch.project
    cells = selection.cells(project.plan, host_platform())
    with open_workbench(options) as bench:
        matrix = Matrix(bench, gather(bench, project, _locks(bench, project), cells))
        return _run_project(matrix, watch, cells, selection, reuse, consent, junit)


def shell(
    plan: Path = DEFAULT_PLAN, *, selection: Selection = _EVERYTHING, options: Options = _DEFAULTS
) -> int:
    """Open bash in the first cell that `selection` fits, and return its exit status."""
    from samerun.run.shell import open_shell

    project = Project(plan)
    cell = selection.cells(project.plan, host_platform())[0]
    with open_workbench(options) as bench:
        return open_shell(
            Matrix(bench, gather(bench, project, _locks(bench, project), [cell])), cell
        )


def release(
    plan: Path = DEFAULT_PLAN,
    *,
    key: Path | None = None,
    output: Path | None = None,
    full: bool = False,
    consent: Consent = _ONLY_APPROVED,
    junit: Path | None = None,
    options: Options = _DEFAULTS,
) -> Results:
    """Execute every cell and sign the results. With a cell in error there is no bundle."""
    from samerun.attest.keys import load_signing_key
    from samerun.bundle.publishable import refuse_unpublishable
    from samerun.bundle.secrets import refuse_passwords

    written = [output, output and output.parent / sealing.SUMS, junit]
    watch = Watch(partial(Project, plan, written=[path for path in written if path]))
    project = watch.project
    output = output or project.default_bundle
    cells = _EVERYTHING.cells(project.plan, host_platform())
    check_bundle_destination(output)
    refuse_passwords(project.plan, project.plan_bytes)
    signing_key = load_signing_key(key)
    with open_workbench(options, rehash=True) as bench:
        matrix = Matrix(bench, gather(bench, project, _locks(bench, project), cells))
        refuse_unpublishable(project, matrix.materials, bench.scratch)
        results = _run_project(matrix, watch, cells, _EVERYTHING, _NEVER, consent, junit)
        if results.exit_status == Exit.FAILED:
            return results
        results = _seal(matrix, results, signing_key, output, full, rerun_of=None)
        project.written.add([output, output.parent / sealing.SUMS])
        return results


def rerun(
    bundle: Path,
    trust: Sequence[Path],
    *,
    key: Path | None = None,
    output: Path | None = None,
    repositories: Mapping[str, str] | None = None,
    routes: Mapping[str, str] | None = None,
    route_keys: Mapping[str, str] | None = None,
    options: Options = _DEFAULTS,
) -> Results:
    """Verify a bundle, execute its cells from its own contents, and sign what happened.

    `routes` gives each model route its URL, and `route_keys` the variable that holds its key.
    """
    from samerun.attest.keys import load_signing_key, load_trusted_keys
    from samerun.bundle.cautions import cautions, large_limits
    from samerun.bundle.reader import open_bundle
    from samerun.bundle.unpack import harness_of, materials_of
    from samerun.trust.verify import verify

    trusted = load_trusted_keys(trust)
    with open_bundle(bundle) as opened:
        original = verify(opened, trusted)
        plan = original.experiment.plan
        if original.platform != host_platform():
            raise SamerunError(
                f"{bundle} was run on {original.platform}.", "Rerun it on such a machine."
            )
        cells = list(original.cells)
        bindings = bind_given(plan, routes or {}, route_keys or {}, cells)
        for caution in [*cautions(original), *large_limits(plan)]:
            options.progress.note(caution)
        signing_key = load_signing_key(key)
        output = output or Path(
            "dist", f"{plan.name}-rerun-{signing_key.public.fingerprint[:16]}.zip"
        )
        if output.exists() and output.samefile(bundle):
            raise SamerunError(
                f"{output} is the bundle that is being rerun.", "Choose another --output."
            )
        check_bundle_destination(output)
        shelf = Shelf(output.parent / RESULTS_FOLDER / output.stem)
        with open_workbench(options, rehash=True, cell_code=harness_of(original)) as bench:
            matrix = Matrix(bench, materials_of(bench, original, repositories or {}))
            history = History(ResultStore(bench.cache, output), matrix.materials, None, _NEVER)
            executed = matrix.run(cells, _EVERYTHING, history, lambda _: bindings, shelf)
            results = Results.of(plan, executed, shelf)
            return _seal(matrix, results, signing_key, output, False, original.sums_digest)


def _run_project(
    matrix: Matrix,
    watch: Watch,
    cells: Sequence[Cell],
    selection: Selection,
    reuse: ReusePolicy,
    consent: Consent,
    junit: Path | None,
) -> Results:
    project = watch.project
    if junit:
        check_junit_destination(junit)
    store, shelf = ResultStore(matrix.bench.cache, project.plan_file), Shelf(project.results)
    history = History(store, matrix.materials, watch, reuse)
    bind = partial(bind_planned, project.plan, project.plan_file, consent)
    results = matrix.run(cells, selection, history, bind, shelf)
    if junit:
        from samerun.run.junit import write_junit

        write_junit(results, junit)
        project.written.add([junit])
    return Results.of(project.plan, results, shelf)


def _seal(
    matrix: Matrix,
    results: Results,
    key: "SigningKey",
    output: Path,
    full: bool,
    rerun_of: str | None,
) -> Results:
    from samerun.bundle.payload import collect_payload
    from samerun.bundle.seal import seal

    with matrix.bench.progress.stage("Signing", 1) as advance:
        payload = collect_payload(matrix, results.cells, full)
        seal(payload, key, output, platform=matrix.bench.platform, rerun_of=rerun_of)
        advance(1)
    return replace(results, bundle=output, signer=key.public, public_key=key.public_path)


def _locks(bench: Workbench, project: Project) -> LockFiles:
    return project.read_locks() or _solve(bench, project, None)


def _solve(bench: Workbench, project: Project, earlier: LockFiles | None) -> LockFiles:
    from samerun.lock.locker import lock_plan

    return project.write_locks(lock_plan(bench, project, earlier.locks if earlier else None))
