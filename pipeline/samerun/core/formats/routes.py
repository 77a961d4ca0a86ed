"""The formats of model routes, and of the requests that the gateway records on them.

Nothing here holds a prompt, an answer or an API key. Instructions are kept only as a digest.
"""

import ipaddress
import re
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import Field

from samerun.core.formats.digests import Digest
from samerun.core.formats.document import Model, Size

Role = Literal["entry", "main", "child"]
ROLES: tuple[Role, ...] = ("entry", "main", "child")
WireProtocol = Literal[
    "openai-chat",
    "openai-responses",
    "anthropic-messages",
    "gemini-generate",
    "openai-embeddings",
    "gemini-embed",
    "gemini-interactions",
    "openai-count",
    "anthropic-count",
    "gemini-count",
]
TOKEN_COUNTS: tuple[WireProtocol, ...] = ("openai-count", "anthropic-count", "gemini-count")
EMBEDDINGS: tuple[WireProtocol, ...] = ("openai-embeddings", "gemini-embed")
RequestOutcome = Literal["completed", "failed", "unknown", "refused"]
Attribution = Literal["as-planned", "contradicted", "unknown"]
SourceState = Literal["same", "different", "unobserved"]
RouteName = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_-]{0,63}$")]

VARIABLE_PREFIX = "SAMERUN_ROUTE_"
# The `problem` of a request whose answer reached the cell unread. Attributions depend on it.
TOO_LARGE = "the response was too large to read"


def route_variable(name: str) -> str:
    """The environment variable that gives a cell the route's base URL: `SAMERUN_ROUTE_<NAME>`."""
    return VARIABLE_PREFIX + name.upper().replace("-", "_")


def provider_of(url: str) -> str:
    """The URL's host name, which is how records identify a provider."""
    return urlsplit(url).hostname or ""


def is_loopback(host: str) -> bool:
    """Whether `host` is `localhost` or a loopback IP address. No name is resolved."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def check_address(url: str, has_key: bool) -> None:
    """Raise ValueError unless `url` is a plain HTTP or HTTPS address that is safe for a route.

    The messages never quote the address, since it may hold a secret.
    """
    try:
        parts = urlsplit(url)
        is_plain = re.fullmatch(r"[!-\[\]-~]+", url) and parts.hostname and parts.port != 0
    except ValueError:
        is_plain = False
    if not is_plain or parts.scheme not in ("http", "https"):
        raise ValueError('a route needs an ASCII address like "https://models.example.org/v1"')
    if "@" in parts.netloc or "?" in url or "#" in url:
        raise ValueError("a route's address may hold no user, password, query or fragment")
    if has_key and parts.scheme == "http" and not is_loopback(provider_of(url)):
        raise ValueError("over http:// the route's key would travel in the clear; use https://")


class PlannedRoute(Model):
    """A model route as the plan declares it.

    The API key's variable is left out, since the choice of key does not affect a result.
    """

    role: Role
    fallback: bool
    url: str
    model: str
    version: str | None = None
    max_output_tokens: int | None = None


class Routing(Model):
    """The part of a cell's identity that describes its model routes, if it has any."""

    routes: dict[RouteName, PlannedRoute]
    max_requests: int | None = None
    attribution: Attribution | None = Field(None, description="The declared attribution, if any.")
    rules: Literal[3] | None = Field(None, description="The cell's. Absent before rules 3.")


class Behaviour(Model):
    """The settings of a model request, such as instructions and tools, without the conversation."""

    instructions: Digest | None = None
    tools: list[Digest] = Field(description="Each tool's contract, in the order sent.")
    effort: str | None = None
    max_output_tokens: int | None = None
    parameters: dict[str, str] = Field(description="Numbers as JSON; all else as a digest.")


class Usage(Model):
    """The token counts of one request. A count that the provider did not give is absent, not 0."""

    input_tokens: Size | None = None
    output_tokens: Size | None = None


class Resumed(Model):
    """The mark of an answer that the provider gave to an earlier execution of the same cell."""

    request: str = Field(description="The id of the request that was sent then.")
    started: str = Field(description="When that execution began. RFC 3339, in UTC.")


class Request(Model):
    """The gateway's record of one model request and how it ended."""

    id: str
    route: str
    role: Role
    provider: str = Field(description="The host that it was addressed to.")
    model: str
    protocol: WireProtocol
    behaviour: Behaviour
    outcome: RequestOutcome
    repeats: str | None = Field(None, description="The id of an earlier try with the same bytes.")
    status: int | None = Field(None, description="The provider's HTTP status.")
    answered_by: list[str] = Field([], description="Each model that the response named.")
    handed_over: str | None = Field(
        None, description="How the response announced a fallback of its own, in samerun's words."
    )
    usage: Usage | None = None
    problem: str | None = Field(None, description="Why it did not complete, in samerun's words.")
    exchange: Digest | None = Field(None, description="The digest of its line in the recording.")
    resumed: Resumed | None = Field(None, description="Set if it was not sent again.")


class Attempt(Model):
    """The gateway's records from one execution of a cell."""

    identity: Digest
    requests: list[Request] = Field(description="In the order of dispatch.")
    unidentified: Size = Field(description="Events that could not be read as a model request.")


class Replayed(Model):
    """The mark of an execution whose answers came from a recording, and not from a model."""

    of: Digest = Field(description="The recording that was made live.")
    unused: list[str] = Field(description="The recorded answers that it never asked for.")


class Traffic(Attempt):
    """The gateway's records from a cell's latest execution, and from earlier interrupted ones."""

    source: SourceState = Field(description="Whether the files on disk changed during the cell.")
    interrupted: list[Attempt] = Field(description="Earlier executions that reached no verdict.")
    recording: Digest | None = Field(None, description="The digest of its `recording.jsonl`.")
    replayed: Replayed | None = None

    @property
    def resumed(self) -> list[Resumed]:
        """The origin of each answer that this execution took over from an earlier one."""
        return [request.resumed for request in self.requests if request.resumed]

    @property
    def live_recording(self) -> str | None:
        """The digest of the live recording that has this execution's answers, if there is one."""
        return self.replayed.of if self.replayed else self.recording

    @property
    def needs_format_3(self) -> bool:
        """Whether it holds anything that a run record of format 2 cannot."""
        for attempt in (self, *self.interrupted):
            for request in attempt.requests:
                if request.protocol in ("gemini-interactions", *TOKEN_COUNTS) or request.resumed:
                    return True
        return False

    @property
    def record_format(self) -> Literal[1, 2, 3]:
        """The lowest format of a run record that can hold it."""
        if self.needs_format_3:
            return 3
        return 2 if self.needs_format_2 else 1

    @property
    def needs_format_2(self) -> bool:
        """Whether it holds anything that a run record of format 1 cannot."""
        requests = (each for attempt in (self, *self.interrupted) for each in attempt.requests)
        return bool(self.recording) or any(
            each.handed_over or each.protocol in EMBEDDINGS for each in requests
        )
