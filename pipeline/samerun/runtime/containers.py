"""Create a cell's container in Docker or in Podman, so that it looks the same from inside."""

from dataclasses import dataclass
from typing import Any

import docker
from docker.errors import create_api_error_from_http_exception
from docker.types import LogConfig
from requests import HTTPError

from samerun.core.formats.verdict import Limits
from samerun.runtime.protocol import HEADROOM_MIB, HOST_NAME, USER_ID, WRITABLE
from samerun.store.layers import folder_mode

_USER = f"{USER_ID}:{USER_ID}"
_HIDDEN = "/sys"  # it shows the host's devices
# Podman would mount a file of its own here, and on some systems the host's subscription keys.
_HIDDEN_IN_PODMAN = dict.fromkeys(["/run/.containerenv", "/run/secrets"], "U,notmpcopyup,size=4k")


@dataclass(frozen=True)
class ContainerSpec:
    """What to run in a container, and under which limits.

    Its standard input stays open. That closes if samerun dies, and the launcher then exits.
    """

    image_id: str
    command: list[str]
    limits: Limits
    labels: dict[str, str]
    emulated: str | None = None  # the image's architecture, if it is not the engine's
    has_control_group: bool = True  # without one, only the launcher enforces the limits

    @property
    def memory(self) -> int:
        return (self.limits.memory_mib + self.limits.disk_mib + 2 * HEADROOM_MIB) * 2**20

    @property
    def processes(self) -> int:
        return self.limits.processes + 64

    def mounts(self, owner: str) -> dict[str, str]:
        """By folder, the options of its file system in memory. `owner` gives it to the user."""
        size = f"size={self.limits.disk_mib + HEADROOM_MIB}m"
        return {
            folder: f"rw,exec,{owner},{size},mode={folder_mode(folder[1:]):o}"
            for folder in WRITABLE
        }


def create_in_docker(api: docker.APIClient, spec: ContainerSpec) -> str:
    """Create the container, and return its id."""
    created = api.create_container(
        spec.image_id,
        spec.command,
        hostname=HOST_NAME,
        user=_USER,
        stdin_open=True,
        use_config_proxy=False,
        labels=spec.labels,
        platform=f"linux/{spec.emulated}" if spec.emulated else None,
        host_config=api.create_host_config(
            auto_remove=True,
            init=False,
            network_mode="none",
            # Docker would otherwise copy the host's resolv.conf.
            dns=["127.0.0.1"],
            dns_search=["."],
            dns_opt=["ndots:1"],
            read_only=True,
            cap_drop=["ALL"],
            security_opt=["no-new-privileges"],
            tmpfs=spec.mounts(f"uid={USER_ID},gid={USER_ID}") | {_HIDDEN: "ro"},
            mem_limit=spec.memory,
            memswap_limit=spec.memory,
            pids_limit=spec.processes,
            log_config=LogConfig(type="none"),
        ),
    )
    return str(created["Id"])


def create_in_podman(api: docker.APIClient, spec: ContainerSpec) -> str:
    """Create the container, and return its id.

    This uses Podman's own call. Its copy of Docker's cannot keep the host's proxies, host names
    and time zone out of the container.
    """
    mounts = spec.mounts("U,notmpcopyup") | _HIDDEN_IN_PODMAN
    settings: dict[str, Any] = {
        "image": spec.image_id,
        "command": spec.command,
        "hostname": HOST_NAME,
        "user": _USER,
        "stdin": True,
        "labels": spec.labels,
        "remove": True,
        "init": False,
        "systemd": "false",
        "netns": {"nsmode": "none"},
        **{f"{kind}ns": {"nsmode": "private"} for kind in ("pid", "ipc", "uts")},
        "use_image_hosts": True,
        "use_image_resolve_conf": True,
        "manage_password": False,
        "httpproxy": False,
        "env_host": False,
        "unsetenvall": True,
        "privileged": False,
        "mask": [_HIDDEN],
        "read_only_filesystem": True,
        "read_write_tmpfs": False,
        "cap_drop": ["ALL"],
        "no_new_privileges": True,
        "mounts": [
            {"destination": folder, "type": "tmpfs", "source": "tmpfs", "options": how.split(",")}
            for folder, how in mounts.items()
        ],
        "log_configuration": {"driver": "none"},
    }
    if spec.has_control_group:
        settings["resource_limits"] = {
            "memory": {"limit": spec.memory, "swap": spec.memory},
            "pids": {"limit": spec.processes},
        }
    if spec.emulated:
        settings |= {"image_os": "linux", "image_arch": spec.emulated}
    url = f"{api.base_url}/v4.0.0/libpod/containers/create"
    response = api.post(url, json=settings, timeout=api.timeout)
    try:
        response.raise_for_status()
    except HTTPError as error:
        create_api_error_from_http_exception(error)
    return str(response.json()["Id"])


def foreign_mounts(mountinfo: str) -> list[str]:
    """The mount points in a container's /proc/self/mountinfo that every container does not have."""
    ours = {"/", *WRITABLE, *_HIDDEN_IN_PODMAN, "/etc/hostname", "/etc/hosts", "/etc/resolv.conf"}
    points = [line.split()[4] for line in mountinfo.splitlines()]
    system = ("/proc/", "/dev/", "/sys/")
    return [each for each in points if each not in ours and not f"{each}/".startswith(system)]
