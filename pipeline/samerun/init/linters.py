"""Decide which commands of ruff, mypy, Sphinx and MkDocs can be checks.

"Linter" stands for all four. A check must pass where the project's own command does, so a
command that may need the network, or that edits files, is refused.
"""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from samerun.host.paths import off_shares
from samerun.init.declared import Declared
from samerun.init.draft import DraftCheck
from samerun.init.needs import Needs
from samerun.init.python_source import read_code
from samerun.project.settings_files import Table, at, read_ini, read_text, read_toml, table

_SPHINX = {"sphinx-build", "sphinx", "sphinx.cmd.build"}
_OFFLINE_BUILDERS = {"html", "dirhtml", "singlehtml", "man", "text", "dummy", "doctest", "epub"}
_FETCHING_EXTENSIONS = re.compile(r"urlopen|requests\.|github_changelog|nbsphinx|sphinx_gallery")
# These only warn without the network or a program, which matters if warnings are errors.
_WARNING_EXTENSIONS = re.compile(r"intersphinx|graphviz|inheritance_diagram|spelling|_by_git")
_FETCHING_PLUGINS = re.compile(r"inventories:|\bimport:|- *(social|privacy|git-[\w-]+|rss)\b")


@dataclass
class Linter:
    """A linter's check, with what its own environment installs."""

    kind: str  # "ruff", "ruff-format", "mypy" or "docs", which names the check
    check: DraftCheck
    needs: Needs
    python: str = ""  # that it asks for

    @property
    def is_ruff(self) -> bool:
        return self.kind in ("ruff", "ruff-format")


def linter_kind(program: str, arguments: list[str]) -> str | None:
    """The `Linter.kind` of a command, or None if it is of none."""
    if program == "ruff":
        return "ruff-format" if "format" in arguments[:2] else "ruff"
    if program in _SPHINX or (program == "mkdocs" and "build" in arguments):
        return "docs"
    return "mypy" if program == "mypy" else None


def linter_obstacle(linter: Linter, arguments: list[str]) -> str | None:
    """Why the linter cannot be a check, as in "needs the network". None if it can."""
    options = {word.partition("=")[0] for word in arguments}
    folder = linter.needs.declared.folder / (linter.check.cwd or "")
    if linter.is_ruff:
        linter.check.before = []  # ruff reads only the sources
        only_looks = options & {"--check", "--diff"}
        edits = linter.kind == "ruff-format" or options & {"--fix", "--fix-only", "--watch"}
        return "edits files" if edits and not only_looks else None
    if any(words[0] != "sphinx-apidoc" for words in linter.check.before):
        return "follows another command"
    if linter.kind == "mypy":
        return "needs the network for --install-types" if "--install-types" in options else None
    if "mkdocs" in linter.check.arguments:
        files = [folder / "mkdocs.yml", folder / "mkdocs.yaml"]
        if options & {"-f", "--config-file"} or not any(map(os.path.isfile, files)):
            return "has its settings in another place"
        fetches = _FETCHING_PLUGINS.search("".join(map(read_text, files)))
        return "has a plugin that needs the network or Git's history" if fetches else None
    return _sphinx_obstacle(linter, arguments, folder)


def _sphinx_obstacle(linter: Linter, arguments: list[str], folder: Path) -> str | None:
    line = " ".join(arguments)
    builder = re.search(r"(?:^| )(?:-[a-zA-Z]*[bM]|--builder)[ =]?(\w+)", line)
    if builder and builder[1] not in _OFFLINE_BUILDERS:
        return f"needs the network or a program for {builder[1]}"
    top = linter.needs.declared.folder
    places = [
        off_shares(top, word[5:]) if word.startswith("/src/") else off_shares(folder, word)
        for word in arguments
        if word.startswith("/src/") or not word.startswith("/")
    ]
    file = next((place / "conf.py" for place in places if os.path.isfile(place / "conf.py")), None)
    if file is None:
        return "has no conf.py that init can find"
    settings = read_code(file)
    if found := _FETCHING_EXTENSIONS.search(settings):
        return f"may need the network for {found[0].rstrip('.')}"
    is_strict = re.search(r"(^| )(-[anEqTv]*W|--fail-on-warning)", line)
    if is_strict and (found := _WARNING_EXTENSIONS.search(settings)):
        return f"fails on the warnings that {found[0]} gives in a cell (docs/how-to/cookbook.md)"
    linter.check.git = bool(re.search(r"\bgit\b|setuptools_scm", settings))
    return None


def configured_linters(tests: Needs, taken: set[str]) -> tuple[list[Linter], list[str]]:
    """ruff and mypy, if the project configures them and lists them, and notes about them.

    `tests` is what its tests install. `taken` has the kinds that a task runner has commands for.
    """
    declared = tests.declared
    linters, notes = [], []
    ruff = _ruff_settings(declared)
    if ruff is not None and not taken & {"ruff", "ruff-format"} and (needs := _with(tests, "ruff")):
        fixing = ["--no-fix"] if ruff.get("fix") else []
        linters.append(Linter("ruff", DraftCheck(["ruff", "check", *fixing], False), needs))
        if "format" in ruff:
            check = DraftCheck(["ruff", "format", "--check"], False)
            linters.append(Linter("ruff-format", check, needs))
    mypy = _mypy_settings(declared)
    if mypy is not None and "mypy" not in taken and (needs := _with(tests, "mypy")):
        if mypy.keys() & {"files", "packages", "modules"} and not mypy.get("install_types"):
            linters.append(Linter("mypy", DraftCheck(["mypy"], False), needs))
        else:
            notes.append(
                "Left out: mypy, since its settings name no `files`. For a check of your own, see "
                "docs/how-to/tox.md."
            )
    return linters, notes


def _with(tests: Needs, package: str) -> Needs | None:
    """What the tests install, and the smallest group or extra that has `package`, if one does."""
    if package in tests.names():
        return tests
    declared, found = tests.declared, []
    sources = [(Needs.add_group, declared.groups), (Needs.add_extra, list(declared.extras()))]
    for add, names in sources:
        for name in names:
            needs = tests.copy()
            add(needs, name)
            if package in needs.names():
                found.append(needs)
    return min(found, key=lambda needs: len(needs.listed()), default=None)


def _ruff_settings(declared: Declared) -> Table | None:
    for name in (".ruff.toml", "ruff.toml"):
        if (declared.folder / name).is_file():
            return read_toml(declared.folder / name)
    return table(declared.tool["ruff"]) if "ruff" in declared.tool else None


def _mypy_settings(declared: Declared) -> Table | None:
    places = [read_ini(declared.folder / name) for name in ("mypy.ini", ".mypy.ini")]
    for place in (*places, declared.tool, declared.cfg):
        if "mypy" in place:
            return table(at(place, "mypy"))
    return None
