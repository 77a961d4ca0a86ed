"""The files that a cell gets for a snapshot, once that is built and installed."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from samerun.store.tree import File, Tree, found_in


class InstalledMember(NamedTuple):
    """A member's installed files, and its folder among the snapshot's files, if it lies there."""

    folder: str | None
    installed: Tree


@dataclass(frozen=True)
class InstalledSnapshot:
    """The files that a cell gets for one snapshot, on one Python and platform."""

    source_tree: Tree  # empty for a wheel
    installed: Tree  # by path from the container's root
    site_packages: str
    wheel: tuple[str, File] | None = None  # its file name and contents, unless it is an index's
    warnings: list[str] = field(default_factory=list)  # about its build
    environment: Tree = field(default_factory=dict)  # all of /venv, with the image's packages
    dependencies: list[str] = field(default_factory=list)  # their paths from site-packages
    project: str = ""  # the folder of `source_tree` that was built
    members: dict[str, InstalledMember] = field(default_factory=dict)
    wheel_differs: bool = False  # it was built from the sdist, and is not like the tree's

    @cached_property
    def importable(self) -> Tree:
        """The snapshot's and its members' files in site-packages, without metadata and bytecode."""
        found: Tree = {}
        for installed in (*(member.installed for member in self.members.values()), self.installed):
            found |= self._importable(installed)
        return found

    def built_here(self) -> Iterator[tuple[str, Tree, Tree]]:
        """For each wheel that was built from `source_tree`: its folder, sources and modules."""
        parts = [InstalledMember(self.project, self.installed), *self.members.values()]
        folders = [part.folder for part in parts if part.folder is not None]
        for folder, installed in parts:
            if folder is not None:
                start = f"{folder}/" if folder else ""
                inner = tuple(
                    f"{other}/" for other in folders if other.startswith(start) and other != folder
                )
                sources = found_in(folder, self.source_tree)
                sources = {
                    p: node for p, node in sources.items() if not f"{start}{p}".startswith(inner)
                }
                yield start, sources, self._importable(installed)

    def _importable(self, installed: Tree) -> Tree:
        inside = found_in(self.site_packages, installed)
        return {
            path: node
            for path, node in inside.items()
            if not path.partition("/")[0].endswith(".dist-info") and "__pycache__/" not in path
        }
