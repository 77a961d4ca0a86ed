"""Open a bundle's ZIP file or unpacked folder, and enforce the limits on names and sizes.

No signature or hash is checked here. That is the job of `samerun.core.trust`.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from threading import Lock
from typing import BinaryIO

from samerun.core.formats import bundle_paths, sealing
from samerun.core.formats.document import Malformed
from samerun.core.text import printable
from samerun.core.trust.damage import KEEP_LINE_ENDS
from samerun.core.trust.files import DAMAGED, Bundle, Damaged, damaged
from samerun.core.trust.verify import checking_first
from samerun.errors import Refused, SamerunError
from samerun.host.forks import checking_meanwhile
from samerun.store.tree import READ_FLAGS
from samerun.verify import strictzip, wrappers

_CHUNK = 2**18
_WORTH_A_PROCESS = 2000  # files
_GIVE_A_BUNDLE = "Give a bundle's ZIP file or its unpacked folder."


@dataclass(frozen=True)
class _Opened:
    """An implementation of `Bundle` for both ZIP files and folders."""

    label: str
    sizes: Mapping[str, int]
    outside: Sequence[str]
    stored_names: Mapping[str, str]
    read: Callable[[str], Iterator[bytes]]
    reopen: Callable[[], None] = lambda: None  # for a fork, which must not move a shared position

    def chunks(self, name: str) -> Iterator[bytes]:
        try:
            yield from self.read(self.stored_names[name])
        except Malformed as error:
            raise damaged(self, name, str(error)) from None


@contextmanager
def open_bundle(path: Path) -> Iterator[Bundle]:
    """Open the ZIP file or folder at `path` as a bundle that is not yet verified."""
    if path.is_dir():
        with _suspecting_git(path):
            yield _open_folder(path)
    elif path.is_file():
        with open(path, "rb") as stream:
            yield open_zip(stream, str(path))
    else:
        cause = "is neither a file nor a folder" if path.exists() else "does not exist"
        raise SamerunError(f"{path} {cause}.", _GIVE_A_BUNDLE)


def checking_on_spare_core(
    bundle: Bundle, check: Callable[[], None]
) -> AbstractContextManager[None]:
    """The `Checking` that hashes a bundle of many files while its documents are examined."""
    if isinstance(bundle, _Opened) and len(bundle.sizes) >= _WORTH_A_PROCESS:
        return checking_meanwhile(check, bundle.reopen)
    return checking_first(bundle, check)


def open_zip(stream: BinaryIO, label: str) -> Bundle:
    """Read `stream`, which must stay open, as a zipped bundle. Messages call it `label`."""
    limits = strictzip.Limits(
        sealing.MAX_ENTRIES, sealing.MAX_DOCUMENT_BYTES, sealing.MAX_NAME_BYTES
    )
    with _refusing(label):
        entries, directory = strictzip.read_directory(stream, limits)
        for entry in entries:
            sealing.check_entry_name(entry.name.removesuffix("/") or entry.name)
        check_limits([(entry.name, entry.size) for entry in entries])
        wrappers.refuse_wrapping_zip(label, (entry.name for entry in entries))
        located = {entry.name: entry for entry in strictzip.locate_data(stream, entries, directory)}
    turn = Lock()  # All entries share the stream's position.

    def read(name: str) -> Iterator[bytes]:
        chunks = strictzip.entry_chunks(stream, located[name])
        while True:
            with turn:
                chunk = next(chunks, None)
            if chunk is None:
                return
            yield chunk

    def reopen() -> None:
        nonlocal stream
        stream = open(f"/proc/self/fd/{stream.fileno()}", "rb")  # noqa: SIM115 (until the fork ends)

    sizes = {name: entry.size for name, entry in located.items() if not name.endswith("/")}
    return replace(_below_top_folder(label, sizes, read), reopen=reopen)


def check_limits(sizes: Sequence[tuple[str, int]]) -> None:
    """Raise Malformed if these (name, size) pairs are too large in total, or two names collide."""
    if sum(size for _, size in sizes) > sealing.MAX_UNPACKED_BYTES:
        largest = max(sizes, key=lambda pair: pair[1])[0]
        limit = sealing.MAX_UNPACKED_BYTES >> 30
        raise Malformed(f"it unpacks to more than {limit} GiB; the largest file is {largest!r}")
    sealing.check_distinct(name for name, _ in sizes)


def _open_folder(path: Path) -> Bundle:
    # Check that it looks like a bundle first, to avoid walking a folder that was named by mistake.
    inside = [child for child in path.iterdir() if not _is_beside(child.name)]
    top = inside[0] if len(inside) == 1 else path

    def has_any(marks: Sequence[str]) -> bool:
        return any(os.path.lexists(folder / mark) for folder in (path, top) for mark in marks)

    if not has_any(wrappers.MARKS):
        wrappers.refuse_wrapping_folder(path)
    if not has_any((sealing.SUMS, sealing.SIGNATURE, bundle_paths.PLAN)):
        raise Refused(f"{path} is not a bundle: it has no {sealing.SUMS}.", _GIVE_A_BUNDLE)
    with _refusing(str(path)):
        sizes = _sizes_below(path)
        check_limits(list(sizes.items()))
    return _below_top_folder(str(path), sizes, partial(_file_chunks, str(path), sizes))


def _sizes_below(root: Path) -> dict[str, int]:
    sizes: dict[str, int] = {}
    folders = [""]
    count = 0
    while folders:
        folder = folders.pop()
        with os.scandir(root / folder) as children:
            for child in children:
                name = folder + child.name
                sealing.check_entry_name(name)
                if (count := count + 1) > sealing.MAX_ENTRIES:
                    raise Malformed(f"it has more than {sealing.MAX_ENTRIES:,} entries")
                if child.is_file(follow_symlinks=False):
                    sizes[name] = child.stat(follow_symlinks=False).st_size
                elif child.is_dir(follow_symlinks=False):
                    folders.append(f"{name}/")
                else:
                    raise Malformed(f"{name!r} is a link or another special file")
    return sizes


def _file_chunks(root: str, sizes: Mapping[str, int], name: str) -> Iterator[bytes]:
    descriptor = os.open(f"{root}/{name}", os.O_RDONLY | READ_FLAGS)
    try:
        left = sizes[name]
        while chunk := os.read(descriptor, min(left + 1, _CHUNK)):
            left -= len(chunk)
            if left < 0:
                raise Malformed("it was changed while it was being read")
            yield chunk
            if not left and len(chunk) < _CHUNK:  # a byte more was asked for, so this is the end
                return
    finally:
        os.close(descriptor)


def _below_top_folder(
    label: str, sizes: Mapping[str, int], read: Callable[[str], Iterator[bytes]]
) -> _Opened:
    """Return a bundle whose file names are relative to its top folder.

    That folder may have any name. It is absent if someone zipped the bundle again from inside.
    """
    stored = {sealing.nfc(name): name for name in sizes}
    outside = []
    marks = (sealing.SUMS, sealing.SIGNATURE)
    if stored.keys().isdisjoint(marks):
        parts = (name.partition("/") for name in stored)
        top = next((f"{folder}/" for folder, _, rest in parts if rest in marks), "")
        outside = sorted(name for name in stored if not name.startswith(top))
        for name in outside:
            if not _is_beside(name):
                problem = f"{label}: {name}: it was added: it lies outside the top folder, {top}"
                next_step = f"If it was only packed beside the bundle, give the folder {top} alone."
                raise Refused(printable(f"{problem}."), printable(next_step))
        stored = {name[len(top) :]: stored[name] for name in stored if name.startswith(top)}
    return _Opened(label, {name: sizes[stored[name]] for name in stored}, outside, stored, read)


def _is_beside(name: str) -> bool:
    """Whether `name` is clutter that macOS or Windows adds beside a top folder, like __MACOSX."""
    return name.partition("/")[0] == "__MACOSX" or name in sealing.CLUTTER


@contextmanager
def _suspecting_git(folder: Path) -> Iterator[None]:
    """Name Git as a suspect if a folder in its care is damaged. Mixed line ends leave no proof."""
    try:
        yield
    except Damaged as error:
        # Only a refusal needs this module, which loads much that `verify` does not use.
        from samerun.sources.folder import in_git  # noqa: PLC0415

        if error.label != str(folder) or not in_git(folder):
            raise
        suspicion = "It lies in Git, which may have changed line ends or left out ignored files."
        raise Refused(error.problem, f"{DAMAGED}\n{suspicion} {KEEP_LINE_ENDS}") from None


@contextmanager
def _refusing(label: str) -> Iterator[None]:
    try:
        yield
    except Malformed as error:
        raise Damaged(printable(f"{label}: {error}."), DAMAGED, label) from None
