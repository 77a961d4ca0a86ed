"""What client and workers tell each other. No key and no address of a mirror is among it."""

import json
from dataclasses import dataclass
from pathlib import Path

from samerun.errors import SamerunError
from samerun.experiment import Experiment, Locks
from samerun.formats import layout
from samerun.formats.document import parse
from samerun.formats.locks import ImageLock, SnapshotLock
from samerun.formats.manifest import LocalSource
from samerun.formats.verdict import Cell, Identity, RunRecord, Verdict
from samerun.harness import Harness
from samerun.plan.parse import parse_plan
from samerun.run.materials import Materials
from samerun.run.result import CellResult
from samerun.runtime.protocol import RuntimeName
from samerun.tree import File, Spool, Tree, files_of, found_in, manifest_of, placed_in

ARCHIVES = "archives"


@dataclass(frozen=True)
class Order:
    run: str
    samerun: str
    runtime: RuntimeName | None
    materials: list[str]  # the hashes of a parcel's pieces
    cell: Cell
    identity: bytes


@dataclass(frozen=True)
class Lacking:
    worker: str
    pieces: list[str]


@dataclass(frozen=True)
class Executed:
    worker: str
    pieces: list[bytes | str]  # a small result itself, or else the hashes to fetch it by


def materials_tree(
    materials: Materials, cell_code: Harness, archives: list[File], scratch: Path
) -> Tree:
    """`archives` are those that no mirror has."""
    index = {
        "checks": list(materials.inputs),
        "versions": {
            name: each.version for name, each in materials.experiment.local_sources.items()
        },
    }
    documents = {
        "index.json": json.dumps(index).encode(),
        **{f"documents/{path}": content for path, content in materials.documents.items()},
        **{f"patches/{name}": patch for name, patch in materials.patches.items()},
    }
    with Spool(scratch) as spool:
        tree: Tree = {path: spool.add(content) for path, content in documents.items()}
    tree |= placed_in(layout.HARNESS, cell_code)
    tree |= placed_in(ARCHIVES, {archive.sha256: archive for archive in archives})
    for check, inputs in materials.inputs.items():
        tree |= placed_in(f"inputs/{check}", inputs)
    for snapshot, local in materials.local_trees.items():
        tree |= placed_in(f"local/{snapshot}", local)
    return tree


def read_materials(tree: Tree) -> Materials:
    index = json.loads(files_of(tree)["index.json"].read())
    documents = contents(tree, "documents")
    plan = parse_plan(documents[layout.PLAN], layout.PLAN)
    inputs = {check: found_in(f"inputs/{check}", tree) for check in index["checks"]}
    local_trees = {name: found_in(f"local/{name}", tree) for name in index["versions"]}
    experiment = Experiment(
        plan=plan,
        locks=Locks(
            parse(ImageLock, documents[layout.image_lock(plan.name)]),
            parse(SnapshotLock, documents[layout.snapshot_lock(plan.name)]),
        ),
        inputs={check: manifest_of(files) for check, files in inputs.items()},
        local_sources={
            name: LocalSource(tree=manifest_of(files), version=index["versions"][name])
            for name, files in local_trees.items()
        },
        harness=manifest_of(found_in(layout.HARNESS, tree)),
    )
    return Materials(
        experiment,
        documents,
        contents(tree, "patches"),
        inputs,
        local_trees,
        stale_lock=lambda why: SamerunError(f"The locks are stale: {why}.", "Run `samerun lock`."),
    )


def contents(tree: Tree, folder: str) -> dict[str, bytes]:
    return {path: file.read() for path, file in files_of(found_in(folder, tree)).items()}


def result_tree(result: CellResult, scratch: Path) -> Tree:
    with Spool(scratch) as spool:
        tree: Tree = {layout.RUN_RECORD: spool.add(result.record.encode()), layout.LOG: result.log}
        if result.verdict:
            tree[layout.VERDICT] = spool.add(result.verdict.encode())
    return tree | placed_in(layout.OUTPUTS, result.files)


def read_result(tree: Tree, cell: Cell, identity: Identity, worker: str) -> CellResult:
    files, outputs = files_of(tree), files_of(found_in(layout.OUTPUTS, tree))
    record = parse(RunRecord, files[layout.RUN_RECORD].read()).model_copy(update={"worker": worker})
    verdict = parse(Verdict, files[layout.VERDICT].read()) if record.verdict else None
    hashed = {path: f"sha256:{file.sha256}" for path, file in outputs.items()}
    if verdict and not (verdict.identity == identity and verdict.outputs.items() <= hashed.items()):
        raise SamerunError(f"The worker {worker} sent a damaged result for {cell}.", "Run again.")
    return CellResult(cell, identity, verdict, record, files[layout.LOG], outputs)
