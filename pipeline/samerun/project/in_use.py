"""The part of a project's settings that locked images use. Only a change there makes them stale."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from samerun.core.formats.digests import digest_of
from samerun.core.formats.document import canonical
from samerun.core.formats.locks import ImageSpec, Referred
from samerun.core.plan.locks import Locks
from samerun.core.plan.requirements import standard_spelling
from samerun.host.paths import starts_with_drive
from samerun.image.target import Target
from samerun.project.asked import Asked
from samerun.project.local_projects import LocalProject
from samerun.project.pins import Pins
from samerun.project.places import Place, path_of_url, plain_address
from samerun.project.references import References
from samerun.project.tool_sources import places_of_part

Row = tuple[str, ...]  # one setting, as a digest covers it


@dataclass
class InUse:
    """What the images of one snapshot take from the project, as its files are now."""

    members: dict[str, LocalProject] = field(default_factory=dict)
    repositories: dict[str, Place] = field(default_factory=dict)  # by `Place.request`
    pins: set[Row] = field(default_factory=set)  # of the file that the plan names in `pins`
    lines: dict[str | None, set[str]] = field(default_factory=dict)  # by check
    listed: set[str] = field(default_factory=set)  # the packages of those lines
    placed: set[str] = field(default_factory=set)
    excluded: set[str] = field(default_factory=set)
    settings: set[Row] = field(default_factory=set)

    def referred(self) -> Referred:
        """What the image lock records of this."""
        shared = self.lines.get(None, set())
        checks = {check: sorted(lines - shared) for check, lines in self.lines.items() if check}
        return Referred(
            requirements=sorted(shared) or None,
            checks={check: lines for check, lines in checks.items() if lines} or None,
            placed=sorted(self.placed & self.listed) or None,
            excluded=sorted(self.excluded) or None,
            settings=digest_of_rows(self.settings) if self.settings else None,
        )


def digest_of_rows(rows: set[Row]) -> str:
    return digest_of(canonical(sorted(rows)))


def find_in_use(references: References, locks: Locks) -> InUse:
    """Hold the project's settings against each of the snapshot's images."""
    found = InUse()
    sources = locks.snapshots.snapshots[references.snapshot].sources
    own_names = {source.distribution.name for source in sources if source.distribution}
    own = references.own
    for check, spec in locks.run_images(references.snapshot):
        target = Target.of(spec.python, spec.platform, spec.conda)
        asked = Asked()
        asked.extend(references.asked(check))
        lines = found.lines.setdefault(check, set())
        for requirement in filter(target.applies, asked.requirements):
            lines.add(standard_spelling(str(requirement)))
        if asked.own_extras:
            lines.update(f"{name}[{','.join(sorted({*asked.own_extras}))}]" for name in own_names)

        names = set(spec.order or spec.versions())
        places = _places(references, asked, names - own_names - {references.own_name}, spec, found)
        for name, place in places.items():
            where = _address(references, place)
            found.settings.add((name, where, place.rev, place.commit, place.subdirectory))
        found.placed |= places.keys()
        found.listed |= {canonicalize_name(line.name) for line in asked.requirements}
        for place in [*places.values(), *(place for _, place in (*asked.places, *asked.urls))]:
            found.repositories.setdefault(place.request, place)

        for override in asked.overrides:
            name = canonicalize_name(override.name)
            if not target.applies(override) and name not in names:
                found.excluded.add(name)
            if name in names or name in found.excluded:
                found.settings.add(("override", standard_spelling(str(override))))
        for stated in asked.metadata:
            if stated.name in names:
                found.settings.add((stated.name, stated.version, *map(str, stated.requirements)))
        unbuilt = [own] if own and not own.is_package else []
        for name, member in found.members.items():
            if name in places and not (places[name].is_package and member.is_built_as_member):
                unbuilt.append(member)
        for project in unbuilt:
            found.settings.update(_dependency_rows(project, target, names | found.excluded))
        for number, index in enumerate(asked.indexes):
            order = f"{number} {index.is_first} {index.is_last}"
            found.settings.add(("index", _address(references, index.place), order))
        for constraints in asked.constraints:
            found.settings.update(_pin_rows(constraints, spec))
        for constraints in asked.build_constraints:
            for image in locks.images.images:
                for builder in image.spec.with_builders():
                    if image.purpose == "build" or builder is not image.spec:
                        found.settings.update(
                            ("build", *r) for r in _pin_rows(constraints, builder)
                        )
        if references.pins:
            found.pins.update(_pin_rows(references.pins, spec))
    return found


def _places(
    references: References, asked: Asked, names: set[str], spec: ImageSpec, found: InUse
) -> dict[str, Place]:
    """The places of these packages. Each member that is found may name further ones."""
    target, releases = Target.of(spec.python, spec.platform, spec.conda), spec.versions()
    places: dict[str, Place] = {}
    has_grown = True
    while has_grown:
        has_grown = False
        for name in sorted(names - places.keys()):
            place = references.place(asked, name, target)
            if not place and name not in releases:
                place = references.url(asked, name, target)
            if place:
                places[name] = place
            if place and place.kind == "folder":
                member = found.members[name] = references.member(name, place)
                asked.extend(places_of_part(member))
                has_grown = True
    return places


def _address(references: References, place: Place) -> str:
    """A place's address, in a form that is the same in every checkout."""
    if place.kind != "git" and starts_with_drive(place.address):
        return references.shown(Path(place.address))
    if place.kind != "git" and place.address.startswith(("file:", "/")):
        return references.shown(Path(path_of_url(place.address.removeprefix("file://"))))
    return plain_address(place.address)


def _dependency_rows(project: LocalProject, target: Target, met: set[str]) -> Iterator[Row]:
    """What an image depends on in the requirements of a project that is not built.

    An extra may be in use only if all of its packages are `met`. So a new one ends its row.
    """
    metadata = project.metadata()
    lines = [Requirement(line) for line in metadata.get_all("Requires-Dist", [])]
    for extra in ["", *metadata.get_all("Provides-Extra", [])] if lines else ():
        applying = [line for line in lines if target.applies(line, [extra])]
        if not extra or all(canonicalize_name(line.name) in met for line in applying):
            spelled = (standard_spelling(str(line)) for line in applying)
            urls = (plain_address(line.url) for line in applying if line.url)
            yield project.name or "", extra, *sorted(spelled), *sorted(urls)


def _pin_rows(pins: Pins, spec: ImageSpec) -> Iterator[Row]:
    """What the pins say of the image's releases. Hashes of other files do not count."""
    target = Target.of(spec.python, spec.platform, spec.conda)
    for package in spec.packages():
        for pin in pins.of(package.name, target.may_hold) if package.origin == "pypi" else ():
            hashes = [digest for digest in pin.hashes if not digest.startswith("sha256:")]
            allows = not pin.hashes or f"sha256:{package.sha256}" in pin.hashes
            yield package.name, pin.bounds, pin.source, str(allows), *hashes
