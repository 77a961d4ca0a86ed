"""How a long stage reports what it is doing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Advance = Callable[[int], None]


class Progress:
    """Shows nothing. The command line has a subclass that draws bars."""

    @contextmanager
    def stage(self, title: str, total: int) -> Iterator[Advance]:
        yield lambda amount: None

    def note(self, text: str) -> None:
        pass
