"""Use a second core for a check of many small files, where a thread would only wait for Python."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress


@contextmanager
def checking_meanwhile(
    check: Callable[[], object], prepare_child: Callable[[], object]
) -> Iterator[None]:
    """Do `check` in a child process during the block, or where that is not safe, before it.

    The outcome is the same either way: unless the child reports success, this process does the
    check too, and its error replaces that of the block. So the check must change nothing.
    """
    child = _fork()
    if child is None:
        check()
        yield
        return
    if child == 0:
        try:
            prepare_child()
            check()
            os._exit(0)
        finally:
            os._exit(1)
    try:
        yield
    except BaseException as error:
        if not isinstance(error, Exception):  # Ctrl-C
            with suppress(ProcessLookupError):
                os.kill(child, signal.SIGTERM)
            _has_passed(child)
        elif not _has_passed(child):
            check()
        raise
    if not _has_passed(child):
        check()


def _fork() -> int | None:
    """Fork, but only on Linux, with a core to spare, and with no thread that may hold a lock."""
    if sys.platform == "linux":
        with suppress(OSError):
            if len(os.sched_getaffinity(0)) > 1 and len(os.listdir("/proc/self/task")) == 1:
                return os.fork()
    return None


def _has_passed(child: int) -> bool:
    try:
        return os.waitpid(child, 0)[1] == 0
    except ChildProcessError:  # the program ignores SIGCHLD
        return False
