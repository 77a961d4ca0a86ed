"""Find the wheels and sdists of a release that may be uploaded, before any cell has run."""

from collections.abc import Sequence

from samerun.build.sdists import COMPLETE_THE_SDIST, lost_modules
from samerun.core.formats.cells import Cell
from samerun.core.plan.model import Plan
from samerun.core.text import short_list
from samerun.errors import SamerunError
from samerun.release.dist.choosing import Candidate
from samerun.release.payload import PayloadCollector
from samerun.store.tree import files_of

_REPAIR_ELSEWHERE = "Run `auditwheel repair` on it where it is built, as cibuildwheel does."


def check_plan_has_uploads(plan: Plan) -> None:
    """Raise `SamerunError` if the plan alone shows that `--dist` cannot do its job."""
    in_use = {name for check in plan.checks for name, _ in plan.places(check)}
    for name, snapshot in plan.snapshots.items():
        if snapshot.wheels and name not in in_use:
            raise SamerunError(
                f"No check runs on the snapshot {name!r}, so its wheels cannot be uploaded.",
                "Add it to a check's `snapshots`, or remove it.",
            )
    for name in in_use:
        snapshot = plan.snapshots[name]
        if snapshot.wheels or (snapshot.path is not None and snapshot.sdist is not False):
            return
    raise _nothing_to_upload()


def find_candidates(payload: PayloadCollector, cells: Sequence[Cell]) -> list[Candidate]:
    """The files of each `wheels` snapshot, and of each one whose wheel is built from its sdist."""
    inputs = payload.inputs
    found = []
    for variant, cell in {cell.variant: cell for cell in cells}.items():
        snapshot = variant.snapshot
        if inputs.experiment.plan.snapshots[snapshot].wheels:
            for name, file in files_of(inputs.local_trees[snapshot]).items():
                found.append(Candidate(name, file, snapshot, None, _REPAIR_ELSEWHERE))
        elif snapshot in inputs.from_sdist:
            step, build = _repair_step(payload, cell), payload.snapshots.wheel_build(variant)
            of_tree = payload.snapshots.source_build(variant)
            if build and of_tree and (lost := lost_modules(build, of_tree)):
                problem = f"Nothing was released: the wheel of {build.name} lacks {short_list(lost)}."
                raise SamerunError(problem, COMPLETE_THE_SDIST)
            is_audited = bool(build and build.is_repaired)
            for name, file in payload.distributions(variant).items():
                found.append(Candidate(name, file, snapshot, variant.python, step, is_audited))
    if not found:
        raise _nothing_to_upload()
    return found


def _repair_step(payload: PayloadCollector, cell: Cell) -> str:
    """What to do if the cell's wheel has kept a `linux_*` tag."""
    builder = payload.inputs.experiment.locks.builder(cell.variant)
    if not (builder and builder.auditwheel):
        return "The locks have no auditwheel to repair the wheel with. Run `samerun lock`."
    step = "Mend what keeps auditwheel from repairing the wheel, or build it elsewhere (`wheels`)."
    return "\n  ".join([step, *payload.snapshots.install(cell).warnings])


def _nothing_to_upload() -> SamerunError:
    return SamerunError(
        "--dist has nothing to upload. It takes the files of `wheels` snapshots, and of `path` "
        "snapshots that build a package and have neither `sdist = false` nor a classifier "
        "`Private ::`.",
        "Run a check on such a snapshot, or release without --dist.",
    )
