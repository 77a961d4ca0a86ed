"""Reduce names, versions and requirements to values that are equal only if they mean the same.

Cells lack `packaging`, so this reads the plain part of PEP 440 and PEP 508. Any other text stands
for itself.
"""

from __future__ import annotations

import re
from collections.abc import Hashable

_NAME = r"[A-Za-z0-9](?:[A-Za-z0-9._-]*[A-Za-z0-9])?"
_VERSION = re.compile(
    r"v?(?:(?P<epoch>\d+)!)?(?P<release>\d+(?:\.\d+)*)"
    r"(?:[-_.]?(?P<stage>alpha|a|beta|b|preview|pre|c|rc)[-_.]?(?P<pre>\d*))?"
    r"(?:[-_.]?(?:post|rev|r)[-_.]?(?P<post>\d*))?"
    r"(?:[-_.]?dev[-_.]?(?P<dev>\d*))?"
    r"(?:\+(?P<local>[a-z0-9]+(?:[-_.][a-z0-9]+)*))?",
    re.ASCII,
)
_STAGES = {"alpha": "a", "beta": "b", "c": "rc", "pre": "rc", "preview": "rc"}
_REQUIREMENT = re.compile(rf"({_NAME}) *(?:\[([^\]]*)\])?([^;]*)(?:;(.*))?")
_SPECIFIER = re.compile(r"(~=|==|!=|<=|>=|<|>) *([\w.!+*-]+)")
_VARIABLE = (
    "python_version|python_full_version|os_name|sys_platform|platform_release|platform_system"
    "|platform_version|platform_machine|platform_python_implementation|implementation_name"
    "|implementation_version|extra"
)
_VALUE = rf"""(?:\b(?:{_VARIABLE})\b|'[^'"\\]*'|"[^'"\\]*")"""
_OPERATOR = r"===|~=|==|!=|<=|>=|<|>|(?<= )in(?= )|(?<= )not in(?= )"
_TOKEN = re.compile(rf" *(?:({_VALUE}) *({_OPERATOR}) *({_VALUE})|([()]|\band\b|\bor\b))")
_MAX_LENGTH = 2000
_MAX_BRACKETS = 100


class _NotPlain(Exception):
    """The text is outside the grammar that this module reads."""


def canonical_name(name: str) -> str:
    """The normal form of the name of a project or an extra."""
    if not re.fullmatch(_NAME, name):
        return name
    return re.sub(r"[-_.]+", "-", name).lower()


def canonical_version(version: str) -> str:
    """The normal form of a version. Trailing zeros stay, since `~=` counts them."""
    match = _VERSION.fullmatch(version.lower())
    if match is None or not version.isascii() or len(version) > _MAX_LENGTH:
        return version
    text = ".".join(str(int(number)) for number in match["release"].split("."))
    if int(match["epoch"] or 0):
        text = f"{int(match['epoch'])}!{text}"
    if match["stage"]:
        text += f"{_STAGES.get(match['stage'], match['stage'])}{int(match['pre'] or 0)}"
    for part in ("post", "dev"):
        if match[part] is not None:
            text += f".{part}{int(match[part] or 0)}"
    if match["local"]:
        text += "+" + re.sub("[-_]", ".", match["local"])
    return text


def canonical_release(stem: str) -> tuple[str, str]:
    """The normal name and version in the stem of a file or folder, such as `Foo_Bar-1.0`."""
    name, _, version = stem.rpartition("-")
    return canonical_name(name), canonical_version(version)


def requirement_meaning(text: str) -> Hashable:
    """A value that two requirements share only if every installer takes them for the same."""
    is_plain = len(text) <= _MAX_LENGTH and text.isascii() and text.isprintable()
    match = _REQUIREMENT.fullmatch(text) if is_plain else None
    if match is None:
        return text
    name, extras, specifiers, marker = match.groups()
    try:
        condition = None if marker is None else _marker(marker)
        return canonical_name(name), _extras(extras or ""), _specifiers(specifiers), condition
    except _NotPlain:
        return text


def _extras(text: str) -> frozenset[str]:
    if not text.strip():
        return frozenset()
    names = [name.strip() for name in text.split(",")]
    if not all(re.fullmatch(_NAME, name) for name in names):
        raise _NotPlain
    return frozenset(map(canonical_name, names))


def _specifiers(text: str) -> frozenset[tuple[str, str]]:
    text = text.strip()
    if not text:
        return frozenset()
    if text.startswith("(") and text.endswith(")"):
        text = text[1:-1]
    return frozenset(_specifier(part.strip()) for part in text.split(","))


def _specifier(text: str) -> tuple[str, str]:
    # The version stays as written: to pip 23, `~=2.1.c1` allows less than `~=2.1rc1`.
    match = _SPECIFIER.fullmatch(text)
    if match is None or not _VERSION.fullmatch(match[2].lower().removesuffix(".*")):
        raise _NotPlain
    return match[1], match[2]


def _marker(text: str) -> Hashable:
    if text.count("(") > _MAX_BRACKETS:
        raise _NotPlain
    tokens: list[Hashable] = []
    text, at = text.rstrip(), 0
    while at < len(text):
        match = _TOKEN.match(text, at)
        if match is None:
            raise _NotPlain
        tokens.append(match[4] or _comparison(match[1], match[2], match[3]))
        at = match.end()
    tokens.reverse()
    meaning = _joined("or", tokens)
    if tokens:
        raise _NotPlain
    return meaning


def _comparison(left: str, operator: str, right: str) -> tuple[str, str, str]:
    left, right = left.replace("'", '"'), right.replace("'", '"')
    if left == "extra" and operator in ("==", "!=") and right.startswith('"'):
        right = f'"{canonical_name(right[1:-1])}"'
    return left, operator, right


def _joined(word: str, tokens: list[Hashable]) -> Hashable:
    """Take operands that `word` joins off the end of `tokens`. Their order and brackets go."""
    operands: set[Hashable] = set()
    while True:
        operand = _joined("and", tokens) if word == "or" else _operand(tokens)
        if isinstance(operand, tuple) and len(operand) == 2 and operand[0] == word:
            operands |= operand[1]
        else:
            operands.add(operand)
        if tokens[-1:] != [word]:
            break
        tokens.pop()
    return operands.pop() if len(operands) == 1 else (word, frozenset(operands))


def _operand(tokens: list[Hashable]) -> Hashable:
    token = tokens.pop() if tokens else None
    if isinstance(token, tuple):
        return token
    if token == "(":
        inner = _joined("or", tokens)
        if tokens and tokens.pop() == ")":
            return inner
    raise _NotPlain
