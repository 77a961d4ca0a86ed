"""Warnings about a bundle that are worth giving even though it is authentic."""

from samerun.core.plan.model import Plan
from samerun.core.trust.verify import Verified
from samerun.harness import SHIPPED


def cautions(bundle: Verified) -> list[str]:
    """Return a warning if the bundle's harness is not one that samerun is known to have shipped."""
    harness = bundle.experiment.harness.digest()
    if harness in SHIPPED:
        return []
    return [
        f"The harness ({harness}) is not one that samerun has shipped, as far as this version "
        "knows. That code ran the cells and reported their outcomes, so read harness/ first."
    ]


def large_limits(plan: Plan) -> list[str]:
    """Return a warning for each limit above its default, since a rerun obeys the plan's limits."""
    return [
        f"The check {name!r} may use up to {amount:,} {limit}; the default is {usual[limit]:,}."
        for name, check in plan.checks.items()
        for usual in [type(check)(command=["true"]).limits().data()]
        for limit, amount in check.limits().data().items()
        if amount > usual[limit]
    ]
