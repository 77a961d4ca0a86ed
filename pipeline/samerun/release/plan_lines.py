"""Say where in a plan a line that a refusal prints belongs."""

from collections.abc import Sequence

from samerun.advice.programs import table_name


def under_snapshot(snapshot: str, key: str, present: Sequence[str] | None) -> str:
    """The words before a line that sets a snapshot's `key`, which now has the values `present`."""
    how = f"make this the `{key}` line" if present else "put this"
    return f"{how} under {table_name('snapshots', snapshot)} in the plan"
