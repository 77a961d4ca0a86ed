"""Make a cell's output safe to show, piece by piece, on a terminal or in a CI log."""

import codecs
import re

from samerun.core.text import printable

# Plain, bold, faint, italic, underlined, and the colours. Not hidden or blinking text.
_ATTRIBUTE = r"0{0,2}(?:[0-4]|2[2-4]|[34]9|[349][0-7]|10[0-7]|[34]8;(?:5|2;\d+;\d+);\d+)?"
_COLOUR = re.compile(rf"(\x1b\[(?=[\d;]{{0,40}}m)(?>{_ATTRIBUTE}(?=[;m]);?)*?m)")
_UNFINISHED = re.compile(r"\x1b(\[[\d;]{0,40})?\Z|\r\Z")
# GitHub obeys a line that starts with `::`, and `##[` anywhere in a line.
_COMMAND = re.compile(r"(^[^\S\n]*:(?=:)|##(?=\[))", re.MULTILINE)


def without_commands(text: str) -> str:
    """`text` with a backslash in whatever GitHub Actions would take for a workflow command."""
    return _COMMAND.sub(r"\1\\", text) if "::" in text or "##[" in text else text


class SafeStream:
    """A filter for one cell's output. It keeps colours or drops them, and escapes other controls.

    The result does not depend on where the output is cut into pieces.
    """

    def __init__(self, in_colour: bool) -> None:
        self._in_colour = in_colour
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = ""
        self._line = ""  # enough of the unfinished line to recognise a command in it

    def feed(self, output: bytes, is_last: bool = False) -> str:
        """The text to show for the next piece of output."""
        text = self._held + self._decoder.decode(output, is_last)
        unfinished = None if is_last else _UNFINISHED.search(text)
        end = unfinished.start() if unfinished else len(text)
        text, self._held = re.sub("\r\n?", "\n", text[:end]), text[end:]
        shown = []
        for position, piece in enumerate(_COLOUR.split(text)):
            if position % 2 == 0:  # text and colours take turns
                shown.append(self._plain(piece))
            elif self._in_colour:
                shown.append(piece)
        return "".join(shown)

    def _plain(self, text: str) -> str:
        line = self._line + printable(text, keep="\n\t")
        safe = without_commands(line)[len(without_commands(self._line)) :]
        last = line.rpartition("\n")[2].lstrip()
        self._line = last if len(last) < 3 else f"x{last[-2:]}"
        return safe
