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
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from samerun.core.text import printable
from samerun.errors import SamerunError
from samerun.host.files import remove

_DEVICE = re.compile(r"(CON|PRN|AUX|NUL|CONIN\$|CONOUT\$|(COM|LPT)[1-9¹²³]) *(\..*)?", re.I | re.S)
_FORBIDDEN = re.compile(r'[<>:"|?*\\\x00-\x1f]')
_SURELY_SHORT_BYTES = 143  # eCryptfs holds no more
_MOST_LISTED = 10


def folded(path: str) -> str:
    """The path as a disk sees it that ignores letter case and Unicode form."""
    if path.isascii():
        return path.lower()
    # Windows and exFAT compare capitals, so for them a dotless i is an i too.
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", path).upper().casefold())


def listed_name(path: Path) -> str:
    """The name under which its folder lists `path`. A disk may answer to other spellings too."""
    with suppress(OSError):
        if os.path.lexists(path) and path.name not in (names := os.listdir(path.parent)):
            return next((name for name in names if folded(name) == folded(path.name)), path.name)
    return path.name


def as_any_disk_reads(path: str) -> str:
    """macOS ignores invisible characters, and Windows last dots and what follows a colon."""
    visible = "".join(letter for letter in path if unicodedata.category(letter) != "Cf")
    return "/".join(name.partition(":")[0].rstrip(". ") for name in visible.casefold().split("/"))


def is_possible(path: str) -> bool:
    """Whether this host can have a file at a tree's `path`, on some disk."""
    return sys.platform != "win32" or not any(map(_fault_on_windows, path.split("/")))


def has_short_name(folder: Path, path: str) -> bool:
    """Whether a name in `path` is the disk's short form of another one, as `GIT~1` is of `.git`."""
    for name in path.split("/"):
        may_be_short = "~" in name and os.path.lexists(folder / name)
        if may_be_short and folded(name) not in map(folded, os.listdir(folder)):
            return True
        folder /= name
    return False


def require_fitting_names(
    folder: Path, paths: Iterable[str], next_step: str, spare: int = 0
) -> None:
    """Raise `SamerunError` if there are `unfit_names`."""
    unfit = unfit_names(folder, paths, spare)
    if not unfit:
        return
    lines = [f"The disk of {folder} cannot hold these files, so nothing was written there:"]
    for path in sorted(unfit)[:_MOST_LISTED]:
        lines.append(printable(f"  {path}: {unfit[path]}"))
    if len(unfit) > _MOST_LISTED:
        lines.append(f"  and {len(unfit) - _MOST_LISTED:,} more")
    raise SamerunError("\n".join(lines), next_step)


def require_fitting_path(path: Path, next_step: str) -> None:
    """Raise `SamerunError` if no file or folder can be made at a path that the user has given."""
    # `absolute` would take a name such as `a:b` for a drive.
    whole = Path(os.path.normpath(os.path.join(os.getcwd(), path)))
    start = next(filter(os.path.isdir, whole.parents), None)
    # On Windows, a device such as `con.md` exists in every folder.
    if start and not (os.path.lexists(path) and is_possible(whole.name)):
        require_fitting_names(start, ["/".join(whole.parts[len(start.parts) :])], next_step)


def unfit_names(folder: Path, paths: Iterable[str], spare: int = 0) -> dict[str, str]:
    """Those of `paths` that cannot be written below `folder`, each with the reason.

    `folder` need not exist. Of two paths that would be one file, the later is unfit. `spare` is by
    how much a temporary name makes a path longer.
    """
    whole = Path(os.path.abspath(folder))
    disk = _Disk(next((above for above in (whole, *whole.parents) if os.path.isdir(above)), whole))
    start = _length(str(whole)) + 1 + spare
    unfit = {}
    spellings: dict[str, list[str]] = {}  # of the files and folders that fit, by `folded` path
    for path in paths:
        if reason := _too_long(start, path) or next(_faults(path, disk, spellings), None):
            unfit[path] = reason
    return unfit


class _Disk:
    """A disk on which names are tried out. If it takes no folder at all, writing will say so."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._answers: dict[tuple[str, ...], bool] = {}

    def holds_names(self, *names: str) -> bool:
        """Whether one folder can have files of all these names."""
        if names not in self._answers:
            self._answers[names] = self._try(names)
        return self._answers[names]

    def _try(self, names: tuple[str, ...]) -> bool:
        try:
            probe = Path(tempfile.mkdtemp(prefix=".samerun-", dir=self._folder))
        except OSError:
            return True
        try:
            for name in names:
                (probe / name).touch(exist_ok=False)
            return set(map(folded, os.listdir(probe))) >= set(map(folded, names))
        except (OSError, ValueError):
            return False
        finally:
            remove(probe)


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
    fault = _fault_on_windows(name)
    if fault and (sys.platform == "win32" or not disk.holds_names(name)):
        return fault
    if _length(name) > _SURELY_SHORT_BYTES and not disk.holds_names(name):
        return "a name in it is too long"
    return None


def _fault_on_windows(name: str) -> str | None:
    if found := _FORBIDDEN.search(name):
        return f"a name there cannot have the character {found[0]}"
    if name.endswith((".", " ")):
        return "a name there cannot end in a dot or a space"
    if _DEVICE.fullmatch(name):
        return f"{name} is the name of a device there"
    return None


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
