"""Decide, from what the user's indexes answer, whether a locked file is upstream's.

Invariants:
- A file is confirmed only if an index has its bytes as that file of that release.
- It is contradicted if an index has the release and none has those bytes in it. Another index that
  cannot be asked does not excuse it, or one dead address would turn the check off.
- Otherwise it is unchecked, with the reason. Nothing passes in silence.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from packaging.version import Version

from samerun.core.formats.locks import Package
from samerun.fetch.file_names import identify
from samerun.reporting.descriptions import Unchecked

MOST_HASHED = 16  # for one locked file, on one index that states no SHA-256


class Offer(NamedTuple):
    """A file that an index has."""

    file: str
    has_locked_bytes: bool | None  # None if the index states no SHA-256, and it was not hashed
    url: str = ""


class Answer(NamedTuple):
    """What one index, `find-links` location or conda mirror says about one locked file."""

    offers: Sequence[Offer] = ()
    failure: str | None = None  # why the answer is missing or incomplete, fit to be published


@dataclass(frozen=True)
class Contradicted:
    """A locked file whose release an index has, without those bytes."""

    package: Package
    cause: str


def of_release(package: Package, offers: Iterable[Offer]) -> list[Offer]:
    """The offers that are files of the package's release."""
    own = identify(package.origin, package.file)
    found = []
    for offer in offers:
        if own and (other := identify(package.origin, offer.file)) and other.release == own.release:
            found.append(offer)
    return found


def of_file(package: Package, offers: Iterable[Offer]) -> list[Offer]:
    """The offers that are the locked file itself, however its name is spelled."""
    own = identify(package.origin, package.file)
    return [offer for offer in offers if own and identify(package.origin, offer.file) == own]


def confirms(package: Package, offers: Iterable[Offer]) -> bool:
    """Whether these offers have the locked file with the locked bytes."""
    return any(offer.has_locked_bytes for offer in of_file(package, offers))


def worth_hashing(package: Package, offers: Sequence[Offer]) -> list[Offer]:
    """The offers to download: the locked file, or if there is none, the release's other files."""
    if confirms(package, offers):
        return []
    candidates = of_file(package, offers) or of_release(package, offers)
    return [offer for offer in candidates if offer.has_locked_bytes is None][:MOST_HASHED]


def judge(package: Package, answers: Sequence[Answer]) -> Unchecked | Contradicted | None:
    """The finding on a locked file, given every index's answer. None if it is confirmed."""
    release = of_release(package, (offer for answer in answers for offer in answer.offers))
    own = of_file(package, release)
    if confirms(package, own):
        return None
    place = place_of(package.origin)
    failures = [answer.failure for answer in answers if answer.failure]
    if any(offer.has_locked_bytes is None for offer in own):
        failures.append(f"the {place} states no SHA-256")
    is_disputed = {offer.has_locked_bytes for offer in release} == {False} and any(
        of_release(package, answer.offers) and not answer.failure for answer in answers
    )
    if failures and not is_disputed:
        return Unchecked(package.file, failures[0])
    named = f"{package.name} {package.version}"
    if own:
        return Contradicted(package, f"your {place} has this file of {named} with other bytes")
    if any(offer.has_locked_bytes for offer in release):
        why = f"the {place} has these bytes only as another file of the release"
        return Unchecked(package.file, why)
    if release:
        return Contradicted(package, f"your {place} has {named}, but no such file of it")
    # `==1.0` also matches 1.0+mine, so a plan can seem to name a release that this is not.
    if package.origin == "pypi" and Version(package.version).local:
        return Unchecked(package.file, "no index has this local version, which anyone can build")
    return Unchecked(package.file, f"no {place} has this release")


def place_of(origin: str) -> str:
    """What messages call the server of such packages."""
    return {"conda": "conda channel", "cargo": "crate registry"}.get(origin, "index")


def tool_of(origin: str) -> str:
    """The program whose settings say where such packages come from."""
    return origin if origin in ("conda", "cargo") else "pip"
