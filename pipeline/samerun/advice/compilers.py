"""Say what to do about old C code that a new compiler refuses."""

import re
from collections.abc import Sequence

from samerun.advice.programs import plan_line

# GCC 14 made errors of these warnings. Under the build's own -Werror, the name starts with that.
_ONCE_A_WARNING = re.compile(
    r"\[-W(implicit-int|implicit-function-declaration|int-conversion|incompatible-pointer-types"
    r"|return-mismatch|declaration-missing-parameter-type)\]"
)
_GCC = re.compile(r"gcc(?![\w-])")


def older_compiler(log: str, programs: Sequence[str]) -> str | None:
    """The plan's new `programs` line, if `log` has errors that GCC 13 gives as warnings."""
    if not any(": error: " in line and _ONCE_A_WARNING.search(line) for line in log.splitlines()):
        return None
    others = [program for program in programs if not _GCC.match(program)]
    return (
        "older compilers gave these errors as warnings. Choose a newer release of the package, or "
        "put this at the top of the plan, and run `samerun lock`: "
        + plan_line("programs", [*others, "gcc<14"])
    )
