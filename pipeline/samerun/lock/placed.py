"""The packages of one image that the project takes from a folder, from Git or from an index."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from samerun.errors import SamerunError
from samerun.fetch.index import Index
from samerun.image.target import Target
from samerun.lock.indexes import pages_for
from samerun.lock.parts import Part, PartBuilder
from samerun.lock.provider import OwnProject
from samerun.project.asked import Asked
from samerun.project.pins import Pins
from samerun.project.places import Place, place_at
from samerun.project.references import References


class Placed:
    """The resolver's guide to one image's places. It builds a part when that is first needed.

    A part may name further places. `was_misled` is then set if the resolver has already looked
    for one of those packages on an index, so that its result must be thrown away.
    """

    def __init__(
        self, references: References, check: str | None, target: Target, builder: PartBuilder
    ) -> None:
        self.asked = Asked()
        self.asked.extend(references.asked(check))
        self.parts: dict[str, Part] = {}
        self.references = references
        self._target = target
        self._builder = builder
        self._looked_up: dict[str, Place | None] = {}

    def was_misled(self) -> bool:
        """Whether a place has become known too late. It holds from the next resolution on."""
        looked_up, self._looked_up = self._looked_up, {}
        return any(self._place(name) != place for name, place in looked_up.items())

    def requirements(self) -> list[Requirement]:
        """The project's requirements. One that is only a repository's address gets its name."""
        found = []
        for requirement in filter(self._target.applies, [*self.asked.requirements]):
            guess = canonicalize_name(requirement.name)
            place = self._place(guess)
            if place and place.kind == "git" and not place.is_named:
                requirement = Requirement(str(requirement))
                requirement.name = self._builder.of_commit(guess, place).project.name
                self.asked.places.insert(0, (requirement.name, replace(place, is_named=True)))
            found.append(requirement)
        return found

    def pins(self) -> list[Pins]:
        """The plan's `pins` and the project's constraints."""
        return [*filter(None, [self.references.pins]), *self.asked.constraints]

    def is_part(self, name: str) -> bool:
        place = self._place(name)
        return bool(place and place.kind in ("folder", "git"))

    def project(self, name: str) -> OwnProject | None:
        """The package's only candidate, if it comes from a folder or from Git."""
        if name not in self._looked_up:
            self._looked_up[name] = self._place(name)
        place = self._looked_up[name]
        if not place or place.kind not in ("folder", "git"):
            return None
        if name not in self.parts:
            build = self._builder.of_commit if place.kind == "git" else self._builder.of_folder
            part = build(name, place)
            if part.project.name != name:
                raise SamerunError(
                    f"{self.references.shown(place.file)} takes {name} from "
                    f"{part.project.label}, which holds the project {part.project.name}.",
                    "Correct the name or the place. For a line with only a path, write "
                    f"`{part.project.name} @ file:PATH`.",
                )
            self.parts[name] = part
            self.asked.extend(part.asked)
            self.follow(part.project.declared(), ())
        return self.parts[name].project

    def follow(self, requirements: Iterable[Requirement], extras: Sequence[str]) -> None:
        """Note the places of those of a project's requirements that have a URL."""
        for requirement in requirements:
            name = canonicalize_name(requirement.name)
            if (
                requirement.url
                and self._target.applies(requirement, extras)
                and not self._place(name)
            ):
                self.asked.places.append((name, self._behind(name, requirement.url)))

    def pages(self, index: Index, name: str) -> list[str]:
        """The pages of the user's indexes on which the package may be looked for."""
        if self._is_hashed(name):  # then any index has the same bytes, or is refused
            return index.locations(name)
        return pages_for(index, name, self._place(name), self.asked)

    def _is_hashed(self, name: str) -> bool:
        for pins in self.pins():
            entries = pins.of(name, self._target.may_hold)
            if entries and all(pin.hashes for pin in entries):
                return not self.references.outranks_pins
        return False

    def _place(self, name: str) -> Place | None:
        return self.references.place(self.asked, name, self._target)

    def _behind(self, name: str, url: str) -> Place:
        """The place that a URL in a wheel's metadata stands for. A path there is the build's."""
        if written := self.references.url(self.asked, name, self._target):
            return written
        file = self.references.own_file
        try:
            place = place_at(url, file.parent, file)
        except ValueError as error:
            raise SamerunError(f"The address of {name} is invalid: {error}.", "Fix it.") from None
        if place.kind == "folder":
            raise SamerunError(
                f"A build requires {name} from a path that no settings file has.",
                "Name its folder in the snapshot's `members`.",
            )
        return place


class ForBuilds:
    """The same guide for a build image, which can hold only releases.

    `own` has the places of the member or Git dependency that is built, if it is one.
    """

    def __init__(self, references: References, target: Target, own: Asked | None) -> None:
        self.references = references
        self.asked = references.asked(None)
        if own:
            self.asked = replace(self.asked, places=own.places)
        self.parts: dict[str, Part] = {}
        self._target = target

    def refuse_parts(self, owner: str, requirements: Iterable[Requirement]) -> None:
        """Raise if the project takes one of these build requirements from a folder or from Git."""
        for requirement in filter(self._target.applies, requirements):
            name = canonicalize_name(requirement.name)
            place = self.references.place(self.asked, name, self._target, with_pins=False)
            if place and place.kind in ("folder", "git"):
                raise SamerunError(
                    f"The build of {owner} requires {name}, which "
                    f"{self.references.shown(place.file)} takes from a folder or from Git. A build "
                    "image can hold only releases.",
                    "Put that code into the project, and name it in `backend-path`.",
                )

    def pages(self, index: Index, name: str) -> list[str]:
        place = self.references.place(self.asked, name, self._target, with_pins=False)
        pins, asked = self.references.pins, self.asked
        if pins and pins.is_lock and not any(listed.is_last for listed in asked.indexes):
            asked = replace(asked, indexes=[])  # those are for what that lock has
        return pages_for(index, name, place if place and place.kind == "index" else None, asked)
