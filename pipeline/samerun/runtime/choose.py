"""Choose the container runtime: Docker, Podman or bubblewrap."""

import os
import platform
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING

from samerun.core.formats.document import Platform
from samerun.core.formats.locks import Package
from samerun.errors import SamerunError
from samerun.runtime.bubblewrap import Bubblewrap, find_bwrap
from samerun.runtime.endpoints import endpoints
from samerun.runtime.protocol import ENGINES, Runtime, RuntimeName, RuntimeUnavailable
from samerun.store.cache import Cache
from samerun.store.threads import lazily
from samerun.store.tree import File

if TYPE_CHECKING:
    from samerun.runtime.engine import Engine

_PLATFORMS: dict[str, Platform] = {
    "x86_64": "linux-64",
    "amd64": "linux-64",
    "aarch64": "linux-aarch64",
    "arm64": "linux-aarch64",
}


class NoEngine(RuntimeUnavailable):
    """The error for an engine that is not there, and that no setting of the user's names."""


def asked_runtime(name: str | None) -> RuntimeName | None:
    """The runtime that the user named: with `name`, or else with the variable SAMERUN_RUNTIME."""
    name = (name or os.environ.get("SAMERUN_RUNTIME", "")).lower()
    if name not in ("", *RuntimeName):
        raise SamerunError(f"There is no runtime {name!r}.", "Choose docker, podman or bubblewrap.")
    return RuntimeName(name) if name else None


class RuntimeChoice:
    """The runtime that a command uses. None is looked for until a job needs one.

    Unless the user named one, it is the first to work of Docker, Podman and bubblewrap, which puts
    the strongest walls first. With `fastest`, bubblewrap comes first where it can stack layers.
    A runtime that fails before its first job ends gives way to the next, and `note` tells the user
    of that. bubblewrap is also preferred to an engine that would show a cell the user's name.
    """

    def __init__(
        self,
        name: RuntimeName | None,
        cache: Cache,
        fetch: Callable[[Package], File],
        note: Callable[[str], None],
        fastest: bool = False,
    ) -> None:
        self._name = name
        self._cache = cache
        self._fetch = fetch
        self._note = note
        self._fastest = fastest
        self._connections = ExitStack()
        self._choosing = threading.Lock()
        self._chosen: Runtime | None = None
        self._on_trial: list[Runtime] = []
        self._bubblewrap = lazily(self._find_bubblewrap)

    def __call__(self) -> Runtime:
        with self._choosing:
            self._chosen = self._chosen or self._choose()
            return self._chosen

    @cached_property
    def platform(self) -> Platform:
        """The platform of the cells that this runtime runs, by conda's name for it."""
        machine = platform.machine().lower()
        if machine not in _PLATFORMS:
            raise SamerunError(
                f"samerun has no images for {machine}.", "Use an x86-64 or Arm64 machine."
            )
        return _PLATFORMS[machine]

    def is_on_trial(self, runtime: Runtime) -> bool:
        """Whether `runtime` would give way, or has given way, to another if it fails."""
        return runtime in self._on_trial

    def keep(self, runtime: Runtime) -> None:
        """Settle on a runtime that has run a job. If it fails later, that is an error."""
        with self._choosing:
            if runtime is self._chosen and runtime in self._on_trial:
                self._on_trial.remove(runtime)

    def replace(self, runtime: Runtime, error: RuntimeUnavailable) -> None:
        """Go on with the next runtime, since `runtime`, which is on trial, failed with `error`."""
        with self._choosing:
            if runtime is not self._chosen:
                return
            problems = [error.problem]
            if isinstance(runtime, Bubblewrap):
                successor = self._first_engine(problems)
            else:
                has_failed = any(isinstance(each, Bubblewrap) for each in self._on_trial)
                successor = None if has_failed else self._fall_back(problems)
            if not successor:
                raise error
            self._chosen = successor

    def close(self) -> None:
        self._connections.close()

    def _choose(self) -> Runtime:
        asked = asked_runtime(self._name)
        if asked == RuntimeName.BUBBLEWRAP:
            return self._bubblewrap()
        if asked:
            return self._connections.enter_context(open_engine(asked, self._cache))
        with suppress(SamerunError, OSError):  # `_fall_back` reports it if there is no engine
            if self._fastest and self._bubblewrap().stacks_layers:
                self._on_trial.append(self._bubblewrap())
                return self._bubblewrap()
        problems: list[str] = []
        return self._first_engine(problems) or self._fall_back(problems)

    def _first_engine(self, problems: list[str]) -> Runtime | None:
        """The engine to use, if there is one. What is wrong with others is added to `problems`."""
        for name in ENGINES:
            try:
                engine = self._connections.enter_context(open_engine(name, self._cache))
                if engine.shows_user():
                    with suppress(RuntimeUnavailable):
                        if not self.is_on_trial(self._bubblewrap()):
                            return None
            except RuntimeUnavailable as error:
                problems += [] if isinstance(error, NoEngine) else [error.problem]
            else:
                if problems:
                    self._note(f"{' '.join(problems)} Using {name.capitalize()} instead.")
                self._on_trial.append(engine)
                return engine
        return None

    def _fall_back(self, problems: list[str]) -> Runtime:
        try:
            found = self._bubblewrap()
        except RuntimeUnavailable as error:
            problem = "\n".join([*problems, error.problem])
            raise RuntimeUnavailable(problem, error.next_step) from None
        if problems:
            self._note(f"{' '.join(problems)} Using bubblewrap instead.")
        return found

    def _find_bubblewrap(self) -> Bubblewrap:
        if sys.platform != "linux":
            raise RuntimeUnavailable("bubblewrap needs Linux.", "Start Docker, and use that.")
        return Bubblewrap(self._cache, *find_bwrap(self._cache, self.platform, self._fetch))


@contextmanager
def open_engine(name: RuntimeName, cache: Cache) -> Iterator["Engine"]:
    """Connect to Docker or Podman. Podman may also be what answers at Docker's address."""
    failure: RuntimeUnavailable = NoEngine(
        f"{name.capitalize()} could not be reached: it is not installed, or not running.",
        "Install or start it, or use `--runtime bubblewrap`.",
    )
    places = [(name, each) for each in endpoints(name)]
    if name == RuntimeName.PODMAN and not os.environ.get("CONTAINER_HOST"):
        with suppress(RuntimeUnavailable):
            docker = endpoints(RuntimeName.DOCKER)
            places[:0] = [(RuntimeName.DOCKER, each) for each in docker if _is_local(each.address)]
    for kind, endpoint in places:
        # Docker's SDK is slow to import, and many machines have no engine.
        from samerun.runtime.connection import connect  # noqa: PLC0415
        from samerun.runtime.engine import Engine  # noqa: PLC0415

        with ExitStack() as stack:
            try:
                engine = Engine(*stack.enter_context(connect(kind, endpoint, cache)), cache)
            except RuntimeUnavailable as error:
                if kind == name:
                    is_default = not endpoint.setting and _is_local(endpoint.address)
                    failure = NoEngine(*error.args) if is_default else error
                continue
            if name in (engine.name, RuntimeName.DOCKER):
                yield engine
                return
    raise failure


def _is_local(address: str) -> bool:
    return address.startswith("unix://")
