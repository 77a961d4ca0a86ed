"""Sort the commands of a tox environment: those that test, prepare, install, or do other things."""

import posixpath
import re
from dataclasses import dataclass, field
from pathlib import Path

from samerun.advice.programs import packages_of
from samerun.core.text import short_list
from samerun.init.draft import DraftCheck
from samerun.init.tox_settings import SITE_PACKAGES, UNKNOWN, ToxEnvironment

_PYTEST = re.compile(r"pytest|py\.test")
_OTHER_RUNNER = re.compile(
    r"unittest|nose2|nosetests|trial|twisted\.trial|stestr|green|zope-testrunner|zope\.testrunner"
    r"|(.*[/._-])?(run_?tests?|tests?|test_\w+|test_?suite|all_?tests)(\.py|\.sh)?"
)
_TAKES_TEST = re.compile(r"(.*/)?(manage\.py|django(-admin)?(\.py)?|setup\.py|make)")
_NO_PREPARATION = re.compile(
    r"coverage|codecov|coveralls|diff-cover|pip|uv|poetry|pdm|flake8|ruff|mypy|black|isort|pylint"
    r"|pyright|pre-commit|pycodestyle|pyflakes|sphinx(-build)?|twine|check-manifest|echo"
)
_TAKES_A_VALUE = {"-W", "-X", "--source", "--rcfile", "--include", "--omit", "--concurrency"}
# A cell reports its tests by itself, and is in error if pytest stops early.
_NOT_FOR_A_CELL = re.compile(r"--(basetemp|junit-?xml|maxfail)(=.*)?|-x|--exitfirst")
_FOR_THE_INSTALLER = re.compile(r"(PIP|UV|VIRTUALENV|TOX|POETRY|PDM)_.*|PATH|.*\W.*")


@dataclass
class Commands:
    """What an environment's commands come to in a plan."""

    checks: list[DraftCheck] = field(default_factory=list)
    installs: list[str] = field(default_factory=list)  # lines in the format of a requirements file
    programs: list[str] = field(default_factory=list)  # conda-forge packages that they call
    left_out: list[str] = field(default_factory=list)  # in words


def sort_commands(environment: ToxEnvironment, project: Path) -> Commands:
    """Make a check of each command that runs tests. `project` is the project's folder."""
    found = Commands()
    env = {}
    for name, value in environment.variables.items():
        if UNKNOWN in value or "://" in value or _FOR_THE_INSTALLER.fullmatch(name):
            found.left_out.append(f"the variable {name}")
        elif value:
            env[name] = value
    if passed := short_list(environment.passed, 100):
        found.left_out.append(f"the variables that it passes on ({passed})")
    folder = posixpath.normpath(posixpath.join("/src", environment.folder)).removeprefix("/src")
    folder = folder[1:] if UNKNOWN not in folder and (project / folder[1:]).is_dir() else ""
    before: list[list[str]] = []
    for command in environment.commands:
        may_fail = command[0].startswith("-")
        first = command[0].lstrip("-!")
        if not (words := [first, *command[1:]] if first else command[1:]):
            continue
        wrappers, (program, *arguments) = _unwrapped(words)
        if "install" in arguments[:2] and program in ("pip", "uv"):
            found.installs += _install_lines(arguments[arguments.index("install") + 1 :])
        elif _PYTEST.fullmatch(program) and not may_fail:
            if wrappers:
                found.left_out.append(f"what starts pytest ({' '.join(wrappers)})")
            arguments = _pytest_arguments(arguments, folder, project, found.left_out)
            found.checks.append(DraftCheck(arguments, True, [*before], env))
        elif may_fail or UNKNOWN in "".join(words) or "://" in "".join(words):
            found.left_out.append(f"the command {program}")
        elif _OTHER_RUNNER.fullmatch(program) or (
            _TAKES_TEST.fullmatch(program) and "test" in arguments
        ):
            found.programs += packages_of(words[0])
            found.checks.append(DraftCheck(_run_in(folder, words), False, [*before], env))
        elif found.checks or _NO_PREPARATION.fullmatch(program):
            found.left_out.append(f"the command {program}")
        else:
            found.programs += packages_of(words[0])
            before.append(_run_in(folder, words))
    return found


def _unwrapped(words: list[str]) -> tuple[list[str], list[str]]:
    """Split off what only starts the program, as in `python -X dev -m coverage run -m pytest`."""
    wrappers: list[str] = []
    rest = [words[0].removeprefix("/venv/bin/"), *words[1:]]
    while len(rest) > 1:
        if re.fullmatch(r"python[\d.]*", rest[0]):
            count = 1
        elif rest[0] in ("coverage", "uv", "poetry", "pdm") and rest[1] == "run":
            count, wrappers = 2, wrappers + rest[:2]
        else:
            break
        while count < len(rest) and rest[count].startswith("-") and rest[count] != "-c":
            size = 2 if rest[count] in _TAKES_A_VALUE else 1
            if rest[0] != "coverage" and rest[count] != "-m":
                wrappers += rest[count : count + size]
            count += size
        if count >= len(rest) or rest[count] == "-c":
            break
        rest = [rest[count].removeprefix("/venv/bin/"), *rest[count + 1 :]]
    return wrappers, rest


def _install_lines(arguments: list[str]) -> list[str]:
    joined = re.sub(
        r"(^|\n)(-[rcefi]|--[\w-]*(url|links|requirement))\n", r"\1\2 ", "\n".join(arguments)
    )
    return joined.replace("/src", ".").splitlines()


def _pytest_arguments(
    given: list[str], folder: str, project: Path, left_out: list[str]
) -> list[str]:
    """pytest's arguments for a run in the project's top folder, where tox runs it in `folder`."""
    arguments: list[str] = []
    words = iter(given)
    for word in words:
        if arguments[-1:] == ["--cov"] or word.startswith("--cov="):
            word = word.replace(f"{SITE_PACKAGES}/", "")  # coverage finds a package by its name
        if _NOT_FOR_A_CELL.fullmatch(word):
            if word.startswith("--") and "=" not in word and word != "--exitfirst":
                next(words, None)
        elif UNKNOWN in word or "://" in word:
            shown = word.replace(SITE_PACKAGES, "...").replace(UNKNOWN, "...").partition("://")[0]
            left_out.append(f"pytest's argument {shown}")
            if word[0] != "-" and arguments and re.fullmatch(r"--[\w-]+", arguments[-1]):
                arguments.pop()
        else:
            is_path = folder and word[:1] not in "-/" and (project / folder / word).exists()
            arguments.append(posixpath.normpath(f"{folder}/{word}") if is_path else word)
    names_tests = any(word[:1] != "-" and (project / word).exists() for word in arguments)
    return [*arguments, folder] if folder and not names_tests else arguments


def _run_in(folder: str, words: list[str]) -> list[str]:
    return ["env", "--chdir", folder, *words] if folder else words
