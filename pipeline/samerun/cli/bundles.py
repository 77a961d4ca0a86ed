"""What the commands that read bundles share."""

from pathlib import Path
from typing import Annotated

import typer

BundlePath = Annotated[
    Path, typer.Argument(metavar="BUNDLE", help="A bundle's ZIP file, or its unpacked folder.")
]
Trust = Annotated[
    list[Path] | None,
    typer.Option("--trust", metavar="PUB", help="A signer's public key. Repeat it for several."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
