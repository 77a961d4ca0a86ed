"""The command line. It parses arguments, calls `samerun.api`, and prints what comes back."""

import errno
import gc
import os
import signal
import sys
import threading
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

from samerun import __version__, api
from samerun.cli.help import COMMANDS_BY_JOB, CommandWithExamples, GroupedCommands
from samerun.cli.terminal import err, lines
from samerun.errors import Exit, SamerunError


def make_app(arguments: Sequence[str]) -> typer.Typer:
    """The application, with only the command that `arguments` name loaded, or else with all."""
    app = typer.Typer(
        cls=GroupedCommands,
        epilog="`samerun COMMAND --help` shows a command's options, with examples.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_samerun)
    names = [name for job in COMMANDS_BY_JOB.values() for name in job]
    for name in [name for name in names if name in arguments[:1]] or names:
        function = name.replace("-", "_")
        module = import_module(f"samerun.cli.commands.{function}")
        register = app.command(name, cls=CommandWithExamples, epilog=module.EXAMPLES)
        register(getattr(module, function))
    return app


def _print_version(asked: bool) -> None:
    if asked:
        print(f"samerun {__version__}")
        raise typer.Exit


def _samerun(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Turn "this fails on release A and passes on B" into evidence that a stranger can check."""


def main() -> None:
    """The `samerun` program."""
    # Nearly every object lives until the command ends, so frequent garbage collection is wasted.
    gc.set_threshold(500_000)
    # Without this, pydantic searches every installed package for plugins, and runs them.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    # Containers are removed on the way out, also when CI cancels the job.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        _run_command()
    except SystemExit as leaving:
        if isinstance(leaving.code, int) and leaving.code and threading.active_count() > 1:
            # Everything is cleaned up, but a normal exit would wait for unfinished downloads.
            sys.stdout.flush()
            os._exit(leaving.code)
        raise
    finally:
        gc.freeze()  # skips the garbage collection at exit


def _run_command() -> None:
    try:
        make_app(sys.argv[1:])(prog_name="samerun")
    except SamerunError as error:
        _fail(error)
    except OSError as error:
        _fail(_explained(error))


def _explained(error: OSError) -> SamerunError:
    problem = (
        f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}."
    )
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return SamerunError(
            problem,
            f"Free some space. The cache is {api.cache_folder()}: `samerun cache --prune` "
            "empties it, and SAMERUN_CACHE moves it.",
        )
    return SamerunError(problem, "Check the path and its permissions, and try again.")


def _fail(error: SamerunError) -> None:
    word = "Refused" if error.exit_status == Exit.DISAGREES else "Error"
    err.print(lines(f"{word}: ", "bold red") + lines(error.problem))
    err.print(lines(error.next_step))
    sys.exit(error.exit_status)
