"""Parse a cell's model request into its protocol, model and behaviour. No I/O.

A request's behaviour is the settings that control the model: system instructions, tools and
generation parameters. The conversation itself is not part of it.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from samerun.core.formats.digests import digest_of
from samerun.core.formats.document import Malformed
from samerun.core.formats.routes import EMBEDDINGS, Behaviour, WireProtocol
from samerun.models.framing import member, objects

Json = dict[str, Any]

API_VERSION = r"/v[0-9]+(?:alpha|beta)?[0-9]*"
AZURE_DEPLOYMENT = r"/deployments/(?P<deployment>[A-Za-z0-9][\w.-]*)"
VERTEX_PROJECT = r"/projects/[\w.:-]+/locations/[\w-]+"
# These headers select a provider's features, so they count as part of a request's behaviour.
FEATURE_HEADERS = ("anthropic-beta", "anthropic-version", "openai-beta")
LONGEST_NAME = 200

_OPENAI = f"(/openai)?({API_VERSION}|{AZURE_DEPLOYMENT})?"
_GOOGLE = f"({API_VERSION})?({VERTEX_PROJECT})?"
_MODEL = r"/models/(?P<model>[A-Za-z0-9][\w.@-]*)"
_GEMINI = rf"{_GOOGLE}(/publishers/(?P<publisher>[a-z][\w-]*))?{_MODEL}"
_CLAUDE_ON_VERTEX = f"{_GOOGLE}/publishers/anthropic"
# The first that fits a path gives its protocol.
_PATHS: list[tuple[WireProtocol, str]] = [
    ("openai-chat", f"{_OPENAI}/chat/completions"),
    ("openai-responses", f"{_OPENAI}/responses"),
    ("openai-embeddings", f"{_OPENAI}/embeddings"),
    ("openai-count", f"{_OPENAI}/responses/input_tokens"),
    ("anthropic-count", f"({API_VERSION})?/messages/count_tokens"),
    ("anthropic-count", f"{_CLAUDE_ON_VERTEX}/models/count-tokens:rawPredict"),
    ("anthropic-messages", f"({API_VERSION})?/messages"),
    ("anthropic-messages", f"{_CLAUDE_ON_VERTEX}{_MODEL}:(rawPredict|streamRawPredict)"),
    ("gemini-generate", f"{_GEMINI}:(?P<method>generateContent|streamGenerateContent)"),
    ("gemini-embed", f"{_GEMINI}:(?P<method>embedContent|batchEmbedContents|predict)"),
    ("gemini-count", f"{_GEMINI}:(countTokens|computeTokens)"),
    ("gemini-interactions", f"{_GOOGLE}/interactions"),
]
# All that rules 1 and 2 take. Their cells ran with the other calls refused, and must rerun so.
_FIRST_PATHS = (
    f"({API_VERSION})?(/chat/completions|/responses|/messages|/embeddings|(/publishers/google)?"
    f"{_MODEL}:(generateContent|streamGenerateContent|embedContent|batchEmbedContents))"
)
# Fields that hold the conversation, its compaction settings, or labels of one attempt or run. Every
# other field counts as a generation parameter, so one that a provider adds later is compared too.
_NOT_BEHAVIOUR = {
    *("messages", "input", "contents", "prediction"),
    *("previous_response_id", "conversation", "container", "cachedContent", "context_management"),
    *("user", "metadata", "labels", "safety_identifier", "prompt_cache_key", "store"),
    *("cache_control", "stream_options", "model"),
}
# Fields of an embeddings request that hold the text to embed.
_EMBEDDED = ("input", "messages", "content", "title")
_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens")
_EFFORTS = (
    ("reasoning_effort",),
    ("reasoning", "effort"),
    ("output_config", "effort"),
    ("thinking", "budget_tokens"),
    ("thinkingConfig", "thinkingLevel"),
    ("thinkingConfig", "thinkingBudget"),
    ("thinkingLevel",),
)
_MOST_FIELDS = 4096
_WORD = re.compile(r"[\w.-]{1,40}", re.ASCII)


@dataclass(frozen=True)
class Call:
    """A parsed model request, without its conversation."""

    protocol: WireProtocol
    model: str
    behaviour: Behaviour


def read_call(path: str, headers: Mapping[str, str], body: bytes, url: str = "") -> Call:
    """Parse a request, or raise Malformed if it is not valid in one of the known protocols.

    `path` is the part of the URL after the route's name, such as /v1/chat/completions. `url` is
    the route's address in the plan.
    """
    for protocol, pattern in _PATHS:
        if found := re.fullmatch(pattern, path, re.ASCII):
            try:
                return _read(protocol, found.groupdict(), headers, body, url)
            except RecursionError:
                raise Malformed("its body is nested too deeply") from None
    raise Malformed(
        "it is not chat completions, responses, messages, generateContent, interactions, "
        "embeddings or a count of tokens"
    )


def require_first_path(path: str) -> None:
    """Raise Malformed for a path that the gateway does not take under rules 1 and 2."""
    if not re.fullmatch(_FIRST_PATHS, path, re.ASCII):
        raise Malformed(
            "it is not chat completions, responses, messages, generateContent or embeddings"
        )


def _read(
    protocol: WireProtocol, path: Json, headers: Mapping[str, str], body: bytes, url: str
) -> Call:
    fields = _parse(body)
    if any(name != "model" and name.casefold() == "model" for name in fields):
        raise Malformed("its body misspells the field model")  # some servers would obey it
    model = _model(path, fields.get("model"), url)
    if protocol == "gemini-generate":
        fields = _flat_gemini(fields)
        fields["stream"] = path["method"] == "streamGenerateContent"
    elif protocol == "gemini-embed":
        fields = _embedding_settings(fields, path)
    elif protocol == "gemini-count":
        fields = _counted_request(fields, path)
    elif protocol == "gemini-interactions":
        fields = _interaction_settings(fields)
        model = model.removeprefix("models/") if isinstance(model, str) else None
    if protocol in EMBEDDINGS:
        fields = _without(fields, *_EMBEDDED)
    if not isinstance(model, str) or not 0 < len(model) <= LONGEST_NAME or not model.isprintable():
        raise Malformed("it names no model")

    instructions = list(_take_instructions(fields))
    tools = list(_take_tools(fields))
    if isinstance(stored := fields.get("prompt"), dict):
        fields["prompt"] = _without(stored, "variables")
    fields |= {name: headers[name] for name in FEATURE_HEADERS if name in headers}
    if len(fields) + len(tools) > _MOST_FIELDS:
        raise Malformed(f"it has more than {_MOST_FIELDS:,} tools and parameters")
    behaviour = Behaviour(
        instructions=_digest(instructions) if instructions else None,
        tools=[_digest(tool) for tool in tools],
        effort=_effort(fields),
        max_output_tokens=_take_limit(fields),
        parameters={
            _word(name): _parameter(value)
            for name, value in fields.items()
            if name not in _NOT_BEHAVIOUR and value is not None
        },
    )
    return Call(protocol, model, behaviour)


def _model(path: Json, in_body: object, url: str) -> object:
    """Return the model that a request asks for, in its path or else in its body.

    Where both name one they must agree, since servers differ in which they obey.
    """
    if deployment := path.get("deployment"):
        if url.rstrip("/").endswith(f"/deployments/{deployment}"):
            return in_body or deployment
        if in_body not in (None, deployment):
            raise Malformed(
                "its deployment and its model differ, and the route's url does not end in "
                f"/openai/deployments/{deployment}"
            )
        return deployment
    if not (model := path.get("model")):
        return in_body
    publisher = path.get("publisher") or "google"
    if in_body not in (None, model, f"models/{model}", f"publishers/{publisher}/models/{model}"):
        raise Malformed("its path and its body name two models")
    return model if publisher == "google" else f"{publisher}/{model}"


def _parse(body: bytes) -> Json:
    try:
        fields = json.loads(body.decode(), object_pairs_hook=_once_each)
    except ValueError:
        raise Malformed("its body is not JSON with each key once") from None
    if not isinstance(fields, dict):
        raise Malformed("its body is not a JSON object")
    # Some servers ignore the case of keys. Given "model" and "Model", they might use the other one.
    _once_each([(name.casefold(), None) for name in fields])
    return fields


def _once_each(pairs: list[tuple[str, Any]]) -> Json:
    members = dict(pairs)
    if len(members) != len(pairs):
        raise Malformed("its body gives one field twice")
    return members


def _flat_gemini(fields: Json) -> Json:
    """Convert Gemini's fields to camelCase, and lift those of `generationConfig` to the top.

    Gemini accepts each field in camelCase or snake_case.
    """
    fields = _camel(fields)
    if not isinstance(config := fields.pop("generationConfig", None) or {}, dict):
        raise Malformed("its generationConfig is not a JSON object")
    fields = _once_each([*fields.items(), *_camel(config).items()])
    if isinstance(thinking := fields.get("thinkingConfig"), dict):
        fields["thinkingConfig"] = _camel(thinking)
    return fields


def _interaction_settings(fields: Json) -> Json:
    """Return the settings of a Gemini interaction, without what ties it to earlier ones."""
    fields = _flat_gemini(fields)
    for name, value in fields.items():
        if name.casefold() == "agent" and value is not None:
            raise Malformed("it asks for an agent, which chooses its own models")
    return _without(fields, "previousInteractionId", "continuationToken", "cacheControl")


def _counted_request(fields: Json, path: Json) -> Json:
    """Return the request whose tokens Gemini is to count. It may come wrapped, with a model."""
    fields = _camel(fields)
    if not isinstance(wrapped := fields.pop("generateContentRequest", None) or {}, dict):
        raise Malformed("its generateContentRequest is not a JSON object")
    _require_one_model(wrapped.items(), path)
    return _flat_gemini(fields | _camel(wrapped))


def _require_one_model(fields: Iterable[tuple[str, Any]], path: Json) -> None:
    """Raise Malformed if these fields of an inner request name another model than the path."""
    for name, value in fields:
        if name.casefold() == "model":
            _model(path, value, url="")


def _embedding_settings(fields: Json, path: Json) -> Json:
    """Merge the settings of a Gemini embeddings request, whatever the size and order of its batch.

    Each request in a batch names a model of its own, which must be the path's.
    """
    if path["method"] == "embedContent":
        requests = [_flat_embedding(fields, path)]
    else:
        name = "instances" if path["method"] == "predict" else "requests"
        batch = fields.get(name)
        if not batch or objects(batch) != batch:
            raise Malformed("its batch is not a list of requests")
        if name == "instances" and not all("content" in instance for instance in batch):
            raise Malformed("it asks for another prediction than the embeddings of texts")
        shared = _flat_embedding(_without(fields, name), path)
        requests = [shared | _flat_embedding(request, path) for request in batch]
    distinct = {_digest(request): request for request in requests}
    return requests[0] if len(distinct) == 1 else {"requests": sorted(distinct)}


def _flat_embedding(request: Json, path: Json) -> Json:
    """Return the settings of one Gemini embedding, with those of its config lifted to the top."""
    request = _camel(request)
    if not isinstance(config := request.pop("embedContentConfig", None) or {}, dict):
        raise Malformed("its embedContentConfig is not a JSON object")
    fields = [*request.items(), *_camel(config).items()]
    _require_one_model(fields, path)
    for name, _ in fields:
        if name.casefold() == "requests":
            raise Malformed("it has a batch where one request belongs")
    dropped = (*_EMBEDDED, "model")
    kept = [(name, value) for name, value in fields if name not in dropped and value is not None]
    return _once_each(kept)


def _camel(fields: Json) -> Json:
    names = [re.sub("_(.)", lambda found: found[1].upper(), name) for name in fields]
    return _once_each(list(zip(names, fields.values(), strict=True)))


def _take_instructions(fields: Json) -> Iterator[object]:
    for name in ("system", "instructions", "systemInstruction"):
        yield from _blocks(fields.pop(name, None))
    for name in ("messages", "input"):
        for message in _listed(fields.get(name)):
            if isinstance(message, dict) and message.get("role") in ("system", "developer"):
                yield from _blocks(message.get("content"))


def _blocks(content: object) -> Iterator[object]:
    """Yield the parts of `content`. Text is unwrapped, to hash the same bare or in a block."""
    for block in _listed(content):
        match block:
            case {"parts": parts}:
                yield from _blocks(parts)
            case {"text": str(text)}:
                yield text
            case _:
                yield block


def _take_tools(fields: Json) -> Iterator[object]:
    for tool in (*_listed(fields.pop("tools", None)), *_listed(fields.pop("functions", None))):
        if not isinstance(tool, dict):
            yield tool
            continue
        yield from _listed(tool.get("functionDeclarations"))
        if rest := _without(tool, "functionDeclarations", "cache_control"):
            yield rest


def _take_limit(fields: Json) -> int | None:
    """Remove the output limit from `fields`, and return it.

    If several limit fields disagree, return None and leave them among the other parameters.
    """
    given = [fields[name] for name in _LIMITS if fields.get(name) is not None]
    if not given or any(type(limit) is not int or limit != given[0] for limit in given):
        return None
    for name in _LIMITS:
        fields.pop(name, None)
    return int(given[0])


def _effort(fields: Json) -> str | None:
    for path in _EFFORTS:
        if (value := member(fields, *path)) is not None:
            return _word(str(value))
    return None


def _parameter(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return _word(json.dumps(value)) if isinstance(value, int | float) else _digest(value)


def _word(text: str) -> str:
    """Return `text` if it is one short word, or else its digest, so no free text is recorded."""
    return text if _WORD.fullmatch(text) else _digest(text)


def _digest(value: object) -> str:
    return digest_of(json.dumps(value, sort_keys=True, separators=(",", ":")).encode())


def _listed(value: object) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _without(fields: Json, *names: str) -> Json:
    return {name: value for name, value in fields.items() if name not in names}
