"""Choose the Rust toolchain and the crates of an image that builds a project with Rust."""

import re
import tomllib
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from samerun.core.formats.locks import Package
from samerun.fetch.archives import Archives
from samerun.project.crates import RUST, RustProject, needed_crates
from samerun.sources.archives import unpack_package
from samerun.sources.cargo_workspaces import Crate, from_elsewhere
from samerun.sources.rust import MANIFEST, read_text, table
from samerun.store.threads import Memo
from samerun.store.tree import Tree

_CXX_FILE = re.compile(r"(?!(.*/)?(tests?|examples?|benches|docs?)/).*\.(cc|cpp|cxx)")


class Crates(NamedTuple):
    """The locked crates of one build."""

    packages: list[Package]
    has_cxx: bool


class CrateLocker:
    """A chooser of crates, which gives a project the same ones on every Python."""

    def __init__(self) -> None:
        self._chosen = Memo[Crates]()

    def lock(
        self,
        archives: Archives,
        name: str,
        tree: Tree,
        folder: str,
        programs: list[str],
        earlier: Sequence[Package],
        solve_conda: Callable[[list[str]], list[Package]],
    ) -> tuple[list[str], list[Package] | None]:
        """The programs and the crates for the build of the project in `folder` of `tree`.

        `programs` are those chosen so far. Without Rust among them, they stay as they are.
        """
        if not any(map(RUST.fullmatch, programs)):
            return programs, None
        project = RustProject(name, tree, folder, programs)
        if project.release:
            programs = [*programs, f"rust {project.release}.*"]

        def choose() -> Crates:
            conda = solve_conda(programs)
            rust = next(package.version for package in conda if package.name == "rust")
            kept = [Crate.of(package) for package in earlier if package.origin == "cargo"]
            return _locked(project, sorted(needed_crates(project, kept, rust, archives)), archives)

        crates = self._chosen.get((name, repr(project.key([])), *programs), choose)
        if crates.has_cxx and "gxx" not in programs:
            programs = [*programs, "gxx"]
        return programs, crates.packages or None


def _locked(project: RustProject, crates: list[Crate], archives: Archives) -> Crates:
    for workspace in project.workspaces:
        for crate, source in (workspace.locked or {}).items():
            if source != archives.mirrors().cargo().default_source:
                raise from_elsewhere(project.name, crate.name, "another registry")
    packages, has_cxx = [], False
    for crate, archive in zip(crates, archives.crates(crates), strict=True):
        package = Package(
            origin="cargo",
            name=crate.name,
            version=crate.version,
            file=crate.file,
            size=archive.size,
            sha256=crate.sha256,
        )
        files = unpack_package(package, archive, archives.cache.scratch)
        has_cxx = has_cxx or any(map(_CXX_FILE.fullmatch, files))
        packages.append(package.model_copy(update={"license": _license(files)}))
    return Crates(packages, has_cxx)


def _license(files: Tree) -> str | None:
    with suppress(ValueError):
        stated = table(tomllib.loads(read_text(files, MANIFEST) or ""), "package").get("license")
        return stated if isinstance(stated, str) else None
    return None
