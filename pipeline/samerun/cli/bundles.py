"""What the commands that read bundles share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from samerun.trust.verify import Verified

BundlePath = Annotated[
    Path, typer.Argument(metavar="BUNDLE", help="A bundle's ZIP file, or its unpacked folder.")
]
Trust = Annotated[
    list[Path] | None,
    typer.Option("--trust", metavar="PUB", help="A signer's public key. Repeat it for several."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]


def cautions(bundle: "Verified") -> list[str]:
    """What a reader should know about a bundle, though it is authentic."""
    from samerun.harness import SHIPPED

    harness = bundle.experiment.harness.digest()
    if harness in SHIPPED:
        return []
    return [
        f"The code that ran the cells ({harness}) is not one that samerun has shipped, as far as "
        "this version knows. It reports the outcomes: read harness/ before you rely on them."
    ]
