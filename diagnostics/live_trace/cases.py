"""The case file: its format, and a reader that names what is wrong. Needs no ADK."""

import difflib
import json
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

FORMAT = 1
MAX_FILE_BYTES = 16 * 2**20
# ADK's conversion is quadratic in the events of one invocation.
MAX_STEPS = 5000
OWN_CASES = Path(__file__).with_name("cases.json")
DEFAULT_MODEL = "gemini-live-2.5-flash-native-audio"

CLIENT_KEYS = ("user", "user_more", "tool_result", "cancel")
LIVE_ONLY_KEYS = ("transcript", "heard", "tool_cancel", "generated", "interrupted")
SHARED_KEYS = ("thought", "text", "audio", "audio_hex", "tool_call", "usage", "done")
MESSAGE_KEYS = SHARED_KEYS + LIVE_ONLY_KEYS


def _whole(value: object) -> object:
    """ADK reports its scores as 15.0, and JSON does not tell that from 15."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


Text = Annotated[str, Field(max_length=MAX_FILE_BYTES)]
Name = Annotated[str, Field(min_length=1, max_length=200)]
Count = Annotated[int, Field(ge=0, lt=2**31), BeforeValidator(_whole)]


class CaseFileError(Exception):
    """A case file that cannot be used. The message has one line per fault."""


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


class Usage(Strict):
    input: Count | None = Field(default=None, alias="in")
    output: Count | None = Field(default=None, alias="out")
    total: Count | None = None

    @model_validator(mode="after")
    def _is_split_or_total(self) -> Self:
        if self.input is not None and self.output is not None:
            if self.total not in (None, self.input + self.output):
                raise ValueError("total is not in + out; correct it or leave it out")
        elif self.total is None or self.input is not None or self.output is not None:
            raise ValueError("give both in and out, or only total")
        return self

    @property
    def tokens(self) -> int:
        return self.total or (self.input or 0) + (self.output or 0)


class Step(Strict):
    """One thing that the client does, or one server message, or the connection's end."""

    user: Text | None = None
    user_more: Text | None = None
    tool_result: Name | None = None
    cancel: bool = False

    thought: Text | None = None
    text: Text | None = None
    audio: Text | None = None
    audio_hex: Annotated[str, Field(pattern=r"^([0-9a-fA-F]{2})*$")] | None = None
    transcript: Text | None = None
    heard: Text | None = None
    tool_call: Name | None = None
    tool_cancel: Name | None = None
    usage: Usage | None = None
    generated: bool = False
    done: bool = False
    interrupted: bool = False
    drop: Annotated[int, Field(ge=1000, le=4999), BeforeValidator(_whole)] | None = None

    author: Name = "agent"
    conn: Name = "a"

    @model_validator(mode="after")
    def _does_one_thing(self) -> Self:
        actions = self.given(*CLIENT_KEYS, *MESSAGE_KEYS, "drop")
        if not actions:
            raise ValueError("the step does nothing; add a key such as text or done")
        if len(actions) > 1 and actions[0] in CLIENT_KEYS:
            raise ValueError(
                f"{actions[0]} is no part of a server message, so its order with "
                f"{actions[1]} is unclear; give it a step of its own"
            )
        if self.audio is not None and self.audio_hex is not None:
            raise ValueError("give audio or audio_hex, not both")
        if self.author.lower() == "user":
            raise ValueError("author: ADK keeps this name for the user; name an agent")
        return self

    def given(self, *keys: str) -> list[str]:
        """Those of the keys that this step uses. An empty string is a use."""
        values = ((key, getattr(self, key)) for key in keys)
        return [key for key, value in values if value is not None and value is not False]

    @property
    def is_message(self) -> bool:
        return bool(self.given(*MESSAGE_KEYS))

    @property
    def audio_bytes(self) -> bytes | None:
        if self.audio_hex is not None:
            return bytes.fromhex(self.audio_hex)
        return None if self.audio is None else self.audio.encode()


class Expect(Strict):
    """One value per invocation. Unknown usage is null; a reported zero is 0."""

    requests: list[Count] | None = None
    tokens: list[Count | None] | None = None
    answer: list[Text | None] | None = None


class Limit(Strict):
    """Why the count misleads even when it is faultless, and what such a count would be."""

    why: Text
    reads_as: Expect


class Case(Strict):
    id: Name
    story: Text = ""
    model: Name = DEFAULT_MODEL
    transport: Literal["live", "sse"] = "live"
    session_ids: bool = True
    undecidable: bool = False
    steps: Annotated[list[Step], Field(min_length=1, max_length=MAX_STEPS)]
    expect: Expect = Expect()
    limit: Limit | None = None

    @model_validator(mode="after")
    def _can_happen(self) -> Self:
        if self.steps[0].user is None:
            raise ValueError("steps[0]: start with a user step, which opens the first invocation")
        closed_by: dict[tuple[str, str], int] = {}
        for index, step in enumerate(self.steps):
            if self.transport == "sse":
                if live_only := step.given(*LIVE_ONLY_KEYS):
                    raise ValueError(
                        f"steps[{index}].{live_only[0]}: SSE has no such message; "
                        'remove it, or use transport "live"'
                    )
                continue
            connection = (step.author, step.conn)
            closes = bool(step.given("drop", "cancel"))
            if connection in closed_by and (step.is_message or closes):
                raise ValueError(
                    f"steps[{index}].conn: steps[{closed_by[connection]}] closed "
                    f"connection {step.conn!r}; name a new one"
                )
            if closes:
                closed_by[connection] = index
        return self

    @property
    def is_limit(self) -> bool:
        return self.undecidable or self.limit is not None


class CaseFile(Strict):
    format: Literal[1] = 1
    labels: Text = ""
    cases: Annotated[list[Case], Field(min_length=1)]

    @model_validator(mode="after")
    def _ids_differ(self) -> Self:
        for case_id, times in Counter(case.id for case in self.cases).items():
            if times > 1:
                raise ValueError(f"case {case_id!r}: id: used {times} times; give each its own")
        return self


def load_cases(path: Path = OWN_CASES) -> list[Case]:
    """Every case in the file, or a CaseFileError: none is ever left out."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise CaseFileError(f"{path}: {error.strerror}; name a readable case file") from None
    return parse_cases(data, str(path))


def parse_cases(data: bytes, source: str) -> list[Case]:
    document = _parse_json(data, source)
    if not isinstance(document, dict):
        raise CaseFileError(f'{source}: not a case file; write {{"cases": [...]}}')
    version = document.get("format")
    if isinstance(version, int) and version > FORMAT:
        raise CaseFileError(
            f"{source}: format {version} is newer than format {FORMAT}; use a newer live_trace"
        )
    try:
        return CaseFile.model_validate(document).cases
    except ValidationError as error:
        lines = (f"{source}: {_explain(fault, document)}" for fault in error.errors())
        raise CaseFileError("\n".join(lines)) from None


class _Repeated:
    """Takes the place of a key's several values, so that validation names the field."""


def _mark_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        members[key] = _Repeated() if key in members else value
    return members


def _parse_json(data: bytes, source: str) -> Any:
    if len(data) > MAX_FILE_BYTES:
        raise CaseFileError(f"{source}: larger than {MAX_FILE_BYTES // 2**20} MiB; split it")
    try:
        return json.loads(data, object_pairs_hook=_mark_repeats)
    except UnicodeDecodeError as error:
        raise CaseFileError(f"{source}: byte {error.start} is not UTF-8; save as UTF-8") from None
    except RecursionError:
        raise CaseFileError(f"{source}: nested too deeply to be a case file") from None
    except ValueError as error:
        raise CaseFileError(f"{source}: not JSON: {error}; correct it there") from None


_MODEL_UNDER: dict[str, type[Strict]] = {
    "cases": Case,
    "steps": Step,
    "usage": Usage,
    "expect": Expect,
    "limit": Limit,
    "reads_as": Expect,
}


def _explain(fault: ErrorDetails, document: dict[str, Any]) -> str:
    """`case 'x': steps[2].usage: cause`, with the file's own text escaped."""
    location = fault["loc"]
    where = []
    if len(location) > 1 and location[0] == "cases" and isinstance(location[1], int):
        case = document["cases"][location[1]]
        case_id = case.get("id") if isinstance(case, dict) else None
        named = isinstance(case_id, str) and case_id
        where.append(f"case {case_id!r:.200}" if named else f"cases[{location[1]}]")
        location = location[2:]
    if location:
        parts = (f"[{p}]" if isinstance(p, int) else f".{repr(p)[1:-1]:.200}" for p in location)
        where.append("".join(parts).removeprefix("."))
    return ": ".join([*where, _cause(fault)])


def _cause(fault: ErrorDetails) -> str:
    if isinstance(fault["input"], _Repeated):
        return "given more than once; keep one"
    if fault["type"] == "extra_forbidden":
        *parents, key = (part for part in fault["loc"] if isinstance(part, str))
        model = _MODEL_UNDER[parents[-1]] if parents else CaseFile
        known = [field.alias or name for name, field in model.model_fields.items()]
        if nearest := difflib.get_close_matches(key.lower(), known, n=1):
            return f"unknown key; did you mean {nearest[0]}?"
        return f"unknown key; use one of {', '.join(known)}"
    if fault["type"] == "missing":
        return "missing; add it"
    if fault["type"] == "string_pattern_mismatch":
        return "write two hex digits for each byte"
    if fault["type"] == "model_type":
        return "should be a JSON object"
    return fault["msg"].removeprefix("Value error, ")
