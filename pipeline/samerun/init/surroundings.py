"""Notice what a project's tests may take from around it: files above its folder, and servers."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from samerun.advice.servers import POSTGRESQL_STEP
from samerun.errors import SamerunError
from samerun.init.declared import Declared
from samerun.init.needs import Needs
from samerun.init.python_source import read_code

_ENV_FILE_ABOVE = re.compile(r"""["']((?:\.\./)+\.env[\w.-]*)["']""")
_SETTINGS_CODE = re.compile(r"(.*/)?(config|settings|conftest)(/[^/]*)?\.py")
_POSTGRESQL_DRIVER = re.compile(r"(psycopg2?|asyncpg|pg8000)(-binary)?")
_MOST_SETTINGS_FILES = 50


def folders_above(folder: Path) -> list[str]:
    """The paths from `folder` to those above it in its Git repository, the nearest first."""
    real, found = folder.resolve(), []
    for above in (real, *real.parents):
        if above != real:
            found.append(Path(os.path.relpath(above, real)).as_posix())
        if (above / ".git").exists():
            return found
    return []


def env_file_notes(folder: Path, files: Sequence[str]) -> list[str]:
    """Name the `.env` files above `folder` that its settings read, since no cell has those."""
    notes = []
    for file in [*filter(_SETTINGS_CODE.fullmatch, files)][:_MOST_SETTINGS_FILES]:
        with suppress(SamerunError):  # it may not be code that Python can read
            for name in _ENV_FILE_ABOVE.findall(read_code(folder / file)):
                if os.path.isfile(folder / name):
                    notes.append(
                        f"Left out: {name}, which {file} reads, since it lies above the plan's "
                        "folder. Give test values for its variables in the check's `env`."
                    )
    return notes


def server_notes(declared: Declared) -> list[str]:
    """Say how to start a database server, if the project itself depends on a driver for one."""
    drivers = sorted(filter(_POSTGRESQL_DRIVER.fullmatch, Needs(declared).names()))
    if not drivers:
        return []
    return [f"The project requires {drivers[0]}. If its tests need PostgreSQL, {POSTGRESQL_STEP}"]
