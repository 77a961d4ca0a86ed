"""Show a cell's output as it happens, and pass the keyboard to a debugger in it."""

import re
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from samerun import api
from samerun.cli.terminal import err, plain
from samerun.reporting.cell_text import SafeStream

_PROMPT = re.compile(r"(\(Pdb\S*\)|ipdb>) (\x1b\[[\d;]*m)*\Z")
_PLAIN = "\x1b[0m"
# The plan's own cells run without colour, since tests could notice it. So we add the main ones.
_PYTESTS_WORDS = re.compile(
    r"(?P<bad>^E   .*|^_{3,} .* _{3,}$|\b(?:FAILED|ERROR|\d+ (?:failed|errors?))\b)"
    r"|(?P<good>\b(?:PASSED|\d+ passed)\b)|(?P<left>\b(?:SKIPPED|XFAIL|\d+ (?:skipped|xfailed))\b)",
    re.MULTILINE,
)
_COLOURS: dict[str | None, int] = {"bad": 31, "good": 32, "left": 33}
_LONGEST_LINE = 2**16

_printing = threading.RLock()
_in_a_line = threading.Event()  # set while a cell's last line is unfinished


class LiveOutput(api.CellDisplay):
    """One cell's output on standard error. With a `label`, each line starts with that."""

    def __init__(self, label: str, has_keyboard: bool) -> None:
        self.in_colour = bool(err.color_system) and not err.no_color
        self.has_keyboard = has_keyboard
        self._label = plain(f"{label} | ").plain if label else ""
        self._end_colour = _PLAIN if self.in_colour else ""
        self._stream = SafeStream(self.in_colour)
        self._line = ""  # the unfinished one
        # A slow reader must not hold the cell up, whose time limit would go on.
        self._printer = ThreadPoolExecutor(1)
        self._give_keyboard: Callable[[], None] | None = None

    def connect(self, give_keyboard: Callable[[], None]) -> None:
        self._give_keyboard = give_keyboard

    def show(self, output: bytes) -> None:
        self._printer.submit(self._show, output)

    def _show(self, output: bytes) -> None:
        self._print(self._stream.feed(output))
        # Not earlier: reading would swallow what is typed ahead, and stop a background job.
        if self._give_keyboard and _PROMPT.search(self._line[-80:]):
            self._give_keyboard()
            self._give_keyboard = None

    def finish(self) -> None:
        """End the last line, and any colour that the cell left on."""
        self._printer.shutdown()
        self._print(self._stream.feed(b"", is_last=True))
        self._print("\n" if self._line else "")
        _write(self._end_colour)

    def _print(self, text: str) -> None:
        if self.in_colour and "\x1b" not in text:
            text = _PYTESTS_WORDS.sub(
                lambda found: f"\x1b[{_COLOURS[found.lastgroup]}m{found[0]}{_PLAIN}", text
            )
        *whole, self._line = (self._line + text).split("\n")
        if len(self._line) > _LONGEST_LINE:
            whole.append(self._line)
            self._line = "" if self._label else self._line[-80:]
        if self._label:
            text = "".join(f"{self._label}{line}{self._end_colour}\n" for line in whole)
        _write(text)


@contextmanager
def between_lines() -> Iterator[None]:
    """Hold back the cells' output, so that something else can be printed on lines of its own."""
    with _printing:
        _write("\n" if _in_a_line.is_set() else "")
        yield


def _write(text: str) -> None:
    with _printing:
        sys.stderr.write(text)
        sys.stderr.flush()
        if text.removesuffix(_PLAIN).endswith("\n"):
            _in_a_line.clear()
        elif text.removesuffix(_PLAIN):
            _in_a_line.set()
