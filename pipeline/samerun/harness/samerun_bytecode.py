"""Lets pytest's process use kept bytecode, at the moment when it would compile the same source.

No `__pycache__` is filled beforehand: Python and pytest write theirs as in any other cell. A piece
is used only if the source's path and bytes are those that it was made from. PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import ast
import builtins
import json
import marshal
import os
import sys
from importlib._bootstrap_external import SourceLoader
from types import BuiltinFunctionType, FunctionType
from typing import Any

import pytest
from _pytest.assertion import rewrite

KEPT = "/run/samerun/bytecode"  # its first line lists the pieces that follow, by name and size
COMPILED = "/run/compiled.txt"  # each line gives the size and name of a source compiled here
IMPORTLIB = "<frozen importlib._bootstrap_external>"
USUAL_DIGITS = 4300


class Pieces:
    """The kept pieces. Each is named by how it was compiled and by its path: `plain/src/a.py`."""

    def __init__(self) -> None:
        # Tests may replace these functions, as fake file systems do.
        self.open, self.read, self.write, self.close = os.open, os.pread, os.write, os.close
        self.load = marshal.loads
        self.places: dict[str, tuple[int, int]] = {}
        with open(KEPT, "rb") as file:
            offset = len(listing := file.readline())
        for name, size in json.loads(listing).items():
            self.places[name] = size, offset
            offset += size

    def find(self, name: str, source: bytes) -> tuple[Any, Any] | None:
        """pytest's hash of the source, and the code. None if the source must be compiled."""
        if not is_compiler_unchanged():
            return None
        try:
            if name not in self.places:
                descriptor = self.open(COMPILED, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
                self.write(descriptor, f"{len(source)} {name}\n".encode())
                self.close(descriptor)
                return None
            descriptor = self.open(KEPT, os.O_RDONLY)
            piece = self.read(descriptor, *self.places[name])
            self.close(descriptor)
            made_from, source_hash, code = self.load(piece)
        except Exception:  # an empty piece stands for a source whose bytecode cannot be kept
            return None
        return (source_hash, code) if made_from == source else None


def is_compiler_unchanged() -> bool:
    """Whether `compile` is Python's own, with its usual limit for the digits of a number."""
    digits = getattr(sys, "get_int_max_str_digits", lambda: USUAL_DIGITS)()
    return type(builtins.compile) is BuiltinFunctionType and digits == USUAL_DIGITS


def is_from(file: str, function: object) -> bool:
    return type(function) is FunctionType and function.__code__.co_filename == file


def is_rewriter_unchanged() -> bool:
    """Whether pytest rewrites assertions with its own code. Some plugins put in theirs."""
    rewriter = rewrite.AssertionRewriter
    methods = [getattr(rewriter, name) for name in vars(rewriter) if not name.startswith("__")]
    return is_from(ast.__file__, ast.parse) and all(
        is_from(rewrite.__file__, each)
        for each in (rewrite.rewrite_asserts, rewriter.__init__, *methods)
    )


def serve_imports(pieces: Pieces) -> None:
    usual = SourceLoader.source_to_code

    def source_to_code(self: Any, data: Any, path: Any, *more: Any, **options: Any) -> Any:
        is_usual = type(data) is bytes and type(path) is str and not options
        if is_usual and (found := pieces.find(f"plain{path}", data)):
            return found[1]
        return usual(self, data, path, *more, **options)

    # Python drops importlib's frames from a traceback only if no other frame is among them.
    source_to_code.__code__ = source_to_code.__code__.replace(co_filename=IMPORTLIB)
    if is_from(IMPORTLIB, usual):
        SourceLoader.source_to_code = source_to_code  # type: ignore[method-assign]


def serve_rewriting(pieces: Pieces) -> None:
    usual = getattr(rewrite, "_rewrite_test", None)

    def rewrite_test(path: Any, config: Any) -> Any:
        __tracebackhide__ = True
        # This setting is all that pytest's rewriting asks for. `precompile.py` makes sure of that.
        way = "passes" if config and config.getini("enable_assertion_pass_hook") else "asserts"
        if is_rewriter_unchanged() and (found := pieces.find(f"{way}{path}", path.read_bytes())):
            return found[0] or os.stat(path), found[1]  # before 9.2, pytest goes by `stat`
        return usual(path, config)  # type: ignore[misc]

    # Only the image's own pytest made the pieces. A snapshot may bring another.
    is_images = os.path.realpath(rewrite.__file__).startswith("/usr/")
    is_from_7_on = hasattr(pytest, "version_tuple")
    if is_images and is_from_7_on and is_from(rewrite.__file__, usual):
        rewrite._rewrite_test = rewrite_test  # type: ignore[assignment]


def start() -> None:
    """Use the kept bytecode from now on, if the host has sent any."""
    if os.path.exists(KEPT) and not sys.flags.optimize:
        pieces = Pieces()
        serve_imports(pieces)
        serve_rewriting(pieces)
