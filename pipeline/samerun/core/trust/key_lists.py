"""Read the keys in a file that was given to `--trust`.

Its content, and never its name, says what it is: an `allowed_signers` file, in which each line
names its own people, or else the keys of one person.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from fnmatch import fnmatchcase

from samerun.core.attest.signatures import parse_pem
from samerun.core.attest.sshsig import NAMESPACE, SshKey, UnsupportedKey
from samerun.core.formats.document import Malformed, parse_json

_QUOTED = r'"(?:\\"|[^"])*+"'
_FIELD = rf'(?:[^\s"]|{_QUOTED})++'
_LINE = re.compile(
    rf"(?:({_FIELD})\s+)??(?:({_FIELD})\s+)??((?:ssh|ecdsa|sk)-\S+\s+AAAA\S*)(\s.*)?"
)
_OPTION = re.compile(rf'(?:[^,"]|{_QUOTED})++')
_PEM = re.compile(r"-----BEGIN PUBLIC KEY-----[^-]*-----END PUBLIC KEY-----")
# In authorized_keys and known_hosts, a line starts with these where allowed_signers has a name.
_OPTION_IN_FRONT = re.compile(
    r'@.*|[\w-]+=".*|cert-authority|restrict|verify-required'
    r"|(no-)?((agent|port|x11)-forwarding|pty|user-rc|touch-required)",
    re.IGNORECASE,
)
_TIME = re.compile(r"(\d{8}(?:\d{4}(?:\d\d)?)?)(z|utc)?", re.IGNORECASE | re.ASCII)


@dataclass(frozen=True)
class ListedKey:
    """A key in a `--trust` file."""

    key: SshKey
    line: int | None = None
    principals: Sequence[str] = ()  # as allowed_signers has them; they may be patterns
    objection: str | None = None  # why it may not sign a bundle now


@dataclass(frozen=True)
class KeyList:
    """The contents of one `--trust` file."""

    label: str  # its path, for messages
    name: str | None  # whose keys they are, if no principal says so
    keys: Sequence[ListedKey]
    left_out: Sequence[str] = field(default_factory=list)  # why each unusable line is unusable


class _CannotHonour(ValueError):
    """The error for a line with a condition that samerun cannot check."""


def parse_key_list(text: str, label: str, name: str, now: datetime) -> KeyList:
    """Read a file's keys as they may be used at the time `now`. Raises Malformed."""
    if "-----BEGIN" in text and not any(map(_LINE.fullmatch, text.split("\n"))):
        blocks = _PEM.findall(text)
        if len(blocks) != text.count("-----BEGIN"):
            raise Malformed("it is not a key that samerun can read")
        return KeyList(label, name, [ListedKey(SshKey.of(parse_pem(each))) for each in blocks])
    lines, keys, left_out, are_named = list(_lines(text)), [], [], set()
    for number, line in lines:
        if not (found := _LINE.fullmatch(line)):
            raise Malformed(f"line {number} is not a key that samerun can read")
        principals, options = _principals_and_options([*filter(None, found.group(1, 2))])
        are_named.add(bool(principals))
        try:
            key = SshKey.parse(found[3])
        except UnsupportedKey as error:
            left_out.append(f"line {number}: {error}")
            continue
        except Malformed:
            raise Malformed(f"line {number} is not a key that samerun can read") from None
        try:
            objection = _objection(principals, options, now)
        except _CannotHonour as error:
            left_out.append(f"line {number}: {error}")
            objection = str(error)
        # An authority's key is nobody's own, so it must not make its users one person.
        is_authority = "cert-authority" in map(str.lower, options)
        keys.append(ListedKey(key, number, () if is_authority else principals, objection))
    if len(are_named) > 1:
        raise Malformed("only some of its keys have a name in front, so it is unclear who is who")
    if len(left_out) == len(lines):
        raise Malformed(left_out[0] if left_out else "it holds no key")
    return KeyList(label, None if True in are_named else name, keys, left_out)


def matches_patterns(name: str, patterns: Sequence[str]) -> bool:
    """Whether a list such as `*@example.org,!bob@*` takes in `name`, by OpenSSH's rules."""
    matching = [p for p in patterns if fnmatchcase(name, p.removeprefix("!").replace("[", "[[]"))]
    return bool(matching) and not any(each.startswith("!") for each in matching)


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines that should hold a key. A forge's API lists them in JSON, one to an entry."""
    lines = text.split("\n")
    if re.match(r"\s*\[\s*[{\]]", text):
        entries = parse_json(text.encode())
        lines = [str(each.get("key") if isinstance(each, dict) else each) for each in entries]
    stripped = enumerate(map(str.strip, lines), 1)
    return ((number, line) for number, line in stripped if line and not line.startswith("#"))


def _principals_and_options(fields: list[str]) -> tuple[list[str], list[str]]:
    if fields and not any(map(_OPTION_IN_FRONT.fullmatch, _OPTION.findall(fields[0]))):
        return fields[0].replace('"', "").split(","), _OPTION.findall("".join(fields[1:]))
    return [], _OPTION.findall(",".join(fields))


def _objection(principals: list[str], options: list[str], now: datetime) -> str | None:
    """Why a line's options rule out its key, or None. They mean what they do to `ssh-keygen`."""
    values: dict[str, str] = {}
    for option in options:
        word, _, value = option.partition("=")
        if (word := word.lower()) not in ("namespaces", "valid-after", "valid-before"):
            raise _CannotHonour(f"samerun cannot honour the option {option.partition('=')[0]}")
        if word in values or not re.fullmatch(_QUOTED, value):
            raise _CannotHonour(f"the option {word} must come once, with its value in quotes")
        values[word] = value[1:-1]
    after, before = (values.get(each) for each in ("valid-after", "valid-before"))
    is_early = after is not None and now < _time(after)
    is_late = before is not None and now > _time(before)
    if not matches_patterns(NAMESPACE, values.get("namespaces", "*").split(",")):
        return f'namespaces="{values["namespaces"]}" does not include {NAMESPACE}'
    if is_early:
        return f'valid-after="{after}" is yet to come'
    if is_late:
        return f'valid-before="{before}" has passed'
    if principals and all(not each or each.startswith("!") for each in principals):
        return "its principals match nobody"
    return None


def _time(text: str) -> datetime:
    """A time as OpenSSH writes it, which is local unless it ends in Z."""
    try:
        if found := _TIME.fullmatch(text):
            moment = datetime.strptime(found[1].ljust(14, "0"), "%Y%m%d%H%M%S")
            return moment.replace(tzinfo=UTC) if found[2] else moment.astimezone()
    except (ValueError, OverflowError):
        pass
    raise _CannotHonour(f"{text!r} is not a time such as 20270131 or 202701311200Z")
