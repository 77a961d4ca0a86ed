"""Building one image, by samerun and by `docker build` with pip. Every package is local."""

import itertools
import json
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from measure import SAMERUN, Command
from workloads import Workload, write_tree

from samerun.api.options import Options
from samerun.api.steps import open_stages
from samerun.core.formats.locks import ImageSpec
from samerun.runtime.bubblewrap import pinned
from samerun.store.cache import cache_folder

# The package that changes: one release for each round, and one to start from.
CHANGING = [
    f"idna=={version}" for version in ("3.4", "3.5", "3.6", "3.7", "3.8", "3.9", "3.10", "3.11")
]
TAG = f"samerun-benchmark-{os.getpid()}"
DOCKERFILE = f"""\
FROM {TAG}:base
USER root
COPY wheels /wheels
RUN python3 -m pip install --no-index --no-deps /wheels/*.whl
"""
RUNTIMES = {"samerun": "", "samerun on Docker": "docker"}  # by contender: SAMERUN_RUNTIME


class ImageRace:
    def __init__(self, workload: Workload, scratch: Path) -> None:
        wheels = workload.spec("3.12").wheels
        self._pins = [f"{each.name}=={each.version}" for each in wheels if each.name != "idna"]
        self._scratch = scratch / f"{workload.name}-images"
        self._variants = [self._lock(f"v{n}", [*self._pins, pin]) for n, pin in enumerate(CHANGING)]
        self._tags = (f"{TAG}:{number}" for number in itertools.count())

    @contextmanager
    def base_image(self) -> Iterator[None]:
        """The same Python with pip, standing in for the usual python:3.12 image."""
        base = self._lock("base", ["pip"])
        built = Command([*SAMERUN, "build", "--output", "."], base.folder).run()
        loaded = _docker(
            "load", "--quiet", "--input", str(base.folder / built.output.split()[-1])
        ).split()[-1]
        _docker("tag", loaded, f"{TAG}:base")
        try:
            yield
        finally:
            for runtime in RUNTIMES.values():
                self._empty_cache(runtime)
            _docker(
                "rmi", *_docker("images", "--format={{.Repository}}:{{.Tag}}", TAG).split(), loaded
            )

    def from_nothing(self) -> dict[str, Command]:
        first = self._variants[0]
        ours = {
            name: self._build(first.folder, runtime, lambda r=runtime: self._empty_cache(r))
            for name, runtime in RUNTIMES.items()
        }
        return ours | {"docker build --no-cache": self._docker_build(first.folder, "--no-cache")}

    def after_one_change(self, round_number: int) -> dict[str, Command]:
        folder = self._variants[round_number + 1].folder
        ours = {name: self._build(folder, runtime) for name, runtime in RUNTIMES.items()}
        return ours | {"docker build": self._docker_build(folder)}

    def _lock(self, name: str, requirements: list[str]) -> Workload:
        folder = self._scratch / name
        folder.mkdir(parents=True)
        (folder / "samerun.toml").write_text(
            f'name = "image"\npython = "3.12"\nrequirements = {json.dumps(requirements)}\n'
            '[snapshots.any]\npypi = "six==1.17.0"\n[checks.none]\ncommand = ["true"]\n'
        )
        Command([*SAMERUN, "lock"], folder).run()
        variant = Workload(name, folder, ["any"])
        with open_stages(Options()) as stages:
            spec: ImageSpec = variant.spec("3.12")
            stages.archives.files(spec.conda + pinned(stages.platform))
            write_tree(
                {each.file: stages.archives.file(each) for each in spec.wheels}, folder / "wheels"
            )
        (folder / "Dockerfile").write_text(DOCKERFILE)
        return variant

    def _empty_cache(self, runtime: str) -> None:
        """Leave the downloaded archives, and nothing that was made from them."""
        cache = self._scratch / f"cache-{runtime}"
        Command([*SAMERUN, "cache", "--prune"], self._scratch, self._environment(runtime)).run()
        (cache / "blobs").mkdir(parents=True, exist_ok=True)
        archives = [each for variant in self._variants for each in variant.spec("3.12").packages()]
        for sha256 in {each.sha256 for each in archives + pinned("linux-64")}:
            shutil.copy(cache_folder() / "blobs" / sha256, cache / "blobs")

    def _environment(self, runtime: str) -> dict[str, object]:
        return {"SAMERUN_CACHE": self._scratch / f"cache-{runtime}", "SAMERUN_RUNTIME": runtime}

    def _build(
        self, folder: Path, runtime: str, before: Callable[[], None] = lambda: None
    ) -> Command:
        return Command([*SAMERUN, "build"], folder, self._environment(runtime), before)

    def _docker_build(self, folder: Path, *options: str) -> Command:
        words = ["docker", "build", "--network=none", "--tag", next(self._tags), *options, "."]
        return Command(words, folder, {"DOCKER_BUILDKIT": 0})


def _docker(*arguments: str) -> str:
    return subprocess.check_output(["docker", *arguments], text=True)
