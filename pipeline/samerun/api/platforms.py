"""Decide how a bundle of another platform runs here: under emulation, or else natively."""

from samerun.core.trust.verify import Verified
from samerun.models.consent import Consent
from samerun.rerun.native import moved_to
from samerun.run.stages import Stages


def on_this_machine(bundle: Verified, stages: Stages, consent: Consent) -> Verified:
    """The bundle if the stages can be set to its platform, or else a view of it for their own."""
    own, progress = stages.platform, stages.progress
    if bundle.platform == own:
        return bundle
    if stages.runtime.emulates(bundle.platform):
        stages.runtime.use_platform(bundle.platform)
        progress.note(f"{bundle.label} was run on {bundle.platform}, which the engine emulates.")
        return bundle
    progress.note(
        f"{bundle.label} was run on {bundle.platform}, which the runtime does not emulate. Its "
        f"checks run natively on {own}."
    )
    return moved_to(own, bundle, stages.archives, consent, progress)
