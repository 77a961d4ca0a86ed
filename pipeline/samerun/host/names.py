"""Find the names that a folder's disk cannot hold, before anything is written there.

A drive of Windows may be mounted on Linux, and a Mac's disk may mind letter case. So a doubtful
name is tried out, in a temporary folder at the destination. Only Windows' own rules are applied
unseen: there such a name would open a device, or another file.
"""

import os
import re
import sys
import tempfile
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from samerun.core.text import printable
from samerun.errors import SamerunError
from samerun.host.links import is_link, make_link

_DEVICE = re.compile(r"(CON|PRN|AUX|NUL|CONIN\$|CONOUT\$|(COM|LPT)[1-9¹²³]) *(\..*)?", re.I | re.S)
_FORBIDDEN = re.compile(r'[<>:"|?*\\\x00-\x1f]')
_LONGEST_NAME = 255
_SURELY_SHORT_BYTES = 143  # eCryptfs holds no more
_MOST_LISTED = 10
_NO_LINKS = "it is a link, which cannot be made there"


def folded(path: str) -> str:
    """The path as a disk sees it that ignores letter case and Unicode form."""
    if path.isascii():
        return path.lower()
    # Windows and exFAT compare capitals, so for them a dotless i is an i too.
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", path).upper().casefold())


def require_fitting_names(
    folder: Path, paths: Iterable[str], next_step: str, links: Collection[str] = (), spare: int = 0
) -> None:
    """Raise `SamerunError` if there are `unfit_names`."""
    unfit = unfit_names(folder, paths, links, spare)
    if not unfit:
        return
    lines = [f"The disk of {folder} cannot hold these files, so nothing was written there:"]
    for path in sorted(unfit)[:_MOST_LISTED]:
        lines.append(printable(f"  {path}: {unfit[path]}"))
    if len(unfit) > _MOST_LISTED:
        lines.append(f"  and {len(unfit) - _MOST_LISTED:,} more")
    if sys.platform == "win32" and _NO_LINKS in unfit.values():
        next_step = f"Windows makes links once its Developer Mode is on. {next_step}"
    raise SamerunError("\n".join(lines), next_step)


def unfit_names(
    folder: Path, paths: Iterable[str], links: Collection[str] = (), spare: int = 0
) -> dict[str, str]:
    """Those of `paths` that cannot be written below `folder`, each with the reason.

    `folder` need not exist. `links` are the paths that are to be links. Of two that would be one
    file, the later is unfit. `spare` is by how much a temporary name makes a path longer.
    """
    whole = Path(os.path.abspath(folder))
    disk = _Disk(next((above for above in (whole, *whole.parents) if os.path.isdir(above)), whole))
    start = _length(str(whole)) + 1 + spare
    unfit = {}
    spellings: dict[str, list[str]] = {}  # of the files and folders that fit, by `folded` path
    for path in paths:
        reason = _too_long(start, path) or next(_faults(path, disk, spellings), None)
        if not reason and path in links and not disk.holds_links():
            reason = _NO_LINKS
        if reason:
            unfit[path] = reason
    return unfit


class _Disk:
    """A disk on which names are tried out. If it takes no folder at all, writing will say so."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._answers: dict[tuple[str, ...], bool] = {}

    def holds_names(self, *names: str) -> bool:
        """Whether one folder can have files of all these names."""

        def attempt(probe: Path) -> bool:
            for name in names:
                (probe / name).touch(exist_ok=False)
            return set(map(folded, os.listdir(probe))) >= set(map(folded, names))

        return self._tried(names, attempt)

    def holds_links(self) -> bool:
        def attempt(probe: Path) -> bool:
            make_link(probe / "link", "target")
            return is_link(probe / "link")

        return self._tried((), attempt)

    def _tried(self, question: tuple[str, ...], attempt: Callable[[Path], bool]) -> bool:
        if question not in self._answers:
            self._answers[question] = True
            with (
                suppress(OSError, ValueError),
                tempfile.TemporaryDirectory(
                    prefix=".samerun-", dir=self._folder, ignore_cleanup_errors=True
                ) as probe,
            ):
                self._answers[question] = False  # unless the attempt ends without an error
                self._answers[question] = attempt(Path(probe))
        return self._answers[question]


def _faults(path: str, disk: _Disk, spellings: dict[str, list[str]]) -> Iterator[str]:
    """Yield what is wrong with each name in the path, from the top. Those that fit are noted."""
    reached = ""
    for name in path.split("/"):
        reached = f"{reached}/{name}" if reached else name
        twins = spellings.setdefault(folded(reached), [])
        if reached in twins:
            continue
        if fault := _fault_of_name(name, disk):
            yield fault
        for twin in twins:
            other = twin.rpartition("/")[2]
            if other != name and not disk.holds_names(other, name):
                yield f"{twin} differs only in letter case or Unicode form"
        twins.append(reached)


def _fault_of_name(name: str, disk: _Disk) -> str | None:
    if found := _FORBIDDEN.search(name):
        fault = f"a name there cannot have the character {found[0]}"
    elif name.endswith((".", " ")):
        fault = "a name there cannot end in a dot or a space"
    elif _DEVICE.fullmatch(name):
        fault = f"{name} is the name of a device there"
    elif sys.platform == "win32":
        return "a name in it is too long" if _length(name) > _LONGEST_NAME else None
    elif _length(name) > _SURELY_SHORT_BYTES:
        fault = "a name in it is too long"
    else:
        return None
    return fault if sys.platform == "win32" or not disk.holds_names(name) else None


def _too_long(start: int, path: str) -> str | None:
    longest_file = longest_folder = 1023 if sys.platform == "darwin" else 4095
    if sys.platform == "win32":
        longest_file, longest_folder = (32000, 32000) if _has_long_paths() else (259, 247)
    folder = path.rpartition("/")[0]
    if start + _length(path) > longest_file or start + _length(folder) > longest_folder:
        return f"its whole path would be too long; the limit is about {longest_file} characters"
    return None


def _length(text: str) -> int:
    """The length as the host counts it."""
    if sys.platform == "win32":
        return len(text.encode("utf-16-le", "surrogatepass")) // 2
    return len(text.encode(errors="replace"))


def _has_long_paths() -> bool:
    if sys.platform == "win32":
        import ctypes  # noqa: PLC0415 (slow, and needed only there)

        with suppress(AttributeError):  # older systems lack the function, and long paths
            # It returns one byte.
            return bool(ctypes.windll.ntdll.RtlAreLongPathsEnabled() & 0xFF)
    return False
