"""What a user is warned of in a bundle, and what is refused if its signer is unknown."""

from collections.abc import Sequence
from dataclasses import replace

from samerun.core.attest.signatures import PublicKey
from samerun.core.plan.model import Plan
from samerun.core.trust.files import Bundle
from samerun.core.trust.signer import claimed_key
from samerun.core.trust.verify import Verified, verify_bundle
from samerun.errors import Refused
from samerun.harness import SHIPPED


def accept_bundle(bundle: Bundle, trusted: Sequence[PublicKey]) -> Verified:
    """Verify the bundle. With no `trusted` key, it must be whole, and ask for nothing unusual."""
    if trusted:
        return verify_bundle(bundle, trusted)
    whole = replace(verify_bundle(bundle, [claimed_key(bundle)]), is_trusted=False)
    unusual = large_limits(whole.experiment.plan)
    if whole.experiment.harness.digest() not in SHIPPED:
        unusual.insert(0, "Its harness is not one that this samerun knows to have been shipped.")
    if unusual:
        raise Refused(
            " ".join([f"{bundle.label}: its signer is unknown.", *unusual[:5]]),
            "Upgrade samerun, or if you trust the signer, give their public key with --trust.",
        )
    return whole


def cautions(bundle: Verified) -> list[str]:
    """Warn of an unknown signer, of a harness that samerun has not shipped, and of old rules."""
    harness, found = bundle.experiment.harness.digest(), []
    if not bundle.is_trusted:
        found.append(
            "The bundle is whole, but its signer is unknown: without --trust, anyone could have "
            "made it."
        )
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
