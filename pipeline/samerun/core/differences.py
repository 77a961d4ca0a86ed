"""Where two JSON values part."""

import json
from collections.abc import Iterator
from typing import NamedTuple

_LONGEST_VALUE = 100


class Difference(NamedTuple):
    field: str
    first: object  # None when absent
    second: object


def differences(first: object, second: object, field: str = "") -> Iterator[Difference]:
    if first == second:
        return
    if isinstance(first, dict) and isinstance(second, dict):
        for key in first | second:
            inner = f"{field}.{key}" if field else key
            yield from differences(first.get(key), second.get(key), inner)
    elif isinstance(first, list) and isinstance(second, list) and len(first) == len(second):
        for index, (one, other) in enumerate(zip(first, second, strict=True)):
            yield from differences(one, other, f"{field}[{index}]")
    else:
        yield Difference(field, first, second)


def shown(value: object) -> str:
    if value is None:
        return "absent"
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."


def departure(found: object, due: object) -> str:
    """How a document departs from the one that we worked out."""
    for field, first, second in differences(found, due):
        return f"{field or 'it'} is {shown(first)}, but the bundle's files give {shown(second)}"
    return "it is not written in the one form that samerun writes"
