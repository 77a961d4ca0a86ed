"""List the environments in which a published file was most likely built."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from samerun.audit.generators import Generator
from samerun.audit.published import first_upload
from samerun.lock.releases import Releases
from samerun.project.derived_plans import Table

_BEFORE_OWN_WHEELS = "setuptools<70.1"  # later ones do not ask the package `wheel`
_STALE_BY = (timedelta(days=365), timedelta(days=3 * 365))


@dataclass(frozen=True)
class Environment:
    """What a build has, beyond the requirements that its source declares."""

    python: str
    cutoff: datetime | None
    constraints: tuple[str, ...] = ()
    compiles: bool = False  # it has the compilers that its source seems to need

    def table(self, audited: str) -> Table:
        """Its keys for a snapshot. `audited` is the release's pin."""
        # A back end may depend on the very release under audit, which must not judge itself.
        constraints = [*self.constraints, audited.replace("==", "!=")]
        table: Table = {"python": self.python, "build_constraints": constraints}
        if self.cutoff:
            table["exclude_newer"] = plan_time(self.cutoff)
        if not self.compiles:
            table["build_programs"] = []
        return table


@dataclass(frozen=True)
class Clues:
    """What is known of how a file was built."""

    pythons: Sequence[str]  # the likeliest first
    uploaded: datetime | None
    generator: Generator | None = None
    uses_setuptools: bool = False
    needs_compilers: bool = False  # its source seems to, whatever the file is
    is_compiled: bool = False

    def likeliest(self) -> Environment:
        constraints = []
        if self.generator:
            constraints.append(self.generator.pin)
            if self.generator.name == "wheel":
                constraints.append(_BEFORE_OWN_WHEELS)
        return Environment(self.pythons[0], self.uploaded, tuple(constraints), self.is_compiled)

    def after_a_failure(self) -> Iterator[Environment]:
        """Environments in which a source may build that did not in the likeliest."""
        first = self.likeliest()
        yield replace(first, constraints=())
        if not self.is_compiled:
            yield replace(first, python=min(self.pythons, key=_minor))
        yield replace(first, compiles=first.compiles or self.needs_compilers)
        # An old setuptools does not run on a new Python, and not every index has dates.
        yield replace(first, constraints=(), cutoff=None)

    def after_a_difference(
        self, built_in: Environment, releases: Releases
    ) -> Iterator[Environment]:
        """Environments that may build something else than `built_in` did."""
        if self.is_compiled:  # each try takes minutes
            return
        oldest = min(self.pythons, key=_minor)
        knows_setuptools = self.generator and self.generator.name == "setuptools"
        if self.uses_setuptools and self.uploaded and not knows_setuptools:
            # Many projects are built with the setuptools that came with their Python.
            for age in _STALE_BY:
                if pin := _pin_as_of(releases, "setuptools", self.uploaded - age):
                    constraints = (*built_in.constraints, pin)
                    yield replace(built_in, python=oldest, constraints=constraints)
        yield replace(built_in, constraints=())
        yield replace(built_in, python=oldest)


def plan_time(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


def _minor(python: str) -> int:
    return int(python.split(".")[1].removesuffix("t"))


def _pin_as_of(releases: Releases, name: str, day: datetime) -> str | None:
    for release in releases.of(name):
        came_out = first_upload(release)
        if came_out and came_out <= day and not release.version.is_prerelease:
            return f"{name}<={release.version}"
    return None
