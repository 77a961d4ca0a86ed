"""Find where the user's Docker or Podman listens, as the `docker` and `podman` commands do."""

import json
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from samerun.core.formats.digests import sha256_of
from samerun.runtime.protocol import RuntimeName, RuntimeUnavailable

SERVICE = "service:"  # the address of a Podman that has to be started, before its program's path

_DOCKER_SOCKET = "/var/run/docker.sock"


@dataclass(frozen=True)
class Endpoint:
    """The address of an engine's API, and how to secure the connection to it."""

    address: str
    setting: str | None = None  # what chose it, such as "DOCKER_HOST", unless it is the default
    certificates: Path | None = None  # with TLS: the folder for ca.pem, cert.pem and key.pem
    verify: bool = True


def endpoints(name: RuntimeName) -> Iterator[Endpoint]:
    """Yield the places where this engine may be, best first. It needs no connection."""
    if name == RuntimeName.DOCKER:
        yield from _docker_endpoints()
    elif address := os.environ.get("CONTAINER_HOST"):
        yield Endpoint(address, "CONTAINER_HOST")
    else:
        folder = os.environ.get("XDG_RUNTIME_DIR", "") if os.geteuid() else "/run"
        if folder.startswith("/") and os.path.exists(socket := f"{folder}/podman/podman.sock"):
            yield Endpoint(f"unix://{socket}")
        if program := shutil.which("podman"):
            yield Endpoint(f"{SERVICE}{program}")


def _docker_endpoints() -> Iterator[Endpoint]:
    settings = Path(os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker"))
    if address := os.environ.get("DOCKER_HOST"):
        verify = bool(os.environ.get("DOCKER_TLS_VERIFY"))
        certificates = Path(os.environ.get("DOCKER_CERT_PATH") or settings)
        has_tls = verify or os.environ.get("DOCKER_TLS")
        yield Endpoint(address, "DOCKER_HOST", certificates if has_tls else None, verify)
    elif (context := os.environ.get("DOCKER_CONTEXT") or _current_context(settings)) != "default":
        yield _context(settings / "contexts", context)
    elif os.path.exists(_DOCKER_SOCKET):
        yield Endpoint(f"unix://{_DOCKER_SOCKET}")


def _current_context(settings: Path) -> str:
    try:
        config = json.loads((settings / "config.json").read_bytes())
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
            "Choose one that `docker context ls` shows, or use `--runtime bubblewrap`.",
        ) from None
    has_tls = tls.is_dir() or not verify
    return Endpoint(address, f"the context {name!r}", tls if has_tls else None, verify)
