"""Build a snapshot's wheel from its sdist, as `python -m build` does, and compare the wheels."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from samerun.advice.programs import table_name
from samerun.build.distributions import Origin, SourceBuild
from samerun.build.tools import ToolFailed
from samerun.core.text import short_list
from samerun.errors import SamerunError
from samerun.sources.archives import unpack_archive, unpack_sdist
from samerun.store.layers import cached_layer
from samerun.store.tree import File, files_of, placed_in

COMPLETE_THE_SDIST = (
    "Have the sdist pack what the build needs, as with MANIFEST.in, or keep those files out of "
    "every wheel."
)
_OF_TESTS = re.compile(r"(^|/)(tests?/|conftest\.py$)")
_MOST_NAMED = 12


def from_sdist(of_tree: SourceBuild, sdist: tuple[str, File]) -> SourceBuild:
    """The build of the unpacked sdist, at the tree's place and time, so that the bytes agree."""
    (file, archive), cache = sdist, of_tree.tools.cache
    unpack = partial(unpack_sdist, file, archive, cache.scratch)
    files = cached_layer(cache, ["built-sdist", archive.sha256], unpack).tree
    origin = Origin(is_sdist=True, project=of_tree.folder, time=of_tree.time)
    name = f"{of_tree.name} from its sdist"
    return replace(of_tree, name=name, tree=placed_in(of_tree.folder, files), origin=origin)


@contextmanager
def advising(snapshot: str, step: str) -> Iterator[None]:
    """Give a failed build the next `step`, and the way out for a project that is not published."""
    try:
        yield
    except ToolFailed as failure:
        raise SamerunError(
            failure.problem,
            f"{step} If the project publishes no package, put this under "
            f"{table_name('snapshots', snapshot)}: sdist = false",
        ) from None


def wheel_difference(of_sdist: SourceBuild, of_tree: SourceBuild) -> str | None:
    """Name the files in which the wheel from the sdist differs from the tree's, if any."""
    if _have_same_wheel(of_sdist, of_tree):
        return None
    released, local = _hashes(of_sdist), _hashes(of_tree)
    kinds = {
        "it lacks": local.keys() - released.keys(),
        "only it has": released.keys() - local.keys(),
        "it has other contents in": {p for p in local if released.get(p, local[p]) != local[p]},
    }
    said = [
        f"{how} {short_list(sorted(paths), _MOST_NAMED)}" for how, paths in kinds.items() if paths
    ]
    if not said:
        return None
    problem = f"The wheel of {of_sdist.name} is not the one that `samerun run` builds"
    step = f" {COMPLETE_THE_SDIST}" if kinds["it lacks"] else ""
    return f"{problem}: {'; '.join(said)}.{step}"


def lost_modules(of_sdist: SourceBuild, of_tree: SourceBuild) -> list[str]:
    """The modules, other than tests, that only the tree's wheel has."""
    if _have_same_wheel(of_sdist, of_tree):
        return []
    lacking = _hashes(of_tree).keys() - _hashes(of_sdist).keys()
    modules = [path for path in lacking if path.endswith((".py", ".so"))]
    return sorted(path for path in modules if not _OF_TESTS.search(path))


def _have_same_wheel(one: SourceBuild, other: SourceBuild) -> bool:
    return one.build("wheel")[1].sha256 == other.build("wheel")[1].sha256


def _hashes(build: SourceBuild) -> dict[str, str]:
    files = files_of(unpack_archive(*build.build("wheel"), build.tools.cache.scratch))
    return {p: file.sha256 for p, file in files.items() if not p.endswith(".dist-info/RECORD")}
