"""The layout of `--help`: commands grouped by job, and examples after each command's options."""

import ast
from pathlib import Path
from typing import Any

from typer.core import TyperCommand, TyperGroup

# Each name, with `_` for `-`, is a module of `commands` and the function in it.
COMMANDS_BY_JOB = {
    "Test a project": ["init", "run", "shell"],
    "Find what broke": ["bisect"],
    "Check a published package": ["audit"],
    "Publish evidence": ["release", "keygen"],
    "Check someone's evidence": ["verify", "why", "rerun", "unpack", "compare"],
    "Manage locks, images and the cache": ["lock", "build", "verify-sources", "cache"],
}
COMMANDS = [name for job in COMMANDS_BY_JOB.values() for name in job]


def description_of(command: str) -> str | None:
    """The docstring of a command's function, read without the imports that the command needs."""
    function = command.replace("-", "_")
    source = (Path(__file__).with_name("commands") / f"{function}.py").read_bytes()
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.FunctionDef) and statement.name == function:
            return ast.get_docstring(statement)
    return None


class GroupedCommands(TyperGroup):
    """The top-level help. It gives each command's whole summary, under the job that it serves."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands), default=0)
        for job, names in COMMANDS_BY_JOB.items():
            summaries = {name: self.commands[name].help or "" for name in names}
            with formatter.section(job):
                formatter.write_dl(
                    [(name.ljust(width), text.split("\n\n")[0]) for name, text in summaries.items()]
                )


class CommandWithExamples(TyperCommand):
    """One command's help. It shows placeholders and our own words, and never a Python type."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        for parameter in self.params:
            if parameter.param_type_name == "option" and parameter.metavar == "FILE...":
                args = _repeated(parameter.opts[0], args)
        try:
            return super().parse_args(ctx, args)
        except Exception as error:  # typer has no public name for its error of an unknown option
            if self.name == "run" and type(error).__name__ == "NoSuchOption":
                unknown: Any = error
                ctx.fail(
                    f"{unknown.format_message()}\nIf it is pytest's, put `--` before it, as in "
                    "`samerun run -- -x`."
                )
            raise

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = (each for each in self.params if each.param_type_name == "argument")
        return ["[OPTIONS]", *(each.metavar or "" for each in arguments)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        rows: dict[str, list[tuple[str, str]]] = {}
        for each in self.get_params(ctx):
            is_option = each.param_type_name == "option"
            label = " ".join([*(each.opts if is_option else []), each.metavar or ""]).strip()
            title = "Options" if is_option else "Arguments"
            rows.setdefault(title, []).append((label, getattr(each, "help", "")))
        for title in sorted(rows):
            with formatter.section(title):
                formatter.write_dl(rows[title])

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        examples = Path(__file__).with_name("examples.txt").read_text("utf-8")
        with formatter.section("Examples"):
            for line in examples.splitlines():
                if line.split()[:2] == ["samerun", self.name]:
                    formatter.write(f"  {line}\n")


def _repeated(option: str, words: list[str]) -> list[str]:
    """Turn `--file a b`, as a shell's glob gives it, into `--file a --file b` for typer."""
    result: list[str] = []
    is_in_list = False
    for word in words:
        if word.startswith("-"):
            is_in_list = word.partition("=")[0] == option
        elif is_in_list and result[-1] != option:
            result.append(option)
        result.append(word)
    return result
