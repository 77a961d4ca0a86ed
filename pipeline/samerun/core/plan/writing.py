"""Write a plan that samerun has derived from another, or from a script."""

import re
from collections.abc import Mapping
from typing import Any

import tomli_w

from samerun.core.formats.document import Model

Table = dict[str, Any]

_LIST = re.compile(r'^(\w+ = \[)\n((?:  ".*",\n)+)\]$', re.MULTILINE)
_WIDTH = 100


def table_of(part: Model, *without: str) -> Table:
    """The keys that a plan, or one of its tables, states."""
    return part.model_dump(mode="json", exclude_unset=True, exclude_none=True, exclude={*without})


def plan_bytes(document: Mapping[str, Any]) -> bytes:
    return _LIST.sub(_on_one_line, tomli_w.dumps(document, indent=2)).encode()


def _on_one_line(found: re.Match[str]) -> str:
    """tomli-w gives each item of a list its own line. No string that it writes spans lines."""
    items = (each[2:] for each in found[2].split(",\n")[:-1])
    line = f"{found[1]}{', '.join(items)}]"
    return line if len(line) <= _WIDTH else found[0]
