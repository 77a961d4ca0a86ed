"""The command line. Each command imports what it needs only when it is called."""

import errno
import gc
import os
import signal
import sys
import threading
from typing import Annotated

import typer

from samerun import __version__
from samerun.cli import cache, compare, init, keygen, pipeline, shell, verify, why
from samerun.errors import Exit, SamerunError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    init.init,
    pipeline.lock,
    pipeline.build,
    pipeline.verify_sources,
    pipeline.run,
    shell.shell,
    keygen.keygen,
    pipeline.release,
    verify.verify,
    pipeline.rerun,
    compare.compare,
    why.why,
    cache.cache,
):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"samerun {__version__}")
        raise typer.Exit


@app.callback()
def _samerun(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Turn "this fails on release A and passes on B" into evidence that a stranger can check."""


def main() -> None:
    # Nearly all that a command makes lives until it ends, so searches for garbage only cost.
    gc.set_threshold(500_000)
    # Or pydantic would look through every installed package for plugins, and run them.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    # Containers are removed on the way out, also when CI cancels the job.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        _run_command()
    except SystemExit as leaving:
        if isinstance(leaving.code, int) and leaving.code and threading.active_count() > 1:
            # All is cleaned up, and Python would still wait for every download under way.
            sys.stdout.flush()
            os._exit(leaving.code)
        raise
    finally:
        gc.freeze()  # spares Python a last search on its way out


def _run_command() -> None:
    try:
        app(prog_name="samerun")
    except SamerunError as error:
        _fail(error)
    except OSError as error:
        _fail(_explained(error))


def _explained(error: OSError) -> SamerunError:
    problem = (
        f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}."
    )
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        from samerun.cache import cache_folder

        return SamerunError(
            problem,
            f"Free some space. The cache is {cache_folder()}: `samerun cache --prune` empties it, "
            "and SAMERUN_CACHE moves it.",
        )
    return SamerunError(problem, "Check the path and its permissions, and try again.")


def _fail(error: SamerunError) -> None:
    from samerun.cli.terminal import err, lines

    word = "Refused" if error.exit_status == Exit.DISAGREES else "Error"
    err.print(lines(f"{word}: ", "bold red") + lines(error.problem))
    err.print(lines(error.next_step))
    sys.exit(error.exit_status)
