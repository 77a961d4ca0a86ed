"""Lay out a cell's /src folder, so that tests import the snapshot's code, and map paths back."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from samerun.build.installed import InstalledSnapshot
from samerun.core.formats.cells import Cell
from samerun.core.judge.evidence import SnapshotCode
from samerun.core.plan.model import Check
from samerun.errors import SamerunError
from samerun.sources.shape import check_names
from samerun.store.tree import File, Link, Tree, files_of, folders_of

_MODULE_SUFFIXES = (".py", ".so")
# How pytest names a line of a file, and how a syntax error does.
_PLACE = re.compile(r'^[^\s:]+(?=:\d+:)|(?<=File ")[^"\n]+(?=", line \d)', re.MULTILINE)
# How other tools name a file: by its whole path, or with the number of a line.
_PATH_WITH_SPACES = re.compile(r"(?<![\w./-])/src/[^:'\"\n]{1,300}(?=:\d|['\"]|$)", re.MULTILINE)
_PATH = re.compile(r"(?<![\w./@+-])(/[\w./@+-]*\w|[\w./@+-]++(?=:\d))")


@dataclass(frozen=True)
class Workdir:
    """A cell's working directory, /src, with the snapshot's source and the check's inputs."""

    tree: Tree  # by path from /src
    modules: list[str]  # the snapshot's top-level modules
    roots: list[str]  # the folders of /src, such as "" or "src/", that hold those modules
    given: frozenset[str]  # the paths in `tree` that are inputs or source files
    code: SnapshotCode
    cwd: str = ""  # the folder of /src in which the check runs

    def in_cell(self, name: str) -> str:
        """The whole path of the file that the check knows by this name."""
        return posixpath.normpath(posixpath.join("/src", self.cwd, name))

    def from_cwd(self, argument: str) -> str:
        """The argument, starting at `cwd` if it is a path or test id from /src. tox does so too."""
        name, separator, test = argument.partition("::")
        path = posixpath.normpath(name)
        # A plain word that happens to name a folder may well be a label, as after `-k`.
        if self.cwd and (path in self.tree or ("/" in name and path in self.code.subfolders)):
            return posixpath.relpath(f"/{path}", f"/{self.cwd}") + separator + test
        return argument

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
    members: Sequence[tuple[str, Tree]] = ()  # likewise, those of the members outside the snapshot
    installed: Tree = field(default_factory=dict)  # by path from site-packages

    def of(self, name: str) -> str | None:
        """The user's file that the cell has at `name`, installed or not, if it is unchanged."""
        name = self.workdir.in_cell(name)
        _, is_installed, module = name.rpartition("/site-packages/")
        roots = self.workdir.roots if is_installed and self.workdir.code.is_own(name) else []
        for path in [root + module for root in roots] or [name.removeprefix("/src/")]:
            for folder, tree in self.origins:
                ran, given = self.workdir.tree.get(path), tree.get(path)
                # A build may have changed the file, and then its lines are other ones.
                if isinstance(ran, File) and isinstance(given, File) and ran.sha256 == given.sha256:
                    return posixpath.normpath(f"{folder}/{path}")
        for folder, tree in self.members if is_installed and module in self.installed else ():
            for path in (module, f"src/{module}"):
                if _same_bytes(tree.get(path), self.installed[module]):
                    return posixpath.normpath(f"{folder}/{path}")
        return None

    def in_traceback(self, text: str) -> str:
        """The traceback with the user's paths, so that an editor can open them."""
        return _PLACE.sub(self._users_path, text)

    def checks_own_files(self, traceback: str) -> set[str]:
        """The traceback's files that are neither the snapshot's code nor installed.

        They have the names that `in_traceback` gives them.
        """
        own = set()
        for name in _PLACE.findall(traceback):
            path = self.workdir.in_cell(name)
            is_here = path.removeprefix("/src/") in self.workdir.tree
            if is_here and not self.workdir.code.is_own(path):
                own.add(self.of(name) or name)
        return own

    def in_output(self, text: str) -> str:
        """Like `in_traceback`, for whatever a command has printed."""
        return _PATH_WITH_SPACES.sub(self._users_path, _PATH.sub(self._users_path, text))

    def _users_path(self, found: re.Match[str]) -> str:
        return self.of(found[0]) or found[0]


def make_workdir(cell: Cell, check: Check, snapshot: InstalledSnapshot, inputs: Tree) -> Workdir:
    """Combine the snapshot's source with the check's inputs.

    Raises `SamerunError` if an input would replace a file of the snapshot or hide one of its
    modules, or if the check's `cwd` is not there.
    """
    cwd = check.cwd or ""
    importable = snapshot.importable
    tree = dict(snapshot.source_tree)
    folders = [f"/{snapshot.site_packages}"] if importable else ["/src"]
    # The source tree comes before the installed copy on the import path, but lacks what the build
    # made, such as extension modules. So the wheel's files are copied over the source tree.
    built = [
        (folder + root, modules)
        for folder, sources, modules in snapshot.built_here()
        for root in _source_roots(sources, modules)
    ]
    roots = [root for root, _ in built]
    for root, of_wheel in built:
        present = {
            path.removeprefix(root).partition("/")[0] for path in tree if path.startswith(root)
        }
        tree |= {
            root + path: node
            for path, node in of_wheel.items()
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
        name = path.removeprefix(f"{cwd}/").removesuffix("/__init__.py").partition(".")[0]
        hides = name in modules and path.endswith(_MODULE_SUFFIXES)
        if (theirs and not _same_bytes(theirs, node)) or (hides and not theirs):
            raise SamerunError(
                f"The input {path} of the check {cell.check!r} would replace or hide a file of "
                f"the snapshot {cell.snapshot!r}.",
                "Rename the input, or take it out of `inputs`.",
            )
    tree = inputs | tree
    if check.git:  # an sdist may have brought a `.git` along
        tree = {path: node for path, node in tree.items() if path.partition("/")[0] != ".git"}
    check_names(
        f"The check {cell.check!r} on the snapshot {cell.snapshot!r}", tree, "Rename the input."
    )
    given = frozenset((inputs.keys() | snapshot.source_tree.keys()) & tree.keys())
    names = sorted(filter(str.isidentifier, modules))
    code = SnapshotCode(frozenset(importable), folders, frozenset(folders_of(tree)))
    if cwd and cwd not in code.subfolders:
        raise SamerunError(
            f"The check {cell.check!r} has `cwd = {cwd!r}`, but neither the snapshot "
            f"{cell.snapshot!r} nor the check's inputs have files in such a folder.",
            "Check its spelling. It starts at the top of the snapshot, and leads through no link.",
        )
    return Workdir(tree, names, roots, given, code, cwd)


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
