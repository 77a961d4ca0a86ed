"""Find pytest's settings that lie beside a check's inputs, and that its cells do not get."""

import posixpath
import re
from collections.abc import Collection
from pathlib import Path

from samerun.core.plan.model import Check

_CONFTEST = "conftest.py"
# The files that pytest reads, each with what it must hold to count.
_SETTINGS = {
    **dict.fromkeys([_CONFTEST, "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml"], b""),
    "pyproject.toml": rb"\[\s*tool\.pytest\b",
    "setup.cfg": rb"\[tool:pytest\]",
    "tox.ini": rb"\[pytest\]",
}


def settings_left_out(
    folder: Path, check: Check, inputs: Collection[str], snapshot: Collection[str]
) -> list[str]:
    """The settings files in `folder` that pytest would read for `inputs`, and the cell lacks.

    `snapshot` holds the paths of the files that the cell gets from its snapshot. Like pytest, this
    looks upward from the tests as far as the first folder with a file of settings.
    """
    if check.command and not re.search(r"\bpytest\b", " ".join(check.command)):
        return []
    ahead = {posixpath.dirname(path) for path in inputs if path.endswith(".py")}
    read: set[str] = set()
    while ahead:
        below = ahead.pop()
        found = {
            name: path
            for name, section in _SETTINGS.items()
            if (file := folder / (path := posixpath.join(below, name))).is_file()
            and re.search(section, file.read_bytes())
        }
        read.update(found.values())
        if below and found.keys() <= {_CONFTEST}:
            ahead.add(posixpath.dirname(below))
    return sorted(path for path in read if path not in inputs and path not in snapshot)
