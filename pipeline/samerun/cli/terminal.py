"""Write to the terminal. Results go to standard output, progress and errors to standard error."""

from rich.console import Console
from rich.text import Text

from samerun.cli.output import harmless
from samerun.errors import Exit, SamerunError

# Without markup or emoji codes, a name like "[red]" or ":x:" stays what it is.
out = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
err = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


def plain(text: str, style: str = "") -> Text:
    """`text` as one line. Control characters are escaped, so it cannot steer a terminal or CI."""
    return Text(harmless(text), style=style)


def lines(text: str, style: str = "") -> Text:
    """Like `plain`, but line feeds and tabs are kept."""
    return Text(harmless(text, keep="\n\t"), style=style)


def print_error(error: SamerunError) -> None:
    word = "Refused" if error.exit_status == Exit.DISAGREES else "Error"
    err.print(lines(f"{word}: ", "bold red") + lines(error.problem))
    err.print(lines(error.next_step))
