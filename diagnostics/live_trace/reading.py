"""What the installed ADK makes of one case, and the trace that leads from its steps to that."""

from dataclasses import dataclass
from typing import Self

from google.adk.evaluation.eval_case import Invocation
from pydantic import BaseModel

from live_trace import counting
from live_trace.cases import Case
from live_trace.counting import Metric
from live_trace.normalise import normalised_json
from live_trace.replay import Played, replay


@dataclass(frozen=True)
class Reading:
    case: Case
    played: list[Played]
    invocations: list[Invocation]
    requests: Metric
    tokens: Metric

    @classmethod
    def of(cls, case: Case) -> Self:
        played = replay(case)
        invocations = counting.convert([event for each in played for event in each.events])
        requests, tokens = counting.requests(invocations), counting.tokens(invocations)
        return cls(case, played, invocations, requests, tokens)

    def trace(self) -> str:
        steps = [
            {
                "step": _dump(each.step),
                "message_received": each.message,
                "events": [_dump(event) for event in each.events],
            }
            for each in self.played
        ]
        return normalised_json(
            {
                "case": self.case.model_dump(mode="json", exclude={"steps"}, exclude_none=True),
                "steps": steps,
                "conversion": [_dump(invocation) for invocation in self.invocations],
                "requests": _labelled(self.requests),
                "tokens": _labelled(self.tokens),
            }
        )


def _dump(model: BaseModel) -> object:
    return model.model_dump(mode="json", by_alias=True, exclude_defaults=True)


def _labelled(metric: Metric) -> object:
    return {
        "per_invocation": metric.per_invocation,
        "adk_mean": metric.adk_mean,
        "total_count": metric.total_count,
    }
