"""Which cells of a plan to run, and how to depart from it for one local run."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from samerun.core.formats.cells import Cell
from samerun.core.formats.document import Platform
from samerun.core.formats.verdict import Identity
from samerun.core.plan.model import Plan
from samerun.core.text import some
from samerun.errors import SamerunError


@dataclass(frozen=True)
class Selection:
    """An empty list means all."""

    python: Sequence[str] = ()
    snapshots: Sequence[str] = ()
    checks: Sequence[str] = ()
    no_expect: bool = False
    pytest_arguments: Sequence[str] = ()

    def cells(self, plan: Plan, platform: Platform) -> list[Cell]:
        check_platform(plan, platform)
        _check_known("Python", self.python, plan.python)
        _check_known("snapshot", self.snapshots, plan.snapshots)
        _check_known("check", self.checks, plan.checks)
        cells = [
            cell
            for cell in plan.cells(platform)
            if cell.python in (self.python or plan.python)
            and cell.snapshot in (self.snapshots or plan.snapshots)
            and cell.check in (self.checks or plan.checks)
            and (plan.checks[cell.check].kind == "pytest" or not self.pytest_arguments)
        ]
        if not cells:
            raise SamerunError(
                "No cell of the plan fits that selection.",
                "Select more. Arguments after -- select the pytest checks alone.",
            )
        return cells

    def adjust(self, identity: Identity) -> Identity:
        """A run that departs from the plan has another identity, so it stands in for no other."""
        routing = identity.routing
        if routing and self.no_expect:
            routing = routing.model_copy(update={"attribution": None})
        return identity.model_copy(
            update={
                "routing": routing,
                "arguments": [*identity.arguments, *self.pytest_arguments],
                "partial": True if self.pytest_arguments else None,
                "expectations": [] if self.no_expect else identity.expectations,
            }
        )


def check_platform(plan: Plan, platform: Platform) -> None:
    if platform not in plan.platforms:
        raise SamerunError(
            f"This machine runs {platform}, which is not among the plan's platforms.",
            f'Add "{platform}" to `platforms`, and run `samerun lock`.',
        )


def _check_known(kind: str, asked: Sequence[str], known: Collection[str]) -> None:
    for name in asked:
        if name not in known:
            raise SamerunError(f"The plan has no {kind} {name!r}.", f"It has {some(known, 20)}.")
