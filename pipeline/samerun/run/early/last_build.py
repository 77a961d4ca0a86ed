"""Stand in for a snapshot's build with the last one, so that an early look need not wait."""

import posixpath
from collections import defaultdict
from typing import Self

from samerun.build.installed import InstalledSnapshot
from samerun.core.formats.digests import Sha256
from samerun.core.formats.document import Model
from samerun.store.cache import Cache
from samerun.store.tree import File, Tree, files_of

_MOST_MADE_FILES = 200
_PROSE = (".md", ".rst")


class LastBuild(Model):
    """The installed files of a snapshot, in terms of its source."""

    site_packages: str
    project: str
    copied: dict[str, str]  # by installed path: the source file with the same bytes
    made: dict[str, tuple[Sha256, bool]]  # the others: their cache entries, and executable bits
    left_out: list[str]  # source files that cells do not get

    @classmethod
    def of(cls, snapshot: InstalledSnapshot, source: Tree, cache: Cache) -> Self | None:
        """Describe the snapshot, unless that takes too much or needs more than its own source."""
        by_content = defaultdict(list)
        for path, file in files_of(source).items():
            by_content[file.sha256, posixpath.basename(path)].append(path)
        copied, made = {}, {}
        for path, node in snapshot.installed.items():
            if not isinstance(node, File):
                return None
            twins = by_content[node.sha256, posixpath.basename(path)]
            module = path.removeprefix(snapshot.site_packages)
            if twins := [twin for twin in twins if f"/{twin}".endswith(module)]:
                copied[path] = min(twins, key=len)
            else:
                made[path] = node
        if snapshot.members or len(made) > _MOST_MADE_FILES:
            return None
        for file in made.values():
            if not cache.find(file.sha256):
                cache.add(file.chunks())
        return cls(
            site_packages=snapshot.site_packages,
            project=snapshot.project,
            copied=copied,
            made={path: (file.sha256, file.executable) for path, file in made.items()},
            left_out=sorted(source.keys() - snapshot.source_tree.keys()),
        )

    def only_copies(self, path: str, is_for_tests: bool) -> bool:
        """Whether the build seems to do no more with this source file than to copy it."""
        for installed, source in self.copied.items():
            if source == path and path.endswith(".py"):
                compiled = installed.removesuffix("py")  # as by mypyc or Cython
                return not any(made.startswith(compiled) for made in self.made)
        return is_for_tests or path.endswith(_PROSE)

    def updated(self, source: Tree, cache: Cache) -> InstalledSnapshot | None:
        """The snapshot with today's source in place of the copied files, if all are at hand."""
        installed: Tree = {}
        for path, origin in self.copied.items():
            if origin not in source:
                return None
            installed[path] = source[origin]
        for path, (sha256, is_executable) in self.made.items():
            if not (file := cache.find(sha256)):
                return None
            installed[path] = File(sha256, file.size, is_executable, file.holder)
        left_out = set(self.left_out)
        kept = {path: node for path, node in source.items() if path not in left_out}
        return InstalledSnapshot(kept, installed, self.site_packages, project=self.project)
