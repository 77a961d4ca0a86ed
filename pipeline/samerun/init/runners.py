"""Put the environments of a task runner into a matrix, and name those that it cannot have."""

import re
from dataclasses import dataclass, field

from samerun.core.formats.cells import PythonName
from samerun.core.text import short_list
from samerun.errors import SamerunError
from samerun.init.commands import Work, work_of
from samerun.init.environment import FOR_TESTS, Environment, Runner
from samerun.init.linters import Linter, linter_kind
from samerun.init.matrix import Matrix, short_name
from samerun.init.needs import unreadable

_NOT_THE_TESTS = re.compile(
    r"docs?|lint\w*|style|typ(e|es|ing|echeck)|mypy|bench\w*|perf|windows|macos|release|publish"
)

_Family = dict[str, tuple[Environment, Work]]  # by the Python that the environment asks for


@dataclass
class Taken:
    """What became of a runner's environments."""

    has_tests: bool = False
    linters: list[Linter] = field(default_factory=list)  # which are not yet in the matrix
    linter_kinds: set[str] = field(default_factory=set)  # that it has, be they checks or not


def take_runner(matrix: Matrix, runner: Runner, tested_by: str | None) -> Taken:
    """Add the runner's tests to `matrix`, unless they are `tested_by` another runner."""
    taken, families = Taken(), dict[str, _Family]()
    reasons: dict[str, str] = {}  # why an environment is left out, by its name
    details = [*runner.left_out]
    for environment in runner.environments:
        work = _read(matrix, runner, environment)
        if isinstance(work, str):
            reasons[environment.name] = work
            for command in environment.commands:
                kind = linter_kind(command.words[0], command.words[1:])
                taken.linter_kinds |= {kind} if kind else set()
            continue
        linters = _usable_linters(matrix, environment, work)
        taken.linters += linters
        taken.linter_kinds |= work.linter_kinds
        details += work.refused
        if why := _why_no_tests(environment, work, tested_by):
            if linters:
                details += work.left_out
            if work.tests or not (linters or work.refused):
                reasons[environment.name] = why
        else:
            family = families.setdefault(environment.family, {})
            if (python := environment.python or "") in family:
                reasons[environment.name] = f"is much like {family[python][0].name}"
            family.setdefault(python, (environment, work))
    # Of equal commands the first becomes the check, so that is to be the one on the newest Python.
    taken.linters.sort(key=lambda linter: -PythonName.of(linter.python or "3.99").minor)
    for name, chosen in _on_the_plans_pythons(families, matrix.pythons).items():
        used = [environment.name for environment, _ in chosen.values()]
        for environment, _ in families[name].values():
            if environment.name not in used:
                reasons[environment.name] = "is for another Python"
        for _, work in chosen.values():
            details += work.left_out
            matrix.programs += work.programs
            taken.has_tests = True
        by_python = {python: (work.needs, work.tests) for python, (_, work) in chosen.items()}
        matrix.add_tests(_label(name), by_python)
    matrix.notes += [f"Left out of {runner.tool}: {what}." for what in details]
    for why in dict.fromkeys(reasons.values()):
        names = [name for name, reason in reasons.items() if reason == why]
        matrix.notes.append(f"Left out of {runner.tool}, as it {why}: {short_list(names, 200)}.")
    return taken


def _read(matrix: Matrix, runner: Runner, environment: Environment) -> Work | str:
    """What the environment does, or why it is left out."""
    if environment.obstacle:
        return environment.obstacle
    if environment.python is None:
        return "is not for CPython 3"
    try:
        work = work_of(environment, matrix.declared, runner.file)
    except SamerunError as error:
        # A fault in the plain tests is the user's to mend. Elsewhere a file may be made on the way.
        if not (environment.family or environment.not_for_tests or runner.tool == "nox"):
            raise
        return f"has a fault ({unreadable(error, matrix.declared.folder).rstrip('.')})"
    if work.needs.by_address and (_label(environment.family) or not work.tests):
        return "installs from a URL or path"
    return work


def _why_no_tests(environment: Environment, work: Work, tested_by: str | None) -> str | None:
    if not work.tests:
        return "does not run the tests"
    if work.is_in_no_virtualenv:
        return "relies on packages that it does not install"
    if any(map(_NOT_THE_TESTS.fullmatch, re.split(r"[-_.]", environment.family))):
        return "is for something other than the tests"
    return environment.not_for_tests or (tested_by and f"runs tests, which come from {tested_by}")


def _usable_linters(matrix: Matrix, environment: Environment, work: Work) -> list[Linter]:
    linters = []
    for linter in work.linters:
        package = "ruff" if linter.is_ruff else linter.kind
        if package != "ruff" and linter.python and not matrix.python_for(linter.python):
            work.refused.append(f"{package} in {environment.name}, which is for another Python")
        elif work.needs.is_empty or not (package == "docs" or _has_package(work, package)):
            work.refused.append(f"{package} in {environment.name}, which does not list its package")
        else:
            linters.append(linter)
    return linters


def _has_package(work: Work, package: str) -> bool:
    """Whether the environment lists the package, or a plugin of pytest that brings it."""
    return any(re.fullmatch(f"{package}|pytest-{package}.*", name) for name in work.needs.names())


def _on_the_plans_pythons(families: dict[str, _Family], pythons: list[str]) -> dict[str, _Family]:
    """By family and Python of the plan: the environment that runs there, if one does."""
    chosen: dict[str, _Family] = {name: {} for name in families}
    for python in pythons:
        for name, family in families.items():
            if found := family.get(short_name(python)) or family.get(""):
                chosen[name][python] = found
    # The plain tests run on any Python. So do the others, rather than have no tests at all.
    is_unmatched = not any(chosen.values())
    for name, family in families.items():
        if is_unmatched or not _label(name):
            chosen[name] = {
                python: chosen[name].get(python) or family[_nearest(python, [*family])]
                for python in pythons
            }
    return chosen


def _nearest(python: str, versions: list[str]) -> str:
    wanted = PythonName.of(python)

    def distance(version: str) -> tuple[bool, int]:
        minor = int(version.removeprefix("3.").removesuffix("t"))
        return version.endswith("t") != bool(wanted.suffix), abs(minor - wanted.minor)

    return min(versions, key=distance)


def _label(family: str) -> str:
    """A family's name without a word that only says that it tests."""
    first, _, rest = family.partition("-")
    return rest if FOR_TESTS.fullmatch(first) else family
