"""Progress bars on a terminal, and plain lines in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress

from samerun import api
from samerun.cli.terminal import err, plain

_WORTH_MENTIONING_SECONDS = 0.5


class Bars(api.Progress):
    """Progress on standard error: a bar on a terminal, and a line after each slow stage."""

    @contextmanager
    def stage(self, title: str, total: int) -> Iterator[Callable[[int], None]]:
        started = time.monotonic()
        if err.is_terminal:
            with progress.Progress(
                progress.TextColumn(f"{title:10}"),
                progress.BarColumn(),
                progress.MofNCompleteColumn(),
                progress.TimeElapsedColumn(),
                console=err,
                transient=True,
                redirect_stdout=False,
            ) as bars:
                task = bars.add_task(title, total=total)
                yield lambda amount: bars.advance(task, amount)
        else:
            yield lambda amount: None
        if (seconds := time.monotonic() - started) > _WORTH_MENTIONING_SECONDS:
            err.print(plain(f"{title}: {total} in {seconds:.1f} s", "dim"))

    def note(self, text: str) -> None:
        err.print(plain(text, "yellow"))
