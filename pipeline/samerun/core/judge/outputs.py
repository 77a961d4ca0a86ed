"""Pick a check's declared outputs and scores from what its cell left in /out.

A `partial` run may have left out the test that writes one of them, and so need not have it.
"""

import json
import math
from collections.abc import Collection
from fractions import Fraction
from typing import Any, NamedTuple

from samerun.core.differences import shown
from samerun.core.formats import bundle_paths, sealing
from samerun.core.formats.digests import as_digest, digest_of
from samerun.core.formats.document import Malformed, unique_keys
from samerun.core.judge.evidence import Evidence
from samerun.core.text import short_list

MAX_SCORES_BYTES = 2**20


class Scores(NamedTuple):
    """The contents of a `scores.json`, as a verdict holds them."""

    scores: dict[str, float]  # those that the plan declares
    other_scores: str | None  # the digest of all else in the file


def declared_outputs(evidence: Evidence) -> dict[str, str]:
    """The digest of each declared output file, by its path from /out.

    Raises `Malformed` if an output is missing, is a link, or has a name that a bundle cannot hold.
    """
    outputs: dict[str, str] = {}
    for name in evidence.identity.outputs:
        for path in evidence.unnameable:
            if _is_within(path, f"out/{name}"):
                raise Malformed(f"the declared output {path[:80]!a} has a name that cannot be kept")
        found = [path for path in evidence.outputs if _is_within(path, name)]
        if not (found or evidence.identity.partial):
            spelling = _other_spelling(name, evidence)
            raise Malformed(f"it did not write the declared output /out/{name}{spelling}")
        for path in found:
            if not (sha256 := evidence.outputs[path]):
                raise Malformed(f"the declared output /out/{path} is a link")
            outputs[path] = as_digest(sha256)
    try:
        for path in outputs:
            sealing.check_entry_name(path)
        sealing.check_distinct(outputs)
    except Malformed as error:
        raise Malformed(f"no bundle could hold its declared outputs: {error}") from None
    return outputs


def declared_scores(evidence: Evidence) -> Scores | None:
    """The cell's scores, if the check declares any. Raises `Malformed` if one is unusable."""
    if not evidence.identity.scores:
        return None
    try:
        if evidence.scores is None:
            raise Malformed("it is not a file")
        return read_scores(evidence.scores, evidence.identity.scores)
    except Malformed as error:
        if evidence.identity.partial:
            return None
        raise Malformed(f"/out/{bundle_paths.SCORES}: {error}") from None


def _is_within(path: str, name: str) -> bool:
    return f"{path}/".startswith(f"{name}/")


def _other_spelling(name: str, evidence: Evidence) -> str:
    for path in evidence.outputs:
        if _is_within(sealing.nfc(path).casefold(), sealing.nfc(name).casefold()):
            return f", spelled {name!a}; it wrote {path!a}"
    return ""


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
