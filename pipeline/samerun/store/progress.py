"""The interface through which samerun reports the progress of long work."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Advance = Callable[[int], None]


class Progress:
    """A receiver of progress reports. This base class ignores them.

    To show progress, subclass it and override `stage` or `note`, as the command line does to draw
    its bars.
    """

    @contextmanager
    def stage(self, title: str, total: int) -> Iterator[Advance]:
        """Return a context manager that wraps one stage of the work.

        `title` names the stage, such as "Images" or "Cells", and `total` is its number of steps.
        The context manager yields a function, which samerun calls with the number of steps that
        have just finished. Those calls may come from several threads.
        """
        yield lambda amount: None

    def note(self, text: str) -> None:
        """Receive a message for the user, such as a warning. The work goes on afterwards."""
