"""Make snapshots ready for cells: check their hashes, build their wheels, install them."""

from collections.abc import Sequence
from dataclasses import dataclass

from samerun import harness
from samerun.errors import SamerunError
from samerun.formats.locks import Source
from samerun.formats.verdict import Cell
from samerun.image.build import ImageBuilder
from samerun.image.distributions import Buildable, build_system
from samerun.image.layer import stored
from samerun.image.tools import bytecode, tool_key
from samerun.image.wheels import distribution_of, install_wheel, wheel_metadata
from samerun.once import Memo
from samerun.progress import in_parallel
from samerun.run.materials import Materials
from samerun.snapshot import HashCheck, archive_tree, hash_checks, patched
from samerun.sources.archives import unpack_wheel
from samerun.tree import File, Tree, files_of, found_in
from samerun.workbench import Workbench

VENV = "venv"


@dataclass(frozen=True)
class Subject:
    """One snapshot, for one Python and platform."""

    source_tree: Tree  # empty for a wheel
    installed: Tree  # by path from the root
    site_packages: str
    wheel: tuple[str, File] | None = None  # if we built it

    @property
    def importable(self) -> Tree:
        inside = found_in(self.site_packages, self.installed)
        return {
            path: node
            for path, node in inside.items()
            if not path.partition("/")[0].endswith(".dist-info") and "__pycache__/" not in path
        }


class Subjects:
    def __init__(self, bench: Workbench, materials: Materials, images: ImageBuilder) -> None:
        self._bench = bench
        self._materials = materials
        self._locks = materials.experiment.locks
        self._images = images
        self._checked = Memo[tuple[Tree, list[HashCheck]]]()
        self._subjects = Memo[Subject]()

    def check_all(self, cells: Sequence[Cell]) -> None:
        distinct = list({(cell.snapshot, cell.target): cell for cell in cells}.values())
        in_parallel(self.tree, distinct, self._bench.jobs + 1)

    def tree(self, cell: Cell) -> Tree:
        """The snapshot's files, once they have been held against the lock."""
        tree, checks = self.checks(cell)
        for check in checks:
            if check.locked != check.observed:
                raise SamerunError(
                    f"{check.what} of the snapshot {cell.snapshot!r} hashes to {check.observed}, "
                    f"but the lock has {check.locked}.",
                    "The lock was edited or damaged. Restore it, or run `samerun lock --update`.",
                )
        return tree

    def checks(self, cell: Cell) -> tuple[Tree, list[HashCheck]]:
        source = self._source(cell)
        archive = source.archive
        if archive is None:
            return self._materials.local_trees[cell.snapshot], []

        def check() -> tuple[Tree, list[HashCheck]]:
            plan, patches = self._materials.experiment.plan, self._materials.patches
            tree = patched(
                plan,
                cell.snapshot,
                archive_tree(self._bench, archive),
                patches,
                self._bench.scratch,
            )
            return tree, list(hash_checks(source, tree))

        return self._checked.get((cell.snapshot, source.targets[0]), check)

    def buildable(self, cell: Cell) -> Buildable | None:
        builder = self._locks.builder(cell.snapshot, cell.target)
        if builder is None:
            return None
        local = self._materials.experiment.local_sources.get(cell.snapshot)
        version = local.version if local else self._source(cell).version
        return Buildable(
            f"the snapshot {cell.snapshot!r}", self.tree(cell), self._images.build(builder), version
        )

    def subject(self, cell: Cell) -> Subject:
        return self._subjects.get((cell.snapshot, cell.target), lambda: self._prepare(cell))

    def _source(self, cell: Cell) -> Source:
        return self._locks.source(cell.snapshot, cell.target)

    def _prepare(self, cell: Cell) -> Subject:
        source, tree, spec = self._source(cell), self.tree(cell), self._locks.image(cell)
        site_packages = f"{VENV}/{spec.site_packages}"
        if source.archive and source.archive.is_wheel:
            return Subject({}, self._installed_wheel(cell, source, tree), site_packages)

        # A `path` snapshot can have changed what it needs since it was locked.
        system = build_system(f"The snapshot {cell.snapshot!r}", tree)
        locked = source.distribution
        if (system and system.requires) != (locked and locked.build_requires):
            raise self._materials.stale_lock(
                f"the build system of the snapshot {cell.snapshot!r} changed"
            )
        buildable = self.buildable(cell)
        if not (buildable and system):
            return Subject(tree, {}, site_packages)
        name, archive = buildable.build(self._bench, "wheel")
        wheel = unpack_wheel(name, archive, self._bench.scratch)
        if distribution_of(wheel_metadata(name, wheel), system.requires) != locked:
            raise self._materials.stale_lock(
                f"the name or dependencies of the snapshot {cell.snapshot!r} changed"
            )
        return Subject(tree, self._install(cell, name, wheel), site_packages, (name, archive))

    def _install(self, cell: Cell, name: str, wheel: Tree) -> Tree:
        return install_wheel(
            name, wheel, self._locks.image(cell), VENV, f"{VENV}/bin", self._bench.scratch
        )

    def _installed_wheel(self, cell: Cell, source: Source, tree: Tree) -> Tree:
        """Patched snapshots share their base's bytecode, except for the files that they change."""
        bench, archive = self._bench, source.archive
        assert archive
        interpreter = self._images.interpreter(self._locks.image(cell))

        def install_and_compile() -> Tree:
            installed = self._install(cell, archive.file, archive_tree(bench, archive))
            return installed | bytecode(bench, interpreter, [installed])[0]

        key = ["installed", archive.sha256, interpreter.digest, tool_key(bench, harness.BYTECODE)]
        base = stored(bench.cache, key, install_and_compile).tree
        if not source.patches:
            return base
        installed = self._install(cell, archive.file, tree)
        before, after = files_of(base), files_of(installed)
        return installed | {
            path: file
            for path, file in before.items()
            if (module := _source_of_bytecode(path)) in after
            and after[module].sha256 == before[module].sha256
        }


def _source_of_bytecode(path: str) -> str:
    folder, marker, name = path.rpartition("/__pycache__/")
    return f"{folder}/{name.rsplit('.', 2)[0]}.py" if marker else ""
