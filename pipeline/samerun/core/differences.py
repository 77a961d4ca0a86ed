"""Find and describe the differences between two JSON values."""

import json
from collections.abc import Iterator, Mapping
from typing import NamedTuple

_LONGEST_VALUE = 100


class Difference(NamedTuple):
    """One field in which two JSON values differ, such as `limits.seconds` or `arguments[0]`."""

    field: str
    first: object  # None when absent
    second: object


def differences(first: object, second: object, field: str = "") -> Iterator[Difference]:
    """Yield each innermost field in which `first` and `second` differ.

    Two lists of different lengths count as one difference. `field` is the path to the two values.
    """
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


def version_changes(before: Mapping[str, str], after: Mapping[str, str]) -> Iterator[str]:
    """Describe how two sets of packages differ, as in "six 1.16.0 -> 1.17.0"."""
    for name in sorted({*before, *after}):
        if name not in after:
            yield f"{name} removed"
        elif name not in before:
            yield f"{name} {after[name]} added"
        elif before[name] != after[name]:
            yield f"{name} {before[name]} -> {after[name]}"


def shown(value: object) -> str:
    """Format a value for a message: as JSON, cut short if it is long, or "absent" for None."""
    if value is None:
        return "absent"
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."


def departure(found: object, due: object) -> str:
    """Describe the first difference between a bundle's document and the recomputed one, `due`.

    Call this only when their bytes differ. If the values are equal, it blames the JSON formatting.
    """
    for field, first, second in differences(found, due):
        return f"{field or 'it'} is {shown(first)}, but the bundle's files give {shown(second)}"
    return "its values are right, but its JSON is not formatted as samerun writes it"
