"""What `samerun run --watch` prints: why each run starts, and then what `run` prints."""

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from samerun import api
from samerun.cli.bars import Bars
from samerun.cli.failures import Tracebacks
from samerun.cli.output import print_json
from samerun.cli.streams import is_output_lost
from samerun.cli.table import report_results
from samerun.cli.terminal import err, lines, plain, print_error
from samerun.core.text import short_list
from samerun.errors import SamerunError
from samerun.host.process import repeat_swallowed_interrupts

Outcomes = Generator["api.Results | SamerunError", None, None]


class WatchBars(Bars):
    """The progress of runs that any save may end. None of their cells gets the keyboard."""

    @contextmanager
    def cell(self, name: str, is_alone: bool) -> Iterator[api.CellDisplay]:
        with super().cell(name, is_alone) as display:
            display.has_keyboard = False
            yield display


def report_each_run(watch: Callable[..., Outcomes], bars: Bars, plan: Path, as_json: bool) -> None:
    """Print the outcomes of `watch` until Ctrl-C, or until nobody reads them."""
    repeat_swallowed_interrupts()  # other commands end by themselves
    is_running = False

    def on_start(changed: Sequence[str]) -> None:
        nonlocal is_running
        bars.tracebacks = Tracebacks(as_json)
        if changed:
            again = "Starting over" if is_running else "Running again"
            words = f"{again} at {time.strftime('%H:%M:%S')}. Changed: {short_list(changed, 3)}"
            err.print(lines("\n") + plain(words, "bold"))
        is_running = True

    with closing(watch(on_start=on_start)) as outcomes:
        for outcome in outcomes:
            is_running = False
            if isinstance(outcome, SamerunError):
                print_error(outcome)
                if as_json:
                    print_json({"error": outcome.problem, "next_step": outcome.next_step})
            else:
                report_results(outcome, as_json, plan, bars.tracebacks)
            if is_output_lost():
                return
            err.print(plain("Waiting for a save. Ctrl-C ends this.", "dim"))
