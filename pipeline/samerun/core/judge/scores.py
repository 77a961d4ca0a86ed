"""Read the scores that a check wrote, and decide whether two are within their tolerance."""

import json
import math
from collections.abc import Collection
from fractions import Fraction
from typing import Any, NamedTuple

from samerun.core.differences import shown
from samerun.core.formats.digests import digest_of
from samerun.core.formats.document import Malformed, unique_keys
from samerun.core.text import short_list

MAX_SCORES_BYTES = 2**20


class Scores(NamedTuple):
    """The contents of a `scores.json`, as a verdict holds them."""

    scores: dict[str, float]  # those that the plan declares
    other_scores: str | None  # the digest of all else in the file


def read_scores(data: bytes, declared: Collection[str]) -> Scores:
    """Raises Malformed unless each declared score is there, and is a finite number."""
    if len(data) > MAX_SCORES_BYTES:
        raise Malformed(f"it is larger than {MAX_SCORES_BYTES >> 20} MiB")
    try:
        document = json.loads(data, object_pairs_hook=unique_keys)
        if not isinstance(document, dict):
            raise ValueError("it is not an object")
        others = {name: value for name, value in document.items() if name not in declared}
        rest = digest_of(json.dumps(others, sort_keys=True).encode()) if others else None
    except (ValueError, RecursionError) as error:
        raise Malformed(f'it is not JSON like {{"accuracy": 0.9}}: {error}') from None
    return Scores({name: _score(document, name) for name in sorted(declared)}, rest)


def _score(document: dict[str, Any], name: str) -> float:
    if name not in document:
        others = f"; it has {short_list(map(shown, document))}" if document else ""
        raise Malformed(f"it lacks the score {name!r}{others}")
    try:
        if type(value := document[name]) in (int, float) and math.isfinite(value):
            return float(value)
    except OverflowError:
        pass
    raise Malformed(f"its score {name!r} is {json.dumps(value)[:40]}, which is not a finite number")


def is_within(one: float, other: float, tolerance: float) -> bool:
    """Whether two scores are at most `tolerance` apart, as the decimals that people read.

    In binary arithmetic, 0.55 - 0.5 would be more than 0.05.
    """
    first, second, most = (Fraction(repr(each)) for each in (one, other, tolerance))
    return abs(first - second) <= most
