"""Run containers on Docker or Podman. No host folder is mounted, so the engine may be remote."""

import os
import socket
import threading
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import docker
from docker.errors import NotFound

from samerun.core.formats.document import Platform
from samerun.core.formats.image import ARCHITECTURES
from samerun.core.formats.verdict import Limits, emulating
from samerun.host.engines import or_bubblewrap
from samerun.host.processor import PLATFORMS
from samerun.image.oci import Image
from samerun.runtime import emulation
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
_PROBE_SECONDS = 120
# The accounts in Podman's machine, which are the same for every user.
_MACHINE_HOMES = ("/var/home/core/", "/home/core/", "/home/user/")


class Engine:
    """The `Runtime` that uses Docker's API. `version` is how the engine describes itself.

    Containers are labelled with the run's scratch folder, so that a later run can remove any that
    this one leaves behind.
    """

    is_engine = True

    def __init__(self, api: docker.APIClient, version: dict[str, Any], cache: Cache) -> None:
        is_podman = any("Podman" in part["Name"] for part in version.get("Components") or ())
        self.name = RuntimeName.PODMAN if is_podman else RuntimeName.DOCKER
        self.description = self._own_name = f"{self.name} {version.get('Version')}"
        self.platform = _native_platform(self.name, version)
        self.kernel: str = version.get("KernelVersion", "unknown")
        # Podman has mounts in /run, which cannot be renamed. /run is measured when it is collected.
        self.watched = tuple(each for each in WRITABLE if not (is_podman and each == "/run"))
        self.images = EngineImages(self.name, api, cache)
        self._api = api
        self._cache = cache
        self._scratch = cache.scratch
        self._info = lazily(self._describe)
        self._emulated: Platform | None = None
        self._has_control_groups = True
        self._loaded = Memo[str]()
        self._checked = Memo[None]()
        self._tidy_up = lazily(self._remove_unstarted)

    @property
    def cores(self) -> int:
        """How many cores the engine's machine has. On macOS and Windows it is a virtual one."""
        return int(self._info().get("NCPU") or 1)

    @property
    def memory_mib(self) -> int:
        """How much memory the engine's machine has, or 0 if it does not say."""
        return int(self._info().get("MemTotal") or 0) // 2**20

    def shows_user(self) -> bool:
        """Whether a cell can read the user's name, in the path of the folder with the images."""
        images = PurePosixPath(self._info().get("DockerRootDir") or "/")
        home = PurePosixPath(os.path.expanduser("~"))
        if home.name != "" and home in images.parents:
            return True
        return ".local" in images.parts and not str(images).startswith(_MACHINE_HOMES)

    def check_emulation(self, platform: Platform) -> None:
        """Raise `RuntimeUnavailable` unless a container of `platform` runs. It starts one."""

        def greet() -> None:
            image = emulation.greeter_image(self._cache, platform)
            output, said = self._probe(image, [f"/{emulation.PROGRAM}"], emulation.LIMITS)
            if output != emulation.GREETING:
                raise RuntimeUnavailable(
                    f"{self.name.capitalize()} runs {self.platform}, and cannot emulate "
                    f"{platform}: {said}.",
                    "Turn on the engine's emulation, or use an engine for that platform.",
                )

        self._checked.get(platform, greet)

    def emulate(self, platform: Platform) -> None:
        """Accept images of `platform`, and say so in the description, which results record."""
        if platform == self.platform:
            self._emulated, self.description = None, self._own_name
            return
        self.check_emulation(platform)
        self._emulated = platform
        self.description = emulating(self._own_name, platform, self.platform)

    def start(self, image: Image, command: list[str], limits: Limits) -> Container:
        """Start `command` in `image`, which is first loaded into the engine if necessary."""
        if (wanted := image.spec.platform) not in (self.platform, self._emulated):
            raise RuntimeUnavailable(
                f"{self.name.capitalize()} runs containers for {self.platform}, not {wanted}.",
                or_bubblewrap("Use an engine for that platform"),
            )
        self._tidy_up()
        if self.name == RuntimeName.PODMAN:
            self._checked.get("mounts", lambda: self._check_mounts(image, command[0], limits))
        return self._start(image, command, limits)

    def _describe(self) -> dict[str, Any]:
        with engine_errors(self.name, "describe itself"):
            return dict(self._api.info())

    def _probe(self, image: Image, command: list[str], limits: Limits) -> tuple[bytes, str]:
        """The output of a short command, and what to tell the user if that is not as expected."""
        probe = self._start(image, command, limits)
        watchdog = threading.Timer(_PROBE_SECONDS, probe.kill)
        watchdog.start()
        try:
            output = probe.output.read()
        finally:
            watchdog.cancel()
            said = probe.close()
        return output, said.strip().rstrip(".") or "it gave no output"

    def _check_mounts(self, image: Image, python: str, limits: Limits) -> None:
        """Look from inside, since Podman's API neither shows nor turns off its default mounts."""
        mounts, said = self._probe(image, [python, "-I", "-S", "-c", _SHOW_MOUNTS], limits)
        if not mounts:
            raise RuntimeUnavailable(
                f"Podman could not run a container: {said}.",
                or_bubblewrap("Check that `podman run` works"),
            )
        if foreign := foreign_mounts(mounts.decode(errors="replace")):
            raise RuntimeUnavailable(
                f"Podman mounts a folder of the host at {foreign[0]} in every container.",
                or_bubblewrap("Take it out of containers.conf or mounts.conf where Podman runs"),
            )

    def _start(self, image: Image, command: list[str], limits: Limits) -> Attached:
        sets_limits = self._has_control_groups
        try:
            return self._start_once(image, command, limits)
        except RuntimeUnavailable:
            if not (sets_limits and self._may_lack_control_groups()):
                raise
        self._has_control_groups = False
        return self._start_once(image, command, limits)

    def _may_lack_control_groups(self) -> bool:
        """A rootless Podman gets them from systemd. Else, as under WSL, any limit is an error."""
        if self.name != RuntimeName.PODMAN:
            return False
        return bool(self._info().get("Rootless")) and self._info().get("CgroupDriver") != "systemd"

    def _start_once(self, image: Image, command: list[str], limits: Limits) -> Attached:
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
        platform = image.spec.platform
        emulated = None if platform == self.platform else ARCHITECTURES[platform]
        spec = ContainerSpec(image_id, command, limits, labels, emulated, self._has_control_groups)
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


def _native_platform(name: RuntimeName, version: dict[str, Any]) -> Platform:
    system, processor = version.get("Os"), str(version.get("Arch"))
    if system == "windows":
        raise RuntimeUnavailable(
            f"{name.capitalize()} is set to run Windows containers, and cells need Linux.",
            'Choose "Switch to Linux containers" in the menu of Docker Desktop\'s icon.',
        )
    if system != "linux" or processor not in PLATFORMS:
        raise RuntimeUnavailable(
            f"{name.capitalize()} runs containers for {system}/{processor}, and samerun has no "
            "images for that.",
            or_bubblewrap("Use an engine for Linux on x86-64 or Arm64"),
        )
    return PLATFORMS[processor]
