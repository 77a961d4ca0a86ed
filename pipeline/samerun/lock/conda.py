"""Choose the conda-forge packages of an image."""

import asyncio
import re
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from datetime import datetime
from functools import partial
from itertools import chain
from typing import Literal, TypeVar

import rattler
from rattler import exceptions
from rattler.config import Config

from samerun.core.formats.cells import PythonName
from samerun.core.formats.document import Platform
from samerun.core.formats.locks import Package
from samerun.core.plan.model import LOCAL_GIT
from samerun.core.plan.substitutions import conda_name
from samerun.core.text import without_secrets
from samerun.errors import SamerunError
from samerun.fetch.archives import Archives
from samerun.fetch.client import Client, MirrorFailed
from samerun.fetch.repodata import Listing, Records
from samerun.fetch.transport import CONNECTIONS
from samerun.image.target import GLIBCS
from samerun.lock.keeping import solve_keeping
from samerun.store.cache import Cache
from samerun.store.threads import in_parallel

_BASIC_PROGRAMS = ["bash", "coreutils", "grep", "less", "sed", "libstdcxx", "tzcode"]
# Dependencies of Python and the sysroot that an image without a compiler leaves out. They are
# needed only to compile code, to embed Python or to open windows.
_OPTIONAL = re.compile(r"tk|libpython|ld_impl_.*|kernel-headers_.*")
_COMPILER = re.compile(r"gcc_impl_.*|clang")

T = TypeVar("T")


class NotOnChannel(SamerunError):
    """The error for a Python or a program that the channel does not have for a platform."""


class _ChannelSource(AbstractContextManager["_ChannelSource"]):
    """A channel in the form of rattler's `RepoDataSource`. Use it in a `with` block.

    rattler's client has no setting for a client certificate, and takes its authorities from the
    process's environment. So rattler gets records from here, and opens no connection itself.
    """

    def __init__(self, client: Client, cache: Cache, url: str, subdirs: list[str]) -> None:
        def listing(subdir: str) -> Listing:
            found: Listing = client.listings.get(
                f"{url}/{subdir}", lambda: Listing(client, cache, url, subdir)
            )
            return found

        self._listings = dict(zip(subdirs, in_parallel(listing, subdirs, 2), strict=True))
        self._threads = ThreadPoolExecutor(CONNECTIONS)
        self._failure: Exception | None = None
        # rattler insists on a client. This one is never used, and unlike the default one it does
        # not load authorities, which fails on a system that has none.
        unused = rattler.Client.from_config(Config.from_toml("tls-no-verify = true"))
        self.gateway = rattler.Gateway(cache_dir=cache.scratch, client=unused)

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(cancel_futures=True)
        if self._failure:  # rattler passes on only its text
            raise self._failure from None

    async def fetch_package_records(
        self, platform: rattler.Subdir, name: rattler.PackageName
    ) -> Records:
        """Return the records of the package `name` in one folder."""
        listing = self._listings[str(platform)]
        try:
            if name.normalized not in (listing.shards or ()):
                return listing.records(name)
            return await asyncio.wrap_future(self._threads.submit(listing.records, name))
        except Exception as failure:
            self._failure = self._failure or failure
            raise

    def package_names(self, platform: rattler.Subdir) -> list[str]:
        """Return no names. rattler needs them only for patterns, which a plan cannot hold."""
        return []


def has_compiler(packages: Sequence[Package]) -> bool:
    """Whether the packages include GCC or Clang."""
    return any(_COMPILER.fullmatch(package.name) for package in packages)


def solve_conda(
    archives: Archives,
    python: str,
    platform: Platform,
    programs: Sequence[str],
    earlier: Sequence[Package],
    glibc: str = GLIBCS[0],
) -> list[Package]:
    """Choose the conda packages for Python, glibc, the basic shell tools and `programs`.

    The packages in `earlier` are kept where they still fit, and of another platform's their
    versions. If a mirror cannot be read, the next is tried.
    """
    name = PythonName.of(python)
    specs = [
        f"python {name.version}.* *{_build(name)}",
        f"sysroot_{platform} {glibc}.*",
        *_BASIC_PROGRAMS,
        *programs,
    ]
    keep: dict[str, Package] = {}
    for package in earlier:
        if package.origin == "conda":
            keep.setdefault(conda_name(package.name.lower(), platform), package)
    try:
        solve = partial(_solve, platform=platform, specs=specs, keep=keep, glibc=glibc)
        records = _ask(archives, platform, solve)
    except (exceptions.SolverError, exceptions.InvalidMatchSpecError) as error:
        raise NotOnChannel(
            without_secrets(
                f"conda-forge cannot supply Python {python} on {platform} as asked: {error}"
            ),
            "Check the plan's `python`, `glibc`, `programs` and `build_programs`.",
        ) from None
    return [_package(record) for record in records]


def lone_package(archives: Archives, like: Package, platform: Platform) -> Package | None:
    """The newest build for `platform` of the same release, whatever it depends on."""
    records = _records(archives, like.name, platform)
    fitting = [record for record in records if str(record.version) == like.version]
    return _package(max(fitting, key=lambda record: record.build_number)) if fitting else None


def python_releases(
    archives: Archives, like: PythonName, platform: Platform
) -> dict[str, datetime]:
    """When conda-forge first built each Python that fits an image, free-threaded if `like` is."""
    found: dict[str, datetime] = {}
    for record in _records(archives, "python", platform):
        version = str(record.version)
        # Builds from before libzlib was split off zlib conflict with the basic programs.
        fits = "zlib" not in map(name_in_spec, record.depends)
        if fits and record.timestamp and re.fullmatch(r"3\.(9|\d\d)\.\d+", version):
            name = like._replace(version=version)
            if (name.minor >= 13 or not name.suffix) and str(record.build).endswith(_build(name)):
                found[version] = min(record.timestamp, found.get(version, record.timestamp))
    return found


def _records(archives: Archives, name: str, platform: Platform) -> Records:
    async def list_records(source: _ChannelSource) -> Records:
        subdir, package = rattler.Subdir(platform), rattler.PackageName(name)
        return await source.fetch_package_records(subdir, package)

    return _ask(archives, platform, list_records)


def _build(python: PythonName) -> str:
    """How the names of this Python's builds end."""
    return "_cpython" if python.minor < 13 else f"_{python.abi}"


def _ask(
    archives: Archives,
    platform: Platform,
    question: Callable[[_ChannelSource], Coroutine[None, None, T]],
) -> T:
    """The answer of the first mirror that can be read."""
    client = archives.mirrors().conda()
    for url in client.mirror.urls:
        try:
            with _ChannelSource(client, archives.cache, url, [platform, "noarch"]) as source:
                return asyncio.run(question(source))
        except MirrorFailed as failure:
            problem = f"Could not read the conda channel. {failure.problem}"
    raise SamerunError(problem, client.mirror.advice_for(url))


async def _solve(
    source: _ChannelSource,
    platform: Platform,
    specs: list[str],
    keep: dict[str, Package],
    glibc: str,
) -> Records:
    subdirs: list[Platform | Literal["noarch"]] = [platform, "noarch"]
    known: Records = []
    if keep:
        known += chain(*await source.gateway.query([source], subdirs, list(keep), recursive=False))
    locked, versions = [], {}
    for record in known:
        name = record.name.normalized
        kept = keep[name]
        if kept.name == name and kept.subdir in subdirs:
            if kept.file == record.file_name:
                locked.append(record)
        elif kept.version == str(record.version):  # the solver chooses among its builds
            versions[name] = f"{name} =={record.version}"
    system = {"__glibc": glibc, "__linux": "4.18", "__unix": "0"}

    async def solve(constraints: list[str]) -> Records:
        return await rattler.solve(
            [source],
            specs,
            gateway=source.gateway,
            platforms=subdirs,
            locked_packages=locked,
            constraints=constraints,
            virtual_packages=[
                rattler.GenericVirtualPackage(
                    rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
                )
                for name, version in system.items()
            ],
        )

    # Python and the programs that were asked for matter more than their libraries.
    names = dict.fromkeys([*map(name_in_spec, specs), *sorted(versions)])
    wishes = [versions[name] for name in names if name in versions]
    needed = _needed(await solve_keeping(solve, wishes, exceptions.SolverError), specs)
    return [needed[name] for name in sorted(needed)]


def _needed(records: Records, specs: list[str]) -> dict[str, rattler.RepoDataRecord]:
    """The records that `specs` depend on, by name, with `_OPTIONAL` ones left out."""
    by_name = {record.name.normalized: record for record in records}
    needed = {}
    wanted = [name_in_spec(spec) for spec in specs]
    compiles = any(map(_COMPILER.fullmatch, by_name))
    while wanted:
        name = wanted.pop()
        if name in by_name and name not in needed:
            needed[name] = by_name[name]
            frugal = not compiles and (name == "python" or name.startswith("sysroot_"))
            names = map(name_in_spec, by_name[name].depends)
            if [spec for spec in specs if name_in_spec(spec) == name] == [LOCAL_GIT]:
                wanted += [other for other in names if other not in ("libcurl", "perl")]
            elif name == "glib":  # only its script gdbus-codegen imports this Python package
                wanted += [other for other in names if other != "packaging"]
            else:
                wanted += [other for other in names if not (frugal and _OPTIONAL.fullmatch(other))]
    return needed


def name_in_spec(spec: str) -> str:
    return re.split(r"[ <>=!~\[]", spec)[0]


def _package(record: rattler.RepoDataRecord) -> Package:
    name = record.name.normalized
    if record.noarch.python:
        raise SamerunError(
            f"The conda package {name} is a Python package, and those come from wheels.",
            "Name it, or the program that needs it, in `requirements` and not in `programs`.",
        )
    if not record.sha256 or record.size is None:
        raise SamerunError(
            f"The mirror gives no SHA-256 for {record.file_name}.", "Use another mirror."
        )
    return Package.model_validate(
        {
            "origin": "conda",
            "name": name,
            "version": str(record.version),
            "file": record.file_name,
            "size": record.size,
            "sha256": record.sha256.hex(),
            "subdir": record.subdir,
            "license": record.license or None,
        }
    )
