"""The result of building a source tree once while locking, and the retry with Git."""

from collections.abc import Callable
from email.message import Message
from typing import NamedTuple

from samerun.build.distributions import NeedsGit, Origin
from samerun.core.formats.locks import ImageSpec
from samerun.store.tree import Tree, manifest_of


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


def contents_of(wheel: Tree) -> str:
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
