"""A task runner's environment, in the one form that tox's, Hatch's and nox's are all read into.

Paths in it are those of a cell, where the project lies in /src.
"""

import posixpath
import re
import shlex
from dataclasses import dataclass, field
from typing import Literal

UNKNOWN = "\0"  # stands for text whose value only the runner would know
SITE_PACKAGES = f"{UNKNOWN}site-packages"
MAX_ENVIRONMENTS = 2000

Must = Literal["pass", "fail", "run"]  # how a command must end. "run" accepts any exit status

FOR_TESTS = re.compile(r"(unit[-_]?)?(tests?|testing)|pytest", re.IGNORECASE)

_CPYTHON = re.compile(r"(?:(?:c?python|py)-?([23])\.?|([23])\.|(3)(?=\d\d?t?$))(\d+)(?:\.\d+)?(t?)")
_ANY_PYTHON = re.compile(r"(py|c?python)?3?")
_OTHER_PYTHON = re.compile(r"(pypy|jython|graalpy|ironpython|rustpython).*|py(thon)?2")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_QUOTED = re.compile(r"'[^']*'|\"[^\"$`]*\"")


@dataclass(frozen=True)
class Command:
    """A program with its arguments, and how the runner starts it."""

    words: list[str]
    variables: dict[str, str] = field(default_factory=dict)
    folder: str = ""
    must: Must = "pass"


@dataclass
class Environment:
    """What a runner installs into one virtualenv, and the commands that it runs there."""

    name: str  # as the runner calls it
    family: str = ""  # the name without its Python. Empty for the plain tests
    python: str | None = ""  # such as "3.12". Empty for any, None for one that is not CPython 3
    # Lines of a requirements file, where "." is the project. There are three more options:
    # `--group NAME`, `--resolution NAME`, and `--locked` to follow the project's lock.
    installs: list[str] = field(default_factory=list)
    commands: list[Command] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)  # its settings that no plan has, in words
    obstacle: str = ""  # why no plan can have it, as in "is allowed to fail"
    not_for_tests: str = ""  # why at most its linters count, as in "is not in the `env_list`"


@dataclass
class Runner:
    """The environments of one task runner."""

    tool: str  # such as "tox"
    file: str  # that has its settings
    environments: list[Environment]
    left_out: list[str] = field(default_factory=list)  # settings of no one environment, in words


def names_python(text: str) -> bool:
    """Whether `text` is the name of an interpreter, such as "py312" or "pypy3"."""
    return any(pattern.fullmatch(text) for pattern in (_CPYTHON, _ANY_PYTHON, _OTHER_PYTHON))


def python_named(text: str) -> str | None:
    """The `Environment.python` for an interpreter's name or path, such as "python3.12"."""
    text = posixpath.basename(text.strip().lower())
    if found := _CPYTHON.fullmatch(text):
        return None if "2" in found.group(1, 2) else f"3.{found[4]}{found[5]}"
    return None if _OTHER_PYTHON.fullmatch(text) else ""


def shell_commands(line: str, variables: dict[str, str]) -> list[Command]:
    """The commands of a line for a shell. One that needs more than `&&` stays a shell's command."""
    whole = [Command(["sh", "-c", line], variables)]
    if re.search(r"[|&;<>()$`*\n]", _QUOTED.sub("", line).replace(" && ", " ")):
        return whole
    try:
        parts = [shlex.split(part, comments=True) for part in line.split(" && ")]
    except ValueError:
        return whole
    commands, folder = [], ""
    for words in parts:
        own = dict(variables)
        while words and (assignment := _ASSIGNMENT.fullmatch(words[0])):
            own[assignment[1]] = assignment[2]
            del words[0]
        if len(words) == 2 and words[0] == "cd":
            folder = posixpath.join(folder, words[1])
        elif words:
            commands.append(Command(words, own, folder))
    return commands
