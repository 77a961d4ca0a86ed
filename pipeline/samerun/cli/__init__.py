"""The command line. It parses arguments, calls `samerun.api`, and prints what comes back."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

from samerun import __version__
from samerun.cli.encoding import restart_in_utf8_mode
from samerun.cli.file_errors import explained
from samerun.cli.help import COMMANDS_BY_JOB, CommandWithExamples, GroupedCommands
from samerun.cli.streams import Outlet, guard_streams
from samerun.cli.terminal import err, lines
from samerun.errors import Exit, SamerunError, unwritable_output


def make_app(arguments: Sequence[str]) -> typer.Typer:
    """The application, with only the command that `arguments` name loaded, or else with all."""
    app = typer.Typer(
        cls=GroupedCommands,
        epilog="`samerun COMMAND --help` shows a command's options, with examples.",
        no_args_is_help=True,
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
    """samerun is a hermetic test matrix for Python projects, with signed results that anyone can
    rerun.
    """


def main() -> None:
    """The `samerun` program."""
    restart_in_utf8_mode()
    output, errors = guard_streams()
    # Nearly every object lives until the command ends, so frequent garbage collection is wasted.
    gc.set_threshold(500_000)
    # Without this, pydantic searches every installed package for plugins, and runs them.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    # Containers are removed on the way out, also when CI cancels the job.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    status = 0
    try:
        _run_command()
    except SystemExit as leaving:
        status = int(leaving.code or 0)
    finally:
        gc.freeze()  # skips the garbage collection at exit
    # A failure outranks lost output, since scripts often forgive the status of a closed pipe.
    lost = _report_lost_output(output, errors)
    if status and threading.active_count() > 1:
        # Everything is cleaned up, but a normal exit would wait for unfinished downloads.
        os._exit(status)
    sys.exit(status or lost)


def _report_lost_output(output: Outlet, errors: Outlet) -> Exit:
    """Flush the streams, and return the exit status for what they could not write."""
    sys.stdout.flush()
    sys.stderr.flush()
    if output.failure and not isinstance(output.failure, BrokenPipeError):
        _show(unwritable_output(output.failure))
        return Exit.FAILED
    is_unread = any(isinstance(each.failure, BrokenPipeError) for each in (output, errors))
    return Exit.UNREAD if is_unread else Exit.OK


def _run_command() -> None:
    try:
        make_app(sys.argv[1:])(prog_name="samerun")
    except SamerunError as error:
        _fail(error)
    except OSError as error:
        _fail(explained(error))
    except KeyboardInterrupt:  # while the command was being loaded
        sys.exit(128 + signal.SIGINT)


def _fail(error: SamerunError) -> None:
    _show(error)
    sys.exit(error.exit_status)


def _show(error: SamerunError) -> None:
    word = "Refused" if error.exit_status == Exit.DISAGREES else "Error"
    err.print(lines(f"{word}: ", "bold red") + lines(error.problem))
    err.print(lines(error.next_step))
