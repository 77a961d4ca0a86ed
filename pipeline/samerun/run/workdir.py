"""Lay out a cell's /src folder, so that tests import the snapshot's code, and map paths back."""

import posixpath
import re
from dataclasses import dataclass

from samerun.build.snapshots import InstalledSnapshot
from samerun.core.formats.cells import Cell
from samerun.core.judge.evidence import SnapshotCode
from samerun.errors import SamerunError
from samerun.sources.shape import check_names
from samerun.store.tree import File, Link, Tree, files_of, folders_of

_MODULE_SUFFIXES = (".py", ".so")
# How pytest names a line of a file, and how a syntax error does.
_PLACE = re.compile(r'^[^\s:]+(?=:\d+:)|(?<=File ")[^"\n]+(?=", line \d)', re.MULTILINE)


@dataclass(frozen=True)
class Workdir:
    """A cell's working directory, /src, with the snapshot's source and the check's inputs."""

    tree: Tree  # by path from /src
    modules: list[str]  # the snapshot's top-level modules
    roots: list[str]  # the folders of /src, such as "" or "src/", that hold those modules
    given: frozenset[str]  # the paths in `tree` that are inputs or source files
    code: SnapshotCode

    def twins(self, snapshot: InstalledSnapshot) -> dict[str, str]:
        """By path in the cell: each installed module that has a copy in /src, with that copy."""
        twins = {}
        for root in self.roots:
            for path, node in files_of(snapshot.importable).items():
                is_module = path.endswith(".py") and path.isprintable()
                if is_module and _same_bytes(self.tree.get(root + path), node):
                    twins[f"/{snapshot.site_packages}/{path}"] = f"/src/{root}{path}"
        return twins

    def names(self) -> set[str]:
        """The names that could import a file here. Submodules of the snapshot have longer ones."""
        names = set(self.modules)
        for path in self.tree:
            if not self.code.is_own(f"/src/{path}"):
                names.update(part.removesuffix(".py") for part in path.split("/"))
        return names


@dataclass(frozen=True)
class HostPaths:
    """The way from a cell's files back to the project, with paths from the plan's folder."""

    workdir: Workdir
    origins: list[tuple[str, Tree]]  # the user's files, each tree with the folder that it is from

    def of(self, name: str) -> str | None:
        """The user's file that the cell has at `name`, installed or not, if it is unchanged."""
        name = posixpath.normpath(posixpath.join("/src", name))
        _, is_installed, module = name.rpartition("/site-packages/")
        roots = self.workdir.roots if is_installed and self.workdir.code.is_own(name) else []
        for path in [root + module for root in roots] or [name.removeprefix("/src/")]:
            for folder, tree in self.origins:
                ran, given = self.workdir.tree.get(path), tree.get(path)
                # A build may have changed the file, and then its lines are other ones.
                if isinstance(ran, File) and isinstance(given, File) and ran.sha256 == given.sha256:
                    return posixpath.normpath(f"{folder}/{path}")
        return None

    def in_traceback(self, text: str) -> str:
        """The traceback with the user's paths, so that an editor can open them."""
        return _PLACE.sub(lambda found: self.of(found[0]) or found[0], text)


def make_workdir(cell: Cell, snapshot: InstalledSnapshot, inputs: Tree) -> Workdir:
    """Combine the snapshot's source with the check's inputs.

    Raises `SamerunError` if an input would replace a file of the snapshot or hide one of its
    modules.
    """
    importable = snapshot.importable
    tree = dict(snapshot.source_tree)
    folders = [f"/{snapshot.site_packages}"] if importable else ["/src"]
    # The source tree comes before the installed copy on the import path, but lacks what the build
    # made, such as extension modules. So the wheel's files are copied over the source tree.
    roots = _source_roots(snapshot.source_tree, importable)
    for root in roots:
        present = {
            path.removeprefix(root).partition("/")[0] for path in tree if path.startswith(root)
        }
        tree |= {
            root + path: node
            for path, node in importable.items()
            if (path.partition("/")[0] in present or "/" not in path)
            and not isinstance(tree.get(root + path), Link)
            and not _same_bytes(tree.get(root + path), node)
        }
        folders.append(f"/src/{root}".rstrip("/"))

    modules = {
        path.partition("/")[0].partition(".")[0]
        for path in importable
        if path.endswith(_MODULE_SUFFIXES)
    }
    for path, node in inputs.items():
        theirs = snapshot.source_tree.get(path) or (
            importable.get(path) if path.endswith(_MODULE_SUFFIXES) else None
        )
        hides = path.removesuffix("/__init__.py").partition(".")[0] in modules and path.endswith(
            _MODULE_SUFFIXES
        )
        if (theirs and not _same_bytes(theirs, node)) or (hides and not theirs):
            raise SamerunError(
                f"The input {path} of the check {cell.check!r} would replace or hide a file of "
                f"the snapshot {cell.snapshot!r}.",
                "Rename the input, or take it out of `inputs`.",
            )
    tree = inputs | tree
    check_names(
        f"The check {cell.check!r} on the snapshot {cell.snapshot!r}", tree, "Rename the input."
    )
    given = frozenset(inputs.keys() | snapshot.source_tree.keys())
    names = sorted(filter(str.isidentifier, modules))
    code = SnapshotCode(frozenset(importable), folders, frozenset(folders_of(tree)))
    return Workdir(tree, names, roots, given, code)


def _source_roots(source_tree: Tree, importable: Tree) -> list[str]:
    """The folders, such as "" or "src/", in which the wheel's modules have their sources."""
    modules = {path: file for path, file in files_of(importable).items() if path.endswith(".py")}
    roots = {root for root in ("", "src/") if any(root + path in source_tree for path in modules)}
    # In any other folder a matching name may be chance, so the contents must match as well.
    for path, node in source_tree.items():
        start = 0
        while path.endswith(".py") and (start := path.find("/", start) + 1):
            twin = modules.get(path[start:])
            if twin and twin.size and _same_bytes(node, twin) and path not in modules:
                roots.add(path[:start])
    return sorted(roots)


def _same_bytes(one: File | Link | None, other: File | Link) -> bool:
    if isinstance(one, File) and isinstance(other, File):
        return one.sha256 == other.sha256
    return one == other
