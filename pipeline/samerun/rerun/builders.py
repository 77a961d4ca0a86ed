"""Check that a snapshot with `build_only` is built by what its source asks for, and nothing more.

A signer chooses the lock. One more package in a build image could put into the rebuilt file the
very code that the source lacks.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from samerun.build.distributions import Kind, SourceBuild
from samerun.build.images import ImageBuilder
from samerun.build.snapshot_builds import SnapshotBuilds
from samerun.core.formats.cells import variants_of
from samerun.core.formats.locks import ImageSpec, Package
from samerun.core.plan.requirements import valid_requirements
from samerun.core.text import printable, short_list
from samerun.core.trust.verify import Verified
from samerun.errors import Refused
from samerun.fetch.archives import Archives
from samerun.image.target import Target
from samerun.image.wheels import wheel_metadata
from samerun.sources.archives import unpack_archive
from samerun.sources.build_system import BuildSystem, build_system


def check_builders(
    bundle: Verified, snapshots: SnapshotBuilds, images: ImageBuilder, archives: Archives
) -> None:
    """Raise Refused if such a snapshot's build image has a Python package that nothing asks for."""
    finder = _UnaskedFinder(images, archives)
    for variant in variants_of(bundle.cells):
        kind = bundle.experiment.plan.origin(variant.snapshot).build_only
        build = snapshots.source_build(variant) if kind else None
        if kind and build and (unasked := list(finder.in_build(build, kind))):
            files = short_list(package.file for package in unasked)
            raise Refused(
                printable(
                    f"{bundle.label}: {build.name} is built with {files}, which neither its source "
                    "nor its back end asks for."
                ),
                "Do not rely on this bundle, and tell its signer.",
            )


@dataclass(frozen=True)
class _UnaskedFinder:
    """A finder of the packages that a build image has without a reason."""

    images: ImageBuilder
    archives: Archives

    def in_build(self, build: SourceBuild, kind: Kind) -> Iterator[Package]:
        """Yield those of the build's image, and of the images that build its packages."""
        spec = build.builder.spec
        packages = spec.python_packages()
        lines = (build_system(build.name, build.project_tree) or BuildSystem()).requires
        if doubtful := self._unreached(spec, packages, lines):
            # The back end is asked without them, or they could answer in its place.
            smaller = replace(build, builder=self.images.build(_without(spec, doubtful)))
            yield from self._unreached(
                spec, packages, [*lines, *smaller.further_requirements(kind)]
            )
        yield from self._unreached(spec, spec.auditwheel or [], ["auditwheel"])
        for dependency in spec.sdists:
            yield from self.in_build(self.images.dependency(dependency), "wheel")

    def _unreached(
        self, spec: ImageSpec, packages: Sequence[Package], lines: Sequence[str]
    ) -> list[Package]:
        """Those of the packages that installing `lines` does not bring."""
        from samerun.lock.ported_wheels import reached  # noqa: PLC0415 (the resolver is slow to import)

        def requires(name: str) -> list[Requirement]:
            found = []
            for package in packages:
                if canonicalize_name(package.name) == name:
                    found += self._requirements(spec, package)
            return found

        target = Target.of(spec.python, spec.platform, spec.conda)
        names = reached(valid_requirements(lines), requires, target)
        return [package for package in packages if canonicalize_name(package.name) not in names]

    def _requirements(self, spec: ImageSpec, package: Package) -> list[Requirement]:
        if package.is_wheel:
            name, files = package.file, self.archives.tree(package)
        else:
            dependency = next(found for found in spec.sdists if found.sdist == package)
            name, wheel = self.images.dependency(dependency).build("wheel")
            files = unpack_archive(name, wheel, self.archives.cache.scratch)
        return valid_requirements(wheel_metadata(name, files).get_all("Requires-Dist", []))


def _without(spec: ImageSpec, packages: Sequence[Package]) -> ImageSpec:
    names = {package.name for package in packages}
    rest = {
        "wheels": [wheel for wheel in spec.wheels if wheel not in packages],
        "sdists": [dependency for dependency in spec.sdists if dependency.sdist not in packages],
        "order": spec.order and [name for name in spec.order if name not in names],
    }
    return spec.model_copy(update=rest)
