"""Read the lines of pip's requirements files, and of the files that they include."""

import codecs
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from samerun.errors import BadFile, SamerunError
from samerun.host.paths import is_on_other_share
from samerun.sources.single_files import followed
from samerun.store.atomic import read_at_most

MAX_PINS_BYTES = 32 * 2**20
MAX_INCLUDED_FILES = 200

Unusable = Callable[[Path, str], SamerunError]  # makes the error for a file, given the cause

_INCLUDE = re.compile(r"(-r|-c|--requirement|--constraint)[\s=]*(.+)")
_LOCATION = re.compile(r"-e|--editable|[./~]|[\w+]+:|[^\s;]*(/|\.whl$|\.tar\.gz$|\.zip$)")
_NAME_AT_URL = re.compile(r"[\w.-]+(\[[^]]*\])?@\s*([\w+]+:|\{root)")


class Line(NamedTuple):
    """One line that includes no other file. It may hold a password, so no message quotes it."""

    file: Path
    number: int
    text: str
    is_constraint: bool


def lines_of(
    first: Path, unusable: Unusable, approve: Callable[[Path], None] = lambda _: None
) -> Iterator[Line]:
    """The lines of a requirements file, and then those of the files that it includes."""
    files = [(first, False)]
    seen = {(first.resolve(), False)}
    for path, is_constraint in files:  # grows as it goes
        approve(path)
        for number, text in logical_lines(text_of(path, unusable).splitlines()):
            if found := include_in(text):
                included = path.parent / found.file
                if is_on_other_share(found.file, path.parent):
                    raise unusable(path, f"line {number} includes a file on a network share")
                if "://" in text or not os.path.isfile(included):
                    what = "an address" if "://" in text else repr(found.file)
                    raise unusable(path, f"line {number} includes {what}, which is not a file")
                # As in pip, `-r` in a constraints file adds requirements.
                if (included.resolve(), found.is_constraints) not in seen:
                    seen.add((included.resolve(), found.is_constraints))
                    files.append((included, found.is_constraints))
            elif text:
                yield Line(path, number, text, is_constraint)
        if len(files) > MAX_INCLUDED_FILES:
            raise unusable(first, f"it includes more than {MAX_INCLUDED_FILES} files")


def text_of(path: Path, unusable: Unusable) -> str:
    """The text of a requirements file or a lock."""
    if not os.path.isfile(path):
        raise unusable(path, "there is no such file")
    data = read_at_most(followed(path), MAX_PINS_BYTES + 1)
    if len(data) > MAX_PINS_BYTES:
        raise unusable(path, "it is larger than 32 MiB")
    # pip reads UTF-16 too, which `pip freeze > FILE` writes in PowerShell.
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        raise BadFile(path, " is not UTF-8 text.", "Save it as UTF-8.") from None


class Include(NamedTuple):
    """What a line such as `-r base.txt` refers to."""

    file: str
    is_constraints: bool


def logical_lines(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Each line's number and text, without comments, and joined where it ends in a backslash."""
    parts = []
    for number, line in enumerate([*lines, ""], 1):
        line = re.split(r"(?:^|\s)#", line)[0].rstrip()
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            yield number - len(parts) + 1, "".join(parts).strip()
            parts = []


def include_in(line: str) -> Include | None:
    found = _INCLUDE.fullmatch(line)
    return Include(found[2].strip("\"'"), found[1] in ("-c", "--constraint")) if found else None


def is_location(line: str) -> bool:
    """Whether the line gives a path or a URL in place of a project's name."""
    return bool(_LOCATION.match(line) and not _NAME_AT_URL.match(line))


def without_options(line: str) -> str:
    """A requirement without what follows it for pip, such as `--hash`."""
    return re.split(r"\s--", line)[0]


def bare_location(line: str) -> tuple[str, str, str]:
    """Split a line like `-e ./lib[a]; marker` into its path or URL, its extras and its marker."""
    text = re.sub(r"^(-e|--editable)[\s=]*", "", without_options(line))
    text, *marker = re.split(r";\s" if "://" in text else ";", text, maxsplit=1)
    text = text.strip().strip("\"'")
    extras = re.search(r"\[[^][]*\](?=$|&)", text)
    if extras:
        return text[: extras.start()] + text[extras.end() :], extras[0], "".join(marker).strip()
    return text, "", "".join(marker).strip()
