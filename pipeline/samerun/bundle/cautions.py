"""What a reader should know about a bundle, though it is authentic."""

from samerun.harness import SHIPPED
from samerun.trust.verify import Verified


def cautions(bundle: Verified) -> list[str]:
    harness = bundle.experiment.harness.digest()
    if harness in SHIPPED:
        return []
    return [
        f"The code that ran the cells ({harness}) is not one that samerun has shipped, as far as "
        "this version knows. It reports the outcomes: read harness/ before you rely on them."
    ]
