"""A seeded search for the smallest conversation in which chunking changes what ADK reports."""

import json
from dataclasses import dataclass
from random import Random

from live_trace import counting
from live_trace.cases import Case
from live_trace.conversations import Conversation, Kind, generate
from live_trace.replay import events_of

SEED = 7351
EXAMPLES = 200


@dataclass(frozen=True)
class CounterExample:
    whole: Case
    chunked: Case

    def __str__(self) -> str:
        whole, chunked = _observe(self.whole), _observe(self.chunked)
        changes = [
            f"{name} {json.dumps(whole[name])} -> {json.dumps(chunked[name])}"
            for name in whole
            if whole[name] != chunked[name]
        ]
        return (
            f"{', '.join(changes)} on {self.whole.model}, "
            f"when {_steps(self.whole)} is sent as {_steps(self.chunked)}"
        )


def search(name: str, kind: Kind) -> CounterExample | None:
    """The first counter-example, shrunk until no simpler conversation is one."""
    random = Random(SEED)
    smallest = next(filter(_differs, (generate(random, kind) for _ in range(EXAMPLES))), None)
    if smallest is None:
        return None
    while simpler := next(filter(_differs, smallest.simpler()), None):
        smallest = simpler
    whole = smallest.case(f"{name}-whole", chunked=False)
    return CounterExample(whole, smallest.case(f"{name}-chunked", chunked=True))


def _differs(conversation: Conversation) -> bool:
    whole, chunked = (conversation.case("trial", chunked=way) for way in (False, True))
    return _observe(whole) != _observe(chunked)


def _observe(case: Case) -> dict[str, object]:
    invocations = counting.convert(events_of(case))
    return {
        "requests": counting.requests(invocations).per_invocation,
        "text": [counting.final_text(each) for each in invocations],
        "bytes": [counting.kept_audio(each).hex() for each in invocations],
    }


def _steps(case: Case) -> str:
    return json.dumps(
        [step.model_dump(by_alias=True, exclude_defaults=True) for step in case.steps]
    )
