"""Make a solver keep as many wishes as it can, where they may not all hold together."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


async def solve_keeping(
    solve: Callable[[list[str]], Awaitable[T]], wishes: Sequence[str], conflict: type[Exception]
) -> T:
    """The solution with every wish that fits those before it. Usually that takes one attempt.

    `solve` raises `conflict` if there is no solution. So does this, if none exists without wishes.
    """
    try:
        return await solve(list(wishes))
    except conflict:
        if not wishes:
            raise
    kept: list[str] = []
    solution = await solve(kept)
    ahead = _halves(list(wishes))
    while ahead:
        group = ahead.pop(0)
        try:
            solution = await solve([*kept, *group])
            kept = [*kept, *group]
        except conflict:
            ahead[:0] = _halves(group)
    return solution


def _halves(group: list[str]) -> list[list[str]]:
    middle = len(group) // 2
    return [group[:middle], group[middle:]] if middle else []
