"""The pydantic models of a format 1 plan: its keys, their defaults and their validation.

The defaults become part of the identities in signed verdicts, so they must never change. A later
format subclasses these models with its own defaults, and is listed in `parse.PLAN_FORMATS`.
"""

import posixpath
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import AfterValidator, Field, FiniteFloat, model_validator

from samerun.core.formats import bundle_paths
from samerun.core.formats.cells import Cell, Variant
from samerun.core.formats.digests import GitId, Sha256
from samerun.core.formats.document import Document, Model, Name, Outcome, Platform, check_path
from samerun.core.formats.locks import MAX_ARCHIVE_BYTES, Package, PackageName
from samerun.core.formats.routes import (
    VARIABLE_PREFIX,
    Attribution,
    PlannedRoute,
    Role,
    RouteName,
    Routing,
    check_address,
    route_variable,
)
from samerun.core.formats.verdict import Expected, Limits
from samerun.core.patterns import matches_path
from samerun.core.plan.releases import pinned_release
from samerun.core.plan.requirements import standard_spelling
from samerun.core.plan.values import (
    Argument,
    Command,
    Groups,
    HostPath,
    InsidePath,
    Lowered,
    Moment,
    OneOrMore,
    OneRelease,
    OutputPath,
    Program,
    Python,
    RegularExpression,
    ReleaseRange,
    Requirements,
    Resolution,
    Subfolder,
    Trimmed,
    Variable,
    WebAddress,
)
from samerun.core.rules import Rules

NO_SNAPSHOT = "none"  # the name that cells have in place of a snapshot's, if the plan has none

# Git for a build or check that only asks about its checkout. No plan spells it so, and it comes
# without what Git needs for the network and for its Perl scripts.
LOCAL_GIT = "git *"

_RESOLVING_KEYS = {
    *("requirements", "groups", "requirement_files", "members"),
    *("pins", "exclude_newer", "resolution"),
}
# Any snapshot may set these keys, and a patched one inherits them from its base.
_INHERITED_KEYS = {"dependencies", "extras", "build_programs", "python", *_RESOLVING_KEYS}
# Each kind of source, and the further keys that a snapshot of that kind may have.
REBUILD_KEYS = {"build_only", "build_constraints", "build_env", "source_date"}
_KEYS_OF_KIND = {
    "pypi": {"sdist", "sha256", *REBUILD_KEYS},
    "git": {"rev", "exclude", "version", "project", *REBUILD_KEYS},
    "path": {"include", "exclude", "version", "project", "artifacts", "sdist", "skip_imports"},
    "wheels": {"skip_imports"},
    "base": {"patch"},
}


class Resolving(NamedTuple):
    """The settings in effect that decide one snapshot's dependencies, besides the plan's own."""

    requirements: list[str]  # the snapshot's
    pins: str | None
    exclude_newer: str | None
    resolution: str | None  # None for "highest"
    groups: list[str]  # the plan's and the snapshot's
    requirement_files: list[str]  # likewise

    def is_like(self, other: "Resolving") -> bool:
        """Whether both choose versions in the same way, whichever packages they ask for."""
        mine = (self.pins, self.exclude_newer, self.resolution)
        return mine == (other.pins, other.exclude_newer, other.resolution)


class Snapshot(Model):
    """A `[snapshots.NAME]` table: one version of the project under test.

    Its files come from exactly one of `pypi`, `git`, `path`, `wheels`, or `base` with a `patch`.
    A snapshot that only says how to choose packages has no files.
    """

    pypi: ReleaseRange | None = None
    sdist: bool | None = None
    sha256: OneOrMore[Lowered[Sha256]] | None = None
    git: Argument | None = None
    rev: Argument | None = None
    path: Argument | None = None
    include: OneOrMore[InsidePath] | None = None
    exclude: OneOrMore[InsidePath] | None = None
    artifacts: OneOrMore[InsidePath] | None = None
    skip_imports: OneOrMore[Trimmed] | None = None
    wheels: OneOrMore[InsidePath] | None = Field(None, min_length=1)
    version: Argument | None = None
    project: Subfolder | None = None
    members: OneOrMore[HostPath] | None = None
    base: Name | None = None
    patch: InsidePath | None = None
    blobs: dict[InsidePath, Lowered[GitId]] | OneOrMore[InsidePath] | None = None
    dependencies: bool | None = None
    extras: OneOrMore[str] | None = None
    build_programs: OneOrMore[Program] | None = None
    build_constraints: OneOrMore[ReleaseRange] | None = None
    build_env: dict[Variable, Argument] | None = None
    build_only: Lowered[Literal["wheel", "sdist"]] | None = None
    source_date: Moment | None = None
    python: OneOrMore[Python] | None = Field(None, min_length=1)
    requirements: Requirements | None = None
    groups: Groups | None = None
    requirement_files: OneOrMore[HostPath] | None = None
    pins: HostPath | Literal[False] | None = None
    exclude_newer: Moment | None = None
    resolution: Resolution | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        given = {key for key, value in self if value is not None}
        kinds = [kind for kind in _KEYS_OF_KIND if kind in given]
        if given and given <= {"python", *_RESOLVING_KEYS}:
            return self
        if len(kinds) != 1:
            raise ValueError("a snapshot needs exactly one of pypi, git, path, wheels and base")
        foreign = given - _KEYS_OF_KIND[kinds[0]] - _INHERITED_KEYS - {kinds[0], "blobs"}
        if foreign:
            raise ValueError(f"{min(foreign)} does not go with {kinds[0]}")
        if self.git is not None and not self.rev:
            raise ValueError("git needs a rev: a tag, branch or commit")
        if self.base and not self.patch:
            raise ValueError("base needs a patch")
        return self

    @model_validator(mode="after")
    def _has_something_to_build(self) -> Self:
        given = {key for key, value in self if value is not None}
        if self.pypi and not self.sdist and (keys := given & REBUILD_KEYS):
            raise ValueError(f"{min(keys)} needs `sdist = true`, since a wheel is not built")
        if self.pypi and self.build_only == "sdist":
            raise ValueError('build_only = "sdist" goes only with git')
        return self

    @property
    def rebuild_keys(self) -> list[str]:
        """The keys that it sets for repeating a build. No `path` snapshot has any."""
        return sorted(key for key in REBUILD_KEYS if getattr(self, key))

    @property
    def source_epoch(self) -> int | None:
        """The `source_date` in seconds since 1970."""
        if not self.source_date:
            return None
        return int(datetime.fromisoformat(self.source_date).timestamp())

    @property
    def is_local(self) -> bool:
        """Whether its files, if it has any, are read at each run instead of being locked."""
        return self.pypi is None and self.git is None

    @property
    def asserted_blobs(self) -> dict[str, str]:
        """The Git blob id that the plan requires of each file, if `blobs` is a table."""
        return self.blobs if isinstance(self.blobs, dict) else {}

    @property
    def asserted_commit(self) -> str | None:
        """The commit id, if `rev` is a full one and not a tag, a branch or an abbreviation."""
        return self.rev.lower() if self.rev and re.fullmatch("[0-9a-fA-F]{40}", self.rev) else None


class Expectation(Model):
    """A `[[checks.NAME.expect]]` table: a rule that says how certain tests must end.

    It can also declare the attribution of a check with model routes, and then needs no `tests`.
    """

    snapshot: OneOrMore[Name] | None = Field(None, min_length=1)
    python: OneOrMore[Python] | None = Field(None, min_length=1)
    tests: OneOrMore[str] | None = Field(None, min_length=1)
    literal: bool | None = None
    outcome: Lowered[Outcome] = "failed"
    match: RegularExpression | None = None
    attribution: Lowered[Attribution] | None = None
    reason: str = ""

    @model_validator(mode="after")
    def _is_about_something(self) -> Self:
        if not self.tests and (
            not self.attribution or self.model_fields_set & {"outcome", "match", "literal"}
        ):
            raise ValueError("an expectation lacks the key 'tests'")
        return self

    @model_validator(mode="after")
    def _has_a_message_to_match(self) -> Self:
        if self.match is not None and self.outcome in ("passed", "xpassed"):
            raise ValueError(f"a test that {self.outcome} has no message for match to search")
        return self

    def applies_to(self, snapshot: str, python: str) -> bool:
        """Whether the `snapshot` and `python` filters, where given, include this pair."""
        return snapshot in (self.snapshot or [snapshot]) and python in (self.python or [python])


class Route(Model):
    """A `[checks.NAME.routes.NAME]` table: a model that a check may call, and its address."""

    role: Lowered[Role]
    fallback: bool = False
    url: Trimmed
    model: Trimmed
    version: Trimmed | None = None
    max_output_tokens: int | None = Field(None, ge=1)
    key_env: Variable | None = None
    workspace: str | None = Field(None, pattern=r"^[A-Za-z0-9_-]{1,200}$")

    @model_validator(mode="after")
    def _has_a_safe_address(self) -> Self:
        check_address(self.url, has_key=self.key_env is not None)
        return self

    def planned(self) -> PlannedRoute:
        """The route as a cell's identity records it, without the account that pays for it."""
        return PlannedRoute(**self.model_dump(exclude={"key_env", "workspace"}))


class Check(Model):
    """A `[checks.NAME]` table: a pytest run or a command, with its files and expectations."""

    inputs: OneOrMore[InsidePath] = Field(default_factory=list)
    exclude: OneOrMore[InsidePath] | None = None
    pytest: list[Argument] | None = None
    command: list[Argument] | None = Field(None, min_length=1)
    before: list[Command] | None = None
    cwd: Subfolder | None = None
    git: bool | None = None
    requirements: Requirements | None = None
    groups: Groups | None = None
    requirement_files: OneOrMore[HostPath] | None = None
    programs: OneOrMore[Program] | None = None
    outputs: OneOrMore[OutputPath] = Field(default_factory=list)
    show: OneOrMore[OutputPath] = Field(default_factory=list)
    may_change: OneOrMore[InsidePath] | None = None
    snapshots: OneOrMore[Name] | None = Field(None, min_length=1)
    python: OneOrMore[Python] | None = Field(None, min_length=1)
    env: dict[Variable, Argument] = Field(default_factory=dict)
    repeat: int | None = Field(None, ge=1, le=10_000)
    timeout: int = Field(600, ge=1, le=7 * 24 * 3600)
    memory_mib: int = Field(4096, ge=32, le=2**20)
    disk_mib: int = Field(4096, ge=1, le=2**20)
    log_mib: int = Field(32, ge=1, le=1024)
    processes: int = Field(1024, ge=1, le=2**15)
    routes: dict[RouteName, Route] = Field(default_factory=dict)
    max_requests: int | None = Field(None, ge=0)
    record: bool | None = None
    scores: dict[Trimmed, Annotated[FiniteFloat, Field(ge=0)]] | None = Field(None, min_length=1)
    expect: list[Expectation] = Field(default_factory=list)

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.pytest is None) == (self.command is None):
            raise ValueError("a check needs exactly one of pytest and command")
        for shown in self.show:
            if not any(f"{shown}/".startswith(f"{output}/") for output in self.all_outputs):
                raise ValueError(f"show names {shown}, which is not among the outputs")
        return self

    @model_validator(mode="after")
    def _has_sound_routes(self) -> Self:
        declares = self.max_requests is not None or any(each.attribution for each in self.expect)
        if declares and not self.routes:
            raise ValueError("max_requests and attribution need a check that has routes")
        if self.record and not self.routes:
            raise ValueError("record keeps model requests, so it needs a check that has routes")
        if self.repeat and self.routes:
            raise ValueError("repeat does not go with routes, since each run would be paid for")
        variables: dict[str, str] = {}
        for name, route in self.routes.items():
            if (twin := variables.setdefault(route_variable(name), name)) != name:
                raise ValueError(f"the routes {twin} and {name} would share {route_variable(name)}")
            if all(each.fallback for each in self.routes.values() if each.role == route.role):
                raise ValueError(f"{name} is a fallback, but {route.role} has no primary route")
        for variable in self.env if self.routes else ():
            if variable.startswith(VARIABLE_PREFIX):
                raise ValueError(f"env may not set {variable}, which is reserved for routes")
        return self

    @property
    def kind(self) -> Literal["pytest", "command"]:
        return "command" if self.command else "pytest"

    @property
    def all_outputs(self) -> list[str]:
        """The declared outputs, with the file of any `scores`."""
        return sorted({*self.outputs, bundle_paths.SCORES} if self.scores else set(self.outputs))

    @property
    def own_programs(self) -> list[str]:
        """Its `programs`, with Git if it has a stand-in repository."""
        return [*(self.programs or ()), *([LOCAL_GIT] if self.git else ())]

    @property
    def has_own_image(self) -> bool:
        return bool(self.requirements or self.groups or self.requirement_files or self.own_programs)

    def limits(self) -> Limits:
        return Limits(
            seconds=self.timeout,
            memory_mib=self.memory_mib,
            disk_mib=self.disk_mib,
            log_mib=self.log_mib,
            processes=self.processes,
        )

    def expectations(self, cell: Cell) -> list[Expected]:
        """The test expectations that apply to `cell`, as its identity records them."""
        return [
            Expected(
                tests=each.tests,
                literal=each.literal or None,
                outcome=each.outcome,
                match=each.match,
                reason=each.reason,
            )
            for each in self.expect
            if each.tests and each.applies_to(cell.snapshot, cell.python)
        ]

    def attributions(self, snapshot: str, python: str) -> set[Attribution]:
        """The attributions declared for this snapshot and Python. A valid plan has at most one."""
        applying = (each for each in self.expect if each.applies_to(snapshot, python))
        return {each.attribution for each in applying if each.attribution}

    def routing(self, cell: Cell, rules: Rules) -> Routing | None:
        """The routing part of the cell's identity, or None if the check has no model routes."""
        if not self.routes:
            return None
        return Routing(
            routes={name: route.planned() for name, route in self.routes.items()},
            max_requests=self.max_requests,
            attribution=min(self.attributions(cell.snapshot, cell.python), default=None),
            rules=rules.in_routing,
        )


class Download(Model):
    """A `[downloads."PATH"]` table: a file that checks may name in `inputs`, and its source.

    That is an address, or a release on the user's own index that has a file of this name.
    """

    url: WebAddress | None = None
    pypi: OneRelease | None = None
    sha256: Lowered[Sha256]

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.url is None) == (self.pypi is None):
            raise ValueError("a download needs exactly one of url and pypi")
        return self

    def package(self, path: str) -> Package | None:
        """The download at `path` as a lock would hold it. None if it has a `url`."""
        if self.pypi is None:
            return None
        name, version = pinned_release(self.pypi)
        return Package(
            origin="pypi",
            name=name,
            version=str(version),
            file=posixpath.basename(path),
            size=MAX_ARCHIVE_BYTES,
            sha256=self.sha256,
        )


class Plan(Document):
    """The contents of `samerun.toml`: which checks to run, on which snapshots and Pythons."""

    format: Literal[1] = 1
    name: Name
    claim: str | None = None
    python: OneOrMore[Python] = Field(min_length=1)
    platforms: OneOrMore[Platform] = Field(["linux-64"], min_length=1)
    requirements: Requirements = Field([])
    groups: Groups | None = None
    requirement_files: OneOrMore[HostPath] | None = None
    pins: HostPath | None = None
    exclude_newer: Moment | None = None
    resolution: Resolution | None = None
    programs: OneOrMore[Program] = Field([])
    glibc: str | None = Field(None, pattern=r"^2\.[2-9]\d$")
    from_source: OneOrMore[PackageName] = Field([])
    publish: OneOrMore[InsidePath] | None = None
    snapshots: dict[Name, Snapshot] = Field(
        default_factory=lambda: {NO_SNAPSHOT: Snapshot.model_construct()}, min_length=1
    )
    downloads: dict[Annotated[InsidePath, AfterValidator(check_path)], Download] | None = None
    checks: dict[Name, Check] = Field(min_length=1)

    def for_rerun_on(self, platform: Platform) -> "Plan":
        """The plan as a rerun has it. A platform that it lacks takes the place of its own."""
        if platform in self.platforms:
            return self
        return self.model_copy(update={"platforms": [platform]})

    def cells(self, platform: Platform) -> list[Cell]:
        """Every cell of the matrix on one platform, in the plan's order."""
        return [Cell(name, *place, platform) for name in self.checks for place in self.places(name)]

    def places(self, check: str) -> list[tuple[str, str]]:
        """Each snapshot and Python that a check runs on."""
        settings = self.checks[check]
        places = []
        for snapshot in settings.snapshots or self.snapshots:
            own = self.pythons(snapshot)
            places += [(snapshot, name) for name in settings.python or self.python if name in own]
        return places

    def pythons(self, snapshot: str) -> list[str]:
        """The part of the plan's Pythons that a snapshot runs on."""
        stated = (self.snapshots[name].python for name in self._ancestors(snapshot))
        own = next(filter(None, stated), self.python)
        return [python for python in self.python if python in own]

    def variants(self, snapshot: str) -> list[Variant]:
        """The snapshot on its Pythons and every platform, whether or not a check runs there."""
        return [
            Variant(snapshot, python, platform)
            for platform in self.platforms
            for python in self.pythons(snapshot)
        ]

    def resolving(self, snapshot: str) -> Resolving:
        """How a snapshot's dependencies are chosen: by its own settings, or else the plan's."""
        own = self.settings(snapshot)
        resolution = own.resolution or self.resolution
        return Resolving(
            sorted({standard_spelling(each) for each in own.requirements or ()}),
            (self.pins if own.pins is None else own.pins) or None,
            (self.exclude_newer if own.exclude_newer is None else own.exclude_newer) or None,
            None if resolution == "highest" else resolution,
            sorted({*(self.groups or ()), *(own.groups or ())}),
            sorted({*(self.requirement_files or ()), *(own.requirement_files or ())}),
        )

    def downloads_of(self, *checks: str) -> dict[str, Download]:
        """The downloads among the `inputs` of these checks, by path."""
        return {
            path: download
            for check in (self.checks[name] for name in checks)
            for path, download in (self.downloads or {}).items()
            if any(matches_path(pattern, path) for pattern in check.inputs)
            and not any(matches_path(pattern, path) for pattern in check.exclude or ())
        }

    def downloaded_packages(self, *checks: str) -> list[Package]:
        """Those of the checks' downloads that are files of a release on an index."""
        downloads = self.downloads_of(*checks).items()
        return [package for path, download in downloads if (package := download.package(path))]

    def programs_of(self, check: str | None) -> list[str]:
        """The plan's programs, with those of a check."""
        own = self.checks[check].own_programs if check else ()
        return list(dict.fromkeys([*self.programs, *own]))

    def publishes(self, *paths: str) -> bool:
        """Whether `publish` matches any of `paths`, which are the names of one file."""
        return any(matches_path(pattern, path) for pattern in self.publish or () for path in paths)

    def lineage(self, snapshot: str) -> list[str]:
        """The chain of `base` snapshots that leads to `snapshot`, starting with the unpatched one.

        If `fixed` has `base = "released"`, its lineage is `["released", "fixed"]`.
        """
        return list(self._ancestors(snapshot))[::-1]

    def origin(self, snapshot: str) -> Snapshot:
        """The unpatched snapshot that `snapshot` is based on, or itself if it has no `base`."""
        return self.snapshots[self.lineage(snapshot)[0]]

    def settings(self, snapshot: str) -> Snapshot:
        """The settings in effect for a snapshot: its origin's, with any overrides applied.

        Each patched snapshot in the lineage may override any key that is not about its files.
        """
        origin, *patched = (self.snapshots[name] for name in self.lineage(snapshot))
        changes = {
            key: value
            for each in patched
            for key, value in each.data().items()
            if key in _INHERITED_KEYS
        }
        return origin.model_copy(update=changes)

    def _ancestors(self, snapshot: str | None) -> Iterator[str]:
        while snapshot is not None:
            yield snapshot
            snapshot = self.snapshots[snapshot].base
