"""Give a cell's shell the keyboard."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

if sys.platform == "win32":
    import win32console

    # The console modes ENABLE_VIRTUAL_TERMINAL_INPUT and ENABLE_VIRTUAL_TERMINAL_PROCESSING.
    _KEYS_AS_ESCAPES, _OBEY_ESCAPES = 0x200, 0x4

    @contextmanager
    def raw_keyboard() -> Iterator[None]:
        """Pass on every key as a Linux terminal would, Ctrl-C too, and obey escape sequences."""
        keyboard = win32console.GetStdHandle(win32console.STD_INPUT_HANDLE)
        screen = win32console.GetStdHandle(win32console.STD_OUTPUT_HANDLE)
        keyboard_before, screen_before = keyboard.GetConsoleMode(), screen.GetConsoleMode()
        keyboard.SetConsoleMode(_KEYS_AS_ESCAPES)
        screen.SetConsoleMode(screen_before | _OBEY_ESCAPES)
        try:
            yield
        finally:
            keyboard.SetConsoleMode(keyboard_before)
            screen.SetConsoleMode(screen_before)

else:
    import termios
    import tty

    @contextmanager
    def raw_keyboard() -> Iterator[None]:
        """Pass on every key at once, Ctrl-C too."""
        before = termios.tcgetattr(sys.stdin)
        tty.setraw(sys.stdin)
        try:
            yield
        finally:
            termios.tcsetattr(sys.stdin, termios.TCSADRAIN, before)
