"""Read and install wheels that are held as trees. `installer` decides where each file goes."""

import base64
import csv
import io
import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from configparser import Error as ConfigError
from email.message import Message
from pathlib import Path
from string import Template
from typing import BinaryIO

from installer import install
from installer.destinations import WheelDestination
from installer.exceptions import InstallerError
from installer.records import Hash, RecordEntry
from installer.sources import WheelContentElement, WheelSource
from installer.utils import Scheme, parse_metadata_file
from packaging.utils import canonicalize_name

from samerun.core.formats.digests import digest_of
from samerun.core.formats.locks import Distribution, ImageSpec
from samerun.errors import SamerunError
from samerun.sources.shape import check_names
from samerun.store.tree import File, Spool, Tree, files_of

_NEXT_STEP = "Choose another release of it."


def dist_info(name: str, wheel: Tree) -> str:
    """The name of the wheel's .dist-info folder. `name` is the wheel's name in error messages."""
    folders = {
        path.partition("/")[0] for path in wheel if re.match(r"[^/]+\.dist-info/METADATA$", path)
    }
    if len(folders) != 1:
        raise SamerunError(f"{name} is not a wheel: it needs one .dist-info/METADATA.", _NEXT_STEP)
    return folders.pop()


def wheel_metadata(name: str, wheel: Tree) -> Message:
    """The wheel's METADATA file, parsed."""
    metadata = files_of(wheel)[f"{dist_info(name, wheel)}/METADATA"]
    return parse_metadata_file(metadata.read().decode(errors="replace"))


def sdist_metadata(sdist: Tree) -> Message:
    """The sdist's PKG-INFO file, parsed. It is empty if there is no such file."""
    metadata = sdist.get("PKG-INFO")
    text = metadata.read().decode(errors="replace") if isinstance(metadata, File) else ""
    return parse_metadata_file(text)


def distribution_of(metadata: Message, build_requires: list[str] | None) -> Distribution:
    """What a lock records about a snapshot's project: its normalised name and its requirements."""
    name = canonicalize_name(metadata["Name"] or "")
    if not re.fullmatch(r"[a-z0-9][a-z0-9-]{0,199}", name):
        raise SamerunError(
            f"A snapshot's metadata has the invalid project name {name!r}.", _NEXT_STEP
        )
    requires = metadata.get_all("Requires-Dist", [])
    return without_urls(Distribution(name=name, requires=requires, build_requires=build_requires))


def without_urls(distribution: Distribution) -> Distribution:
    """The same with a digest for each address, since a lock holds none. A local path gets none."""

    def hidden(url: re.Match[str]) -> str:
        if url[1].startswith(("file:", ".", "/")):
            return "@ file:"
        return f"@ {digest_of(re.sub(r'(?<=://)[^/]*@', '', url[1]).encode())}"

    requires = [re.sub(r"@\s*(?!\s|sha256:)(\S+)", hidden, line) for line in distribution.requires]
    return distribution.model_copy(update={"requires": sorted(requires)})


def install_wheel(
    name: str, wheel: Tree, spec: ImageSpec, prefix: str, scripts: str, scratch: Path
) -> Tree:
    """Install the wheel under `prefix`, with its scripts in the folder `scripts`.

    Returns the installed files, by path from the container's root.
    """
    source = _Source(dist_info(name, wheel), files_of(wheel))
    site_packages = f"{prefix}/{spec.site_packages}"
    folders = {
        "purelib": site_packages,
        "platlib": site_packages,
        "scripts": scripts,
        "data": prefix,
        "headers": f"{prefix}/{headers}/{canonicalize_name(source.distribution)}"
        if (headers := spec.recipe.headers)
        else f"{prefix}/include/site/{source.distribution}",
    }
    with Spool(scratch) as spool:
        destination = _Destination(folders, spec, spool)
        try:
            install(source, destination, {"INSTALLER": b"samerun\n"})
        except (InstallerError, KeyError, ValueError, AssertionError, ConfigError) as error:
            raise SamerunError(f"{name} cannot be installed: {error!r}.", _NEXT_STEP) from None
    check_names(name, destination.tree, _NEXT_STEP)
    return destination.tree


class _Content(io.BytesIO):
    """An empty stream that carries a stored `File` through `installer`, to avoid copying it."""

    def __init__(self, file: File) -> None:
        self.file = file


class _Source(WheelSource):
    """A wheel's tree, in the form that `installer` reads."""

    def __init__(self, info_folder: str, files: dict[str, File]) -> None:
        distribution, _, version = info_folder.removesuffix(".dist-info").rpartition("-")
        super().__init__(distribution, version)
        self._files = files

    @property
    def dist_info_filenames(self) -> list[str]:
        start = f"{self.dist_info_dir}/"
        return [path.removeprefix(start) for path in self._files if path.startswith(start)]

    def read_dist_info(self, filename: str) -> str:
        return self._files[f"{self.dist_info_dir}/{filename}"].read().decode()

    def get_contents(self) -> Iterator[WheelContentElement]:
        for path, file in sorted(self._files.items()):
            # Bytecode that a wheel ships is dropped, because it may not match the source.
            if "__pycache__" not in path.split("/"):
                yield (path, "", ""), _Content(file), file.executable


class _Destination(WheelDestination):
    """A destination for `installer` that collects the installed files in `tree`."""

    def __init__(self, folders: dict[str, str], spec: ImageSpec, spool: Spool) -> None:
        self.tree: Tree = {}
        self._folders = folders
        self._recipe = spec.recipe
        self._spool = spool

    def write_script(self, name: str, module: str, attr: str, section: str) -> RecordEntry:
        body = Template(self._recipe.script_template).substitute(
            module=module, head=attr.partition(".")[0], attr=attr
        )
        script = self._spool.add(f"{self._recipe.shebang}\n{body}".encode(), executable=True)
        return self._place("scripts", name, script)

    def write_file(
        self, scheme: Scheme, path: str | os.PathLike[str], stream: BinaryIO, is_executable: bool
    ) -> RecordEntry:
        file = stream.file if isinstance(stream, _Content) else self._spool.add(stream.read())
        if scheme == "scripts":
            shebang = self._recipe.shebang.encode()
            script = re.sub(rb"\A#!python[^\n]*", lambda _: shebang, file.read())
            file = self._spool.add(script, executable=True)
        return self._place(scheme, os.fspath(path), file)

    def finalize_installation(
        self, scheme: Scheme, record_file_path: str, records: Iterable[tuple[Scheme, RecordEntry]]
    ) -> None:
        """Write RECORD. It affects the image's digest, so its order and format are fixed here."""
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        for other, record in sorted(records, key=lambda pair: pair[1].path):
            way = posixpath.relpath(f"/{self._folders[other]}", f"/{self._folders[scheme]}")
            path = record.path if way == "." else f"{way}/{record.path}"
            writer.writerow([path, record.hash_ and f"sha256={record.hash_.value}", record.size])
        self._place(scheme, record_file_path, self._spool.add(text.getvalue().encode()))

    def _place(self, scheme: str, path: str, file: File) -> RecordEntry:
        self.tree[f"{self._folders[scheme]}/{path}"] = file
        digest = base64.urlsafe_b64encode(bytes.fromhex(file.sha256)).decode().rstrip("=")
        return RecordEntry(path, Hash("sha256", digest), file.size)
