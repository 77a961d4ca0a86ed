"""Run the harness's build programs, such as its bytecode compiler, in containers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from samerun.core.formats.verdict import Limits
from samerun.errors import SamerunError
from samerun.harness import BYTECODE, Harness
from samerun.image.oci import Image
from samerun.runtime.sandbox import Job, JobResult, Sandbox
from samerun.store.cache import Cache
from samerun.store.layers import Layer, cached_layer, find_layer
from samerun.store.tree import File, Tree, found_in, placed_in

HARNESS_FOLDER = "run/samerun"

_LIMITS = Limits(seconds=3600, memory_mib=8192, disk_mib=8192, log_mib=64, processes=1024)
_LOG_TAIL = 3000


class ToolFailed(SamerunError):
    """The error for a build tool that crashed, hit a limit or exited with a non-zero status."""

    def __init__(self, summary: str, log: str, next_step: str, result: JobResult) -> None:
        super().__init__(f"{summary}\n{log}".rstrip(), next_step)
        self.summary = summary
        self.log = log  # the end of the tool's output
        self.result = result

    def __reduce__(self) -> tuple[object, ...]:
        """A worker sends its client the words alone, since the result's files stay with it."""
        return SamerunError, (self.problem, self.next_step)


def output_of(result: JobResult, purpose: str, next_step: str) -> Tree:
    """The files that a tool wrote to /out. Raises `ToolFailed` unless it succeeded."""
    if result.breakdown or result.status != 0:
        cause = result.breakdown or f"exit status {result.status}"
        log = result.log_tail(_LOG_TAIL).rstrip()
        raise ToolFailed(f"Could not {purpose}: {cause}.", log, next_step, result)
    return found_in("out", result.files)


@dataclass(frozen=True)
class BuildTools:
    """A harness's build programs, with the sandbox that runs them and the cache of their output."""

    cache: Cache
    sandbox: Sandbox
    harness: Harness

    def run(
        self,
        image: Image,
        command: list[str],
        files: Tree,
        purpose: str,
        next_step: str,
    ) -> Tree:
        """Run `command` in `image`, and return the files that it wrote to /out.

        /venv has only what `files` has. A failure raises `ToolFailed`, which says "Could not
        <purpose>" and then `next_step`.
        """
        result = self.sandbox.run(self.job(image, command, files))
        return output_of(result, purpose, next_step)

    def job(
        self,
        image: Image,
        command: list[str],
        files: Tree,
        environment: dict[str, str] | None = None,
    ) -> Job:
        """The job that runs `command` with the harness's files, under the limits of a build."""
        return Job(
            image=image,
            files=files | placed_in(HARNESS_FOLDER, self.harness.files),
            command=command,
            environment=self.harness.rules.environment(image.spec.recipe) | (environment or {}),
            limits=_LIMITS,
        )

    def cached(self, key: object, make: Callable[[], Tree]) -> Layer:
        """The layer cached under `key`. If there is none, `make` builds it with these tools.

        The key includes the digest of the whole harness, because a program can import any file
        beside it. So a bundle's harness cannot change what another harness finds in the cache.
        """
        return cached_layer(self.cache, [key, self.harness.digest], make)

    def find_cached(self, key: object) -> Layer | None:
        """The layer that `cached` stored under `key`, or None."""
        return find_layer(self.cache, [key, self.harness.digest])

    def bytecode(self, image: Image, trees: Sequence[Tree]) -> list[Tree]:
        """Bytecode for each tree's Python files, made by the image's own interpreter."""
        sources: Tree = {
            f"src/{number}/{path}": node
            for number, tree in enumerate(trees)
            for path, node in tree.items()
            if path.endswith(".py") and isinstance(node, File)
        }
        command = ["python", "-S", f"/{HARNESS_FOLDER}/{BYTECODE}"]
        purpose = f"compile bytecode for Python {image.spec.python}"
        next_step = "Try again, or try another `--runtime`."
        made = self.run(image, command, sources, purpose, next_step) if sources else {}
        return [found_in(str(number), made) for number in range(len(trees))]
