"""Explain an error of the file system, such as a full disk, and say what to do about it."""

import errno
import os
from pathlib import Path

from samerun import api
from samerun.errors import NO_ROOM, SamerunError


def explained(error: OSError) -> SamerunError:
    problem = (
        f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}."
    )
    if error.errno not in NO_ROOM:
        return SamerunError(problem, "Check the path and its permissions, and try again.")
    if error.errno == errno.EFBIG:
        return SamerunError(problem, "Raise `ulimit -f`, or use a disk that allows larger files.")
    cache, disk = api.cache_folder(), _mount_point(Path(error.filename or "."))
    what = "Your quota on the" if error.errno == errno.EDQUOT else "The"
    full = f"{what} disk that is mounted at {disk} is full. Free some space there."
    if _mount_point(cache).stat().st_dev != disk.stat().st_dev:
        return SamerunError(problem, f"{full} samerun's cache is on another disk.")
    return SamerunError(
        problem,
        f"{full} It has samerun's cache, {cache}: `samerun cache --prune` empties that, "
        "SAMERUN_CACHE_LIMIT keeps it smaller, and SAMERUN_CACHE moves it.",
    )


def _mount_point(path: Path) -> Path:
    path = path.resolve()
    return next(each for each in (path, *path.parents) if os.path.ismount(each))
