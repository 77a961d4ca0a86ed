"""Make snapshots ready for cells: build their wheels, and install them."""

import posixpath
from dataclasses import replace
from pathlib import Path

from samerun.build.distributions import NeedsGit, SourceBuild
from samerun.build.images import ImageBuilder
from samerun.build.installed import InstalledMember, InstalledSnapshot
from samerun.build.metadata_changes import changes_image
from samerun.build.old_images import fault_of_old_image
from samerun.build.sdists import wheel_difference
from samerun.build.snapshot_builds import SnapshotBuilds
from samerun.build.tools import BuildTools
from samerun.core.formats.cells import Cell, Variant
from samerun.core.formats.locks import Distribution, ImageSpec, Referred, Source
from samerun.fetch.archives import Archives
from samerun.image.given_wheels import fitting_wheel
from samerun.image.target import Target, require_python
from samerun.image.venv import VENV, Virtualenv, source_of_bytecode
from samerun.image.wheels import distribution_of, install_wheel, wheel_metadata
from samerun.project.inputs import RunInputs
from samerun.project.local_projects import PROJECT_FILES
from samerun.sources.archives import unpack_archive
from samerun.sources.build_system import BuildSystem, build_system, declared_pythons
from samerun.sources.leftovers import hiding_installed_files
from samerun.sources.snapshots import project_files
from samerun.store.threads import Memo
from samerun.store.tree import File, Link, Tree, files_of, found_in, placed_in

# Where a cell gets the built file and the source of a snapshot that has `build_only`.
DIST_FOLDER, SOURCE_FOLDER = "dist", "source"


class SnapshotInstaller(SnapshotBuilds):
    """The stage that checks, builds and installs a run's snapshots, each variant once."""

    def __init__(
        self,
        inputs: RunInputs,
        archives: Archives,
        images: ImageBuilder,
        tools: BuildTools,
        builds_of: Path | None = None,
    ) -> None:
        super().__init__(inputs, archives, images, tools, builds_of)
        self._installed = Memo[InstalledSnapshot]()

    def install(self, cell: Cell) -> InstalledSnapshot:
        """The snapshot as the cell gets it. Its wheel is built first, unless it is one already."""
        variant, spec = cell.variant, self._locks.image(cell)
        return self._installed.get((variant, id(spec)), lambda: self._in_environment(cell, spec))

    def _in_environment(self, cell: Cell, spec: ImageSpec) -> InstalledSnapshot:
        """The installed snapshot, joined with the image's packages in one virtualenv."""
        variant = cell.variant
        try:
            snapshot = self._build_and_install(variant, spec)
            snapshot = self._with_members(snapshot, cell, spec)
        except NeedsGit as error:
            raise self._inputs.stale_lock(error.problem) from None
        return self.in_virtualenv(snapshot, cell)

    def in_virtualenv(self, snapshot: InstalledSnapshot, cell: Cell) -> InstalledSnapshot:
        """The snapshot with its `environment` and `dependencies`."""
        variant, spec = cell.variant, self._locks.image(cell)
        if not self._inputs.experiment.rules.one_virtualenv:
            return replace(snapshot, environment=snapshot.installed)
        venv = Virtualenv(self._images.build(spec))
        project = self._locks.source(variant).distribution
        if venv.spec.is_old and (why := fault_of_old_image(venv, project, snapshot.installed)):
            raise self._inputs.stale_lock(why)
        start = f"{venv.site_packages}/"
        own = {name: member.installed for name, member in snapshot.members.items()}
        own[project.name if project else ""] = snapshot.installed
        environment = venv.with_projects(own)
        if self._inputs.experiment.rules.copies_scripts:
            for path, script in venv.scripts().items():
                if isinstance(environment.get(path), Link):
                    environment[path] = script
        return replace(
            snapshot,
            environment=environment,
            dependencies=[path[len(start) :] for path in venv.origins if path.startswith(start)],
        )

    def _build_and_install(self, variant: Variant, spec: ImageSpec) -> InstalledSnapshot:
        source, tree = self._locks.source(variant), self.tree(variant)
        site_packages = f"{VENV}/{spec.site_packages}"
        if source.archive and source.archive.is_wheel:
            metadata = wheel_metadata(source.archive.file, tree)
            self._require_python(variant, spec, metadata.get_all("Requires-Python", [])[:1])
            installed = self._install_published_wheel(spec, source, tree)
            return InstalledSnapshot({}, installed, site_packages)

        snapshot = f"snapshot {variant.snapshot!r}"
        settings = self._inputs.experiment.plan.origin(variant.snapshot)
        if settings.wheels and source.distribution:
            name = fitting_wheel(variant.snapshot, tree, _target(spec))
            wheel = name, self._tools.cache.add(files_of(tree)[name].chunks())
            installed = self._install_own(
                variant, spec, f"the {snapshot}", wheel, source.distribution
            )
            return InstalledSnapshot({}, installed, site_packages, wheel)

        # The user may have edited a `path` snapshot's requirements since it was locked.
        own_files = project_files(variant.snapshot, settings, tree)
        system, locked = build_system(f"The {snapshot}", own_files), source.distribution
        if (system and system.requires) != (locked and locked.build_requires):
            raise self._inputs.stale_lock(f"the build system of the {snapshot} changed")
        source_build = self.wheel_build(variant)
        if not (source_build and locked):
            self._require_python(variant, spec, declared_pythons(own_files))
            return InstalledSnapshot(tree, {}, site_packages)
        if settings.build_only:
            name, archive = source_build.build(settings.build_only)
            files = placed_in(SOURCE_FOLDER, tree) | {f"{DIST_FOLDER}/{name}": archive}
            return InstalledSnapshot(files, {}, site_packages, (name, archive))
        name, archive = source_build.build("wheel")
        installed = self._install_built(variant, spec, source_build, locked)
        if not self._inputs.experiment.rules.drops_leftovers:
            return InstalledSnapshot(tree, installed, site_packages, (name, archive))
        stale = _leftovers_in(tree, settings.project or "")
        tree = {} if variant.snapshot in self._inputs.wheel_only else tree
        tree = {path: node for path, node in tree.items() if path not in stale}
        warnings, project = source_build.warnings(), settings.project or ""
        difference = None
        is_compared = self._inputs.compares_wheels and variant.snapshot in self._inputs.from_sdist
        if is_compared and (of_tree := self.source_build(variant)):
            difference = wheel_difference(source_build, of_tree)
            # If the tree's build misses nothing, then a missing header is the sdist's fault.
            warnings = source_build.warnings(blames_image=bool(of_tree.warnings()))
        return InstalledSnapshot(
            tree,
            installed,
            site_packages,
            (name, archive),
            [*warnings, *filter(None, [difference])],
            project=project,
            wheel_differs=bool(difference),
        )

    def _with_members(
        self, snapshot: InstalledSnapshot, cell: Cell, spec: ImageSpec
    ) -> InstalledSnapshot:
        members, warnings, stale = {}, [*snapshot.warnings], set[str]()
        for name, member in self._locks.members(cell).items():
            build = self.member_build(cell.variant, name)
            if build.project_tree.keys().isdisjoint(PROJECT_FILES):
                raise self._inputs.stale_lock(f"the member {name} has left the snapshot")
            system = build_system(f"The member {name}", build.project_tree) or BuildSystem()
            if system.requires != member.distribution.build_requires:
                raise self._inputs.stale_lock(f"the build system of the member {name} changed")
            installed = self._install_built(cell.variant, spec, build, member.distribution)
            members[name] = InstalledMember(member.folder, installed)
            warnings += build.warnings()
            if member.folder is not None:
                stale |= _leftovers_in(snapshot.source_tree, member.folder)
        if not members:
            return snapshot
        tree = {path: node for path, node in snapshot.source_tree.items() if path not in stale}
        return replace(snapshot, source_tree=tree, warnings=warnings, members=members)

    def _install_built(
        self, variant: Variant, spec: ImageSpec, build: SourceBuild, locked: Distribution
    ) -> Tree:
        """Build and install a wheel. One that another Python has built must still fit this one."""
        wheel = build.build("wheel")
        if build.builder.spec.python != spec.python and not _target(spec).fits(wheel[0]):
            raise self._inputs.stale_lock(f"the wheel of {build.name} now fits only one Python")
        return self._install_own(variant, spec, build.name, wheel, locked)

    def _install_own(
        self,
        variant: Variant,
        spec: ImageSpec,
        label: str,
        built: tuple[str, File],
        locked: Distribution,
    ) -> Tree:
        """Install a wheel whose requirements the user may have edited since the lock."""
        name, archive = built
        wheel = unpack_archive(name, archive, self._scratch)
        metadata = wheel_metadata(name, wheel)
        self._require_python(variant, spec, metadata.get_all("Requires-Python", [])[:1])
        referred = (self._locks.images.referred or {}).get(variant.snapshot, Referred())
        if changes_image(locked, distribution_of(metadata, None), spec, referred.excluded or ()):
            raise self._inputs.stale_lock(f"the name or dependencies of {label} changed")
        return self._install_wheel(spec, name, wheel)

    def _require_python(self, variant: Variant, spec: ImageSpec, ranges: list[str]) -> None:
        """Refuse a Python that the snapshot excludes. No lock notices when that changes."""
        if self._inputs.experiment.rules.checks_python:
            require_python(variant.snapshot, ranges, _target(spec))

    def _install_wheel(self, spec: ImageSpec, name: str, wheel: Tree) -> Tree:
        return install_wheel(name, wheel, spec, VENV, f"{VENV}/bin", self._scratch)

    def _install_published_wheel(self, spec: ImageSpec, source: Source, tree: Tree) -> Tree:
        """Install a wheel from an index, with bytecode.

        A patched wheel reuses the original's bytecode for unchanged modules, and has none for the
        others.
        """
        archive = source.archive
        assert archive
        interpreter = self._images.interpreter(spec)

        def install_and_compile() -> Tree:
            installed = self._install_wheel(spec, archive.file, self._archives.tree(archive))
            return installed | self._tools.bytecode(interpreter, [installed])[0]

        key = ["installed", archive.sha256, interpreter.digest]
        base = self._tools.cached(key, install_and_compile).tree
        if not source.patches:
            return base
        installed = self._install_wheel(spec, archive.file, tree)
        before, after = files_of(base), files_of(installed)
        return installed | {
            path: file
            for path, file in before.items()
            if (module := source_of_bytecode(path)) in after
            and after[module].sha256 == before[module].sha256
        }


def _target(spec: ImageSpec) -> Target:
    return Target.of(spec.python, spec.platform, spec.conda)


def _leftovers_in(tree: Tree, folder: str) -> set[str]:
    """The files of the project in `folder` that would hide its installed ones."""
    return {posixpath.join(folder, path) for path in hiding_installed_files(found_in(folder, tree))}
