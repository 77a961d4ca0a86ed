"""Build the members and Git dependencies of one snapshot, to learn what they require."""

import posixpath
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol

from samerun.build.distributions import Origin
from samerun.core.formats.checkout import Checkout
from samerun.core.formats.locks import GitOrigin, ImageSpec, Member, Package, SdistDependency
from samerun.errors import SamerunError
from samerun.fetch.archives import Archives, dependency_archive, supply_dependency
from samerun.fetch.file_names import commit_file
from samerun.image.wheels import distribution_of
from samerun.lock.existing import ExistingLocks
from samerun.lock.provider import OwnProject
from samerun.lock.trial_builds import Built
from samerun.project.asked import Asked
from samerun.project.files import ProjectFiles
from samerun.project.local_projects import PROJECT_FILES, copy_settings
from samerun.project.places import Place, git_place
from samerun.project.references import References
from samerun.project.tool_sources import places_of_part
from samerun.sources.build_system import files_to_build
from samerun.sources.checkout import describe_head
from samerun.store.threads import Memo
from samerun.store.tree import Tree


class Build(Protocol):
    """Builds a tree of this name. Its origin depends on whether the build turns out to ask Git."""

    def __call__(
        self, name: str, tree: Tree, origin: Callable[[bool], Origin], *, places: Asked
    ) -> Built: ...


class Part(NamedTuple):
    """A project that an image gets from a folder or from Git, and what the locks say of it."""

    project: OwnProject
    asked: Asked  # the places that its own settings name
    member: tuple[Member, ImageSpec] | None = None  # with its build image
    dependency: SdistDependency | None = None


@dataclass(frozen=True)
class PartBuilder:
    """The builder of the parts of one snapshot, for one Python and platform."""

    files: ProjectFiles
    archives: Archives
    earlier: ExistingLocks
    references: References
    tree: Tree  # the snapshot's
    origin: Callable[[bool], Origin]  # likewise
    build: Build
    commits: Memo[Package]  # shared, so that a branch is the same commit for every image
    _parts: Memo[Part] = field(default_factory=Memo)

    def of_folder(self, name: str, place: Place) -> Part:
        return self._parts.get(place.address, partial(self._member, name, place))

    def of_commit(self, name: str, place: Place) -> Part:
        key = (place.request, place.commit, place.subdirectory)
        return self._parts.get(key, partial(self._dependency, name, place))

    def _member(self, name: str, place: Place) -> Part:
        local, top = self.references.member(name, place), self.references.top
        label = f"the folder {self.references.shown(local.folder)}"
        places = places_of_part(local)
        if not (place.is_package and local.is_built_as_member):
            metadata = local.metadata()
            if not local.name:
                metadata.replace_header("Name", name)
            return Part(OwnProject.of(metadata, label), places)

        folder = None
        if top and local.folder.is_relative_to(top):
            folder = "/".join(local.folder.relative_to(top).parts)
            if not _has_project(self.tree, folder):
                raise SamerunError(
                    f"The project needs {name} from {label}, which the snapshot "
                    f"{self.references.snapshot!r} leaves out.",
                    "Add it to `include`, take it out of `exclude`, or stop Git ignoring it.",
                )

        def origin(asks_git: bool) -> Origin:
            if folder is None:
                checkout = self.files.member_checkout(local.folder, asks_git)
                plan, snapshot = self.files.project.plan, self.references.snapshot
                return Origin.of_member(plan, snapshot, tree, checkout, asks_git)
            return replace(self.origin(asks_git), project=folder)

        tree = (
            self.files.member_tree(local.folder)
            if folder is None
            else files_to_build(self.tree, folder)
        )
        built = self.build(f"the member {name}", tree, origin, places=places)
        distribution = distribution_of(built.metadata, built.requires)
        member = Member(
            folder=folder, asks_git=built.origin.asks_git or None, distribution=distribution
        )
        return Part(OwnProject.of(built.metadata, label), places, (member, built.builder))

    def _dependency(self, name: str, place: Place) -> Part:
        key = (place.request, place.commit)
        archive = self.commits.get(key, partial(self._archive, name, place))
        commit, below, whole = archive.version, place.subdirectory, self.archives.tree(archive)
        if not _has_project(whole, below):
            raise SamerunError(
                f"{self.references.shown(place.file)} takes {name} from the commit {commit}, which "
                f"has no Python project in {below or 'its top folder'}.",
                "Correct its `subdirectory`.",
            )

        def origin(asks_git: bool) -> Origin:
            return Origin.of_commit(
                below, self._checkout(name, place, commit) if asks_git else None
            )

        places = self._places_in(whole, replace(place, commit=commit))
        built = self.build(name, files_to_build(whole, below), origin, places=places)
        project = OwnProject.of(built.metadata, f"the commit {commit[:12]}")
        locked = GitOrigin(
            commit=commit,
            request=place.request,
            subdirectory=below or None,
            checkout=built.origin.checkout if built.origin.asks_git else None,
        )
        package = archive.model_copy(update={"name": project.name, "version": str(project.version)})
        dependency = SdistDependency(sdist=package, builder=built.builder, git=locked)
        return Part(project, places, None, dependency)

    def _archive(self, name: str, place: Place) -> Package:
        """The commit's archive. An unchanged `rev` keeps the commit that was locked earlier."""
        find = partial(self.files.repositories.find, name, place)
        earlier = self.earlier.git_dependency(place.request, place.commit)
        if earlier and earlier.git:
            supply_dependency(self.archives, earlier, lambda commit: find(commit)[0])
            return earlier.sdist.model_copy(update={"version": earlier.git.commit})
        repository, commit = find(place.commit or place.rev or "HEAD")
        tar = dependency_archive(self.archives.cache, repository, commit, name)
        file = commit_file(commit, tar.sha256)
        return Package(
            origin="git", name="commit", version=commit, file=file, size=tar.size, sha256=tar.sha256
        )

    def _checkout(self, name: str, place: Place, commit: str) -> Checkout:
        """Tags can be added or deleted, so what a build has learnt from them stays as locked."""
        earlier = self.earlier.git_dependency(place.request, commit)
        if earlier and earlier.git and earlier.git.checkout:
            return earlier.git.checkout
        repository, _ = self.files.repositories.find(name, place, commit)
        return Checkout(folder="", head=describe_head(repository, commit))

    def _places_in(self, tree: Tree, place: Place) -> Asked:
        """The places that a dependency's settings name. Its folders are those of its own commit."""
        top = copy_settings(tree, self.files.scratch)
        named = places_of_part(self.files.local_projects.at(top / place.subdirectory))
        for listed in (named.places, named.urls):
            for number, (name, inner) in enumerate(listed):
                if inner.kind != "folder":
                    continue
                if Path(inner.address).is_relative_to(top):
                    below = Path(inner.address).relative_to(top).as_posix()
                    same = git_place(place.address, place.file, place.rev, place.commit, below)
                    listed[number] = (
                        name,
                        replace(same, marker=inner.marker, only_for=inner.only_for),
                    )
                else:  # a commit may not choose a folder of this machine
                    listed[number] = name, replace(inner, address="", file=place.file)
        return named


def _has_project(tree: Tree, folder: str) -> bool:
    return any(posixpath.join(folder, name) in tree for name in PROJECT_FILES)
