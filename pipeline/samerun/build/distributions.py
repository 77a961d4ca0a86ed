"""Build a source tree's wheel or sdist with its own PEP 517 build back end, in a container."""

import json
import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Literal, Self

from pydantic import TypeAdapter, ValidationError

from samerun.advice.compilers import compiler_errors, older_compiler
from samerun.advice.programs import missing_programs
from samerun.build.shortcuts import WheelJob
from samerun.build.tools import HARNESS_FOLDER, BuildTools, ToolFailed, output_of
from samerun.core.formats.checkout import Checkout
from samerun.core.formats.locks import FILE_NAME_PATTERN
from samerun.core.judge.evidence import SEARCHED_LOG_BYTES
from samerun.core.plan.model import Plan
from samerun.errors import SamerunError
from samerun.harness import BACKEND
from samerun.image.oci import Image
from samerun.image.target import manylinux
from samerun.image.venv import Virtualenv
from samerun.runtime.sandbox import Job, JobResult
from samerun.sources.build_system import BuildSystem, build_system
from samerun.sources.leftovers import Leftovers, find_leftovers
from samerun.sources.versions import lists_files_with_git, version_files, version_variables
from samerun.store.layers import FILE_TIME
from samerun.store.threads import Memo
from samerun.store.tree import File, Link, Spool, Tree, files_of, found_in, manifest_of, placed_in

Kind = Literal["wheel", "sdist"]
_UseOfGit = Literal["answer", "commit", "stop"]

# Traceback frames in Python, the back end and the harness. They are cut from error messages,
# because only the project's own lines and the error itself help the user.
_TOOLS_FRAMES = re.compile(
    r'^ *(Traceback \(most .*\n|File "(/usr|/venv|/run|<frozen).*\n(    .*\n)*)', re.M
)
_KILLED_BY_SIGUSR1 = -10  # by Linux's number. macOS has another, and Windows none
_WHAT_IT_HAS = (
    "Here it has no network, and only the conda-forge packages in the plan's `programs` and the "
    "snapshot's `build_programs`."
)
_NEXT_STEP = f"If pip cannot build it either, fix it or choose another release. {_WHAT_IT_HAS}"
_NO_VERSION = " If it found no version in Git, give the snapshot a `version`."
_LOG = "log.txt"
_UNREPAIRED = "unrepaired.txt"  # why auditwheel could not repair the wheel
# These make an sdist from a commit, even if the wheel's build does not ask Git.
SDIST_FROM_GIT = ("mesonpy",)
_HISTORY = "history.txt"  # the harness writes it if the build asked Git about earlier commits
_OF_HARNESS = ("json", "tempfile", "samerun_reads", "ctypes")  # it imports these first
# By back end: modules that it is sure to import, and that look at no file of the project until they
# are called. Others may: flit-scm and scikit-build-core read pyproject.toml when they are imported.
_PRELOADED = {
    "flit_core.buildapi": ("flit_core.buildapi",),
    "hatchling.build": (
        *("hatchling.build", "hatchling.builders.wheel", "hatchling.metadata.core"),
        *("hatchling.utils.context", "hatchling.plugin.specs", "hatchling.bridge.app"),
        *("packaging.requirements", "trove_classifiers", "email.headerregistry", "glob"),
    ),
    "maturin": ("maturin",),
    "mesonpy": ("mesonpy",),
    "pdm.backend": ("pdm.backend",),
    "poetry.core.masonry.api": ("poetry.core.masonry.api",),
    "setuptools.build_meta": ("setuptools.build_meta",),
}


class NeedsGit(SamerunError):
    """The error for a build that asks Git, in an image that was chosen for one that does not."""


@dataclass(frozen=True)
class Origin:
    """Where a source tree comes from, as far as that affects its build."""

    is_sdist: bool = False
    may_be_edited: bool = False  # by a patch, or by its user, as any `path` may be
    version: str | None = None  # given to the back end, which then has no repository to ask
    checkout: Checkout | None = None
    asks_git: bool = False
    project: str = ""  # the folder of the tree that is built
    time: int | None = None  # of the build, if no `checkout` says it
    environment: Mapping[str, str] | None = None  # a snapshot's `build_env`

    @classmethod
    def of(
        cls, plan: Plan, snapshot: str, tree: Tree, checkout: Checkout | None, asks_git: bool
    ) -> Self:
        """The origin of a plan's snapshot. An unpacked sdist that is not in Git counts as one."""
        origin = plan.origin(snapshot)
        if origin.git and not (checkout or origin.version):
            checkout = Checkout(folder="")
        is_sdist = not (checkout or origin.git) and (origin.path is None or "PKG-INFO" in tree)
        may_be_edited = origin.path is not None or bool(plan.snapshots[snapshot].patch)
        made = cls(
            is_sdist, may_be_edited, origin.version, checkout, asks_git, origin.project or ""
        )
        return replace(made, time=origin.source_epoch, environment=origin.build_env)

    @classmethod
    def of_member(
        cls, plan: Plan, snapshot: str, tree: Tree, checkout: Checkout | None, asks_git: bool
    ) -> Self:
        """The origin of a member that lies outside its snapshot, whose `version` it shares."""
        if asks_git and "PKG-INFO" in tree and not (checkout and checkout.head):
            return cls(is_sdist=True, may_be_edited=True)  # with no commit, only that has a version
        if version := plan.origin(snapshot).version:
            return cls(may_be_edited=True, version=version)
        return cls(may_be_edited=True, checkout=checkout, asks_git=asks_git)

    @classmethod
    def of_commit(cls, subdirectory: str | None, checkout: Checkout | None) -> Self:
        """The origin of a dependency from Git. It has a `checkout` only if its build asks Git."""
        stand_in = checkout or Checkout(folder="")
        return cls(checkout=stand_in, asks_git=bool(checkout), project=subdirectory or "")


@dataclass(frozen=True)
class SourceBuild:
    """A source tree, together with the image in which its build back end runs."""

    tools: BuildTools
    name: str  # what messages call the tree, such as "the snapshot 'current'"
    tree: Tree
    builder: Image
    origin: Origin
    programs: Sequence[str] = ()  # the plan's, for advice
    builds_of: Path | None = None  # the project whose earlier builds it may use. Never for signing

    @cached_property
    def _outputs(self) -> Memo[Tree]:
        return Memo()

    @cached_property
    def tree_digest(self) -> str:
        return manifest_of(self.tree).digest()

    @cached_property
    def project_tree(self) -> Tree:
        """The files in the folder that is built."""
        return found_in(self.origin.project, self.tree)

    @property
    def folder(self) -> str:
        """Where the back end runs, from /src."""
        checkout = self.origin.checkout
        return "/".join(filter(None, [checkout.folder if checkout else "", self.origin.project]))

    @property
    def time(self) -> int:
        """The build's SOURCE_DATE_EPOCH. The version of an edited checkout holds its date."""
        head = self.origin.checkout and self.origin.checkout.head
        return self.origin.time or (head and head.edited_on) or FILE_TIME

    @property
    def has_git(self) -> bool:
        return any(package.name == "git" for package in self.builder.spec.conda)

    @cached_property
    def leftovers(self) -> Leftovers:
        """What earlier builds left in the tree."""
        if not self.tools.harness.rules.drops_leftovers:
            return Leftovers(set(), [])
        tools, origin = {tool.name for tool in self.builder.spec.python_packages()}, self.origin
        return find_leftovers(
            self.project_tree, tools, is_sdist=origin.is_sdist, edited=origin.may_be_edited
        )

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
        if not re.fullmatch(FILE_NAME_PATTERN, name):
            problem = f"The back end of {self.name} gave its {kind} the invalid name {name!a}."
            raise SamerunError(problem, _NEXT_STEP)
        return name, self.tools.cache.find(file.sha256) or self.tools.cache.add(file.chunks())

    @property
    def is_repaired(self) -> bool:
        """Whether auditwheel was there for the wheel, and did not fail."""
        made = self._call("build_wheel", f"build the wheel of {self.name}")
        return bool(self.builder.spec.auditwheel) and _UNREPAIRED not in made

    def warnings(self, blames_image: bool = True) -> list[str]:
        """Say why the wheel may differ from the one that pip builds, if there is a reason."""
        made, found = files_of(self._call("build_wheel", f"build the wheel of {self.name}")), []
        if _HISTORY in made:
            found.append(
                f"The build of {self.name} ran `{made[_HISTORY].read().decode(errors='replace')}`, "
                "and has no Git history to read. If its version is wrong, give it a `version`."
            )
        if _UNREPAIRED in made:
            found.append(
                f"auditwheel could not repair the wheel of {self.name}, so it is not fit for PyPI: "
                + made[_UNREPAIRED].read().decode(errors="replace")
            )
        log = next(made[_LOG].chunks(), b"").decode(errors="replace")
        if blames_image and (missing := missing_programs(log, self.programs)):
            found.append(f"The build of {self.name} may have left something out: {missing}")
        return found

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
        return self._outputs.get(hook, partial(self._find_or_call, hook, purpose))

    def _find_or_call(self, hook: str, purpose: str) -> Tree:
        system = build_system(self.name, self.project_tree) or BuildSystem()
        arguments = [f"/{HARNESS_FOLDER}/{BACKEND}", hook, system.backend, *system.paths]
        git, checkout = self._use_of_git(hook, system), self.origin.checkout
        origin = vars(self.origin) | {"checkout": checkout and checkout.data()}
        key: list[object] = ["backend", self.tree_digest, self.builder.digest, origin, arguments]
        is_watched = hook == "build_wheel" and self.origin.may_be_edited
        make_job = partial(self._job, ["python", *arguments], git, is_watched)
        output = partial(self._output, purpose, git)
        if is_watched and self.builds_of:
            preload = () if system.paths else _PRELOADED.get(system.backend.partition(":")[0], ())
            job = replace(make_job(), preload=preload and (*_OF_HARNESS, *preload))
            wheel = WheelJob(self.tools, job, key, self._run, output)
            return wheel.with_shortcuts([str(self.builds_of.resolve()), self.name])
        return self.tools.cached(key, lambda: output(self._run(make_job()))).tree

    def _job(self, command: list[str], git: _UseOfGit | None, is_watched: bool) -> Job:
        """The job, but for the files of /venv that the image implies."""
        environment = {**(self.origin.environment or {}), "SOURCE_DATE_EPOCH": str(self.time)}
        if self.origin.version:
            environment |= version_variables(self.builder.spec, self.origin.version)
        if self.origin.asks_git:  # pbr would write these two files from blank commits
            environment |= {"SKIP_GENERATE_AUTHORS": "1", "SKIP_WRITE_GIT_CHANGELOG": "1"}
        return self.tools.job(self.builder, command, self._files(git, is_watched), environment)

    def _run(self, job: Job) -> JobResult:
        spec = self.builder.spec
        if self.tools.harness.rules.one_virtualenv and (spec.wheels or spec.sdists):
            job = replace(job, files=Virtualenv(self.builder).with_projects({}) | job.files)
        return self.tools.sandbox.run(job)

    def _output(self, purpose: str, git: _UseOfGit | None, result: JobResult) -> Tree:
        """The files that the hook wrote, and its log. Raises with advice if it failed."""
        try:
            return output_of(result, purpose, _NEXT_STEP) | {_LOG: result.log}
        except ToolFailed as failure:
            if git == "stop" and result.status == _KILLED_BY_SIGUSR1:
                raise NeedsGit(f"the build of {self.name} asks Git", "") from None
            log = result.log_tail(SEARCHED_LOG_BYTES)
            missing = missing_programs(log, self.programs) or older_compiler(log, self.programs)
            next_step = _NEXT_STEP
            errors = compiler_errors(log) if self.origin.may_be_edited else ""
            if missing:
                next_step = f"It seems that {missing}"
            elif errors:
                next_step = f"Mend the source. {_WHAT_IT_HAS}"
            elif self.origin.asks_git:
                next_step += _NO_VERSION
            own_lines = errors or _TOOLS_FRAMES.sub("", failure.log)
            raise ToolFailed(failure.summary, own_lines, next_step, result) from None

    def _use_of_git(self, hook: str, system: BuildSystem) -> _UseOfGit | None:
        """Whether the build gets a repository, or is stopped when it turns out to need one."""
        if self.origin.asks_git:
            return "answer"
        if hook == "build_sdist" and system.backend in SDIST_FROM_GIT and self.has_git:
            return "commit"
        # poetry-core asks only for the ignored files, and a snapshot has none. A back end that
        # lists an sdist's files with Git has asked it for the wheel already.
        needless = system.backend.startswith(("poetry.core.", "poetry.masonry.")) or "sdist" in hook
        return "stop" if self.origin.checkout and not needless else None

    def _files(self, git: str | None, is_watched: bool) -> Tree:
        """The tree without leftovers, at its place in its repository, and the build's settings."""
        removed, outdated = self.leftovers
        removed = {posixpath.join(self.origin.project, path) for path in removed}
        tree = {path: node for path, node in self.tree.items() if path not in removed}
        checkout = self.origin.checkout
        folder = checkout.folder if checkout else ""
        settings: dict[str, object] = {"folder": self.folder, "outdated": outdated, "git": git}
        if git == "commit":
            settings["files"] = sorted(placed_in(folder, tree))
        if self.builder.spec.auditwheel:
            settings["repair"] = manylinux(self.builder.spec.platform)
        if checkout and git == "answer":
            added = [path for path in checkout.added or () if path in tree]
            settings |= {"checkout": checkout.data() | {"added": added}, "files": sorted(tree)}
        files = placed_in(f"src/{folder}".rstrip("/"), tree) | self._in_place_of_git()
        if is_watched:
            sources = found_in("src", files)
            settings["watched"] = sorted(files_of(sources))
            # For the compiler's wrapper, which takes these settings for all that a macro can list.
            settings["links"] = {p: n.target for p, n in sources.items() if isinstance(n, Link)}
        with Spool(self.tools.cache.scratch) as spool:
            text = json.dumps(settings, sort_keys=True)
            return files | {f"{HARNESS_FOLDER}/build.json": spool.add(text.encode())}

    def _in_place_of_git(self) -> Tree:
        """Files that give the back end what it would ask Git for: the version and the file list."""
        version = self.origin.version
        if not version:
            return {}
        spec = self.builder.spec
        stating = version_files(spec, self.project_tree, version, self.tools.cache.scratch)
        files = placed_in(f"src/{self.folder}".rstrip("/"), stating)
        return files | self._file_finder() if lists_files_with_git(spec) else files

    def _file_finder(self) -> Tree:
        """A setuptools plugin that lists the tree's files.

        setuptools-scm packs every file that Git tracks, and without .git would silently pack none.
        """
        site_packages = f"venv/{self.builder.spec.site_packages}"
        info = f"{site_packages}/samerun_files-0.dist-info"
        with Spool(self.tools.cache.scratch) as spool:
            return {
                f"{HARNESS_FOLDER}/tracked.json": spool.add(
                    json.dumps(sorted(self.project_tree.keys() - self.leftovers.removed)).encode()
                ),
                f"{site_packages}/samerun_files.py": self.tools.harness.files[BACKEND],
                f"{info}/METADATA": spool.add(
                    b"Metadata-Version: 2.1\nName: samerun-files\nVersion: 0\n"
                ),
                f"{info}/entry_points.txt": spool.add(
                    b"[setuptools.file_finders]\nsamerun = samerun_files:tracked_files\n"
                ),
            }
