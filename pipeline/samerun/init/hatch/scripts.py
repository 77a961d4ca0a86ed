"""Turn a Hatch environment's scripts into commands, with its `{fields}` filled in as in a cell."""

import re
from dataclasses import replace

from samerun.init.environment import UNKNOWN, Command, shell_commands
from samerun.init.hatch.matrices import Expanded
from samerun.project.settings_files import table

_INNERMOST = re.compile(r"\{([^{}]*)\}")
_IN_A_CELL = {"root": "/src", "home": "/home/cell", "/": "/", ";": ":", "env_type": "virtual"}
_MOST_COMMANDS = 500
_MOST_FIELDS = 1000


class Scripts:
    """The scripts and variables of one environment. Bad ones raise ValueError."""

    def __init__(self, environment: Expanded, own_variables: dict[str, str]) -> None:
        """`own_variables` are those that Hatch itself sets for the scripts' fields."""
        self._environment = environment
        self._scripts = table(environment.settings.get("scripts"))
        self._known = dict(own_variables)
        self.variables: dict[str, str] = {}
        for name, value in table(environment.settings.get("env-vars")).items():
            if not isinstance(value, str):
                raise ValueError(f"env-vars.{name} of {environment.name} must be a string")
            self.variables[name] = self._known[name] = self.filled(value)

    def commands(self, line: str) -> list[Command]:
        """The commands that `hatch run LINE` runs, where `line` may start with a script's name."""
        commands: list[Command] = []
        self._add(commands, line, may_fail=False, callers=[])
        return commands

    def filled(self, text: str, arguments: str = "") -> str:
        """`text` with a value for each field."""

        def value_of(found: re.Match[str]) -> str:
            kind, _, rest = found[1].partition(":")
            name, has_default, default = rest.partition(":")
            if kind == "args":
                return arguments or rest
            if kind in ("env", "matrix"):
                known = self._known if kind == "env" else self._environment.variables
                return known.get(name, default if has_default else UNKNOWN)
            if kind == "root" and rest in ("uri", "real"):
                return "file:///src" if rest == "uri" else "/src"
            if kind == "verbosity":
                return "" if name == "flag" else "0"
            return (
                self._environment.name if kind == "env_name" else _IN_A_CELL.get(found[1], UNKNOWN)
            )

        # Doubled braces stand for themselves, so they are set aside meanwhile.
        text = re.sub(r"\{\{(.*?)\}\}", "\1\\1\2", text)
        for _ in range(_MOST_FIELDS):
            text, count = _INNERMOST.subn(value_of, text, count=1)
            if not count:
                return text.replace("\1", "{").replace("\2", "}")
        raise ValueError(f"the fields of {self._environment.name} refer to each other without end")

    def _add(self, commands: list[Command], line: str, may_fail: bool, callers: list[str]) -> None:
        may_fail |= line.startswith("- ")
        line = line.removeprefix("- ").strip()
        name, _, arguments = line.partition(" ")
        if name in callers or len(commands) > _MOST_COMMANDS or len(callers) > 20:
            raise ValueError(f"the script {name} of {self._environment.name} calls itself")
        if name not in self._scripts:
            for command in shell_commands(line, self.variables):
                commands.append(replace(command, must="run") if may_fail else command)
            return
        script = self._scripts[name]
        for step in script if isinstance(script, list) else [script]:
            if not isinstance(step, str):
                raise ValueError(f"scripts.{name} of {self._environment.name} must be strings")
            self._add(commands, self.filled(step, arguments.strip()), may_fail, [*callers, name])
