"""The cache that samerun keeps between runs. Each entry is named by its hash, and can be remade."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from pydantic import ByteSize, TypeAdapter, ValidationError

from samerun.core.formats.digests import Sha256, sha256_of
from samerun.errors import SamerunError
from samerun.host.files import remove, replace, when_free
from samerun.host.locks import locked
from samerun.host.user_folders import default_cache_folder
from samerun.store.atomic import read_if_exists, write_text, writing_to
from samerun.store.stamps import Stamp, mark_used
from samerun.store.tree import File

LIMIT_VARIABLE = "SAMERUN_CACHE_LIMIT"
DEFAULT_LIMIT = 10 * 2**30
ESTIMATE = "estimated-size"  # a file with a number of bytes that the cache does not exceed

_IN_USE = "in-use"  # in a scratch folder: locked for as long as its run lives
_HELD = "held"  # in a scratch folder: the entries that its run uses, one in each line
_OUTSIDE = "outside-"  # in a scratch folder: starts the name of a link to a folder of its run
_UPKEEP = 4 * 4096  # an entry's last block, its stamp and its pointers take at most this


def cache_folder() -> Path:
    """Return the absolute path of samerun's cache, which holds downloads, images and results.

    It is $SAMERUN_CACHE if that is set, or else the user's cache folder for samerun, usually
    ~/.cache/samerun on Linux. This function does not create the folder.
    """
    return Path(os.environ.get("SAMERUN_CACHE") or default_cache_folder()).absolute()


def cache_limit() -> int:
    """The size in bytes that the cache is kept within: $SAMERUN_CACHE_LIMIT, or else 10 GiB."""
    given = os.environ.get(LIMIT_VARIABLE, "").strip()
    if not given:
        return DEFAULT_LIMIT
    with suppress(ValidationError):
        size = TypeAdapter(ByteSize).validate_python(given)
        # pydantic ignores what follows a unit, and reads "1,5 GB" as one byte.
        if size >= 2**20 and given.lstrip("0123456789.").strip().isalpha():
            return int(size)
    raise SamerunError(
        f"{LIMIT_VARIABLE} is {given!r}, which is not a size of 1 MiB or more with its unit.",
        "Write it like 500MB or 20GiB.",
    )


class Cache:
    """A store of files by SHA-256 below `root`, with a `scratch` folder for temporary files.

    With `rehash`, each entry is hashed again the first time that it is used. Otherwise an entry is
    hashed again only if its `Stamp` has changed. An entry that was found or added is held, so that
    no other samerun evicts it while this cache is open.
    """

    def __init__(self, root: Path, scratch: Path, rehash: bool) -> None:
        self.root = root
        self.scratch = scratch
        self.rehash = rehash
        self.held: set[str] = set()
        self.growth: list[int] = []  # bytes that this run added, one number for each addition
        self._hashed: set[tuple[str, str]] = set()

    def find(self, sha256: str) -> File | None:
        """Return the entry with this hash, or None if it is missing or damaged."""
        path = self.hold("blobs", sha256)
        try:
            stamp = when_free(lambda: Stamp.of(path))
        except FileNotFoundError:
            return None
        now = str(stamp)
        known = (sha256, now) in self._hashed
        if not known and (self.rehash or read_if_exists(path.with_suffix(".stamp")) != now):
            with when_free(lambda: open(path, "rb")) as stream:
                if hashlib.file_digest(stream, "sha256").hexdigest() != sha256:
                    return None
            self._note_hashed(sha256, now)
        elif not known:
            mark_used(path.with_suffix(".stamp"))
        return File(sha256, stamp.size, False, path)

    def add(self, chunks: Iterable[bytes], accept: Callable[[str], None] | None = None) -> File:
        """Store `chunks` as an entry. `accept` gets their SHA-256, and may raise to reject it."""
        digest = hashlib.sha256()
        with tempfile.NamedTemporaryFile(dir=self.scratch, delete=False) as partial:
            for chunk in chunks:
                digest.update(chunk)
                partial.write(chunk)
        sha256 = digest.hexdigest()
        if accept:
            accept(sha256)
        path = self.hold("blobs", sha256)
        path.parent.mkdir(exist_ok=True)
        try:
            when_free(lambda: os.rename(partial.name, path))
        except FileExistsError:  # only on Windows, where replacing an entry would fail its readers
            if found := self.find(sha256):
                return found
            replace(partial.name, path)
        stamp = when_free(lambda: Stamp.of(path))
        self.grew(stamp.size)
        self._note_hashed(sha256, str(stamp))
        return File(sha256, stamp.size, False, path)

    def hold(self, part: str, name: str) -> Path:
        """Protect an entry from eviction, and return its path. Call this before looking at it."""
        if (entry := f"{part}/{name}") not in self.held:
            with housekeeping(self.root, shared=True), open(self.scratch / _HELD, "a") as held:
                held.write(f"{entry}\n")
            self.held.add(entry)
        return self.root / entry

    def grew(self, size: int) -> None:
        """Count a new entry of `size` bytes. The cache is measured only when it may be full."""
        self.growth.append(size + _UPKEEP)

    def scratch_outside(self, parent: str) -> Path:
        """Make a private folder in `parent`, which is removed together with the scratch folder."""
        folder = Path(tempfile.mkdtemp(prefix="samerun-", dir=parent))
        (self.scratch / f"{_OUTSIDE}{folder.name}").symlink_to(folder)
        return folder

    def lock(self, name: str) -> AbstractContextManager[None]:
        """Return a lock by `name`, to keep threads and processes from making one thing twice."""
        (self.root / "locks").mkdir(exist_ok=True)
        return locked(self.root / "locks" / name)

    def _note_hashed(self, sha256: str, current_stamp: str) -> None:
        self._hashed.add((sha256, current_stamp))
        file = self.root / "blobs" / f"{sha256}.stamp"
        if self.rehash and read_if_exists(file) == current_stamp:
            mark_used(file)
        else:
            write_text(file, current_stamp)


@contextmanager
def open_cache(rehash: bool) -> Iterator[Cache]:
    """Open the cache, with a new scratch folder that is deleted when the block ends."""
    root = cache_folder()
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    (root / "scratch").mkdir(exist_ok=True)
    with ExitStack() as ending:
        with housekeeping(root):
            sweep_scratch(root)
            scratch = Path(tempfile.mkdtemp(dir=root / "scratch"))
            ending.callback(remove, scratch)  # Windows keeps the mark for as long as it is open
            ending.enter_context(locked(scratch / _IN_USE))
        ending.callback(_remove_scratch, scratch)
        with writing_to(root):
            yield Cache(root, scratch, rehash)


def housekeeping(root: Path, shared: bool = False) -> AbstractContextManager[None]:
    """Lock the cache. While the lock is exclusive, no run can start or begin to hold an entry."""
    return locked(root / "housekeeping.lock", shared=shared)


def sweep_scratch(root: Path) -> list[set[str]]:
    """Delete the scratch folders of killed runs, and return what each living run holds."""
    living = []
    # SAMERUN_CACHE may name a folder that has a `scratch` of the user's, with no such file in it.
    for in_use in root.glob(f"scratch/*/{_IN_USE}"):
        try:
            # A run that is just ending may take its folder away under us.
            with suppress(FileNotFoundError, PermissionError):
                with locked(in_use, wait=False):
                    remove(root / ESTIMATE)  # it never counted what it added
                    _remove_scratch(in_use.parent)
                remove(in_use.parent)
        except BlockingIOError:
            living.append(set((read_if_exists(in_use.with_name(_HELD)) or "").split()))
    return living


def _remove_scratch(folder: Path) -> None:
    """Remove a scratch folder. Its mark goes last, so that another run can finish the job."""
    with suppress(OSError):
        for child in folder.iterdir():
            if child.name.startswith(_OUTSIDE):
                shutil.rmtree(child.readlink(), ignore_errors=True)
            if child.name != _IN_USE:
                remove(child)
    remove(folder)


def write_pointer(path: Path, *hashes: Sha256) -> None:
    """Write a pointer to the entries with these hashes, replacing any earlier one at `path`.

    A pointer is a small file that leads from a key to entries. It ends in a checksum of its own
    name and contents. One that was damaged, edited or moved therefore counts as missing, and never
    leads to the wrong entry.
    """
    write_text(path, " ".join([*hashes, _checksum(path, hashes)]))


def read_pointer(path: Path) -> list[Sha256]:
    """The hashes that were written to `path`, or none if it is missing or not intact."""
    *hashes, checksum = (read_if_exists(path) or "").split(" ")
    return hashes if checksum == _checksum(path, hashes) else []


def _checksum(path: Path, hashes: Sequence[Sha256]) -> Sha256:
    return sha256_of(" ".join([path.parent.name, path.name, *hashes]).encode())
