"""Connect Docker's client library to an engine: by a socket, TLS, SSH, or a Podman of our own."""

import os
import shlex
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote, urlsplit

import docker
from docker.errors import DockerException
from docker.tls import TLSConfig

from samerun.core.text import without_secrets
from samerun.host.engines import how_to_get_engine, or_bubblewrap, runs_linux
from samerun.runtime.endpoints import SERVICE, Endpoint
from samerun.runtime.protocol import RuntimeName, RuntimeUnavailable
from samerun.store.cache import Cache
from samerun.store.tls import lenient_urllib3

_API_SECONDS = 600
_GREETING_SECONDS = 5
_SLOW_GREETING_SECONDS = 30  # for SSH's log-in, and for Podman to start
_ANY_VERSION = "1.41"
# Ends the command when its standard input closes, which it also does if samerun is killed.
_WHILE_WE_LIVE = '(exec 3<&0; (read -r _ <&3; kill $$) &) ; exec "$@"'


class Unreachable(RuntimeUnavailable):
    """The error for an address at which no engine answers."""


@contextmanager
def engine_errors(name: RuntimeName, doing: str) -> Iterator[None]:
    """Turn an error of the engine, or of the connection to it, into `RuntimeUnavailable`."""
    try:
        yield
    except (DockerException, OSError) as error:
        raise _unavailable(name, doing, _cause(error)) from None


@contextmanager
def connect(
    name: RuntimeName, endpoint: Endpoint, cache: Cache
) -> Iterator[tuple[docker.APIClient, dict[str, Any]]]:
    """Yield a client for the engine at `endpoint`, and the engine's answer to `version`."""
    address, seconds = endpoint.address, _GREETING_SECONDS
    where = "" if address.startswith(SERVICE) else f" at {without_secrets(address)}"
    where += f", which {endpoint.setting} names" if endpoint.setting else ""
    with ExitStack() as stack:
        said = stack.enter_context(open(cache.scratch / f"{name}.log", "w+b"))
        try:
            if address.startswith(("ssh://", SERVICE)):
                # A socket's path is limited to about 100 bytes, so the cache may be too deep.
                path = cache.scratch_outside("/tmp") / "engine"
                serve = _podman_service if address.startswith(SERVICE) else _ssh_relay
                stack.enter_context(serve(name, address, path, said))
                address, seconds = f"unix://{path}", _SLOW_GREETING_SECONDS
            tls = _tls(endpoint) if not address.startswith("unix://") else False
            if tls:
                stack.enter_context(lenient_urllib3())
            with _client(address, tls, _ANY_VERSION, seconds) as greeter:
                version = greeter.version(api_version=False)
            api = stack.enter_context(_client(address, tls, version["ApiVersion"], _API_SECONDS))
        except (DockerException, OSError, ValueError, LookupError, TypeError) as error:
            said.seek(0)
            *_, cause = [_cause(error), *said.read().decode(errors="replace").strip().splitlines()]
            failure = _unavailable(name, f"be reached{where}", cause)
            is_stopped = endpoint.is_socket_or_pipe and not runs_linux()
            next_step = how_to_get_engine() if is_stopped else failure.next_step
            raise Unreachable(failure.problem, next_step) from None
        yield api, version


def _client(address: str, tls: TLSConfig | bool, version: str, seconds: int) -> docker.APIClient:
    client = docker.APIClient(address, version, seconds, tls, max_pool_size=64)
    client.trust_env = False  # or pip's proxy and REQUESTS_CA_BUNDLE would replace Docker's own
    return client


def _tls(endpoint: Endpoint) -> TLSConfig | bool:
    if endpoint.certificates is None:
        return False
    ca, cert, key = (str(endpoint.certificates / f"{name}.pem") for name in ("ca", "cert", "key"))
    identity = (cert, key) if os.path.exists(cert) else None
    return TLSConfig(identity, ca if os.path.exists(ca) else None, endpoint.verify)


@contextmanager
def _podman_service(_: RuntimeName, address: str, path: Path, said: IO[bytes]) -> Iterator[None]:
    """Serve Podman's API at `path`. Podman has no daemon, so mostly nothing else does."""
    service = [address.removeprefix(SERVICE), "system", "service", "--time=0", f"unix://{path}"]
    with subprocess.Popen(
        ["/bin/sh", "-c", _WHILE_WE_LIVE, "sh", *service],
        stdin=subprocess.PIPE,
        stdout=said,
        stderr=said,
        cwd="/",
        start_new_session=True,  # it must outlive Ctrl-C, to remove the containers
    ) as process:
        deadline = time.monotonic() + _SLOW_GREETING_SECONDS
        while process.poll() is None and time.monotonic() < deadline:
            with socket.socket(socket.AF_UNIX) as caller:
                if not caller.connect_ex(str(path)):
                    break
            time.sleep(0.01)
        yield


@contextmanager
def _ssh_relay(name: RuntimeName, address: str, path: Path, said: IO[bytes]) -> Iterator[None]:
    """Hand each connection at `path` to OpenSSH, so that the user's settings and agent apply."""
    url = urlsplit(address)
    option = "--host" if name == RuntimeName.DOCKER else "--url"
    remote = [name, *([option, f"unix://{url.path}"] if url.path.strip("/") else [])]
    key = os.environ.get("CONTAINER_SSHKEY") if name == RuntimeName.PODMAN else None
    ssh = ["ssh", "-T", "-o", "BatchMode=yes", "-o", f"ConnectTimeout={_SLOW_GREETING_SECONDS - 5}"]
    for flag, value in (("-l", unquote(url.username or "")), ("-p", url.port), ("-i", key)):
        ssh += [flag, str(value)] if value else []
    ssh += ["--", url.hostname or "", shlex.join([*remote, "system", "dial-stdio"])]
    relays: list[subprocess.Popen[bytes]] = []

    def accept() -> None:
        with suppress(OSError):
            while True:
                with listener.accept()[0] as caller:
                    relays[:] = [each for each in relays if each.poll() is None]
                    relays.append(_relay(ssh, caller.fileno(), said))

    with socket.create_server(str(path), family=socket.AF_UNIX) as listener:
        acceptor = threading.Thread(target=accept, daemon=True)
        acceptor.start()
        try:
            yield
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            acceptor.join()
            for relay in relays:
                relay.terminate()
                relay.wait()


def _relay(command: list[str], caller: int, said: IO[bytes]) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            command, stdin=caller, stdout=caller, stderr=said, start_new_session=True
        )
    except FileNotFoundError:
        os.write(said.fileno(), b"OpenSSH's `ssh` is not installed")
        raise


def _cause(error: BaseException) -> str:
    """The innermost cause. The layers of HTTP libraries around it say nothing to a user."""
    if explanation := getattr(error, "explanation", None):
        return str(explanation)
    while inner := error.__cause__ or error.__context__:
        error = inner
    return str(getattr(error, "strerror", None) or error)


def _unavailable(name: RuntimeName, doing: str, cause: str) -> RuntimeUnavailable:
    next_step = or_bubblewrap(f"Check that `{name} info` works")
    if "no space left" in cause.lower():
        next_step = (
            f"The disk that {name.capitalize()} keeps its images on is full, and `{name} info` "
            "names it. Free some space: `samerun cache --prune` removes samerun's images."
        )
    return RuntimeUnavailable(
        f"{name.capitalize()} could not {doing}: {cause.rstrip('.')}.", next_step
    )
