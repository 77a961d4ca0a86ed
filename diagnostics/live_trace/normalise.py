"""Takes out of ADK's JSON the two things that vary between runs: random ids and clock times."""

import json
import re
from typing import Any

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_CLOCK_KEYS = {"timestamp", "creation_timestamp", "creationTimestamp", "last_update_time"}


def normalised_json(document: object) -> str:
    """Times become 0, and ids are numbered as they first appear, so that equal ids stay equal."""
    numbers: dict[str, int] = {}
    text = json.dumps(_without_times(document), indent=1)
    return _UUID.sub(lambda id_: f"id-{numbers.setdefault(id_[0], len(numbers) + 1)}", text) + "\n"


def _without_times(value: Any) -> Any:
    if isinstance(value, dict):
        return {k: 0.0 if k in _CLOCK_KEYS else _without_times(v) for k, v in value.items()}
    if isinstance(value, list):
        return [_without_times(item) for item in value]
    return value
