"""Work out a project's tests from the usual names, where no task runner says how to run them."""

import posixpath
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from samerun.advice.programs import plan_line
from samerun.core.text import short_list
from samerun.errors import SamerunError
from samerun.init.declared import Declared
from samerun.init.django import django_check, manage_script
from samerun.init.draft import DraftCheck
from samerun.init.environment import FOR_TESTS, UNKNOWN, Runner
from samerun.init.imports import add_imported, imported_by_tests
from samerun.init.matrix import Matrix
from samerun.init.needs import Needs, unreadable
from samerun.init.surroundings import folders_above, server_notes

_FOR_DEVELOPMENT = re.compile(r"dev|devel|develop|development|local", re.IGNORECASE)
_FILE_FOLDERS = ("", "requirements/", "tests/", "test/", "testing/")
_FILE_FILLERS = {"requirements", "requirement", "reqs", "txt", "in", "pip"}
_GENERAL_FILES = ("requirements.txt", "requirements/base.txt", "requirements/common.txt")
_TEST_FILE = re.compile(r"(.*/)?(test_[^/]*|[^/]*_test)\.py")
_LONE_TEST_FILE = re.compile(r"(.*/)?tests?\.py")
_NOT_THE_SUITE = re.compile(r"(docs?|examples?|samples?|bench|benchmarks?|scripts|tools|vendor)/")
_NEAR_PROJECT = re.compile(r"((?:[^/.][^/]*/){1,2})(?:pyproject\.toml|setup\.py)")


def subprojects(declared: Declared, files: Sequence[str]) -> dict[str, Declared]:
    """By folder: a workspace's members, or the projects below a folder that has none of its own."""
    folders = []
    if declared.is_workspace_top:
        folders = [name for name in declared.member_folders if not name.startswith("..")]
    elif not declared.is_project:
        found = (_NEAR_PROJECT.fullmatch(file) for file in files if not _is_aside(file))
        folders = sorted({match[1].rstrip("/") for match in found if match})
        if _has_tests(_outside(folders, files)):
            return {}
    members = {folder: declared.below(folder) for folder in folders}
    return {folder: member for folder, member in members.items() if member.is_project}


def add_usual_tests(
    matrix: Matrix, files: Sequence[str], members: dict[str, Declared], runners: Sequence[Runner]
) -> None:
    """Add the tests of the project and of its `members`. `files` are all of theirs."""
    declared = matrix.declared
    shared = _needs(declared, files, runners)
    matrix.notes += _files_above(shared)
    if not manage_script(declared, files):  # Django's settings say more
        matrix.notes += server_notes(declared)
    if declared.is_workspace_top and declared.is_project:
        shared.members += declared.member_patterns
    # Where pytest's settings at the top name the tests, one run is meant to have them all.
    is_one_suite = declared.is_workspace_top and "testpaths" in declared.pytest_settings
    apart = {} if is_one_suite else members
    own = _outside([*apart], files)
    tested = {}
    for folder in apart:
        below = [file.removeprefix(f"{folder}/") for file in files if file.startswith(f"{folder}/")]
        if _has_tests(below):
            tested[folder] = below
    if _has_tests(own) or not tested:
        check = _check(shared, own, matrix.notes, beside_others=bool(tested))
        _add(matrix, "", shared, check)
    for folder, below in tested.items():
        member = members[folder]
        needs = _needs(member, below, ())
        # A member with no test dependencies of its own is tested among all the others.
        has_own = set(needs.groups) & set(member.own_groups) or needs.extras or needs.files
        is_apart = bool(has_own) or not declared.is_workspace_top
        if not declared.is_workspace_top:
            siblings = _siblings(needs, members)
            needs.members += [posixpath.relpath(other, folder) for other in siblings]
        for file in shared.files if is_apart and not _has_pytest(needs) else ():
            needs.add_file(posixpath.relpath(file, folder))
        check = _check(needs if is_apart else shared, below, matrix.notes, settings_of=member)
        check.cwd = f"{folder}/{check.cwd}" if check.cwd else folder
        _add(matrix, member.name, needs if is_apart else shared, check, folder if is_apart else "")
    for member in members.values() if is_one_suite else ():
        needs = Needs(member, has_project=False)
        for name in member.default_groups("uv"):
            needs.add_group(name)
        if missing := sorted(needs.names() - shared.names()):
            matrix.notes.append(
                f"Left out: {short_list(missing)}, of a group of the member {member.name}. If the "
                "tests need that, add it to a group at the top of the workspace."
            )


def _siblings(needs: Needs, projects: dict[str, Declared]) -> list[str]:
    """The folders of those `projects` that it requires by name, not to come from an index."""
    found: list[str] = []
    pending = [needs]
    for asking in pending:  # grows as it goes
        for folder, project in projects.items():
            is_new = folder not in found and project is not needs.declared
            if is_new and project.name in asking.names():
                found.append(folder)
                pending.append(Needs(project))
    return found


def _add(matrix: Matrix, label: str, needs: Needs, check: DraftCheck, project: str = "") -> None:
    matrix.sources += needs.sources
    matrix.add_tests(label, dict.fromkeys(matrix.pythons, (needs, [check])), project, bool(label))


def _check(
    needs: Needs,
    files: Sequence[str],
    notes: list[str],
    settings_of: Declared | None = None,
    beside_others: bool = False,
) -> DraftCheck:
    """The check for the tests among `files`. What else it needs is added to `needs`."""
    declared = settings_of or needs.declared
    modules = imported_by_tests(declared, tuple(files))
    notes += add_imported(needs, modules)
    check = django_check(declared, needs, files, modules, notes) or DraftCheck([])
    if check.is_pytest:
        needs.ensure("pytest")
        if not declared.pytest_settings.get("testpaths") and not check.cwd:
            check.arguments = _test_paths(files, notes, beside_others)
    return check


def _needs(declared: Declared, files: Sequence[str], runners: Sequence[Runner]) -> Needs:
    """What the tests need: the first of several guesses that finds anything."""
    needs = Needs(declared)
    if any(lock.endswith("uv.lock") for lock in declared.locks):
        for name in declared.default_groups("uv"):
            needs.add_group(name)
    if not _has_pytest(needs):
        needs = _named(declared, FOR_TESTS)
        for file, lines in declared.tests_require.items():
            needs.add(file, lines)
            needs.sources += [f"tests_require in {file}"] if lines else []
        if not needs.is_empty:
            _add_plugins(needs)
    if needs.is_empty:
        needs = _named(declared, _FOR_DEVELOPMENT)
    if needs.is_empty:
        needs = _of_a_runner(declared, runners) or _beside_pytest(declared) or needs
    if not declared.declares_dependencies:
        folder = (manage_script(declared, files) or "").removesuffix("manage.py")
        general = [start + file for start in (folder, "") for file in _GENERAL_FILES]
        for file in [file for file in general if (declared.folder / file).is_file()][:1]:
            needs.add_file(file)
    elif (declared.folder / "requirements.txt").is_file() and "requirements.txt" not in needs.files:
        with suppress(SamerunError):  # the plan does not name this file, so it may be unusable
            needs.add_required_folders("requirements.txt")
    for name in declared.poetry_groups_with_folders():
        needs.add_group(name)
    return needs


def _files_above(needs: Needs) -> list[str]:
    """Name the requirements files for tests or development that a repository's projects share."""
    folder = needs.declared.folder
    if needs.files or needs.declared.locks:
        return []
    for above in folders_above(folder):
        found = _files(folder / above, FOR_TESTS) or _files(folder / above, _FOR_DEVELOPMENT)
        if paths := [f"{above}/{file}" for file in found]:
            shared = Needs(needs.declared, has_project=False)
            with suppress(SamerunError):  # the plan does not name these, so they may be unusable
                for path in paths:
                    shared.add_file(path)
            both = sorted(shared.names() & {"pytest", *needs.names()})
            effect = f", with its versions of {short_list(both, 10)}" if both else ""
            return [
                f"Left out: {short_list(paths)} above the project{effect}. If the tests use that, "
                f"put this at the top of the plan: {plan_line('requirement_files', paths)}"
            ]
    return []


def _named(declared: Declared, pattern: re.Pattern[str]) -> Needs:
    """The extras, groups and requirements files whose names match."""
    needs = Needs(declared)
    for name in filter(pattern.fullmatch, declared.extras()):
        needs.add_extra(name)
    # A workspace's groups count for a member that has none of that kind.
    own = [*filter(pattern.fullmatch, declared.own_groups)]
    for name in own or filter(pattern.fullmatch, declared.groups if needs.is_empty else ()):
        needs.add_group(name)
    for file in _files(declared.folder, pattern):
        needs.add_file(file)
    return needs


def _add_plugins(needs: Needs) -> None:
    """Add the groups that Poetry or uv installs unasked, if they have further plugins of pytest."""
    declared = needs.declared
    for name in declared.default_groups("poetry" if "poetry" in declared.tool else "uv"):
        group = Needs(declared)
        group.add_group(name)
        is_installed = "poetry" in declared.tool or declared.locks
        if is_installed and _has_pytest(group, besides=needs.names()):
            needs.add_group(name)


def _of_a_runner(declared: Declared, runners: Sequence[Runner]) -> Needs | None:
    """What a runner's plain environment installs, though init knows none of its commands."""
    for runner in runners:
        for environment in runner.environments:
            if environment.family or environment.obstacle or environment.not_for_tests:
                continue
            needs = Needs(declared, sources=[f"{runner.tool}'s settings in {runner.file}"])
            needs.add(runner.file, [line for line in environment.installs if UNKNOWN not in line])
            if not needs.is_empty:
                return needs
    return None


def _beside_pytest(declared: Declared) -> Needs | None:
    """The first extra, group or general requirements file that has pytest."""
    candidates: list[tuple[Callable[[Needs, str], None], str]] = []
    candidates += [(Needs.add_extra, name) for name in declared.extras()]
    candidates += [(Needs.add_group, name) for name in declared.groups]
    if (declared.folder / "requirements.txt").is_file():
        candidates.append((Needs.add_file, "requirements.txt"))
    for add, name in candidates:
        needs = Needs(declared)
        try:
            add(needs, name)
        except SamerunError as error:
            return Needs(declared, notes=[f"Left out: {unreadable(error, declared.folder)}"])
        if _has_pytest(needs, besides=Needs(declared).names()):
            return needs
    return None


def _has_pytest(needs: Needs, besides: set[str] | None = None) -> bool:
    return any(re.match(r"pytest\b", name) for name in needs.names() - (besides or set()))


def _files(folder: Path, pattern: re.Pattern[str]) -> list[str]:
    """The requirements files that are named for a purpose, such as requirements/test.txt."""
    found = []
    for below in _FILE_FOLDERS:
        for path in sorted((folder / below).glob("*.txt"), key=str):  # Windows would ignore case
            file = below + path.name
            words = set(re.split(r"[-_./]", file.lower())) - _FILE_FILLERS
            if "req" in file.lower() and words and all(map(pattern.fullmatch, words)):
                found.append(file)
    return found


def _outside(folders: Sequence[str], files: Sequence[str]) -> list[str]:
    starts = tuple(f"{folder}/" for folder in folders)
    return [file for file in files if not file.startswith(starts)]


def _is_aside(file: str) -> bool:
    return bool(_NOT_THE_SUITE.match(file) or re.match(r"tests?/", file))


def _has_tests(files: Sequence[str]) -> bool:
    suite = (file for file in files if not _NOT_THE_SUITE.match(file))
    return any(_TEST_FILE.fullmatch(file) or _LONE_TEST_FILE.fullmatch(file) for file in suite)


def _test_paths(files: Sequence[str], notes: list[str], beside_others: bool) -> list[str]:
    """The paths to give pytest. Empty if it would find the suite, and nothing else, by itself."""
    found = [path for path in files if _TEST_FILE.fullmatch(path)]
    suite = [path for path in found if not _NOT_THE_SUITE.match(path)]
    if suite:
        is_all = suite == found and not beside_others
        return [] if is_all else sorted({path.partition("/")[0] for path in suite})
    lone = [p for p in files if _LONE_TEST_FILE.fullmatch(p) and not _NOT_THE_SUITE.match(p)]
    if not (lone or found):
        notes.append("No file is named like a test. Name yours in `pytest`, or use `command`.")
    return lone
