"""Refuse code that is not Python before any container starts. It is parsed, and never run."""

import ast
import sys
import warnings

from samerun.errors import SamerunError

WHAT_RUNS = "bisect runs a Python script, a pytest file, a notebook, or a script for sh or bash."


def syntax_error(code: str | bytes) -> SyntaxError | None:
    """Why samerun's own Python cannot parse the code, if it cannot."""
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(code)
    except SyntaxError as error:
        return error
    except ValueError as error:  # a null byte, before Python 3.11.4
        return SyntaxError(str(error))
    except (RecursionError, MemoryError):
        pass  # the cell's Python may have more room
    return None


def check_syntax(where: str, code: str | bytes, python: str) -> None:
    """Raise if that Python cannot read the code. One that is newer than ours is left to try."""
    minor = int(python.split(".")[1].removesuffix("t"))
    error = syntax_error(code)
    if error and minor <= sys.version_info.minor:
        line = f", line {error.lineno}," if error.lineno else ""
        raise SamerunError(
            f"{where}{line} is not valid Python {python}: {error.msg}.",
            f"Correct it, or give --python if it needs a newer one. {WHAT_RUNS}",
        )
