"""Collect what one response says about who answered, from its headers and its body. No I/O.

Some headers that look telling are left unread, because honest responses have them too:

- `x-litellm-model-name`, `x-ms-deployment-name` and the like hold names that an operator chose.
- `x-portkey-last-used-option-index` is the same for a fallback and for load balancing.
- Azure's spillover headers announce another deployment of the same model.
"""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from samerun.models.calls import LONGEST_NAME
from samerun.models.framing import member, objects


class _Notice(NamedTuple):
    """A proxy's header that is above 0, or true, after a fallback."""

    proxy: str
    header: str
    target: str | None  # the header that then names the model


_NOTICES = (
    _Notice("LiteLLM", "x-litellm-attempted-fallbacks", "x-litellm-model-group"),
    _Notice("Cloudflare AI Gateway", "cf-aig-step", "cf-aig-model"),
    _Notice("Helicone", "helicone-fallback-index", None),
    _Notice(
        "Azure's model router", "x-model-router-fallback-occurred", "x-model-router-selected-model"
    ),
)
_OPENAI = ("openai-model", "x-openai-model")
_AZURE = "x-ms-served-model"
# LiteLLM passes on its provider's headers under this prefix.
_RELAYED = "llm_provider-"
_SERVED = [prefix + name for name in (*_OPENAI, _AZURE) for prefix in ("", _RELAYED)]

# The headers that `AnsweringModel` reads, in lower case. A recording must therefore keep them.
TELLING_HEADERS = frozenset(
    [*_SERVED, *(name for notice in _NOTICES for name in (notice.header, notice.target) if name)]
)

_MOST_NAMES = 8
_YES = re.compile(r"0*[1-9][0-9]*|true", re.IGNORECASE)
_NAME = re.compile(rf"[\w./:@+-]{{1,{LONGEST_NAME}}}", re.ASCII)
_FULL_DATE = re.compile(r"\d{4}-?\d\d-?\d\d$")
# A name's parts, as in `openai/model-a-2026-06-01`, `model-a-latest` or `ft:model-a-001:team::id`.
_PARTS = re.compile(
    r"(?:.*/|ft:)?(?P<stem>.*?)(?:-latest|-0|[-@](?P<revision>\d{3,}(?:-\d\d)*|v\d+))?(?::.*)?",
    re.DOTALL,
)


class AnsweringModel:
    """The evidence in one response about which models wrote it.

    A model is *named* by the protocol's own field, such as `model`. It is *stated* anywhere else,
    such as in a header. The two are weighed together, since either may be only an alias.
    """

    def __init__(self, headers: Mapping[str, str], asked: str | None) -> None:
        self.models: list[str] = []
        self.handed_over: str | None = None
        self._named: list[str] = []
        self._stated: dict[str, str] = {}  # the place where each was found
        # Azure and LiteLLM may fill `model` with the deployment or alias that was asked for.
        self._echo: str | None = None
        for notice in _NOTICES:
            if _YES.fullmatch(headers.get(notice.header, "").strip()):
                self._fall_back(notice.proxy, headers.get(notice.target or ""), notice.header)
        for header in _SERVED:
            is_stated = self._state(headers.get(header, "").strip(), f"the header {header}")
            if is_stated and header not in _OPENAI:
                self._echo = asked

    def name(self, model: object) -> None:
        """Note the value of the protocol's own field for the model."""
        if isinstance(model, str) and model:
            name = model[:LONGEST_NAME].encode(errors="replace").decode()
            if name not in self._named and len(self._named) < _MOST_NAMES:
                self._named.append(name)
                self._weigh()

    def complete(self) -> None:
        """Note that the answer is complete. If it named no model, the stated ones now count."""
        if not self._named:
            self.name(next(iter(self._stated), None))

    def read_anthropic(self, message: dict[str, Any]) -> None:
        """Read the `fallback` blocks and usage iterations of a message or an event."""
        for block in objects(message.get("content")) + objects([message.get("content_block")]):
            if block.get("type") == "fallback":
                self._fall_back("the provider", member(block, "to", "model"), "a fallback block")
                self.name(member(block, "to", "model"))
        # An advisor or a compaction may use another model, but does not write the answer.
        for iteration in objects(member(message, "usage", "iterations")):
            if iteration.get("type") == "fallback_message":
                self._fall_back("the provider", iteration.get("model"), "usage.iterations")
                self.name(iteration.get("model"))
            elif iteration.get("type") == "message":
                self._state(iteration.get("model"), "usage.iterations")

    def read_openai(self, event: dict[str, Any]) -> None:
        """Read the headers that OpenAI puts into a Responses event, where a reroute shows."""
        for headers in objects([member(event, "response", "headers"), event.get("headers")]):
            for header, value in headers.items():
                if header.lower() in _OPENAI:
                    model = value[0] if isinstance(value, list) and value else value
                    self._state(model, f"an event's {header.lower()}")

    def read_routers(self, part: dict[str, Any]) -> None:
        """Read the lists of attempts that OpenRouter and Vercel add to a body.

        Several attempts at one model are only retries, perhaps at another of its hosts.
        """
        for holder in objects([part, part.get("response")]):
            if attempts := member(holder, "openrouter_metadata", "attempts"):
                self._attempted("OpenRouter", attempts, "model", "openrouter_metadata")
        choices = objects(part.get("choices"))
        inner = [choice.get(name) for choice in choices for name in ("message", "delta")]
        for holder in objects([part, part.get("response"), *inner]):
            metadata = holder.get("provider_metadata") or holder.get("providerMetadata")
            if attempts := metadata and member(metadata, "gateway", "routing", "modelAttempts"):
                self._attempted("Vercel AI Gateway", attempts, "canonicalSlug", "modelAttempts")

    def _attempted(self, router: str, attempts: object, field: str, place: str) -> None:
        tried = [name for attempt in objects(attempts) if (name := _as_name(attempt.get(field)))]
        if tried and not _agree(tried[0], tried[-1]):
            self._fall_back(router, tried[-1], place)

    def _fall_back(self, who: str, target: object, place: str) -> None:
        to = f" to {name!r}" if (name := _as_name(target)) else ""
        self.handed_over = self.handed_over or f"{who} fell back{to} ({place})"

    def _state(self, model: object, place: str) -> bool:
        """Note a stated model, and return whether it is a model's name at all."""
        name = _as_name(model)
        if name and name not in self._stated and len(self._stated) < _MOST_NAMES:
            self._stated[name] = place
            self._weigh()
        return name is not None

    def _weigh(self) -> None:
        """Work out `models`, with each model once, under the most exact of its names."""
        # Until the body names a model, a stated alias would pass for a wrong version.
        if not self._named:
            return
        models = [
            name
            for name in self._named
            if name != self._echo
            or _FULL_DATE.search(name)
            or any(_agree(name, stated) for stated in self._stated)
        ]
        for stated, place in self._stated.items():
            same = next((at for at, name in enumerate(models) if _agree(name, stated)), None)
            if same is None:
                if models and not self.handed_over:
                    self.handed_over = f"{stated!r} answered, according to {place}"
                models.append(stated)
            elif _split(stated)[1] and not _split(models[same])[1]:
                models[same] = stated
        self.models = list(dict.fromkeys(models))[:_MOST_NAMES]


def _as_name(value: object) -> str | None:
    """Return `value` if it has the form of a model's name, so that no free text is recorded."""
    return value if isinstance(value, str) and _NAME.fullmatch(value) else None


def _split(name: str) -> tuple[str, str | None]:
    """Split a name into the model, without any provider's prefix, and its date or revision."""
    parts = _PARTS.fullmatch(name.lower())
    assert parts  # every part is optional
    return parts["stem"], parts["revision"] and parts["revision"].replace("-", "")


def _agree(one: str, other: str) -> bool:
    """Whether two names can mean one version, as `model-a` and `model-a-001` can."""
    # OpenAI answers `text-embedding-ada-002` as `text-embedding-ada-002-v2`.
    if re.fullmatch(re.escape(min(one, other)) + r"-v\d+", max(one, other)):
        return True
    (stem, revision), (other_stem, other_revision) = _split(one), _split(other)
    return stem == other_stem and (revision == other_revision or None in (revision, other_revision))
