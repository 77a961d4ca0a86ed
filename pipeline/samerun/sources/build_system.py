"""Read from a source tree whether it can be built, and with which back end and compilers."""

import re
import tomllib
from collections.abc import Collection
from typing import Any

from pydantic import BaseModel, Field

from samerun.errors import SamerunError
from samerun.sources.poetry_versions import specifiers
from samerun.sources.rust import uses_rust
from samerun.store.tree import File, Link, Tree, files_of, folders_of, found_in, placed_in

_NOT_BUILT = re.compile(r"(^|/)(tests?|testing|docs?|examples?|benchmarks?)/")
# These tools generate C code, so a build needs a compiler even if the tree holds no C file.
_GENERATES_C = re.compile(r"(cffi|cython|hatch-mypyc|mypy)(?![\w.-])", re.IGNORECASE)


_BUILD_SCRIPTS = {"setup.py", "pdm_build.py", "CMakeLists.txt", "meson.build", "Cargo.toml"}
# A parent folder, or code of the project's own that its build runs.
_LOOKS_AROUND = re.compile(
    rb"\.\.|:parent|backend-path|hooks|cmdclass|\battr\b|\bscript\s*=|\bbuild\s*=|\"(code|call)\""
    rb"|maturin|setuptools[-_]rust"  # cargo looks for a workspace in every folder above
)


class BuildSystem(BaseModel):
    """The `[build-system]` table of pyproject.toml (PEP 517 and 518), with pip's defaults."""

    requires: list[str] = ["setuptools>=40.8.0"]
    backend: str = Field("setuptools.build_meta:__legacy__", alias="build-backend")
    paths: list[str] = Field([], alias="backend-path")


def build_system(name: str, tree: Tree) -> BuildSystem | None:
    """Return the tree's build system, or None if it is not a project that can be installed."""
    files = files_of(tree)
    try:
        text = (
            files["pyproject.toml"].read().decode("utf-8-sig") if "pyproject.toml" in files else ""
        )
        settings = tomllib.loads(text)
        if not is_installable(settings, tree):
            return None
        return BuildSystem.model_validate(settings.get("build-system", {}))
    except (ValueError, RecursionError) as error:
        raise SamerunError(f"{name}: pyproject.toml is not valid: {error}", "Fix it.") from None


def is_installable(pyproject: dict[str, Any], files: Collection[str]) -> bool:
    """Whether a project can be built and installed, judging by its settings and file names.

    An application can tell Poetry, PDM or uv that it is not a package.
    """
    match pyproject.get("tool"):
        case {"poetry": {"package-mode": False}} | {"pdm": {"distribution": False}}:
            return False
        case {"uv": {"package": bool(package)}}:
            return package
        case {"setuptools": _}:
            return True
    if "setup.py" in files or "build-system" in pyproject:
        return True
    return "project" in pyproject and "uv.lock" not in files


def declared_pythons(tree: Tree) -> list[str]:
    """The Pythons that a project which is not built supports, as ranges of which one must hold.

    Call `build_system` first, which reports a pyproject.toml that is not valid.
    """
    file = tree.get("pyproject.toml")
    match tomllib.loads(file.read().decode("utf-8-sig")) if isinstance(file, File) else None:
        case {"project": {"requires-python": str(stated)}}:
            return [stated]
        case {"tool": {"poetry": {"dependencies": {"python": str(stated)}}}}:
            return specifiers(stated)
    return []


def files_to_build(tree: Tree, folder: str) -> Tree:
    """The files that the build of the project in `folder` may read, at their paths in `tree`.

    Most builds are only declared, and never name a parent folder. They get none of the other
    projects' files, so that an edit of one project does not rebuild them all.
    """
    own = found_in(folder, tree)
    settings = [own.get(name) for name in ("pyproject.toml", "setup.cfg", "hatch.toml")]
    texts = [file.read() for file in settings if isinstance(file, File)]
    has_links = any(isinstance(node, Link) for node in own.values())
    if (
        not folder
        or has_links
        or own.keys() & _BUILD_SCRIPTS
        or any(map(_LOOKS_AROUND.search, texts))
    ):
        return tree
    ignore_files = [f"{above}/.gitignore" for above in folders_of([folder])] + [".gitignore"]
    return placed_in(folder, own) | {path: tree[path] for path in ignore_files if path in tree}


def compilers(tree: Tree, system: BuildSystem) -> list[str]:
    """Return the compilers that the build seems to need, from its file names and requirements.

    They are chosen in advance, since without one many back ends silently make a pure Python wheel.
    """
    suffixes = {
        path.rpartition(".")[2] for path in tree if "." in path and not _NOT_BUILT.search(path)
    }
    # CMake looks for both compilers unless told otherwise, even in a project of headers alone.
    uses_cmake = any(each.lower().startswith(("cmake", "scikit")) for each in system.requires)
    rust = ["rust"] if uses_rust(tree, system.requires) else []
    if suffixes & {"cc", "cpp", "cxx", "pyx"} or (uses_cmake and "CMakeLists.txt" in tree):
        return ["gcc", "gxx", *rust]
    if rust or "c" in suffixes or any(map(_GENERATES_C.match, system.requires)):
        return ["gcc", *rust]
    return []
