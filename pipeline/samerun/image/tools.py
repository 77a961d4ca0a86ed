"""Run one of the harness's build tools in an image."""

from collections.abc import Sequence

from samerun import harness
from samerun.errors import SamerunError
from samerun.formats.verdict import Limits
from samerun.image.oci import Image
from samerun.runtime.sandbox import Job
from samerun.tree import File, Tree, found_in, placed_in
from samerun.workbench import Workbench

HARNESS_FOLDER = "run/samerun"

_LIMITS = Limits(seconds=3600, memory_mib=8192, disk_mib=8192, log_mib=64, processes=1024)
_LOG_TAIL = 3000


class ToolFailed(SamerunError):
    pass


def run_tool(
    bench: Workbench,
    image: Image,
    arguments: list[str],
    files: Tree,
    purpose: str,
    next_step: str,
    environment: dict[str, str] | None = None,
) -> Tree:
    """Run Python with `arguments`, and return what it left in /out."""
    result = bench.sandbox.run(
        Job(
            image=image,
            files=files | placed_in(HARNESS_FOLDER, bench.harness),
            command=["python", *arguments],
            environment=image.spec.recipe.environment | (environment or {}),
            limits=_LIMITS,
        )
    )
    if result.broke_down or result.status != 0:
        cause = result.broke_down or f"exit status {result.status}"
        log = result.log_tail(_LOG_TAIL).rstrip()
        raise ToolFailed(f"Could not {purpose}: {cause}.\n{log}".rstrip(), next_step)
    return found_in("out", result.files)


def tool_key(bench: Workbench, *tools: str) -> list[str]:
    """What a tool made is cached under its code, so a bundle's harness cannot spoil ours."""
    return [bench.harness[name].sha256 for name in (harness.LAUNCHER, *tools)]


def bytecode(bench: Workbench, image: Image, trees: Sequence[Tree]) -> list[Tree]:
    """Bytecode for each tree's Python files, made by the image's own interpreter."""
    sources: Tree = {
        f"src/{number}/{path}": node
        for number, tree in enumerate(trees)
        for path, node in tree.items()
        if path.endswith(".py") and isinstance(node, File)
    }
    arguments = ["-S", f"/{HARNESS_FOLDER}/{harness.BYTECODE}"]
    purpose = f"compile bytecode for Python {image.spec.python}"
    next_step = "Try again, or try the other `--runtime`."
    made = run_tool(bench, image, arguments, sources, purpose, next_step) if sources else {}
    return [found_in(str(number), made) for number in range(len(trees))]
