"""Check that the image of a lock of format 1 is the environment that pip would make."""

from installer.utils import parse_metadata_file
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from samerun.core.formats.locks import Distribution
from samerun.image.target import Target
from samerun.image.venv import Virtualenv, contested
from samerun.store.tree import Tree, files_of


def fault_of_old_image(
    venv: Virtualenv, snapshot: Distribution | None, installed: Tree
) -> str | None:
    """Say why the image of a lock of format 1 cannot be the environment that pip would make."""
    if clashes := contested(venv.packaged) | venv.rivals(installed):
        file = next(iter(clashes)).rpartition("/site-packages/")[2]
        return f"two packages have the file {file}, and the locks do not say which one wins"
    if snapshot is None:
        return None
    target = Target.of(venv.spec.python, venv.spec.platform, venv.spec.conda)
    present = {snapshot.name, *(package.name for package in venv.spec.packages())}
    for path, metadata in files_of(venv.packaged).items():
        if not path.endswith(".dist-info/METADATA"):
            continue
        headers = parse_metadata_file(metadata.read().decode(errors="replace"))
        for line in headers.get_all("Requires-Dist", []):
            name, has_extras, _ = line.partition("[")
            if not has_extras or canonicalize_name(name.strip()) != snapshot.name:
                continue
            if not target.applies(asked := Requirement(line)):
                continue
            for needed in map(Requirement, snapshot.requires):
                lacking = canonicalize_name(needed.name) not in present
                if lacking and target.applies(needed, asked.extras) and not target.applies(needed):
                    return f"{headers['Name']} requires {asked}, and the image lacks {needed.name}"
    return None
