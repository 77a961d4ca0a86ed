"""The formats of the two lock files, one for images and one for snapshots.

A lock identifies each archive by name, size and hash. It holds no URL, so any mirror can serve it.
"""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field, JsonValue

from samerun.core.formats.cells import PythonName
from samerun.core.formats.checkout import Checkout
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

# These names become part of URLs on the user's mirrors. The patterns keep an untrusted lock from
# pointing a request elsewhere, as with `../`.
PackageName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9._+-]*$", max_length=200)]
FILE_NAME_PATTERN = r"^[A-Za-z0-9_][A-Za-z0-9._+!-]*$"
FileName = Annotated[str, Field(pattern=FILE_NAME_PATTERN, max_length=255)]

MAX_ARCHIVE_BYTES = 8 * 2**30  # also the `size` of an archive whose size is not known


class Package(Model):
    """A locked archive: a conda package, a wheel, an sdist, a crate or a Git commit.

    For a commit, the archive is a tar that samerun writes from the commit's tree.
    """

    origin: Literal["conda", "pypi", "git", "cargo"]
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

    @property
    def is_compiled_wheel(self) -> bool:
        """Whether it is a wheel that does not fit every platform."""
        return self.is_wheel and not self.file.endswith("-any.whl")


class Recipe(Model):
    """The instructions for turning packages into an image, such as which files to leave out.

    They are stored in the lock as data, so that any later samerun builds the same image.
    """

    prefix: RelativePath = Field(description="Where conda packages and wheels are installed.")
    prune: list[str] = Field(description="Globs, below the prefix, of conda files to leave out.")
    keep: list[str] = Field(description="Globs of conda files to keep in spite of `prune`.")
    folders: list[RelativePath]
    links: dict[RelativePath, str]
    files: dict[RelativePath, str]
    generate: str | None = Field(
        None, description="Python code, run among the conda packages. Its /out joins the image."
    )
    scripts: RelativePath = Field(description="Where wheels' scripts are installed.")
    headers: RelativePath | None = Field(
        None, description="Where their headers go, below the prefix. By default include/site."
    )
    shebang: str
    script_template: str = Field(description="An entry point's script: $module, $head, $attr.")
    wheel_layers: int = Field(ge=1, le=64, description="How many layers the wheels share.")
    environment: dict[str, str]


class ImageSpec(Model):
    """A description of all that decides an image's bytes: Python, platform, recipe and packages.

    The image's OCI config carries this object's digest as a label.
    """

    python: PythonVersion
    platform: Platform
    recipe: Recipe
    conda: list[Package]
    wheels: list[Package]
    sdists: list["SdistDependency"]
    order: list[PackageName] | None = Field(
        None,
        description="The Python packages, with the snapshot's, as pip would install them one after "
        "another. Of two that have the same file, the later wins. The snapshot's members that it "
        "names are installed too. Absent in a lock of format 1.",
    )
    crates: list[Package] | None = Field(None, description="For a build with Rust.")
    auditwheel: list[Package] | None = Field(
        None,
        description="For a build whose wheel is repaired: the wheels of auditwheel and of what it "
        "requires. They lie apart from the build's own packages.",
    )

    @property
    def is_old(self) -> bool:
        """Whether this comes from a lock of format 1, which has no `order` and no system tables."""
        return self.order is None

    @property
    def site_packages(self) -> str:
        """The site-packages folder relative to a prefix, such as `lib/python3.12/site-packages`."""
        return f"lib/{PythonName.of(self.python).folder}/site-packages"

    def with_builders(self) -> Iterator["ImageSpec"]:
        """Yield this spec and, recursively, those of the images that build its sdists."""
        yield self
        for dependency in self.sdists:
            yield from dependency.builder.with_builders()

    def packages(self) -> list[Package]:
        """All of the image's archives, without those of its build images."""
        others = [*(self.crates or ()), *(self.auditwheel or ())]
        return [*self.conda, *self.python_packages(), *others]

    def python_packages(self) -> list[Package]:
        """The wheels and sdists that its Python can import."""
        return [*self.wheels, *(dependency.sdist for dependency in self.sdists)]

    def versions(self) -> dict[str, str]:
        """The version of each Python package, in the order in which pip would install them."""
        found = {
            each.name: each.version for each in self.python_packages() if each.origin == "pypi"
        }
        return {name: found[name] for name in (*(self.order or ()), *found) if name in found}


class GitOrigin(Model):
    """Where in which commit a dependency from Git lies."""

    commit: GitId
    request: Digest = Field(description="Of the address and revision that were asked for.")
    subdirectory: RelativePath | None = None
    checkout: Checkout | None = Field(None, description="Only if its build asks Git.")


class SdistDependency(Model):
    """A dependency that is built from its sdist or a commit, and the image that builds it."""

    sdist: Package
    builder: ImageSpec
    git: GitOrigin | None = None


class LockedImage(Model):
    """One image in the image lock, and the snapshots that run in it or are built in it."""

    purpose: Literal["run", "build"]
    snapshots: list[Name]
    checks: list[Name] | None = Field(
        None, description="Absent for the image of all checks that need nothing of their own."
    )
    member: PackageName | None = Field(None, description="If it builds a member of the snapshots.")
    python: PythonVersion | None = Field(
        None, description="If it builds the wheel for cells of another Python than its own."
    )
    spec: ImageSpec

    @property
    def target(self) -> tuple[str, Platform]:
        """The Python and the platform of the cells that it serves."""
        return self.python or self.spec.python, self.spec.platform


class Referred(Model):
    """What a snapshot's images took from the project's own files when they were locked."""

    requirements: list[str] | None = Field(
        None, description="Those in the groups and requirements files of the plan and snapshot."
    )
    checks: dict[Name, list[str]] | None = Field(None, description="Likewise, a check's own.")
    placed: list[PackageName] | None = Field(
        None, description="Those of these packages that come from a folder, Git or a named index."
    )
    excluded: list[str] | None = Field(None, description="The packages that overrides take out.")
    settings: Digest | None = Field(
        None, description="Of the sources, overrides and constraints that apply to its packages."
    )


class ImageLock(Document):
    """The lock `containers/<plan>.lock.json`, which pins the packages of each image of a plan."""

    format: Literal[1, 2, 3] = Field(
        1,
        description="2 if its images have an `order`. "
        "3 with `pins` in use, `referred`, `pending`, a member, a dependency from Git, `crates`, "
        "`auditwheel`, or a build for another Python.",
    )
    request: dict[str, JsonValue] = Field(description="The plan's settings when it was locked.")
    images: list[LockedImage]
    pins: dict[str, Digest] | None = Field(
        None,
        description="By file that the plan names in `pins`: a digest of its entries. From format 3 "
        "on, only of those that the images use.",
    )
    referred: dict[Name, Referred] | None = Field(None, description="By snapshot.")
    pending: dict[str, Literal["new", "outdated"]] | None = Field(
        None,
        description="Each <snapshot>/<python>-<platform> that is yet to be locked. "
        "What the locks have for it only says which versions to keep.",
    )


class Blob(Model):
    """The hashes of one source file that a snapshot singles out as evidence."""

    git: GitId
    sha256: Sha256
    asserted: bool = Field(description="The plan states this id; otherwise it was only observed.")


class Distribution(Model):
    """A snapshot's package metadata: its name, its dependencies and its build requirements."""

    name: PackageName
    requires: list[str]
    build_requires: list[str] | None = Field(None, description="Absent for a ready-made wheel.")


class Member(Model):
    """A further local project, which is built and installed beside a snapshot."""

    folder: RelativePath | Literal[""] | None = Field(
        None, description="Its place among the snapshot's files. Absent if it has its own."
    )
    asks_git: Literal[True] | None = None
    distribution: Distribution


class Source(Model):
    """The locked files of a snapshot, for one or more targets (pairs of Python and platform).

    A `path` snapshot is hashed at each run, so its source has no archive and no digests.
    """

    targets: list[str] = Field(description="Each is <python>-<platform>.")
    archive: Package | None = None
    archive_asserted: bool | None = None
    commit: GitId | None = None
    version: str | None = Field(None, description="For build back ends that would ask Git for it.")
    asks_git: Literal[True] | None = Field(None, description="Its build image then has Git.")
    checkout: Checkout | None = Field(None, description="For a commit whose build asks Git.")
    patches: list[Sha256] = Field(description="Applied to the archive, in order.")
    git_tree: GitId | None = None
    tree: Digest | None = None
    blobs: dict[RelativePath, Blob]
    licenses: dict[RelativePath, Sha256]
    distribution: Distribution | None = Field(None, description="Absent when nothing installs.")
    members: dict[PackageName, Member] | None = None

    @property
    def needs_repository(self) -> bool:
        """Whether a build of the snapshot's files asks Git, be it a member's."""
        inside = [member for member in (self.members or {}).values() if member.folder is not None]
        return bool(self.asks_git) or any(member.asks_git for member in inside)


class LockedSnapshot(Model):
    """One snapshot in the snapshot lock.

    It has several sources if they differ between targets, as when each Python has its own wheel.
    """

    request: dict[str, JsonValue] = Field(description="The plan's settings, without any URL.")
    sources: list[Source]


class SnapshotLock(Document):
    """The lock `snapshots/<plan>.lock.json`, which pins the files of each snapshot of a plan."""

    format: Literal[1, 2, 3] = Field(
        1, description="2 if a source has `asks_git`, and 3 with `members`."
    )
    snapshots: dict[Name, LockedSnapshot]
