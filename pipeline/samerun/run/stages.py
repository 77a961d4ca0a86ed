"""Create the stages of the pipeline and connect them.

Only entry points use this module. Each stage is passed just the parts that it needs.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from samerun.build.images import ImageBuilder
from samerun.build.snapshots import SnapshotInstaller
from samerun.build.tools import BuildTools
from samerun.core.formats.document import Platform
from samerun.fetch.archives import Archives
from samerun.harness import LAUNCHER, Harness, HarnessCode
from samerun.project.inputs import RunInputs
from samerun.run.executor import CellExecutor
from samerun.runtime.choose import RuntimeChoice
from samerun.runtime.protocol import RuntimeName
from samerun.runtime.sandbox import Sandbox
from samerun.store.cache import Cache
from samerun.store.progress import Progress


@dataclass(frozen=True)
class Stages:
    """The parts that one command works with. No runtime or mirror is contacted until needed."""

    cache: Cache
    archives: Archives
    tools: BuildTools
    images: ImageBuilder
    progress: Progress
    runtime_name: RuntimeName | None  # as the user gave it
    scheduler: str | None = None  # the address of a Dask cluster that executes the cells

    @property
    def platform(self) -> Platform:
        """The platform of the cells, as the runtime names it."""
        return self.images.platform

    @property
    def runtime(self) -> RuntimeChoice:
        """The runtime, which also says which platforms it `emulates`."""
        return self.tools.sandbox.runtime

    def installer(self, inputs: RunInputs, builds_of: Path | None = None) -> SnapshotInstaller:
        """A new installer for the snapshots of `inputs`.

        With `builds_of`, a project's folder, it takes what it can from that project's earlier
        builds. What it makes then must not be signed. With a cluster it takes nothing, since the
        workers build from nothing and their wheels must equal its own.
        """
        if self.scheduler:
            builds_of = None
        return SnapshotInstaller(inputs, self.archives, self.images, self.tools, builds_of)

    def executor(
        self, inputs: RunInputs, keeps_bytecode: bool = False, builds_of: Path | None = None
    ) -> CellExecutor:
        """A new executor that runs the cells of `inputs` on this machine."""
        tools = self.tools if keeps_bytecode else None
        installer = self.installer(inputs, builds_of)
        return CellExecutor(inputs, self.images, installer, self.tools.sandbox, tools)


@contextmanager
def connect_stages(
    cache: Cache,
    harness_code: HarnessCode,
    runtime_name: RuntimeName | None,
    jobs: int | None,
    progress: Progress,
    fastest: bool = False,
) -> Iterator[Stages]:
    """Yield the connected stages. On the way out, end every container that they started.

    `fastest` says which runtime to prefer if none is named: that one, or else the strongest.
    """
    archives = Archives(cache, progress.note)
    harness = Harness.of(harness_code, cache.scratch)
    runtime = RuntimeChoice(runtime_name, cache, archives.file, progress.note, fastest)
    sandbox = Sandbox(runtime, harness.files[LAUNCHER], cache.scratch, jobs)
    tools = BuildTools(cache, sandbox, harness)
    try:
        images = ImageBuilder(archives, tools, progress)
        yield Stages(cache, archives, tools, images, progress, runtime_name)
    finally:
        sandbox.stop()
        runtime.close()
