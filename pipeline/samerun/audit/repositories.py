"""The repository that the user names for an audit."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from samerun.sources import git

_LOGIN = re.compile(r"(?<=://)[^/]*:[^/]*@|(?<=http://)[^/]*@|(?<=https://)[^/]*@", re.IGNORECASE)


@dataclass(frozen=True)
class Repository:
    """A bare clone of `url`. A bundle gets only its `address`, if it is not on this machine."""

    url: str
    clone: Path
    rev: str | None
    address: str | None  # without a login or a query

    @classmethod
    def at(cls, url: str, rev: str | None, scratch: Path) -> Self:
        is_local = url.lower().startswith("file:") or git.local_repository(url, Path.cwd())
        address = None if is_local else _LOGIN.sub("", url).partition("?")[0]
        return cls(url, git.clone(url, Path.cwd(), scratch), rev, address)
