"""Where container engines listen on each kind of host, and what to install if there is none."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

SYSTEM_SOCKET = "/var/run/docker.sock"

# Below the home folder. Each of these products may also link the system's socket to its own.
_HOME_SOCKETS = (
    ".docker/run/docker.sock",  # Docker Desktop on macOS
    ".docker/desktop/docker.sock",  # Docker Desktop on Linux
    ".orbstack/run/docker.sock",
    ".rd/docker.sock",  # Rancher Desktop
)
# Docker Desktop has both. Podman's machine and Rancher Desktop take the first, if it is free.
_PIPES = ("docker_engine", "dockerDesktopLinuxEngine")


def runs_linux() -> bool:
    """Whether this host can run containers itself. Other hosts need a virtual machine."""
    return sys.platform == "linux"


def docker_addresses() -> list[str]:
    """Where Docker's API may answer if no setting says so, best first."""
    if sys.platform == "win32":
        # To look whether a pipe exists is to connect to it.
        return [f"npipe:////./pipe/{name}" for name in _PIPES]
    home = os.path.expanduser("~")
    sockets = [SYSTEM_SOCKET, *(f"{home}/{path}" for path in _HOME_SOCKETS)]
    colima_homes = [os.environ.get("COLIMA_HOME"), f"{home}/.colima", _config_home() / "colima"]
    sockets += [f"{folder}/default/docker.sock" for folder in colima_homes if folder]
    return [f"unix://{path}" for path in sockets if os.path.exists(path)]


def podman_service_address() -> str | None:
    """The socket of the user's Podman service, if this host has one."""
    if sys.platform != "linux":
        return None
    folder = os.environ.get("XDG_RUNTIME_DIR", "") if os.geteuid() else "/run"
    if folder.startswith("/") and os.path.exists(path := f"{folder}/podman/podman.sock"):
        return f"unix://{path}"
    return None


def podman_connections_file() -> Path:
    """The file that `podman system connection` and `podman machine init` write."""
    if named := os.environ.get("PODMAN_CONNECTIONS_CONF"):
        return Path(named)
    return _config_home() / "containers/podman-connections.json"


def beyond_ctrl_c() -> dict[str, Any]:
    """Popen's options for a link to an engine. It must outlive Ctrl-C, to remove the containers."""
    if sys.platform == "win32":
        return {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    return {"start_new_session": True}


def or_bubblewrap(step: str) -> str:
    """End the advice `step`, with the offer of bubblewrap on a host that can run it."""
    return f"{step}, or use `--runtime bubblewrap`." if runs_linux() else f"{step}."


def how_to_get_engine() -> str:
    if sys.platform == "darwin":
        return (
            "Start Docker Desktop, OrbStack, Colima or Podman's machine. If you have none, "
            "install one: `brew install colima docker`, and then `colima start`."
        )
    if sys.platform == "win32":
        return (
            "Start Docker Desktop or Podman's machine. If you have neither, install one: "
            "`winget install Docker.DockerDesktop`."
        )
    return or_bubblewrap("Install or start Docker or Podman")


def _config_home() -> Path:
    if sys.platform == "win32":
        return Path(os.environ.get("APPDATA") or os.path.expanduser("~/AppData/Roaming"))
    return Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))
