"""The command line. It parses arguments, calls `samerun.api`, and prints what comes back."""

import atexit
import errno
import gc
import os
import signal
import sys
import threading
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from samerun import __version__, api
from samerun.cli.encoding import restart_in_utf8_mode
from samerun.cli.help import COMMANDS, CommandWithExamples, GroupedCommands, description_of
from samerun.cli.streams import Outlet, guard_streams
from samerun.errors import NO_ROOM, Exit, SamerunError, as_error, unwritable_output
from samerun.host.process import allow_many_open_files, interrupt_on_termination

# Windows' shells leave patterns such as dist/* to the program. Other commands take patterns of
# their own, such as `--check "unit*"`, which must not turn into the names of files.
_TAKE_MANY_FILES = {"verify", "compare"}
_VERSION = f"samerun {__version__}"


def make_app(arguments: Sequence[str]) -> typer.Typer:
    """The application, with only the command that `arguments` name loaded, or else with all.

    For samerun's own help, none is loaded.
    """
    app = typer.Typer(
        cls=GroupedCommands,
        epilog="`samerun COMMAND --help` shows a command's options, with examples.",
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_samerun)
    if list(arguments) == ["--help"]:
        for name in COMMANDS:
            app.command(name, help=description_of(name))(lambda: None)
        return app
    for name in [name for name in COMMANDS if name in arguments[:1]] or COMMANDS:
        function = name.replace("-", "_")
        module = import_module(f"samerun.cli.commands.{function}")
        app.command(name, cls=CommandWithExamples)(getattr(module, function))
    return app


def _print_version(asked: bool) -> None:
    if asked:
        print(_VERSION)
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
    interrupt_on_termination()
    allow_many_open_files()
    try:
        status = _run_command()
    finally:
        gc.freeze()  # skips the garbage collection at exit
    # A failure outranks lost output, since scripts often forgive the status of a closed pipe.
    lost = _report_lost_output(output, errors)
    if status and threading.active_count() > 1:
        # Everything is cleaned up, but a normal exit would wait for unfinished downloads.
        os._exit(status)
    atexit.register(_leave_quickly, status or lost)
    sys.exit(status or lost)


def _leave_quickly(status: int) -> None:
    """End the process without freeing each module and object, which is slow and of no use.

    Python calls this once its threads have ended, and before the other exit functions.
    """
    atexit.unregister(_leave_quickly)
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def _report_lost_output(output: Outlet, errors: Outlet) -> Exit:
    """Flush the streams, and return the exit status for what they could not write."""
    sys.stdout.flush()
    sys.stderr.flush()
    if output.failure and not isinstance(output.failure, BrokenPipeError):
        return _report(unwritable_output(output.failure))
    is_unread = any(isinstance(outlet.failure, BrokenPipeError) for outlet in (output, errors))
    return Exit.UNREAD if is_unread else Exit.OK


def _run_command() -> int:
    if sys.argv[1:] == ["--version"]:  # typer would load pydantic to read this flag
        print(_VERSION)
        return Exit.OK
    try:
        expands = not _TAKE_MANY_FILES.isdisjoint(sys.argv[1:2])
        make_app(sys.argv[1:])(prog_name="samerun", windows_expand_args=expands)
    except SystemExit as leaving:
        return int(leaving.code or 0)
    except SamerunError as error:
        return _report(error)
    except OSError as error:
        if error.errno in NO_ROOM:
            return _report(SamerunError(as_error(error).problem, _remedy(error)))
        return _report(as_error(error))
    except KeyboardInterrupt:  # while the command was being loaded
        return 128 + signal.SIGINT
    return Exit.OK


def _report(error: SamerunError) -> Exit:
    from samerun.cli.terminal import print_error  # noqa: PLC0415 (--help starts without rich)

    print_error(error)
    return error.exit_status


def _remedy(error: OSError) -> str:
    """What to do about a full disk, or a file that is too large."""
    if error.errno == errno.EFBIG:
        return "Raise `ulimit -f`, or use a disk that allows larger files."
    cache = api.cache_folder()
    disk = _mount_point(Path(error.filename or "."))
    what = "Your quota on the" if error.errno == errno.EDQUOT else "The"
    full = f"{what} disk that is mounted at {disk} is full. Free some space there."
    if _mount_point(cache).stat().st_dev != disk.stat().st_dev:
        return f"{full} samerun's cache is on another disk."
    return (
        f"{full} It has samerun's cache, {cache}: `samerun cache --prune` empties that, "
        "SAMERUN_CACHE_LIMIT keeps it smaller, and SAMERUN_CACHE moves it."
    )


def _mount_point(path: Path) -> Path:
    path = path.resolve()
    return next(folder for folder in (path, *path.parents) if os.path.ismount(folder))
