"""Work out the values of one tox environment's settings, with substitutions made as in a cell."""

import posixpath
import re
import shlex
from pathlib import Path

from packaging.markers import InvalidMarker, Marker, UndefinedComparison, UndefinedEnvironmentName

from samerun.errors import SamerunError
from samerun.host.paths import off_shares
from samerun.init.environment import SITE_PACKAGES, UNKNOWN, python_named
from samerun.init.keys import plain_key
from samerun.init.tox.factors import applying_lines, holds
from samerun.init.tox.source import ToxSource, setting
from samerun.project.settings_files import Table, at, listed, read_text, table
from samerun.sources.folder import in_git
from samerun.sources.git import git

_MOST_STEPS = 20_000  # substitutions for one environment, since references can multiply
_CHARACTERS_IN_A_STEP = 1000
_MOST_DEPTH = 20
_NAME = "\1"  # stands for `{env_name}` until the word around it is known
_REFERENCE = re.compile(r"^\{\[(.+)\]([\w-]+)(?::(.*))?\}$", re.MULTILINE)
_INNERMOST = re.compile(r"(?<!\\)\{([^{}]*)(?<!\\)\}")
_MARKED = re.compile(r"""((?:"[^"]*"|'[^']*'|\\;|[^;])*+);(.*)""")
# Every cell has its own files, so the names of these need not tell environments apart.
_SCRATCH_FILE = re.compile(r"/tmp/|cov|report|junit")
_ON_LINUX = {
    "sys_platform": "linux",
    "platform_system": "Linux",
    "platform_machine": "x86_64",  # so that every machine writes the same plan
    "os_name": "posix",
}
# tox's substitutions, without their underscores, as they are in a cell.
_IN_A_CELL = {
    **dict.fromkeys(["toxinidir", "toxroot", "packageroot", "setupdir"], "/src"),
    **dict.fromkeys(["envtmpdir", "envlogdir", "toxworkdir", "workdir", "tempdir"], "/tmp"),
    **dict.fromkeys(["envpython", "basepython"], "python"),
    **dict.fromkeys(["homedir", "home"], "/home/cell"),
    **dict.fromkeys(["opts", "packages"], ""),  # of `install_command`
    "envdir": "/venv",
    "envbindir": "/venv/bin",
    "envname": _NAME,
    "pyimpl": "cpython",
    "/": "/",
    ":": ":",
    "envsitepackagesdir": SITE_PACKAGES,
}


class ToxSettings:
    """The settings of the environment `name`. One that cannot be used raises ValueError."""

    def __init__(self, source: ToxSource, name: str) -> None:
        self.name = name
        self.private_files: list[str] = []  # env files that were not read
        self._source = source
        self._steps = 0
        self._open_variables: set[str] = set()
        self._variables: Table = {}  # those whose markers hold, before substitutions
        self._define_all(source.value(name, "set_env"))

    def strings(self, key: str) -> list[str]:
        """The lines of a value in INI, or its strings in TOML."""
        value = self._resolved(self._source.value(self.name, key))
        parts = value if isinstance(value, list) else [value]  # a reference may give a whole list
        return [self._named(line) for part in parts for line in listed(part)]

    def words(self, key: str) -> list[str]:
        """The entries of a list that INI may also write with commas."""
        return " ".join(self.strings(key)).replace(",", " ").split()

    def text(self, key: str) -> str:
        return "".join(self.strings(key)[-1:])

    def flag(self, key: str) -> bool | None:
        value = self._resolved(self._source.value(self.name, key))
        if value is None or isinstance(value, bool):
            return value
        text = "".join(listed(value)[-1:]).lower()
        if text not in ("true", "1", "yes", "on", "false", "0", "no", "off", "", UNKNOWN):
            raise ValueError(f"{key} of {self.name} must be true or false")
        return text in ("true", "1", "yes", "on")

    def commands(self, key: str) -> list[list[str]]:
        value = self._resolved(self._source.value(self.name, key))
        if self._source.is_ini:
            try:
                commands = [shlex.split(line) for line in listed(value)]
            except ValueError as error:
                raise ValueError(f"a command of {self.name}: {error}") from None
        elif isinstance(value, list) and all(isinstance(item, list) for item in value):
            commands = [[word for word in item if isinstance(word, str)] for item in value]
        elif value is None or value == UNKNOWN:
            commands = []
        else:
            raise ValueError(f"{key} of {self.name} must be a list of lists of strings")
        return [[*map(self._named, words)] for words in commands if words]

    def variables(self) -> dict[str, str]:
        """Its `set_env`."""
        return {name: self._named(self._variable(name)) for name in self._variables}

    def _resolved(self, value: object) -> object:
        if self._source.is_ini:
            return None if value is None else self._substitute(str(value))
        return self._toml(value, self.name)

    def _named(self, text: str) -> str:
        return text.replace(_NAME, "cell" if _SCRATCH_FILE.search(text) else self.name)

    def _substitute(self, text: str, depth: int = 0) -> str:
        def value_of(found: re.Match[str]) -> str:
            self._step(depth)
            if reference := _REFERENCE.fullmatch(found[0]):
                return "\n".join(listed(self._substitute(self._referred(reference), depth + 1)))
            kind, _, rest = found[1].partition(":")
            if kind == "env" and (own := self._variable(rest.partition(":")[0])):
                return own
            if kind in ("posargs", "env", "tty"):  # as in a bare environment, without a terminal
                return rest if kind == "posargs" else rest.partition(":")[2]
            return _IN_A_CELL.get(plain_key(found[1]), UNKNOWN)

        while (replaced := _INNERMOST.sub(value_of, text)) != text:
            text = replaced
        self._steps += len(text) // _CHARACTERS_IN_A_STEP
        return text if depth else re.sub(r"\\([{}])", r"\1", text)

    def _referred(self, reference: re.Match[str]) -> str:
        """The lines that `{[section]key}` stands for."""
        self._step(0)
        section, key, default = reference.groups()
        if (value := setting(self._source.settings.get(section), key)) is not None:
            return applying_lines(value, self.name)
        if section.startswith("testenv:"):
            value = self._source.value(section.removeprefix("testenv:"), key)
        return str(value or default or "")

    def _define_ini(self, text: str) -> None:
        for _ in range(_MOST_DEPTH):  # a line may stand for another section's lines
            text = _REFERENCE.sub(self._referred, text)
        for line in listed(text):
            name, sign, value = line.partition("=")
            if line.startswith("file|"):
                self._define_from_file(line.removeprefix("file|"))
            elif sign:
                marked = _MARKED.fullmatch(value)
                value, marker = marked.groups() if marked else (value, "")
                self._define(name.strip(), value.strip().replace("\\;", ";"), marker.strip())

    def _define_all(self, given: object, depth: int = 0) -> None:
        self._step(depth)
        if isinstance(given, list):
            for part in given:
                self._define_all(part, depth + 1)
        elif at(given, "replace") == "ref":
            self._define_all(self._referred_toml(given), depth + 1)
        elif at(given, "replace") == "if":
            self._define_all(self._branch(given, self.name), depth + 1)
        elif isinstance(given, str):
            self._define_ini(given)
        elif given is not None and not isinstance(given, dict):
            raise ValueError(f"set_env of {self.name} must be a table")
        else:
            for name, value in table(given).items():
                if "value" in table(value):
                    self._define(name, value["value"], str(value.get("marker", "")))
                elif name == "file":
                    self._define_from_file(value)
                else:
                    self._define(name, value, "")

    def _define(self, name: str, value: object, marker: str) -> None:
        pythons = filter(None, map(python_named, self.name.split("-")))
        version = next(pythons, "").removesuffix("t")
        facts = _ON_LINUX | {"python_version": version, "python_full_version": f"{version}.99"}
        try:
            if marker and not version and re.search(r"python_(full_)?version", marker):
                self._variables[name] = UNKNOWN
            elif not marker or Marker(marker).evaluate(facts):
                self._variables[name] = value
            else:
                self._variables.pop(name, None)
        except (InvalidMarker, UndefinedComparison, UndefinedEnvironmentName):
            # Before tox had markers, a semicolon was part of the value.
            self._variables[name] = UNKNOWN

    def _define_from_file(self, given: object) -> None:
        folder = self._source.path.parent
        file = self._named("".join(listed(self._toml(given, self.name))))
        file = posixpath.normpath(file.removeprefix("/src/"))
        # A file that is not in Git often holds secrets, and a plan gets published.
        if not _is_tracked(folder, file):
            self.private_files.append(file.replace(UNKNOWN, "..."))
            return
        for line in listed(read_text(folder / file)):
            name, sign, value = line.partition("=")
            if sign and not line.startswith("#"):
                self._variables[re.sub(r"^export\s+", "", name.strip())] = value.strip()

    def _variable(self, name: str) -> str:
        """The value that `set_env` gives a variable, or "" within that value."""
        if name in self._open_variables:
            return ""
        self._step(len(self._open_variables))
        self._open_variables.add(name)
        try:
            return "".join(listed(self._toml(self._variables.get(name), self.name)))
        finally:
            self._open_variables.remove(name)

    def _toml(self, value: object, owner: str, depth: int = 0) -> object:
        """A TOML value with substitutions made. A list that is to extend another is spliced in."""
        self._step(depth)
        if isinstance(value, str):
            return self._substitute(value)
        if isinstance(value, list):
            items: list[object] = []
            for item in value:
                found = self._toml(item, owner, depth + 1)
                is_spliced = at(item, "extend") or at(item, "replace") == "posargs"
                if isinstance(found, list) and is_spliced:
                    items += found
                elif isinstance(item, str) and item.startswith("{posargs"):
                    items += str(found).split()
                else:
                    items.append(found)
            return items
        if at(value, "replace") == "ref":
            return self._toml(self._referred_toml(value), at(value, "env") or owner, depth + 1)
        if at(value, "replace") == "if":
            return self._toml(self._branch(value, owner), owner, depth + 1)
        if at(value, "replace") in ("posargs", "env"):
            own = self._variable(str(at(value, "name"))) if at(value, "name") else ""
            return own or self._toml(at(value, "default") or [], owner, depth + 1)
        return UNKNOWN if isinstance(value, dict) else value

    def _referred_toml(self, reference: object) -> object:
        if not (keys := listed(at(reference, "of"))):
            return self._source.value(str(at(reference, "env")), str(at(reference, "key")))
        return at(self._source.settings, *(key for key in keys if key not in ("tool", "tox")))

    def _branch(self, choice: object, owner: object) -> object:
        is_met = holds(str(at(choice, "condition")), str(owner))
        return table(choice).get("then" if is_met else "else", [])

    def _step(self, depth: int) -> None:
        self._steps += 1
        if self._steps > _MOST_STEPS or depth > _MOST_DEPTH:
            raise ValueError("tox's settings refer to each other without end")


def _is_tracked(folder: Path, file: str) -> bool:
    if UNKNOWN in file or not in_git(folder) or off_shares(folder, file).is_symlink():
        return False
    try:
        return bool(git(folder, "ls-files", "--", f":(literal){file}"))
    except SamerunError:  # as for a path outside the repository
        return False
