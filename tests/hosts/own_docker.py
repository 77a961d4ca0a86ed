"""A Docker engine of the tests' own, in the shape of Docker Desktop's. It needs root.

It has the containerd image store, and a root folder of its own, so it sees no file of its client.
It also has its own network, because an engine without a bridge deletes any `docker0` that it finds.

    PYTHONPATH=tests python -m hosts.own_docker FOLDER [--tcp]

serves until it is ended, and prints its addresses once it answers.
"""

import argparse
import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import docker

from hosts.debian_root import debian_root

# Its arguments are the root folder and the data folder. The listeners are files 3 and up.
ENTER = """
set -e
mount --bind "$1" "$1" && cd "$1"
mkdir -p proc sys dev run tmp data old
mount -t proc proc proc && mount --rbind /sys sys && mount --rbind /dev dev
mount -t tmpfs run run && mount -t tmpfs tmp tmp && mount --bind "$2" data
pivot_root . old && cd / && export PATH=/usr/sbin:/usr/bin
umount --lazy /old
exec tini -- sh -c 'LISTEN_PID=$$ exec dockerd --config-file /data/daemon.json'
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
class OwnDocker:
    """The engine's addresses, as DOCKER_HOST takes them."""

    address: str
    tcp_address: str | None


@contextmanager
def own_docker(folder, tcp=False):
    """Run the engine, with its images, log and socket in `folder`, whose path must be short.

    With `tcp` it also listens on a loopback port, where every local user can command it.
    """
    root = debian_root("docker", ["docker.io", "dash", "mount", "tini"])
    folder = Path(folder).resolve()
    (folder / "data").mkdir(parents=True, exist_ok=True)
    group = f"samerun-docker-{os.getpid()}"
    (folder / "data/daemon.json").write_text(json.dumps(_settings(group)))
    path = folder / "docker.sock"
    path.unlink(missing_ok=True)
    with ExitStack() as stack:
        stack.callback(_remove_control_group, group)
        stack.callback(path.unlink, missing_ok=True)
        listeners = [socket.create_server(str(path), family=socket.AF_UNIX, backlog=512)]
        tcp_address = None
        if tcp:
            listeners.append(socket.create_server(("127.0.0.1", 0), backlog=512))
            tcp_address = f"tcp://127.0.0.1:{listeners[1].getsockname()[1]}"
        engine = stack.enter_context(_start(root, folder, listeners))
        stack.callback(engine.kill)  # with it go all processes of its namespace
        try:
            with docker.APIClient(f"unix://{path}", "1.41", timeout=120) as client:
                client.ping()
        except OSError as error:
            raise RuntimeError((folder / "log").read_text()[-4000:]) from error
        yield OwnDocker(f"unix://{path}", tcp_address)


def _settings(control_group):
    return {
        "hosts": ["fd://"],
        "data-root": "/data/docker",
        "pidfile": "/run/docker.pid",
        "features": {"containerd-snapshotter": True},
        "cgroup-parent": f"/{control_group}",
        "exec-opts": ["native.cgroupdriver=cgroupfs"],
        "bridge": "none",
        **dict.fromkeys(["iptables", "ip6tables", "ip-forward", "ip-masq"], False),
    }


def _start(root, folder, listeners):
    numbers = [listener.fileno() for listener in listeners]
    command = [sys.executable, "-c", RENUMBER, " ".join(map(str, numbers))]
    command += ["setpriv", "--pdeathsig=KILL"]
    command += ["unshare", "--mount", "--net", "--ipc", "--pid", "--fork", "--kill-child"]
    command += ["sh", "-c", ENTER, "sh", root, folder / "data"]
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


def _remove_control_group(name):
    groups = Path("/sys/fs/cgroup")
    for group in [groups / name, *groups.glob(f"*/{name}")]:
        for folder, _, _ in os.walk(group, topdown=False):
            with suppress(OSError):
                os.rmdir(folder)


def main():
    parser = argparse.ArgumentParser(description="Serve a Docker engine until this is ended.")
    parser.add_argument("folder", help="for its images, log and socket")
    parser.add_argument("--tcp", action="store_true", help="also listen on a loopback port")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with suppress(KeyboardInterrupt), own_docker(options.folder, options.tcp) as engine:
        print(engine.address, engine.tcp_address or "", flush=True)
        signal.pause()


if __name__ == "__main__":
    main()
