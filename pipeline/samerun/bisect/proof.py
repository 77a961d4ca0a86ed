"""Write the plan that shows a finding: its snapshots and controls, and the declared failures."""

import os
from collections.abc import Mapping
from pathlib import Path

from samerun.bisect.declaring import declared_checks
from samerun.bisect.finding import Finding
from samerun.core.formats import bundle_paths
from samerun.core.text import numbered
from samerun.errors import SamerunError
from samerun.host.names import require_fitting_names
from samerun.host.permissions import set_permissions
from samerun.project.derived_plans import Table, plan_bytes
from samerun.project.locks import lock_paths
from samerun.store.atomic import replacing
from samerun.store.tree import File, Spool, Tree, files_of


def with_inputs(plan: Table, inputs: Tree, more: Mapping[str, bytes], scratch: Path) -> Tree:
    """A script's `inputs` with `more` files, which are added to the check in its `plan` too."""
    if taken := sorted(inputs.keys() & more.keys()):
        raise SamerunError(
            f"An input is called {taken[0]}, like a file of samerun's.", "Rename it."
        )
    (check,) = plan["checks"].values()
    check["inputs"] = [*check["inputs"], *more]
    with Spool(scratch) as spool:
        return inputs | {path: spool.add(content) for path, content in more.items()}


def final_plan(plan: Table, finding: Finding, changed: Table) -> Table:
    """`plan`, with the finding's snapshots. `changed` holds other values for their keys."""
    assert finding.proof
    points = finding.proof.points
    ((name, check),) = plan["checks"].items()
    check = check | finding.proof.demonstration.check
    checks = declared_checks(name, check, list(points), finding.proof.failures)
    head = {key: value for key, value in plan.items() if value and key != "checks"}
    pythons = list(dict.fromkeys(point.python or plan["python"] for point in points.values()))
    head["python"] = pythons if len(pythons) > 1 else pythons[0]
    first, *others = (point.snapshot.get("requirements", []) for point in points.values())
    if shared := [line for line in first if all(line in lines for lines in others)]:
        head["requirements"] = shared
    snapshots = {}
    for snapshot, point in points.items():
        table = point.snapshot | changed
        own = [line for line in table.pop("requirements", ()) if line not in shared]
        if own:
            table["requirements"] = own
        if len(pythons) > 1 or not table:
            table["python"] = point.python or plan["python"]
        snapshots[snapshot] = table
    return (
        {"name": "", "claim": " ".join([finding.sentence, *finding.qualifications])}
        | head
        | {"snapshots": plan.get("snapshots", {}) | snapshots, "checks": checks}
    )


def write_in_own_folder(plan: Table, name: str, inputs: Tree) -> Path:
    """Write the plan and its inputs to the folder `name`, or to `name-2` if that is taken."""
    for each in numbered(name):
        files = _with_plan(files_of(inputs), bundle_paths.PLAN, plan, each)
        if not os.path.lexists(each) or _holds(Path(each), files):
            break
    require_fitting_names(Path(each), files, "Rename them, or run this in another folder.")
    for path, content in files.items():
        with replacing(Path(each, path)) as stream:
            stream.writelines([content] if isinstance(content, bytes) else content.chunks())
            if isinstance(content, File) and content.executable:
                set_permissions(stream.fileno(), content.mode)
    return Path(each, bundle_paths.PLAN)


def write_beside(plan: Table, name: str, folder: Path) -> Path:
    """Write the plan into a project's folder, under a name that no other plan there has."""
    for each in numbered(name):
        files = _with_plan({}, f"{each}.toml", plan, each)
        taken = map(os.path.lexists, [folder / f"{each}.toml", *lock_paths(folder, each).values()])
        if not any(taken) or _holds(folder, files):
            break
    with replacing(folder / f"{each}.toml") as stream:
        stream.write(plan_bytes(plan | {"name": each}))
    return folder / f"{each}.toml"


def _with_plan(
    files: Mapping[str, File], path: str, plan: Table, name: str
) -> dict[str, File | bytes]:
    if path in files:
        raise SamerunError(f"An input is called {path}, like the plan.", "Rename it.")
    return {**files, path: plan_bytes(plan | {"name": name})}


def _holds(folder: Path, files: Mapping[str, File | bytes]) -> bool:
    """Whether an earlier search has written these very files."""
    return not folder.is_symlink() and all(
        (folder / path).is_file()
        and (folder / path).read_bytes() == (each if isinstance(each, bytes) else each.read())
        for path, each in files.items()
    )
