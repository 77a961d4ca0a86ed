"""Work out the settings of a project's tox environments, without running tox or its plugins."""

import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Self

from samerun.init.tox_factors import applies, expand, expand_toml, holds
from samerun.project.settings_files import Table, at, listed, read_ini, read_toml, table, unusable

UNKNOWN = "\0"  # stands for a substitution whose value only tox would know
SITE_PACKAGES = f"{UNKNOWN}site-packages"

_MOST_STEPS = 20_000  # substitutions for one environment, since references can multiply
_MOST_DEPTH = 20
_WHOLE_REFERENCE = re.compile(r"^\{\[(.+)\]([\w-]+)\}$", re.MULTILINE)
_CONDITION = re.compile(r"((?:[\w!.-]|,\s*|\{[\w!,.\s-]*\})+)\s*:(?:\s+(.*))?")
_INNERMOST = re.compile(r"(?<!\\)\{([^{}]*)(?<!\\)\}")
# tox's substitutions, without their underscores, as they are in a cell.
_IN_A_CELL = {
    **dict.fromkeys(["toxinidir", "toxroot", "packageroot", "setupdir"], "/src"),
    **dict.fromkeys(["envtmpdir", "envlogdir", "toxworkdir", "workdir", "tempdir"], "/tmp"),
    **dict.fromkeys(["envpython", "basepython"], "python"),
    "envdir": "/venv",
    "envbindir": "/venv/bin",
    "envname": "cell",
    "homedir": "/home/cell",
    "/": "/",
    ":": ":",
    "envsitepackagesdir": SITE_PACKAGES,
}


@dataclass(frozen=True)
class ToxEnvironment:
    """One environment's settings. Paths in them are those of a cell."""

    deps: list[str]
    groups: list[str]
    extras: list[str]
    variables: dict[str, str]
    passed: list[str]  # the variables that tox takes from its caller
    commands: list[list[str]]  # with those of `commands_pre` first
    base_python: str
    folder: str  # where the commands run
    may_fail: bool


class ToxSettings:
    """The tox settings in one of a project's files, in the INI or the TOML form."""

    def __init__(self, path: Path, settings: Table, is_ini: bool) -> None:
        self.path = path
        self._settings = settings
        self._is_ini = is_ini
        self._steps = 0
        self._open_variables: set[str] = set()
        self._variables = cache(self._read_variables)  # each variable's value asks for them

    @classmethod
    def find(cls, folder: Path) -> Self | None:
        """The settings that tox itself would use in `folder`, if there are any."""
        if (ini := read_ini(path := folder / "tox.ini")).keys() & {"tox", "testenv"}:
            return cls(path, ini, is_ini=True)
        if "tox:tox" in (ini := read_ini(path := folder / "setup.cfg")):
            return cls(path, ini | {"tox": ini["tox:tox"]}, is_ini=True)
        own = table(at(read_toml(path := folder / "pyproject.toml"), "tool", "tox"))
        if isinstance(legacy := own.get("legacy_tox_ini"), str):
            return cls(path, read_ini(path, legacy), is_ini=True)
        if own or (own := read_toml(path := folder / "tox.toml")):
            return cls(path, own, is_ini=False)
        return None

    def names(self) -> list[str]:
        """The environments that a bare `tox` runs."""
        with self._naming_the_file():
            if not self._is_ini:
                return expand_toml(_get(self._settings, "envlist")) or ["py"]
            lines = listed(_get(self._settings.get("tox"), "envlist"))
            return expand(",".join(line.partition("#")[0] for line in lines)) or ["py"]

    def other_names(self) -> list[str]:
        """The environments that have settings of their own, and that a bare `tox` does not run."""
        if self._is_ini:
            sections = (each[8:] for each in self._settings if each.startswith("testenv:"))
            with self._naming_the_file():
                defined = [name for section in sections for name in expand(section)]
        else:
            defined = list(table(self._settings.get("env")))
        usual = set(self.names())
        return [name for name in defined if name not in usual and not name.startswith(".")]

    def environment(self, name: str) -> ToxEnvironment:
        """The settings of the environment `name`, which `names` need not list."""
        self._steps = 0
        with self._naming_the_file():
            return self._environment(name)

    def _environment(self, name: str) -> ToxEnvironment:
        def strings(key: str) -> list[str]:
            value = self._value(name, key)
            return self._lines(name, value) if self._is_ini else listed(self._toml(value, name))

        commands = [*self._commands(name, "commandspre"), *self._commands(name, "commands")]
        variables = {key: self._variable(name, key) for key in self._variables(name)}
        may_fail = self._value(name, "ignoreoutcome") is True
        return ToxEnvironment(
            deps=[line.replace("/src", ".") for line in strings("deps")],
            groups=_words(strings("dependencygroups")),
            extras=_words(strings("extras")),
            variables=variables,
            passed=" ".join(strings("passenv")).replace(",", " ").split(),
            commands=commands,
            base_python="".join(strings("basepython")[:1]),
            folder="".join(strings("changedir")[-1:]),
            may_fail=may_fail or "".join(strings("ignoreoutcome")[-1:]).lower() == "true",
        )

    def _value(self, name: str, key: str) -> object:
        """The environment's own value for `key`, or else that of the base environment."""
        if self._is_ini:
            own = [
                settings
                for section, settings in self._settings.items()
                if section.startswith("testenv:") and name in expand(section[8:])
            ]
            tables = [*own, self._settings.get("testenv")]
        else:
            templates = table(self._settings.get("env_base"))
            tables = [
                at(self._settings, "env", name),
                *(each for start, each in templates.items() if name.startswith(f"{start}-")),
                self._settings.get("env_run_base"),
            ]
        return next((found for each in tables if (found := _get(each, key)) is not None), None)

    def _commands(self, name: str, key: str) -> Iterator[list[str]]:
        value = self._value(name, key)
        if not self._is_ini:
            found = self._toml(value, name)
            yield from filter(None, map(listed, found if isinstance(found, list) else ()))
            return
        for line in self._lines(name, value):
            try:
                yield shlex.split(line)
            except ValueError as error:
                raise unusable(self.path, f"a command of {name}: {error}") from None

    def _lines(self, name: str, value: object) -> list[str]:
        """The lines of an INI value that apply to the environment, with substitutions made."""
        return listed(self._substitute(_applying(name, value), name))

    def _substitute(self, text: str, name: str, depth: int = 0) -> str:
        def value_of(found: re.Match[str]) -> str:
            self._step(depth)
            if reference := _WHOLE_REFERENCE.fullmatch(found[0]):
                lines = self._substitute(self._referred(name, reference), name, depth + 1)
                return "\n".join(listed(lines))
            kind, _, rest = found[1].partition(":")
            if kind == "env" and (own := self._variable(name, rest.partition(":")[0])):
                return own
            if kind in ("posargs", "env", "tty"):  # as in a bare environment, without a terminal
                return rest if kind == "posargs" else rest.partition(":")[2]
            return _IN_A_CELL.get(found[1].replace("_", ""), UNKNOWN)

        while (replaced := _INNERMOST.sub(value_of, text)) != text:
            text = replaced
        return text if depth else re.sub(r"\\([{}])", r"\1", text)

    def _read_variables(self, name: str) -> Table:
        """The environment's `set_env`, before substitutions in its values."""
        given = self._value(name, "setenv")
        if not self._is_ini:
            return table(given)
        text = _applying(name, given)
        for _ in range(_MOST_DEPTH):  # a line may stand for another section's lines
            text = _WHOLE_REFERENCE.sub(partial(self._referred, name), text)
        pairs = (line.partition("=") for line in text.splitlines())
        return {key.strip(): value.strip() for key, sign, value in pairs if sign}

    def _referred(self, name: str, reference: re.Match[str]) -> str:
        self._step(0)
        return _applying(
            name, _get(self._settings.get(reference[1]), reference[2].replace("_", ""))
        )

    def _variable(self, name: str, variable: str) -> str:
        """The value that the environment's `set_env` gives a variable, or "" within that value."""
        if variable in self._open_variables:
            return ""
        self._step(len(self._open_variables))
        self._open_variables.add(variable)
        try:
            return "".join(listed(self._toml(self._variables(name).get(variable), name)))
        finally:
            self._open_variables.remove(variable)

    def _toml(self, value: object, name: str, depth: int = 0) -> object:
        """A TOML value with substitutions made. A list that is to extend another is spliced in."""
        self._step(depth)
        if isinstance(value, str):
            return self._substitute(value, name)
        if isinstance(value, list):
            items: list[object] = []
            for item in value:
                found = self._toml(item, name, depth + 1)
                is_spliced = at(item, "extend") or at(item, "replace") == "posargs"
                if isinstance(found, list) and is_spliced:
                    items += found
                elif isinstance(item, str) and item.startswith("{posargs"):
                    items += str(found).split()
                else:
                    items.append(found)
            return items
        if at(value, "replace") == "ref":
            own = ["env", at(value, "env"), at(value, "key")]
            keys = [key for key in listed(at(value, "of")) or own if key not in ("tool", "tox")]
            owner = str(at(value, "env") or name)
            return self._toml(at(self._settings, *map(str, keys)), owner, depth + 1)
        if at(value, "replace") == "if":
            branch = "then" if holds(str(at(value, "condition")), name) else "else"
            return self._toml(at(value, branch) or [], name, depth + 1)
        if at(value, "replace") in ("posargs", "env"):
            return self._toml(at(value, "default") or [], name, depth + 1)
        return UNKNOWN if isinstance(value, dict) else value

    def _step(self, depth: int) -> None:
        self._steps += 1
        if self._steps > _MOST_STEPS or depth > _MOST_DEPTH:
            raise unusable(self.path, "tox's settings refer to each other without end")

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise unusable(self.path, error) from None


def _applying(name: str, value: object) -> str:
    """The lines of an INI value that apply to the environment `name`, without their conditions."""
    kept = []
    goes_on = False  # whether a line that was left out ends in a backslash
    for line in listed(value):
        line = re.split(r"(?:^|\s)#", line)[0].strip()
        found, went_on, goes_on = _CONDITION.fullmatch(line), goes_on, False
        if went_on and not found:
            goes_on = line.endswith("\\")
            continue
        if found:
            if not applies(found[1], name):
                goes_on = line.endswith("\\")
                continue
            line = found[2] or ""
        kept.append(line)
    return re.sub(r"\s*\\\n", " ", "\n".join([*kept, ""]))


def _get(settings: object, key: str) -> object:
    """A setting in any of its spellings, such as `setenv` and `set_env`."""
    return next((v for name, v in table(settings).items() if name.replace("_", "") == key), None)


def _words(lines: list[str]) -> list[str]:
    return re.findall(r"[\w.-]+", " ".join(lines))
