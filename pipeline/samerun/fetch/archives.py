"""Get a locked package's archive from the cache, or else from a supplier or a mirror.

A supplier is a function that produces one archive, such as by reading a bundle or cloning a
repository.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from samerun.core.formats.locks import Package
from samerun.core.plan.model import Download
from samerun.fetch.repacking import LockedFiles, tree_key
from samerun.sources.archives import unpack_source, unpack_wheel
from samerun.store.cache import Cache
from samerun.store.layers import cached_layer
from samerun.store.threads import Memo, in_parallel, lazily
from samerun.store.tree import File, Tree

if TYPE_CHECKING:
    from samerun.fetch.mirrors import Mirrors

DOWNLOADS_AT_ONCE = 8


class Archives:
    """The source of every archive that one command needs. Each is fetched at most once."""

    def __init__(self, cache: Cache, note: Callable[[str], None] = lambda _: None) -> None:
        self.cache = cache
        self._note = note
        self.locked_files = LockedFiles(cache)
        self.mirrors = lazily(self._open_mirrors)
        # By SHA-256: how to get archives that no mirror has, or that a bundle brings along.
        self.suppliers: dict[str, Callable[[], File]] = {}
        # By snapshot: how to get the clone of the repository that was named for it.
        self.clones: dict[str, Callable[[], Path]] = {}
        self.downloaded: set[Download] = set()  # those that this command fetched from their URLs
        self._files = Memo[File]()

    def file(self, package: Package) -> File:
        """The package's bytes, checked against its hash."""

        def obtain() -> File:
            with self.cache.lock(package.sha256):
                supplier = self.suppliers.get(package.sha256, lambda: self.mirrors().fetch(package))
                return self.cache.find(package.sha256) or supplier()

        return self._files.get(package.sha256, obtain)

    def files(self, packages: Sequence[Package]) -> list[File]:
        """Like `file` for each package, with several downloads at once."""
        return in_parallel(self.file, packages, DOWNLOADS_AT_ONCE)

    def tree(self, package: Package) -> Tree:
        """The files inside a wheel, an sdist or a commit's archive."""
        unpack = unpack_wheel if package.is_wheel else unpack_source
        return cached_layer(
            self.cache,
            tree_key(package),
            lambda: unpack(package.file, self.file(package), self.cache.scratch),
        ).tree

    def _open_mirrors(self) -> "Mirrors":
        # The HTTP client is slow to import, and a run with a warm cache never needs it.
        from samerun.fetch.mirrors import Mirrors  # noqa: PLC0415

        return Mirrors(self.cache, self.locked_files, self._note)
