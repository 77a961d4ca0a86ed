"""Find a compiler's errors in a build's log, and say what to do about old C code."""

import re
from collections.abc import Sequence

from samerun.advice.programs import plan_line

# GCC 14 made errors of these warnings. Under the build's own -Werror, the name starts with that.
_ONCE_A_WARNING = re.compile(
    r"\[-W(implicit-int|implicit-function-declaration|int-conversion|incompatible-pointer-types"
    r"|return-mismatch|declaration-missing-parameter-type)\]"
)
_GCC = re.compile(r"gcc(?![\w-])")
# An error of GCC's, Clang's or rustc's, with the indented lines and the notes that explain it.
_ERROR = re.compile(
    r"^(?:\S+:\d+: (?:fatal )?error: .*|error(?:\[E\d+\])?: .*(?=\n +--> ))"
    r"(?:\n(?: .*|\d+ +\|.*|\S+:\d+: note: .*))*",
    re.MULTILINE,
)
_MOST_ERRORS, _MOST_CHARACTERS = 5, 3000


def compiler_errors(log: str) -> str:
    """The first errors of a compiler in `log`, without the warnings and commands around them."""
    errors = list(dict.fromkeys(_ERROR.findall(log)))
    return "\n".join(errors[:_MOST_ERRORS])[:_MOST_CHARACTERS]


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
