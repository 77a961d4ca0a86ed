"""The messages between the client and the workers, and how inputs and results are encoded.

A tree travels in pieces that are known by their hashes, so a worker is sent none twice.
No message holds a key or the address of a mirror.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from samerun.core.formats import bundle_paths
from samerun.core.formats.cells import Cell
from samerun.core.formats.digests import as_digest
from samerun.core.formats.document import parse
from samerun.core.formats.locks import ImageLock, SnapshotLock
from samerun.core.formats.manifest import LocalSource
from samerun.core.formats.verdict import Identity, RunRecord, Verdict
from samerun.core.judge.evidence import CellError
from samerun.core.plan.experiment import Experiment
from samerun.core.plan.locks import Locks
from samerun.core.plan.parse import parse_plan
from samerun.errors import SamerunError
from samerun.harness import Harness
from samerun.project.inputs import RunInputs
from samerun.run.edits import Edit
from samerun.run.results import CellResult
from samerun.runtime.frames import file_frames, header, read_frame
from samerun.runtime.protocol import RuntimeName
from samerun.store.tree import (
    File,
    Link,
    Spool,
    Tree,
    files_of,
    found_in,
    manifest_of,
    placed_in,
    read_exactly,
)

_CHECKS = "checks.json"  # their names, since a check may have no inputs
_COVERAGE = "coverage.json"
_EDITED = "edited"
_COMPARES_WHEELS = "compares-wheels"
_KEEPS_EDITS = "keeps-edits"  # an empty file, present if the answer is yes
_DETAILS = "details.json"
_DETAILS_TYPE = TypeAdapter(tuple[dict[str, str], CellError | None, list[str], dict[str, Edit]])
ARCHIVES = "archives"


@dataclass(frozen=True)
class Order:
    """The client's request that a worker execute one cell."""

    run: str  # a random id of the client's run
    samerun: str  # the client's version, which the worker must have too
    runtime: RuntimeName | None
    inputs: list[str]  # the hashes of the pieces that hold the run's inputs
    cell: Cell
    identity: bytes


@dataclass(frozen=True)
class Lacking:
    """A worker's reply that it needs these pieces of the inputs before it can execute the cell."""

    worker: str
    pieces: list[str]


@dataclass(frozen=True)
class Executed:
    """A worker's reply that it has executed the cell."""

    worker: str
    pieces: list[bytes | str]  # the result's pieces if it is small, or else their hashes to fetch


def inputs_tree(inputs: RunInputs, archives: list[File], scratch: Path) -> Tree:
    """Lay a run's inputs out as one tree. `archives` are those that workers cannot download."""
    documents = {_CHECKS: json.dumps(list(inputs.check_inputs)).encode()}
    documents |= {f"documents/{path}": content for path, content in inputs.documents.items()}
    documents |= {f"patches/{name}": patch for name, patch in inputs.patches.items()}
    documents |= {f"from-sdist/{name}": b"" for name in inputs.from_sdist}
    if inputs.compares_wheels:
        documents[_COMPARES_WHEELS] = b""
    if inputs.keeps_edits:
        documents[_KEEPS_EDITS] = b""
    for name, source in inputs.experiment.local_sources.items():
        documents[f"sources/{name}"] = source.encode()
    for (snapshot, name), source in inputs.experiment.member_sources.items():
        documents[f"member-sources/{snapshot}/{name}"] = source.encode()
    with Spool(scratch) as spool:
        tree: Tree = {path: spool.add(content) for path, content in documents.items()}
    for key, files in inputs.member_trees.items():
        tree |= placed_in(bundle_paths.member_folder(*key), files)
    tree |= placed_in(bundle_paths.HARNESS, inputs.harness.files)
    tree |= placed_in(ARCHIVES, {archive.sha256: archive for archive in archives})
    tree |= placed_in("downloads", inputs.downloads)
    for check, files in inputs.check_inputs.items():
        tree |= placed_in(f"inputs/{check}", files)
    for snapshot, local in inputs.local_trees.items():
        tree |= placed_in(f"local/{snapshot}", local)
    return tree


def read_inputs(tree: Tree, harness: Harness) -> RunInputs:
    """Rebuild a run's inputs on a worker, from the tree that `inputs_tree` made."""
    checks = json.loads(files_of(tree)[_CHECKS].read())
    documents = contents(tree, "documents")
    plan = parse_plan(documents[bundle_paths.PLAN], bundle_paths.PLAN)
    inputs = {check: found_in(f"inputs/{check}", tree) for check in checks}
    sources = {name: parse(LocalSource, data) for name, data in contents(tree, "sources").items()}
    local_trees = {name: found_in(f"local/{name}", tree) for name in sources}
    members = {}
    for path, data in contents(tree, "member-sources").items():
        snapshot, name = path.split("/")
        members[snapshot, name] = parse(LocalSource, data)
    experiment = Experiment(
        plan=plan,
        locks=Locks(
            parse(ImageLock, documents[bundle_paths.image_lock(plan.name)]),
            parse(SnapshotLock, documents[bundle_paths.snapshot_lock(plan.name)]),
        ),
        inputs={check: manifest_of(files) for check, files in inputs.items()},
        local_sources=sources,
        harness=harness.manifest,
        rules=harness.rules,
        member_sources=members,
    )
    return RunInputs(
        experiment,
        documents,
        contents(tree, "patches"),
        inputs,
        local_trees,
        files_of(found_in("downloads", tree)),
        harness,
        stale_lock=lambda why: SamerunError(f"The locks are stale: {why}.", "Run `samerun lock`."),
        member_trees={key: found_in(bundle_paths.member_folder(*key), tree) for key in members},
        from_sdist=list(contents(tree, "from-sdist")),
        compares_wheels=_COMPARES_WHEELS in tree,
        keeps_edits=_KEEPS_EDITS in tree,
    )


def contents(tree: Tree, folder: str) -> dict[str, bytes]:
    """Return the bytes of each file below `folder`, by its path relative to that folder."""
    return {path: file.read() for path, file in files_of(found_in(folder, tree)).items()}


def result_tree(result: CellResult, scratch: Path) -> Tree:
    """Lay a cell's result out as one tree, to send it to the client."""
    details = dict(result.tracebacks), result.error, list(result.absent), dict(result.edits)
    with Spool(scratch) as spool:
        tree: Tree = {
            bundle_paths.RUN_RECORD: spool.add(result.record.encode()),
            bundle_paths.LOG: result.log,
            _DETAILS: spool.add(json.dumps(_DETAILS_TYPE.dump_python(details)).encode()),
        }
        if result.coverage:
            tree[_COVERAGE] = result.coverage
        if result.verdict:
            tree[bundle_paths.VERDICT] = spool.add(result.verdict.encode())
    for number, path in enumerate(result.edits):
        if file := result.edited_files.get(path):
            tree[f"{_EDITED}/{number}"] = file
    return tree | placed_in(bundle_paths.OUTPUTS, result.files)


def read_result(tree: Tree, cell: Cell, identity: Identity, worker: str) -> CellResult:
    """Rebuild a result from `result_tree`, and check its verdict's identity and output hashes."""
    files, outputs = files_of(tree), files_of(found_in(bundle_paths.OUTPUTS, tree))
    record = parse(RunRecord, files[bundle_paths.RUN_RECORD].read()).model_copy(
        update={"worker": worker}
    )
    verdict = parse(Verdict, files[bundle_paths.VERDICT].read()) if record.verdict else None
    hashed = {path: as_digest(file.sha256) for path, file in outputs.items()}
    if verdict and not (verdict.identity == identity and verdict.outputs.items() <= hashed.items()):
        raise SamerunError(f"The worker {worker} sent a damaged result for {cell}.", "Run again.")
    details = _DETAILS_TYPE.validate_python(json.loads(files[_DETAILS].read()))
    tracebacks, error, absent, edits = details
    edited_files = {}
    for number, path in enumerate(edits):
        if file := files.get(f"{_EDITED}/{number}"):
            edited_files[path] = file
    return CellResult(
        cell,
        identity,
        verdict,
        record,
        files[bundle_paths.LOG],
        outputs,
        tracebacks=tracebacks,
        error=error,
        absent=absent,
        coverage=files.get(_COVERAGE),
        edits=edits,
        edited_files=edited_files,
    )


def pack(tree: Tree, scratch: Path) -> list[File]:
    """Serialise `tree` into pieces, most of them between one and two MiB."""
    with Spool(scratch) as spool:
        pieces = [spool.add(piece) for piece in file_frames(tree)]
        return [*pieces, spool.add(header(kind="end"))]


def unpack(pieces: Iterable[bytes], scratch: Path) -> Tree:
    """Rebuild a tree from the pieces that `pack` made, which must be given in order."""
    with Spool(scratch) as spool:
        whole = spool.add(pieces)
    tree: Tree = {}
    with open(whole.holder, "rb") as stream, Spool(scratch) as spool:
        while (frame := read_frame(stream)).path:
            content = read_exactly(stream, frame.size)
            tree[frame.path] = (
                Link(frame.target) if frame.target else spool.add(content, frame.executable)
            )
    whole.holder.unlink()
    return tree
