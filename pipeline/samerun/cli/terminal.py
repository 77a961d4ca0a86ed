"""Write to the terminal. Results go to standard output, progress and errors to standard error."""

import sys

from rich.console import Console
from rich.text import Text

from samerun.cli.encoding import as_typed
from samerun.core.formats.document import canonical
from samerun.core.text import printable
from samerun.reporting.cell_text import without_commands

# Without markup or emoji codes, a name like "[red]" or ":x:" stays what it is.
out = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
err = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


def plain(text: str, style: str = "") -> Text:
    """`text` as one line. Control characters are escaped, so it cannot steer a terminal or CI."""
    return Text(without_commands(printable(as_typed(text))), style=style)


def lines(text: str, style: str = "") -> Text:
    """Like `plain`, but line feeds and tabs are kept."""
    return Text(without_commands(printable(as_typed(text), keep="\n\t")), style=style)


def print_json(document: object) -> None:
    """Print `document` as UTF-8, whatever the terminal's encoding is."""
    sys.stdout.buffer.write(canonical(document).replace(b"##[", rb"##\u005b"))  # GitHub obeys `##[`
    sys.stdout.buffer.flush()
