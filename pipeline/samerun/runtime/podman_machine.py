"""Find the Podman that the `podman` command is a client of: in its virtual machine, or remote."""

import json
import subprocess
from dataclasses import dataclass

from samerun.host.engines import podman_connections_file
from samerun.host.process import find_program
from samerun.runtime.protocol import RuntimeUnavailable

_INSPECT_SECONDS = 30


@dataclass(frozen=True)
class Connection:
    """An entry of `podman system connection list`."""

    name: str
    address: str
    ssh_key: str | None
    is_machine: bool


def saved_connection(name: str | None) -> Connection | None:
    """The connection of this name, or else the default one if there is one."""
    file = podman_connections_file()
    try:
        saved = json.loads(file.read_bytes())["Connection"]
        chosen = name or saved["Default"]
        entry = saved["Connections"][chosen]
        key = str(entry.get("Identity") or "") or None
        return Connection(chosen, str(entry["URI"]), key, bool(entry.get("IsMachine")))
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        if not name:
            return None
        raise RuntimeUnavailable(
            f"The Podman connection {name!r} does not exist, or {file} is damaged.",
            "Set CONTAINER_CONNECTION to one that `podman system connection list` shows.",
        ) from None


def machine_address(connection: Connection | None) -> str | None:
    """The socket or pipe that the connection's machine, or else the default one, forwards here.

    The connection's own address is of no use: OpenSSH does not know the machine's host key.
    """
    if not (program := find_program("podman")):
        return None
    names = [connection.name.removesuffix("-root")] if connection else []
    try:
        inspected = subprocess.run(
            [program, "machine", "inspect", "--", *names],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_INSPECT_SECONDS,
        )
        machine = json.loads(inspected.stdout)[0]
        name, state, forwarded = machine["Name"], machine["State"], machine["ConnectionInfo"]
        if pipe := forwarded.get("PodmanPipe"):
            address = "npipe://" + str(pipe["Path"]).replace("\\", "/")
        else:
            socket = forwarded["PodmanSocket"]
            address = f"unix://{socket.get('symlink') or socket['Path']}"  # the link is shorter
    except (OSError, subprocess.TimeoutExpired, ValueError, LookupError, TypeError, AttributeError):
        return None
    if state != "running":
        raise RuntimeUnavailable(
            f"Podman's machine {name!r} is not running.",
            f"Start it with `podman machine start {name}`.",
        )
    return address
