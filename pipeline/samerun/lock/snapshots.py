"""Lock one snapshot for one Python and platform: its archive, hashes and requirements."""

from collections.abc import Callable
from email.message import Message
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from samerun.build.distributions import Kind, NeedsGit, Origin
from samerun.core.formats.cells import Variant
from samerun.core.formats.checkout import Checkout
from samerun.core.formats.digests import sha256_of
from samerun.core.formats.locks import ImageSpec, Package, Source
from samerun.core.plan.locks import snapshot_request
from samerun.core.plan.model import Snapshot
from samerun.core.text import nearest
from samerun.errors import SamerunError
from samerun.fetch.archives import Archives, commit_archive
from samerun.fetch.file_names import commit_file
from samerun.image.target import Target, require_python
from samerun.image.wheels import distribution_of, wheel_metadata
from samerun.lock.existing import ExistingLocks
from samerun.lock.images import Built, ImageSlot, ImageSolver
from samerun.lock.provider import OwnProject, is_exact
from samerun.lock.releases import IndexRelease, Releases
from samerun.lock.resolver import missing_release_advice
from samerun.project.files import ProjectFiles, read_patches
from samerun.sources import git
from samerun.sources.build_system import build_system
from samerun.sources.checkout import describe_head
from samerun.sources.snapshots import licenses, named_blobs, patched, tree_id
from samerun.store.threads import Memo, lazily
from samerun.store.tree import Tree, manifest_of


class _Commit(NamedTuple):
    archive: Package
    checkout: Callable[[], Checkout]


class PinnedSnapshot(NamedTuple):
    """The result of locking one variant: its lock entry, build image and metadata."""

    source: Source
    builder: ImageSpec | None  # None for a wheel, or a snapshot that installs nothing
    project: OwnProject | None  # None for a snapshot that installs nothing


class SnapshotLocker:
    """The part of locking that finds each snapshot's files and learns what they require."""

    def __init__(
        self,
        files: ProjectFiles,
        archives: Archives,
        earlier: ExistingLocks,
        releases: Releases,
        solver: ImageSolver,
    ) -> None:
        self._files = files
        self._archives = archives
        self._plan = files.project.plan
        self._earlier = earlier
        self._releases = releases
        self._solver = solver
        self._patches = read_patches(files.project)
        self._clones = Memo[Path]()
        self._commits = Memo[_Commit]()

    def pin(self, slot: ImageSlot) -> PinnedSnapshot:
        """Fetch and patch the slot's snapshot, and read its metadata, building it if necessary.

        A `path` snapshot gets no hashes in the lock, because the user keeps editing it.
        """
        name, scratch = slot.variant.snapshot, self._files.scratch
        settings, target = self._plan.settings(name), self._solver.target(slot)
        lineage = self._plan.lineage(name)
        commit = (
            self._commits.get(lineage[0], lambda: self._commit(lineage[0]))
            if settings.git
            else None
        )
        archive = commit.archive if commit else None
        if settings.pypi:
            archive = self._release(slot.variant, target)
        unpatched = self._archives.tree(archive) if archive else self._files.snapshot_tree(name)
        tree = patched(self._plan, name, unpatched, self._patches, scratch)
        blobs = named_blobs(name, self._plan.snapshots[name], tree, unpatched)

        builder, metadata, system, origin = None, None, None, Origin()
        if archive and archive.is_wheel:
            metadata = wheel_metadata(archive.file, tree)
        elif system := build_system(f"The snapshot {name!r}", tree):
            (builder, metadata), origin = self._build(slot, tree, commit)
        distribution = (
            distribution_of(metadata, system.requires if system else None) if metadata else None
        )

        source = Source(
            targets=[slot.variant.target],
            patches=[sha256_of(self._patches[step]) for step in lineage[1:]],
            asks_git=origin.asks_git or None,
            blobs={},
            licenses={},
            distribution=distribution,
        )
        if archive:
            pinned = {
                "archive": archive,
                "archive_asserted": bool(settings.sha256 or settings.asserted_commit),
                "commit": archive.version if commit else None,
                "version": origin.version,
                "checkout": origin.checkout if origin.asks_git else None,
                "git_tree": tree_id(tree),
                "tree": manifest_of(tree).digest(),
                "blobs": blobs,
                "licenses": licenses(tree),
            }
            source = source.model_copy(update=pinned)
        own = _own_project(name, settings, metadata, target) if metadata else None
        return PinnedSnapshot(source, builder, own)

    def _build(self, slot: ImageSlot, tree: Tree, commit: _Commit | None) -> tuple[Built, Origin]:
        """Build the snapshot without Git, and then with it if its back end turns out to ask."""
        name = slot.variant.snapshot
        settings = self._plan.settings(name)
        kinds: list[Kind] = ["wheel"] if settings.path is None else ["wheel", "sdist"]

        def attempt(asks_git: bool) -> tuple[Built, Origin]:
            checkout = None
            if settings.path is not None:
                checkout = self._files.snapshot_checkout(name, asks_git)
            elif commit and asks_git:
                checkout = commit.checkout()
            origin = Origin.of(self._plan, name, tree, checkout, asks_git)
            label, programs = f"the snapshot {name!r}", settings.build_programs
            return self._solver.build(slot, label, tree, origin, programs, kinds), origin

        try:
            return attempt(asks_git=False)
        except NeedsGit:
            return attempt(asks_git=True)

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
        return SamerunError(
            f"{label} has no {kind} for {target}{why}.",
            f"{choose}, or use {other}." if other else f"{choose}.",
        )

    def _commit(self, name: str) -> _Commit:
        """Archive a `git` snapshot's commit. An unchanged `rev` keeps the commit locked earlier."""
        snapshot = self._plan.snapshots[name]
        url = snapshot.git or ""
        repository = self._clones.get(
            url, lambda: git.clone(url, self._files.project.folder, self._files.scratch)
        )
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
    try:
        version = Version(metadata["Version"] or "")
    except InvalidVersion:
        version = Version("0.dev0")
    # A checkout without tags gets such a version, which says nothing about what it works with.
    is_placeholder = version.is_devrelease and version < Version("0.1.1")
    project, extras = canonicalize_name(metadata["Name"]), settings.extras or []
    dependencies = settings.dependencies is not False
    return OwnProject(project, version, metadata, extras, dependencies, binds=not is_placeholder)
