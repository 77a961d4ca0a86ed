"""Go between a path of this host and a path in a tree, a plan or a URL."""

import os
import re
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

from samerun.core.text import printable
from samerun.errors import SamerunError

_IS_WINDOWS = sys.platform == "win32"
# A separator, a drive, a stream, a root, or `..` with the dots and spaces that Windows drops.
_ASTRAY_ON_WINDOWS = re.compile(r"[\\:]|^/|(^|/)\.\.[. ]*(/|$)")


_NAME_LETTERS = r"[\w.\- @+~]"
# A relative path, perhaps as the value of an option such as `--cov-report=xml:`, or in a test's id.
_PATH_IN_ARGUMENT = re.compile(
    rf"(?P<option>--[\w-]+=)?(?P<kind>\w\w+:)?(?P<path>{_NAME_LETTERS}+(\\{_NAME_LETTERS}*)+)"
    r"(?P<test>::.*)?"
)


def with_forward_slashes(argument: str, folder: Path) -> str:
    """An argument for a cell, in which a path from `folder` may be spelled as Windows does.

    A backslash may also belong to a pattern. So the path must start in an existing folder, or end
    in a name such as `report.xml`.
    """
    if not (_IS_WINDOWS and (found := _PATH_IN_ARGUMENT.fullmatch(argument))):
        return argument
    names = found["path"].split("\\")
    if not ((folder / names[0]).is_dir() or re.fullmatch(r".+\.\w+", names[-1])):
        return argument
    return argument[: found.start("path")] + "/".join(names) + argument[found.end("path") :]


def stays_inside(path: str) -> bool:
    """Whether a path that is inside a folder on Linux, as `..\\x` and `C:x` are, is so here too."""
    return not (_IS_WINDOWS and _ASTRAY_ON_WINDOWS.search(path))


def inside(folder: Path, path: str, origin: str) -> Path:
    """The place of such a path in `folder`. If it has none, the error calls the path `origin`."""
    if not stays_inside(path):
        raise SamerunError(
            printable(f"{origin}, {path}, is not a path inside its folder on Windows."),
            "Write it with forward slashes, and without a drive or a colon.",
        )
    return folder / path


def is_on_other_share(path: str | Path, near: Path) -> bool:
    """Whether `path` is on a network share that `near` is not on.

    Windows sends the user's login to a share as soon as anything looks at a path there.
    """
    if not _IS_WINDOWS:
        return False
    whole = Path(os.path.abspath(near / path))
    return whole.drive.startswith("\\\\") and not near.resolve().is_relative_to(whole.anchor)


def off_shares(folder: Path, path: str) -> Path:
    """`folder / path`, for a file that may be missing. One on another share counts as missing."""
    return folder / ("a file on a network share" if is_on_other_share(path, folder) else path)


def real_path(path: str | Path, near: Path) -> Path:
    """The path without links. One on another share stays as it is, for the user to approve."""
    if is_on_other_share(path, near):
        return Path(os.path.abspath(path))
    return Path(os.path.realpath(path))


def relative_path(path: str | Path, start: str | Path) -> str:
    """The way from `start` to `path`, with forward slashes. To another drive, it is whole."""
    try:
        way = os.path.relpath(path, start)
    except ValueError:
        way = os.path.abspath(path)
    return way.replace(os.sep, "/")


def decode_names(listed: bytes) -> str:
    """Like `os.fsdecode`, which on Windows fails for a name in Git that is not UTF-8."""
    return listed.decode(sys.getfilesystemencoding(), "surrogateescape")


def starts_with_drive(location: str) -> bool:
    """Whether `location` is a path that starts with a drive letter or a network share."""
    return _IS_WINDOWS and bool(re.match(r"[A-Za-z]:[/\\]|\\\\", location))


def path_of_file_url(url: str) -> str | None:
    """The path that a `file:` URL names. Only Windows has one for a file on another host."""
    parts = urlsplit(url.replace("\\", "/") if _IS_WINDOWS else url)
    path = unquote(parts.path)
    if parts.netloc in ("", "localhost"):
        return path[1:] if starts_with_drive(path[1:]) else path
    if starts_with_drive(f"{parts.netloc}/"):  # conda also takes file://C:/channel
        return f"{parts.netloc}{path or '/'}"
    if _IS_WINDOWS and not re.search("[@:]", parts.netloc):
        return f"//{parts.netloc}{path}"
    return None
