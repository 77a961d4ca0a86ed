"""Find the user's own file behind a path in a cell."""

import posixpath
import re
from dataclasses import dataclass

from samerun.run.workdir import Workdir
from samerun.store.tree import File, Tree

# How pytest names a line of a file, and how a syntax error does.
_PLACE = re.compile(r'^[^\s:]+(?=:\d+:)|(?<=File ")[^"\n]+(?=", line \d)', re.MULTILINE)


@dataclass(frozen=True)
class HostPaths:
    """The way from a cell's files back to the project, with paths from the plan's folder."""

    workdir: Workdir
    origins: list[tuple[str, Tree]]  # the user's files, each tree with the folder that it is from

    def of(self, name: str) -> str | None:
        """The user's file that the cell has at `name`, installed or not, if it is unchanged."""
        name, workdir = posixpath.normpath(posixpath.join("/src", name)), self.workdir
        _, is_installed, module = name.rpartition("/site-packages/")
        roots = workdir.roots if is_installed and workdir.code.is_own(name) else []
        for path in [root + module for root in roots] or [name.removeprefix("/src/")]:
            for folder, tree in self.origins:
                ran, given = workdir.tree.get(path), tree.get(path)
                # A build may have changed the file, and then its lines are other ones.
                if isinstance(ran, File) and isinstance(given, File) and ran.sha256 == given.sha256:
                    return posixpath.normpath(f"{folder}/{path}")
        return None

    def in_traceback(self, text: str) -> str:
        """The traceback with the user's paths, so that an editor can open them."""
        return _PLACE.sub(lambda found: self.of(found[0]) or found[0], text)
