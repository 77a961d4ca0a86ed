"""What a reader should know about a bundle, though it is authentic."""

from samerun.core.plan.model import Plan
from samerun.core.trust.verify import Verified
from samerun.harness import SHIPPED


def cautions(bundle: Verified) -> list[str]:
    harness = bundle.experiment.harness.digest()
    if harness in SHIPPED:
        return []
    return [
        f"The code that ran the cells ({harness}) is not one that samerun has shipped, as far as "
        "this version knows. It reports the outcomes: read harness/ before you rely on them."
    ]


def large_limits(plan: Plan) -> list[str]:
    """A warning for each limit above its default, since a rerun obeys the signer's limits."""
    return [
        f"The check {name!r} may use up to {amount:,} {limit}; the default is {usual[limit]:,}."
        for name, check in plan.checks.items()
        for usual in [type(check)(command=["true"]).limits().data()]
        for limit, amount in check.limits().data().items()
        if amount > usual[limit]
    ]
