"""Find where the user's Docker or Podman listens, as the `docker` and `podman` commands do."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from samerun.core.formats.digests import sha256_of
from samerun.host.engines import (
    docker_addresses,
    or_bubblewrap,
    podman_service_address,
    runs_linux,
)
from samerun.host.process import find_program
from samerun.runtime.podman_machine import machine_address, saved_connection
from samerun.runtime.protocol import RuntimeName, RuntimeUnavailable

SERVICE = "service:"  # the address of a Podman that has to be started, before its program's path


@dataclass(frozen=True)
class Endpoint:
    """The address of an engine's API, and how to secure the connection to it."""

    address: str
    setting: str | None = None  # what chose it, such as "DOCKER_HOST", unless it is the default
    certificates: Path | None = None  # with TLS: the folder for ca.pem, cert.pem and key.pem
    verify: bool = True
    ssh_key: str | None = None

    @property
    def is_socket_or_pipe(self) -> bool:
        return self.address.startswith(("unix://", "npipe://"))


def endpoints(name: RuntimeName) -> Iterator[Endpoint]:
    """Yield the places where this engine may be, best first. It needs no connection."""
    if name == RuntimeName.DOCKER:
        yield from _docker_endpoints()
    else:
        yield from _podman_endpoints()


def has_setting(name: RuntimeName) -> bool:
    """Whether a variable or a context says where this engine is."""
    if name == RuntimeName.DOCKER:
        return bool(os.environ.get("DOCKER_HOST")) or _context_name() != "default"
    return bool(os.environ.get("CONTAINER_CONNECTION") or os.environ.get("CONTAINER_HOST"))


def _podman_endpoints() -> Iterator[Endpoint]:
    named, address = os.environ.get("CONTAINER_CONNECTION"), os.environ.get("CONTAINER_HOST")
    if address and not named:
        yield Endpoint(address, "CONTAINER_HOST", ssh_key=os.environ.get("CONTAINER_SSHKEY"))
    elif named or not runs_linux():
        connection = saved_connection(named)
        setting = f"the connection {connection.name!r}" if connection else None
        if connection and not connection.is_machine:
            yield Endpoint(connection.address, setting, ssh_key=connection.ssh_key)
        elif address := machine_address(connection):
            yield Endpoint(address, setting)
    else:
        if address := podman_service_address():
            yield Endpoint(address)
        if program := find_program("podman"):
            yield Endpoint(f"{SERVICE}{program}")


def _docker_endpoints() -> Iterator[Endpoint]:
    settings = _docker_settings()
    if address := os.environ.get("DOCKER_HOST"):
        verify = bool(os.environ.get("DOCKER_TLS_VERIFY"))
        certificates = Path(os.environ.get("DOCKER_CERT_PATH") or settings)
        has_tls = verify or os.environ.get("DOCKER_TLS")
        yield Endpoint(address, "DOCKER_HOST", certificates if has_tls else None, verify)
    elif (context := _context_name()) != "default":
        yield _context(settings / "contexts", context)
    else:
        yield from map(Endpoint, docker_addresses())


def _docker_settings() -> Path:
    return Path(os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker"))


def _context_name() -> str:
    if named := os.environ.get("DOCKER_CONTEXT"):
        return named
    try:
        config = json.loads((_docker_settings() / "config.json").read_bytes())
        return str(config["currentContext"] or "default")
    except (OSError, ValueError, LookupError, TypeError):
        return "default"


def _context(contexts: Path, name: str) -> Endpoint:
    key = sha256_of(os.fsencode(name))
    file, tls = contexts / "meta" / key / "meta.json", contexts / "tls" / key / "docker"
    try:
        docker = json.loads(file.read_bytes())["Endpoints"]["docker"]
        address, verify = str(docker["Host"]), not docker.get("SkipTLSVerify")
    except (OSError, ValueError, LookupError, TypeError):
        raise RuntimeUnavailable(
            f"The Docker context {name!r} does not exist, or {file} is damaged.",
            or_bubblewrap("Choose one that `docker context ls` shows"),
        ) from None
    has_tls = tls.is_dir() or not verify
    return Endpoint(address, f"the context {name!r}", tls if has_tls else None, verify)
