"""What a user is warned of in a bundle, and what is refused if its signer is unknown."""

from collections.abc import Iterator

from samerun.core.plan.model import Plan
from samerun.core.trust.files import Bundle
from samerun.core.trust.policy import TrustPolicy
from samerun.core.trust.verify import Verified, verify_bundle
from samerun.errors import Refused
from samerun.reporting.descriptions import REPLAY_MEANS, describe_resumed
from samerun.store.progress import Progress
from samerun.verify.reader import checking_on_spare_core
from samerun.verify.shipped import HARNESSES, is_shipped

_MOST_REPEATED_SECONDS = 24 * 3600


def accept_bundle(bundle: Bundle, policy: TrustPolicy) -> Verified:
    """Verify the bundle. If `policy` is empty, it must be whole, and ask for nothing unusual."""
    if not policy.is_empty:
        return verify_bundle(bundle, policy, checking_on_spare_core)
    whole = verify_bundle(bundle, TrustPolicy(takes_anyone=True), checking_on_spare_core)
    unusual = []
    if whole.experiment.harness.digest() not in HARNESSES:
        unusual.append("Its harness is not one that this samerun knows to have been shipped.")
    if _has_own_recipe(whole):
        unusual.append("An image's recipe is not one that this samerun knows to have been shipped.")
    unusual += _large_limits(whole.experiment.plan)
    if unusual:
        raise Refused(
            " ".join([f"{bundle.label}: its signer is unknown.", *unusual[:5]]),
            "Upgrade samerun, or if you trust the signer, name them with --trust or --identity.",
        )
    return whole


def accept_for_running(bundle: Bundle, policy: TrustPolicy, progress: Progress) -> Verified:
    """Like `accept_bundle`, and tell the user what to know before its code runs."""
    accepted = accept_bundle(bundle, policy)
    limits = _large_limits(accepted.experiment.plan)
    for warning in [*policy.warnings, *bundle_warnings(accepted), *limits]:
        progress.note(warning)
    return accepted


def bundle_warnings(bundle: Verified) -> list[str]:
    """What the reader of an accepted bundle should know, such as that its signer is unknown."""
    found = []
    if not bundle.signer.is_trusted:
        found.append(
            "The bundle is whole, but its signer is unknown: without --trust or --identity, anyone "
            "could have made it."
        )
    if (harness := bundle.experiment.harness.digest()) not in HARNESSES:
        found.append(
            f"The harness ({harness}) is not one that samerun has shipped, as far as this version "
            "knows. That code ran the cells and reported their outcomes, so read harness/ first."
        )
    if _has_own_recipe(bundle):
        found.append(
            "An image's recipe is not one that samerun has shipped, as far as this version knows. "
            "It can replace any file of upstream's, so read it in containers/ first."
        )
    job = bundle.signer.logged.commit if bundle.signer.logged else None
    commits = {state.commit for state in bundle.path_snapshots.values() if state.commit}
    if job and commits and job not in commits and not bundle.release.rerun_of:
        found.append(f"The job that signed ran for the commit {job}, which no snapshot names.")
    if bundle.release.rerun_of and not bundle.compared:
        found.append(
            "This rerun does not say how it compared with its original, so it may differ from it. "
            "Give both bundles to `samerun compare`."
        )
    if bundle.is_native_rerun:
        found.append(
            f"It is a rerun on {bundle.platform} of another platform's bundle. It is never the "
            "same as that bundle, and counts for no --threshold."
        )
    if any(result.record.is_emulated for result in bundle.cells.values()):
        found.append(
            "Its cells ran under emulation. That is slower, and some system calls behave "
            "differently, which may explain a cell that differs or is in error."
        )
    if bundle.has_replays:
        found.append(f"It holds replayed cells, and counts for no --threshold. {REPLAY_MEANS}")
    for cell, result in bundle.cells.items():
        if (traffic := result.record.traffic) and traffic.resumed:
            found.append(f"{cell} {describe_resumed(traffic)}. `samerun why` says which.")
    if (rules := bundle.experiment.rules).known_faults:
        found.append(
            f"This bundle was made under samerun's rules {rules.number}, which had known faults: "
            f"{rules.known_faults}. Ask its signer to release it again with a newer samerun."
        )
    return found


def _has_own_recipe(bundle: Verified) -> bool:
    return not all(is_shipped(image.spec.recipe) for image in bundle.built_images.values())


def _large_limits(plan: Plan) -> Iterator[str]:
    """Yield a warning for each limit above its default, since a rerun obeys the plan's limits."""
    for name, check in plan.checks.items():
        usual = type(check)(command=["true"]).limits().data()
        for limit, amount in check.limits().data().items():
            if amount > usual[limit]:
                allowed = f"The check {name!r} may use up to {amount:,} {limit}"
                yield f"{allowed}; the default is {usual[limit]:,}."
        if check.repeat and check.repeat * check.timeout > _MOST_REPEATED_SECONDS:
            each = f"for up to {check.timeout:,} seconds each"
            yield f"The check {name!r} may run {check.repeat:,} times, {each}."
