"""Choose a release of an sdist's back end from the `Generator` of a wheel.

The wheel is the suspect. So its word only ever bounds a package that the build has anyway.
"""

import re
from datetime import datetime
from typing import NamedTuple

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from samerun.audit.published import first_upload
from samerun.lock.provider import parse_requirements
from samerun.lock.releases import Releases
from samerun.sources.build_system import BuildSystem

# By the name in a `Generator`: the package whose version follows, and its back end's top module.
_BACK_ENDS = {
    "bdist_wheel": ("wheel", "setuptools"),
    "flit": ("flit-core", "flit_core"),
    "hatchling": ("hatchling", "hatchling"),
    "maturin": ("maturin", "maturin"),
    "pdm-backend": ("pdm-backend", "pdm"),
    "pdm-pep517": ("pdm-pep517", "pdm"),
    "poetry": ("poetry-core", "poetry"),
    "poetry-core": ("poetry-core", "poetry"),
    "scikit-build-core": ("scikit-build-core", "scikit_build_core"),
    "setuptools": ("setuptools", "setuptools"),
    "uv": ("uv-build", "uv_build"),
}
# The back ends from before flit-core and poetry-core were split off.
_WHOLE_TOOLS = {"flit.buildapi": "flit", "poetry.masonry.api": "poetry"}
_NAME_AND_VERSION = re.compile(r"([\w.-]{1,50}) \(?(\d[\w.+!-]{0,49})\)?", re.ASCII)


class Generator(NamedTuple):
    """The release of a back end that a wheel says it was built with."""

    name: str
    version: Version
    module: str

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    @property
    def pin(self) -> str:
        return f"{self.name}=={self.version}"


def parse_generator(text: str, backend: str) -> Generator | None:
    """The release that a `Generator` names, in a wheel whose sdist declares `backend`."""
    found = _NAME_AND_VERSION.fullmatch(text.strip())
    if not found or found[1] not in _BACK_ENDS:
        return None
    package, module = _BACK_ENDS[found[1]]
    if found[1] == _WHOLE_TOOLS.get(backend):
        package = found[1]
    try:
        return Generator(package, Version(found[2]), module)
    except InvalidVersion:
        return None


def objection(
    generator: Generator, system: BuildSystem, releases: Releases, uploaded: datetime | None
) -> str | None:
    """Say why an sdist with this build system may not be built with that release."""
    declared = re.split("[.:]", system.backend)[0]
    # Any other back end may be a wrapper of the one that the wheel names.
    if declared != generator.module and declared in {module for _, module in _BACK_ENDS.values()}:
        return f"the sdist's back end is {system.backend}"
    for requirement in parse_requirements("The sdist", system.requires):
        is_about_it = canonicalize_name(requirement.name) == generator.name
        is_allowed = requirement.specifier.contains(generator.version, prereleases=True)
        if is_about_it and not is_allowed and not requirement.marker:
            return f"the sdist requires {requirement}"
    for release in releases.of(generator.name):
        if release.version == generator.version:
            day = first_upload(release)
            return "that came out after the wheel" if day and uploaded and day > uploaded else None
    return "no index has that"
