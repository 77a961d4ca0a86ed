"""Read and write one file of a checkout, such as a plan, as `work_trees` does for whole folders.

Git is asked only about a file that looks converted. Without Git, a file is taken as it is.
"""

import os
from contextlib import suppress
from pathlib import Path

from samerun.errors import SamerunError
from samerun.host.permissions import has_executable_bits, looks_executable
from samerun.sources.shape import resolve_links
from samerun.sources.work_trees import LONGEST_LINK, WorkTree, work_tree
from samerun.store.atomic import read_at_most
from samerun.store.tree import File, Spool, read_chunks


def read_as_on_linux(path: Path, most: int = -1) -> bytes:
    """The file's content, or its first `most` bytes, with the line ends that it has on Linux."""
    file = followed(path)
    content = read_at_most(file, most)
    if b"\r" in content and len(content) != most and (found := locate(file)):
        return found[0].as_on_linux(found[1], content)
    return content


def copy_file(path: Path, scratch: Path) -> File:
    """A copy of the file, with the line ends and the executable bit that it has on Linux."""
    path = followed(path)
    executable, found = looks_executable(path.stat()), locate(path)
    if found and not found[0].has_modes:
        executable = found[0].mode_of(found[1]) == "100755"
    elif not found:
        executable = executable and has_executable_bits(path.parent, is_suspect=True)
    with Spool(scratch) as spool, open(path, "rb") as stream:
        file = spool.add(read_chunks(stream), executable)
    if not found:
        return file
    checkout, name = found
    return checkout.undo_line_ends({name: file}, scratch).get(name, file)


def as_on_disk(path: Path, content: bytes) -> bytes:
    """What to write to `path`, so that `read_as_on_linux` gives `content`."""
    if not (found := locate(path)) or not found[0].converts_line_ends:
        return content
    return found[0].as_on_disk(found[1], content, path.read_bytes() if path.is_file() else b"")


def followed(path: Path) -> Path:
    """The tracked file that `path` leads to, if it is a link in the form of a file; or `path`."""
    if not (path.is_file() and 0 < path.stat().st_size <= LONGEST_LINK):
        return path
    if b"\n" in path.read_bytes() or not (found := locate(path)) or found[0].has_links:
        return path
    checkout, name = found
    target = resolve_links(name, checkout.links_in_files)
    is_file = target and checkout.mode_of(target) in ("100644", "100755")
    return checkout.top / target if target and is_file else path


def locate(path: Path) -> tuple[WorkTree, str] | None:
    """The checkout that a file lies in or would lie in, and its name there."""
    real = Path(os.path.realpath(path))
    if place := work_tree(real.parent):
        with suppress(SamerunError):  # a plan that reads no local file works without Git
            checkout = WorkTree(place[0])
            return checkout, checkout.spelled(place[1] + real.name)
    return None
