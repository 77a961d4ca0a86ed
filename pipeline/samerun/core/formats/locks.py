"""Locks say what, never where: names, sizes and hashes, and no address."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field, JsonValue

from samerun.core.formats.digests import Digest, GitId, Sha256
from samerun.core.formats.document import (
    Document,
    Model,
    Name,
    Platform,
    PythonVersion,
    RelativePath,
    Size,
)

# These go into requests to the user's mirrors, so they cannot spell another address.
PackageName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9._+-]*$", max_length=200)]
FileName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9._+!-]*$", max_length=255)]


class Package(Model):
    """One archive. A Git commit is kept as a tar that samerun writes from its tree."""

    origin: Literal["conda", "pypi", "git"]
    name: PackageName
    version: str
    file: FileName
    size: Size
    sha256: Sha256
    subdir: Platform | Literal["noarch"] | None = None
    license: str | None = None

    @property
    def is_wheel(self) -> bool:
        return self.file.endswith(".whl")


class Recipe(Model):
    """How packages become an image. As data, it lets any later samerun build the same one."""

    prefix: RelativePath = Field(description="Where conda packages and wheels are installed.")
    prune: list[str] = Field(description="Globs, below the prefix, of conda files to leave out.")
    keep: list[str] = Field(description="Globs of conda files to keep in spite of `prune`.")
    folders: list[RelativePath]
    links: dict[RelativePath, str]
    files: dict[RelativePath, str]
    generate: str | None = Field(
        None, description="Python code, run among the conda packages. /out is laid over the root."
    )
    scripts: RelativePath = Field(description="Where wheels' scripts are installed.")
    shebang: str
    script_template: str = Field(description="An entry point's script: $module, $head, $attr.")
    wheel_layers: int = Field(ge=1, le=64, description="Wheels are spread over these by name.")
    environment: dict[str, str]


class ImageSpec(Model):
    """All that decides an image's bytes. The image's config carries this object's digest."""

    python: PythonVersion
    platform: Platform
    recipe: Recipe
    conda: list[Package]
    wheels: list[Package]
    sdists: list["SdistDependency"]

    @property
    def site_packages(self) -> str:
        """Relative to a prefix."""
        return f"lib/python{'.'.join(self.python.split('.')[:2])}/site-packages"

    def with_builders(self) -> Iterator["ImageSpec"]:
        yield self
        for dependency in self.sdists:
            yield from dependency.builder.with_builders()

    def packages(self) -> list[Package]:
        return [*self.conda, *self.wheels, *(dependency.sdist for dependency in self.sdists)]


class SdistDependency(Model):
    """A dependency that has no wheel, and the image in which we build one."""

    sdist: Package
    builder: ImageSpec


class LockedImage(Model):
    purpose: Literal["run", "build"]
    snapshots: list[Name]
    spec: ImageSpec


class ImageLock(Document):
    format: Literal[1] = 1
    request: dict[str, JsonValue] = Field(description="What the plan asked for.")
    images: list[LockedImage]


class Blob(Model):
    git: GitId
    sha256: Sha256
    asserted: bool = Field(description="The plan states this id; otherwise it was only observed.")


class Distribution(Model):
    """What a snapshot says about itself."""

    name: PackageName
    requires: list[str]
    build_requires: list[str] | None = Field(None, description="Absent for a ready-made wheel.")


class Source(Model):
    """A snapshot's files for some targets. A `path` snapshot has no archive and no digests."""

    targets: list[str] = Field(description="Each is <python>-<platform>.")
    archive: Package | None = None
    archive_asserted: bool | None = None
    commit: GitId | None = None
    version: str | None = Field(None, description="Given to back ends that would ask Git for it.")
    patches: list[Sha256] = Field(description="Applied to the archive, in order.")
    git_tree: GitId | None = None
    tree: Digest | None = None
    blobs: dict[RelativePath, Blob]
    licenses: dict[RelativePath, Sha256]
    distribution: Distribution | None = Field(None, description="Absent when nothing installs.")


class LockedSnapshot(Model):
    request: dict[str, JsonValue] = Field(description="What the plan asked for, less any address.")
    sources: list[Source]


class SnapshotLock(Document):
    format: Literal[1] = 1
    snapshots: dict[Name, LockedSnapshot]
