"""Find the files of a `wheels` snapshot, which were built elsewhere."""

import posixpath
from collections.abc import Sequence
from pathlib import Path

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from samerun.errors import SamerunError
from samerun.sources.disk import files_on_disk


def find_wheels(root: Path, patterns: Sequence[str], origin: str) -> dict[str, str]:
    """The path from `root` of each matching wheel, by its file name. Errors call them `origin`."""
    found: dict[str, str] = {}
    for pattern in patterns:
        paths = [path for path in files_on_disk(root, pattern) if path.endswith(".whl")]
        if not paths:
            raise SamerunError(
                f"{origin}: {pattern} matches no .whl file in {root}.",
                "Build or download the wheels first. Paths start at the plan's folder, and do not "
                "lead through links.",
            )
        for path in paths:
            name = posixpath.basename(path)
            _require_wheel(root, path, origin)
            if found.setdefault(name, path) != path:
                raise SamerunError(
                    f"{origin} has two wheels of one name: {found[name]} and {path}.",
                    "Delete one, or change `wheels` so that it matches only one.",
                )
    return dict(sorted(found.items()))


def _require_wheel(root: Path, path: str, origin: str) -> None:
    if (root / path).is_symlink():
        raise SamerunError(f"{origin}: {path} is a link.", "Put the wheel itself there.")
    try:
        parse_wheel_filename(posixpath.basename(path))
    except InvalidWheelFilename:
        raise SamerunError(
            f"{origin}: {path} is not named like a wheel.",
            "Give it back the name that its build gave it, such as tiny-1.0-py3-none-any.whl.",
        ) from None
