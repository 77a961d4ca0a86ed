"""Warnings about a bundle that are worth giving even though it is authentic."""

from samerun.core.plan.model import Plan
from samerun.core.trust.verify import Verified
from samerun.harness import SHIPPED


def cautions(bundle: Verified) -> list[str]:
    """Warn of a harness that samerun is not known to have shipped, and of old rules."""
    harness, found = bundle.experiment.harness.digest(), []
    if harness not in SHIPPED:
        found.append(
            f"The harness ({harness}) is not one that samerun has shipped, as far as this version "
            "knows. That code ran the cells and reported their outcomes, so read harness/ first."
        )
    if bundle.experiment.rules == 1:
        found.append(
            "This bundle was made under samerun's rules 1, which had known faults: a leftover "
            "build/ folder could be tested in place of the source, for example, and a declared "
            "failure could hide another. Ask its signer to release it again with a newer samerun."
        )
    return found


def large_limits(plan: Plan) -> list[str]:
    """Return a warning for each limit above its default, since a rerun obeys the plan's limits."""
    return [
        f"The check {name!r} may use up to {amount:,} {limit}; the default is {usual[limit]:,}."
        for name, check in plan.checks.items()
        for usual in [type(check)(command=["true"]).limits().data()]
        for limit, amount in check.limits().data().items()
        if amount > usual[limit]
    ]
