"""Tell when the image of a lock of format 1 cannot be the environment that pip would make."""

from installer.utils import parse_metadata_file
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from samerun.core.formats.locks import Distribution
from samerun.image.target import Target
from samerun.image.venv import Virtualenv, contested
from samerun.store.tree import Tree, files_of


def why_image_is_untrue(
    venv: Virtualenv, snapshot: Distribution | None, installed: Tree
) -> str | None:
    """Say what the image gets wrong for a snapshot with these `installed` files, if anything."""
    packaged, spec = venv.packaged, venv.spec
    for path in contested(packaged) | venv.rivals(installed):
        file = path.rpartition("/site-packages/")[2]
        return f"two packages have the file {file}, and the locks do not say which one wins"
    if snapshot is None:
        return None
    target = Target.of(spec.python, spec.platform, spec.conda)
    present = {each.name for each in spec.packages()}
    for path, metadata in files_of(packaged).items():
        if not path.endswith(".dist-info/METADATA"):
            continue
        headers = parse_metadata_file(metadata.read().decode(errors="replace"))
        for line in headers.get_all("Requires-Dist", []):
            if (
                canonicalize_name(line.partition("[")[0].strip()) != snapshot.name
                or "[" not in line
            ):
                continue
            asked = Requirement(line)
            for needed in map(Requirement, snapshot.requires) if target.applies(asked) else ():
                lacking = canonicalize_name(needed.name) not in {*present, snapshot.name}
                if lacking and target.applies(needed, asked.extras) and not target.applies(needed):
                    return f"{headers['Name']} requires {asked}, and the image lacks {needed.name}"
    return None
