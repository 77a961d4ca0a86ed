"""Lay out a container's /venv, so that the image's packages and the snapshot form one environment.

The image is read-only and /venv is kept in memory. So most of the image's packages appear there as
links, and only those that the snapshot shares with them are copied.
"""

import csv
import posixpath
import re
from collections.abc import Mapping

from packaging.utils import canonicalize_name

from samerun.image.oci import Image
from samerun.sources.shape import check_names
from samerun.store.tree import File, Link, Tree, folders_of

VENV = "venv"

_LARGEST_COPY = 2**20


def packaged_files(image: Image) -> Tree:
    """The files that the image's Python packages installed, by path from the root."""
    site_packages = f"{image.spec.recipe.prefix}/{image.spec.site_packages}/"
    files: Tree = {}
    for name, layer in image.layers.items():
        files |= layer.tree if name.startswith("wheels") else layer.starting_with(site_packages)
    files.pop(f"{site_packages}README.txt", None)  # CPython's own, which no virtualenv has
    return files


def owners(files: Tree) -> dict[str, dict[str, str]]:
    """By path: the packages among `files` whose RECORD lists it, each with the file's hash."""
    found: dict[str, dict[str, str]] = {}
    for path, file in files.items():
        record = path.endswith("/RECORD") and re.fullmatch(
            r"([^/]+/lib/[^/]+/site-packages)/([^/]+)-[^/-]+\.dist-info/RECORD", path
        )
        if record and isinstance(file, File):
            rows = csv.reader(file.read().decode(errors="replace").splitlines())
            for listed, digest, _ in (row for row in rows if len(row) == 3):
                owned = posixpath.normpath(f"{record[1]}/{listed}")
                found.setdefault(owned, {})[canonicalize_name(record[2])] = digest
    return found


def contested(files: Tree) -> dict[str, list[str]]:
    """By path: the packages that give one file different contents."""
    return {path: list(each) for path, each in owners(files).items() if len({*each.values()}) > 1}


def source_of_bytecode(path: str) -> str:
    """`a/b.py` for `a/__pycache__/b.cpython-312.pyc`, and "" for a path outside `__pycache__`."""
    folder, marker, name = path.rpartition("/__pycache__/")
    return f"{folder}/{name.rsplit('.', 2)[0]}.py" if marker else ""


class Virtualenv:
    """The image's Python packages, at the paths that they have in /venv."""

    def __init__(self, image: Image) -> None:
        self.spec = image.spec
        self.packaged = packaged_files(image)
        scripts, prefix = f"{image.spec.recipe.scripts}/", f"{image.spec.recipe.prefix}/"
        self.site_packages = f"{VENV}/{image.spec.site_packages}"
        self.origins = {
            f"{VENV}/bin/{path.removeprefix(scripts)}"
            if path.startswith(scripts)
            else f"{VENV}/{path.removeprefix(prefix)}": path
            for path in self.packaged
        }

    def rivals(self, own: Tree) -> dict[str, list[str]]:
        """By path in `own`: the image's packages that have another file there."""
        differing = [
            path
            for path in own.keys() & self.origins.keys()
            if not source_of_bytecode(path)
            and _hash(own[path]) != _hash(self.packaged[self.origins[path]])
        ]
        owned = owners(self.packaged) if differing else {}
        return {path: list(owned.get(self.origins[path], ())) for path in sorted(differing)}

    def scripts(self) -> Tree:
        """The small programs in /venv/bin. Behind a link, they would get another `sys.path[0]`."""
        found: Tree = {}
        for path, origin in self.origins.items():
            node = self.packaged[origin]
            if path.startswith(f"{VENV}/bin/") and isinstance(node, File) and node.size < 2**14:
                found[path] = node
        return found

    def with_projects(self, projects: Mapping[str, Tree]) -> Tree:
        """All that /venv needs, given the installed files of the snapshot and of its members."""
        order = self.spec.order or []
        rank = {name: number for number, name in enumerate(order)}
        own: Tree = {}
        installed_at: dict[str, int] = {}
        for name in sorted(projects, key=lambda name: rank.get(name, len(order))):
            own |= projects[name]
            installed_at |= dict.fromkeys(projects[name], rank.get(name, len(order)))
        rivals, lost = self.rivals(own), set()
        for path, packages in rivals.items():
            if any(rank.get(package, -1) > installed_at[path] for package in packages):
                lost.add(path)
        kept = {path: node for path, node in own.items() if _module(path) not in lost}
        # Bytecode is not checked against its source, so the loser's must go with it.
        won = rivals.keys() - lost
        theirs = [path for path in self.origins if not won or _module(path) not in won]
        tree = self._stand_ins(theirs, kept) | kept
        check_names("The environment", tree, "Two of its packages clash. Leave one out.")
        return tree

    def _stand_ins(self, paths: list[str], own: Tree) -> Tree:
        """Links or copies for `paths`. A folder in which `own` has nothing becomes one link."""
        start = f"{self.site_packages}/"
        shared = {each for each in folders_of(own) & folders_of(paths) if each.startswith(start)}
        # Code that resolves its own path to look around must find the snapshot's files too.
        copied = tuple(
            f"{folder}/"
            for folder in shared
            if any(f"{folder}/__init__.py" in files for files in (own, self.origins))
        )
        tree: Tree = {}
        for path in paths:
            origin = self.origins[path]
            node, end = self.packaged[origin], len(path)
            if path.startswith(copied) and isinstance(node, File) and node.size <= _LARGEST_COPY:
                tree[path] = node
                continue
            if path.startswith(start) and not path.startswith(copied):
                end = f"{path}/".index("/", len(start))
                while path[:end] in shared and end < len(path):
                    end = f"{path}/".index("/", end + 1)
            tree[path[:end]] = Link(f"/{origin.removesuffix(path[end:])}")
        return tree


def _module(path: str) -> str:
    return source_of_bytecode(path) or path


def _hash(node: File | Link) -> str:
    return node.sha256 if isinstance(node, File) else node.target
