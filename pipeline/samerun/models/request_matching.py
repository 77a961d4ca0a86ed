"""Decide which requests are equal for a replay, and say how a new one differs from the nearest."""

import json
from collections.abc import Iterable
from os.path import commonprefix

from samerun.core.differences import Difference, differences, shown
from samerun.core.formats.digests import sha256_of
from samerun.core.formats.recording import RecordedRequest

_MOST_DIFFERENCES = 3
_AROUND = 30  # characters on each side of a change in a text
_WEIGHT_OF_A_FIELD = 20


def request_key(request: RecordedRequest) -> str:
    """A digest that equal requests share. The layout of their JSON does not count."""
    try:
        return sha256_of(json.dumps(_fields(request), sort_keys=True).encode())
    except RecursionError:
        return request.digest()


def nearest_difference(
    asked: RecordedRequest, recorded: Iterable[tuple[int, RecordedRequest]]
) -> str | None:
    """Describe how `asked` differs from the most similar of these numbered requests, if any.

    Of several that are equally near, the first wins.
    """
    new = _fields(asked)
    try:
        candidates = ((number, [*differences(_fields(each), new)]) for number, each in recorded)
        nearest = min(candidates, key=lambda each: sum(map(_size, each[1])), default=None)
    except RecursionError:
        return None
    if nearest is None:
        return None
    number, found = nearest
    words = [_describe(each) for each in found[:_MOST_DIFFERENCES]] or ["a value's type, or a null"]
    words += [f"and {len(found) - len(words):,} more"] * (len(found) > len(words))
    return f"The nearest, number {number}, differs in {'; '.join(words)}"


def _fields(request: RecordedRequest) -> dict[str, object]:
    try:
        body = json.loads(request.body, parse_float=_number)
    except (ValueError, RecursionError):
        body = request.body
    return request.data() | {"body": body}


def _number(text: str) -> float | int:
    """1.0 is the same number as 1."""
    return int(value) if (value := float(text)).is_integer() else value


def _size(difference: Difference) -> int:
    old, new = (e if isinstance(e, str) else json.dumps(e) for e in difference[1:])
    start, end = _common_ends(old, new)
    return _WEIGHT_OF_A_FIELD + max(len(old), len(new)) - start - end


def _common_ends(old: str, new: str) -> tuple[int, int]:
    start = len(commonprefix([old, new]))  # noqa: RUF071 (texts, not paths)
    return start, len(commonprefix([old[start:][::-1], new[start:][::-1]]))  # noqa: RUF071


def _describe(difference: Difference) -> str:
    field, old, new = difference
    if isinstance(old, list) and isinstance(new, list):
        return f"{field}: {len(old)} entries -> {len(new)}"
    if isinstance(old, str) and isinstance(new, str):
        start = max(_common_ends(old, new)[0] - _AROUND, 0)
        old, new = ("..." * bool(start) + each[start:] for each in (old, new))
    return f"{field}: {shown(old)} -> {shown(new)}"
