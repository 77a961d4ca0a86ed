"""ADK's conversion and evaluators. Nothing here counts a request or a token itself."""

from dataclasses import dataclass

from google.adk.evaluation._efficiency_evaluators import (
    _InferenceCallCountV1Evaluator,
    _TokenUsageV1Evaluator,
)
from google.adk.evaluation.eval_case import Invocation
from google.adk.evaluation.evaluation_generator import EvaluationGenerator
from google.adk.evaluation.evaluator import EvaluationResult
from google.adk.events import Event


@dataclass(frozen=True)
class Metric:
    per_invocation: list[int | None]
    adk_mean: float | None
    """ADK's overall score: the mean of the invocations that have a value."""

    @property
    def total_count(self) -> int | None:
        """Our sum of the same values. None, not 0, when no invocation has one."""
        known = [value for value in self.per_invocation if value is not None]
        return sum(known) if known else None


def convert(events: list[Event]) -> list[Invocation]:
    """The two calls with which ADK's live evaluation ends."""
    normalised = EvaluationGenerator._normalize_live_transcriptions(events)
    return list(EvaluationGenerator.convert_events_to_eval_invocations(normalised))


def requests(invocations: list[Invocation]) -> Metric:
    return _metric(_InferenceCallCountV1Evaluator().evaluate_invocations(invocations))


def tokens(invocations: list[Invocation]) -> Metric:
    return _metric(_TokenUsageV1Evaluator().evaluate_invocations(invocations))


def final_text(invocation: Invocation) -> str | None:
    """The text that an evaluation would grade."""
    parts = invocation.final_response.parts if invocation.final_response else []
    return "".join(part.text for part in parts if part.text and not part.thought) or None


def kept_audio(invocation: Invocation) -> bytes:
    """The invocation's bytes in order. ADK takes the final response out of its event."""
    contents = [event.content for event in invocation.intermediate_data.invocation_events]
    contents.append(invocation.final_response)
    parts = [part for content in contents if content for part in content.parts]
    return b"".join(part.inline_data.data for part in parts if part.inline_data)


def _metric(result: EvaluationResult) -> Metric:
    scores = [each.score for each in result.per_invocation_results]
    return Metric([None if s is None else int(s) for s in scores], result.overall_score)
