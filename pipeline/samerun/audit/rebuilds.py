"""Lock and build one snapshot, as the plan of an audit will have it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from samerun.audit.comparison.archives import Archive
from samerun.build.distributions import Origin
from samerun.build.images import ImageBuilder
from samerun.core.formats.cells import Variant
from samerun.core.formats.document import Model
from samerun.core.formats.locks import ImageSpec, Source
from samerun.core.plan.model import Snapshot
from samerun.fetch.archives import Archives
from samerun.lock.images import Preferences
from samerun.lock.locker import lock_plan
from samerun.project.derived_plans import Table, plan_bytes, table_of
from samerun.project.files import ProjectFiles
from samerun.project.plan import Project
from samerun.store.progress import Progress


class LockedTable(Model):
    """A snapshot's table, with what the locks of a plan need for it."""

    table: Snapshot  # with one `python`
    source: Source
    image: ImageSpec
    builder: ImageSpec | None = None

    @property
    def environment(self) -> str | None:
        """The build's Python and packages, starting with those that its source asks for."""
        if not (self.builder and self.source.distribution):
            return None
        lines = self.source.distribution.build_requires or ()
        asked = [canonicalize_name(Requirement(line).name) for line in lines]
        versions = self.builder.versions()
        named = [f"{name} {versions[name]}" for name in (*asked, "wheel") if name in versions]
        named += [f"{name}={value}" for name, value in (self.table.build_env or {}).items()]
        return ", ".join(dict.fromkeys([f"Python {self.builder.python}", *named]))


class Rebuild(NamedTuple):
    """The wheel or sdist that a snapshot with `build_only` makes."""

    locked: LockedTable
    archive: Archive


@dataclass(frozen=True)
class Rebuilder:
    """A builder of snapshots, which all get the same conda packages."""

    archives: Archives
    images: ImageBuilder
    _preferences: Preferences = field(default_factory=Preferences)

    def rebuild(self, name: str, table: Table) -> Rebuild:
        """Raises if the snapshot `name` cannot be locked or built with this table."""
        locked = self.lock(name, table)
        return Rebuild(locked, self.build(name, locked))

    def build(self, name: str, locked: LockedTable) -> Archive:
        """What a locked snapshot builds. Locking has usually left it in the cache."""
        project = self._project(name, table_of(locked.table))
        source, kind = locked.source, locked.table.build_only
        assert source.archive and locked.builder and kind
        tree = self.archives.tree(source.archive)
        origin = Origin.of(project.plan, name, tree, source.checkout, bool(source.asks_git))
        build = self.images.source_build(name, tree, locked.builder, origin)
        file_name, file = build.build(kind)
        return Archive(file_name, file.holder)

    def lock(self, name: str, table: Table) -> LockedTable:
        project = self._project(name, table)
        variant = Variant(name, table["python"], self.images.platform)
        files = ProjectFiles(project, self.archives.cache.scratch)
        locks = lock_plan(files, None, self.archives, self.images, Progress(), self._preferences)
        return LockedTable(
            table=project.plan.snapshots[name],
            source=locks.source(variant),
            image=locks.shared_image(variant),
            builder=locks.builder(variant),
        )

    def _project(self, name: str, table: Table) -> Project:
        document = {
            "name": "audit",
            "python": table["python"],
            "platforms": self.images.platform,
            "snapshots": {name: table},
            "checks": {"unused": {"command": ["true"]}},
        }
        return Project(self.archives.cache.scratch / "the plan of the audit", plan_bytes(document))
