"""The types of a plan's values, each with the spellings that it accepts and refuses."""

import posixpath
import re
import warnings
from datetime import UTC, datetime
from typing import Annotated, Literal, TypeVar
from urllib.parse import urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidName, canonicalize_name
from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints

from samerun.core.formats.cells import PythonName
from samerun.core.formats.digests import as_sha256
from samerun.core.formats.document import RelativePath, check_path
from samerun.core.plan.releases import pinned_release
from samerun.core.plan.requirements import standard_spelling

T = TypeVar("T")


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _distinct(values: list[T]) -> list[T]:
    return list(dict.fromkeys(values))


def _lowered(value: object) -> object:
    return as_sha256(value.strip().lower()) if isinstance(value, str) else value


def python_version(value: object) -> str:
    """Return a version such as "3.12" in its usual spelling, or raise ValueError."""
    if isinstance(value, float):
        raise ValueError(
            f'without quotes this is the number {value} (3.10 is the number 3.1); write "3.11"'
        )
    text = value.strip().lower() if isinstance(value, str) else ""
    if not re.fullmatch(r"3\.(9|[1-9][0-9])(\.[0-9]+)?t?", text):
        raise ValueError(f'{value!r} is not a CPython version from "3.9" on')
    if (name := PythonName.of(text)).suffix and name.minor < 13:
        raise ValueError(f'{value!r} does not exist: free-threaded builds start with "3.13t"')
    return text


def moment(value: object) -> object:
    """Spell a date, or a date and time, as a time in UTC. A date stands for the end of that day."""
    if isinstance(value, bool):
        return value
    text = str(value).strip()
    try:
        if not re.match(r"\d{4}-\d\d-\d\d", text):
            raise ValueError
        found = datetime.fromisoformat(text if len(text) > 10 else f"{text}T23:59:59")
        found = found.astimezone(UTC) if found.tzinfo else found
    except (ValueError, OverflowError):
        raise ValueError(f'{text!r} is not a date like "2026-06-01"') from None
    return f"{found.isoformat(timespec='seconds')[:19]}Z"


def _requirement(text: str) -> str:
    try:
        requirement = Requirement(text)
    except (InvalidRequirement, RecursionError) as error:
        raise ValueError(f"not a requirement: {str(error).splitlines()[0]}") from None
    if requirement.url:
        raise ValueError(f"{requirement.name} is given by URL, which a lock cannot record")
    return text.strip()


def _pin(text: str) -> str:
    requirement = Requirement(_requirement(text))
    if requirement.marker or requirement.extras:
        raise ValueError(f'{text!r} must be a name and versions, like "{requirement.name}==1.2.3"')
    return standard_spelling(text)


def _one_release(pin: str) -> str:
    pinned_release(pin)
    return pin


def program_spec(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9_][a-z0-9_.+-]*( ?[<>=!~]*[0-9][0-9a-z_.*,<>=! ]*)?", text):
        raise ValueError(f'{text!r} is not a conda-forge package, like "git" or "git>=2.40"')
    return text


def _inside(path: str) -> str:
    tidy = posixpath.normpath(path)
    if not path or tidy.startswith("/") or tidy.split("/")[0] == "..":
        raise ValueError(f"{path!r} is not inside the plan's folder")
    return tidy


def _subfolder(path: str) -> str | None:
    tidy = posixpath.normpath(path)
    if not path or tidy.startswith("/") or tidy.split("/")[0] == "..":
        raise ValueError(f"{path!r} is not a folder inside the snapshot")
    return None if tidy == "." else check_path(tidy)


def _group(name: str) -> str:
    try:
        return canonicalize_name(name.strip(), validate=True)
    except InvalidName:
        raise ValueError(f"{name!r} is not the name of a dependency group") from None


def _web_address(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or not url.isprintable():
        raise ValueError("it must be an http:// or https:// address")
    if "@" in parts.netloc:
        raise ValueError("it holds a user name or password, which belong in ~/.netrc")
    return url


def _under_out(value: object) -> object:
    return posixpath.normpath(value).removeprefix("/out/") if isinstance(value, str) else value


def _regular_expression(pattern: str) -> str:
    try:
        with warnings.catch_warnings(action="ignore"):  # such as for `[[:alpha:]]`
            re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return pattern


# A list without duplicates. The plan may give a single value in its place.
OneOrMore = Annotated[list[T], BeforeValidator(_listed), AfterValidator(_distinct)]
Python = Annotated[str, BeforeValidator(python_version)]
InsidePath = Annotated[str, AfterValidator(_inside)]
OutputPath = Annotated[RelativePath, BeforeValidator(_under_out)]
Argument = Annotated[str, Field(pattern=r"^[^\x00]*$")]
Trimmed = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]

Program = Annotated[str, BeforeValidator(_lowered), AfterValidator(program_spec)]
Requirements = OneOrMore[Annotated[str, AfterValidator(_requirement)]]
Resolution = Annotated[Literal["highest", "lowest-direct"], BeforeValidator(_lowered)]
Command = Annotated[list[Argument], Field(min_length=1)]
HostPath = Annotated[Argument, Field(min_length=1), AfterValidator(posixpath.normpath)]
Subfolder = Annotated[str, AfterValidator(_subfolder)]  # None for the top folder
Groups = OneOrMore[Annotated[str, AfterValidator(_group)]]
# In a snapshot, `false` undoes the plan's setting.
Moment = Annotated[str | Literal[False], BeforeValidator(moment)]
Lowered = Annotated[T, BeforeValidator(_lowered)]
ReleaseRange = Annotated[str, AfterValidator(_pin)]
OneRelease = Annotated[ReleaseRange, AfterValidator(_one_release)]
RegularExpression = Annotated[str, AfterValidator(_regular_expression)]
WebAddress = Annotated[Trimmed, AfterValidator(_web_address)]
