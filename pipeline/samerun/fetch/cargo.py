"""Resolve, look up and download crates by running cargo on manifests that samerun writes.

cargo is the client, so the user's own source replacement, proxy and tokens apply. It never sees a
project's files, and it compiles nothing.
"""

import re
import tempfile
import tomllib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import tomli_w

from samerun.core.text import origins_only, without_secrets
from samerun.errors import SamerunError
from samerun.fetch.cargo_program import CargoProgram
from samerun.sources.cargo_workspaces import DEFAULT_SOURCE, Crate, locked_crates
from samerun.sources.rust import MANIFEST, Table
from samerun.store.cache import Cache
from samerun.store.tree import File, read_chunks

_RESOLVE = ("update", "--workspace")  # keeps all that the lock has, and downloads no crate
_UNRESOLVED = re.compile(r"failed to select a version|no matching package|cyclic package")
_ADVICE = "Check the network, and your own cargo settings: those in the project are not used."
_IMPATIENT = {"CARGO_NET_RETRY": "0", "CARGO_HTTP_TIMEOUT": "10"}


class Unresolved(SamerunError):
    """The error for requirements that the registry's releases cannot meet."""


class Cargo:
    """The user's default registry, as their cargo reaches it."""

    def __init__(self, cache: Cache, program: CargoProgram) -> None:
        self._cache = cache
        self._program = program

    @cached_property
    def default_source(self) -> str:
        """What a Cargo.lock calls the default registry. cargo writes it for a stand-in, offline."""
        stand_in = self._write({"probe": _manifest("probe")})
        (stand_in / "probe/.cargo-checksum.json").write_text('{"files": {}}')
        folder = self._write({"": _requiring([Crate("probe", "0.0.0", "")])})
        sources = {
            DEFAULT_SOURCE: {"replace-with": "samerun"},
            "samerun": {"directory": str(stand_in)},
        }
        (folder / "settings.toml").write_text(tomli_w.dumps({"source": sources}), "utf-8")
        self._run(folder, [*_RESOLVE, "--offline", "--config", str(folder / "settings.toml")])
        return next(iter(_read_lock(folder).values()))

    def resolve(
        self, outline: Mapping[str, Table], preferred: Iterable[Crate], rust: str | None
    ) -> set[Crate]:
        """The crates for these manifests: the `preferred` ones, or else the newest for `rust`."""
        manifests = dict(outline)
        for place, manifest in outline.items():
            if rust and "package" in manifest:
                package = manifest["package"] | {"rust-version": rust}
                manifests[place] = manifest | {"package": package}
        folder = self._write(manifests, preferred)
        policy = "fallback" if rust else "allow"
        self._run(folder, _RESOLVE, CARGO_RESOLVER_INCOMPATIBLE_RUST_VERSIONS=policy)
        return set(_read_lock(folder))

    def look_up(self, crates: Sequence[Crate]) -> dict[Crate, Crate | None]:
        """The registry's entry for each release, with its checksum. None if cargo finds none."""
        found: dict[Crate, Crate | None] = dict.fromkeys(crates)

        def ask(batch: Sequence[Crate], folder: Path) -> None:
            self._run(folder, _RESOLVE, **_IMPATIENT)
            listed = {_release(crate): crate for crate in _read_lock(folder)}
            found.update({crate: listed.get(_release(crate)) for crate in batch})

        for batch in _batches(crates):
            self._in_halves(batch, crates, ask, is_lenient=True)
        return found

    def fetch(self, wanted: Sequence[Crate], beside: Sequence[Crate]) -> dict[Crate, File]:
        """Download crates into the cache. `beside` has the releases that they may depend on."""
        for batch in _batches(wanted):
            self._in_halves(batch, beside, lambda _, folder: self._run(folder, ["fetch"]))
        return {crate: self._store(crate) for crate in wanted}

    def _in_halves(
        self,
        batch: Sequence[Crate],
        beside: Sequence[Crate],
        work: Callable[[Sequence[Crate], Path], None],
        is_lenient: bool = False,
    ) -> None:
        """Do `work` on a manifest that requires the batch, and split that if it does not resolve.

        Crates of different builds may exclude each other, as two that link one library do.
        """
        series = {crate.series for crate in batch}
        others = {crate.series: crate for crate in beside if crate.series not in series}
        try:
            work(batch, self._write({"": _requiring(batch)}, [*batch, *others.values()]))
        except Unresolved:
            if len(batch) > 1:
                for half in (batch[: len(batch) // 2], batch[len(batch) // 2 :]):
                    self._in_halves(half, beside, work, is_lenient)
            elif others:  # the fault may lie with one of those
                self._in_halves(batch, (), work, is_lenient)
            elif not is_lenient:
                raise

    def _store(self, crate: Crate) -> File:
        """Copy a crate from cargo's downloads, which have a folder for each registry and mirror."""

        def accept(sha256: str) -> None:
            if sha256 != crate.sha256:
                raise SamerunError(
                    f"{crate.file} has the SHA-256 {sha256}, but must have {crate.sha256}.",
                    "Do not trust this copy: find out whether your registry or the lock is wrong.",
                )

        failure = SamerunError(
            f"cargo fetched no {crate.file}.",
            "Check that your own cargo settings name a registry, and no folder or patch for it.",
        )
        for folder in sorted(self._program.home.glob("registry/cache/*")):
            try:
                with suppress(FileNotFoundError), open(folder / crate.file, "rb") as stream:
                    return self._cache.add(read_chunks(stream), accept)
            except SamerunError as error:
                failure = error
        raise failure

    def _write(self, manifests: Mapping[str, Table], locked: Iterable[Crate] = ()) -> Path:
        """A new folder with these manifests, and a Cargo.lock, which lets yanked crates be used.

        That lock has no checksums, so that cargo writes the registry's.
        """
        folder = Path(tempfile.mkdtemp(dir=self._cache.scratch))
        for place, manifest in manifests.items():
            (folder / place).mkdir(exist_ok=True)
            (folder / place / MANIFEST).write_text(tomli_w.dumps(manifest), "utf-8")
        packages = []
        for name, version in sorted({crate[:2] for crate in locked}):
            packages.append({"name": name, "version": version, "source": self.default_source})
        if packages:
            lock = tomli_w.dumps({"version": 3, "package": packages})
            (folder / "Cargo.lock").write_text(lock, "utf-8")
        return folder

    def _run(self, folder: Path, command: Sequence[str], **variables: str) -> None:
        options = ["--manifest-path", str(folder / MANIFEST), "--color", "never", "--quiet"]
        done = self._program.run(*command, *options, **variables)
        if done.returncode == 0:
            return
        said = done.stderr[max(done.stderr.find("error:"), 0) :].removeprefix("error:")
        said = re.sub(rf" \({re.escape(str(folder))}[^)]*\)", "", said).strip()
        problem = f"cargo {command[0]} failed: {without_secrets(origins_only(said))}"
        if _UNRESOLVED.search(said):
            raise Unresolved(problem, "Check that requirement, and that your mirror has the crate.")
        raise SamerunError(problem, _ADVICE)


def _manifest(name: str) -> Table:
    return {"package": {"name": name, "version": "0.0.0"}, "lib": {"path": "lib.rs"}}


def _requiring(crates: Sequence[Crate]) -> Table:
    dependencies = {}
    for number, crate in enumerate(crates):
        name, version = _release(crate)
        requirement = {"package": name, "version": f"={version}", "default-features": False}
        dependencies[f"crate-{number}"] = requirement
    return _manifest("samerun") | {"dependencies": dependencies, "workspace": {}}


def _release(crate: Crate) -> tuple[str, str]:
    return crate.name, crate.version.partition("+")[0]


def _batches(crates: Iterable[Crate]) -> list[list[Crate]]:
    """Split the crates so that no batch has two releases of one series."""
    batches: dict[int, list[Crate]] = {}
    seen: Counter[tuple[str, str]] = Counter()
    for crate in dict.fromkeys(crates):
        batches.setdefault(seen[crate.series], []).append(crate)
        seen[crate.series] += 1
    return list(batches.values())


def _read_lock(folder: Path) -> dict[Crate, str]:
    return dict(locked_crates(tomllib.loads((folder / "Cargo.lock").read_text("utf-8"))))
