"""Connect Docker's client library to an engine: by socket, pipe, TLS, SSH, or our own Podman."""

import os
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import docker
from docker.errors import DockerException
from docker.tls import TLSConfig

from samerun.core.text import without_secrets
from samerun.host.engines import (
    beyond_ctrl_c,
    how_to_get_engine,
    or_bubblewrap,
    runs_linux,
)
from samerun.host.named_pipes import NamedPipe
from samerun.host.sockets import unix_family
from samerun.runtime.endpoints import SERVICE, Endpoint
from samerun.runtime.protocol import RuntimeName, RuntimeUnavailable
from samerun.runtime.relayed import Dial, RelayAdapter
from samerun.runtime.ssh import LOG_IN_SECONDS, SshStream
from samerun.store.cache import Cache
from samerun.store.tls import lenient_urllib3

_API_SECONDS = 600
_GREETING_SECONDS = 5
_SLOW_GREETING_SECONDS = LOG_IN_SECONDS + 5  # also for Podman or a virtual machine to start
_IDLE_CONNECTIONS = 64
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
            dial = _dialer(name, endpoint, said)
            if address.startswith(("ssh://", SERVICE)) or not runs_linux():
                seconds = _SLOW_GREETING_SECONDS
            if address.startswith(SERVICE):
                # A socket's path is limited to about 100 bytes, so the cache may be too deep.
                path = cache.scratch_outside("/tmp") / "engine"
                stack.enter_context(_podman_service(address, path, said))
                address = f"unix://{path}"
            tls = False if dial or address.startswith("unix://") else _tls(endpoint)
            if tls:
                stack.enter_context(lenient_urllib3())
            with _client(dial or address, tls, _ANY_VERSION, seconds) as greeter:
                version = greeter.version(api_version=False)
            api = stack.enter_context(
                _client(dial or address, tls, version["ApiVersion"], _API_SECONDS)
            )
        except (DockerException, OSError, ValueError, LookupError, TypeError) as error:
            said.seek(0)
            *_, cause = [_cause(error), *said.read().decode(errors="replace").strip().splitlines()]
            failure = _unavailable(name, f"be reached{where}", cause)
            if runs_linux():
                raise Unreachable(failure.problem, failure.next_step) from None
            if endpoint.is_socket_or_pipe and any(map(_finds_no_listener, _chain(error))):
                raise Unreachable(failure.problem, how_to_get_engine()) from None
            raise failure from None  # there is no bubblewrap to go on with, so the cause matters
        yield api, version


def _dialer(name: RuntimeName, endpoint: Endpoint, said: IO[bytes]) -> Dial | None:
    """What opens a stream to the engine, unless the library connects to it by itself."""
    if endpoint.address.startswith("ssh://"):
        return partial(SshStream, name, endpoint, said)
    if endpoint.address.startswith("npipe://"):
        return partial(NamedPipe, endpoint.address.removeprefix("npipe://"))
    if endpoint.address.startswith("unix://"):
        unix_family()  # on Windows, the library would end in a traceback
    return None


def _client(way: str | Dial, tls: TLSConfig | bool, version: str, seconds: int) -> docker.APIClient:
    if isinstance(way, str):
        client = docker.APIClient(way, version, seconds, tls, max_pool_size=_IDLE_CONNECTIONS)
    else:
        client = docker.APIClient("unix:///relayed", version, seconds)
        client.mount("http+docker://", RelayAdapter(way, _IDLE_CONNECTIONS))
    client.trust_env = False  # or pip's proxy and REQUESTS_CA_BUNDLE would replace Docker's own
    return client


def _tls(endpoint: Endpoint) -> TLSConfig | bool:
    if endpoint.certificates is None:
        return False
    ca, cert, key = (str(endpoint.certificates / f"{name}.pem") for name in ("ca", "cert", "key"))
    identity = (cert, key) if os.path.exists(cert) else None
    return TLSConfig(identity, ca if os.path.exists(ca) else None, endpoint.verify)


@contextmanager
def _podman_service(address: str, path: Path, said: IO[bytes]) -> Iterator[None]:
    """Serve Podman's API at `path`. Podman has no daemon, so mostly nothing else does."""
    service = [address.removeprefix(SERVICE), "system", "service", "--time=0", f"unix://{path}"]
    with subprocess.Popen(
        ["/bin/sh", "-c", _WHILE_WE_LIVE, "sh", *service],
        stdin=subprocess.PIPE,
        stdout=said,
        stderr=said,
        cwd="/",
        **beyond_ctrl_c(),
    ) as process:
        deadline = time.monotonic() + _SLOW_GREETING_SECONDS
        while process.poll() is None and time.monotonic() < deadline:
            with socket.socket(unix_family()) as caller:
                if not caller.connect_ex(str(path)):
                    break
            time.sleep(0.01)
        yield


def _cause(error: BaseException) -> str:
    """The innermost cause. The layers of HTTP libraries around it say nothing to a user."""
    if explanation := getattr(error, "explanation", None):
        return str(explanation)
    *_, error = _chain(error)
    return str(getattr(error, "strerror", None) or error)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _finds_no_listener(error: BaseException) -> bool:
    return isinstance(error, FileNotFoundError | ConnectionRefusedError)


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
