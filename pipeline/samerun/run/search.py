"""Search failure messages for a plan's `match` patterns, each within a time limit."""

import json
import subprocess
import sys

from samerun.core.judge.matching import MAX_SEARCH_SECONDS, Query, Span, Spans
from samerun.core.rules import Rules

# `re` has no time limit and cannot be interrupted in a thread, so it gets a process of its own.
_SEARCH = f"""
import faulthandler, json, re, sys
def spans(pattern, text):
    faulthandler.dump_traceback_later({MAX_SEARCH_SECONDS}, exit=True)
    return [found.span() for found in re.finditer(pattern, text)]
json.dump([spans(*query) for query in json.load(sys.stdin)], sys.stdout)
"""


def search(queries: list[Query], rules: Rules) -> Spans:
    """Where each pattern is found in its text. Raises TimeoutError."""
    if rules.match_library == "regex":
        return {query: _first_by_regex(*query) for query in queries}
    command = [sys.executable, "-I", "-S", "-c", _SEARCH]
    done = subprocess.run(command, input=json.dumps(queries).encode(), capture_output=True)
    if done.returncode:
        raise TimeoutError
    return dict(zip(queries, json.loads(done.stdout), strict=True))


def _first_by_regex(pattern: str, text: str) -> list[Span]:
    import regex  # noqa: PLC0415 (slow to import, and only old bundles need it)

    found = regex.search(pattern, text, timeout=MAX_SEARCH_SECONDS)
    return [found.span()] if found else []
