"""Read which release of which project a pin or a file name stands for."""

import re

from packaging.requirements import Requirement
from packaging.utils import (
    NormalizedName,
    canonicalize_name,
    parse_sdist_filename,
    parse_wheel_filename,
)
from packaging.version import Version

Release = tuple[NormalizedName, Version]


def parse_sdist_name(file: str) -> Release:
    """An sdist's project and version. Like pip, this also takes the older kinds of archive."""
    return parse_sdist_filename(re.sub(r"\.(tar\.bz2|tar\.xz|tgz)$", ".tar.gz", file))


def release_of_file(file: str) -> Release | None:
    """The project and version of a wheel or an sdist. None if the name is that of neither."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._+!-]{0,199}", file):  # or no lock could hold it
        return None
    try:
        return parse_wheel_filename(file)[:2] if file.endswith(".whl") else parse_sdist_name(file)
    except ValueError:
        return None


def pinned_release(pin: str) -> Release:
    """The project and version in `NAME==VERSION`. Raises ValueError for any other bounds."""
    requirement = Requirement(pin)
    bounds = list(requirement.specifier)
    if len(bounds) != 1 or bounds[0].operator != "==" or bounds[0].version.endswith("*"):
        raise ValueError(f'{pin!r} must name one release, like "{requirement.name}==1.2.3"')
    return canonicalize_name(requirement.name), Version(bounds[0].version)
