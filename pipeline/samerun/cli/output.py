"""Print results without rich, which is slow to import and adds nothing to a file or a pipe."""

import os
import sys

from samerun.cli.encoding import as_typed
from samerun.core.formats.document import canonical
from samerun.core.text import printable
from samerun.host.terminal import is_terminal
from samerun.reporting.cell_text import without_commands

_FORCING_COLOUR = ("FORCE_COLOR", "TTY_COMPATIBLE")  # rich obeys these variables


def harmless(text: str, keep: str = "") -> str:
    """`text` with control characters escaped, but for `keep`. It cannot steer a terminal or CI."""
    return without_commands(printable(as_typed(text), keep=keep))


def print_line(*pieces: str | tuple[str, str]) -> None:
    """Print one line on standard output. Each piece is a text, or a text and its style."""
    styled = [(piece, "") if isinstance(piece, str) else piece for piece in pieces]
    if not (is_terminal(sys.stdout) or any(map(os.environ.get, _FORCING_COLOUR))):
        print("".join(harmless(text) for text, _ in styled))
        return
    from samerun.cli.terminal import out, plain  # noqa: PLC0415 (it loads rich)

    out.print(*(plain(text, style) for text, style in styled), sep="")


def print_json(document: object) -> None:
    """Print `document` as UTF-8, whatever the terminal's encoding is."""
    sys.stdout.buffer.write(canonical(document).replace(b"##[", rb"##\u005b"))  # GitHub obeys `##[`
    sys.stdout.buffer.flush()
