"""The control: the obvious fix, which the cases must be able to tell from a real one."""

from google.adk.evaluation.eval_case import Invocation

from live_trace import counting
from live_trace.cases import Case
from live_trace.replay import events_of
from live_trace.storage import through_json


def naive_invocations(case: Case) -> list[Invocation]:
    """Drops partial events, gives merged text a model version, and leaves ADK counting events."""
    whole = [event for event in events_of(case) if not event.partial]
    for event in whole:
        if event.content and event.content.role == "model":
            event.model_version = case.model
    # A release that counts generations forgets that count in JSON, and counts events again.
    return through_json(counting.convert(whole))
