"""Lock one snapshot for one Python and platform: its archive, hashes and requirements."""

from email.message import Message
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from samerun.build.distributions import Kind
from samerun.core.formats.digests import sha256_of
from samerun.core.formats.locks import Distribution, ImageSpec, Package, Source
from samerun.core.plan.model import Snapshot
from samerun.core.rules.locks import snapshot_request
from samerun.core.text import nearest
from samerun.errors import SamerunError
from samerun.fetch.archives import Archives
from samerun.fetch.commits import commit_archive
from samerun.image.wheels import distribution_of, wheel_metadata
from samerun.lock.earlier import EarlierLocks
from samerun.lock.images import ImageSlot, ImageSolver
from samerun.lock.releases import Releases
from samerun.lock.resolver import missing_release_advice, parse_requirements
from samerun.lock.target import Target
from samerun.project.files import ProjectFiles, read_patches
from samerun.sources import git
from samerun.sources.build_system import build_system
from samerun.sources.gitids import tree_id
from samerun.sources.snapshots import licenses, named_blobs, patched
from samerun.sources.versions import asks_git
from samerun.store.threads import Memo
from samerun.store.tree import manifest_of


class _Commit(NamedTuple):
    archive: Package
    version: str


class PinnedSnapshot(NamedTuple):
    """The result of locking one variant: its lock entry, build image and requirements."""

    source: Source
    builder: ImageSpec | None  # None for a wheel, or a snapshot that installs nothing
    requirements: list[Requirement]  # the plan's and the snapshot's own


class SnapshotLocker:
    """The part of locking that finds each snapshot's files and learns what they require."""

    def __init__(
        self,
        files: ProjectFiles,
        archives: Archives,
        earlier: EarlierLocks,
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
        archive = (
            commit.archive if commit else self._release(name, target) if settings.pypi else None
        )
        unpatched = self._archives.tree(archive) if archive else self._files.snapshot_tree(name)
        tree = patched(self._plan, name, unpatched, self._patches, scratch)
        blobs = named_blobs(name, self._plan.snapshots[name], tree, unpatched)

        def version(builder: ImageSpec) -> str | None:
            if settings.pypi or not asks_git(builder, tree):
                return None
            return commit.version if commit else self._files.snapshot_version(name)

        builder, metadata, system = None, None, None
        if archive and archive.is_wheel:
            metadata = wheel_metadata(archive.file, tree)
        elif system := build_system(f"The snapshot {name!r}", tree):
            kinds: list[Kind] = ["wheel"] if archive else ["wheel", "sdist"]
            label = f"the snapshot {name!r}"
            builder, metadata = self._solver.build(
                slot, label, tree, settings.build_programs, version, kinds
            )
        distribution = (
            distribution_of(metadata, system.requires if system else None) if metadata else None
        )
        if metadata:
            _check_fit(name, settings, metadata, target)

        source = Source(
            targets=[slot.variant.target],
            patches=[sha256_of(self._patches[step]) for step in lineage[1:]],
            blobs={},
            licenses={},
            distribution=distribution,
        )
        if archive:
            pinned = {
                "archive": archive,
                "archive_asserted": bool(settings.sha256 or settings.asserted_commit),
                "commit": archive.version if commit else None,
                "version": version(builder) if builder else None,
                "git_tree": tree_id(tree),
                "tree": manifest_of(tree).digest(),
                "blobs": blobs,
                "licenses": licenses(tree),
            }
            source = source.model_copy(update=pinned)
        return PinnedSnapshot(source, builder, self._requirements(name, distribution, target))

    def _release(self, name: str, target: Target) -> Package:
        """The wheel or sdist of a `pypi` snapshot, checked against the plan's `sha256`."""
        settings = self._plan.origin(name)
        pin = Requirement(settings.pypi or "")
        every = self._releases.of(pin.name)
        # `==1.0` also matches `1.0+local`, which must not win over the release itself.
        matching = [each for each in reversed(every) if pin.specifier.contains(each.version, True)]
        if not matching:
            raise SamerunError(
                f"No index has {pin}, the snapshot {name!r}.", missing_release_advice(every)
            )
        choose = self._releases.sdist if settings.sdist else self._releases.wheel
        link = choose(matching[0], target)
        if link is None:
            kind, other = (
                ("sdist", "its wheel, without `sdist`")
                if settings.sdist
                else ("wheel", "`sdist = true`")
            )
            raise SamerunError(
                f"{pin}, the snapshot {name!r}, has no {kind} for {target}.",
                f"Choose another release or Python, or use {other}.",
            )
        archive = self._releases.package(matching[0], link)
        if settings.sha256 and archive.sha256 not in settings.sha256:
            raise SamerunError(
                f"{archive.file} has the SHA-256 {archive.sha256}, which is not the `sha256` "
                "that the "
                f"plan states for the snapshot {name!r}.",
                "Do not trust this copy, or else correct the plan. A release with a wheel for each "
                "Python needs a list of hashes.",
            )
        return archive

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
        file = f"{commit[:12]}-{tar.sha256[:12]}.tar"
        archive = Package(
            origin="git", name="commit", version=commit, file=file, size=tar.size, sha256=tar.sha256
        )
        # Tags can be added or deleted, so a version that was derived from them stays as locked.
        pinned = earlier and self._earlier.worked_out_version(name)
        tree = self._archives.tree(archive)
        return _Commit(
            archive, snapshot.version or pinned or git.version_of(repository, commit, tree)
        )

    def _requirements(
        self, name: str, distribution: Distribution | None, target: Target
    ) -> list[Requirement]:
        """What the image must hold: the plan's requirements, and the snapshot's with its extras."""
        settings = self._plan.settings(name)
        planned = [
            each for each in map(Requirement, self._plan.requirements) if target.applies(each)
        ]
        if distribution is None:
            return planned
        declared = parse_requirements(f"The snapshot {name!r}", distribution.requires)
        extras = set(settings.extras or [])
        while True:
            own = [each for each in declared if target.applies(each, extras)]
            # An extra may ask for further extras of the same project.
            itself = [
                each for each in planned + own if canonicalize_name(each.name) == distribution.name
            ]
            if extras >= (more := {extra for each in itself for extra in each.extras}):
                break
            extras |= more
        if settings.dependencies is False:
            own = [each for each in own if not target.applies(each)]
        for each in own:
            each.marker = None
        return planned + own


def _check_fit(name: str, settings: Snapshot, metadata: Message, target: Target) -> None:
    """Raise unless the snapshot supports the target's Python and has the plan's `extras`."""
    if not target.satisfies(metadata["Requires-Python"]):
        raise SamerunError(
            f"The snapshot {name!r} needs Python {metadata['Requires-Python']}, not "
            f"{target.full_version}.",
            "Take that Python out of the plan's `python`, or choose another release.",
        )
    offered = [canonicalize_name(extra) for extra in metadata.get_all("Provides-Extra", [])]
    for extra in settings.extras or []:
        if canonicalize_name(extra) not in offered:
            raise SamerunError(
                f"The snapshot {name!r} has no extra {extra!r}.",
                f"Did you mean {nearest(extra, offered)!r}?"
                if offered
                else "It has none: remove `extras`.",
            )
