"""Where each thing lies in a bundle, relative to its top folder."""

from samerun.core.formats.cells import Cell, Variant
from samerun.core.formats.digests import as_sha256
from samerun.core.formats.locks import ImageSpec, LockedSnapshot, Package, Source

PLAN = "samerun.toml"
INPUTS = "inputs"
HARNESS = "harness"
TOOLS = "packages/tools"

# In a cell's folder. A cell in error has no verdict and no outputs.
VERDICT = "verdict.json"
RUN_RECORD = "run.json"
LOG = "log.txt"
OUTPUTS = "out"

# In an image's folder.
IMAGE_MANIFEST = "manifest.json"
IMAGE_CONFIG = "config.json"
IMAGE_LISTING = "files.json"

# In a build's folder. The files that it names lie beside it for `path` snapshots only.
BUILD_RECORD = "build.json"


def image_lock(plan_name: str) -> str:
    """Also its place beside the plan."""
    return f"containers/{plan_name}.lock.json"


def snapshot_lock(plan_name: str) -> str:
    """Also its place beside the plan."""
    return f"snapshots/{plan_name}.lock.json"


def locks(plan_name: str) -> tuple[str, str]:
    return image_lock(plan_name), snapshot_lock(plan_name)


def inputs_manifest(check: str) -> str:
    return f"manifests/inputs/{check}.json"


def local_source(snapshot: str) -> str:
    return f"manifests/snapshots/{snapshot}.json"


def patch(snapshot: str) -> str:
    return f"patches/{snapshot}.diff"


def source_folder(snapshot: str, locked: LockedSnapshot, source: Source) -> str:
    """Holds the named blobs and licences, or all of a `path` snapshot."""
    if source.archive and len({other.tree for other in locked.sources}) > 1:
        return f"sources/{snapshot}/{source.archive.file}"
    return f"sources/{snapshot}"


def image_folder(spec: ImageSpec) -> str:
    return f"images/{spec.python}-{spec.platform}-{_short(spec)}"


def snapshot_build_folder(variant: Variant) -> str:
    return f"builds/snapshots/{variant.snapshot}/{variant.target}"


def dependency_build_folder(sdist: Package, builder: ImageSpec) -> str:
    return f"builds/dependencies/{sdist.file}/{_short(builder)}"


def cell_folder(cell: Cell) -> str:
    return f"cells/{cell}"


def package(archive: Package) -> str:
    """Only a full bundle has these."""
    return f"packages/{archive.subdir or archive.origin}/{archive.file}"


def tool(archive: Package) -> str:
    """A program for the host, in a full bundle. It is used only if samerun itself pins its hash."""
    return f"{TOOLS}/{archive.file}"


def _short(spec: ImageSpec) -> str:
    return as_sha256(spec.digest())[:12]
