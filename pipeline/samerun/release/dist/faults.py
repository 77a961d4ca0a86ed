"""The reasons for which PyPI would refuse a file, and the error that lists them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from samerun.core.text import short_list
from samerun.errors import SamerunError


class Fault(NamedTuple):
    """One reason. `cause` goes on from the file's name, and `next_step` is a whole sentence."""

    cause: str
    next_step: str


def refusal_of(faults: Mapping[str, Sequence[Fault]]) -> SamerunError:
    """The error for the faults of some files, by name. Files that share one are named together."""
    names: dict[Fault, list[str]] = {}
    for name, found in faults.items():
        for fault in found:
            names.setdefault(fault, []).append(name)
    lines = ["PyPI would refuse these files, so nothing was released:"]
    for fault, files in names.items():
        lines.append(f"  {short_list(files, 3)}: {fault.cause.rstrip('.')}.")
    steps = dict.fromkeys(fault.next_step for fault in names)
    return SamerunError("\n".join(lines), "\n".join(steps))
