"""Write Markdown in which users' text stays text, also on GitHub."""

import re
from collections.abc import Iterable, Sequence

from samerun.core.formats.digests import sha256_of
from samerun.core.text import printable

# What Markdown reads as markup, or turns into a link, an image or an emoji.
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~#$@!]|:(?=\S)|(?<=www)\.")
_STARTS_A_BLOCK = re.compile(r"^(\d+(?=[.)](?: |$))|(?=[-+=]))")


def prose(text: object) -> str:
    """Put `text` on one line and escape it, so that Markdown shows it literally."""
    escaped = _MARKUP.sub(r"\\\g<0>", printable(" ".join(str(text).split())))
    return _STARTS_A_BLOCK.sub(r"\1\\", escaped)


def sentence(text: object) -> str:
    """Like `prose`, for an issue. There GitHub links `@name` and `#1` even if they are escaped."""
    return re.sub(r"\\[@#](?=\w)", r"\g<0><!-- -->", prose(text))


def span(text: object) -> str:
    """`text` as code within a line."""
    line = printable(" ".join(str(text).split()))
    quote = _longer_than_any_in(line, 1)
    return f"{quote} {line} {quote}" if "`" in line or not line else f"`{line}`"


def block(text: str, language: str = "text", most_lines: int = 80) -> str:
    """`text` as a block of code. A long one loses its middle."""
    lines = printable(text.replace("\r\n", "\n").strip("\n"), keep="\n\t").split("\n")
    if (hidden := len(lines) - most_lines) > 1:
        lines[most_lines // 4 : most_lines // 4 + hidden] = [f"... {hidden:,} more lines"]
    content = "\n".join(line if len(line) <= 1000 else f"{line[:1000]}..." for line in lines)
    fence = _longer_than_any_in(content, 3)
    return f"{fence}{language}\n{content}\n{fence}"


def table(rows: Sequence[Sequence[str]]) -> str:
    """A table whose first row is its head. Users' text in an entry must be a `span`."""
    lines = [[entry.replace("|", r"\|") for entry in row] for row in rows]
    lines.insert(1, ["---"] * len(rows[0]))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def summary(paragraphs: Iterable[str]) -> str:
    """A whole document of these paragraphs, without the empty ones. It ends in its own checksum."""
    text = "".join(f"{paragraph}\n\n" for paragraph in paragraphs if paragraph)
    return text + _checksum(text)


def is_untouched_summary(document: str) -> bool:
    text = document[: -len(_checksum(""))]
    return document == text + _checksum(text)


def _checksum(text: str) -> str:
    return f"<!-- samerun {sha256_of(text.encode())[:12]} -->\n"


def _longer_than_any_in(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
