"""Read the keys in a file that was given to `--trust`.

Its content, and never its name, says what it is: an `allowed_signers` file, in which each line
names its own people, or else the keys of one person.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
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
_PEM = re.compile(r"^[ \t]*(-----BEGIN PUBLIC KEY-----[^-]*-----END PUBLIC KEY-----)", re.MULTILINE)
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

    key: SshKey | str  # only its text, if samerun does not accept such keys
    line: int | None = None
    principals: Sequence[str] = ()  # as allowed_signers has them; they may be patterns
    objection: str | None = None  # why it may not sign a bundle now

    @property
    def fingerprint(self) -> str:
        return self.key if isinstance(self.key, str) else self.key.fingerprint

    @property
    def names(self) -> list[str]:
        """The principals, without those that the line takes back, as in `bob,!b*`."""
        own = (each for each in self.principals if each and not each.startswith("!"))
        return [e for e in own if is_pattern(e) or matches_patterns(e, self.principals)]


@dataclass(frozen=True)
class KeyList:
    """The contents of one `--trust` file."""

    label: str  # its path, for messages
    name: str  # its name, which stands for the person if no principal does
    keys: Sequence[ListedKey]
    left_out: Sequence[str] = field(default_factory=list)  # why each unusable line is unusable
    is_one_person: bool = True


class _CannotHonour(ValueError):
    """The error for a line with a condition that samerun cannot check."""


def parse_key_list(text: str, label: str, name: str, now: datetime) -> KeyList:
    """Read a file's keys as they may be used at the time `now`. Raises Malformed."""
    if "-----BEGIN" in text and not any(map(_LINE.fullmatch, text.split("\n"))):
        blocks = _PEM.findall(text)
        if len(blocks) != text.count("-----BEGIN"):
            raise Malformed("it is not a key that samerun can read, on lines of its own")
        return KeyList(label, name, [ListedKey(SshKey.of(parse_pem(block))) for block in blocks])
    lines = list(_lines(text, now))
    keys, left_out, are_named = [], [], set()
    for number, line, objection in lines:
        if not (found := _LINE.fullmatch(line)):
            form = ": it should be `NAME,NAME OPTION,OPTION KEY`, with no other spaces"
            hint = form if re.search(r"\S\s+\S+\sAAAA", line) else ""
            raise Malformed(f"line {number} is not a key that samerun can read{hint}")
        principals, options = _principals_and_options(number, [*filter(None, found.group(1, 2))])
        are_named.add(bool(principals))
        key: SshKey | str = " ".join(found[3].split())
        try:
            key = SshKey.parse(found[3])
            objection = _objection(options, now) or objection
        except (UnsupportedKey, _CannotHonour) as error:
            left_out.append(f"line {number}: {error}")
            objection = str(error)
        except Malformed:
            raise Malformed(f"line {number} is not a key that samerun can read") from None
        # An authority's key is nobody's own, so it must not make its users one person.
        is_authority = "cert-authority" in map(str.lower, options)
        listed = ListedKey(key, number, () if is_authority else principals, objection)
        if principals and not (listed.names or objection):
            listed = replace(listed, objection="its principals match nobody")
        keys.append(listed)
    if len(are_named) > 1:
        raise Malformed("only some of its keys have a name in front, so it is unclear who is who")
    if len(left_out) == len(lines):
        raise Malformed(left_out[0] if left_out else "it holds no key")
    return KeyList(label, name, keys, left_out, is_one_person=True not in are_named)


def is_pattern(principal: str) -> bool:
    """Whether an entry among a line's principals stands for many names, as `*@example.org` does."""
    return not principal.startswith("!") and ("*" in principal or "?" in principal)


def matches_patterns(name: str, patterns: Sequence[str]) -> bool:
    """Whether a list such as `*@example.org,!bob@*` takes in `name`, by OpenSSH's rules."""
    matching = [p for p in patterns if fnmatchcase(name, p.removeprefix("!").replace("[", "[[]"))]
    return bool(matching) and not any(each.startswith("!") for each in matching)


def _lines(text: str, now: datetime) -> Iterator[tuple[int, str, str | None]]:
    """The number and text of each line that should hold a key, and any objection of a forge's."""
    if re.match(r"\s*\[\s*[{\]]", text):
        for number, entry in enumerate(parse_json(text.encode()), 1):
            fields = entry if isinstance(entry, dict) else {}
            yield number, str(fields.get("key")).strip(), _forges_objection(fields, now)
        return
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line and not line.startswith("#"):
            yield number, line, None


def _forges_objection(entry: dict[str, object], now: datetime) -> str | None:
    """Why an entry in the JSON list of a forge's API rules out its key. GitLab has these fields."""
    if "signing" not in str(usage := entry.get("usage_type", "signing")):
        return f"its usage_type is {usage}"
    try:
        end = entry.get("expires_at")
        is_over = end and now > datetime.fromisoformat(str(end)).astimezone()
    except (ValueError, OverflowError):
        raise Malformed(f"its expires_at, {end!r}, is not a time") from None
    return f"its expires_at, {end}, has passed" if is_over else None


def _principals_and_options(number: int, fields: list[str]) -> tuple[list[str], list[str]]:
    if not fields or any(map(_OPTION_IN_FRONT.fullmatch, _OPTION.findall(fields[0]))):
        return [], _OPTION.findall(",".join(fields))
    if not re.fullmatch(r'"[^"]*"|[^"]*', fields[0]):
        raise Malformed(f"in line {number}, quotes must enclose all the names or none")
    return fields[0].strip('"').split(","), _OPTION.findall("".join(fields[1:]))


def _objection(options: list[str], now: datetime) -> str | None:
    """Why a line's options rule out its key, or None. They mean what they do to `ssh-keygen`."""
    values: dict[str, str] = {}
    for option in options:
        spelled, _, value = option.partition("=")
        if (word := spelled.lower()) not in ("namespaces", "valid-after", "valid-before"):
            may_be_a_name = option.isalpha() and option.istitle()
            hint = " (a name with a space needs quotes)" if may_be_a_name else ""
            raise _CannotHonour(f"samerun cannot honour the option {spelled}{hint}")
        if word in values or not re.fullmatch(_QUOTED, value):
            raise _CannotHonour(f"the option {word} must come once, with its value in quotes")
        values[word] = value[1:-1]
    after, before = values.get("valid-after"), values.get("valid-before")
    is_early = after is not None and now < _time(after)
    is_late = before is not None and now > _time(before)
    if not matches_patterns(NAMESPACE, values.get("namespaces", "*").split(",")):
        return f'namespaces="{values["namespaces"]}" does not include {NAMESPACE}'
    if is_early:
        return f'valid-after="{after}" is yet to come'
    if is_late:
        return f'valid-before="{before}" has passed'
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
