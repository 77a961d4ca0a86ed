"""Recognise a ZIP file or folder that holds bundles instead of being one, such as dist/.

Only names are looked at. Nothing inside is opened, so what is found only may be a bundle.
"""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from samerun.core.formats import sealing
from samerun.core.text import printable, short_list
from samerun.errors import Refused
from samerun.store.tree import folders_of

# SHA256SUMS is no mark of a bundle, since dist/ has one too.
MARKS = (sealing.SIGNATURE, sealing.RELEASE)

_TELLING_ENDS = (".zip", *map(str.lower, MARKS))
_MOST_NAMES_SEARCHED = 10_000


def refuse_wrapping_zip(label: str, names: Iterable[str]) -> None:
    """Raise Refused if the ZIP file with these entries is not a bundle, but seems to hold some."""
    folders, zips = _bundles_among(names)
    is_top_folder = len(folders) == 1 and folders[0].count("/") <= 1
    if not is_top_folder and (inner := folders + zips):
        raise _refusal(label, inner, "Unpack it, and give")


def refuse_wrapping_folder(path: Path) -> None:
    """Raise Refused if `path`, a folder that is not a bundle, seems to hold some."""
    folders, zips = _bundles_among(islice(_nearest_names(path), _MOST_NAMES_SEARCHED))
    if inner := [str(path / name) for name in folders + zips]:
        raise _refusal(str(path), inner, "Give")


def _refusal(label: str, inner: list[str], give: str) -> Refused:
    what, which = ("one", inner[0]) if len(inner) == 1 else ("several", "one of them")
    return Refused(
        printable(f"{label} is not a bundle, but it seems to hold {what}: {short_list(inner)}."),
        printable(f"{give} {which} instead."),
    )


def _bundles_among(names: Iterable[str]) -> tuple[list[str], list[str]]:
    """The folders with a bundle's marks, as "a/b/" or "", and the ZIP files. None is in another."""
    telling = [name for name in names if name.lower().endswith(_TELLING_ENDS)]
    listed = [name for name in telling if not sealing.is_clutter(name)]
    marked = set()
    for mark in MARKS:
        marked |= {name.removesuffix(mark) for name in listed if f"/{name}".endswith(f"/{mark}")}
    if "" in marked:
        return [""], []

    def outermost(paths: Iterable[str]) -> list[str]:
        return sorted(
            path
            for path in paths
            if marked.isdisjoint(f"{above}/" for above in folders_of([path.rstrip("/")]))
        )

    return outermost(marked), outermost(name for name in listed if name.lower().endswith(".zip"))


def _nearest_names(root: Path) -> Iterator[str]:
    """Yield the names below `root`, level by level. Links and hidden folders are not entered."""
    folders = deque([""])
    while folders:
        folder = folders.popleft()
        with suppress(OSError), os.scandir(root / folder) as children:
            for child in children:
                name = folder + child.name + ("/" if child.is_dir(follow_symlinks=False) else "")
                if name.endswith("/") and not child.name.startswith("."):
                    folders.append(name)
                yield name
