"""Helpers that prepare text for messages, including untrusted text from plans and bundles."""

import difflib
import re
import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import count
from pathlib import PurePath

# Control characters, line separators, marks that reorder text, and lone surrogates.
_UNSAFE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
_URL = re.compile(r"""://(?P<login>[^/\s]*@)?(?P<host>[^/?#\s'"]*)(?P<rest>(?:\S*[^\s'":,.])?)""")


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


def gist(message: str, most: int) -> str:
    """A message's first and last line, in at most `most` characters and without a full stop."""
    first, *rest = message.strip().splitlines()
    return " ".join([first, *map(str.strip, rest[-1:])])[:most].rstrip(".")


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


def origins_only(text: str, keep: Collection[str] = ()) -> str:
    """Cut each URL in `text`, except those in `keep`, down to its scheme, host and port.

    A mirror may take a token anywhere in its address. So a subdomain shows only if it is a word.
    """

    def origin(url: re.Match[str]) -> str:
        if url[0].rstrip("/") in keep:
            return url[0]
        host = url["host"]
        if not re.fullmatch(r"[\d.:]*|\[.*", host):  # an IP address has no room for a token
            labels = host.split(".")
            for position, label in enumerate(labels[:-2]):
                if not re.fullmatch("[a-z]{1,12}", label):
                    labels[position] = "***"
            host = ".".join(labels)
        login = "***@" if url["login"] else ""
        return f"://{login}{host}/***" if url["rest"].strip("/") else f"://{login}{host}"

    keep = {url[url.find("://") :].rstrip("/") for url in keep}
    return _URL.sub(origin, text)


def command_line(words: str, plan_file: PurePath) -> str:
    """Build a command to suggest to the user, such as `samerun lock --plan other.toml`."""
    if str(plan_file) == "samerun.toml":
        return f"samerun {words}"
    return f"samerun {words} --plan {shlex.quote(plan_file.as_posix())}"


def numbered(name: str) -> Iterator[str]:
    """`name`, and then `name-2` and so on, for finding a name that is free."""
    yield name
    for number in count(2):
        yield f"{name}-{number}"
