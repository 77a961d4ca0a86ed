"""Find the tag of a version, among the many ways in which projects spell their tags."""

import re
from collections.abc import Iterator
from contextlib import suppress
from enum import IntEnum
from pathlib import Path

from packaging.version import Version

from samerun.sources.git import commit_id, git

_FILLER = {"r", "rel", "release", "releases", "tag", "v", "ver", "version"}
_LANGUAGE = {"py", "pypi", "python"}  # as in python-v1.2, beside js-v1.2
_NUMBER = re.compile(r"(?<![0-9])[0-9]")
_LONGEST_TAG = 250


class Owner(IntEnum):
    """Whose tag it is, judging by the words before its version. The best claim comes first."""

    NAMED = 0  # acme-core-1.2, for the package acme-core
    SHORTENED = 1  # core/v1.2 or python-v1.2
    NOBODY = 2  # v1.2
    OTHER = 3  # acme-cli-1.2


class Tags:
    """A repository's tags, as they concern one package. Without its `name`, any tag may be its."""

    def __init__(self, repository: Path, name: str = "") -> None:
        self._repository = repository
        self._name = _words(name)
        listed = git(repository, "for-each-ref", "--format=%(refname:strip=2)", "refs/tags")
        self.names = listed.decode(errors="replace").split()

    def of_version(self, version: str) -> dict[str, str]:
        """The tags that fit `version` best, each with its commit.

        A tag with the package's name beats one without, and then 1.2.0 beats 1.2 for 1.2.0.
        """
        try:
            wanted = Version(version)
        except ValueError:
            return {}
        ranks: dict[tuple[Owner, bool], dict[str, str]] = {}
        for tag in self.names:
            for owner, found in self._readings(tag):
                is_shorter_or_longer = found.release != wanted.release
                # A tag such as v1 often moves with each release of that series.
                if found != wanted or (is_shorter_or_longer and len(found.release) == 1):
                    continue
                if commit := commit_id(self._repository, f"refs/tags/{tag}"):
                    ranks.setdefault((owner, is_shorter_or_longer), {})[tag] = commit
        return ranks[min(ranks)] if ranks else {}

    def is_own(self, tag: str) -> bool:
        """Whether `tag` has the package's name, or the end of it."""
        return any(owner < Owner.NOBODY for owner, _ in self._readings(tag))

    def _readings(self, tag: str) -> Iterator[tuple[Owner, Version]]:
        """Each way to read `tag` as a version of this package. A name may have digits too."""
        if len(tag) > _LONGEST_TAG:
            return
        for number in _NUMBER.finditer(tag):
            prefix, text = tag[: number.start()], tag[number.start() :]
            if (owner := self._owner(prefix)) is Owner.OTHER:
                continue
            if "." not in text:
                text = re.sub(r"(?<=[0-9])[-_](?=[0-9])", ".", text)
            with suppress(ValueError):
                yield owner, Version(text)

    def _owner(self, prefix: str) -> Owner:
        if not self._name:
            return Owner.OTHER if _NUMBER.search(prefix) else Owner.NOBODY
        # A monorepo's tag may start with the package's whole path.
        folders = prefix.split("/")
        for start in range(len(folders)):
            if _is_padded(_words("/".join(folders[start:])), self._name):
                return Owner.NAMED
        words = _words(prefix)
        if _FILLER.issuperset(words):
            return Owner.NOBODY
        words = [word for word in words if word not in _LANGUAGE]
        if _FILLER.issuperset(words):
            return Owner.SHORTENED
        for start in range(len(self._name)):
            if _is_padded(words, self._name[start:]):
                return Owner.SHORTENED
        return Owner.OTHER


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.lower())


def _is_padded(words: list[str], name: list[str]) -> bool:
    """Whether `words` are those of `name`, with only such as "release" or "v" around them."""
    for start in range(len(words)):
        end = start + len(name)
        if words[start:end] == name and _FILLER.issuperset(words[:start] + words[end:]):
            return True
    return False
