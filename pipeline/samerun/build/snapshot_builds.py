"""Check the hashes of snapshots, and choose how each of their wheels is built."""

import threading
from collections import defaultdict
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from samerun.build.distributions import Origin, SourceBuild
from samerun.build.images import ImageBuilder
from samerun.build.sdists import advising, from_sdist
from samerun.build.tools import BuildTools
from samerun.core.formats.cells import Variant, by_age
from samerun.core.formats.locks import ImageSpec
from samerun.errors import SamerunError
from samerun.fetch.archives import Archives
from samerun.project.inputs import RunInputs
from samerun.sources.build_system import files_to_build
from samerun.sources.snapshots import HashCheck, hash_checks, patched
from samerun.store.threads import Memo, in_parallel
from samerun.store.tree import Tree


class SnapshotBuilds:
    """The files of a run's snapshots, and the builds that make their wheels and sdists."""

    def __init__(
        self,
        inputs: RunInputs,
        archives: Archives,
        images: ImageBuilder,
        tools: BuildTools,
        builds_of: Path | None = None,
    ) -> None:
        self._inputs = inputs
        self._locks = inputs.experiment.locks
        self._archives = archives
        for locked in self._locks.snapshots.snapshots.values():
            archives.locked_files.learn(locked.sources)
        self._images = images
        self._tools = tools
        self._scratch = tools.cache.scratch
        self._hashed = Memo[tuple[Tree, list[HashCheck]]]()
        self._builds_of = builds_of
        self._builds: defaultdict[str, list[SourceBuild]] = defaultdict(list)  # by their label
        self._comparing = threading.Lock()
        self._from_sdists = Memo[SourceBuild]()

    def tree(self, variant: Variant) -> Tree:
        """The snapshot's files. Raises `SamerunError` if a hash differs from the locked one."""
        tree, checks = self.hashed_tree(variant)
        for check in checks:
            if not check.holds:
                raise SamerunError(
                    f"{check.what} of the snapshot {variant.snapshot!r} hashes to "
                    f"{check.observed}, but the lock has {check.locked}.",
                    "The lock was edited or damaged. Restore it, or run `samerun lock --update`.",
                )
        return tree

    def hashed_tree(self, variant: Variant) -> tuple[Tree, list[HashCheck]]:
        """The snapshot's files, and each locked hash paired with the actual one.

        A mismatch does not raise here. A `path` snapshot has no locked hashes.
        """
        source = self._locks.source(variant)
        archive = source.archive
        if archive is None:
            return self._inputs.local_trees[variant.snapshot], []

        def unpack_and_hash() -> tuple[Tree, list[HashCheck]]:
            plan, patches = self._inputs.experiment.plan, self._inputs.patches
            unpatched = self._archives.tree(archive)
            tree = patched(plan, variant.snapshot, unpatched, patches, self._scratch)
            return tree, list(hash_checks(source, tree))

        return self._hashed.get((variant.snapshot, source.targets[0]), unpack_and_hash)

    def source_build(self, variant: Variant) -> SourceBuild | None:
        """The build of the snapshot's source, or None if it is a wheel or installs nothing."""
        builder = self._locks.builder(variant)
        if builder is None:
            return None
        origin = self._origin(variant, bool(self._locks.source(variant).asks_git))
        label = f"the snapshot {variant.snapshot!r}"
        return self._build(label, self.tree(variant), builder, origin)

    def _build(self, label: str, tree: Tree, builder: ImageSpec, origin: Origin) -> SourceBuild:
        """The build of these files. Pythons that share an image for it share the build."""
        programs = self._inputs.experiment.plan.programs
        build = self._images.source_build(label, tree, builder, origin, programs)
        with self._comparing:
            for known in self._builds[label]:
                if known.builder is build.builder and (known.origin, known.tree) == (origin, tree):
                    return known
            self._builds[label].append(build := replace(build, builds_of=self._builds_of))
        return build

    def sdist_build(self, variant: Variant) -> SourceBuild | None:
        """The build that makes the snapshot's one sdist, if its wheels are built from that."""
        if variant.snapshot not in self._inputs.from_sdist:
            return None
        cells = self._inputs.experiment.plan.cells(variant.platform)
        pythons = {cell.python for cell in cells if cell.snapshot == variant.snapshot}
        return self.source_build(variant._replace(python=min(pythons, key=by_age)))

    def wheel_build(self, variant: Variant) -> SourceBuild | None:
        """The build of the wheel that cells get: from the sdist, or else `source_build`."""
        of_tree, of_sdist = self.source_build(variant), self.sdist_build(variant)
        if not (of_tree and of_sdist):
            return of_tree

        def build() -> SourceBuild:
            mend = "Mend that, as for `python -m build`."
            if not of_sdist.has_git:
                mend += " If it needs Git, run `samerun lock`."
            with advising(variant.snapshot, mend):
                made = from_sdist(of_tree, of_sdist.build("sdist"))
            builds = [made, of_tree] if self._inputs.compares_wheels else [made]

            def build_wheel(source: SourceBuild) -> None:
                lacking = "The sdist may lack a file that the build needs: `pip install` fails too."
                with advising(variant.snapshot, lacking) if source is made else nullcontext():
                    source.build("wheel")

            in_parallel(build_wheel, builds[::-1], len(builds), often_cached=True)
            return made

        return self._from_sdists.get(variant, build)

    def member_build(self, variant: Variant, name: str) -> SourceBuild:
        """The build of one of the snapshot's members."""
        experiment, member = (
            self._inputs.experiment,
            (self._locks.source(variant).members or {})[name],
        )
        if member.folder is None:
            tree = self._inputs.member_trees[variant.snapshot, name]
            checkout = experiment.member_sources[variant.snapshot, name].checkout
            origin = Origin.of_member(
                experiment.plan, variant.snapshot, tree, checkout, bool(member.asks_git)
            )
        else:
            tree = files_to_build(self.tree(variant), member.folder)
            origin = replace(self._origin(variant, bool(member.asks_git)), project=member.folder)
        builder = self._locks.member_builder(variant, name)
        return self._build(f"the member {name}", tree, builder, origin)

    def _origin(self, variant: Variant, asks_git: bool) -> Origin:
        experiment, name = self._inputs.experiment, variant.snapshot
        facts = experiment.local_sources.get(name) or self._locks.source(variant)
        if not experiment.rules.builds_in_checkout:
            return Origin(version=facts.version)
        return Origin.of(experiment.plan, name, self.tree(variant), facts.checkout, asks_git)
