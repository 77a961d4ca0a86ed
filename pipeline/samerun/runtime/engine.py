"""Run containers on Docker or Podman. No host folder is mounted, so the engine may be remote."""

import os
import socket
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import docker
from docker.errors import NotFound

from samerun.core.formats.image import ARCHITECTURES
from samerun.core.formats.verdict import Limits
from samerun.image.oci import Image
from samerun.runtime.attached import Attached, remove_container
from samerun.runtime.connection import engine_errors
from samerun.runtime.containers import (
    ContainerSpec,
    create_in_docker,
    create_in_podman,
    foreign_mounts,
)
from samerun.runtime.engine_images import EngineImages
from samerun.runtime.protocol import WRITABLE, Container, RuntimeName, RuntimeUnavailable
from samerun.store.cache import Cache
from samerun.store.threads import Memo, lazily

_RUN_LABEL = "samerun.run"
_HOST_LABEL = "samerun.host"
_SHOW_MOUNTS = "print(open('/proc/self/mountinfo', errors='replace').read(), end='')"


class Engine:
    """The `Runtime` that uses Docker's API. `version` is how the engine describes itself.

    Containers are labelled with the run's scratch folder, so that a later run can remove any that
    this one leaves behind.
    """

    is_engine = True

    def __init__(self, api: docker.APIClient, version: dict[str, Any], cache: Cache) -> None:
        is_podman = any("Podman" in part["Name"] for part in version.get("Components") or ())
        self.name = RuntimeName.PODMAN if is_podman else RuntimeName.DOCKER
        self.description = f"{self.name} {version.get('Version')}"
        self.kernel: str = version.get("KernelVersion", "unknown")
        # Podman has mounts in /run, which cannot be renamed. /run is measured when it is collected.
        self.watched = tuple(each for each in WRITABLE if not (is_podman and each == "/run"))
        self.images = EngineImages(self.name, api, cache)
        self._api = api
        self._system = f"{version.get('Os')}/{version.get('Arch')}"
        self._scratch = cache.scratch
        self._loaded = Memo[str]()
        self._checked = Memo[None]()
        self._tidy_up = lazily(self._remove_unstarted)

    def shows_user(self) -> bool:
        """Whether a cell can read the user's name, in the path of the folder with the images."""
        with engine_errors(self.name, "describe itself"):
            images = PurePosixPath(self._api.info().get("DockerRootDir") or "/")
        home = PurePosixPath(os.path.expanduser("~"))
        return (home.name != "" and home in images.parents) or ".local" in images.parts

    def start(self, image: Image, command: list[str], limits: Limits) -> Container:
        """Start `command` in `image`, which is first loaded into the engine if necessary."""
        if self._system != (wanted := f"linux/{ARCHITECTURES[image.spec.platform]}"):
            raise RuntimeUnavailable(
                f"{self.name.capitalize()} runs containers for {self._system}, not {wanted}.",
                "Use an engine for that platform, or `--runtime bubblewrap`.",
            )
        self._tidy_up()
        if self.name == RuntimeName.PODMAN:
            self._checked.get("mounts", lambda: self._check_mounts(image, command[0], limits))
        return self._start(image, command, limits)

    def _check_mounts(self, image: Image, python: str, limits: Limits) -> None:
        """Look from inside, since Podman's API neither shows nor turns off its default mounts."""
        probe = self._start(image, [python, "-I", "-S", "-c", _SHOW_MOUNTS], limits)
        try:
            mounts = probe.output.read().decode(errors="replace")
        finally:
            said = probe.close()
        if not mounts:
            problem = f"Podman could not run a container: {said.strip() or 'it gave no output'}."
            raise RuntimeUnavailable(problem, "Use `--runtime bubblewrap`.")
        if foreign := foreign_mounts(mounts):
            raise RuntimeUnavailable(
                f"Podman mounts a folder of the host at {foreign[0]} in every container.",
                "Take it out of containers.conf or mounts.conf, or use `--runtime bubblewrap`.",
            )

    def _start(self, image: Image, command: list[str], limits: Limits) -> Attached:
        with engine_errors(self.name, "create a container"):
            container = self._create(image, command, limits)
        with engine_errors(self.name, "start a container"):
            try:
                attached = Attached(self.name, self._api, container)
                self._api.start(container)
            except BaseException:
                remove_container(self._api, container)
                raise
        return attached

    def _create(self, image: Image, command: list[str], limits: Limits) -> str:
        labels = {_RUN_LABEL: str(self._scratch), _HOST_LABEL: socket.gethostname()}
        image_id = self._loaded.get(image.digest, lambda: self.images.load(image))
        spec = ContainerSpec(image_id, command, limits, labels)
        create = create_in_podman if self.name == RuntimeName.PODMAN else create_in_docker
        with suppress(NotFound):
            return create(self._api, spec)
        self.images.load(image)  # another cache, or the user, has removed it meanwhile
        return create(self._api, spec)

    def _remove_unstarted(self) -> None:
        """Remove containers left by runs that were killed between creating and starting them."""
        ours: dict[str, Any] = {
            "label": f"{_HOST_LABEL}={socket.gethostname()}",
            "status": "created",
        }
        with engine_errors(self.name, "list containers"):
            for container in self._api.containers(all=True, filters=ours):
                run = Path(container["Labels"].get(_RUN_LABEL, ""))
                if run.parent == self._scratch.parent and not run.exists():
                    remove_container(self._api, container["Id"])
