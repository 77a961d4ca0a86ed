"""Take the recordings out of a verified bundle, for a replay."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from samerun.core.formats import bundle_paths
from samerun.core.formats.cells import Cell
from samerun.core.plan.model import Plan
from samerun.core.trust.verify import Verified
from samerun.models.consent import Bindings, bind_given, require_gateway
from samerun.models.replay import Recording
from samerun.store.tree import Spool


def bind_or_replay(
    bundle: Verified,
    plan: Plan,
    cells: Iterable[Cell],
    urls: Mapping[str, str],
    variables: Mapping[str, str],
) -> tuple[Bindings, list[Cell]]:
    """Bind the routes of the checks that run live, and list the cells that are replayed instead.

    A check is replayed if the bundle has its recordings, and `urls` names none of its routes.
    """
    live, replayed, recorded = list[Cell](), list[Cell](), recorded_cells(bundle)
    for cell in cells:
        routes = plan.checks[cell.check].routes
        names = {*routes, *(f"{cell.check}.{each}" for each in routes)}
        is_replayed = cell in recorded and names.isdisjoint(urls)
        (replayed if is_replayed else live).append(cell)
    require_gateway(cell.check for cell in replayed)
    return bind_given(plan, urls, variables, live), replayed


def recorded_cells(bundle: Verified) -> set[Cell]:
    return {c for c, e in bundle.cells.items() if e.record.traffic and e.record.traffic.recording}


def recordings_of(bundle: Verified, cells: Iterable[Cell], scratch: Path) -> dict[Cell, Recording]:
    """Copy the recordings of these cells to `scratch`."""
    with Spool(scratch) as spool:
        return {
            cell: Recording(traffic, spool.add(bundle.chunks(result.path(bundle_paths.RECORDING))))
            for cell in cells
            if (traffic := (result := bundle.cells[cell]).record.traffic)
        }
