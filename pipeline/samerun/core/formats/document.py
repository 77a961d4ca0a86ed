"""What all of samerun's JSON documents share: one encoding, strict parsing and a format number."""

import json
import re
from collections.abc import Collection
from typing import Annotated, Any, Literal, NoReturn, TypeVar, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, field_validator

from samerun.core.formats.digests import digest_of
from samerun.errors import Malformed as Malformed

MAX_NESTING = 32

_CONTROL = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")


def check_path(path: str) -> str:
    """Return `path` if it is relative, normalised and inside its folder, or raise ValueError."""
    if not path.isprintable() and _CONTROL.search(path):  # the first test is much quicker
        raise ValueError(f"{path!r} holds a control character or is not UTF-8")
    enclosed = f"/{path}/"
    if "//" in enclosed or "/./" in enclosed or "/../" in enclosed:
        raise ValueError(f"{path!r} is not a plain path inside its folder")
    return path


def check_name(name: str) -> str:
    """Return `name` if it can serve as the name of a file or folder, or raise ValueError."""
    if "/" in name or "\\" in name or len(name.encode(errors="replace")) > 200:
        raise ValueError(f"{name!r} must be usable as a file name: no slash, at most 200 bytes")
    return check_path(name)


RelativePath = Annotated[str, AfterValidator(check_path)]
Name = Annotated[str, AfterValidator(check_name)]
Size = Annotated[int, Field(ge=0)]
Platform = Literal["linux-64", "linux-aarch64"]
PLATFORMS: tuple[Platform, ...] = get_args(Platform)
MACHINES = {"linux-64": "x86_64", "linux-aarch64": "aarch64"}
PythonVersion = Annotated[str, Field(pattern=r"^3\.(9|[1-9][0-9])(\.[0-9]+)?t?$")]
Outcome = Literal["passed", "failed", "error", "skipped", "xfailed", "xpassed"]


class Model(BaseModel):
    """The base class of samerun's stored data: an immutable model that rejects unknown fields.

    Fields that are None are not written, so adding an optional field changes no existing digest.
    """

    __slots__ = ("_digest",)  # pydantic neither copies nor compares a slot

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, defer_build=True)

    def data(self) -> dict[str, Any]:
        """The model as plain JSON values, without the fields that are None."""
        return self.model_dump(mode="json", exclude_none=True)

    def encode(self) -> bytes:
        """The model as canonical JSON, which is the form that is stored and hashed."""
        return canonical(self.data())

    def digest(self) -> str:
        """The SHA-256 of `encode()`, with the `sha256:` prefix. It is worked out once."""
        try:
            known: str = object.__getattribute__(self, "_digest")
        except AttributeError:
            object.__setattr__(self, "_digest", known := digest_of(self.encode()))
        return known


class Document(Model):
    """A model that is stored as a file of its own, with a `format` version number.

    Each type numbers its own formats, in a field such as `format: Literal[1, 2] = 1`. The default
    always stays 1: a writer sets a higher number only when it uses what that format adds.
    """

    format: int

    @field_validator("format", mode="before")
    @classmethod
    def _is_not_newer(cls, number: object) -> object:
        check_format(number, get_args(cls.model_fields["format"].annotation))
        return number


def canonical(value: object) -> bytes:
    """Encode JSON in samerun's fixed form, so that equal documents have equal bytes and hashes."""
    return json.dumps(value, sort_keys=True, indent=2, allow_nan=False).encode() + b"\n"


class NewerFormat(Malformed):
    """An error for a document whose format number is newer than this samerun can read."""


def check_format(number: object, known: Collection[int]) -> None:
    """Raise NewerFormat if `number` is above every format that this samerun reads."""
    if isinstance(number, int) and number > max(known):
        raise NewerFormat(f"it has format {number}, and this samerun reads format {max(known)}")


def parse_json(data: bytes) -> Any:
    """Parse JSON strictly, or raise Malformed.

    Repeated keys, NaN, Infinity and deep nesting are rejected, so that another tool's parser cannot
    read the same signed bytes differently.
    """
    too_deep = Malformed(f"it is nested more than {MAX_NESTING} deep")
    try:
        value = json.loads(
            data.decode("utf-8-sig"), object_pairs_hook=unique_keys, parse_constant=_not_a_number
        )
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise Malformed(f"it is not valid JSON: {error}") from None
    level = [value]
    for _ in range(MAX_NESTING):
        children: list[Any] = []
        for parent in level:
            if isinstance(parent, dict):
                children += parent.values()
            elif isinstance(parent, list):
                children += parent
        level = [child for child in children if isinstance(child, (dict, list))]
        if not level:
            return value
    raise too_deep


M = TypeVar("M", bound=BaseModel)


def parse(model: type[M], data: bytes) -> M:
    """Read a JSON document as `model`. Raises Malformed, or NewerFormat for a later format."""
    value = parse_json(data)
    try:
        return model.model_validate(value)
    except ValidationError as error:
        # A newer format explains every other complaint, such as an unknown field.
        for details in error.errors():
            if isinstance(cause := details.get("ctx", {}).get("error"), NewerFormat):
                raise cause from None
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the document"
        raise Malformed(f"{where}: {first['msg'].removeprefix('Value error, ')}") from None


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A hook for `json.loads` that raises ValueError for a repeated key."""
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"the key {key!r} is repeated")
        members[key] = value
    return members


def _not_a_number(word: str) -> NoReturn:
    raise ValueError(f"{word} is not a number")
