"""Write a draft to disk as a short plan with comments."""

import json
import os
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from pathspec import GitIgnoreSpec

from samerun.core.formats.document import PLATFORMS
from samerun.core.plan.parse import parse_plan
from samerun.core.text import printable
from samerun.errors import SamerunError
from samerun.init.choose import draft_plan
from samerun.init.declared import PYPROJECT
from samerun.init.draft import Draft
from samerun.project.plan import RESULTS_FOLDER
from samerun.project.settings_files import at, read_toml
from samerun.sources.folder import in_git
from samerun.store.atomic import read_if_exists, writing_to

_WIDTH = 100
_NEEDS = ("groups", "requirement_files", "requirements")

_IGNORE_LINE = f"{RESULTS_FOLDER}/"


def write_plan(
    plan_file: Path, python: Sequence[str] = (), platforms: Sequence[str] = ("linux-64",)
) -> Draft:
    """Draft a plan, check that it is valid, and save it. An existing file is never overwritten."""
    exists = SamerunError(
        f"{plan_file} exists, and init never overwrites a plan.",
        "Edit it, remove it, or name another file with `--plan FILE`.",
    )
    if os.path.lexists(plan_file):
        raise exists
    draft = replace(draft_plan(plan_file, python), platforms=list(platforms))
    content = "".join(f"{line}\n" for line in _lines(draft)).encode(errors="backslashreplace")
    parse_plan(content, f"The plan that init would write to {plan_file}")
    try:
        stream = open(plan_file, "xb")  # noqa: SIM115
    except FileExistsError:
        raise exists from None
    try:
        with writing_to(plan_file), stream:
            stream.write(content)
    except OSError:
        plan_file.unlink()
        raise
    settings = read_toml(plan_file.parent / PYPROJECT)
    if at(settings, "build-system", "build-backend") == "hatchling.build":
        draft.notes.extend(_hide_results_from_hatchling(plan_file.parent.resolve()))
    return draft


def _hide_results_from_hatchling(folder: Path) -> list[str]:
    """Hatchling reads only the nearest .gitignore, and would put logs into its sdists."""
    for above in (folder, *folder.parents) if in_git(folder) else [folder]:
        file = above / ".gitignore"
        if file.is_file() or (above / ".git").exists():
            break
    lines = read_if_exists(file)
    if lines and GitIgnoreSpec.from_lines(lines.splitlines()).match_file(_IGNORE_LINE):
        return []
    if lines is None or file.is_symlink():  # `release` would refuse a new, untracked file
        return [f"List {_IGNORE_LINE} in a .gitignore, or Hatchling packs it into your sdists."]
    line_end = "\r\n" if b"\r\n" in file.read_bytes() else "\n"
    with writing_to(file), open(file, "a", encoding="utf-8", newline=line_end) as stream:
        stream.write(f"{_IGNORE_LINE}\n" if lines[-1:] in ("", "\n") else f"\n{_IGNORE_LINE}\n")
    return [f"Added {_IGNORE_LINE} to .gitignore, or Hatchling would pack it into your sdists."]


def _lines(draft: Draft) -> Iterator[str]:
    yield "# `samerun run` runs this matrix; `samerun release` signs it into a bundle."
    yield f"name = {_string(draft.name)}"
    yield from _comment(draft.python_reason)
    yield _array("python", draft.python)
    if len(draft.platforms) > 1:
        yield f"{_array('platforms', draft.platforms)}  # for x86-64 and Arm machines"
    else:
        yield f"# {_array('platforms', PLATFORMS)}  # to run on Arm machines too"
    if draft.sources:
        yield from _comment(f"From {', '.join(draft.sources)}.")
    for note in draft.notes:
        yield from _comment(note)
    yield from _settings(draft, *_NEEDS)
    if not draft.requirements:
        yield "requirements = []  # further packages for every cell"
    if draft.pins:
        yield f"pins = {_string(draft.pins)}  # decides the versions"
    programs = _array("programs", draft.programs) if draft.programs else '# programs = ["git"]'
    yield f"{programs}  # conda-forge packages that the tests call"
    for name, snapshot in draft.snapshots.items():
        yield f"\n[snapshots.{_key(name)}]"
        if draft.include is None:
            yield 'path = "."  # the working tree, without the files that Git ignores'
        else:
            yield 'path = "."'
            yield "# This folder is not in a Git repository. A bundle publishes all that is listed."
            yield _array("include", draft.include)
        if snapshot.dependencies is False:
            yield "dependencies = false"
        yield from _settings(snapshot, *vars(snapshot))
    for name, check in draft.checks.items():
        yield f"\n[checks.{_key(name)}]"
        yield from _settings(check, "snapshots", "python", *_NEEDS, "git", "cwd")
        if check.before:
            commands = (f"  [{', '.join(map(_string, words))}]," for words in check.before)
            yield "\n".join(["before = [", *commands, "]"])
        yield from (f"env.{_key(key)} = {_string(value)}" for key, value in check.env.items())
        if check.is_pytest:
            line = _array("pytest", check.arguments)
            yield f"{line}  # pytest's arguments; its own settings apply too"
        else:
            yield _array("command", check.arguments)


def _settings(part: object, *keys: str) -> Iterator[str]:
    """A line for each of these attributes of a draft's `part` that is set."""
    for key in keys:
        match getattr(part, key):
            case True:
                yield f"{key} = true"
            case str(text) if text:
                yield f"{key} = {_string(text)}"
            case list(values) if values:
                yield _array(key, values)


def _key(name: str) -> str:
    return name if re.fullmatch(r"[\w-]+", name, re.ASCII) else _string(name)


def _comment(text: str) -> list[str]:
    return [
        f"# {line}" for line in textwrap.wrap(printable(text), _WIDTH - 2, break_on_hyphens=False)
    ]


def _array(key: str, values: Sequence[str]) -> str:
    items = [_string(value) for value in values]
    line = f"{key} = [{', '.join(items)}]"
    if len(line) <= _WIDTH:
        return line
    return "\n".join([f"{key} = [", *(f"  {item}," for item in items), "]"])


def _string(text: str) -> str:
    if '"' in text and "'" not in text and text.isprintable():
        return f"'{text}'"
    return json.dumps(text, ensure_ascii=False)
