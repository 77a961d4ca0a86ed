"""Execute one cell."""

import time
from collections.abc import Callable
from datetime import UTC, datetime

from samerun import __version__, harness
from samerun.attribution import Attributed, attribute
from samerun.formats.document import Malformed
from samerun.formats.locks import Source
from samerun.formats.routes import Attribution, Traffic
from samerun.formats.verdict import Cell, Identity, RunRecord, Verdict
from samerun.image.oci import Image
from samerun.judge import MAX_SEARCH_SECONDS, judge_cell, search_messages
from samerun.run.outputs import declared_outputs
from samerun.run.reports import PYTEST_REPORT, Report, read_report
from samerun.run.result import CellResult
from samerun.run.subjects import VENV, Subject
from samerun.run.workdir import Workdir
from samerun.runtime.sandbox import Job, JobResult
from samerun.text import some
from samerun.tree import files_of, found_in, placed_in
from samerun.workbench import Workbench

RoutedRun = Callable[[Job], tuple[JobResult, Traffic]]


def cell_job(
    bench: Workbench, identity: Identity, image: Image, subject: Subject, workdir: Workdir
) -> Job:
    files = subject.installed | placed_in("src", workdir.tree)
    command = identity.arguments
    if identity.kind == "pytest":
        files[f"{subject.site_packages}/{harness.PLUGIN}"] = bench.harness[harness.PLUGIN]
        command = [
            *(f"/{VENV}/bin/python", "-m", "pytest", "-p", harness.PLUGIN.removesuffix(".py")),
            *("--rootdir=/src", f"--samerun-report=/{PYTEST_REPORT}"),
            f"--samerun-modules={','.join(workdir.modules)}",
            *identity.arguments,
        ]
    return Job(
        image, files, command, identity.environment, identity.limits, collect=("/out", "/run")
    )


def execute(
    bench: Workbench,
    cell: Cell,
    identity: Identity,
    job: Job,
    source: Source,
    subject: Subject,
    workdir: Workdir,
    routed: RoutedRun | None = None,
) -> CellResult:
    started, clock = datetime.now(UTC), time.monotonic()
    result, traffic = routed(job) if routed else (bench.sandbox.run(job), None)
    seconds = time.monotonic() - clock
    report = read_report(identity.kind, result)
    attributed = attribute(identity.routing, traffic) if identity.routing and traffic else None
    verdict = _conclude(
        identity, result, report, workdir, attributed.attribution if attributed else None
    )
    record = RunRecord(
        identity=identity.digest(),
        verdict=verdict.digest() if isinstance(verdict, Verdict) else None,
        error=verdict if isinstance(verdict, str) else None,
        started=started.isoformat(timespec="seconds").replace("+00:00", "Z"),
        seconds=round(seconds, 3),
        runtime=bench.sandbox.runtime().description,
        kernel=bench.sandbox.runtime().kernel,
        samerun=__version__,
        exit_status=result.status,
        messages={test: "\n\n".join(said) for test, said in report.messages.items()},
        warnings=_warnings(attributed, result),
        traffic=traffic,
        asserted=_asserted(source),
        wheel=subject.wheel[0] if subject.wheel else None,
        wheel_sha256=subject.wheel[1].sha256 if subject.wheel else None,
        snapshot_folders=workdir.folders,
        imports={
            module: file
            for module, file in report.imports.items()
            if _is_top(module, report.imports)
        },
    )
    files = files_of(found_in("out", result.files))
    return CellResult(
        cell, identity, verdict if isinstance(verdict, Verdict) else None, record, result.log, files
    )


def _conclude(
    identity: Identity,
    result: JobResult,
    report: Report,
    workdir: Workdir,
    attribution: Attribution | None,
) -> Verdict | str:
    """The verdict, or why there is none."""
    if report.error:
        return report.error
    for module, file in report.imports.items():
        if workdir.impostor(module, file):
            return f"{module} was imported from {file}, which is not the snapshot's"
    try:
        matches = search_messages(report.tests, report.messages, identity.expectations)
    except TimeoutError:
        return f"a `match` took more than {MAX_SEARCH_SECONDS} s on one message; simplify it"
    judgement = judge_cell(identity, report.tests, matches, attribution)
    if judgement.error:
        return judgement.error
    try:
        outputs = declared_outputs(identity.outputs, result)
    except Malformed as error:
        return str(error)
    return Verdict(
        identity=identity,
        status="unexpected" if judgement.status == "unexpected" else "as-expected",
        tests=report.tests,
        matches=matches,
        outputs=outputs,
        attribution=attribution,
    )


def _warnings(attributed: Attributed | None, result: JobResult) -> list[str]:
    warnings = []
    if attributed and attributed.attribution == "unknown":
        warnings.append(f"its attribution is unknown: {'; '.join(attributed.gaps)}")
    if names := some(ascii(path[:80]) for path in result.unnameable):
        warnings.append(f"not collected, for their names: {names}")
    return warnings


def _is_top(module: str, imports: dict[str, str]) -> bool:
    """Not simply a name without a dot: a namespace package has no file."""
    parts = module.split(".")
    return not any(".".join(parts[:length]) in imports for length in range(1, len(parts)))


def _asserted(source: Source) -> list[str]:
    whole = ["commit" if source.commit else "archive"] if source.archive_asserted else []
    return whole + [f"blob {path}" for path, blob in source.blobs.items() if blob.asserted]
