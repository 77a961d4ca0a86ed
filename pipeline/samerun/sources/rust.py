"""Read from a source tree whether its build uses Rust, and with which manifests and toolchain."""

import posixpath
import re
import tomllib
from collections.abc import Iterator, Sequence
from typing import Any

from samerun.errors import SamerunError
from samerun.sources.shape import resolve_links
from samerun.store.tree import File, Link, Tree

MANIFEST = "Cargo.toml"

Table = dict[str, Any]

_RUST_TOOL = re.compile(r"(maturin|setuptools[-_.]rust)(?![\w.-])", re.IGNORECASE)
_IMPORTS_RUST = re.compile(rb"^\s*(from|import) +setuptools_rust\b", re.MULTILINE)
_EXTENSION = re.compile(r"\bRust(Extension|Bin)\(")
_QUOTED_MANIFEST = re.compile(r"""["']([^"'\n]*Cargo\.toml)["']""")
_NOT_BUILT = re.compile(r"(^|/)(tests?|testing|docs?|examples?|bench(es|marks?)?|fuzz|target)/")
_BUILD_FILES = (
    *("pyproject.toml", "setup.py", "build.py", "hatch_build.py", "pdm_build.py"),
    *("meson.build", "CMakeLists.txt"),
)
_NAMES_RUST = re.compile(r"cargo|maturin|corrosion|(?<![a-z])rust(ext|bin|\b)", re.IGNORECASE)
_RELEASE = re.compile(r"(\d+\.\d+)(\.\d+)?(-[a-z].*)?")


def uses_rust(tree: Tree, requires: Sequence[str]) -> bool:
    """Whether the project at the top of `tree` has Rust code that its back end compiles."""
    script = tree.get("setup.py")
    is_imported = isinstance(script, File) and _IMPORTS_RUST.search(script.read())
    return bool(is_imported) or any(map(_RUST_TOOL.match, requires))


def manifests(name: str, tree: Tree, project: str) -> list[str]:
    """The path in `tree` of each Cargo.toml that the back end of `project` gives to cargo."""
    tools = table(read_toml(name, tree, joined(project, "pyproject.toml")), "tool")
    stated = []
    if path := table(tools, "maturin").get("manifest-path"):
        stated.append(str(path))
    for kind in ("ext-modules", "bins"):
        for extension in tables(table(tools, "setuptools-rust"), kind):
            stated.append(str(extension.get("path", MANIFEST)))
    script = read_text(tree, joined(project, "setup.py")) or ""
    quoted = [path for path in _QUOTED_MANIFEST.findall(script) if joined(project, path) in tree]
    found = [joined(project, path) for path in (*stated, *quoted)]
    # setup.py may leave a path to its default, or compute it.
    is_open = not found or len(_EXTENSION.findall(script)) > len(quoted)
    # Rust may be there only for the tests.
    texts = (read_text(tree, joined(project, file)) or "" for file in _BUILD_FILES)
    if is_open and (joined(project, MANIFEST) in tree or any(map(_NAMES_RUST.search, texts))):
        found += _topmost_manifests(tree, project)
    return sorted({path for path in found if path in tree})


def toolchain(name: str, tree: Tree, project: str) -> str | None:
    """The Rust release that rustup would choose in `project`, such as 1.85, if it is a number."""
    for folder in upwards(project):
        for file in ("rust-toolchain", "rust-toolchain.toml"):
            channel = read_text(tree, joined(folder, file))
            if channel is None:
                continue
            if "=" in channel:
                settings = table(read_toml(name, tree, joined(folder, file)), "toolchain")
                channel = str(settings.get("channel"))
            release = _RELEASE.fullmatch(channel.strip())
            return release[1] if release else None
    return None


def read_text(tree: Tree, path: str) -> str | None:
    """The text of the file at `path`, which may be a link to it. None if there is no such file."""
    node = tree.get(path)
    if isinstance(node, Link):
        links = {place: link.target for place, link in tree.items() if isinstance(link, Link)}
        node = tree.get(resolve_links(path, links) or "")
    return node.read().decode("utf-8-sig", "replace") if isinstance(node, File) else None


def read_toml(name: str, tree: Tree, path: str) -> Table:
    """The settings in the file at `path`, or none if there is no such file."""
    try:
        return tomllib.loads(read_text(tree, path) or "")
    except ValueError as error:
        raise SamerunError(f"{path} of {name} is not valid: {error}", "Fix it.") from None


def table(settings: Table, key: str) -> Table:
    """The table at `key`. A value of another type is left for its own tool to report."""
    found = settings.get(key)
    return found if isinstance(found, dict) else {}


def tables(settings: Table, key: str) -> list[Table]:
    """Like `table`, for an array of tables."""
    found = settings.get(key)
    return [item for item in found if isinstance(item, dict)] if isinstance(found, list) else []


def joined(folder: str, path: str) -> str:
    """The path in a tree that `path` names from `folder`. The top of the tree is ""."""
    found = posixpath.normpath(posixpath.join(folder, path))
    return "" if found == "." else found


def upwards(folder: str) -> Iterator[str]:
    """Yield `folder` and each folder above it, up to the top of its tree."""
    while folder.strip("/"):
        yield folder
        folder = posixpath.dirname(folder)
    yield ""


def _topmost_manifests(tree: Tree, project: str) -> list[str]:
    if joined(project, MANIFEST) in tree:
        return [joined(project, MANIFEST)]
    start = f"{project}/" if project else ""
    folders = set()
    for path in tree:
        is_manifest = path.startswith(start) and posixpath.basename(path) == MANIFEST
        is_vendored = is_manifest and joined(path, "../.cargo-checksum.json") in tree
        if is_manifest and not is_vendored and not _NOT_BUILT.search(path[len(start) :]):
            folders.add(posixpath.dirname(path))
    topmost = [folder for folder in folders if len(folders.intersection(upwards(folder))) == 1]
    return [joined(folder, MANIFEST) for folder in topmost]
