"""Write a unified diff of two files that a stranger chose, in bounded time and space.

Whatever is left out is stated in a line that starts with a backslash, which no line of a file does.
"""

import difflib
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from samerun.core.text import plural

MOST_LINES = 400
LONGEST_LINE = 300
_CONTEXT_LINES = 2
_CONTEXT_CHARACTERS = 40
_MOST_EMPTY_LINES = 3
_DEEPEST_SEARCH = 3

_MANY_BLANKS = re.compile(r"[ \t]{61,}")
# Variation selectors and fillers. Python counts them as printable, but they show nothing.
_INVISIBLE = re.compile("[\u034f\u115f\u1160\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")


def unified_diff(old: Sequence[str], new: Sequence[str]) -> list[str]:
    """The hunks that lead from `old` to `new`, whose lines keep their ends."""
    groups = list(_Patience(old, new).get_grouped_opcodes(_CONTEXT_LINES))
    unshown = Counter[str]()
    for group in groups:
        for tag, old_start, old_end, new_start, new_end in group:
            if tag != "equal":
                unshown.update({"-": old_end - old_start, "+": new_end - new_start})
    shown: list[str] = []
    for group in groups:
        for text, sign, count in _hunk(group, old, new):
            if len(shown) >= MOST_LINES:
                return [*shown, _cut_short(unshown["+"], unshown["-"])]
            shown.append(text)
            unshown[sign] -= count
    return shown


def _cut_short(added: int, removed: int) -> str:
    return f"\\ Cut short: {added:,} more added and {removed:,} more removed lines are not shown."


def _hunk(
    group: Sequence[tuple[str, int, int, int, int]], old: Sequence[str], new: Sequence[str]
) -> Iterator[tuple[str, str, int]]:
    """Each line to show, with the sign and the number of the files' lines that it stands for."""
    first, last = group[0], group[-1]
    yield f"@@ -{_range(first[1], last[2])} +{_range(first[3], last[4])} @@", "", 0
    for tag, old_start, old_end, new_start, new_end in group:
        removed, added = old[old_start:old_end], new[new_start:new_end]
        if tag == "equal":
            yield from _run(" ", removed, ())
            continue
        # What is added matters most, so a long removal must leave room for it.
        most = MOST_LINES // 10
        yield from _run("-", removed[:most], added)
        if (rest := len(removed) - most) > 0:
            yield f"\\ {plural(rest, 'more removed line')}", "-", rest
        yield from _run("+", added, removed)


def _range(start: int, end: int) -> str:
    return f"{start + 1},{end - start}" if end > start else f"{start},0"


def _run(sign: str, lines: Sequence[str], others: Sequence[str]) -> Iterator[tuple[str, str, int]]:
    """Like `_hunk`, for lines with one sign. `others` are those that they replace or turn into."""
    for is_empty, alike in groupby(range(len(lines)), lambda number: lines[number].isspace()):
        numbers = list(alike)
        if is_empty and sign != " " and len(numbers) > _MOST_EMPTY_LINES:
            what = "added" if sign == "+" else "removed"
            # Blanks can encode a program.
            blanks = sum(len(lines[number].removesuffix("\n")) for number in numbers)
            kind = f"lines with only {plural(blanks, 'blank')}" if blanks else "empty lines"
            yield f"\\ {len(numbers):,} {kind} are {what}", sign, len(numbers)
            continue
        for number in numbers:
            other = others[number] if number < len(others) else ""
            text, left_out = _fitted(lines[number].removesuffix("\n"), other)
            yield sign + text, sign, 1
            if left_out:
                yield f"\\ {plural(left_out, 'character')} of that line are not shown", "", 0
            if not lines[number].endswith("\n"):
                yield "\\ No newline at end of file", "", 0


def _fitted(line: str, other: str) -> tuple[str, int]:
    """A line as it is shown, and how many characters that lacks.

    A long one is shown from where it departs from `other`, and with its end.
    """
    skipped = 0
    if len(line) > LONGEST_LINE:
        skipped = max(_common_length(line, other) - _CONTEXT_CHARACTERS, 0)
    text = _MANY_BLANKS.sub(lambda run: f" [{len(run[0]):,} blanks] ", line[skipped:])
    cut = max(len(text) - LONGEST_LINE, 0)
    if cut:
        head = LONGEST_LINE * 2 // 3
        text = f"{text[:head]}[...]{text[head + cut :]}"
    return ("[...]" if skipped else "") + visible(text), skipped + cut


def _common_length(one: str, other: str) -> int:
    """How many characters at the start of two texts are the same."""
    lengths = range(1, min(len(one), len(other)) + 1)
    return bisect_left(lengths, True, key=lambda length: one[:length] != other[:length])


def visible(text: str) -> str:
    """`text` with an escape for each character that shows nothing or steers a terminal."""
    shown = []
    for character in text:
        is_plain = character == "\t" or character.isprintable()
        is_hidden = not is_plain or _INVISIBLE.match(character)
        shown.append(ascii(character)[1:-1] if is_hidden else character)
    return "".join(shown)


class _Patience(difflib.SequenceMatcher[str]):
    """difflib's hunks with the matches of a patience diff. Its own search can take cubic time."""

    def __init__(self, old: Sequence[str], new: Sequence[str]) -> None:
        super().__init__()
        self._old, self._new = old, new

    def get_matching_blocks(self) -> list[difflib.Match]:
        old, new = self._old, self._new
        blocks: list[difflib.Match] = []
        for left, right in _pairs(old, new, range(len(old)), range(len(new)), _DEEPEST_SEARCH):
            size = blocks[-1].size if blocks else 0
            if blocks and blocks[-1] == (left - size, right - size, size):
                blocks[-1] = difflib.Match(left - size, right - size, size + 1)
            else:
                blocks.append(difflib.Match(left, right, 1))
        return [*blocks, difflib.Match(len(old), len(new), 0)]


def _pairs(
    old: Sequence[str], new: Sequence[str], left: range, right: range, depth: int
) -> Iterator[tuple[int, int]]:
    """The numbers of equal lines in these parts of the two files, in order."""
    while left and right and old[left[0]] == new[right[0]]:
        yield left[0], right[0]
        left, right = left[1:], right[1:]
    tail = []
    while left and right and old[left[-1]] == new[right[-1]]:
        tail.append((left[-1], right[-1]))
        left, right = left[:-1], right[:-1]
    if depth and left and right and (anchors := _anchors(old, new, left, right)):
        old_start, new_start = left.start, right.start
        for old_end, new_end in [*anchors, (left.stop, right.stop)]:
            between = range(old_start, old_end), range(new_start, new_end)
            yield from _pairs(old, new, *between, depth - 1)
            old_start, new_start = old_end, new_end  # the anchor starts the next part
    yield from reversed(tail)


def _anchors(
    old: Sequence[str], new: Sequence[str], left: range, right: range
) -> list[tuple[int, int]]:
    """The most pairs, in order, of lines that each of the two parts has exactly once."""
    in_new = _unique(new, right)
    partner = {}
    ends: list[int] = []  # for each length of a chain: the lowest line of `new` in which one ends
    before: dict[int, int | None] = {}
    for line, number in _unique(old, left).items():
        if (found := in_new.get(line)) is not None:
            partner[found] = number
            length = bisect_left(ends, found)
            before[found] = ends[length - 1] if length else None
            ends[length : length + 1] = [found]
    chain = []
    last = ends[-1] if ends else None
    while last is not None:
        chain.append((partner[last], last))
        last = before[last]
    return chain[::-1]


def _unique(lines: Sequence[str], part: range) -> dict[str, int]:
    counts = Counter(lines[part.start : part.stop])
    return {lines[number]: number for number in part if counts[lines[number]] == 1}
