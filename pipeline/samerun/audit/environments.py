"""List the environments in which a published file was most likely built."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

from samerun.audit.generators import Generator
from samerun.audit.published import first_upload
from samerun.core.formats.cells import by_age
from samerun.lock.releases import Releases
from samerun.project.derived_plans import Table

_BEFORE_OWN_WHEELS = "setuptools<70.1"  # later ones do not ask the package `wheel`
# GCC 14 made errors of many warnings, and GCC 15 took C23 as its default.
_LENIENT_COMPILERS = {"gcc": "gcc 13.*", "gxx": "gxx 13.*"}
_STALE_BY = (timedelta(days=365), timedelta(days=3 * 365))
_FIRST_TOOLS_FOR_OLDEST_PYTHON = datetime(2020, 12, 1, tzinfo=UTC)  # 3.9 came out that October


@dataclass(frozen=True)
class Environment:
    """What a build has, beyond the requirements that its source declares."""

    python: str
    cutoff: datetime | None
    constraints: tuple[str, ...] = ()
    compilers: tuple[str, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)

    def table(self, audited: str) -> Table:
        """Its keys for a snapshot. `audited` is the release's pin."""
        # A back end may depend on the very release under audit, which must not judge itself.
        constraints = [*self.constraints, audited.replace("==", "!=")]
        table: Table = {"python": self.python, "build_constraints": constraints}
        table["build_programs"] = [*self.compilers, "pkg-config"] if self.compilers else []
        if self.cutoff:
            table["exclude_newer"] = plan_time(self.cutoff)
        if self.variables:
            table["build_env"] = dict(self.variables)
        return table


@dataclass(frozen=True)
class Clues:
    """What is known of how a file was built."""

    pythons: Sequence[str]  # the likeliest first
    uploaded: datetime | None
    generator: Generator | None = None
    uses_setuptools: bool = False
    compilers: tuple[str, ...] = ()  # that its source seems to need, whatever the file is
    is_compiled: bool = False
    switches: Mapping[str, str] = field(default_factory=dict)  # for a wheel of its kind

    def likeliest(self) -> Environment:
        constraints = []
        if self.generator:
            constraints.append(self.generator.pin)
            if self.generator.name == "wheel":
                constraints.append(_BEFORE_OWN_WHEELS)
        compilers = (self.compilers or ("gcc",)) if self.is_compiled else ()
        return Environment(
            self.pythons[0], self.uploaded, tuple(constraints), compilers, self.switches
        )

    def after_a_failure(self) -> Iterator[Environment]:
        """Environments in which a source may build that did not in the likeliest."""
        first = self.likeliest()
        yield from self.with_older_compiler(first)
        if self.uploaded and self.uploaded < _FIRST_TOOLS_FOR_OLDEST_PYTHON:
            yield replace(first, cutoff=_FIRST_TOOLS_FOR_OLDEST_PYTHON)
            yield replace(first, cutoff=_FIRST_TOOLS_FOR_OLDEST_PYTHON, constraints=())
        yield replace(first, constraints=(), variables={})
        if not self.is_compiled:
            yield replace(first, python=self._oldest_python)
            yield replace(first, compilers=self.compilers)
        # The index of the back end may have no dates.
        yield replace(first, constraints=(), cutoff=None)

    def with_older_compiler(self, failed: Environment) -> Iterator[Environment]:
        """The environment with a compiler that still takes older C, if the source needs one."""
        if self.compilers and failed.compilers:
            older = tuple(_LENIENT_COMPILERS.get(name, name) for name in failed.compilers)
            yield replace(failed, compilers=older)

    def after_a_difference(
        self, built_in: Environment, releases: Releases
    ) -> Iterator[Environment]:
        """Environments that may build something else than `built_in` did."""
        yield replace(built_in, variables={})
        if built_in.compilers:  # each try takes minutes
            return
        knows_setuptools = self.generator and self.generator.name == "setuptools"
        if self.uses_setuptools and self.uploaded and not knows_setuptools:
            # Many projects are built with the setuptools that came with their Python.
            for age in _STALE_BY:
                if bound := _bound_as_of(releases, "setuptools", self.uploaded - age):
                    constraints = (*built_in.constraints, bound)
                    yield replace(built_in, python=self._oldest_python, constraints=constraints)
        yield replace(built_in, constraints=())
        yield replace(built_in, python=self._oldest_python)

    @property
    def _oldest_python(self) -> str:
        return min(self.pythons, key=by_age)


def plan_time(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


def _bound_as_of(releases: Releases, name: str, day: datetime) -> str | None:
    for release in releases.of(name):
        came_out = first_upload(release)
        if came_out and came_out <= day and not release.version.is_prerelease:
            return f"{name}<={release.version}"
    return None
