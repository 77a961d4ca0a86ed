"""A check in a child process has the outcome that it has in this one, whatever befalls either."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")

PROGRAM = """
import gc, os, signal, time
from samerun.host.forks import checking_meanwhile

os.sched_getaffinity = lambda _: {{0, 1}}
parent = os.getpid()
{before}

def check():
    if os.getpid() != parent:
        {child}
    raise ValueError

try:
    with checking_meanwhile(check, lambda: None):
        {block}
except BaseException as error:
    print(type(error).__name__)
try:
    os.waitpid(-1, os.WNOHANG)
    print("a child is left")
except ChildProcessError:
    pass
"""


def outcome(before="", child="pass", block="pass"):
    code = PROGRAM.format(before=before, child=child, block=block)
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=20)
    return (done.stdout + done.stderr).strip()


@pytest.mark.parametrize(
    "parts",
    [
        {"block": "raise KeyError"},
        {"child": "signal.raise_signal(signal.SIGKILL)"},
        {"before": "signal.signal(signal.SIGCHLD, signal.SIG_IGN)"},
        {
            "before": "signal.signal(signal.SIGHUP, lambda *_: os._exit(0))",
            "child": "signal.raise_signal(signal.SIGHUP)",
        },
        {
            "before": "class Litter:\n"
            "    def __init__(self): self.cycle = self\n"
            "    def __del__(self, pid=os.getpid, leave=os._exit): pid() == parent or leave(0)\n"
            "gc.collect(); Litter()",
            "child": "lists = [[] for _ in range(10_000)]",
        },
    ],
    ids=["the block fails", "killed", "no status", "a signal's handler", "a finalizer"],
)
def test_a_failing_check_always_fails(parts):
    assert outcome(**parts) == "ValueError"


@pytest.mark.parametrize(
    "block",
    ["raise KeyboardInterrupt", "signal.setitimer(signal.ITIMER_REAL, 0.1)"],
    ids=["in the block", "after it"],
)
def test_an_interrupt_ends_the_child(block):
    before = "signal.signal(signal.SIGALRM, signal.default_int_handler)\n"
    before += "signal.signal(signal.SIGTERM, signal.SIG_IGN)"
    assert outcome(before, child="time.sleep(25)", block=block) == "KeyboardInterrupt"
