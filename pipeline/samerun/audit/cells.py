"""Run the cells of an audit's plan. A cell has the last word over the search."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from samerun.audit.auditor import ReleaseProofs
from samerun.audit.proofs import Found, Proof, forget_proof, unknown
from samerun.core.formats.cells import Cell
from samerun.run.executor import CellExecutor
from samerun.run.result_store import ResultStore
from samerun.run.results import CellResult, Results
from samerun.store.cache import Cache
from samerun.store.progress import Progress
from samerun.store.threads import in_parallel
from samerun.version import exact_version

_OWNER = Path("samerun audit")  # no plan has this path, since it is not absolute
_LOG_BYTES = 500


def run_cells(
    executor: CellExecutor,
    shown: Mapping[str, tuple[str, Found]],
    cache: Cache,
    progress: Progress,
) -> Results:
    """Each cell's result. That of a cached proof is the earlier one, with its own time."""
    store, experiment = ResultStore(cache, _OWNER), executor.inputs.experiment
    cells = experiment.plan.cells(executor.images.platform)
    executor.images.build_all(experiment.locks.specs(cells))
    with progress.stage("Cells", len(cells)) as advance:

        def run(cell: Cell) -> CellResult:
            identity, (_, found) = executor.identity(cell), shown[cell.check]
            result = store.get(cell, identity.digest()) if found.is_cached else None
            if not (result and result.record.samerun == exact_version()):
                result = executor.execute(cell, identity)
                if result.status == "as-expected" and found.proof.audit.result != "unknown":
                    store.put(result)
            advance(1)
            return result

        results = in_parallel(run, cells, executor.cells_at_once, often_cached=True)
    return Results.of(experiment.plan, results, {})


def contradicted(
    releases: Sequence[ReleaseProofs],
    shown: Mapping[str, tuple[str, Found]],
    results: Results,
    cache: Cache,
) -> list[ReleaseProofs]:
    """The releases, with `unknown` for each file whose cell did not end as the search did."""
    replacements = {}
    for result in results.cells:
        if result.status != "as-expected":
            _, found = shown[result.cell.check]
            forget_proof(cache, found)
            audit, log = found.proof.audit, result.log.tail(_LOG_BYTES).decode(errors="replace")
            last_line = log.strip().rpartition("\n")[2]
            cause = "; ".join(filter(None, [result.record.error, last_line]))
            reason = f"the search found it {audit.result}, but its cell ended otherwise: {cause}"
            proof = unknown(audit.file, reason, audit.sha256)
            if audit.result == "differs":  # that was seen, and a failed cell must not hide it
                proof = Proof(audit=audit).with_notes([f"The bundle leaves it out: {reason}."])
            replacements[id(found)] = Found(proof)
    corrected = []
    for release in releases:
        wheels = [replacements.get(id(found), found) for found in release.wheels]
        sdist = replacements.get(id(release.sdist), release.sdist)
        corrected.append(replace(release, wheels=wheels, sdist=sdist))
    return corrected
