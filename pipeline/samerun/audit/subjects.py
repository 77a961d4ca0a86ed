"""Read which releases to audit, from the command line or from a file of pins."""

import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version

from samerun.audit.listings import Entry, only_version, read_entries, unusable
from samerun.core.text import origins_only
from samerun.errors import BadFile, SamerunError

_HOW_TO_NAME = "Name a release as NAME==VERSION, such as six==1.16.0."
_LIST_OF_PINS = re.compile(r"(?i)\.(txt|in|lock|toml|json)$")
_SDIST = re.compile(r"(?i)([\w.-]+)-(\d[\w.!+]*)\.(tar\.gz|zip)")


@dataclass(frozen=True)
class Subject:
    """One release to audit.

    Attributes:
        name: Its normalised name.
        version: It may be empty if there is an `obstacle`.
        hashes: As "sha256:...". If there are any, only wheels that have one of them count.
        wheels: File names. If there are any, only these wheels count.
        obstacle: Why it cannot be audited, such as "it comes from a Git repository".
        is_listed: It comes from a file, so a fault of its own does not stop the others.
    """

    name: str
    version: str
    hashes: frozenset[str] = frozenset()
    wheels: frozenset[str] = frozenset()
    obstacle: str | None = None
    is_listed: bool = False


def named_subjects(words: Sequence[str]) -> list[Subject]:
    """The releases that these arguments name, each as NAME==VERSION or by one of its wheels."""
    found: dict[tuple[str, Version], Subject] = {}
    for word in _rejoined(words):
        subject = _wheel(word) if _is_wheel(word) else _release(word)
        release = (subject.name, Version(subject.version))
        earlier = found.get(release, subject)
        if bool(earlier.hashes) != bool(subject.hashes):
            raise SamerunError(
                f"{subject.name} {subject.version} is named both by a local wheel and without one.",
                "Audit the two in separate commands.",
            )
        if subject.wheels <= earlier.wheels and not subject.hashes <= earlier.hashes:
            # The one that matches the index would vouch for the other.
            raise BadFile(
                word,
                " differs from another file of that name, which is given too.",
                "Audit the two in separate commands.",
            )
        found[release] = replace(
            earlier,
            hashes=earlier.hashes | subject.hashes,
            wheels=_either(earlier.wheels, subject.wheels),
        )
    return list(found.values())


def _rejoined(words: Sequence[str]) -> list[str]:
    """The arguments, with those joined again that a shell has split, as in `six == 1.16.0`."""
    joined: list[str] = []
    for word in map(str.strip, words):
        if joined and (word.startswith("==") or joined[-1].endswith("==")):
            joined[-1] += word
        else:
            joined.append(word)
    return joined


def _is_wheel(word: str) -> bool:
    return word.lower().endswith(".whl") and "://" not in word


def _wheel(word: str) -> Subject:
    path = Path(word)
    try:
        name, version, _, _ = parse_wheel_filename(path.name)
    except (InvalidWheelFilename, ValueError):
        raise BadFile(
            word,
            " is not the name of a wheel.",
            "Give the name that it has on the index, such as six-1.16.0-py2.py3-none-any.whl.",
        ) from None
    subject = Subject(name, str(version), wheels=frozenset([path.name]))
    if os.path.isfile(path):
        with path.open("rb") as stream:
            sha256 = hashlib.file_digest(stream, "sha256").hexdigest()
        return replace(subject, hashes=frozenset([f"sha256:{sha256}"]))
    if word != path.name or os.path.lexists(path):
        raise BadFile(
            word, " is not a file.", f"Correct the path, or name only the wheel: {path.name}"
        )
    return subject


def _release(word: str) -> Subject:
    if "://" in word:
        raise SamerunError(
            f"{origins_only(word)} has an address, but only releases on an index can be audited.",
            f"{_HOW_TO_NAME} Give its repository with --git.",
        )
    if sdist := _SDIST.fullmatch(Path(word).name):
        raise SamerunError(
            f"{word} is the name of an sdist.", f"Name its release: {sdist[1]}=={sdist[2]}"
        )
    if "==" not in word and (_LIST_OF_PINS.search(word) or os.path.isfile(word)):
        raise SamerunError(
            f"{word} looks like a file, not like a release.",
            f"To audit the packages that it lists, give it with --pins. {_HOW_TO_NAME}",
        )
    try:
        requirement = Requirement(word)
    except (ValueError, RecursionError):
        raise SamerunError(f"{word!r} names no release.", _HOW_TO_NAME) from None
    version = only_version(requirement.specifier)
    if version is None:
        fault = "does not name a single version" if requirement.specifier else "has no version"
        raise SamerunError(f"{word!r} {fault}.", f"Name one release: {requirement.name}==VERSION")
    return Subject(canonicalize_name(requirement.name), str(version))


def pinned_subjects(path: Path) -> list[Subject]:
    """The releases in a lock or requirements file, whatever their markers say, by name."""
    alike: dict[tuple[str, Version | None, str | None], list[Entry]] = {}
    for entry in read_entries(path):
        alike.setdefault((entry.name, entry.version, entry.obstacle), []).append(entry)
    if not alike:
        raise unusable(path, "it names no package from an index")
    return sorted(map(_merged, alike.values()), key=_order)


def _merged(entries: Sequence[Entry]) -> Subject:
    """The one subject for these entries of a release."""
    first = entries[0]
    hashes = _either(*(_sha256_only(entry.hashes) for entry in entries))
    obstacle = first.obstacle
    for entry in entries:
        if entry.other_index and not hashes and not obstacle:
            obstacle = (
                f"it may come from {origins_only(entry.other_index)}, and without a SHA-256 "
                "hash the release on pip's index could be another package"
            )
    version = str(first.version or "")
    return Subject(first.name, version, hashes, obstacle=obstacle, is_listed=True)


def _sha256_only(hashes: Iterable[str]) -> frozenset[str]:
    """The hashes, or none if one is of another kind. That one could allow any wheel."""
    given = frozenset(hashes)
    return given if all(digest.startswith("sha256:") for digest in given) else frozenset()


def _either(*choices: frozenset[str]) -> frozenset[str]:
    """What any of these allows, where an empty one allows everything."""
    return frozenset().union(*choices) if all(choices) else frozenset()


def _order(subject: Subject) -> tuple[str, Version, str]:
    return subject.name, Version(subject.version or "0"), subject.obstacle or ""
