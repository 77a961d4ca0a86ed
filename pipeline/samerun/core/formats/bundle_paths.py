"""The paths of a bundle's files, relative to its top folder.

The files that signing adds are named in `sealing`.
"""

import posixpath
from collections.abc import Mapping

from samerun.core.formats.cells import Cell, Variant
from samerun.core.formats.digests import as_sha256
from samerun.core.formats.locks import ImageSpec, LockedSnapshot, Package, Source
from samerun.core.formats.manifest import FileEntry, Manifest

PLAN = "samerun.toml"
INPUTS = "inputs"
HARNESS = "harness"
TOOLS = "packages/tools"
ORIGINAL = "original"  # in a rerun's bundle: the files of the original that it is compared by

# In a cell's folder. A cell in error has no verdict and no outputs.
VERDICT = "verdict.json"
RUN_RECORD = "run.json"
LOG = "log.txt"
RECORDING = "recording.jsonl"  # with `record = true`
OUTPUTS = "out"
SCORES = "scores.json"  # among the outputs, with `scores`

# In an image's folder.
IMAGE_MANIFEST = "manifest.json"
IMAGE_CONFIG = "config.json"
IMAGE_LISTING = "files.json"

# In a build's folder. The built files themselves are bundled only for a `path` snapshot.
BUILD_RECORD = "build.json"


def image_lock(plan_name: str) -> str:
    """The image lock's path, both in a bundle and in the folder of a project's locks."""
    return f"containers/{plan_name}.lock.json"


def snapshot_lock(plan_name: str) -> str:
    """The snapshot lock's path, both in a bundle and in the folder of a project's locks."""
    return f"snapshots/{plan_name}.lock.json"


def locks(plan_name: str) -> tuple[str, str]:
    return image_lock(plan_name), snapshot_lock(plan_name)


def inputs_manifest(check: str) -> str:
    """The path of the manifest that lists a check's input files."""
    return f"manifests/inputs/{check}.json"


def download(path: str) -> str:
    """The path of one of the plan's `downloads`. Only a bundle released with `--full` holds it."""
    return f"downloads/{path}"


def input_files(sums: Mapping[str, str], manifest: Manifest) -> dict[str, str]:
    """By path: where a bundle with these hashes holds each input file.

    An input that is also a file of a snapshot is held only once, among the sources.
    """
    wanted = {name: entry for name, entry in manifest.files.items() if isinstance(entry, FileEntry)}
    places = {name: f"{INPUTS}/{name}" for name in wanted}
    if absent := [name for name, place in places.items() if place not in sums]:
        sources = {
            (posixpath.basename(path), sha256): path
            for path, sha256 in sums.items()
            if path.startswith("sources/")
        }
        for name in absent:
            places[name] = sources.get(
                (posixpath.basename(name), wanted[name].sha256), places[name]
            )
    return places


def local_source(snapshot: str) -> str:
    """The path of the `LocalSource` that lists a `path` snapshot's files."""
    return f"manifests/snapshots/{snapshot}.json"


def member_source(snapshot: str, member: str) -> str:
    """The path of the `LocalSource` of a member that lies outside its snapshot."""
    return f"manifests/members/{snapshot}/{member}.json"


def member_folder(snapshot: str, member: str) -> str:
    """The folder for the files of such a member."""
    return f"members/{snapshot}/{member}"


def patch(snapshot: str) -> str:
    return f"patches/{snapshot}.diff"


def source_folder(snapshot: str, locked: LockedSnapshot, source: Source) -> str:
    """The folder for a snapshot's `blobs` and licence files, or for all of a `path` snapshot.

    If the snapshot's files differ between targets, each archive gets its own subfolder.
    """
    if source.archive and len({other.tree for other in locked.sources}) > 1:
        return f"sources/{snapshot}/{source.archive.file}"
    return f"sources/{snapshot}"


def image_folder(spec: ImageSpec) -> str:
    """The folder for the documents that describe an image. The layers are not bundled."""
    return f"images/{spec.python}-{spec.platform}-{_short(spec)}"


def snapshot_build_folder(variant: Variant) -> str:
    """The folder for the record of building a snapshot from source."""
    return f"builds/snapshots/{variant.snapshot}/{variant.target}"


def member_build_folder(variant: Variant, member: str) -> str:
    """The folder for the record of building a snapshot's member."""
    return f"builds/members/{variant.snapshot}/{member}/{variant.target}"


def dependency_build_folder(sdist: Package, builder: ImageSpec) -> str:
    """The folder for the record of building a dependency's wheel from its sdist or commit."""
    # One commit may hold several projects.
    name = f"{sdist.name}-{sdist.file}" if sdist.origin == "git" else sdist.file
    return f"builds/dependencies/{name}/{_short(builder)}"


def cell_folder(cell: Cell) -> str:
    return f"cells/{cell}"


def package(archive: Package) -> str:
    """The path of a locked archive. Only a bundle released with `--full` holds these."""
    return f"packages/{archive.subdir or archive.origin}/{archive.file}"


def tool(archive: Package) -> str:
    """The path, in a full bundle, of a package that runs on the host, such as bubblewrap.

    A rerun uses the file only if samerun itself pins its hash.
    """
    return f"{TOOLS}/{archive.file}"


def _short(spec: ImageSpec) -> str:
    return as_sha256(spec.digest())[:12]
