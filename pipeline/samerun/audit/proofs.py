"""A published file's result, with what a plan needs to show it. Known results are cached."""

import json
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

from samerun.audit.rebuilds import LockedTable
from samerun.audit.results import FileAudit
from samerun.core.formats.document import Model, parse
from samerun.store.cache import Cache
from samerun.store.layers import find_layer, forget_layer, store_layer
from samerun.store.tree import Spool, files_of
from samerun.version import exact_version

_FILE = "proof.json"


class Proof(Model):
    """The result for one published file, and the snapshot on which a cell can repeat it."""

    audit: FileAudit
    locked: LockedTable | None = None  # None if nothing was compared
    ambiguous: tuple[str, str] | None = None  # the name and hash of a file that a cell only reads
    repository: str | None = None  # as the sdist's metadata has it
    generator: str | None = None  # as a wheel has it
    is_foreign: bool = False  # a wheel for another platform than its rebuild
    is_doubtful: bool = False  # another search may end otherwise, so it is not cached

    def with_notes(self, notes: Sequence[str]) -> Self:
        audit = self.audit.model_copy(update={"notes": [*self.audit.notes, *notes]})
        return self.model_copy(update={"audit": audit})


class Found(NamedTuple):
    """A proof, and its place in the cache."""

    proof: Proof
    key: object = None
    is_cached: bool = False


def unknown(file: str, reason: str, sha256: str | None = None) -> Proof:
    return Proof(audit=FileAudit(file=file, result="unknown", sha256=sha256, reason=reason))


def cached_proof(
    cache: Cache, facts: object, find: Callable[[], Proof], still_holds: Callable[[Proof], bool]
) -> Found:
    """The proof that was found for these `facts` before, or else a new one."""
    key = ["audit", exact_version(), facts]
    if layer := find_layer(cache, key):
        earlier = parse(Proof, files_of(layer.tree)[_FILE].read())
        if still_holds(earlier):
            return Found(earlier, key, is_cached=True)
    proof = find()
    if proof.audit.result != "unknown" and not proof.is_doubtful:
        with Spool(cache.scratch) as spool:
            file = spool.add(json.dumps(proof.data()).encode())
        store_layer(cache, key, {_FILE: file})
    return Found(proof, key)


def forget_proof(cache: Cache, found: Found) -> None:
    forget_layer(cache, found.key)
