"""Follow a plan's references into the project: its groups, files, members and their sources."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from email.message import Message
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from packaging.markers import Marker
from packaging.utils import canonicalize_name

from samerun.core.text import nearest, short_list
from samerun.errors import SamerunError
from samerun.host.paths import inside, real_path, relative_path
from samerun.image.target import Target
from samerun.models.consent import Consent
from samerun.project.asked import Asked, LineReader
from samerun.project.local_projects import (
    PROJECT_FILES,
    LocalProject,
    LocalProjects,
    folders_matching,
)
from samerun.project.pins import Pins
from samerun.project.places import Place, folder_place
from samerun.project.plan import Project
from samerun.project.tool_sources import places_of, policy_of
from samerun.sources.git import repository_top


class References:
    """All that one snapshot takes from the project's own files.

    `top` is the folder that has the snapshot's settings, if there is one. For a commit, it is a
    copy of them.
    """

    def __init__(
        self,
        project: Project,
        snapshot: str,
        top: Path | None,
        pins: Mapping[str, Pins],
        projects: LocalProjects,
        consent: Consent,
    ) -> None:
        self.snapshot = snapshot
        self.top = top and top.resolve()
        self._project = project
        self._plan = project.plan
        self._settings = project.plan.settings(snapshot)
        self._resolving = project.plan.resolving(snapshot)
        self._projects = projects
        self._consent = consent
        self._asked: dict[str | None, Asked] = {}
        self.pins = pins.get(self._resolving.pins or "")
        origin = f"The `project` of the snapshot {snapshot!r}"
        self.own = projects.at(inside(top, self._settings.project or "", origin)) if top else None

    @property
    def extras(self) -> list[str]:
        return [*map(canonicalize_name, self._settings.extras or ())]

    @property
    def own_name(self) -> str:
        return (self.own and self.own.name) or ""

    @property
    def outranks_pins(self) -> bool:
        """Whether the snapshot may get other versions than the pinned ones."""
        return bool(self._resolving.requirements or self._resolving.resolution)

    @property
    def own_file(self) -> Path:
        """The file that an error about the snapshot's own requirements names."""
        return self.own.file if self.own else self._project.plan_file

    def unbuilt_metadata(self) -> Message | None:
        """The dependencies of a project that is no package, if it has any."""
        if not self.own or self.own.is_package:
            return None
        metadata = self.own.metadata()
        return metadata if "Requires-Dist" in metadata else None

    def asked(self, check: str | None) -> Asked:
        """What the project asks of the snapshot's image for this check."""
        if check not in self._asked:
            groups, files = [*self._resolving.groups], [*self._resolving.requirement_files]
            if check:
                groups += self._plan.checks[check].groups or ()
                files += self._plan.checks[check].requirement_files or ()
            asked = Asked()
            asked.extend(self._listed_members)
            if self.own:
                asked.extend(places_of(self.own))
                asked.extend(policy_of(self.own))
                asked.extend(self._whole_workspace)
            for name in groups:
                asked.extend(self._group(name))
            reader = LineReader(self._project.folder, self._name_of)
            for file in files:
                asked.extend(reader.read_file(file, self._require_readable))
            asked.choose(asked.requirements)
            for extra in (*self.extras, *asked.own_extras) if self.own else ():
                asked.choices.append((None, (self.own_name, canonicalize_name(extra))))
            self._asked[check] = asked
        return self._asked[check]

    def place(
        self, asked: Asked, name: str, target: Target, with_pins: bool = True
    ) -> Place | None:
        """Where the project takes the package `name` from, unless that is the user's indexes."""
        pins = [*asked.constraints, *filter(None, [self.pins])] if with_pins else []
        locked = [pin.place for file in pins for pin in file.of(name, target.may_hold) if pin.place]
        for pattern, place in asked.places:
            is_for_it = pattern == name or (place.kind == "index" and fnmatchcase(name, pattern))
            if not is_for_it or (place.marker and not target.may_hold(Marker(place.marker))):
                continue
            if not place.only_for or place.only_for in asked.chosen():
                return with_locked_commit(place, locked)
        return next(iter(locked), None)

    def url(self, asked: Asked, name: str, target: Target) -> Place | None:
        """The place that a project's settings give for a dependency that is written with a URL."""
        for other, place in asked.urls:
            if other == name and (not place.marker or target.may_hold(Marker(place.marker))):
                return place
        return None

    def member(self, name: str, place: Place) -> LocalProject:
        """The project in a folder that the project names. Raises unless it may be used."""
        if not place.address:
            raise SamerunError(
                f"{name} is to come from a workspace that has no such member, or from a folder "
                f"outside a commit. See {self.shown(place.file)}.",
                "Add its folder to tool.uv.workspace.members, or correct the name.",
            )
        folder = real_path(place.address, self._project.folder)
        if self._is_copy(place.file) and not self._is_copy(folder):
            raise SamerunError(
                f"{self.shown(place.file)} of the snapshot {self.snapshot!r} takes {name} from a "
                "folder outside its commit.",
                "Check the commit out, and name that folder as the snapshot's `path`.",
            )
        self._require_readable(folder, name)
        if not any((folder / file).is_file() for file in PROJECT_FILES):
            raise SamerunError(
                f"{self.shown(place.file)} takes {name} from the folder {self.shown(folder)}, "
                "where there is no pyproject.toml or setup.py.",
                "Correct the path. If it is a submodule, run `git submodule update --init`.",
            )
        return self._projects.at(folder)

    def shown(self, path: Path) -> str:
        """A path as messages and digests have it: from the plan's folder, or the commit's top."""
        start = self.top if self.top and self._is_copy(path) else self._project.folder.resolve()
        return relative_path(path, start)

    def _require_readable(self, path: Path, name: str = "requirements") -> None:
        """Raise if a file or folder lies outside the repository, unless the user approves."""
        real = real_path(path, self._project.folder)
        if any(real.is_relative_to(own) for own in self._own_folders):
            return
        if self._project.is_unpacked:  # a bundle may not choose a path of this machine
            raise SamerunError(
                f"The unpacked project takes {name} from outside its folder.",
                "Copy that into the folder, and name it in the plan.",
            )
        self._consent.require_path(self._project.plan_file, name, real)

    def _is_copy(self, path: Path) -> bool:
        return bool(self._settings.git and self.top and path.is_relative_to(self.top))

    @cached_property
    def _own_folders(self) -> list[Path]:
        """The repositories of the plan and of the snapshot, or outside Git their folders."""
        folders = [self._project.folder.resolve(), *filter(None, [self.top])]
        return [
            folder if self._is_copy(folder) else repository_top(folder) or folder
            for folder in folders
        ]

    @cached_property
    def _listed_members(self) -> Asked:
        """The snapshot's `members`, each as a requirement with its place."""
        asked, plan_file = Asked(), self._project.plan_file
        start = self.top if self._settings.git else self._project.folder
        if start is None:
            return asked
        for pattern in self._settings.members or ():
            if self._settings.git or self._project.is_unpacked:  # then a bundle may have chosen it
                inside(start, pattern, f"One of the `members` in {plan_file}")
            folders = list(_project_folders(start, pattern))
            if not folders:
                raise SamerunError(
                    f"{plan_file}: `members` has {pattern}, where there is no Python project.",
                    "Name a folder with a pyproject.toml or setup.py.",
                )
            for folder in folders:
                file = folder / PROJECT_FILES[0] if self._settings.git else plan_file
                place = folder_place(str(folder.absolute()), start, file)
                if (member := self.member(folder.name, place)) is not self.own:
                    name = member.name or canonicalize_name(folder.name)
                    asked.extend(LineReader(start).read([name], file, "`members`"))
                    asked.places.append((name, place))
        return asked

    @cached_property
    def _all_members(self) -> list[LocalProject]:
        """The members of a workspace whose root is no project, since `uv sync` installs those."""
        if not self.own or "project" in self.own.settings or self._settings.dependencies is False:
            return []
        return self.own.members

    @cached_property
    def _whole_workspace(self) -> Asked:
        names = [member.name for member in self._all_members if member.name]
        return LineReader(self._project.folder).read(names, self.own_file, "its members' names")

    def _group(self, name: str) -> Asked:
        """A dependency group of the first project that has it, with the places of its packages."""
        projects = [self.own] if self.own and not self._settings.git else []
        members = self._all_members if projects else []
        projects.append(self._projects.at(self._project.folder))
        projects += [project.workspace for project in projects]
        having = [project for project in projects if name in project.group_names()][:1]
        having += [member for member in members if name in member.group_names()]
        asked = Asked()
        for project in having:
            reader = LineReader(project.folder, self._name_of)
            group = reader.read(project.group(name), project.file, f"the group {name}")
            if project is not self.own:
                names = {canonicalize_name(line.name) for line in group.requirements}
                asked.places += places_of(project, names).places
            if not self.own or project.workspace is not self.own.workspace:
                asked.indexes += policy_of(project).indexes
            asked.extend(group)
            asked.choices.append((None, (project.name or "", name)))
        if having:
            return asked
        known = [group for project in projects for group in project.group_names()]
        files = short_list(dict.fromkeys(self.shown(project.file) for project in projects))
        raise SamerunError(
            f"{self._project.plan_file} names the group {name!r} in `groups`, and there is no such "
            f"dependency group in {files}.",
            f"Did you mean {nearest(name, known)!r}?" if known else "Add it, or take it out.",
        )

    def _name_of(self, folder: Path) -> str:
        """The name of the project in a folder, or "" if it is the one under test."""
        real = real_path(folder, self._project.folder)
        if self.own and real == self.own.folder:
            return ""
        self._require_readable(real, folder.name)
        if not real.is_dir():
            return canonicalize_name(folder.name)
        name = self._projects.at(real).name
        is_own = real == self._project.folder.resolve() and self._settings.path is None
        return name or ("" if is_own else canonicalize_name(folder.name))


def with_locked_commit(place: Place, locked: Sequence[Place]) -> Place:
    """A repository's place with the commit that the project's own lock has for its revision."""
    for other in locked if place.kind == "git" and not place.commit else ():
        is_exported = len(other.rev) == 40 and not other.commit and len(place.rev) != 40
        if other.kind == "git" and (other.rev == place.rev or is_exported):
            return replace(place, commit=other.rev if is_exported else other.commit)
    return place


def _project_folders(start: Path, pattern: str) -> Iterator[Path]:
    folders = (
        [start / pattern] if (start / pattern).is_dir() else folders_matching(start, [pattern])
    )
    for folder in folders:
        if any((folder / file).is_file() for file in PROJECT_FILES):
            yield folder
