"""Run a container engine in namespaces and a root folder of its own. It needs root.

The engine sees no file of its client, as in a virtual machine. It also has its own network,
because a Docker without a bridge deletes any `docker0` that it finds.
"""

import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import docker

# Its arguments are those of `in_own_root`.
ENTER = """
set -e
mount --bind "$1" "$1" && cd "$1"
mkdir -p proc sys dev run tmp var root home data old
mount -t proc proc proc && mount --rbind /sys sys && mount --rbind /dev dev
for empty in run tmp var root home; do mount -t tmpfs empty $empty; done
mkdir -m 1777 var/tmp && ln -s ../run var/run
mount --bind "$2" data && script=$3 && shift 3
for shared; do mkdir -p ".$shared" && mount --bind -o ro "$shared" ".$shared"; done
pivot_root . old && cd / && export PATH=/usr/sbin:/usr/bin
umount --lazy /old
exec tini -- sh -ec "$script"
"""
# Only a program that runs between fork and exec can give the listeners those numbers.
RENUMBER = """
import fcntl, os, sys
listeners = [int(number) for number in sys.argv[1].split()]
copies = [fcntl.fcntl(listener, fcntl.F_DUPFD_CLOEXEC, 100) for listener in listeners]
for listener in listeners:
    os.close(listener)
for number, copy in enumerate(copies, start=3):
    os.dup2(copy, number)
os.execvp(sys.argv[2], sys.argv[2:])
"""


@dataclass(frozen=True)
class OwnEngine:
    """The engine's addresses, as DOCKER_HOST and CONTAINER_HOST take them."""

    address: str
    tcp_address: str | None


@contextmanager
def own_engine(root, folder, script, tcp=False):
    """Run `script` in `root`, where `folder/data` is /data. The listeners are its files 3 and up.

    The log and the socket are in `folder`, whose path must be short. With `tcp` the engine also
    listens on a loopback port, where every local user can command it.
    """
    path = folder / "engine.sock"
    path.unlink(missing_ok=True)
    with ExitStack() as stack:
        stack.callback(path.unlink, missing_ok=True)
        listeners = [socket.create_server(str(path), family=socket.AF_UNIX, backlog=512)]
        tcp_address = None
        if tcp:
            listeners.append(socket.create_server(("127.0.0.1", 0), backlog=512))
            tcp_address = f"tcp://127.0.0.1:{listeners[1].getsockname()[1]}"
        engine = stack.enter_context(_start(root, folder, script, listeners))
        stack.callback(engine.kill)  # with it go all processes of its namespace
        try:
            with docker.APIClient(f"unix://{path}", "1.41", timeout=120) as client:
                client.ping()
        except OSError as error:
            raise RuntimeError((folder / "log").read_text()[-4000:]) from error
        yield OwnEngine(f"unix://{path}", tcp_address)


def in_own_root(root, data, script, shared=()):
    """The command that runs `script` in `root`, with `data` at /data. It can also read `shared`."""
    command = ["setpriv", "--pdeathsig=KILL"]
    command += ["unshare", "--mount", "--net", "--ipc", "--pid", "--fork", "--kill-child"]
    return [*command, "sh", "-c", ENTER, "sh", root, data, script, *shared]


def _start(root, folder, script, listeners):
    numbers = [listener.fileno() for listener in listeners]
    command = [sys.executable, "-c", RENUMBER, " ".join(map(str, numbers))]
    command += in_own_root(root, folder / "data", script)
    with open(folder / "log", "wb") as log:
        process = subprocess.Popen(
            command,
            pass_fds=numbers,
            env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "LISTEN_FDS": str(len(numbers))},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    for listener in listeners:
        listener.close()
    return process
