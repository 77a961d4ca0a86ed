"""Tell resolvelib, which is pip's resolver library, about releases in the way that pip does."""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from email.message import Message
from typing import Any, Protocol, Self

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import Specifier, SpecifierSet
from packaging.utils import canonicalize_name, canonicalize_version
from packaging.version import InvalidVersion, Version
from resolvelib import AbstractProvider
from resolvelib.structs import RequirementInformation
from unearth import Link

from samerun.core.formats.locks import Package
from samerun.errors import SamerunError
from samerun.image.target import Target
from samerun.lock.pinning import Pinning
from samerun.lock.releases import IndexRelease, Releases
from samerun.project.asked import StatedMetadata

_CONFLICTS_BEFORE_PROMOTION = 5  # as in pip
_FOR_DEVELOPERS = re.compile(r"(unit-?)?test(s|ing)?|dev(el(op(ment)?)?)?|docs?|lint|typing")

Key = tuple[str, tuple[str, ...]]  # a project and its extras


@dataclass(frozen=True)
class Candidate:
    """One choice that the resolver can make for a project: a release and its wheel or sdist."""

    key: Key
    link: Link | None  # None for an `OwnProject`
    release: IndexRelease = field(compare=False)
    held_back: bool = field(default=False, compare=False)  # an sdist that needs `from_source`


Cause = RequirementInformation[Requirement, Candidate]


@dataclass(frozen=True)
class OwnProject:
    """The snapshot, a member or a Git dependency. For the resolver, it has only one release."""

    name: str
    version: Version
    metadata: Message
    label: str  # for messages, such as "the snapshot"
    extras: Sequence[str] = ()
    dependencies: bool = True  # without them, only what its extras add is installed

    @classmethod
    def of(cls, metadata: Message, label: str) -> Self:
        try:
            version = Version(metadata["Version"] or "")
        except InvalidVersion:
            version = Version("0.dev0")
        return cls(canonicalize_name(metadata["Name"]), version, metadata, label)

    @property
    def has_placeholder_version(self) -> bool:
        """Whether its version is that of a checkout without tags, which says nothing."""
        return self.version.is_devrelease and self.version < Version("0.1.1")

    def declared(self) -> list[Requirement]:
        owner = self.label[:1].upper() + self.label[1:]
        return parse_requirements(owner, self.metadata.get_all("Requires-Dist", []))


class Places(Protocol):
    """What the resolver needs to know of the packages that come from a folder or from Git."""

    def is_part(self, name: str) -> bool: ...
    def project(self, name: str) -> OwnProject | None: ...
    def follow(self, requirements: Iterable[Requirement], extras: Sequence[str]) -> None: ...
    def was_misled(self) -> bool: ...


@dataclass(frozen=True)
class Wanted:
    """The input of one resolution: the requirements of an image, and how they may be met."""

    requirements: Sequence[Requirement]
    target: Target
    snapshot: OwnProject | None
    from_source: Sequence[str]  # projects to build from an sdist if none of their wheels fits
    earlier: Sequence[Package]  # locked before, so these versions are tried first
    pinnings: Sequence[Pinning] = ()
    places: Places | None = None
    referred: Sequence[Requirement] = ()  # from the project's groups and files
    overrides: Sequence[Requirement] = ()  # in place of any package's requirements on those names
    stated: Sequence[StatedMetadata] = ()
    binds: bool = True  # other packages must accept the version of an `OwnProject`
    asker: str = "the plan"  # whose the requirements are, for messages
    lowest: bool = False  # the snapshot's own dependencies get their lowest releases
    borrowed: Collection[str] = ()  # locked only for another platform, so kept only with a wheel
    preferred: Mapping[str, str] = field(default_factory=dict)  # versions that outrank `earlier`
    stays_near: bool = False  # if a preferred version does not fit, the nearest, and not the newest


def parse_requirements(owner: str, lines: Iterable[str]) -> list[Requirement]:
    """Parse PEP 508 requirements. `owner` says whose they are, for the error message."""
    try:
        return [Requirement(line) for line in lines]
    except (InvalidRequirement, RecursionError) as error:
        raise SamerunError(
            f"{owner} has an invalid requirement: {error}", "Fix it, or choose another release."
        ) from None


class Provider(AbstractProvider[Requirement, Candidate, Key]):
    """The source of candidates and dependencies for one resolution."""

    def __init__(
        self,
        wanted: Wanted,
        releases: Releases,
        sdist_metadata: Callable[[Package], Message],
        lookahead: ThreadPoolExecutor,
    ) -> None:
        self.wanted = wanted
        self.skipped: dict[tuple[str, Version], str] = {}  # by release with bad metadata: why
        self.notes: dict[Candidate, str] = {}  # for the user, if the candidate is chosen
        self._target = wanted.target
        self._releases = releases
        self._sdist_metadata = sdist_metadata
        self._lookahead = lookahead
        self._conflicts: Counter[Key] = Counter()
        self._from_source = set(map(canonicalize_name, wanted.from_source))
        self._earlier_versions = {
            each.name: Version(each.version)
            for each in reversed(wanted.earlier)
            if each.origin == "pypi"
        } | {name: Version(version) for name, version in wanted.preferred.items()}
        self._overrides: dict[str, list[Requirement]] = {}
        for override in wanted.overrides:
            self._overrides.setdefault(canonicalize_name(override.name), []).append(override)
        own, planned = (
            wanted.snapshot,
            [*wanted.requirements, *self._overridden(wanted.referred, ())],
        )
        if own:
            # The plan may name the snapshot's project too. Then only its extras count.
            itself = [each for each in planned if canonicalize_name(each.name) == own.name]
            asked = [e for each in itself if self._target.applies(each) for e in each.extras]
            first = Requirement(f"{own.name}[{','.join([*own.extras, *asked])}]")
            planned = [first, *(each for each in planned if each not in itself)]
        self.roots = self._applicable(planned, (), "The plan")
        self.lowered = self._own_dependencies() if wanted.lowest else frozenset()
        self.pinnings = [
            replace(pinning, outranked=pinning.outranked | self.lowered)
            for pinning in wanted.pinnings
        ]
        self._outranked = self.lowered.union(*(pinning.outranked for pinning in self.pinnings))
        self._requested = list(dict.fromkeys(map(self.identify, self.roots)))

    def own(self, name: str) -> OwnProject | None:
        """The snapshot, member or Git dependency of this name, if there is one."""
        snapshot, places = self.wanted.snapshot, self.wanted.places
        if snapshot and name == snapshot.name:
            return snapshot
        return places.project(name) if places else None

    def is_pinned_exactly(self, release: IndexRelease) -> bool:
        return any(pinning.is_exactly(release) for pinning in self.pinnings)

    def identify(self, requirement_or_candidate: Requirement | Candidate) -> Key:
        item = requirement_or_candidate
        if isinstance(item, Candidate):
            return item.key
        return canonicalize_name(item.name), tuple(sorted(map(canonicalize_name, item.extras)))

    def narrow_requirement_selection(
        self,
        identifiers: Iterable[Key],
        resolutions: Mapping[Key, Candidate],
        candidates: Mapping[Key, Iterator[Candidate]],
        information: Mapping[Key, Iterator[Cause]],
        backtrack_causes: Sequence[Cause],
    ) -> Iterable[Key]:
        """Decide the projects of the latest conflict before any other."""
        involved = [
            self.identify(each)
            for cause in backtrack_causes
            for each in (cause.requirement, cause.parent)
            if each
        ]
        self._conflicts.update(key for key in involved if key not in resolutions)
        every = list(identifiers)
        return [key for key in every if key in involved] or every

    def get_preference(
        self,
        identifier: Key,
        resolutions: Mapping[Key, Candidate],
        candidates: Mapping[Key, Iterator[Candidate]],
        information: Mapping[Key, Iterator[Cause]],
        backtrack_causes: Sequence[Cause],
    ) -> Any:
        """pip's order of deciding. Of two projects that cannot both be newest, the first one is."""
        bounds = [each for cause in information[identifier] for each in cause.requirement.specifier]
        name, extras = identifier
        is_snapshot = self.wanted.snapshot and name == self.wanted.snapshot.name
        return (
            self._conflicts[identifier] < _CONFLICTS_BEFORE_PROMOTION,
            not is_snapshot,
            name not in self._outranked,  # so that no pin can hold it back
            not is_exact(bounds),
            not any(each.operator in ("<", "<=", "~=") or _is_prefix(each) for each in bounds),
            self._requested.index(identifier) if identifier in self._requested else math.inf,
            not bounds,
            f"{name}[{','.join(extras)}]" if extras else name,
        )

    def find_matches(
        self,
        identifier: Key,
        requirements: Mapping[Key, Iterator[Requirement]],
        incompatibilities: Mapping[Key, Iterator[Candidate]],
    ) -> Callable[[], Iterator[Candidate]]:
        name = identifier[0]
        bounds = SpecifierSet()
        for key in {identifier, (name, ())} & requirements.keys():
            for requirement in requirements[key]:
                bounds &= requirement.specifier
        ruled_out = set(incompatibilities[identifier])
        if own := self.own(name):
            fits = not self._binds(own) or bounds.contains(own.version, prereleases=True)
            only = Candidate(identifier, None, IndexRelease(name, own.version))
            return lambda: iter([only] if fits and only not in ruled_out else [])
        every = self._releases.of(name)
        for pinning in self.pinnings:
            every = pinning.narrow(name, every, bounds, self._releases.limitation)

        def matches() -> Iterator[Candidate]:
            for candidate in self._candidates(identifier, every, bounds):
                if candidate not in ruled_out and self._is_usable(candidate):
                    yield candidate

        return matches

    def is_satisfied_by(self, requirement: Requirement, candidate: Candidate) -> bool:
        if (own := self.own(candidate.key[0])) and not self._binds(own):
            return True
        return requirement.specifier.contains(candidate.release.version, prereleases=True)

    def get_dependencies(self, candidate: Candidate) -> list[Requirement]:
        (name, extras), metadata = candidate.key, self.metadata(candidate)
        own = self.own(name)
        owner = candidate.link.filename if candidate.link else name
        declared = parse_requirements(owner, metadata.get_all("Requires-Dist", []))
        for stated in sorted(self.wanted.stated, key=lambda stated: bool(stated.version)):
            version = canonicalize_version(candidate.release.version)
            if stated.name == name and canonicalize_version(stated.version) in ("", version):
                declared = stated.requirements
        if own and not own.dependencies:
            declared = [each for each in declared if not self._target.applies(each)]
        offered = {canonicalize_name(each) for each in metadata.get_all("Provides-Extra", [])}
        for extra in set(extras) - offered if not candidate.held_back else ():
            self.notes[candidate] = f"{owner} has no extra {extra!r}, so that adds nothing."
        itself = [Requirement(f"{name}=={candidate.release.version}")] if extras else []
        chosen = sorted(offered.intersection(extras))
        declared = self._overridden(declared, chosen)
        if own and self.wanted.places:
            self.wanted.places.follow(declared, chosen)
        return itself + self._applicable(declared, chosen, owner)

    def metadata(self, candidate: Candidate) -> Message:
        """The candidate's metadata. An sdist that is held back is not built, and so has none."""
        if candidate.link is None:
            own = self.own(candidate.key[0])
            assert own
            return own.metadata
        if candidate.held_back:
            return Message()
        if candidate.link.is_wheel:
            return self._releases.metadata(candidate.release, candidate.link)
        return self._sdist_metadata(self._releases.package(candidate.release, candidate.link))

    def _binds(self, own: OwnProject) -> bool:
        return self.wanted.binds and not own.has_placeholder_version

    def _overridden(
        self, requirements: Iterable[Requirement], extras: Sequence[str]
    ) -> list[Requirement]:
        """As in uv, an override also replaces a marker, but for its condition on an extra."""
        found = []
        for requirement in requirements:
            overrides = self._overrides.get(canonicalize_name(requirement.name))
            if overrides is None:
                found.append(requirement)
            elif "extra" not in str(requirement.marker) or self._target.applies(
                requirement, extras
            ):
                found += overrides
        return found

    def _own_dependencies(self) -> frozenset[str]:
        """The projects that the snapshot requires, also through extras that are meant for users."""
        own = self.wanted.snapshot
        if own is None:
            return frozenset()
        declared = own.declared()
        extras = sorted(self.roots[0].extras)
        while True:  # an extra may ask for further extras of the same project
            meant = [e for e in extras if not _FOR_DEVELOPERS.fullmatch(canonicalize_name(e))]
            applying = [each for each in declared if self._target.applies(each, meant)]
            itself = [each for each in applying if canonicalize_name(each.name) == own.name]
            if not (further := {e for each in itself for e in each.extras} - set(extras)):
                return frozenset(canonicalize_name(each.name) for each in applying) - {own.name}
            extras += further

    def _applicable(
        self, requirements: Iterable[Requirement], extras: Iterable[str], owner: str
    ) -> list[Requirement]:
        """The requirements that apply to the target with `extras`. Prefetches their listings."""
        kept, own = [], self.wanted.snapshot and self.wanted.snapshot.name
        for each in requirements:
            if not self._target.applies(each, extras):
                continue
            name, places = canonicalize_name(each.name), self.wanted.places
            if name != own and not (places and places.is_part(name)):
                if each.url and not (places and self.own(owner)):
                    raise SamerunError(
                        f"{owner} requires {each.name} by URL, and a lock cannot hold a URL.",
                        "Choose another release of it.",
                    )
                self._lookahead.submit(self._releases.of, each.name)
            if each.extras and each.specifier:  # bounds on `name[extra]` are bounds on `name` too
                kept.append(Requirement(f"{each.name}{each.specifier}"))
            kept.append(each)
        return kept

    def _candidates(
        self, key: Key, newest_first: list[IndexRelease], bounds: SpecifierSet
    ) -> Iterable[Candidate]:
        """The releases within `bounds` that fit the target: pinned, locked, then newest first.

        The first one usually does, so the files of the others are looked at only on demand.
        """
        name, earlier = key[0], self._earlier_versions.get(key[0])

        def fitting(releases: Iterable[IndexRelease]) -> Iterator[Candidate]:
            found = (self._candidate(key, release, newest_first, bounds) for release in releases)
            return bounds.filter(filter(None, found), key=lambda choice: choice.release.version)

        if name in self.lowered:
            return self._lowest_first(list(fitting(newest_first)))
        if self.wanted.stays_near and earlier and name in self.wanted.preferred:
            return _nearest_first(list(fitting(newest_first)), earlier)
        ranked = sorted(newest_first, key=lambda release: release.version != earlier)
        if name in self.wanted.borrowed and ranked and ranked[0].version == earlier:
            locked = self._candidate(key, ranked[0], newest_first, bounds)
            if locked and locked.held_back:
                ranked = newest_first
        for pinning in reversed(self.pinnings):
            ranked = pinning.wanted_first(name, ranked)
        return fitting(ranked)

    def _candidate(
        self, key: Key, release: IndexRelease, every: list[IndexRelease], bounds: SpecifierSet
    ) -> Candidate | None:
        """One of `every` release with its best file, if it is within `bounds` and one fits.

        pip builds any sdist. Here it takes `from_source` if this release or a newer one has wheels,
        since the build is then probably hard, or the release ancient.
        """
        if not bounds.contains(release.version, prereleases=True):
            return None
        wheel = self._releases.wheel(release, self._target)
        link = wheel or self._releases.sdist(release, self._target)
        if not link:
            return None
        if link.is_yanked:
            is_locked = release.version == self._earlier_versions.get(key[0])
            if not (is_locked or self.is_pinned_exactly(release) or is_exact(bounds)):
                return None
        if wheel or key[0] in self._from_source or self._releases.was_locked(link):
            return Candidate(key, link, release)
        held_back = bool(release.wheels) or _newer_has_wheels(release, every, bounds)
        return Candidate(key, link, release, held_back)

    def _lowest_first(self, found: list[Candidate]) -> list[Candidate]:
        """Releases from before this Python mostly fail to build, so they come last."""
        ranked = sorted(found, key=lambda each: (each.held_back, each.release.version))
        if ranked and ranked[0] != found[-1]:
            name, passed = ranked[0].release.name, found[-1].release.version
            self.notes[ranked[0]] = (
                f"{name} {ranked[0].release.version} is the lowest with a wheel for "
                f"{self._target}. To build {passed} instead, add {name} to `from_source`."
            )
        return ranked

    def _is_usable(self, candidate: Candidate) -> bool:
        """Whether the candidate supports this Python. Like pip, skip it if its metadata is bad."""
        if candidate.link is None or candidate.held_back:
            return True
        metadata, release = self.metadata(candidate), candidate.release
        if fault := self._releases.fault_in(release, metadata):
            note = f"{release.name} {release.version} was skipped, as pip would skip it: {fault}."
            self.skipped[release.name, release.version] = note
        return not fault and self._target.satisfies(metadata["Requires-Python"])


def _newer_has_wheels(
    release: IndexRelease, newest_first: list[IndexRelease], bounds: SpecifierSet
) -> bool:
    """Whether a newer final release within `bounds` has wheels."""
    for other in newest_first:
        if other is release:
            break
        if other.wheels and not other.version.is_prerelease and bounds.contains(other.version):
            return True
    return False


def _nearest_first(newest_first: list[Candidate], version: Version) -> list[Candidate]:
    """That version, then older ones, then newer ones. Those that lack a wheel come last."""
    older = [candidate for candidate in newest_first if candidate.release.version <= version]
    newer = [candidate for candidate in newest_first if candidate.release.version > version]
    return sorted([*older, *reversed(newer)], key=lambda candidate: candidate.held_back)


def _is_prefix(bound: Specifier) -> bool:
    return bound.operator == "==" and "*" in bound.version


def is_exact(bounds: Iterable[Specifier]) -> bool:
    """Whether the bounds name one release."""
    return any(each.operator in ("==", "===") and not _is_prefix(each) for each in bounds)
