"""Make snapshots ready for cells: check their hashes, build their wheels, and install them."""

import posixpath
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from installer.utils import parse_metadata_file
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from samerun.build.distributions import NeedsGit, Origin, SourceBuild
from samerun.build.images import ImageBuilder
from samerun.build.metadata_changes import changes_image
from samerun.build.sdists import advising, from_sdist, wheel_difference
from samerun.build.tools import BuildTools
from samerun.core.formats.cells import Cell, Variant, by_age
from samerun.core.formats.locks import Distribution, ImageSpec, Referred, Source
from samerun.errors import SamerunError
from samerun.fetch.archives import Archives
from samerun.image.given_wheels import fitting_wheel
from samerun.image.target import Target, require_python
from samerun.image.venv import VENV, Virtualenv, contested, source_of_bytecode
from samerun.image.wheels import distribution_of, install_wheel, wheel_metadata
from samerun.project.inputs import RunInputs
from samerun.project.local_projects import PROJECT_FILES
from samerun.sources.archives import unpack_archive
from samerun.sources.build_system import BuildSystem, build_system, declared_pythons, files_to_build
from samerun.sources.leftovers import hiding_installed_files
from samerun.sources.snapshots import HashCheck, hash_checks, patched, project_files
from samerun.store.threads import Memo, in_parallel
from samerun.store.tree import File, Link, Tree, files_of, found_in


class InstalledMember(NamedTuple):
    """A member's installed files, and its folder among the snapshot's files, if it lies there."""

    folder: str | None
    installed: Tree


@dataclass(frozen=True)
class InstalledSnapshot:
    """The files that a cell gets for one snapshot, on one Python and platform."""

    source_tree: Tree  # empty for a wheel
    installed: Tree  # by path from the container's root
    site_packages: str
    wheel: tuple[str, File] | None = None  # its file name and contents, unless it is an index's
    warnings: list[str] = field(default_factory=list)  # about its build
    environment: Tree = field(default_factory=dict)  # all of /venv, with the image's packages
    dependencies: list[str] = field(default_factory=list)  # their paths from site-packages
    project: str = ""  # the folder of `source_tree` that was built
    members: dict[str, InstalledMember] = field(default_factory=dict)
    wheel_differs: bool = False  # it was built from the sdist, and is not like the tree's

    @cached_property
    def importable(self) -> Tree:
        """The snapshot's and its members' files in site-packages, without metadata and bytecode."""
        found: Tree = {}
        for installed in (*(member.installed for member in self.members.values()), self.installed):
            found |= self._importable(installed)
        return found

    def built_here(self) -> Iterator[tuple[str, Tree, Tree]]:
        """For each wheel that was built from `source_tree`: its folder, sources and modules."""
        parts = [InstalledMember(self.project, self.installed), *self.members.values()]
        folders = [part.folder for part in parts if part.folder is not None]
        for folder, installed in parts:
            if folder is not None:
                start = f"{folder}/" if folder else ""
                inner = tuple(
                    f"{other}/" for other in folders if other.startswith(start) and other != folder
                )
                sources = found_in(folder, self.source_tree)
                sources = {
                    p: node for p, node in sources.items() if not f"{start}{p}".startswith(inner)
                }
                yield start, sources, self._importable(installed)

    def _importable(self, installed: Tree) -> Tree:
        inside = found_in(self.site_packages, installed)
        return {
            path: node
            for path, node in inside.items()
            if not path.partition("/")[0].endswith(".dist-info") and "__pycache__/" not in path
        }


class SnapshotInstaller:
    """The stage that checks, builds and installs a run's snapshots, each variant once."""

    def __init__(
        self, inputs: RunInputs, archives: Archives, images: ImageBuilder, tools: BuildTools
    ) -> None:
        self._inputs = inputs
        self._locks = inputs.experiment.locks
        self._archives = archives
        for locked in self._locks.snapshots.snapshots.values():
            archives.locked_files.learn(locked.sources)
        self._images = images
        self._tools = tools
        self._scratch = tools.cache.scratch
        self._hashed = Memo[tuple[Tree, list[HashCheck]]]()
        self._installed = Memo[InstalledSnapshot]()
        self._from_sdists = Memo[SourceBuild]()

    def tree(self, variant: Variant) -> Tree:
        """The snapshot's files. Raises `SamerunError` if a hash differs from the locked one."""
        tree, checks = self.hashed_tree(variant)
        for check in checks:
            if not check.holds:
                raise SamerunError(
                    f"{check.what} of the snapshot {variant.snapshot!r} hashes to "
                    f"{check.observed}, but the lock has {check.locked}.",
                    "The lock was edited or damaged. Restore it, or run `samerun lock --update`.",
                )
        return tree

    def hashed_tree(self, variant: Variant) -> tuple[Tree, list[HashCheck]]:
        """The snapshot's files, and each locked hash paired with the actual one.

        A mismatch does not raise here. A `path` snapshot has no locked hashes.
        """
        source = self._locks.source(variant)
        archive = source.archive
        if archive is None:
            return self._inputs.local_trees[variant.snapshot], []

        def unpack_and_hash() -> tuple[Tree, list[HashCheck]]:
            plan, patches = self._inputs.experiment.plan, self._inputs.patches
            unpatched = self._archives.tree(archive)
            tree = patched(plan, variant.snapshot, unpatched, patches, self._scratch)
            return tree, list(hash_checks(source, tree))

        return self._hashed.get((variant.snapshot, source.targets[0]), unpack_and_hash)

    def source_build(self, variant: Variant) -> SourceBuild | None:
        """The build of the snapshot's source, or None if it is a wheel or installs nothing."""
        builder = self._locks.builder(variant)
        if builder is None:
            return None
        origin = self._origin(variant, bool(self._locks.source(variant).asks_git))
        label, programs = (
            f"the snapshot {variant.snapshot!r}",
            self._inputs.experiment.plan.programs,
        )
        return self._images.source_build(label, self.tree(variant), builder, origin, programs)

    def sdist_build(self, variant: Variant) -> SourceBuild | None:
        """The build that makes the snapshot's one sdist, if its wheels are built from that."""
        if variant.snapshot not in self._inputs.from_sdist:
            return None
        cells = self._inputs.experiment.plan.cells(variant.platform)
        pythons = {cell.python for cell in cells if cell.snapshot == variant.snapshot}
        return self.source_build(variant._replace(python=min(pythons, key=by_age)))

    def wheel_build(self, variant: Variant) -> SourceBuild | None:
        """The build of the wheel that cells get: from the sdist, or else `source_build`."""
        of_tree, of_sdist = self.source_build(variant), self.sdist_build(variant)
        if not (of_tree and of_sdist):
            return of_tree

        def build() -> SourceBuild:
            mend = "Mend that, as for `python -m build`."
            if not of_sdist.has_git:
                mend += " If it needs Git, run `samerun lock`."
            with advising(variant.snapshot, mend):
                made = from_sdist(of_tree, of_sdist.build("sdist"))
            builds = [made, of_tree] if self._inputs.compares_wheels else [made]

            def build_wheel(source: SourceBuild) -> None:
                lacking = "The sdist may lack a file that the build needs: `pip install` fails too."
                with advising(variant.snapshot, lacking) if source is made else nullcontext():
                    source.build("wheel")

            in_parallel(build_wheel, builds[::-1], len(builds), often_cached=True)
            return made

        return self._from_sdists.get(variant, build)

    def member_build(self, variant: Variant, name: str) -> SourceBuild:
        """The build of one of the snapshot's members."""
        experiment, member = (
            self._inputs.experiment,
            (self._locks.source(variant).members or {})[name],
        )
        if member.folder is None:
            tree = self._inputs.member_trees[variant.snapshot, name]
            checkout = experiment.member_sources[variant.snapshot, name].checkout
            origin = Origin.of_member(
                experiment.plan, variant.snapshot, tree, checkout, bool(member.asks_git)
            )
        else:
            tree = files_to_build(self.tree(variant), member.folder)
            origin = replace(self._origin(variant, bool(member.asks_git)), project=member.folder)
        builder, programs = self._locks.member_builder(variant, name), experiment.plan.programs
        return self._images.source_build(f"the member {name}", tree, builder, origin, programs)

    def _origin(self, variant: Variant, asks_git: bool) -> Origin:
        experiment, name = self._inputs.experiment, variant.snapshot
        facts = experiment.local_sources.get(name) or self._locks.source(variant)
        if not experiment.rules.builds_in_checkout:
            return Origin(version=facts.version)
        return Origin.of(experiment.plan, name, self.tree(variant), facts.checkout, asks_git)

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
        if not self._inputs.experiment.rules.one_virtualenv:
            return replace(snapshot, environment=snapshot.installed)
        venv = Virtualenv(self._images.build(spec))
        project = self._locks.source(variant).distribution
        if venv.spec.is_old and (why := _fault_of_old_image(venv, project, snapshot.installed)):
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


def _fault_of_old_image(
    venv: Virtualenv, snapshot: Distribution | None, installed: Tree
) -> str | None:
    """Say why the image of a lock of format 1 cannot be the environment that pip would make."""
    if clashes := contested(venv.packaged) | venv.rivals(installed):
        file = next(iter(clashes)).rpartition("/site-packages/")[2]
        return f"two packages have the file {file}, and the locks do not say which one wins"
    if snapshot is None:
        return None
    target = _target(venv.spec)
    present = {snapshot.name, *(package.name for package in venv.spec.packages())}
    for path, metadata in files_of(venv.packaged).items():
        if not path.endswith(".dist-info/METADATA"):
            continue
        headers = parse_metadata_file(metadata.read().decode(errors="replace"))
        for line in headers.get_all("Requires-Dist", []):
            name, has_extras, _ = line.partition("[")
            if not has_extras or canonicalize_name(name.strip()) != snapshot.name:
                continue
            if not target.applies(asked := Requirement(line)):
                continue
            for needed in map(Requirement, snapshot.requires):
                lacking = canonicalize_name(needed.name) not in present
                if lacking and target.applies(needed, asked.extras) and not target.applies(needed):
                    return f"{headers['Name']} requires {asked}, and the image lacks {needed.name}"
    return None
