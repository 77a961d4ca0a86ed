"""Build the wheel of a project that is being edited, with as little work as earlier builds allow.

What comes of a shortcut is never stored under the key of a build from nothing. So `release`,
`rerun`, `bisect`, `lock` and `run --fresh`, which know only that key, cannot find it.
"""

from collections.abc import Callable
from dataclasses import dataclass

from samerun.build.earlier_builds import EarlierBuilds
from samerun.build.kept_compilations import KeptCompilations, can_keep_compilations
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

    def with_shortcuts(self, owner: object) -> Tree:
        """The output, from or with the help of the earlier builds of `owner`."""
        earlier = EarlierBuilds(self.tools, owner, self.job)
        with earlier.lock():
            if layer := self.tools.find_cached(self.key):
                made = layer.tree
            elif found := earlier.find():
                return found
            else:
                made = self._compiling_less(owner)
            earlier.add(made)
        return made

    def _plain(self) -> Tree:
        return self.output(self.run(self.job))

    def _compiling_less(self, owner: object) -> Tree:
        unfit = ["builds-without-wrappers", owner, self.job.image.digest, self.tools.harness.digest]
        if can_keep_compilations(self.job.image.spec) and not find_layer(self.tools.cache, unfit):
            if made := self._with_wrappers(KeptCompilations(self.tools, owner, self.job)):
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
