"""Tell the files that a commit lacks from those that it only points to, as in a submodule."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence
from fnmatch import fnmatchcase

from samerun.audit.comparison.members import is_bytecode
from samerun.audit.comparison.outcome import Comparison, conclude

_NOTE = "the commit only points to it, as to a submodule or a file in Git LFS"


def excusing_unread(comparison: Comparison, unread: Sequence[str], project: str) -> Comparison:
    """The comparison of an sdist, with `unknown` for what it has at the places `unread`.

    Those are patterns from the top of the commit, in which the sdist's folder is `project`.
    """
    if not comparison.changes:
        return comparison
    patterns = [*unread, *(f"{place}/*" for place in unread)]
    changes = []
    for change in comparison.changes:
        path = posixpath.normpath(posixpath.join(project, change.path))
        is_unread = any(fnmatchcase(path, pattern) for pattern in patterns)
        if change.kind == "added" and is_unread and not is_bytecode(path):
            change = change._replace(result="unknown", note=_NOTE)
        changes.append(change)
    return conclude(changes)
