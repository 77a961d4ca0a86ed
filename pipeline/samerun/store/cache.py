"""The cache that samerun keeps between runs. Each entry is named by its hash, and can be remade."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from samerun.store.atomic import read_if_exists, write_text
from samerun.store.stamps import Stamp, mark_used
from samerun.store.tree import File


def cache_folder() -> Path:
    """Return the absolute path of samerun's cache, which holds downloads, images and results.

    It is $SAMERUN_CACHE if that is set, or else the user's cache folder for samerun, usually
    ~/.cache/samerun on Linux. This function does not create the folder.
    """
    return Path(os.environ.get("SAMERUN_CACHE") or user_cache_path("samerun")).absolute()


class Cache:
    """A store of files by SHA-256 below `root`, with a `scratch` folder for temporary files.

    With `rehash`, each entry is hashed again the first time that it is used. Otherwise an entry is
    hashed again only if its `Stamp` has changed.
    """

    def __init__(self, root: Path, scratch: Path, rehash: bool) -> None:
        self.root = root
        self.scratch = scratch
        self.rehash = rehash
        self._hashed: set[tuple[str, str]] = set()

    def find(self, sha256: str) -> File | None:
        """Return the entry with this hash, or None if it is missing or damaged."""
        path = self._path(sha256)
        try:
            status = path.stat()
        except FileNotFoundError:
            return None
        now = str(Stamp.of(status))
        known = (sha256, now) in self._hashed
        if not known and (self.rehash or read_if_exists(path.with_suffix(".stamp")) != now):
            with open(path, "rb") as stream:
                if hashlib.file_digest(stream, "sha256").hexdigest() != sha256:
                    return None
            self._note_hashed(sha256, now)
        elif not known:
            mark_used(path.with_suffix(".stamp"))
        return File(sha256, status.st_size, False, path)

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
        path = self._path(sha256)
        path.parent.mkdir(exist_ok=True)
        os.replace(partial.name, path)
        status = path.stat()
        self._note_hashed(sha256, str(Stamp.of(status)))
        return File(sha256, status.st_size, False, path)

    def lock(self, name: str) -> FileLock:
        """Return a lock by `name`, to keep threads and processes from making one thing twice."""
        return FileLock(self.root / "locks" / name)

    def _note_hashed(self, sha256: str, current_stamp: str) -> None:
        self._hashed.add((sha256, current_stamp))
        write_text(self._path(sha256).with_suffix(".stamp"), current_stamp)

    def _path(self, sha256: str) -> Path:
        return self.root / "blobs" / sha256


@contextmanager
def open_cache(rehash: bool) -> Iterator[Cache]:
    """Open the cache, with a new scratch folder that is deleted when the block ends."""
    root = cache_folder()
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    (root / "scratch").mkdir(exist_ok=True)
    with housekeeping_lock(root):
        sweep_scratch(root)
        scratch = Path(tempfile.mkdtemp(dir=root / "scratch"))
        in_use = FileLock(scratch / "in-use")
        in_use.acquire()
    try:
        yield Cache(root, scratch, rehash)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        in_use.release()


def housekeeping_lock(root: Path) -> FileLock:
    """Return the lock that `open_cache` takes briefly. No run can start while it is held."""
    return FileLock(root / "housekeeping.lock")


def sweep_scratch(root: Path) -> int:
    """Delete the scratch folders of killed runs, and return the number of runs still alive."""
    alive = 0
    for folder in root.glob("scratch/*"):
        try:
            # A run that is just ending may take its folder away under us.
            with suppress(FileNotFoundError), FileLock(folder / "in-use", timeout=0):
                shutil.rmtree(folder, ignore_errors=True)
        except Timeout:
            alive += 1
    return alive
