"""Name the programs and libraries that a log shows to be missing, and packages that have them."""

import json
import re
import tomllib
from collections.abc import Iterable, Sequence
from pathlib import Path

from samerun.core.judge.logs import NOT_FOUND_BY_SHELL

_KNOWN = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
_PACKAGES: dict[str, str] = {name: name for name in _KNOWN["named_after_what_they_bring"].split()}
for _package, _things in _KNOWN["brings"].items():
    _PACKAGES |= dict.fromkeys([_package, *_things.split()], _package)

_NAME = r"([\w+][\w.+-]{0,99})"
_SURELY_MISSING = re.compile(
    rf"(?<![\w.+-]){_NAME}\.so[\d.]*: cannot open shared object file"
    r"|fatal error: (\w[\w./+-]{0,99}\.h(?:pp)?): No such file"
    rf"|{NOT_FOUND_BY_SHELL}"
    rf"|(?<![\w.+-]){_NAME} executable not found"
    rf"|env: \W{_NAME}\W: No such file"
    rf"|could not start '{_NAME}': No such file"
    rf"|command '{_NAME}' failed: No such file"
    rf"|in _execute_child\n.*\n.*No such file or directory: '{_NAME}'"
)
# Its library would not help: a cell has no network.
_GITS_NETWORK_HELPER = re.compile(r"git-remote-https: error while loading .*")
# These may be about something else, such as a data file. They count only for a name that we know.
_PERHAPS_MISSING = re.compile(
    rf"No such file or directory: (?:PosixPath\()?'{_NAME}'"
    rf"|[Ff]ailed to find {_NAME}|Bad {_NAME} executable|could not be found for {_NAME}"
    rf"|pkg-config --exists {_NAME}|Package '?{_NAME}'?(?: was|,.*,)? not found"
)


def absent_programs(log: str) -> list[str]:
    """The programs and libraries that `log` shows to be missing."""
    log = _GITS_NETWORK_HELPER.sub("", log)
    names = [found[found.lastindex or 0] for found in _SURELY_MISSING.finditer(log)]
    perhaps = (found[found.lastindex or 0].rstrip(".") for found in _PERHAPS_MISSING.finditer(log))
    return names + [name for name in perhaps if name in _PACKAGES]


def missing_programs(log: str, programs: Sequence[str], of_check: Sequence[str] = ()) -> str | None:
    """Say what `log` shows to be missing, with the plan's new `programs` line if it is known."""
    names, present = absent_programs(log), [*programs, *of_check]
    # A build may try several names for a library that the image does have.
    names = [name for name in dict.fromkeys(names) if not _is_listed(name, present)][:5]
    if not names:
        return None
    problem = f"the image lacks {', '.join(names)}"
    if not (packages := [package for name in names for package in packages_of(name)]):
        return f"{problem}. If a conda-forge package has that, add it to the plan's `programs`."
    line = plan_line("programs", [*programs, *packages])
    return f"{problem}. Put this at the top of the plan, and run `samerun lock`: {line}"


def packages_of(program: str) -> list[str]:
    """The conda-forge packages that bring a well-known program. Empty for any other."""
    return _PACKAGES.get(program, "").split()


def _is_listed(name: str, programs: Sequence[str]) -> bool:
    return name in _PACKAGES and set(packages_of(name)) <= set(programs)


def table_name(kind: str, name: str) -> str:
    """How a plan heads a snapshot's or a check's table, such as `[snapshots."1.0"]`."""
    return f'[{kind}."{name}"]' if "." in name else f"[{kind}.{name}]"


def plan_line(key: str, values: Iterable[str]) -> str:
    """A line for a plan that sets `key` to a list, such as `programs = ["git"]`."""
    return f"{key} = {json.dumps(list(dict.fromkeys(values)), ensure_ascii=False)}"
