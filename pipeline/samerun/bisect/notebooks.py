"""Take the code cells out of a Jupyter notebook, and the packages that they install."""

import json
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from packaging.requirements import Requirement

from samerun.bisect.requirement_files import read_requirements
from samerun.bisect.syntax import check_syntax, syntax_error
from samerun.errors import BadFile, SamerunError
from samerun.project.requirement_files import is_location

RUNNER = "samerun_notebook.py"  # what run_notebook.py is called among a check's inputs

_MAY_FAIL, _SKIPPED = "raises-exception", "skip-execution"  # the cell tags that nbclient obeys
_PIP_INSTALL = re.compile(r"\s*(?:[%!]\s*(?:\S+ +-m +)?)?(?:uv +)?pip3? +(?:-q+ +)?install +(.*)")
_OTHER_INSTALL = re.compile(r"\s*[%!].*\b(pip3?|conda|mamba|micromamba|apt|apt-get)\b.* install\b")
_REDIRECTION = re.compile(r"\s(?:[\d&]?>+\s*[/&]|\||#).*")
_HARMLESS_OPTION = re.compile(
    r"-[qUv]+|--(quiet|upgrade|user|system|force-reinstall|no-cache-dir|no-warn-[\w-]+)"
)
# These only set up Jupyter's display and editing.
_FOR_JUPYTER = re.compile(
    r"\s*%(matplotlib|(re)?load_ext +autoreload|autoreload|config +InlineBackend)\b"
)
_OTHER_LANGUAGE = re.compile(r"\s*%%(?!time|capture)")
_IPYTHON_LINE = re.compile(r"^\s*[%!?]|^[^#\n]*=\s*[%!]|^\s*[\w.]+\?\??\s*$", re.MULTILINE)
_IPYTHON_NAME = re.compile(r"\bget_ipython\(|^\s*(from|import) IPython\b", re.MULTILINE)


class CodeCell(NamedTuple):
    """One cell of a notebook that holds code."""

    source: str
    may_fail: bool


@dataclass(frozen=True)
class Notebook:
    """A notebook's code, without the outputs, text and metadata that were stored with it."""

    cells: list[CodeCell]
    requirements: list[Requirement]  # from its `pip install` lines
    needs_ipython: bool

    def text(self) -> str:
        """The code for people to read, with a comment before each cell."""
        parts = []
        for number, cell in enumerate(self.cells, 1):
            parts.append(f"# %% code cell {number}\n{cell.source.rstrip()}\n")
        return "\n".join(parts)

    def file(self) -> bytes:
        """A notebook of only this code."""
        cells = []
        for cell in self.cells:
            cells.append(
                {
                    "cell_type": "code",
                    "execution_count": None,
                    "metadata": {"tags": [_MAY_FAIL]} if cell.may_fail else {},
                    "outputs": [],
                    "source": cell.source.splitlines(keepends=True),
                }
            )
        document = {"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4}
        return json.dumps(document, indent=1, ensure_ascii=False).encode() + b"\n"


def runner_code() -> bytes:
    """The program that runs a notebook. It is read as text, so CRLF in a checkout is harmless."""
    return Path(__file__).with_name("run_notebook.py").read_text("utf-8").encode()


def looks_like_notebook(text: str) -> bool:
    """Whether this is a notebook under another name, such as one attached to an issue as .txt."""
    return text.lstrip().startswith("{") and bool(re.search(r'"nbformat"\s*:', text))


def read_notebook(file: Path, content: bytes, python: str) -> Notebook:
    """Read the notebook `file`, whose bytes are given, to run it with that Python."""
    cells, requirements, needs_ipython = [], [], False
    for number, cell in enumerate(code_cells(file.name, content), 1):
        where, source = f"{file.name}, code cell {number}", cell.source
        if syntax_error(source) and not _OTHER_LANGUAGE.match(source):
            source, installed = _without_setup(source, where, file.parent)
            requirements += installed
        if syntax_error(source) and _IPYTHON_LINE.search(source):
            needs_ipython = True
        elif not cell.may_fail:
            check_syntax(where, source, python)
        needs_ipython |= bool(_IPYTHON_NAME.search(source))
        cells.append(cell._replace(source=source))
    if not any(cell.source.strip() for cell in cells):
        raise BadFile(file.name, " has no code.", "Add a code cell that fails when the bug shows.")
    return Notebook(cells, requirements, needs_ipython)


def code_cells(name: str, content: bytes) -> list[CodeCell]:
    cells = []
    try:
        document = json.loads(content)
        _require_python(name, document.get("metadata", {}))
        for cell in document["cells"]:
            if cell["cell_type"] == "code":
                tags = cell.get("metadata", {}).get("tags", ())
                source = "" if _SKIPPED in tags else "".join(cell["source"])
                source.encode()  # JSON can spell half a character
                cells.append(CodeCell(source.replace("\r\n", "\n"), _MAY_FAIL in tags))
    except json.JSONDecodeError as error:
        raise _no_notebook(name, f"line {error.lineno} is not valid JSON") from None
    except UnicodeError:
        raise _no_notebook(name, "it is not UTF-8 text") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise _no_notebook(name, "it has no cells in the notebook format 4") from None
    return cells


def _no_notebook(name: str, cause: str) -> SamerunError:
    return BadFile(
        name, f" cannot be read as a notebook: {cause}.", "Open it in Jupyter, and save it again."
    )


def _require_python(name: str, metadata: dict[str, Any]) -> None:
    language = metadata.get("kernelspec", {}).get("language")
    language = language or metadata.get("language_info", {}).get("name") or "python"
    if "python" not in language.lower():
        raise BadFile(name, f" is a notebook in {language[:40]}.", "Name one in Python.")


def _without_setup(source: str, where: str, folder: Path) -> tuple[str, list[Requirement]]:
    """The cell with its installs and display settings as comments, and what it would install."""
    lines, requirements = [], []
    joined = re.sub(r"(?m)^\s*[%!].*(\\\n.*)+", lambda found: found[0].replace("\\\n", " "), source)
    for number, line in enumerate(joined.split("\n"), 1):
        place = f"{where}, line {number}"
        if install := _PIP_INSTALL.fullmatch(line):
            requirements += _installed_by(install[1], place, folder)
        elif _OTHER_INSTALL.match(line):
            raise _cannot_install(place)
        elif not _FOR_JUPYTER.match(line):
            lines.append(line)
            continue
        indent = line.removesuffix(line.lstrip())
        lines.append(f"{indent}pass  # {line.strip()}" if indent else f"# {line}")
    return "\n".join(lines), requirements


def _installed_by(arguments: str, place: str, folder: Path) -> list[Requirement]:
    """The requirements in the arguments of `pip install`."""
    requirements = []
    try:
        words = iter(shlex.split(_REDIRECTION.sub("", arguments)))
        for word in words:
            if word in ("-r", "--requirement"):
                requirements += read_requirements(folder / next(words))
            elif not _HARMLESS_OPTION.fullmatch(word):
                requirements.append(Requirement(word))
                if requirements[-1].url or is_location(word):
                    raise _cannot_install(place)
    except (ValueError, StopIteration):
        raise _cannot_install(place) from None
    return requirements


def _cannot_install(place: str) -> SamerunError:
    """The line may hold a password, so it is not quoted."""
    return SamerunError(
        f"{place} installs something in a way that samerun cannot follow, and the notebook runs "
        "with no network.",
        "Write it like `%pip install numpy 'pandas<3'`, or take it out and use --with.",
    )
