"""Choose the container runtime: Docker, Podman or bubblewrap."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, cast

from samerun.core.formats.document import Platform
from samerun.core.formats.locks import Package
from samerun.core.formats.verdict import Limits
from samerun.errors import SamerunError
from samerun.host.engines import how_to_get_engine, runs_linux
from samerun.host.processor import host_platform, usable_cores
from samerun.runtime.bubblewrap import Bubblewrap, find_bwrap
from samerun.runtime.endpoints import Endpoint, endpoints, has_setting
from samerun.runtime.protocol import ENGINES, Runtime, RuntimeName, RuntimeUnavailable
from samerun.store.cache import Cache
from samerun.store.threads import lazily
from samerun.store.tree import File

if TYPE_CHECKING:
    from samerun.runtime.engine import Engine

_MIB_PER_JOB = 1024  # a guess at what a cell uses. Its limits are mostly far above that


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
    Once the platform is known, a runtime of another platform is never taken.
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
        self._platform: Platform | None = None
        self._has_explained_kill = False
        self._started_bubblewrap: Bubblewrap | None = None
        self._found_bubblewrap = lazily(self._find_bubblewrap)
        self._engine_elsewhere = lazily(self._find_engine_elsewhere)

    def __call__(self) -> Runtime:
        with self._choosing:
            self._chosen = self._chosen or self._choose()
            if not self._platform:
                engine = _as_engine(self._chosen)
                self._platform = engine.platform if engine else host_platform()
            return self._chosen

    def look_ahead(self) -> None:
        """Begin to try bubblewrap, if it comes first and is at hand, so that no job waits for that.

        It downloads nothing, and leaves every error to the first job.
        """
        with self._choosing, suppress(SamerunError, OSError):
            asked = asked_runtime(self._name)
            comes_first = asked == RuntimeName.BUBBLEWRAP or (self._fastest and not asked)
            if comes_first and runs_linux() and not (self._chosen or self._started_bubblewrap):
                self._start_bubblewrap(_refuse_download)

    @property
    def platform(self) -> Platform:
        """The platform of the cells, by conda's name for it: the engine's, or else the host's.

        It needs no engine that works. Only `use_platform` changes it.
        """
        if not self._platform:
            self._engine_elsewhere()
            self._platform = self._platform or host_platform()
        return self._platform

    def default_jobs(self) -> int:
        """How many containers the machine that runs them has cores and memory for."""
        with suppress(RuntimeUnavailable):  # the first job reports it
            if engine := self._engine_elsewhere():
                room = max(round(engine.memory_mib / _MIB_PER_JOB), 1)
                return min(engine.cores, room) if engine.memory_mib else engine.cores
        return usable_cores()

    def explain_kill(self, runtime: Runtime, limits: Limits, jobs: int) -> None:
        """Tell the user, once, if a job that was killed may have found no memory in the engine."""
        engine, allowed = _as_engine(runtime), limits.memory_mib + limits.disk_mib
        with suppress(RuntimeUnavailable):
            if engine and 0 < engine.memory_mib < allowed * jobs and not self._has_explained_kill:
                self._has_explained_kill = True
                fewer = ", or lower --jobs" if jobs > 1 else ""
                self._note(
                    "A container's process was killed, perhaps for lack of memory. "
                    f"{engine.name.capitalize()}'s machine has {engine.memory_mib:,} MiB of "
                    f"memory, and each job may use {allowed:,} MiB for its memory and files. "
                    f"Give that machine more memory{fewer}."
                )

    def emulates(self, platform: Platform) -> bool:
        """Whether the runtime is an engine of another platform that also runs this one's programs.

        It starts a tiny container to find out. Raises `RuntimeUnavailable` if there is no runtime.
        """
        engine = _as_engine(self())
        if not engine or engine.platform == platform:
            return False
        try:
            engine.check_emulation(platform)
        except RuntimeUnavailable:
            return False
        return True

    def use_platform(self, platform: Platform) -> None:
        """Make `platform` that of the cells, under the engine's emulation. Call it before any job.

        Raises `RuntimeUnavailable`, with the cause, if the runtime cannot run it.
        """
        if platform == self.platform:
            return
        if not (engine := _as_engine(self())):
            raise RuntimeUnavailable(
                f"bubblewrap runs {self.platform}, and does not emulate {platform}.",
                "Use an engine that does.",
            )
        engine.emulate(platform)
        self.keep(engine)
        self._platform = platform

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
            problems = [error]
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

    def _find_engine_elsewhere(self) -> "Engine | None":
        """The runtime, if it is an engine that may be on another machine, or in a virtual one.

        On Linux only a setting can lead there. Without one, nothing is looked for.
        """
        asked = asked_runtime(self._name)
        if asked == RuntimeName.BUBBLEWRAP:
            return None
        if runs_linux() and not any(map(has_setting, ENGINES)):
            return None
        try:
            return _as_engine(self())
        except SamerunError:  # the first job reports it, and some commands have none
            return None

    def _choose(self) -> Runtime:
        asked = asked_runtime(self._name)
        if asked == RuntimeName.BUBBLEWRAP:
            return self._bubblewrap()
        if asked:
            return self._open(asked)
        with suppress(SamerunError, OSError):  # `_fall_back` reports it if there is no engine
            if self._fastest and self._bubblewrap().stacks_layers:
                self._on_trial.append(self._bubblewrap())
                return self._bubblewrap()
        problems: list[RuntimeUnavailable] = []
        return self._first_engine(problems) or self._fall_back(problems)

    def _open(self, name: RuntimeName) -> "Engine":
        engine = self._connections.enter_context(open_engine(name, self._cache))
        self._require_platform(engine.name.capitalize(), engine.platform)
        return engine

    def _bubblewrap(self) -> Bubblewrap:
        if not runs_linux():
            raise RuntimeUnavailable("bubblewrap needs Linux.", how_to_get_engine())
        self._require_platform("bubblewrap", host_platform())
        return self._found_bubblewrap()

    def _require_platform(self, runtime: str, native: Platform) -> None:
        if self._platform not in (None, native):
            raise RuntimeUnavailable(
                f"{runtime} runs {native}, and this command began with {self._platform}.",
                "Run it again. If an engine on another machine is meant, name it in DOCKER_HOST.",
            )

    def _first_engine(self, problems: list[RuntimeUnavailable]) -> Runtime | None:
        """The engine to use, if there is one. What is wrong with others is added to `problems`."""
        for name in ENGINES:
            try:
                engine = self._open(name)
                if engine.shows_user():
                    with suppress(RuntimeUnavailable):
                        if not self.is_on_trial(self._bubblewrap()):
                            return None
            except RuntimeUnavailable as error:
                if not isinstance(error, NoEngine):
                    problems.append(error)
            else:
                self._note_problems(problems, name.capitalize())
                self._on_trial.append(engine)
                return engine
        return None

    def _fall_back(self, problems: list[RuntimeUnavailable]) -> Runtime:
        if not runs_linux() or self._platform not in (None, host_platform()):
            if not problems:
                raise NoEngine("No container engine is running.", how_to_get_engine())
            raise _together(problems, problems[0].next_step)
        try:
            found = self._bubblewrap()
        except RuntimeUnavailable as error:
            raise _together([*problems, error], error.next_step) from None
        self._note_problems(problems, "bubblewrap")
        return found

    def _note_problems(self, problems: list[RuntimeUnavailable], successor: str) -> None:
        if problems:
            said = " ".join(error.problem for error in problems)
            self._note(f"{said} Using {successor} instead.")

    def _find_bubblewrap(self) -> Bubblewrap:
        found = self._started_bubblewrap or self._start_bubblewrap(self._fetch)
        found.check()
        return found

    def _start_bubblewrap(self, fetch: Callable[[Package], File]) -> Bubblewrap:
        started = Bubblewrap(self._cache, *find_bwrap(self._cache, host_platform(), fetch))
        self._connections.callback(started.close)
        self._started_bubblewrap = started
        return started


def _refuse_download(package: Package) -> File:
    raise SamerunError(f"{package.file} is not unpacked yet.", "A job fetches it.")


def _as_engine(runtime: Runtime) -> "Engine | None":
    return cast("Engine", runtime) if runtime.is_engine else None


def _together(errors: list[RuntimeUnavailable], next_step: str) -> RuntimeUnavailable:
    return RuntimeUnavailable("\n".join(error.problem for error in errors), next_step)


@contextmanager
def open_engine(name: RuntimeName, cache: Cache) -> Iterator["Engine"]:
    """Connect to Docker or Podman. Podman may also be what answers at Docker's address."""
    failure: RuntimeUnavailable = NoEngine(
        f"{name.capitalize()} could not be reached: it is not installed, or not running.",
        how_to_get_engine(),
    )
    for kind, endpoint in _places(name):
        # Docker's SDK is slow to import, and many machines have no engine.
        from samerun.runtime.connection import Unreachable, connect  # noqa: PLC0415
        from samerun.runtime.engine import Engine  # noqa: PLC0415

        with ExitStack() as stack:
            try:
                engine = Engine(*stack.enter_context(connect(kind, endpoint, cache)), cache)
            except RuntimeUnavailable as error:
                is_guess = endpoint.is_socket_or_pipe and not endpoint.setting
                if kind == name and isinstance(failure, NoEngine):
                    is_absent = is_guess and isinstance(error, Unreachable)
                    failure = NoEngine(*error.args) if is_absent else error
                continue
            if name in (engine.name, RuntimeName.DOCKER):
                yield engine
                return
    raise failure


def _places(name: RuntimeName) -> Iterator[tuple[RuntimeName, Endpoint]]:
    """Where to look for the engine, each with the engine whose address it is."""
    if name == RuntimeName.PODMAN and not has_setting(name):
        with suppress(RuntimeUnavailable):
            for endpoint in endpoints(RuntimeName.DOCKER):
                if endpoint.is_socket_or_pipe:
                    yield RuntimeName.DOCKER, endpoint
    for endpoint in endpoints(name):
        yield name, endpoint
