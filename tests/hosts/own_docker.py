"""A Docker engine of the tests' own, with the containerd image store, like Docker Desktop's.

    PYTHONPATH=tests python -m hosts.own_docker FOLDER [--tcp]

serves until it is ended, and prints its addresses once it answers.
"""

import argparse
import json
import os
import signal
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

from hosts.debian_root import debian_root
from hosts.own_engine import own_engine

START = "LISTEN_PID=$$ exec dockerd --config-file /data/daemon.json"


@contextmanager
def own_docker(folder, tcp=False):
    """Run it as `own_engine` does, with its images in `folder`."""
    root = debian_root("docker", ["docker.io", "dash", "mount", "tini"])
    folder = Path(folder).resolve()
    (folder / "data").mkdir(parents=True, exist_ok=True)
    group = f"samerun-docker-{os.getpid()}"
    (folder / "data/daemon.json").write_text(json.dumps(_settings(group)))
    try:
        with own_engine(root, folder, START, tcp) as engine:
            yield engine
    finally:
        _remove_control_group(group)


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
