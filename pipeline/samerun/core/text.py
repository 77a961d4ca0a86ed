"""Helpers that prepare text for messages, including untrusted text from plans and bundles."""

import difflib
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import PurePath

# Control characters, line separators, marks that reorder text, and lone surrogates.
_UNSAFE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


def printable(text: str, keep: str = "") -> str:
    """Escape the characters that could control a terminal, except those in `keep`."""
    return _UNSAFE.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


def nearest(word: str, choices: Iterable[str]) -> str:
    """The choice most like `word`, or "" when there are no choices."""
    return next(iter(difflib.get_close_matches(word.lower(), list(choices), n=1, cutoff=0)), "")


def short_list(names: Iterable[str], most: int = 5) -> str:
    """Join the first `most` names for a message, and count the rest: "a, b and 3 more"."""
    listed = list(names)
    rest = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest


def plural(number: int, noun: str) -> str:
    """A number with its noun, such as "1 test" or "1,200 tests"."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def counted(words: Iterable[str]) -> str:
    """Count equal words for a message: "1 different, 3 same"."""
    return ", ".join(f"{count} {word}" for word, count in Counter(words).items())


def without_secrets(text: str) -> str:
    """Hide the parts of any URL in `text` that can hold a password or a token.

    These are the `user:password@` part, a conda-style `/t/TOKEN/` segment and the query.
    """
    text = re.sub(r"(?<=://)[^/\s]*@", "***@", text)
    text = re.sub(r"/t/[^/\s]+/", "/t/***/", text)
    return re.sub(r"(://[^\s?]*)\?[^\s:]*", r"\1", text)


def command_line(words: str, plan_file: PurePath) -> str:
    """Build a command to suggest to the user, such as `samerun lock --plan other.toml`."""
    if str(plan_file) == "samerun.toml":
        return f"samerun {words}"
    return f"samerun {words} --plan {shlex.quote(str(plan_file))}"


def numbered(name: str) -> Iterator[str]:
    """`name`, and then `name-2` and so on, for finding a name that is free."""
    yield name
    for number in count(2):
        yield f"{name}-{number}"
