"""Use a second core for a check of many small files, where a thread would only wait for Python."""

import gc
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
    child = _start_child(prepare_child, check)
    if child is None:
        check()
        yield
        return
    try:
        yield
    except Exception:
        if not _has_passed(child):
            check()
        raise
    except BaseException:  # Ctrl-C
        _kill(child)
        raise
    if not _has_passed(child):
        check()


def _start_child(*steps: Callable[[], object]) -> int | None:
    """Fork a child that takes `steps` and exits with 0 if none fails. Returns its id.

    It forks only on Linux, with a core to spare, and with no thread that may hold a lock.
    """
    if sys.platform == "linux":
        with suppress(OSError):
            if len(os.sched_getaffinity(0)) > 1 and len(os.listdir("/proc/self/task")) == 1:
                if child := os.fork():
                    return child
                try:
                    _drop_handlers()
                    for step in steps:
                        step()
                    os._exit(0)
                finally:
                    os._exit(1)
    return None


def _drop_handlers() -> None:
    """Keep the program's finalizers and signal handlers from running in the child as well."""
    gc.disable()
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)


def _has_passed(child: int) -> bool:
    try:
        return os.waitpid(child, 0)[1] == 0
    except ChildProcessError:  # the program ignores SIGCHLD, or has reaped the child itself
        return False
    except BaseException:  # Ctrl-C
        _kill(child)
        raise


def _kill(child: int) -> None:
    if sys.platform == "linux":
        with suppress(ProcessLookupError, ChildProcessError):
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
