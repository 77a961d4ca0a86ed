"""The results table: every case's story against what one release counts."""

import json
from collections.abc import Iterable

from google.adk import __version__ as adk_version

from live_trace import counting
from live_trace.naive import naive_invocations
from live_trace.reading import Reading

_COLUMNS = (
    "case",
    "requests: story",
    "ADK",
    "ADK's mean",
    "total_count",
    "naive control",
    "tokens: story",
    "ADK",
    "reading",
)


def results_table(readings: list[Reading]) -> str:
    ordinary = [reading for reading in readings if not reading.case.is_limit]
    limits = [reading for reading in readings if reading.case.is_limit]
    right_requests = sum(not _wrong_requests(reading) for reading in ordinary)
    right_tokens = sum(not _wrong_tokens(reading) for reading in ordinary)
    return "\n".join(
        [
            f"# What google-adk {adk_version} counts",
            "",
            f"Of {len(ordinary)} cases, {right_requests} have the story's requests and "
            f"{right_tokens} its tokens. Known limits are in neither figure.",
            "Lists hold one value per invocation; null is unknown, and 0 is a reported zero.",
            "ADK's mean is its overall score for requests, and total_count is our sum of them.",
            "A committed copy of this table is only a regression guard: the stories are the truth.",
            "",
            *_table(ordinary),
            "",
            "## Known limits",
            "",
            *_table(limits),
            "",
        ]
    )


def _table(readings: list[Reading]) -> list[str]:
    return [_line(_COLUMNS), _line("---" for _ in _COLUMNS), *map(_row, readings)]


def _row(reading: Reading) -> str:
    case = reading.case
    values = (
        case.expect.requests,
        reading.requests.per_invocation,
        reading.requests.adk_mean,
        reading.requests.total_count,
        counting.requests(naive_invocations(case)).per_invocation,
        case.expect.tokens,
        reading.tokens.per_invocation,
    )
    return _line([case.id, *map(json.dumps, values), _in_words(reading)])


def _in_words(reading: Reading) -> str:
    if reading.case.limit:
        return reading.case.limit.why
    wrong = {
        "requests": _wrong_requests(reading),
        "tokens": _wrong_tokens(reading),
        "answer": _wrong_answer(reading),
    }
    names = [name for name, is_wrong in wrong.items() if is_wrong]
    return f"**wrong {' and '.join(names)}**" if names else "right"


def _wrong_requests(reading: Reading) -> bool:
    return reading.requests.per_invocation != reading.case.expect.requests


def _wrong_tokens(reading: Reading) -> bool:
    return reading.tokens.per_invocation != reading.case.expect.tokens


def _wrong_answer(reading: Reading) -> bool:
    graded = [counting.final_text(each) for each in reading.invocations]
    return reading.case.expect.answer not in (None, graded)


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"
