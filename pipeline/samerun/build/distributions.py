"""Build a source tree's wheel or sdist with its own PEP 517 build back end, in a container."""

import json
import re
from dataclasses import dataclass
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from samerun.build.tools import HARNESS_FOLDER, BuildTools, ToolFailed
from samerun.errors import SamerunError
from samerun.harness import BACKEND
from samerun.image.oci import Image
from samerun.sources.build_system import BuildSystem, build_system
from samerun.sources.versions import lists_files_with_git, version_files, version_variables
from samerun.store.tars import FILE_TIME
from samerun.store.tree import File, Spool, Tree, files_of, manifest_of, placed_in

Kind = Literal["wheel", "sdist"]

# Traceback frames in Python, the back end and the harness. They are cut from error messages,
# because only the project's own lines and the error itself help the user.
_TOOLS_FRAMES = re.compile(
    r'^(Traceback \(most .*\n|  File "(/usr|/run|<frozen).*\n(    .*\n)*)', re.M
)
_NEXT_STEP = (
    "The build has no network. If it needs a program or library, name its conda-forge package in "
    "the snapshot's `build_programs`. If it needs a version, give the snapshot a `version`."
)


@dataclass(frozen=True)
class SourceBuild:
    """A source tree, together with the image in which its build back end runs."""

    tools: BuildTools
    name: str  # what messages call the tree, such as "the snapshot 'current'"
    tree: Tree
    builder: Image
    version: str | None = None  # for a back end that would ask Git, since the tree has no .git

    def build(self, kind: Kind) -> tuple[str, File]:
        """Build the wheel or sdist, and return its file name and contents."""
        made = self._call(f"build_{kind}", f"build the {kind} of {self.name}")
        suffix = ".whl" if kind == "wheel" else ".tar.gz"
        found = [
            (name, file)
            for name, file in files_of(made).items()
            if name.endswith(suffix) and "/" not in name
        ]
        if len(found) != 1:
            raise SamerunError(f"The back end of {self.name} did not make one {kind}.", _NEXT_STEP)
        name, file = found[0]
        return name, self.tools.cache.find(file.sha256) or self.tools.cache.add(file.chunks())

    def further_requirements(self, kind: Kind) -> list[str]:
        """Ask the back end what it needs for this build, beyond `build-system.requires`."""
        purpose = f"ask the back end of {self.name} what it needs"
        made = files_of(self._call(f"get_requires_for_build_{kind}", purpose))
        try:
            return TypeAdapter(list[str]).validate_json(made["requirements.json"].read())
        except (KeyError, ValidationError):
            raise SamerunError(f"Could not {purpose}: it gave no list.", _NEXT_STEP) from None

    def _call(self, hook: str, purpose: str) -> Tree:
        """Call a PEP 517 hook in a container, and return the files that it wrote. Cached."""
        system = build_system(self.name, self.tree) or BuildSystem()
        environment = {"SOURCE_DATE_EPOCH": str(FILE_TIME)}
        if self.version:
            environment |= version_variables(self.builder.spec, self.version)
        arguments = [f"/{HARNESS_FOLDER}/{BACKEND}", hook, system.backend, *system.paths]

        def make() -> Tree:
            files = placed_in("src", self.tree) | self._in_place_of_git()
            try:
                return self.tools.run(
                    self.builder, arguments, files, purpose, _NEXT_STEP, environment
                )
            except ToolFailed as failure:
                raise ToolFailed(_TOOLS_FRAMES.sub("", failure.problem), _NEXT_STEP) from None

        inputs = [manifest_of(self.tree).digest(), self.builder.digest, self.version, arguments]
        return self.tools.cached(["backend", *inputs], make).tree

    def _in_place_of_git(self) -> Tree:
        """Files that give the back end what it would ask Git for: the version and the file list."""
        if not self.version:
            return {}
        spec = self.builder.spec
        files = placed_in(
            "src", version_files(spec, self.tree, self.version, self.tools.cache.scratch)
        )
        return files | self._file_finder() if lists_files_with_git(spec) else files

    def _file_finder(self) -> Tree:
        """A setuptools plugin that lists the tree's files.

        setuptools-scm packs every file that Git tracks, and without .git would silently pack none.
        """
        site_packages = f"venv/{self.builder.spec.site_packages}"
        info = f"{site_packages}/samerun_files-0.dist-info"
        with Spool(self.tools.cache.scratch) as spool:
            return {
                f"{HARNESS_FOLDER}/tracked.json": spool.add(json.dumps(sorted(self.tree)).encode()),
                f"{site_packages}/samerun_files.py": self.tools.harness.files[BACKEND],
                f"{info}/METADATA": spool.add(
                    b"Metadata-Version: 2.1\nName: samerun-files\nVersion: 0\n"
                ),
                f"{info}/entry_points.txt": spool.add(
                    b"[setuptools.file_finders]\nsamerun = samerun_files:tracked_files\n"
                ),
            }
