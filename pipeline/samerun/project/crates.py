"""Say which crates and which Rust a project needs, and whether its build images still have them."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from samerun.core.formats.locks import ImageSpec
from samerun.errors import SamerunError
from samerun.fetch.archives import Archives
from samerun.sources.cargo_workspaces import Crate, Workspace, workspaces
from samerun.sources.rust import toolchain
from samerun.store.layers import find_layer, store_layer
from samerun.store.tree import Tree

RUST = re.compile(r"rust(?![\w.-])\s*(.*)")  # in `programs`, with its version if it has one

_MOST_ROUNDS = 4


@dataclass(frozen=True)
class RustProject:
    """A project in a source tree, with the programs that the plan gives its build."""

    name: str  # what messages call it, such as "the snapshot 'current'"
    tree: Tree
    folder: str
    programs: Sequence[str]

    @cached_property
    def workspaces(self) -> list[Workspace]:
        return workspaces(self.name, self.tree, self.folder)

    @cached_property
    def planned_versions(self) -> list[str]:
        """What `programs` says about the version of Rust."""
        return [found[1] for found in map(RUST.fullmatch, self.programs) if found and found[1]]

    @cached_property
    def release(self) -> str | None:
        """The release of Rust that the project's own files choose. The plan outranks them."""
        return None if self.planned_versions else toolchain(self.name, self.tree, self.folder)

    def key(self, crates: Collection[Crate]) -> list[object]:
        """All that decides whether these crates are the ones that the project needs."""
        inputs = [(found.outline(), sorted(found.locked or ())) for found in self.workspaces]
        return ["resolved crates", repr(inputs), sorted(crates)]


def needed_crates(
    project: RustProject, earlier: Sequence[Crate], rust: str | None, archives: Archives
) -> set[Crate]:
    """The crates in the project's Cargo.lock files, and those that cargo resolves for `rust`.

    Where cargo resolves, it keeps those in `earlier` that still fit, and the first in each series.
    """
    crates = _resolved(project, earlier, rust, archives)
    if all(workspace.is_locked() for workspace in project.workspaces):
        return crates
    # A range that spans two series may move to the one that another crate has brought in.
    for _ in range(_MOST_ROUNDS):
        before, crates = crates, _resolved(project, sorted(crates), rust, archives)
        if crates == before:
            break
    store_layer(archives.cache, project.key(crates), {})
    return crates


def why_crates_are_stale(
    project: RustProject, builders: Sequence[ImageSpec], archives: Archives
) -> str | None:
    """Say why the project's build images have the wrong crates or the wrong Rust, if they do."""
    for builder in builders:
        rust = next((package.version for package in builder.conda if package.name == "rust"), None)
        if rust is None:
            continue
        if project.release and not rust.startswith(f"{project.release}."):
            return f"{project.name} now asks for Rust {project.release}"
        locked = {Crate.of(package) for package in builder.crates or ()}
        if find_layer(archives.cache, project.key(locked)):
            continue
        if needed_crates(project, sorted(locked), rust, archives) != locked:
            return f"the crates of {project.name} changed"
    return None


def _resolved(
    project: RustProject, earlier: Sequence[Crate], rust: str | None, archives: Archives
) -> set[Crate]:
    crates: set[Crate] = set()
    for workspace in project.workspaces:
        own = list(workspace.locked or ())
        crates.update(own)
        if workspace.is_locked():
            continue
        preferred = {crate.series: crate for crate in reversed([*own, *earlier])}
        try:
            cargo = archives.mirrors().cargo()
            crates |= cargo.resolve(workspace.outline(), preferred.values(), rust)
        except SamerunError as error:
            raise SamerunError(
                f"Could not choose the crates of {project.name}, which has no Cargo.lock that is "
                f"up to date. {error.problem}",
                error.next_step,
            ) from None
    return crates
