"""Write a plan that samerun has derived from another, or from a script."""

from collections.abc import Mapping
from typing import Any

import tomli_w

from samerun.core.formats.document import Model

Table = dict[str, Any]


def table_of(part: Model, *without: str) -> Table:
    """The keys that a plan, or one of its tables, states."""
    return part.model_dump(mode="json", exclude_unset=True, exclude_none=True, exclude={*without})


def plan_bytes(document: Mapping[str, Any]) -> bytes:
    return tomli_w.dumps(document, indent=2).encode()
