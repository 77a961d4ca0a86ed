"""Lock one snapshot for one Python and platform: its archive, hashes, members and images."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from email.message import Message
from functools import partial
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from samerun.build.distributions import Kind, Origin
from samerun.core.formats.cells import Variant, by_age
from samerun.core.formats.checkout import Checkout
from samerun.core.formats.digests import sha256_of
from samerun.core.formats.locks import LockedImage, Package, Source
from samerun.core.plan.locks import snapshot_request
from samerun.core.plan.model import Plan, Snapshot
from samerun.core.text import nearest
from samerun.errors import SamerunError
from samerun.fetch.archives import Archives, commit_archive
from samerun.fetch.file_names import commit_file
from samerun.image.given_wheels import fitting_wheel
from samerun.image.target import Target, require_python
from samerun.image.wheels import distribution_of, wheel_metadata
from samerun.lock.existing import ExistingLocks
from samerun.lock.images import ImageSlot, ImageSolver
from samerun.lock.parts import PartBuilder
from samerun.lock.placed import Placed
from samerun.lock.prebuilding import Prebuilder
from samerun.lock.provider import OwnProject, is_exact
from samerun.lock.releases import IndexRelease, Releases
from samerun.lock.resolver import missing_release_advice
from samerun.lock.trial_builds import Built
from samerun.project.files import ProjectFiles, read_patches
from samerun.project.local_projects import PYPROJECT, copy_settings
from samerun.project.references import References
from samerun.sources import git
from samerun.sources.archives import unpack_archive
from samerun.sources.build_system import build_system, compilers
from samerun.sources.checkout import describe_head
from samerun.sources.snapshots import licenses, named_blobs, patched, project_files, tree_id
from samerun.store.threads import Memo, lazily
from samerun.store.tree import Tree, files_of, manifest_of


class _Commit(NamedTuple):
    archive: Package
    checkout: Callable[[], Checkout]


class SnapshotLocker:
    """The part of locking that finds each snapshot's files and learns what they require."""

    def __init__(
        self,
        files: ProjectFiles,
        archives: Archives,
        earlier: ExistingLocks,
        releases: Releases,
        solver: ImageSolver,
        prebuilder: Prebuilder,
        due: Collection[Variant],
    ) -> None:
        self._files = files
        self._archives = archives
        self._plan = files.project.plan
        self._earlier = earlier
        self._releases = releases
        self._solver = solver
        self._prebuilder = prebuilder
        self._due = due
        self._patches = read_patches(files.project)
        self._clones = Memo[Path]()
        self._commits = Memo[_Commit]()
        self._dependency_commits = Memo[Package]()
        self._of_commits = Memo[References]()
        self._builds: dict[tuple[str, str], list[Built]] = {}  # by snapshot and platform

    def lock(self, variant: Variant, checks: Sequence[str]) -> tuple[Source, list[LockedImage]]:
        """The variant's source and all of its images. `checks` have images of their own."""
        name, slot = variant.snapshot, ImageSlot("run", variant)
        settings, target = self._plan.settings(name), self._solver.target(slot)
        source, tree, commit = self._fetch(variant, target)
        references = self._references(name, tree)
        build = partial(self._solver.build_part, slot, references)

        def origin(asks_git: bool) -> Origin:
            checkout = None
            if settings.path is not None:
                checkout = self._files.snapshot_checkout(name, asks_git)
            elif commit and asks_git:
                checkout = commit.checkout()
            return Origin.of(self._plan, name, tree, checkout, asks_git)

        built, metadata = None, None
        if source.archive and source.archive.is_wheel:
            metadata = wheel_metadata(source.archive.file, tree)
        elif settings.wheels:
            metadata = self._metadata_of_given(name, tree, target)
        elif system := build_system(f"The snapshot {name!r}", project_files(name, settings, tree)):
            kinds: list[Kind] = ["wheel"] if settings.path is None else ["wheel", "sdist"]
            if settings.build_only:
                kinds = [settings.build_only]
            label, programs = f"the snapshot {name!r}", settings.build_programs

            def build_with(solver: ImageSolver, slot: ImageSlot) -> Built:
                return solver.build_part(slot, references, label, tree, origin, kinds, own=settings)

            def prebuild(later: Variant) -> None:
                build_with(self._solver.apart(), ImageSlot("run", later))

            compiles = bool(programs or compilers(project_files(name, settings, tree), system))
            builds = {later: partial(prebuild, later) for later in self._later(variant, compiles)}
            with self._prebuilder.meanwhile(builds):
                built = self._once(variant, target, partial(build_with, self._solver, slot))
            metadata = built.metadata
        elif settings.build_only:
            raise SamerunError(
                f"The snapshot {name!r} has no setup.py, and no pyproject.toml for a package.",
                "Correct its `project`, or take `build_only` out.",
            )
        distribution = metadata and distribution_of(metadata, built.requires if built else None)
        if not metadata and PYPROJECT in project_files(name, settings, tree):
            metadata = references.unbuilt_metadata()
        own = None
        if metadata and not settings.build_only:
            own = _own_project(name, settings, metadata, target)

        parts = PartBuilder(
            self._files,
            self._archives,
            self._earlier,
            references,
            tree,
            origin,
            build,
            self._dependency_commits,
        )
        images, members = [], {}
        for check in (None, *checks):
            placed = Placed(references, check, target, parts)
            spec = self._solver.run_image(slot._replace(check=check), own, placed)
            named = [check] if check else None
            images.append(LockedImage(purpose="run", snapshots=[name], checks=named, spec=spec))
            for member, part in placed.parts.items():
                if part.member and member in (spec.order or ()):
                    members[member] = part.member
        if built:
            python = None if built.builder.python == variant.python else variant.python
            images.append(
                LockedImage(purpose="build", snapshots=[name], python=python, spec=built.builder)
            )
        for member, (_, builder) in sorted(members.items()):
            images.append(
                LockedImage(purpose="build", snapshots=[name], member=member, spec=builder)
            )

        learnt = {
            "asks_git": (built and built.origin.asks_git) or None,
            "distribution": distribution,
            "members": {member: entry for member, (entry, _) in members.items()} or None,
        }
        source = source.model_copy(update=learnt)
        if commit and source.needs_repository:
            source = source.model_copy(update={"checkout": commit.checkout()})
        if commit and (built or members):
            source = source.model_copy(update={"version": settings.version})
        return source, images

    def _later(self, variant: Variant, compiles: bool) -> list[Variant]:
        """The variants of newer Pythons that are due, and will most likely build the same files.

        Compiled code may make an abi3 wheel, which serves them without a build.
        """
        if self._plan.origin(variant.snapshot).pypi:
            return []
        pythons = sorted(self._plan.pythons(variant.snapshot), key=by_age)
        found = []
        for python in pythons[pythons.index(variant.python) + 1 :]:
            later = variant._replace(python=python)
            if later in self._due and (not compiles or self._earlier.had_own_build(later)):
                found.append(later)
        return found

    def _once(self, variant: Variant, target: Target, build: Callable[[], Built]) -> Built:
        """The build for this Python, or that for an older one if its wheel serves both.

        An index takes one file of each name, so all cells should test that one.
        """
        origin = self._plan.origin(variant.snapshot)
        if origin.pypi:  # each Python may have another release
            return build()
        older = self._builds.setdefault((variant.snapshot, variant.platform), [])
        for built in older:
            if built.is_abi3 and target.fits(built.wheel):
                return built
        own = build()
        for built in older if origin.path is not None else ():
            if built.is_like(own):
                return built
        older.append(own)
        return own

    def _metadata_of_given(self, name: str, wheels: Tree, target: Target) -> Message:
        """A machine may have only its own platform's wheels. Those then speak for the others."""
        if not any(map(target.fits, wheels)):
            target = replace(target, platform=self._solver.platform)
        file, cache = fitting_wheel(name, wheels, target), self._archives.cache
        archive = cache.add(files_of(wheels)[file].chunks())
        return wheel_metadata(file, unpack_archive(file, archive, cache.scratch))

    def _fetch(self, variant: Variant, target: Target) -> tuple[Source, Tree, _Commit | None]:
        """Fetch, patch and hash a snapshot. A `path` gets no hashes, since it may be edited."""
        name = variant.snapshot
        settings, lineage = self._plan.settings(name), self._plan.lineage(name)
        commit, archive = None, None
        if settings.git:
            commit = self._commits.get(lineage[0], lambda: self._commit(lineage[0]))
            archive = commit.archive
        elif settings.pypi:
            archive = self._release(variant, target)
        unpatched = self._archives.tree(archive) if archive else self._files.snapshot_tree(name)
        source, tree = hashed_source(
            self._plan, variant, archive, unpatched, self._patches, self._files.scratch
        )
        return source, tree, commit

    def _references(self, name: str, tree: Tree) -> References:
        """A commit's settings are among its own files. A release needs only its metadata.

        What is only built has no say in the cells' image, nor in where packages come from.
        """
        settings = self._plan.settings(name)
        if not settings.git or settings.build_only:
            return self._files.references(name)
        return self._of_commits.get(
            name, lambda: self._files.references_at(name, copy_settings(tree, self._files.scratch))
        )

    def _release(self, variant: Variant, target: Target) -> Package:
        """The wheel or sdist of a `pypi` snapshot, checked against the plan's `sha256`."""
        name = variant.snapshot
        settings = self._plan.origin(name)
        pin = Requirement(settings.pypi or "")
        cutoff = self._plan.resolving(name).exclude_newer
        releases = self._releases.until(cutoff)
        every = releases.of(pin.name)
        matching = [each for each in every if pin.specifier.contains(each.version, True)]
        if not matching:
            raise SamerunError(
                f"No index has {pin}{releases.limitation}, the snapshot {name!r}.",
                missing_release_advice(every),
            )
        choose = releases.sdist if settings.sdist else releases.wheel
        if is_exact(pin.specifier):
            release = matching[-1]  # `==1.0` also matches `1.0+local`, which must not win
        else:
            earlier = self._earlier.release(
                self._plan.lineage(name)[0], settings.pypi or "", cutoff, variant.target
            )
            fitting = {
                each.version: each
                for each in matching
                if (link := choose(each, target))
                and (not link.is_yanked or str(each.version) == earlier)
            }
            ranked = sorted(pin.specifier.filter(fitting), key=lambda each: str(each) != earlier)
            release = fitting[ranked[0]] if ranked else matching[0]
        link = choose(release, target)
        if link is None:
            raise self._lacking(f"{pin}, the snapshot {name!r},", release, settings, target)
        archive = releases.package(release, link)
        if settings.sha256 and archive.sha256 not in settings.sha256:
            raise SamerunError(
                f"{archive.file} has the SHA-256 {archive.sha256}, which is not the `sha256` "
                "that the "
                f"plan states for the snapshot {name!r}.",
                "Do not trust this copy, or else correct the plan. A release with a wheel for each "
                "Python needs a list of hashes.",
            )
        return archive

    def _lacking(
        self, label: str, release: IndexRelease, settings: Snapshot, target: Target
    ) -> SamerunError:
        """The error for a release that lacks the kind of file that its snapshot asks for."""
        if settings.sdist:
            kind, libc = "sdist", None
            other = self._releases.wheel(release, target) and "its wheel, without `sdist`"
        else:
            kind, libc = "wheel", self._releases.unmet_libc(release, target)
            other = self._releases.sdist(release, target) and "`sdist = true`"
        why = f": its wheels need {libc}" if libc else ""
        choose = "Choose another release" if libc else "Choose another release or Python"
        steps = [f"{choose}, or use {other}." if other else f"{choose}.", libc and libc.advice]
        problem = f"{label} has no {kind} for {target}{why}."
        return SamerunError(problem, " ".join(filter(None, steps)))

    def _commit(self, name: str) -> _Commit:
        """Archive a `git` snapshot's commit. An unchanged `rev` keeps the commit locked earlier."""
        snapshot = self._plan.snapshots[name]
        url = snapshot.git or ""
        clone = partial(git.clone, url, self._files.project.folder, self._files.scratch)
        repository = self._clones.get(url, self._archives.clones.get(name, clone))
        earlier = self._earlier.source(name, snapshot_request(self._plan, name))
        commit = git.find_commit(
            repository, (earlier and earlier.commit) or snapshot.rev or "", url
        )
        tar = commit_archive(self._archives.cache, repository, commit, name, snapshot)
        file = commit_file(commit, tar.sha256)
        archive = Package(
            origin="git", name="commit", version=commit, file=file, size=tar.size, sha256=tar.sha256
        )
        # Tags can be added or deleted, so what a build has learnt from them stays as locked.
        locked = earlier.checkout if earlier else None
        return _Commit(
            archive,
            lazily(lambda: locked or Checkout(folder="", head=describe_head(repository, commit))),
        )


def hashed_source(
    plan: Plan,
    variant: Variant,
    archive: Package | None,
    unpatched: Tree,
    patches: Mapping[str, bytes],
    scratch: Path,
) -> tuple[Source, Tree]:
    """A variant's source, without what only its metadata tells, and its patched files."""
    name = variant.snapshot
    settings = plan.settings(name)
    tree = patched(plan, name, unpatched, patches, scratch)
    blobs = named_blobs(name, plan.snapshots[name], tree, unpatched)
    hashes = [sha256_of(patches[step]) for step in plan.lineage(name)[1:]]
    source = Source(targets=[variant.target], patches=hashes, blobs={}, licenses={})
    if archive:
        pinned = {
            "archive": archive,
            "archive_asserted": bool(settings.sha256 or settings.asserted_commit),
            "commit": archive.version if settings.git else None,
            "git_tree": tree_id(tree),
            "tree": manifest_of(tree).digest(),
            "blobs": blobs,
            "licenses": licenses(tree),
        }
        source = source.model_copy(update=pinned)
    return source, tree


def _own_project(name: str, settings: Snapshot, metadata: Message, target: Target) -> OwnProject:
    """The snapshot for the resolver. Raises unless it supports the Python and has the `extras`."""
    require_python(name, metadata.get_all("Requires-Python", [])[:1], target)
    offered = [canonicalize_name(extra) for extra in metadata.get_all("Provides-Extra", [])]
    for extra in settings.extras or []:
        if canonicalize_name(extra) not in offered:
            raise SamerunError(
                f"The snapshot {name!r} has no extra {extra!r}.",
                f"Did you mean {nearest(extra, offered)!r}?"
                if offered
                else "It has none: remove `extras`.",
            )
    own = OwnProject.of(metadata, "the snapshot")
    return replace(
        own, extras=settings.extras or [], dependencies=settings.dependencies is not False
    )
