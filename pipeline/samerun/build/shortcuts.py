"""Build the wheel of a project that is being edited, with as little work as earlier builds allow.

What comes of a shortcut is never stored under the key of a build from nothing. So `release`,
`rerun`, `bisect`, `lock` and `run --fresh`, which know only that key, cannot find it.
"""

from collections.abc import Callable
from dataclasses import dataclass

from samerun.build.earlier_builds import EarlierBuilds
from samerun.build.kept_compilations import LISTING, KeptCompilations, can_keep_compilations
from samerun.build.tools import BuildTools
from samerun.core.judge.evidence import ErrorKind
from samerun.runtime.sandbox import Job, JobResult
from samerun.store.layers import find_layer, store_layer
from samerun.store.tree import Tree

_NAMES_WRAPPER = "names-wrapper.txt"  # the harness writes it if the wheel has a wrapper's path


@dataclass(frozen=True)
class WheelJob:
    """The job that builds a wheel, and the ways to get its output."""

    tools: BuildTools
    job: Job
    key: list[object]  # of the job's output, if it is built from nothing
    run: Callable[[Job], JobResult]
    output: Callable[[JobResult], Tree]  # raises if the build failed

    def for_lock(self) -> Tree:
        """The output of a build from nothing, which leaves what it compiled for the next `run`."""
        if not can_keep_compilations(self.job.image.spec):
            return self.tools.cached(self.key, self._plain).tree
        layer = self.tools.find_cached(self.key)
        return (layer or self.tools.cached(self._key_of_lock, self._leaving_results)).tree

    def with_shortcuts(self, owner: object) -> Tree:
        """The output, from or with the help of the earlier builds of `owner`."""
        earlier = EarlierBuilds(self.tools, owner, self.job)
        kept = KeptCompilations(self.tools, owner, self.job)
        with earlier.lock():
            from_nothing = self.tools.find_cached(self.key)
            if of_lock := self.tools.find_cached(self._key_of_lock):
                kept.adopt(of_lock.tree)
            if layer := from_nothing or of_lock:
                made = layer.tree
            elif found := earlier.find():
                return found
            else:
                made = self._compiling_less(owner, kept)
            earlier.add(made)
        return made

    @property
    def _key_of_lock(self) -> list[object]:
        """The compilers' wrappers took part in such a build, so it is kept from releases too."""
        return [*self.key, "with its compilations"]

    def _plain(self) -> Tree:
        return self.output(self.run(self.job))

    def _leaving_results(self) -> Tree:
        kept = KeptCompilations(self.tools, None, self.job)
        made = self._with_wrappers(kept) or self._plain()
        return made | {LISTING: kept.listing()}

    def _compiling_less(self, owner: object, kept: KeptCompilations) -> Tree:
        unfit = ["builds-without-wrappers", owner, self.job.image.digest, self.tools.harness.digest]
        if can_keep_compilations(self.job.image.spec) and not find_layer(self.tools.cache, unfit):
            if made := self._with_wrappers(kept):
                return made
            made = self._plain()
            store_layer(self.tools.cache, unfit, {})
            return made
        return self._plain()

    def _with_wrappers(self, kept: KeptCompilations) -> Tree | None:
        """Build with wrappers around the compilers. None if they may have changed the outcome."""
        result = self.run(kept.lend(self.job))
        kept.note(result)
        if result.was_killed or (
            result.breakdown and result.breakdown.kind == ErrorKind.OVER_LIMIT
        ):
            return None  # the results take room too
        made = self.output(result)
        return None if _NAMES_WRAPPER in made else made
