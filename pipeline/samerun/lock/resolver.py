"""Choose an image's Python packages, with pip's own resolver library.

pip cannot resolve for another Python, and both pip and uv run an sdist's code on the host to learn
its dependencies. Here `sdist_metadata` learns them in a container.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from email.message import Message
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version
from resolvelib import (
    AbstractProvider,
    BaseReporter,
    ResolutionImpossible,
    ResolutionTooDeep,
    Resolver,
)
from resolvelib.structs import RequirementInformation
from unearth import Link

from samerun.core.formats.locks import Package
from samerun.core.text import some
from samerun.errors import SamerunError
from samerun.fetch.archives import DOWNLOADS_AT_ONCE
from samerun.lock.releases import IndexRelease, Releases
from samerun.lock.target import Target
from samerun.store.threads import in_parallel

_MAX_ROUNDS = 20_000

Key = tuple[str, tuple[str, ...]]  # a project and its extras


@dataclass(frozen=True)
class Candidate:
    """One choice that the resolver can make for a project: a release and its wheel or sdist."""

    key: Key
    link: Link
    release: IndexRelease = field(compare=False)


@dataclass(frozen=True)
class Wanted:
    """The input of one resolution: the requirements of an image, and how they may be met."""

    requirements: Sequence[Requirement]
    target: Target
    without: str | None  # the snapshot's project; the snapshot meets any requirement on it
    from_source: Collection[str]  # projects to build from an sdist if none of their wheels fits
    earlier: Sequence[Package]  # locked before, so these versions are tried first


def parse_requirements(owner: str, lines: Iterable[str]) -> list[Requirement]:
    """Parse PEP 508 requirements. `owner` says whose they are, for the error message."""
    try:
        return [Requirement(line) for line in lines]
    except InvalidRequirement as error:
        raise SamerunError(
            f"{owner} has an invalid requirement: {error}", "Fix it, or choose another release."
        ) from None


def resolve(
    wanted: Wanted, releases: Releases, sdist_metadata: Callable[[Package], Message]
) -> list[Package]:
    """The packages that meet `wanted`, sorted by name: wheels, or sdists where no wheel fits."""
    lookahead = ThreadPoolExecutor(DOWNLOADS_AT_ONCE)
    provider = _Provider(wanted, releases, sdist_metadata, lookahead)
    try:
        roots = provider.applicable(wanted.requirements, (), "The plan")
        chosen = Resolver(provider, BaseReporter()).resolve(roots, _MAX_ROUNDS).mapping
    except ResolutionImpossible as error:
        raise provider.explain(list(error.causes)) from None
    except ResolutionTooDeep:
        raise SamerunError(
            f"No set of packages for {wanted.target} was found in {_MAX_ROUNDS:,} steps.",
            "Narrow the plan's `requirements` with lower bounds.",
        ) from None
    finally:
        lookahead.shutdown(wait=False, cancel_futures=True)
    plain = [chosen[key] for key in sorted(chosen) if not key[1]]
    return in_parallel(
        lambda each: releases.package(each.release, each.link), plain, DOWNLOADS_AT_ONCE
    )


class _Provider(AbstractProvider[Requirement, Candidate, Key]):
    """The adapter that tells resolvelib about releases and their dependencies."""

    def __init__(
        self,
        wanted: Wanted,
        releases: Releases,
        sdist_metadata: Callable[[Package], Message],
        lookahead: ThreadPoolExecutor,
    ) -> None:
        self._wanted = wanted
        self._target = wanted.target
        self._releases = releases
        self._sdist_metadata = sdist_metadata
        self._lookahead = lookahead
        self._earlier_versions = {
            each.name: Version(each.version)
            for each in reversed(wanted.earlier)
            if each.origin == "pypi"
        }

    def applicable(
        self, requirements: Iterable[Requirement], extras: Iterable[str], owner: str
    ) -> list[Requirement]:
        """The requirements that apply to the target with `extras`. Prefetches their listings."""
        kept = [
            each
            for each in requirements
            if self._target.applies(each, extras)
            and canonicalize_name(each.name) != self._wanted.without
        ]
        for each in kept:
            if each.url:
                raise SamerunError(
                    f"{owner} requires {each.name} by URL, and a lock cannot hold a URL.",
                    "Give the snapshot `dependencies = false`, and list what it needs in "
                    "`requirements`.",
                )
            self._lookahead.submit(self._releases.of, each.name)
        # Bounds on `name[extra]` are bounds on `name` too.
        return kept + [Requirement(f"{each.name}{each.specifier}") for each in kept if each.extras]

    def identify(self, requirement_or_candidate: Requirement | Candidate) -> Key:
        item = requirement_or_candidate
        if isinstance(item, Candidate):
            return item.key
        return canonicalize_name(item.name), tuple(sorted(item.extras))

    def get_preference(
        self,
        identifier: Key,
        resolutions: Mapping[Key, Candidate],
        candidates: Mapping[Key, Iterator[Candidate]],
        information: Mapping[Key, Iterator[RequirementInformation[Requirement, Candidate]]],
        backtrack_causes: Sequence[RequirementInformation[Requirement, Candidate]],
    ) -> Any:
        """Decide exact pins first, then projects in conflict, then those with an upper bound."""
        operators = {
            s.operator for each in information[identifier] for s in each.requirement.specifier
        }
        in_conflict = any(
            self.identify(cause.requirement) == identifier for cause in backtrack_causes
        )
        return "==" not in operators, not in_conflict, not operators & {"<", "<=", "~="}, identifier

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
        exact = any(each.operator in ("==", "===") and "*" not in each.version for each in bounds)
        earlier = self._earlier_versions.get(name)
        usable = {
            release.version: Candidate(identifier, link, release)
            for release in self._releases.of(name)
            if bounds.contains(release.version, prereleases=True)
            and (link := self._file(release))
            and (exact or release.version == earlier or not link.is_yanked)
        }
        found = [usable[version] for version in bounds.filter(usable)]
        newest_wheel = next((each.release.version for each in found if each.link.is_wheel), None)

        def priority(each: Candidate) -> tuple[bool, bool]:
            # When backtracking, try old wheels before building old sdists.
            old_sdist = (
                newest_wheel and not each.link.is_wheel and each.release.version < newest_wheel
            )
            return each.release.version != earlier, bool(old_sdist)

        return lambda: (
            each
            for each in sorted(found, key=priority)
            if each not in ruled_out
            and self._target.satisfies(self._metadata(each)["Requires-Python"])
        )

    def is_satisfied_by(self, requirement: Requirement, candidate: Candidate) -> bool:
        return requirement.specifier.contains(candidate.release.version, prereleases=True)

    def get_dependencies(self, candidate: Candidate) -> list[Requirement]:
        (name, extras), file = candidate.key, candidate.link.filename
        declared = parse_requirements(file, self._metadata(candidate).get_all("Requires-Dist", []))
        itself = [Requirement(f"{name}=={candidate.release.version}")] if extras else []
        return itself + self.applicable(declared, extras, file)

    def explain(self, causes: list[RequirementInformation[Requirement, Candidate]]) -> SamerunError:
        """The error for a failed resolution: a missing release, a missing wheel or a conflict."""

        def asker(cause: RequirementInformation[Requirement, Candidate]) -> str:
            parent = cause.parent
            return (
                f"{parent.release.name} {parent.release.version}"
                if parent
                else "the plan or its snapshot"
            )

        for cause in causes:
            requirement = cause.requirement
            wish = f"{requirement.name}{requirement.specifier}, which {asker(cause)} requires"
            every = self._releases.of(requirement.name)
            matching = [
                each for each in every if requirement.specifier.contains(each.version, True)
            ]
            if not matching:
                return SamerunError(f"No index has {wish}.", missing_release_advice(every))
            if not any(map(self._file, matching)):
                return SamerunError(
                    f"There is no wheel for {self._target} of {wish}.",
                    "Choose a release or a Python that has one, or have it built from its sdist "
                    f'with `from_source = ["{requirement.name}"]`.',
                )
        wishes = dict.fromkeys(f"{asker(cause)} requires {cause.requirement}" for cause in causes)
        return SamerunError(
            f"The requirements cannot all be met for {self._target}: {some(wishes, 8)}.",
            "Loosen one of them, or give the snapshot `dependencies = false`.",
        )

    def _file(self, release: IndexRelease) -> Link | None:
        # A release that has wheels, but none for this target, is probably hard to build. Its sdist
        # is used only if the plan names it in `from_source`.
        may_build = not release.wheels or release.name in self._wanted.from_source
        wheel = self._releases.wheel(release, self._target)
        return wheel or (self._releases.sdist(release, self._target) if may_build else None)

    def _metadata(self, candidate: Candidate) -> Message:
        if candidate.link.is_wheel:
            return self._releases.metadata(candidate.release, candidate.link)
        return self._sdist_metadata(self._releases.package(candidate.release, candidate.link))


def missing_release_advice(releases: Sequence[IndexRelease]) -> str:
    """The next step to suggest when none of a project's `releases` is the one asked for."""
    if not releases:
        return "Check the name, and pip's index settings (`pip config list`)."
    return f"The newest releases are {some(str(each.version) for each in releases[:5])}."
