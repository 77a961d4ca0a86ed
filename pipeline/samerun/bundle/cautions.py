"""What a reader should know about a bundle, though it is authentic."""

from samerun.harness import SHIPPED
from samerun.plan.model import Check, Plan
from samerun.trust.verify import Verified


def cautions(bundle: Verified) -> list[str]:
    harness = bundle.experiment.harness.digest()
    if harness in SHIPPED:
        return []
    return [
        f"The code that ran the cells ({harness}) is not one that samerun has shipped, as far as "
        "this version knows. It reports the outcomes: read harness/ before you rely on them."
    ]


def large_limits(plan: Plan) -> list[str]:
    """A rerun obeys the signer's limits, so its user hears of any that are above the defaults."""
    usual = Check(command=["true"]).limits().data()
    return [
        f"The check {name!r} may use up to {amount:,} {limit}; the default is {usual[limit]:,}."
        for name, check in plan.checks.items()
        for limit, amount in check.limits().data().items()
        if amount > usual[limit]
    ]
