"""The places that a project takes packages from, other than the user's own indexes."""

import os
import posixpath
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal
from urllib.parse import parse_qs, unquote, urlsplit

from packaging.utils import canonicalize_name

from samerun.core.formats.digests import digest_of
from samerun.core.formats.document import canonical
from samerun.host.paths import is_on_other_share, real_path, stays_inside

# How PDM and Hatch spell the project's own folder at the start of a URL.
_PROJECT_ROOT = re.compile(r"file:/*\$\{PROJECT_ROOT\}|\{root((?::parent)*)(?::uri|:real)?\}")
_ARCHIVE = re.compile(r"\.(whl|zip|tgz|tar(\.\w+)?)$", re.IGNORECASE)


@dataclass(frozen=True)
class Place:
    """A folder, a Git repository, a single archive or a package index."""

    kind: Literal["folder", "git", "archive", "index"]
    address: str  # a folder's absolute path, or else a URL
    file: Path = field(compare=False)  # the settings that name it
    rev: str = ""  # of a repository. By default its HEAD
    commit: str = ""  # what the project's own lock has for `rev`
    subdirectory: str = ""
    marker: str = ""
    only_for: tuple[str, str] | None = None  # a project, and its extra or group that must be chosen
    is_package: bool = True  # False if only its dependencies are installed
    is_named: bool = True  # False if the package's name was guessed from the address

    def __post_init__(self) -> None:
        plain_address(self.address)  # raises ValueError for one that cannot be parsed

    @property
    def request(self) -> str:
        """A digest of what is asked of a repository, by which a lock remembers it."""
        return digest_of(canonical([plain_address(self.address), self.rev]))


def plain_address(url: str) -> str:
    """The address without a login and a last slash, for comparing it with another."""
    parts = urlsplit(url)
    if not parts.netloc:
        return url.rstrip("/")
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower()}{parts.path}".rstrip("/")


def place_at(location: str, folder: Path, file: Path) -> Place:
    """The place of a path or URL as pip spells it. A relative path starts at `folder`.

    Raises ValueError for a URL that cannot be parsed.
    """
    address, _, fragment = location.partition("#")
    subdirectory = parse_qs(fragment).get("subdirectory", [""])[0]
    if address.lower().startswith(("git+", "git://")):
        address = re.sub(r"(?i)^git\+", "", address)
        # An @ before the path belongs to the login.
        parts = re.fullmatch(r"(\w+://[^/]*|[^/:]*:|)(.*?)(?:@([^@]*))?", address)
        assert parts
        rev = unquote(parts[3] or "")
        return git_place(parts[1] + parts[2], file, rev, subdirectory=subdirectory)
    if root := _PROJECT_ROOT.match(address):
        above = "/.." * (root[1] or "").count(":")
        address = f".{above}{unquote(address[root.end() :])}"
    elif address.lower().startswith("file:"):
        parts_of_url = urlsplit(address)
        start = parts_of_url.netloc if parts_of_url.netloc in (".", "..") else ""
        address = start + path_of_url(parts_of_url.path)
    elif re.match(r"[\w+]{2,}:", address):
        return Place("archive", address, file)
    return folder_place(os.path.join(address, subdirectory), folder, file)


def folder_place(path: str, folder: Path, file: Path) -> Place:
    """The place of a local project, or of a local archive."""
    if not path.isprintable():
        raise ValueError("its path holds a control character")
    address = os.path.normpath(folder.resolve() / path)
    is_archive = _ARCHIVE.search(address) and (
        is_on_other_share(address, folder) or not os.path.isdir(address)
    )
    return Place("archive" if is_archive else "folder", address, file)


def index_place(address: str, file: Path) -> Place:
    """The place of an index, or of a folder of wheels beside `file`."""
    if "://" not in address:
        address = real_path(file.parent / address, file.parent).as_uri()
    return Place("index", address, file)


def git_place(url: str, file: Path, rev: str, commit: str = "", subdirectory: str = "") -> Place:
    """The place of a project in a repository. Raises ValueError or TypeError if it is invalid."""
    if not (url + rev + commit + subdirectory).isprintable():
        raise ValueError("it holds a control character")
    below = posixpath.normpath(subdirectory or ".")
    if below.startswith("/") or below.split("/")[0] == ".." or not stays_inside(below):
        raise ValueError("its subdirectory is not inside the repository")
    rev = "" if rev == "HEAD" else rev
    return Place("git", url, file, rev, commit, "" if below == "." else below)


def name_in(location: str) -> str:
    """The project that a line with only a path or URL seems to be of, or "" for a line like `.`."""
    if found := re.search(r"egg=([\w.-]+)|([\w.]+)-\d[^/]*\.(?:whl|tar\.gz|zip)", location):
        return canonicalize_name(found[1] or found[2])
    location = re.sub(r"^(-e|--editable)[\s=]*|/archive/.*", "", location).split(" ")[0]
    last = re.split(r"[@#\[;]", location.rstrip("/").rpartition("/")[2])[0]
    return canonicalize_name(last.removesuffix(".git").strip("."))


def path_of_url(path: str) -> str:
    """The path on this host that the path of a `file:` URL stands for."""
    from urllib.request import url2pathname  # noqa: PLC0415 (it loads HTTP and TLS)

    return url2pathname(path)
