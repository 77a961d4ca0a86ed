"""Build a source tree's wheel or sdist with its own back end, in a container."""

import json
import re
import tomllib
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from samerun import harness
from samerun.errors import SamerunError
from samerun.image.layer import FILE_TIME, stored
from samerun.image.oci import Image
from samerun.image.tools import HARNESS_FOLDER, ToolFailed, run_tool, tool_key
from samerun.image.versions import lists_files_with_git, version_files, version_variables
from samerun.tree import File, Spool, Tree, files_of, manifest_of, placed_in
from samerun.workbench import Workbench

Kind = Literal["wheel", "sdist"]

_NOT_BUILT = re.compile(r"(^|/)(tests?|testing|docs?|examples?|benchmarks?)/")
# These compile code that they generate, so the tree need not hold any C.
_GENERATES_C = re.compile(r"(cffi|cython|hatch-mypyc|mypy)(?![\w.-])", re.IGNORECASE)
# Of a back end's traceback, only the project's own lines and the error help its user.
_TOOLS_FRAMES = re.compile(
    r'^(Traceback \(most .*\n|  File "(/usr|/run|<frozen).*\n(    .*\n)*)', re.M
)
_NEXT_STEP = (
    "The build has no network. If it needs a program or library, name its conda-forge package in "
    "the snapshot's `build_programs`. If it needs a version, give the snapshot a `version`."
)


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


@dataclass(frozen=True)
class Buildable:
    name: str
    tree: Tree
    builder: Image
    version: str | None = None  # only for a tree that came out of Git

    def build(self, bench: Workbench, kind: Kind) -> tuple[str, File]:
        """The distribution's file name and bytes."""
        made = self._call(bench, f"build_{kind}", f"build the {kind} of {self.name}")
        suffix = ".whl" if kind == "wheel" else ".tar.gz"
        found = [
            (name, file)
            for name, file in files_of(made).items()
            if name.endswith(suffix) and "/" not in name
        ]
        if len(found) != 1:
            raise SamerunError(f"The back end of {self.name} did not make one {kind}.", _NEXT_STEP)
        name, file = found[0]
        return name, bench.cache.find(file.sha256) or bench.cache.add(file.chunks())

    def further_requirements(self, bench: Workbench, kind: Kind) -> list[str]:
        purpose = f"ask the back end of {self.name} what it needs"
        made = files_of(self._call(bench, f"get_requires_for_build_{kind}", purpose))
        try:
            return TypeAdapter(list[str]).validate_json(made["requirements.json"].read())
        except (KeyError, ValidationError):
            raise SamerunError(f"Could not {purpose}: it gave no list.", _NEXT_STEP) from None

    def _call(self, bench: Workbench, hook: str, purpose: str) -> Tree:
        system = build_system(self.name, self.tree) or BuildSystem()
        environment = {"SOURCE_DATE_EPOCH": str(FILE_TIME)}
        if self.version:
            environment |= version_variables(self.builder.spec, self.version)
        arguments = [f"/{HARNESS_FOLDER}/{harness.BACKEND}", hook, system.backend, *system.paths]

        def make() -> Tree:
            files = placed_in("src", self.tree) | self._in_place_of_git(bench)
            try:
                return run_tool(
                    bench, self.builder, arguments, files, purpose, _NEXT_STEP, environment
                )
            except ToolFailed as failure:
                raise ToolFailed(_TOOLS_FRAMES.sub("", failure.problem), _NEXT_STEP) from None

        inputs = [manifest_of(self.tree).digest(), self.builder.digest, self.version, arguments]
        return stored(
            bench.cache, ["backend", *inputs, tool_key(bench, harness.BACKEND)], make
        ).tree

    def _in_place_of_git(self, bench: Workbench) -> Tree:
        if not self.version:
            return {}
        spec = self.builder.spec
        files = placed_in("src", version_files(spec, self.tree, self.version, bench.scratch))
        return files | self._file_finder(bench) if lists_files_with_git(spec) else files

    def _file_finder(self, bench: Workbench) -> Tree:
        """setuptools-scm packs every tracked file, and without .git would silently pack none."""
        site_packages = f"venv/{self.builder.spec.site_packages}"
        info = f"{site_packages}/samerun_files-0.dist-info"
        with Spool(bench.scratch) as spool:
            return {
                f"{HARNESS_FOLDER}/tracked.json": spool.add(json.dumps(sorted(self.tree)).encode()),
                f"{site_packages}/samerun_files.py": bench.harness[harness.BACKEND],
                f"{info}/METADATA": spool.add(
                    b"Metadata-Version: 2.1\nName: samerun-files\nVersion: 0\n"
                ),
                f"{info}/entry_points.txt": spool.add(
                    b"[setuptools.file_finders]\nsamerun = samerun_files:tracked_files\n"
                ),
            }
