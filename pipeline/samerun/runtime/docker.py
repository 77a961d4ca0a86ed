"""Run containers on Docker. No host folder is mounted, so the engine may be on another machine."""

import io
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import IO, Any

import docker
from docker.errors import APIError, DockerException, NotFound
from docker.types import LogConfig
from docker.utils.socket import STDOUT, SocketError, frames_iter

from samerun.core.formats.digests import as_digest, as_sha256
from samerun.core.formats.verdict import Limits
from samerun.image.oci import Image, archive_chunks
from samerun.runtime.protocol import (
    ERROR_BYTES,
    HEADROOM_MIB,
    HOST_NAME,
    USER_ID,
    WRITABLE,
    Container,
    RuntimeUnavailable,
)
from samerun.store.stamps import mark_used
from samerun.store.tars import folder_mode
from samerun.store.threads import Memo
from samerun.store.tree import CHUNK

_API_SECONDS = 600
_GREETING_SECONDS = 5
_RUN_LABEL = "samerun.run"
_HOST_LABEL = "samerun.host"


@contextmanager
def _engine_errors(doing: str) -> Iterator[None]:
    try:
        yield
    except (DockerException, OSError) as error:
        raise RuntimeUnavailable(
            f"Docker could not {doing}: {error}",
            "Check that `docker info` works, or use `--runtime bubblewrap`.",
        ) from None


class Docker:
    """The `Runtime` that uses a Docker engine. Creating one connects to the engine.

    `scratch` is this run's temporary folder. Containers are labelled with it, so that a later run
    can remove any that this one leaves behind.
    """

    def __init__(self, cache_root: Path, scratch: Path | None = None) -> None:
        self._stamps = cache_root / "docker"
        self._scratch = scratch
        with _engine_errors("be reached"):
            self._api = docker.from_env(timeout=_GREETING_SECONDS, max_pool_size=64).api
            engine = self._api.version()
        if engine["Os"] != "linux":
            raise RuntimeUnavailable(
                "The Docker engine does not run Linux containers.", "Switch it to Linux containers."
            )
        self._api.timeout = _API_SECONDS
        self.description = f"docker {engine['Version']}"
        self.kernel: str = engine.get("KernelVersion", "unknown")
        self._loaded = Memo[str]()
        if scratch:
            self._remove_unstarted(scratch.parent)

    def start(self, image: Image, command: list[str], limits: Limits) -> Container:
        """Start `command` in `image`, which is first loaded into the engine if necessary."""
        image_id = self._loaded.get(image.digest, lambda: self._load(image))
        mount = f"rw,exec,uid={USER_ID},gid={USER_ID},size={limits.disk_mib + HEADROOM_MIB}m"
        writable = {folder: f"{mount},mode={folder_mode(folder[1:]):o}" for folder in WRITABLE}
        memory = f"{limits.memory_mib + limits.disk_mib + 2 * HEADROOM_MIB}m"
        with _engine_errors("create a container"):
            container = self._api.create_container(
                image_id,
                command,
                hostname=HOST_NAME,
                user=f"{USER_ID}:{USER_ID}",
                stdin_open=True,  # it closes if samerun dies, and the launcher then exits
                use_config_proxy=False,
                labels={_RUN_LABEL: str(self._scratch), _HOST_LABEL: socket.gethostname()},
                host_config=self._api.create_host_config(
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
                    tmpfs=writable | {"/sys": "ro"},  # which hides the host's devices
                    mem_limit=memory,
                    memswap_limit=memory,
                    pids_limit=limits.processes + 64,
                    log_config=LogConfig(type="none"),
                ),
            )["Id"]
        with _engine_errors("start a container"):
            try:
                streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
                attached = _Attached(
                    self._api, container, self._api.attach_socket(container, streams)
                )
                self._api.start(container)
            except BaseException:
                _remove(self._api, container)
                raise
        return attached

    def images(self) -> dict[str, int]:
        """The size of each image that was loaded for this cache and is still there, by id."""
        ours = {as_digest(stamp.stem) for stamp in self._stamps.glob("*.stamp")}
        with _engine_errors("list images"):
            return {
                image["Id"]: image["Size"] for image in self._api.images() if image["Id"] in ours
            }

    def stamp_of(self, image_id: str) -> Path:
        """The file in the cache whose modification time says when the image was last used."""
        return self._stamps / f"{as_sha256(image_id)}.stamp"

    def remove_image(self, image_id: str) -> None:
        """Remove the image from the engine, unless a container still uses it."""
        with _engine_errors("remove an image"):
            try:
                self._api.remove_image(image_id)
            except APIError as error:
                if error.status_code == HTTPStatus.CONFLICT:
                    return
                raise
        self.stamp_of(image_id).unlink()

    def _remove_unstarted(self, scratch_folders: Path) -> None:
        """Remove containers left by runs that were killed between creating and starting them."""
        ours: dict[str, Any] = {
            "label": f"{_HOST_LABEL}={socket.gethostname()}",
            "status": "created",
        }
        with _engine_errors("list containers"):
            for container in self._api.containers(all=True, filters=ours):
                run = Path(container["Labels"].get(_RUN_LABEL, ""))
                if run.parent == scratch_folders and not run.exists():
                    _remove(self._api, container["Id"])

    def _load(self, image: Image) -> str:
        with _engine_errors("load an image"):
            if not self._find(image):
                for event in self._api.load_image(archive_chunks(image)):
                    if "error" in event:
                        raise DockerException(event["error"])
            if image_id := self._find(image):
                mark_used(self.stamp_of(image_id))
                return image_id
            raise DockerException(f"it does not know {image.digest} after loading it")

    def _find(self, image: Image) -> str | None:
        # Look up by digest, since a tag could name any image. Docker's classic store uses the
        # config's digest as the id, and the containerd store uses the manifest's.
        for image_id in (image.config_digest, image.digest):
            with suppress(NotFound):
                self._api.inspect_image(image_id)
                return image_id
        return None


def _remove(api: docker.APIClient, container: str) -> bool:
    """Remove the container. Returns False if the engine no longer answers."""
    try:
        with suppress(APIError):  # it is removing the container already
            api.remove_container(container, force=True)
    except (DockerException, OSError):
        return False
    return True


class _Streams(io.RawIOBase):
    """A container's standard output, separated from the standard error on the same connection."""

    def __init__(self, connection: Any) -> None:
        self._frames = frames_iter(connection, tty=False)
        self._unread = b""
        self.errors = b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._unread:
            try:
                stream, data = next(self._frames)
            except (StopIteration, SocketError, OSError):
                return 0
            if stream == STDOUT:
                self._unread = data
            else:
                self.errors = (self.errors + data)[-ERROR_BYTES:]
        taken, self._unread = self._unread[: len(buffer)], self._unread[len(buffer) :]
        buffer[: len(taken)] = taken
        return len(taken)


class _Attached:
    """A `Container` on Docker, driven through the socket attached to its standard streams."""

    def __init__(self, api: docker.APIClient, container: str, connection: Any) -> None:
        self._api = api
        self._container = container
        self._connection = connection
        self._socket: socket.socket = getattr(connection, "_sock", connection)
        self._socket.settimeout(None)
        self._streams = _Streams(connection)
        self.output: IO[bytes] = io.BufferedReader(self._streams, CHUNK)

    def write(self, data: bytes) -> None:
        self._socket.sendall(data)

    def kill(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> str:
        self.kill()
        answered = _remove(self._api, self._container)
        # The SDK keeps its HTTP response on the socket object, and it must be closed first.
        self._connection._response.close()
        self._socket.close()
        return (
            self._streams.errors.decode(errors="replace")
            if answered
            else "the Docker engine went away"
        )
