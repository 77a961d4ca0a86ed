"""Run a notebook's code cells in order, in this process, and stop at the first exception.

usage: python samerun_notebook.py [--ipython] NOTEBOOK

samerun puts this file beside a notebook that it bisects. Magics and `!` lines need --ipython.
"""

from __future__ import annotations
import __future__

import ast
import asyncio
import importlib
import inspect
import json
import linecache
import os
import sys
import traceback
import types
from collections.abc import Callable
from typing import Any


class Session:
    """What lasts from one cell to the next: names, `__future__` imports and the event loop."""

    def __init__(self, with_ipython: bool) -> None:
        self.module = types.ModuleType("__main__")
        self.flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        self.loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)
        self.as_python: Callable[[str], str] = str
        sys.modules["__main__"] = self.module  # where pickle looks for the notebook's classes
        if with_ipython:
            shells = importlib.import_module("IPython.core.interactiveshell")
            settings = importlib.import_module("traitlets.config").Config()
            settings.HistoryManager.enabled = False
            shell = shells.InteractiveShell.instance(user_module=self.module, config=settings)
            shell.showtraceback = raise_again  # some magics would only print an exception
            shell.system = shell.system_raw
            self.as_python = shell.transform_cell
        else:
            vars(self.module)["display"] = display

    def compile_cell(self, source: str, name: str) -> list[types.CodeType]:
        """The cell's code, and then that of the last expression if Jupyter would show its value."""
        source = self.as_python(source)
        linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
        tree: Any = compile(source, name, "exec", self.flags | ast.PyCF_ONLY_AST, dont_inherit=True)
        parts = [(tree, "exec")]
        if tree.body and isinstance(tree.body[-1], ast.Expr) and not source.rstrip().endswith(";"):
            parts.append((ast.Expression(tree.body.pop().value), "eval"))
        codes = []
        for part, mode in parts:
            codes.append(compile(part, name, mode, self.flags, dont_inherit=True))
            self.flags |= codes[-1].co_flags & __future__.annotations.compiler_flag
        return codes

    def run(self, source: str, name: str) -> None:
        for code in self.compile_cell(source, name):
            value = eval(code, vars(self.module))
            if code.co_flags & inspect.CO_COROUTINE:
                value = self.loop.run_until_complete(value)
            if value is not None:
                display(value)


def display(*values: object, **options: object) -> None:
    for value in values:
        print(repr(value))


def raise_again(*arguments: object, **options: object) -> None:
    raise sys.exc_info()[1] or RuntimeError("IPython reported an error")


if __name__ == "__main__":
    runner = sys.modules[__name__]  # stays alive once the notebook has taken its name
    path = os.path.normpath(sys.argv[-1])
    with open(path, encoding="utf-8") as file:
        cells = json.load(file)["cells"]
    session = Session("--ipython" in sys.argv[:-1])
    sys.argv = [path]
    sys.excepthook = traceback.print_exception  # before 3.13, Python's own shows no cell's lines
    os.chdir(os.path.dirname(path) or ".")
    sys.path.insert(0, os.getcwd())
    for number, cell in enumerate(cells, 1):
        try:
            session.run("".join(cell["source"]), f"{path}, code cell {number}")
        except Exception:
            if "raises-exception" not in cell["metadata"].get("tags", ()):
                raise
            traceback.print_exc()
