"""Turn a Hatch environment's scripts into commands, with its `{fields}` filled in as in a cell."""

import re
from dataclasses import replace

from samerun.init.environment import UNKNOWN, Command, shell_commands
from samerun.init.hatch.matrices import Expanded
from samerun.project.settings_files import table

_INNERMOST = re.compile(r"\{([^{}]*)\}")
_IN_A_CELL = {"root": "/src", "home": "/home/cell", "/": "/", ";": ":", "env_type": "virtual"}
_MOST_COMMANDS = 500
_MOST_DEPTH = 20
_MOST_FIELDS = 1000
_LONGEST_TEXT = 100_000


class Scripts:
    """The scripts and variables of one environment. Bad ones raise ValueError."""

    def __init__(self, environment: Expanded, own_variables: dict[str, str]) -> None:
        """`own_variables` are those that Hatch itself sets for the scripts' fields."""
        self._environment = environment
        self._scripts = (
            environment.settings.get("extra-scripts", {}) | environment.settings["scripts"]
        )
        self._expanded: dict[str, list[str]] = {}
        self._known = dict(own_variables)
        self.variables: dict[str, str] = {}
        for name, value in table(environment.settings.get("env-vars")).items():
            if not isinstance(value, str):
                raise ValueError(f"env-vars.{name} of {environment.name} must be a string")
            self.variables[name] = self._known[name] = self.filled(value)

    @property
    def names(self) -> list[str]:
        return [*self._scripts]

    def commands(self, line: str) -> list[Command]:
        """The commands that `hatch run LINE` runs, where `line` may start with a script's name."""
        name, _, arguments = line.partition(" ")
        commands = []
        for step in self._lines(name, []) if name in self._scripts else [line]:
            text = self.filled(step.removeprefix("- "), arguments)
            for command in shell_commands(text, self.variables):
                commands.append(replace(command, must="run") if step.startswith("- ") else command)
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
            if len(text) > _LONGEST_TEXT:
                break
            if not count:
                return text.replace("\1", "{").replace("\2", "}")
        raise ValueError(f"the fields of {self._environment.name} refer to each other without end")

    def _lines(self, name: str, callers: list[str]) -> list[str]:
        """A script's lines, with those of the scripts that it calls in place of the calls."""
        place = f"the script {name} of {self._environment.name}"
        if name in callers or len(callers) > _MOST_DEPTH:
            raise ValueError(f"{place} calls itself")
        if name in self._expanded:
            return self._expanded[name]
        script, lines = self._scripts[name], []
        for line in script if isinstance(script, list) else [script]:
            if not isinstance(line, str):
                raise ValueError(f"{place} must be a string or a list of strings")
            called, _, arguments = line.removeprefix("- ").partition(" ")
            if called not in self._scripts:
                lines.append(line)
                continue
            # Hatch appends these arguments. Only those of its command line fill in `{args}`.
            prefix = "- " if line.startswith("- ") and not arguments else ""
            for inner in self._lines(called, [*callers, name]):
                lines.append(f"{prefix}{inner} {arguments}".replace("- - ", "- ", 1).strip())
            if len(lines) > _MOST_COMMANDS:
                raise ValueError(f"{place} has over {_MOST_COMMANDS} commands")
        self._expanded[name] = lines
        return lines
