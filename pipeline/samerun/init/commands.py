"""Sort an environment's commands: those that test, lint, prepare, install, or do other things."""

import os
import posixpath
import re
import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path

from samerun.advice.programs import packages_of
from samerun.host.paths import off_shares
from samerun.init.declared import Declared
from samerun.init.draft import DraftCheck
from samerun.init.environment import SITE_PACKAGES, UNKNOWN, Command, Environment
from samerun.init.installers import install, is_installation, without_launcher
from samerun.init.linters import Linter, linter_kind, linter_obstacle
from samerun.init.needs import Needs

_PYTEST = re.compile(r"pytest|py\.test")
_OTHER_RUNNER = re.compile(
    r"unittest|nose2|nosetests|trial|twisted\.trial|stestr|green|zope-testrunner|zope\.testrunner"
    r"|(.*[/._-])?(run_?tests?|tests?|test_\w+|test_?suite|all_?tests)(\.py|\.sh)?"
)
_TAKES_TEST = re.compile(r"(.*/)?(manage(\.py)?|django(-admin)?(\.py)?|setup\.py|make)")
_NO_PREPARATION = re.compile(
    r"coverage|codecov|coveralls|diff-cover|pip|uv|poetry|pdm|flake8|black|isort|pylint|codespell"
    r"|(based)?pyright|ty|pre[-_]commit|prek|pycodestyle|pyflakes|twine|check-manifest|echo"
)
_ONLY_INFORMS = {"--version", "-V", "-VV", "--help", "-h", "--collect-only", "--co", "--fixtures"}
_TAKES_A_VALUE = {"-W", "-X", "--source", "--rcfile", "--include", "--omit", "--concurrency"}
_TAKES_A_VALUE |= {"--context", "--data-file"}
# A cell reports its tests by itself, and is in error if pytest stops early.
_NOT_FOR_A_CELL = re.compile(r"--(basetemp|junit-?xml|maxfail)(=.*)?|-x|--exitfirst")
# The installer's variables, and names that a plan cannot have.
_FOR_THE_INSTALLER = re.compile(
    r"(PIP|UV|VIRTUALENV|TOX|POETRY|PDM|HATCH)_.*|PATH|.*\W.*|\d.*|", re.ASCII
)
_HARMLESS_VARIABLES = re.compile(
    r"UV_(PROJECT_ENVIRONMENT|PYTHON|FROZEN|LOCKED)|PIP_DISABLE_PIP_VERSION_CHECK|VIRTUAL_ENV"
    r"|PDM_IGNORE_SAVED_PYTHON|COVERAGE_FILE"
)
_INDEX_VARIABLE = re.compile(r"(PIP|UV)_((EXTRA_)?INDEX_URL|(DEFAULT_)?INDEX|FIND_LINKS)")
_INSTALLER_OPTIONS = {
    "PIP_CONSTRAINT": "-c",
    "UV_CONSTRAINT": "-c",
    "UV_RESOLUTION": "--resolution",
}


@dataclass
class Work:
    """What an environment comes to in a plan."""

    needs: Needs
    tests: list[DraftCheck] = field(default_factory=list)
    linters: list[Linter] = field(default_factory=list)
    programs: list[str] = field(default_factory=list)  # conda-forge packages that the tests call
    left_out: list[str] = field(default_factory=list)  # in words
    refused: list[str] = field(default_factory=list)  # linters that cannot be checks, and why
    linter_kinds: set[str] = field(default_factory=set)  # of both `linters` and `refused`
    is_in_no_virtualenv: bool = False  # whether it runs pytest, and installs nothing


def work_of(environment: Environment, declared: Declared, file: str) -> Work:
    """Make a check of each command that tests or lints. `file` has the runner's settings."""
    needs = Needs(declared, has_project=False, follows_lock=False)
    work = Work(needs, left_out=[*environment.left_out])
    needs.add(file, [line for line in environment.installs if UNKNOWN not in line])
    if any(UNKNOWN in line for line in environment.installs):
        work.left_out.append(f"a requirement of {environment.name}")
    before: list[Command] = []
    for command in environment.commands:
        env = _variables(command, work, file)
        words = without_launcher(command.words, needs, file)
        wrappers, (program, *arguments) = _unwrapped(words)
        if is_installation([program, *arguments]):
            if work.tests:  # the tests before it ran without those packages
                work.left_out.append(f"what {environment.name} does after it installs again")
                break
            install([program, *arguments], needs, file)
            continue
        if _ONLY_INFORMS & set(arguments) and (_PYTEST.fullmatch(program) or not arguments[1:]):
            continue
        if not (folder := _folder(command, declared.folder)):
            words, arguments = [words[0], *_from_the_top(words[1:])], _from_the_top(arguments)
            if not re.fullmatch(r"/src|/(tmp|venv)(/.*)?", _path_in_a_cell(command)):
                work.left_out.append(f"the folder that {environment.name} changes to")
        earlier = [_preparation(step, folder, env, declared.folder) for step in before]
        check = DraftCheck(words, False, earlier, env, cwd=folder or None)
        is_usable = command.must == "pass" and not re.search(f"{UNKNOWN}|://", "".join(words))
        if _PYTEST.fullmatch(program) and command.must == "pass":
            if wrappers:
                work.left_out.append(f"what starts pytest ({' '.join(wrappers)})")
            check.arguments, check.is_pytest = _pytest_arguments(arguments, work.left_out), True
            work.tests.append(check)
        elif kind := linter_kind(program, arguments):
            work.linter_kinds.add(kind)
            linter = Linter(kind, check, needs, environment.python or "")
            why = linter_obstacle(linter, arguments) if is_usable else "is not a plain command"
            if why:
                work.refused.append(f"{program} in {environment.name}, which {why}")
            else:
                work.linters.append(linter)
        elif is_usable and _runs_tests(program, arguments):
            work.programs += packages_of(words[0])
            work.tests.append(check)
        elif work.tests or _NO_PREPARATION.fullmatch(program) or not _can_prepare(command, words):
            work.left_out.append(f"the command {program.replace(UNKNOWN, '...')}")
        else:
            work.programs += packages_of(words[0])
            before.append(replace(command, words=words, variables=env))
    if any(check.is_pytest for check in work.tests):
        work.is_in_no_virtualenv = needs.is_empty and not needs.has_project
        needs.ensure("pytest")
    return work


def _runs_tests(program: str, arguments: list[str]) -> bool:
    if program in ("sh", "bash") and arguments[:1] == ["-c"]:
        return bool(re.search(r"\b(pytest|unittest)\b", arguments[-1]))
    if program in ("sh", "bash") and arguments:
        program = arguments[0]
    return program != "test" and bool(
        _OTHER_RUNNER.fullmatch(program) or (_TAKES_TEST.fullmatch(program) and "test" in arguments)
    )


def _can_prepare(command: Command, words: list[str]) -> bool:
    return command.must != "run" and not re.search(f"{UNKNOWN}|://", "".join(words))


def _preparation(command: Command, cwd: str, env: dict[str, str], project: Path) -> list[str]:
    """The `before` entry for a command, in a check with this `cwd` and `env`."""
    own = [f"{name}={value}" for name, value in command.variables.items() if env.get(name) != value]
    if (folder := _folder(command, project)) != cwd:
        own = ["--chdir", posixpath.normpath(f"/src/{folder}"), *own]
    words = ["env", *own, *command.words] if own else command.words
    return ["sh", "-c", f"! {shlex.join(words)}"] if command.must == "fail" else words


def _variables(command: Command, work: Work, file: str) -> dict[str, str]:
    """The command's variables for a check. Those that choose versions go to the `needs`."""
    env = {}
    for name, value in command.variables.items():
        is_plain = UNKNOWN not in value and "://" not in value
        if not value or _HARMLESS_VARIABLES.fullmatch(name):
            continue
        if is_plain and name in _INSTALLER_OPTIONS:
            work.needs.add(file, [f"{_INSTALLER_OPTIONS[name]} {word}" for word in value.split()])
        elif _INDEX_VARIABLE.fullmatch(name):
            work.needs.add(file, ["--index-url"])  # for its note, which never has the address
        elif is_plain and not _FOR_THE_INSTALLER.fullmatch(name):
            env[name] = value
        else:
            work.left_out.append(f"the variable {name}")
    return env


def _path_in_a_cell(command: Command) -> str:
    return posixpath.normpath(posixpath.join("/src", command.folder))


def _folder(command: Command, project: Path) -> str:
    """The project's subfolder in which the command runs. Empty for its top, or a scratch folder."""
    path = _path_in_a_cell(command)
    inside = path.removeprefix("/src/")
    return inside if inside != path and os.path.isdir(off_shares(project, inside)) else ""


def _from_the_top(words: list[str]) -> list[str]:
    return ["." if word in ("/src", "/src/") else word.removeprefix("/src/") for word in words]


def _unwrapped(words: list[str]) -> tuple[list[str], list[str]]:
    """Split off what only starts the program, as in `python -X dev -m coverage run -m pytest`."""
    wrappers: list[str] = []
    rest = [words[0].removeprefix("/venv/bin/"), *words[1:]]
    while len(rest) > 1:
        if re.fullmatch(r"python[\d.]*", rest[0]):
            count = 1
        elif rest[:2] == ["coverage", "run"]:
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


def _pytest_arguments(given: list[str], left_out: list[str]) -> list[str]:
    """Those of pytest's arguments that make sense in a cell."""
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
            if word[0] != "-" and arguments and re.fullmatch(r"--[\w-]+|-[kmnocpW]", arguments[-1]):
                arguments.pop()
        else:
            arguments.append(word)
    return arguments
