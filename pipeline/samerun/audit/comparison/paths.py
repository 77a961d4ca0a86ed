"""Check the paths in an archive, and follow its links."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping

from samerun.audit.comparison import limits
from samerun.errors import Malformed

# pip splits RECORD at Unicode's line ends too, so a name with one could add a line to it.
_UNSAFE = re.compile("[\x00-\x1f\x7f\x85\u2028\u2029\\\\\ud800-\udfff]")
_DRIVE = re.compile("(^|/)[A-Za-z]:")
_MAX_HOPS = 40  # as on Linux


def check_text(name: str) -> None:
    """Refuse a name or a link's target that is too long, or that systems read differently."""
    if len(name.encode(errors="replace")) > limits.MAX_NAME_BYTES:
        raise limits.PastLimits(f"it holds a name longer than {limits.MAX_NAME_BYTES} bytes")
    if _UNSAFE.search(name):
        raise Malformed(f"{name!r} holds a backslash or a control character, or is not UTF-8")


def check_name(name: str) -> None:
    """Refuse a name that is not a plain path inside the archive."""
    check_text(name)
    if _DRIVE.search(name) or not {"", ".", ".."}.isdisjoint(name.split("/")):
        raise Malformed(f"{name!r} is not a plain path inside the archive")


def folders_of(paths: Iterable[str]) -> set[str]:
    """All folders above `paths`."""
    folders: set[str] = set()
    for path in paths:
        folder = path.rpartition("/")[0]
        while folder and folder not in folders:
            folders.add(folder)
            folder = folder.rpartition("/")[0]
        limits.check_totals(len(folders))
    return folders


def folded(path: str) -> str:
    """One spelling for all the paths that macOS or Windows takes for the same."""
    caseless = unicodedata.normalize("NFD", unicodedata.normalize("NFD", path).upper().casefold())
    return "/".join(part.rstrip(". ") for part in caseless.split("/"))


def collisions(paths: Iterable[str]) -> list[tuple[str, str]]:
    """The pairs of `paths` that macOS or Windows takes for the same."""
    first: dict[str, str] = {}
    pairs = []
    for path in sorted(paths):
        earlier = first.setdefault(folded(path), path)
        if earlier != path:
            pairs.append((earlier, path))
    return pairs


def follow_links(links: Mapping[str, str], folders: Collection[str]) -> dict[str, str | None]:
    """The path at which each link ends.

    It is empty if the way leads through a folder that does not exist. It is None if the link leaves
    the top folder, or never ends.
    """
    ends = {}
    steps = 0
    for link in links:
        ends[link], taken = _follow(link, links, folders)
        steps += taken
        if steps > limits.MAX_LINK_STEPS:
            raise limits.PastLimits("its links take too many steps to follow")
    return ends


def _follow(
    path: str, links: Mapping[str, str], folders: Collection[str]
) -> tuple[str | None, int]:
    reached: list[str] = []
    ahead = path.split("/")[::-1]
    hops = steps = 0
    is_broken = False
    while ahead:
        steps += 1
        if reached and "/".join(reached) not in folders:
            is_broken = True
        part = ahead.pop()
        if part == "..":
            if not reached:
                return None, steps
            reached.pop()
        elif part not in ("", "."):
            target = links.get("/".join([*reached, part]))
            if target is None:
                reached.append(part)
                continue
            hops += 1
            if hops > _MAX_HOPS or target.startswith("/") or _DRIVE.match(target):
                return None, steps
            ahead += target.split("/")[::-1]
    return "" if is_broken else "/".join(reached), steps
