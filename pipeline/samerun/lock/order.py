"""Work out the order in which pip installs packages, which decides who keeps a shared file."""

from collections.abc import Hashable, Iterable, Mapping
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)

_MOST_VISITS = 5  # as in pip, which keeps a graph with many cycles from taking too long


def depths(needs: Mapping[Node, Iterable[Node]], roots: Iterable[Node]) -> dict[Node, int]:
    """How early pip installs each node of a dependency graph: the greater the number, the earlier.

    Nodes that need nothing come first, then those that need only these, and so on. What remains
    is in a cycle or needs one, and counts by the longest path from `roots` to it.
    """
    left = {node: list(children) for node, children in needs.items()}
    found: dict[Node, int] = {}
    while ready := [node for node in left if not any(child in left for child in left[node])]:
        found |= dict.fromkeys(ready, len(left))
        for node in ready:
            del left[node]

    visits = dict.fromkeys(left, 0)

    def visit(node: Node, path: frozenset[Node]) -> None:
        if node in left and node not in path and visits[node] < _MOST_VISITS:
            for child in left[node]:
                visit(child, path | {node})
            visits[node] += 1
            found[node] = max(found.get(node, 0), len(path) + 1)

    for root in roots:
        visit(root, frozenset())
    return found
