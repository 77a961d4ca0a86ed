"""The result of building a source tree once while locking, and the retry with Git."""

from collections.abc import Callable
from email.message import Message
from typing import NamedTuple

from samerun.build.distributions import NeedsGit, Origin
from samerun.core.formats.locks import ImageSpec
from samerun.image.wheels import dist_info, wheel_metadata
from samerun.sources.archives import unpack_archive
from samerun.store.cache import Cache
from samerun.store.layers import cached_layer
from samerun.store.tree import File, Spool, Tree, files_of, manifest_of

_CONTENTS = "contents"


class Built(NamedTuple):
    """The result of a trial build: the spec of the build image, and the wheel's metadata."""

    builder: ImageSpec
    metadata: Message
    requires: list[str]  # the build's own, from pyproject.toml
    origin: Origin
    wheel: str  # its file name, as it would be on the builder's platform
    contents: str  # a digest of what it installs, apart from metadata

    @property
    def is_abi3(self) -> bool:
        return "-abi3-" in self.wheel

    def is_like(self, other: "Built") -> bool:
        """Whether the two wheels differ at most in metadata that no installer acts on."""
        mine, theirs = (b.metadata.get_all("Requires-Dist", []) for b in (self, other))
        is_same = (self.wheel, self.contents) == (other.wheel, other.contents)
        return is_same and sorted(mine) == sorted(theirs)


def read_built_wheel(cache: Cache, name: str, wheel: File) -> tuple[Message, str]:
    """The fields `metadata` and `contents` for a wheel, which is unpacked only the first time."""

    def read() -> Tree:
        files = unpack_archive(name, wheel, cache.scratch)
        with Spool(cache.scratch) as spool:
            return metadata_alone(name, files) | {
                _CONTENTS: spool.add(_contents_of(files).encode())
            }

    kept = cached_layer(cache, ["trial-wheel", wheel.sha256], read).tree
    return wheel_metadata(name, kept), files_of(kept)[_CONTENTS].read().decode()


def metadata_alone(name: str, wheel: Tree) -> Tree:
    """The wheel with no other file than its METADATA."""
    path = f"{dist_info(name, wheel)}/METADATA"
    return {path: wheel[path]}


def _contents_of(wheel: Tree) -> str:
    """The field `contents` for a wheel with these files."""
    kept = {}
    for path, node in wheel.items():
        if ".dist-info/" not in path or path.endswith("/entry_points.txt"):
            kept[path] = node
    return manifest_of(kept).digest()


def with_git_if_asked(build: Callable[[Origin], Built], origin: Callable[[bool], Origin]) -> Built:
    """Build without Git, and then with it if the back end turns out to ask."""
    try:
        return build(origin(False))
    except NeedsGit:
        return build(origin(True))
