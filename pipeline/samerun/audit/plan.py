"""Write the plan whose cells repeat an audit's rebuilds and comparisons, and its locks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files as package_files
from pathlib import Path

from samerun.audit.auditor import ReleaseProofs
from samerun.audit.comparison.outcome import BEST_FIRST, GOOD
from samerun.audit.proofs import Found, Proof
from samerun.build.snapshots import DIST_FOLDER, SOURCE_FOLDER
from samerun.core.formats.cells import by_age
from samerun.core.formats.document import Platform
from samerun.core.formats.locks import LockedImage
from samerun.core.judge.expectations import COMMAND_TEST
from samerun.core.plan.locks import Locks
from samerun.core.text import counted, numbered, short_list
from samerun.lock.locker import joined_locks
from samerun.project.derived_plans import Table, table_of
from samerun.project.files import ProjectFiles
from samerun.store.tree import Spool, Tree

_COMPARER = "comparer"
_COMPARER_PACKAGE = "audit/comparison"
_COMPARER_IMPORTS = ("errors.py", "verify/strictzip.py")
_RESULT = "result.txt"
_MOST_SPELLED_OUT = 3  # files in a claim


@dataclass(frozen=True)
class AuditPlan:
    """The plan for some releases. Each file that was compared has a snapshot and a check."""

    releases: Sequence[ReleaseProofs]
    platform: Platform

    @property
    def name(self) -> str:
        if len(self.releases) > 1:
            return "audit"
        return f"audit-{self.releases[0].pin.replace('==', '-')}"[:150]

    @cached_property
    def shown(self) -> dict[str, tuple[str, Found]]:
        """By the name of its snapshot and check: each file's release and proof."""
        shown: dict[str, tuple[str, Found]] = {}
        for release in self.releases:
            for found in release.files:
                if found.proof.locked:
                    stem = release.pin.replace("==", "-")[:150]
                    names = numbered(f"{stem}-sdist" if found is release.sdist else stem)
                    shown[next(name for name in names if name not in shown)] = release.pin, found
        return shown

    def document(self) -> Table:
        snapshots, downloads, checks = {}, {}, {}
        for name, (pin, found) in self.shown.items():
            proof = found.proof
            assert proof.locked
            file, sha256 = proof.ambiguous or (proof.audit.file, proof.audit.sha256)
            path = f"published/{name}/{file}"
            snapshots[name] = table_of(proof.locked.table)
            downloads[path] = {"pypi": pin, "sha256": sha256}
            checks[name] = _check(name, path, proof)
        pythons = {table["python"][0] for table in snapshots.values()}
        return {
            "name": self.name,
            "claim": self._claim(),
            "python": sorted(pythons, key=by_age),
            "platforms": self.platform,
            "snapshots": snapshots,
            "downloads": downloads,
            "checks": checks,
        }

    def locks(self, files: ProjectFiles) -> Locks:
        """The locks for the plan in `files`, from those that each snapshot was built with."""
        sources, images = {}, []
        for name, (_, found) in self.shown.items():
            locked = found.proof.locked
            assert locked
            sources[name] = [locked.source]
            images.append(LockedImage(purpose="run", snapshots=[name], spec=locked.image))
            if locked.builder:
                images.append(LockedImage(purpose="build", snapshots=[name], spec=locked.builder))
        return joined_locks(files, sources, images)

    def _claim(self) -> str:
        """What the cells show, and what they do not."""
        proofs = [found.proof for _, found in self.shown.values()]
        proofs.sort(key=lambda proof: -BEST_FIRST.index(proof.audit.result))
        sentences = [_sentence(proof) for proof in proofs[:_MOST_SPELLED_OUT]]
        if len(proofs) > _MOST_SPELLED_OUT:
            totals = counted(proof.audit.result for proof in proofs)
            sentences = [f"{len(proofs)} published files were held against their source: {totals}."]
            for result in ("differs", "unknown"):
                if files := [proof.audit.file for proof in proofs if proof.audit.result == result]:
                    sentences.append(f"{result.capitalize()}: {short_list(files)}.")
        unchecked = []
        for release in self.releases:
            unchecked += [
                found.proof.audit.file for found in release.files if not found.proof.locked
            ]
            if not release.files:
                # What is no release on an index may be private, and have any name.
                unchecked.append(release.pin or "a package that was not found on the index")
        if unchecked:
            sentences.append(f"Nothing is claimed of {short_list(dict.fromkeys(unchecked))}.")
        if not any(release.sdist and release.sdist.proof.locked for release in self.releases):
            sentences.append("No sdist was held against its repository.")
        return " ".join(sentences)


def comparer_files(scratch: Path) -> Tree:
    """The code that compares archives in a cell. Line ends are the same on every host."""
    top = package_files("samerun")
    modules = [file.name for file in top.joinpath(_COMPARER_PACKAGE).iterdir()]
    paths = [f"{_COMPARER_PACKAGE}/{name}" for name in modules if name.endswith(".py")]
    tree: Tree = {}
    with Spool(scratch) as spool:
        for path in sorted([*paths, *_COMPARER_IMPORTS]):
            text = top.joinpath(path).read_text("utf-8")
            tree[f"{_COMPARER}/samerun/{path}"] = spool.add(text.encode())
    return tree


def _check(name: str, published: str, proof: Proof) -> Table:
    """The check that passes with a good result, and is declared to fail with any other."""
    assert proof.locked
    table, result = proof.locked.table, proof.audit.result
    arguments = [table.build_only or "read", published]
    if table.build_only:
        arguments += ["--rebuilt", DIST_FOLDER, "--source", SOURCE_FOLDER]
    if proof.is_foreign:
        arguments.append("--foreign")
    if table.project:
        arguments.append(f"--project={table.project}")
    arguments += [f"--unread={pattern}" for pattern in table.exclude or ()]
    if result in GOOD:
        arguments += ["--at-least", result]
    check: Table = {
        "snapshots": name,
        "inputs": [_COMPARER, published],
        "command": ["python", "-m", "samerun.audit.comparison", *arguments],
        "env": {"PYTHONPATH": f"/src/{_COMPARER}"},
        "outputs": _RESULT,
        "show": _RESULT,
    }
    if result not in GOOD:
        check["expect"] = [{"tests": COMMAND_TEST, "match": rf"^[\w.]*(: )?{result}: "}]
    return check


def _sentence(proof: Proof) -> str:
    assert proof.locked
    if proof.ambiguous:
        return f"{proof.ambiguous[0]} is damaged, or can be read in two ways."
    commit = proof.locked.source.commit
    source = f"the commit {commit}" if commit else "its sdist"
    builds = "builds for another platform" if proof.is_foreign else "builds"
    return f"{proof.audit.file}, held against what {source} {builds}: {proof.audit.result}."
