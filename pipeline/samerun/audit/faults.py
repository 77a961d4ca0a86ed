"""Tell the faults of a package, which make its result unknown, from those of this machine."""

import re
from pathlib import Path

from samerun.audit.comparison.archives import PastLimits
from samerun.core.text import gist
from samerun.errors import SamerunError
from samerun.fetch.client import ListedButAbsent, MirrorFailed
from samerun.runtime.protocol import RuntimeUnavailable

# Parsers raise the last two for a stranger's names and settings, such as a number of 5,000 digits.
FAULTS = (SamerunError, PastLimits, ValueError, RecursionError)
_LONGEST_REASON = 400
_COMPILER_ERROR = re.compile(r":\d+: (fatal )?error: .*")


def blame_package(error: Exception, scratch: Path) -> str:
    """One of `FAULTS` as a reason on one line. It is raised again if it is this machine's."""
    is_of_mirror = isinstance(error, MirrorFailed) and not isinstance(error, ListedButAbsent)
    if is_of_mirror or isinstance(error, RuntimeUnavailable):
        raise error
    if isinstance(error, SamerunError):
        text = error.problem.replace(str(scratch), "")
    elif isinstance(error, PastLimits):
        text = f"an archive was refused: {error}"
    else:
        text = f"its names or settings cannot be read: {error}"
    if found := _COMPILER_ERROR.search(text):  # the log's last line only has an exit status
        text = text[: found.end()]
    return gist(text, _LONGEST_REASON)
