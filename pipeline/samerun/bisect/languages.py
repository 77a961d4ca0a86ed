"""Tell whether the user's file is Python, a shell script or a notebook, and how to start it."""

import codecs
import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from packaging.requirements import Requirement

from samerun.bisect import notebooks
from samerun.bisect.syntax import WHAT_RUNS, check_syntax
from samerun.errors import BadFile

Language = Literal["python", "sh"]

PYTHON = ("python",)

_SHELLS = {"sh": "sh", "dash": "sh", "bash": "bash"}
_STARTS_PYTHON = re.compile(r"(python|pypy|ipython)[\d.]*t?|pytest|uv|pipx|pdm|hatch|poetry")


@dataclass(frozen=True)
class Runnable:
    """A script in the form in which a cell gets it, and a bundle publishes it.

    Attributes:
        language: As a Markdown code block names it.
        text: The code, for people to read.
        content: The file.
        interpreter: The words that come before the file's path in the command.
        helpers: More files that the command needs, by path.
        requirements: The packages that it needs, apart from its PEP 723 metadata.
    """

    language: Language
    text: str
    content: bytes
    interpreter: tuple[str, ...] = PYTHON
    helpers: dict[str, bytes] = field(default_factory=dict)
    requirements: list[Requirement] = field(default_factory=list)


def readable_code(file: Path, content: bytes) -> str:
    """The file's text, or a notebook's code, in which to look for PEP 723 metadata."""
    if _is_notebook(file, content):
        return "\n".join(cell.source for cell in notebooks.code_cells(file.name, content))
    return _text(content)


def runnable(file: Path, content: bytes, python: str) -> Runnable:
    """How to run `file`, whose bytes are given. Raises if it is nothing that bisect can run."""
    if _is_notebook(file, content):
        return _notebook(notebooks.read_notebook(file, content, python))
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise BadFile(file.name, " is UTF-16 text.", "Save it as UTF-8.")
    if b"\0" in content:
        raise BadFile(file.name, " is not text.", WHAT_RUNS)
    text, suffix = _text(content), file.suffix.lower()
    program, *options = _shebang(text) or ["bash" if suffix in (".sh", ".bash") else "python"]
    if program in _SHELLS:
        # A shell takes a byte order mark or a carriage return for part of a word.
        clean = content.removeprefix(codecs.BOM_UTF8)
        clean = clean.replace(b"\r\n" if b"\n" in clean else b"\r", b"\n")
        return Runnable("sh", text, clean, (_SHELLS[program], *options))
    if suffix != ".py" and not _STARTS_PYTHON.fullmatch(program):
        raise BadFile(file.name, f" is a script for {program[:40]}.", WHAT_RUNS)
    if _is_json(text):  # which Python would run, and which would pass
        raise BadFile(file.name, " is JSON, and no script.", WHAT_RUNS)
    check_syntax(file.name, content, python)
    return Runnable("python", text, content)


def _notebook(notebook: notebooks.Notebook) -> Runnable:
    interpreter = ["python", notebooks.RUNNER]
    requirements = list(notebook.requirements)
    if notebook.needs_ipython:
        interpreter.append("--ipython")
        requirements.append(Requirement("ipython"))
    helpers = {notebooks.RUNNER: notebooks.runner_code()}
    return Runnable(
        "python", notebook.text(), notebook.file(), (*interpreter,), helpers, requirements
    )


def _is_notebook(file: Path, content: bytes) -> bool:
    return file.suffix.lower() == ".ipynb" or notebooks.looks_like_notebook(_text(content))


def _text(content: bytes) -> str:
    return re.sub(r"\r\n?", "\n", content.decode("utf-8-sig", "replace"))


def _shebang(text: str) -> list[str]:
    """The program that a `#!` line names, without its folder or `env`, and then its options."""
    if not text.startswith("#!"):
        return []
    words = text[2:].partition("\n")[0].split()
    if words and Path(words[0]).name == "env":
        words.pop(0)
        while words and words[0].startswith("-"):
            words.pop(0)
    return [Path(words[0]).name, *words[1:]] if words else []


def _is_json(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict | list)
    except (ValueError, RecursionError):
        return False
