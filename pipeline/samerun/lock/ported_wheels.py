"""Give an image's Python packages their files for another platform, and follow their markers."""

from collections.abc import Callable, Collection, Mapping, Sequence
from email.message import Message
from functools import partial
from typing import NamedTuple, NoReturn

from installer.utils import parse_metadata_file
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from unearth import Link

from samerun.core.formats.locks import Package
from samerun.core.plan.requirements import valid_requirements
from samerun.fetch.archives import DOWNLOADS_AT_ONCE, Archives
from samerun.image.target import Target
from samerun.image.wheels import wheel_metadata
from samerun.lock.existing import ExistingLocks
from samerun.lock.provider import Wanted, parse_requirements
from samerun.lock.releases import IndexRelease, Releases
from samerun.lock.resolver import Unresolvable, resolve
from samerun.store.threads import Memo, in_parallel
from samerun.store.tree import files_of


class NotPortable(Exception):
    """The reason, as a sentence, why the other platform cannot have a locked version."""


class Side(NamedTuple):
    """What is asked of an image on one platform."""

    requirements: list[Requirement]
    projects: Mapping[str, list[Requirement]]  # those of the snapshot and of each member
    constraints: Sequence[Requirement] = ()


def reached(
    roots: Sequence[Requirement], requires: Callable[[str], list[Requirement]], target: Target
) -> dict[str, list[Requirement]]:
    """Each package that installing `roots` brings, with the requirements that ask for it."""
    found: dict[str, list[Requirement]] = {}
    seen: set[tuple[str, str]] = set()
    ahead = [root for root in roots if target.applies(root)]
    while ahead:
        requirement = ahead.pop()
        name = canonicalize_name(requirement.name)
        found.setdefault(name, []).append(requirement)
        for extra in ("", *map(canonicalize_name, requirement.extras)):
            if (name, extra) not in seen:
                seen.add((name, extra))
                ahead += [line for line in requires(name) if target.applies(line, [extra])]
    return found


class WheelPorter:
    """A finder of the same releases' wheels for another platform, on the user's own indexes."""

    def __init__(self, archives: Archives) -> None:
        self._archives = archives
        self._releases = Releases(archives, ExistingLocks(None))
        self._requirements = Memo[list[Requirement]]()

    def port(
        self,
        packages: Sequence[Package],
        order: Collection[str],
        sides: tuple[Side, Side],
        targets: tuple[Target, Target],
        cutoff: str | None,
    ) -> list[Package]:
        """The packages for the second target. A marker may leave one out, or ask for one more.

        That one is the newest from before `cutoff` that changes no other version.
        """
        (old, new), (old_target, new_target) = sides, targets
        present = {str(canonicalize_name(package.name)): package for package in packages}
        in_parallel(self._requires, packages, DOWNLOADS_AT_ONCE)

        def requires(side: Side, target: Target, name: str) -> list[Requirement]:
            if name in present:
                return self._requires(self.counterpart(present[name], target))
            return side.projects.get(name, [])

        before = reached(old.requirements, partial(requires, old, old_target), old_target)
        # What no known line asks for, such as what a build back end asked for, is needed still.
        others = valid_requirements(sorted({*present, *order} - before.keys()))
        before |= reached(others, partial(requires, old, old_target), old_target)
        after = reached(
            [*new.requirements, *others], partial(requires, new, new_target), new_target
        )

        kept = [self.counterpart(present[name], new_target) for name in present if name in after]
        lacking = after.keys() - before.keys() - new.projects.keys()
        asked = [line for name in sorted(lacking) for line in after[name]]
        added = self._resolved(asked, new.constraints, kept, new_target, cutoff) if asked else []
        return sorted([*kept, *added], key=lambda package: package.name)

    def counterpart(self, package: Package, target: Target) -> Package:
        """The package itself if it fits `target`, or else its release's wheel that does."""
        if not package.is_compiled_wheel or target.fits(package.file):
            return package
        release, _ = self._listed(package)
        if not release:
            raise NotPortable(f"No index of yours has {package.file}, so none has its counterpart.")
        if not (link := self._releases.wheel(release, target)):
            raise NotPortable(f"{package.name} {package.version} has no wheel for {target}.")
        # Two indexes may spell one version differently.
        return self._releases.package(release, link).model_copy(update={"version": package.version})

    def _listed(self, package: Package) -> tuple[IndexRelease, Link] | tuple[None, None]:
        """A locked wheel's link, and its release as the index with that very wheel lists it.

        On another index, a private package's name and version may be a stranger's.
        """
        for page in self._archives.mirrors().index().locations(package.name):
            for release in self._only_on(page).of(package.name):
                for link in (wheel.link for wheel in release.wheels):
                    if (
                        link.filename == package.file
                        and self._hash(release, link) == package.sha256
                    ):
                        return release, link
        return None, None

    def _hash(self, release: IndexRelease, link: Link) -> str:
        for stated in (link.hash_option or {}).get("sha256", ()):
            return stated.lower()
        return self._releases.package(release, link).sha256

    def _only_on(self, page: str) -> Releases:
        return self._releases.through(lambda _index, _name: [page])

    def _requires(self, package: Package) -> list[Requirement]:
        def read() -> list[Requirement]:
            lines = self._metadata(package).get_all("Requires-Dist", [])
            return parse_requirements(package.file, lines)

        return self._requirements.get(package, read)

    def _metadata(self, package: Package) -> Message:
        if package.origin == "git":
            return Message()  # only a build could tell
        if not package.is_wheel:
            stated = files_of(self._archives.tree(package)).get("PKG-INFO")
            return parse_metadata_file(stated.read().decode(errors="replace") if stated else "")
        if package.is_compiled_wheel:  # the index may spare us a large download
            release, link = self._listed(package)
            if release and link:
                return self._releases.metadata(release, link)
        return wheel_metadata(package.file, self._archives.tree(package))

    def _resolved(
        self,
        asked: list[Requirement],
        constraints: Sequence[Requirement],
        kept: list[Package],
        target: Target,
        cutoff: str | None,
    ) -> list[Package]:
        """The further packages that only the new platform is asked to have."""

        def refuse(sdist: Package) -> NoReturn:
            raise Unresolvable(f"{sdist.name} {sdist.version} has no wheel for {target}.", "")

        lines = []
        for line in asked:
            if line.url:  # on an index, that name may be a stranger's
                raise NotPortable(f"It needs {line.name} only there, and names an address for it.")
            lines.append(Requirement(f"{line.name}[{','.join(line.extras)}]{line.specifier}"))
        versions = {package.name: package.version for package in kept}
        while True:  # only the versions that prove to matter are fixed, as no index has some
            wanted = Wanted(lines, target, None, [], kept, asker="the bundle")
            try:
                chosen = resolve(wanted, self._releases.until(cutoff), refuse).packages
            except Unresolvable as error:
                raise NotPortable(error.problem) from None
            pins = []
            for package in chosen:
                if (version := versions.get(package.name, package.version)) != package.version:
                    pins += valid_requirements([f"{package.name}=={version}"])
                pins += [
                    line for line in constraints if canonicalize_name(line.name) == package.name
                ]
            pins = [pin for pin in pins if pin not in lines]
            if not pins:
                return [package for package in chosen if package.name not in versions]
            lines = [*lines, *pins]
