"""Tell whether an archive with the wrong hash holds the locked files, and was only packed anew.

That explains a refusal, and excuses none.
"""

from collections.abc import Iterable

from samerun.core.formats.locks import Package, Source
from samerun.errors import SamerunError
from samerun.sources.archives import unpack_package, unpacks_within
from samerun.store.cache import Cache
from samerun.store.layers import find_layer
from samerun.store.tree import File, manifest_of

SAME_FILES = "It holds exactly the locked files, so only its compression or packing differs."
OTHER_FILES = "The files in it differ too."
ACCEPT_REPACKED = (
    "Use a mirror that serves the original bytes, or accept the new ones with "
    "`samerun lock --update`."
)


def tree_key(package: Package) -> list[object]:
    """The key under which the cache keeps an archive's files."""
    return ["archive", package.sha256, package.is_wheel]


class LockedFiles:
    """What is known of the files in locked wheels and sdists, from the locks and the cache."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._digests: dict[str, str] = {}  # of the files, by the archive's SHA-256

    def learn(self, sources: Iterable[Source]) -> None:
        """Remember the tree digests of locked snapshots. A dependency's lock has none."""
        for source in sources:
            if source.archive and source.tree and not source.patches:
                self._digests[source.archive.sha256] = source.tree

    def digest(self, locked: Package) -> str | None:
        """The tree digest of the files in `locked`, or None if they are not known."""
        if locked.origin != "pypi":
            return None
        if digest := self._digests.get(locked.sha256):
            return digest
        if layer := find_layer(self._cache, tree_key(locked)):
            return manifest_of(layer.tree).digest()
        original = self._cache.find(locked.sha256)
        return self._digest_of(locked, original) if original else None

    def compare(self, locked: Package, copy: File) -> str:
        """SAME_FILES or OTHER_FILES for an untrusted `copy`, or "" if it cannot be compared."""
        expected = self.digest(locked)
        observed = expected and self._digest_of(locked, copy)
        return "" if not observed else SAME_FILES if observed == expected else OTHER_FILES

    def _digest_of(self, locked: Package, archive: File) -> str | None:
        if not unpacks_within(locked.file, archive, 20 * locked.size + 2**24):
            return None
        try:
            return manifest_of(unpack_package(locked, archive, self._cache.scratch)).digest()
        except (SamerunError, ValueError):
            return None
