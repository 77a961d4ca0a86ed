"""The lines of pip's requirements and constraints files."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

_INCLUDE = re.compile(r"(-r|-c|--requirement|--constraint)[\s=]*(.+)")
_LOCATION = re.compile(r"-e|--editable|[./~]|[\w+]+:|[^\s;]*(/|\.whl$|\.tar\.gz$|\.zip$)")
_NAME_AT_URL = re.compile(r"[\w.-]+(\[[^]]*\])?@\s*[\w+]+:")


class Include(NamedTuple):
    """What a line such as `-r base.txt` refers to."""

    file: str
    is_constraints: bool


def logical_lines(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Each line's number and text, without comments, and joined where it ends in a backslash."""
    start, parts = 1, []
    for number, line in enumerate([*lines, ""], 1):
        line = re.split(r"(?:^|\s)#", line)[0].rstrip()
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            yield start, "".join(parts).strip()
            start, parts = number + 1, []


def include_in(line: str) -> Include | None:
    found = _INCLUDE.fullmatch(line)
    return Include(found[2].strip("\"'"), found[1] in ("-c", "--constraint")) if found else None


def is_location(line: str) -> bool:
    """Whether the line gives a path or a URL in place of a project's name."""
    return bool(_LOCATION.match(line) and not _NAME_AT_URL.match(line))


def without_options(line: str) -> str:
    """A requirement without what follows it for pip, such as `--hash`."""
    return re.split(r"\s--", line)[0]
