"""Lay out a /venv with only a wheel and what it declares, as `pip install` would make it."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from installer.utils import parse_metadata_file
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from samerun.image.oci import Image
from samerun.image.target import Target
from samerun.image.venv import Virtualenv, owners, source_of_bytecode
from samerun.store.tree import Link, Tree, files_of, folders_of

_METADATA = re.compile(r"[^/]+/lib/[^/]+/site-packages/([^/]+)-[^/-]+\.dist-info/METADATA")


class DeclaredEnvironment(NamedTuple):
    """The files of such a /venv, and the declared packages that the image does not have."""

    files: Tree
    lacking: list[str]


class _Package(NamedTuple):
    requires: list[Requirement]
    extras: set[str]  # with "" for the package itself. pip ignores any other that is asked for


def declared_environment(
    image: Image, installed: Tree, members: Mapping[str, Tree]
) -> DeclaredEnvironment:
    """The wheel whose files are `installed`, with its dependencies from `members` and the image."""
    venv, spec = Virtualenv(image), image.spec
    packages = _packages(venv.packaged)
    for tree in members.values():
        packages |= _packages(tree)
    own = _packages(installed)
    packages |= own
    needed = _closure(list(own), packages, Target.of(spec.python, spec.platform, spec.conda))
    files: Tree = {}
    for name in sorted(needed & members.keys()):
        files |= members[name]
    files |= installed
    return DeclaredEnvironment(
        _links(venv, needed, files) | files, sorted(needed - packages.keys())
    )


def _packages(files: Tree) -> dict[str, _Package]:
    """The packages that are installed among `files`, by name."""
    found: dict[str, _Package] = {}
    for path, file in files_of(files).items():
        if metadata := _METADATA.fullmatch(path):
            headers = parse_metadata_file(file.read().decode(errors="replace"))
            requires = []
            for line in headers.get_all("Requires-Dist", []):
                with suppress(InvalidRequirement):
                    requires.append(Requirement(line))
            extras = {"", *map(canonicalize_name, headers.get_all("Provides-Extra", []))}
            found[canonicalize_name(metadata[1])] = _Package(requires, extras)
    return found


def _closure(roots: list[str], packages: Mapping[str, _Package], target: Target) -> set[str]:
    """The packages that installing `roots` without extras brings, and those themselves."""
    reached = {(name, "") for name in roots}  # each package with one of its extras
    ahead = list(reached)
    while ahead:
        name, extra = ahead.pop()
        if name not in packages or extra not in packages[name].extras:
            continue
        for requirement in packages[name].requires:
            if target.applies(requirement, [extra]):
                needed = canonicalize_name(requirement.name)
                extras = ("", *map(canonicalize_name, requirement.extras))
                new = {(needed, asked) for asked in extras} - reached
                reached |= new
                ahead += new
    return {name for name, _ in reached}


def _links(venv: Virtualenv, packages: set[str], own: Tree) -> Tree:
    """Links to these packages' files. A folder that holds nothing else becomes one link."""
    owned = owners(venv.packaged)
    kept, others = [], list(own)
    for path, origin in venv.origins.items():
        module = source_of_bytecode(origin) or origin
        is_replaced = (source_of_bytecode(path) or path) in own
        if is_replaced or packages.isdisjoint(owned.get(module, ())):
            others.append(path)
        else:
            kept.append(path)
    shared, start = folders_of(others), f"{venv.site_packages}/"
    links: Tree = {}
    for path in kept:
        end = len(path)
        if path.startswith(start):
            end = f"{path}/".index("/", len(start))
            while path[:end] in shared and end < len(path):
                end = f"{path}/".index("/", end + 1)
        links[path[:end]] = Link(f"/{venv.origins[path].removesuffix(path[end:])}")
    return links
