"""Complete the names of a plan's Pythons, snapshots and checks in a shell."""

from collections.abc import Callable
from contextlib import suppress
from typing import Literal

import typer

from samerun import api
from samerun.errors import SamerunError

_PUNCTUATION = str.maketrans("", "", "._-")


def names_in_plan(key: Literal["python", "snapshots", "checks"]) -> Callable[..., list[str]]:
    """A completer for typer. It offers nothing if the plan cannot be read."""

    def complete(ctx: typer.Context) -> list[str]:
        with suppress(SamerunError, OSError):
            names = getattr(api.read_plan(ctx.params.get("plan") or api.DEFAULT_PLAN), key)
            # A shell may evaluate what it is offered, and a cloned plan may name anything.
            return [each for each in names if each.translate(_PUNCTUATION).isalnum()]
        return []

    return complete
