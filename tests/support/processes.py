import time
from contextlib import suppress
from pathlib import Path


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return found


def running(marker):
    """The processes that have `marker` as an argument. A container's show on its host too."""
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if marker.encode() in file.read_bytes().split(b"\0"):
                found.append(int(file.parent.name))
    return found


def descends_from(pid, ancestor):
    with suppress(OSError):
        while pid > 1 and pid != ancestor:
            pid = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
    return pid == ancestor
