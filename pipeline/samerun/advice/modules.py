"""Guess which project on an index brings a module, and notice a missing one in a log."""

import re
import sys
import tomllib
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from packaging.utils import canonicalize_name

from samerun.advice.programs import plan_line, table_name

_KNOWN = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
# How pytest says that it does not know something of a plugin's, by its spelling in that file.
_UNKNOWN_TO_PYTEST = {
    "{}()": r"fixture '(\w{1,80})' not found",
    "@{}": r"(?:Unknown pytest\.mark\.|'(?=\w{1,80}' not found in `markers`))(\w{1,80})",
    "{}=": r"Unknown config option: (\w{1,80})",
    "{}": r"(?:pytest|__main__\.py): error: unrecognized arguments: (.{1,1000})",
}
_MISSING = re.compile(r"ModuleNotFoundError: No module named '(\w{1,80})'")
# A frame of a traceback, as Python or pytest prints it, or else the error that ends one.
_FRAME_OR_MISSING = re.compile(
    r'^[ |]*File "(?P<file>[^"\n]+)", line \d'
    r"|^(?P<place>[^\s:]+):\d+: (?P<is_last>ModuleNotFoundError$)?"
    r"|^(?:E|[ |]*) *ModuleNotFoundError: No module named '(?P<module>\w{1,80})'",
    re.MULTILINE,
)


def project_of(module: str) -> str:
    """The name that the project of a top-level module most likely has."""
    return _KNOWN["projects"].get(module) or canonicalize_name(module)


def brings(project: str, module: str) -> bool:
    """Whether the project's name suggests that it has this top-level module."""
    name, guess = canonicalize_name(project), project_of(module)
    return name in (guess, f"py{guess}", f"python-{guess}", f"{guess}-binary", f"{guess}-py")


def lacks_module(line: str) -> bool:
    """Whether this line of a failure is Python's own word that a module is missing."""
    return "No module named" in line


def missing_names(log: str, own: Collection[str]) -> list[str]:
    """The top-level modules that `log` shows to be missing, besides `own` and Python's."""
    found = dict.fromkeys(_MISSING.findall(log))
    return [name for name in found if name not in own and name not in sys.stdlib_module_names][:8]


def importers(log: str) -> list[tuple[str, str]]:
    """Each missing top-level module in the tracebacks of `log`, with the file that imports it."""
    found: list[tuple[str, str]] = []
    last_file = ""
    for line in _FRAME_OR_MISSING.finditer(log):
        file = line["file"] or line["place"]
        if line["module"]:
            found.append((line["module"], last_file))
            last_file = ""
        elif line["is_last"] and found:  # pytest's long form names the last frame after the error
            found[-1] = (found[-1][0], file)
        elif not re.search(r"^<frozen |/importlib/", file):
            last_file = file
    return [(module, file) for module, file in found if file]


def undeclared(modules: Sequence[str]) -> str:
    """The advice for modules that the project's own code imports, and its metadata lacks."""
    projects = ", ".join(f'"{project_of(module)}"' for module in modules)
    return (
        f"Add {projects} to the project's dependencies, such as `[project] dependencies` in "
        "pyproject.toml. Check that the package has this name"
    )


def offered(modules: Sequence[str], offers: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """By module: the smallest of these extras or groups that has a requirement which brings it."""
    found: dict[str, str] = {}
    for name in sorted(offers, key=lambda name: len(offers[name])):
        projects = [re.split(r"[^\w.-]", line.strip())[0] for line in offers[name]]
        for module in modules:
            if any(brings(project, module) for project in projects):
                found.setdefault(module, name)
    return found


def missing_offer(key: str, found: Mapping[str, str], present: Sequence[str], snapshot: str) -> str:
    """The hint to add what `offered` found to the snapshot's `extras`, or the plan's `groups`."""
    place = "at the top of the plan"
    if key == "extras":
        place = f"under {table_name('snapshots', snapshot)}"
    line = plan_line(key, [*present, *found.values()])
    return (
        f"the image lacks the module {', '.join(found)}, which the project's own {key} bring. "
        f"Put this {place}, and run `samerun lock`: {line}"
    )


def missing_modules(
    log: str, requirements: Sequence[str], own: Collection[str], installed: Collection[str]
) -> str | None:
    """Name the modules and pytest plugins that `log` shows to be missing, with the line to add.

    `own` are names in the cell's own folder, which no package would bring. `installed` are the
    packages of its image.
    """
    names = missing_names(log, own)
    plugins = [plugin for plugin in _missing_plugins(log) if plugin not in installed]
    if not (names or plugins):
        return None
    line = plan_line("requirements", [*requirements, *map(project_of, names), *plugins])
    lacks = []
    if names:
        lacks.append(f"the module {', '.join(names)}")
    if plugins:
        lacks.append(f"the pytest plugin {', '.join(plugins)}")
    return (
        f"the image lacks {' and '.join(lacks)}. Check that the package has this name, put "
        f"this at the top of the plan, and run `samerun lock`: {line}"
    )


def _missing_plugins(log: str) -> list[str]:
    words = set()
    for spelling, pattern in _UNKNOWN_TO_PYTEST.items():
        for found in re.findall(pattern, log):
            words |= {spelling.format(word.partition("=")[0]) for word in found.split()}
    return [
        plugin
        for plugin, patterns in _KNOWN["plugins"].items()
        if any(fnmatchcase(word, pattern) for word in words for pattern in patterns.split())
    ]
