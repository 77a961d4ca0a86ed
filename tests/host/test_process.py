import subprocess
import sys

INTERRUPTED_IN_A_FINALIZER = """
import signal, time
from samerun.host.process import repeat_swallowed_interrupts

class Garbage:
    def __del__(self):
        signal.default_int_handler(signal.SIGINT, None)

signal.signal(signal.SIGINT, signal.default_int_handler)
repeat_swallowed_interrupts()
try:
    Garbage()
    for _ in range(3000):
        time.sleep(0.01)
except KeyboardInterrupt:
    print("interrupted")
"""


def test_ctrl_c_during_a_finalizer_is_not_lost():
    command = [sys.executable, "-c", INTERRUPTED_IN_A_FINALIZER]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("interrupted\n", "")
