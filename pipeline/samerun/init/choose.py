"""Decide what a project's first plan says: its Pythons, requirements, snapshots and checks."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from samerun.core.text import short_list
from samerun.errors import BadFile, SamerunError
from samerun.init.declared import PYPROJECT, Declared
from samerun.init.draft import Draft, DraftCheck, DraftSnapshot
from samerun.init.imports import imported_by_tests, imported_requirements
from samerun.init.needs import Needs
from samerun.init.tox_matrix import MAIN_CHECK, MAIN_SNAPSHOT, ToxMatrix, tox_matrix
from samerun.init.tox_settings import UNKNOWN, ToxSettings
from samerun.project.pins import LOCK_FILES, read_pins_file
from samerun.sources.folder import in_git, visible_files

# Python 3.10 to 3.14. Another version is chosen only if the project supports none of these.
_RELEASED_MINORS = range(10, 15)
_MINORS = range(9, 30)

_FOR_TESTS = re.compile(r"(unit-?)?(tests?|testing)|pytest", re.IGNORECASE)
_FOR_DEVELOPMENT = re.compile(r"dev|devel|develop|development", re.IGNORECASE)
# Development dependencies are mostly tools that no test imports. They would triple an image's size.
_TOOLS = re.compile(
    r"(bandit|black|build|bump-?2?version|check-manifest|codespell|flake8|flit|furo|hatch|ipdb"
    r"|ipython|isort|mkdocs|mkdocstrings|mypy|myst|nox|pip-tools|pre-commit|pycodestyle|pydocstyle"
    r"|pyflakes|pylint|pyright|pyupgrade|ruff|sphinx|sphinxcontrib|towncrier|tox|twine|types|yapf)"
    r"(-.*)?"
)
_TK = ["tk", "xorg-libx11"]  # what tkinter needs, and images otherwise leave out
_PYTEST = re.compile(r"pytest\b", re.IGNORECASE)
_TEST_FILE = re.compile(r"(.*/)?(test_[^/]*|[^/]*_test)\.py")
_LONE_TEST_FILE = re.compile(r"(.*/)?tests?\.py")
_NOT_THE_SUITE = re.compile(r"(docs?|examples?|samples?|bench|benchmarks?|scripts|tools|vendor)/")
_MADE_BY_TOOLS = re.compile(r"build|dist|htmlcov|node_modules|__pycache__|.*\.(egg-info|pyc)")
_HIDDEN_SETTINGS = (".coveragerc", ".git_archival.txt", ".gitignore")


def draft_plan(plan_file: Path, python: Sequence[str] = ()) -> Draft:
    """Draft a plan for the project in the plan file's folder. Nothing is written.

    `python`, if given, replaces the versions that the project declares.
    """
    folder = plan_file.parent
    declared = Declared(folder)
    include = None if in_git(folder) else _top_level(folder, plan_file.name)
    files = visible_files(folder, include or ["."])
    if not files and include is None and any(folder.glob("*.*")):
        raise SamerunError(
            f"A Git repository at or above {folder.resolve()} ignores all the files there.",
            "Run `git init` in the project, or stop ignoring them.",
        )
    if not any(path.endswith(".py") or path == PYPROJECT for path in files):
        raise SamerunError(
            f"{folder.resolve()} holds no Python project.",
            "Run `samerun init` at the top of one. For a plan about published releases, see "
            "docs/tutorial.md.",
        )
    pythons, reason = (list(python), "From `--python`.") if python else _pythons(declared)
    tox = ToxSettings.find(folder)
    matrix = tox_matrix(tox, declared, pythons) if tox else ToxMatrix()
    notes, paths = matrix.notes, [] if declared.has_testpaths else _test_paths(files, matrix.notes)
    from_tox = bool(matrix.snapshots)
    if tox and from_tox:
        sources = [f"tox's settings in {tox.path.name}"]
        for check in matrix.checks.values():
            if check.is_pytest and all(each.startswith("-") for each in check.arguments):
                check.arguments += paths
    else:
        needs = _needs(declared, tox)
        extras, matrix.requirements = declared.split(needs)
        matrix.snapshots = {MAIN_SNAPSHOT: DraftSnapshot(extras)}
        matrix.checks = {MAIN_CHECK: DraftCheck(paths)}
        matrix.constraints, sources = needs.constraint_files, needs.sources
        notes += needs.notes
    snapshots = matrix.snapshots.values()
    planned = [*matrix.requirements, *(line for each in snapshots for line in each.requirements)]
    modules = imported_by_tests(folder, files)
    imported, optional = imported_requirements(
        declared, modules, planned, [e for s in snapshots for e in s.extras]
    )
    matrix.programs += _TK if modules.keys() & {"tkinter", "_tkinter", "turtle"} else []
    # What tox does not install is meant to be absent.
    how = "Left out, as in tox" if from_tox else "Added"
    notes += [
        f"{how}: {line} of {source}, which the tests use." for line, source in imported.items()
    ]
    notes += [
        f"Left out: {line} of {source}, which the tests can do without."
        for line, source in optional.items()
    ]
    return Draft(
        name=declared.name,
        python=pythons,
        python_reason=reason,
        requirements=[*matrix.requirements, *(() if from_tox else imported)],
        sources=sources,
        programs=list(dict.fromkeys(matrix.programs)),
        pins=_pins(folder, matrix.constraints, notes),
        include=include,
        snapshots=matrix.snapshots,
        checks=matrix.checks,
        notes=list(dict.fromkeys(notes)),
    )


def _pins(folder: Path, constraints: Sequence[str], notes: list[str]) -> str | None:
    """The project's own lock, or else the constraints file that its test requirements name."""
    locks = [file for file in LOCK_FILES if (folder / file).is_file()]
    usable = []
    for file in dict.fromkeys([*locks, *constraints]):
        try:
            if read_pins_file(folder, file).entries:
                usable.append(file)
        except SamerunError as error:
            notes.append(_left_out(error, folder))
    chosen = usable.pop(0) if len(usable) == 1 or (usable and usable[0] in LOCK_FILES) else None
    if usable:
        notes.append(f"Left out, since `pins` takes one file: {short_list(usable)}.")
    return chosen


def _left_out(error: SamerunError, folder: Path) -> str:
    """The note for a file that cannot be read, without the host's path."""
    if isinstance(error, BadFile):
        return f"Left out: {os.path.relpath(str(error.file), folder)}{error.fault}"
    return f"Left out: {error.problem}"


def _pythons(declared: Declared) -> tuple[list[str], str]:
    """The Python versions to test on, and a sentence that says why."""
    stated = " or ".join(declared.requires_python)
    try:
        # Old projects have invalid bounds like ">=3.6.*", which pip ignores. Read that as ">=3.6".
        alternatives = [
            SpecifierSet(re.sub(r"([<>]=?[\s\d.]+)\.\*", r"\1", each))
            for each in declared.requires_python
        ]
    except InvalidSpecifier:
        raise SamerunError(
            f"The project's Python requirement {stated!r} is not a version range.",
            "Fix it, or choose versions with `--python`.",
        ) from None

    def spelled(minor: int) -> str | None:
        for patch in range(99, -1, -1):
            if any(each.contains(f"3.{minor}.{patch}") for each in alternatives):
                return f"3.{minor}" if patch == 99 else f"3.{minor}.{patch}"
        return None

    admitted = {minor: python for minor in _MINORS if (python := spelled(minor))}
    if not admitted:
        raise SamerunError(
            f"The project requires Python {stated}, and samerun runs 3.9 and later.",
            "Widen that range.",
        )
    released = {minor: admitted[minor] for minor in _RELEASED_MINORS if minor in admitted}
    named = [
        python
        for minor, python in released.items()
        if f"Programming Language :: Python :: 3.{minor}" in declared.classifiers
    ]
    if named:
        return named, "From the project's classifiers."
    reason = f"The project requires Python {stated}." if stated else "The project names no Python."
    return list(released.values()) or [admitted[min(admitted)]], reason


def _needs(declared: Declared, tox: ToxSettings | None) -> Needs:
    """What the tests need: the packages for tests, for development, of tox, or beside pytest."""
    extras = declared.extras()
    for pattern in (_FOR_TESTS, _FOR_DEVELOPMENT):

        def wanted(name: str, pattern: re.Pattern[str] = pattern) -> bool:
            return bool(pattern.fullmatch(name))

        needs = Needs(declared.folder)
        for extra in filter(wanted, extras):
            if declared.installable and (pattern is _FOR_TESTS or not extras[extra]):
                needs.extras.append(extra)
            else:
                needs.add(f"the extra {extra}", PYPROJECT, extras[extra])
        declared.add_groups(needs, wanted)
        declared.add_files(needs, wanted)
        if pattern is _FOR_DEVELOPMENT:
            _drop_tools(needs)
        if needs.requirements or needs.extras:
            break
    else:
        needs = Needs(declared.folder, notes=needs.notes)
        if tox:
            base = tox.environment("py-test-tests")
            lines = [line for line in base.deps if UNKNOWN not in line]
            needs.add(f"tox's deps in {tox.path.name}", tox.path.name, lines)
            needs.extras += base.extras
        for group in declared.groups():
            if not (needs.requirements or needs.extras) and any(map(_PYTEST.match, group.lines)):
                needs.add(group.source, PYPROJECT, group.lines)
                _drop_tools(needs)
    declared.add_dependencies(needs)
    return needs if needs.requirements or needs.extras else _general_file(needs)


def _general_file(otherwise: Needs) -> Needs:
    """What a library's requirements.txt says, if it has pytest and so is meant for its tests."""
    needs = Needs(otherwise.folder, notes=[*otherwise.notes])
    try:
        needs.add_file("requirements.txt")
    except SamerunError as error:
        otherwise.notes.append(_left_out(error, needs.folder))
        return otherwise
    _drop_tools(needs)
    return needs if any(_PYTEST.match(each.name) for each in needs.requirements) else otherwise


def _drop_tools(needs: Needs) -> None:
    tools = [each for each in needs.requirements if _TOOLS.fullmatch(canonicalize_name(each.name))]
    if tools:
        needs.requirements = [each for each in needs.requirements if each not in tools]
        needs.notes.append(f"Left out as development tools: {short_list(t.name for t in tools)}.")


def _test_paths(files: Sequence[str], notes: list[str]) -> list[str]:
    """The paths to give pytest. Empty if it would find the suite, and nothing else, by itself."""
    found = [path for path in files if _TEST_FILE.fullmatch(path)]
    suite = [path for path in found if not _NOT_THE_SUITE.match(path)]
    if suite:
        return sorted({path.partition("/")[0] for path in suite}) if suite != found else []
    lone = [p for p in files if _LONE_TEST_FILE.fullmatch(p) and not _NOT_THE_SUITE.match(p)]
    if not (lone or found):
        notes.append("No file is named like a test. Name yours in `pytest`, or use `command`.")
    return lone


def _top_level(folder: Path, plan_name: str) -> list[str]:
    """The folder's entries for `include`, without virtualenvs, build output or most dotfiles."""

    def belongs(entry: os.DirEntry[str]) -> bool:
        if entry.name.startswith("."):
            return entry.name in _HIDDEN_SETTINGS
        is_environment = any(Path(entry, mark).exists() for mark in ("pyvenv.cfg", "conda-meta"))
        return not (
            is_environment
            or entry.name == plan_name
            or _MADE_BY_TOOLS.fullmatch(entry.name)
            or not visible_files(folder, [entry.name])
        )

    return sorted(entry.name for entry in os.scandir(folder) if belongs(entry))
