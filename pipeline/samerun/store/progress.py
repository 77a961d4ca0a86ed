"""The interface through which samerun reports the progress of long work."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from samerun.reporting.failures import Failure

Advance = Callable[[int], None]


class CellDisplay:
    """A receiver of one running cell's output. This base class ignores it.

    Attributes:
        in_colour: Have pytest colour its output, if the run has pytest arguments. The cell's log
            stays plain.
        has_keyboard: Let a debugger in the cell read standard input, once `connect`'s
            function has been called.
    """

    in_colour = False
    has_keyboard = False

    def connect(self, give_keyboard: Callable[[], None]) -> None:
        """Receive the function that starts passing standard input on to a debugger."""

    def show(self, output: bytes) -> None:
        """Receive the next piece of output. It may hold anything, such as escape sequences."""


class Progress:
    """A receiver of progress reports. This base class ignores them.

    To show progress, subclass it and override its methods, as the command line does.
    """

    @contextmanager
    def stage(self, title: str, total: int) -> Iterator[Advance]:
        """Return a context manager that wraps one stage of the work.

        `title` names the stage, such as "Images" or "Cells", and `total` is its number of steps.
        The context manager yields a function, which samerun calls with the number of steps that
        have just finished. Those calls may come from several threads.
        """
        yield lambda amount: None

    @contextmanager
    def cell(self, name: str, is_alone: bool) -> Iterator[CellDisplay]:
        """Return a context manager that wraps the execution of one cell on this machine.

        `is_alone` says that the run executes no other cell. Several threads may call this.
        """
        yield CellDisplay()

    def failure(self, failure: "Failure") -> None:
        """Receive an unexpected failure as soon as it is known, often while its cell still runs.

        One that several cells share comes once, with the first of them. It may have come before
        from an early look, with `is_early`. Calls come from several threads, but one at a time.
        """

    def step(self, text: str) -> None:
        """Receive a line on what a bisection has just learnt, or does next."""

    def note(self, text: str) -> None:
        """Receive a message for the user, such as a warning. The work goes on afterwards."""
