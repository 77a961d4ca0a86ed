"""Progress bars on a terminal, and plain lines in a log."""

import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

from rich import progress
from rich.console import RenderableType
from rich.text import Text

from samerun import api
from samerun.cli.failures import Tracebacks
from samerun.cli.live import LiveOutput
from samerun.cli.terminal import err, out, plain
from samerun.host.terminal import is_terminal
from samerun.reporting.cell_text import SafeStream
from samerun.reporting.failures import Failure

_WORTH_MENTIONING_SECONDS = 0.5
_PYTESTS_TURN_SECONDS = 0.5  # if a streamed cell ends this soon, its own traceback is enough
_ASKS_FOR_OUTPUT = re.compile(
    r"-[lqsvx]*[sv][lqsvx]*|--verbose|--capture=(no|tee-sys)|-r\w+|--durations(=.*)?"
    r"|--(co|collect-?only|fixtures(-per-test)?|funcargs|setup-?(only|plan|show)|markers|help)|-h"
    r"|--cache-show.*|--cov-report=term.*"
)


@dataclass(eq=False)
class Bars(api.Progress):
    """Progress on standard error: a bar on a terminal, and a line after each slow stage.

    Below the bar stands each running cell's latest line. A cell's whole output takes its place if
    the run has one cell and `shows_one` is set, or always with `shows_all`. With `tracebacks`,
    failures are printed when they happen.
    """

    shows_one: bool = False
    shows_all: bool = False
    debugs: bool = False
    fails_fast: bool = False
    tracebacks: Tracebacks | None = None
    _delayed: list[threading.Timer] = field(default_factory=list)
    _is_streaming: bool = False
    _bars: "_BarsWithCells | None" = None

    @classmethod
    def for_run(cls, selection: "api.Selection", as_json: bool) -> Self:
        """The progress of `samerun run`, which shows the output that pytest's arguments ask for."""
        debugs = bool(selection.debugger)
        shows_all = debugs or any(map(_ASKS_FOR_OUTPUT.fullmatch, selection.pytest_arguments))
        return cls(not as_json, shows_all, debugs, selection.fail_fast, Tracebacks(as_json))

    @contextmanager
    def stage(self, title: str, total: int) -> Iterator[Callable[[int], None]]:
        started = time.monotonic()
        if err.is_terminal:
            with _BarsWithCells(
                progress.TextColumn(f"{title:10}"),
                progress.BarColumn(),
                progress.MofNCompleteColumn(),
                progress.TimeElapsedColumn(),
                console=err,
                transient=True,
                redirect_stdout=False,
            ) as bars:
                self._bars, task = bars, bars.add_task(title, total=total)
                yield lambda amount: bars.advance(task, amount)
        else:
            yield lambda amount: None
        if (seconds := time.monotonic() - started) > _WORTH_MENTIONING_SECONDS:
            err.print(plain(f"{title}: {total} in {seconds:.1f} s", "dim"))

    @contextmanager
    def cell(self, name: str, is_alone: bool) -> Iterator[api.CellDisplay]:
        if self.shows_all or (self.shows_one and is_alone):
            if self._bars:
                self._bars.live.stop()
            if self.tracebacks and is_alone and not self.fails_fast:
                self.tracebacks.are_on_screen = out.is_terminal and err.is_terminal
            self._is_streaming = True
            has_keyboard = is_alone and (self.debugs or is_terminal(sys.stdin))
            live = LiveOutput("" if is_alone else name, has_keyboard)
            try:
                yield live
            finally:
                self._is_streaming = False
                while self._delayed:
                    self._delayed.pop().cancel()
                live.finish()
        elif bars := self._bars:
            bars.cells[name] = _LatestLine()
            try:
                yield bars.cells[name]
            finally:
                del bars.cells[name]
        else:
            yield api.CellDisplay()

    def failure(self, failure: Failure) -> None:
        if not self.tracebacks:
            return
        # A cell meets an error in collecting about as soon as an early look does.
        if (failure.is_early and "::" in failure.test) or not self.tracebacks.are_on_screen:
            self.tracebacks.show(failure)
        elif self._is_streaming and not self.debugs:
            timer = threading.Timer(_PYTESTS_TURN_SECONDS, self.tracebacks.show, [failure])
            self._delayed.append(timer)
            timer.start()

    def step(self, text: str) -> None:
        err.print(plain(text))

    def note(self, text: str) -> None:
        err.print(plain(text, "yellow"))


class _LatestLine(api.CellDisplay):
    """The last line that a cell has printed, such as `tests/test_a.py ...F. [ 40%]`."""

    def __init__(self) -> None:
        self._stream = SafeStream(in_colour=False)
        self._end = ""

    def show(self, output: bytes) -> None:
        self._end = (self._end + self._stream.feed(output))[-1000:]

    def __str__(self) -> str:
        return " ".join(self._end.rstrip().rpartition("\n")[2].split())


class _BarsWithCells(progress.Progress):
    def __init__(self, *columns: progress.ProgressColumn, **options: Any) -> None:
        self.cells: dict[str, _LatestLine] = {}
        super().__init__(*columns, **options)

    def get_renderables(self) -> Iterator[RenderableType]:
        yield from super().get_renderables()
        for name, latest in self.cells.copy().items():
            line = Text.assemble(plain(f"  {name}  ", "bold"), plain(str(latest), "dim"))
            line.truncate(err.width - 1, overflow="ellipsis")
            yield line
