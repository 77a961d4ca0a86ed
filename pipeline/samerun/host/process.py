"""What samerun's own process needs of the host, and of the programs on it."""

import _thread
import os
import shutil
import signal
import sys
import threading
from contextlib import suppress

if sys.platform == "darwin":
    import resource

_OPEN_FILES = 10240  # the most that macOS is sure to grant
_FINALIZER_SECONDS = 0.05

START_SSH_AGENT = "Start-Service ssh-agent" if sys.platform == "win32" else 'eval "$(ssh-agent)"'

# Python code that lets in-toto run `true`, the one command of our layouts, where there is none.
PROVIDE_TRUE = ""
if sys.platform == "win32":
    PROVIDE_TRUE = """
import sys, in_toto.runlib as runlib
execute = runlib.execute_link
runlib.execute_link = lambda command, *rest: execute(
    [sys.executable, "-I", "-c", ""] if command == ["true"] else command, *rest
)
"""


def notices_ctrl_c_while_waiting() -> bool:
    """Whether Ctrl-C ends a wait for a socket or a lock. On Windows it takes effect afterwards."""
    return sys.platform != "win32"


def find_program(name: str) -> str | None:
    """The program on PATH. On Windows, `shutil.which` would look in the current folder first."""
    if sys.platform == "win32":
        for folder in filter(os.path.isabs, os.get_exec_path()):
            if found := shutil.which(os.path.join(folder, f"{name}.exe")):
                return found
        return None
    return shutil.which(name)


def interrupt_on_termination() -> None:
    """Treat a request to end, as when CI cancels a job, like Ctrl-C."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if sys.platform == "win32":
        signal.signal(signal.SIGBREAK, signal.default_int_handler)


def repeat_swallowed_interrupts() -> None:
    """Python drops a Ctrl-C that comes during a finalizer. Have it raised again a moment later."""
    usual = sys.unraisablehook

    def hook(ignored: "sys.UnraisableHookArgs") -> None:
        if ignored.exc_type is KeyboardInterrupt:
            threading.Timer(_FINALIZER_SECONDS, _thread.interrupt_main).start()
        else:
            usual(ignored)

    sys.unraisablehook = hook


def allow_many_open_files() -> None:
    """Raise macOS's limit of 256, which one cell's model requests can exceed."""
    if sys.platform == "darwin":
        allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        if allowed < _OPEN_FILES:
            with suppress(ValueError):  # an administrator has lowered the system's own limit
                resource.setrlimit(resource.RLIMIT_NOFILE, (min(_OPEN_FILES, most), most))


def is_root() -> bool:
    """Whether samerun runs as Unix's superuser."""
    return sys.platform != "win32" and os.geteuid() == 0


def kill_group(leader: int) -> None:
    """Kill a process that was started in a new session, with its children. Windows has none."""
    if sys.platform != "win32":
        os.killpg(leader, signal.SIGKILL)
