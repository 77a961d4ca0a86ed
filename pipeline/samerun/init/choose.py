"""Decide what a project's first plan says: its Pythons, requirements, snapshots and checks."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from samerun.core.plan.values import Python
from samerun.errors import SamerunError
from samerun.init.conventions import add_usual_tests, subprojects
from samerun.init.declared import PYPROJECT, Declared
from samerun.init.draft import Draft
from samerun.init.hatch.environments import read_hatch
from samerun.init.imports import add_imported, imported_by_tests, starts_git
from samerun.init.linters import Linter, configured_linters
from samerun.init.matrix import Matrix
from samerun.init.needs import Needs
from samerun.init.nox.sessions import read_nox
from samerun.init.package_managers import packageless_poetry, unfollowed_settings
from samerun.init.pre_commit import read_pre_commit
from samerun.init.pythons import choose_pythons
from samerun.init.runners import take_runner
from samerun.init.surroundings import env_file_notes
from samerun.init.tox.environments import read_tox
from samerun.sources.folder import in_git, visible_files

_TK = ["tk", "xorg-libx11"]  # what tkinter needs, and images otherwise leave out
_MADE_BY_TOOLS = re.compile(r"build|dist|htmlcov|node_modules|__pycache__|.*\.(egg-info|pyc)")
_HIDDEN_SETTINGS = (".coveragerc", ".git_archival.txt", ".gitignore", ".mypy.ini", ".ruff.toml")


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
    members = subprojects(declared, files)
    if python:
        pythons, reason = _checked(python), "From `--python`."
    else:
        pythons, reason = choose_pythons(declared, [*members.values()])
    matrix = Matrix(declared, pythons)
    for project in (declared, *members.values()):
        matrix.notes += unfollowed_settings(project)
    matrix.notes += packageless_poetry(declared, files)
    _fill(matrix, files, members)
    shared = matrix.take_shared()
    snapshots, checks = matrix.finish()
    return Draft(
        name=declared.name,
        python=pythons,
        python_reason=reason,
        requirements=shared.requirements,
        groups=shared.groups,
        requirement_files=shared.requirement_files,
        sources=list(dict.fromkeys(matrix.sources)),
        programs=list(dict.fromkeys(matrix.programs)),
        pins=shared.pins,
        include=include,
        snapshots=snapshots,
        checks=checks,
        notes=list(dict.fromkeys(matrix.notes)),
    )


def _checked(pythons: Sequence[str]) -> list[str]:
    try:
        return list(dict.fromkeys(TypeAdapter(list[Python]).validate_python(list(pythons))))
    except ValidationError as error:
        raise SamerunError(
            f"{error.errors()[0]['input']!r} is not a Python that samerun can run.",
            "Give `--python` a version from 3.9 on, such as 3.12 or 3.14t.",
        ) from None


def _fill(matrix: Matrix, files: Sequence[str], members: dict[str, Declared]) -> None:
    """Add the tests of the first runner that has any, or else the usual ones. Then the linters."""
    declared, folder = matrix.declared, matrix.declared.folder
    found = [
        read_tox(folder, matrix.pythons),
        read_hatch(declared),
        read_nox(folder),
        read_pre_commit(folder, files),
    ]
    runners = [runner for runner in found if runner]
    modules = imported_by_tests(declared, tuple(files))
    if modules.keys() & {"tkinter", "_tkinter", "turtle"}:
        matrix.programs += _TK
    if starts_git(folder, files):
        matrix.programs.append("git")
    matrix.notes += env_file_notes(folder, files)
    tested_by, linters, kinds = None, list[Linter](), set[str]()
    for runner in runners:
        taken = take_runner(matrix, runner, tested_by)
        earlier = {linter.kind for linter in linters}
        linters += [linter for linter in taken.linters if linter.kind not in earlier]
        kinds |= taken.linter_kinds
        if taken.has_tests:
            tested_by = runner.tool
            matrix.sources.append(f"{runner.tool}'s settings in {runner.file}")
    if tested_by:
        _note_differences(matrix, tested_by, modules)
    else:
        add_usual_tests(matrix, files, members, runners)
    if declared.installable and not declared.is_project and members:
        return  # a linter's snapshot would build this folder, which has only shared settings
    own = (needs for needs in matrix.needs.values() if needs.declared is declared)
    configured, notes = configured_linters(next(own, Needs(declared)), kinds)
    matrix.notes += notes
    for linter in linters + configured:
        matrix.add_linter(linter)


def _note_differences(matrix: Matrix, tool: str, modules: Mapping[str, bool]) -> None:
    """Name what the project offers its tests and the runner does not take. Nor does the plan."""
    declared, all_needs = matrix.declared, list(matrix.needs.values())
    if declared.locks and not any(needs.follows_lock for needs in all_needs):
        lock = declared.locks[0]
        matrix.notes.append(f'Left out, as in {tool}: {lock}. To follow it, add pins = "{lock}".')
    missing = [add_imported(needs.copy(), modules) for needs in all_needs]
    for note in missing[0]:
        if all(note in notes for notes in missing):
            matrix.notes.append(note.replace("Added", f"Left out, as in {tool}", 1))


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
