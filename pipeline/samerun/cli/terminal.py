"""Results go to standard output; progress and errors go to standard error."""

import sys

from rich.console import Console
from rich.text import Text

from samerun.core.formats.document import canonical
from samerun.core.text import printable

# Without markup or emoji codes, a name like "[red]" or ":x:" stays what it is.
out = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
err = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


def plain(text: str, style: str = "") -> Text:
    """One line of anyone's text."""
    return Text(printable(text), style=style)


def lines(text: str, style: str = "") -> Text:
    return Text(printable(text, keep="\n\t"), style=style)


def print_json(document: object) -> None:
    sys.stdout.write(canonical(document).decode())
