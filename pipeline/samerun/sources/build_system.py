"""Read from a source tree whether it can be built, and with which back end and compilers."""

import re
import tomllib
from collections.abc import Collection
from typing import Any

from pydantic import BaseModel, Field

from samerun.errors import SamerunError
from samerun.store.tree import Tree, files_of

_NOT_BUILT = re.compile(r"(^|/)(tests?|testing|docs?|examples?|benchmarks?)/")
# These compile code that they generate, so the tree need not hold any C.
_GENERATES_C = re.compile(r"(cffi|cython|hatch-mypyc|mypy)(?![\w.-])", re.IGNORECASE)


class BuildSystem(BaseModel):
    """The table of PEP 517 and 518, with the defaults that pip applies."""

    requires: list[str] = ["setuptools>=40.8.0"]
    backend: str = Field("setuptools.build_meta:__legacy__", alias="build-backend")
    paths: list[str] = Field([], alias="backend-path")


def build_system(name: str, tree: Tree) -> BuildSystem | None:
    """None if the tree is not a project that can be installed."""
    files = files_of(tree)
    try:
        text = (
            files["pyproject.toml"].read().decode("utf-8-sig") if "pyproject.toml" in files else ""
        )
        settings = tomllib.loads(text)
        if not is_installable(settings, tree):
            return None
        return BuildSystem.model_validate(settings.get("build-system", {}))
    except ValueError as error:
        raise SamerunError(f"{name}: pyproject.toml is not valid: {error}", "Mend it.") from None


def is_installable(pyproject: dict[str, Any], files: Collection[str]) -> bool:
    """An application can tell Poetry, PDM or uv that it is no package."""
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


def compilers(tree: Tree, system: BuildSystem) -> list[str]:
    """Without a compiler, many back ends make a pure wheel and say nothing."""
    suffixes = {
        path.rpartition(".")[2] for path in tree if "." in path and not _NOT_BUILT.search(path)
    }
    if suffixes & {"cc", "cpp", "cxx", "pyx"}:
        return ["gcc", "gxx"]
    return ["gcc"] if "c" in suffixes or any(map(_GENERATES_C.match, system.requires)) else []
