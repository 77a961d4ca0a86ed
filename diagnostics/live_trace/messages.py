"""A step as the JSON that the Gemini API would send for it."""

import base64
from typing import Any

from live_trace.cases import Step, Usage

Json = dict[str, Any]


def live_message(step: Step) -> Json:
    """A BidiGenerateContentServerMessage."""
    parts = _parts(step)
    content = _present(
        modelTurn={"role": "model", "parts": parts} if parts else None,
        outputTranscription=None if step.transcript is None else {"text": step.transcript},
        inputTranscription=None if step.heard is None else {"text": step.heard},
        generationComplete=step.generated or None,
        turnComplete=step.done or None,
        interrupted=step.interrupted or None,
    )
    return _present(
        serverContent=content or None,
        toolCall=step.tool_call and {"functionCalls": [_function_call(step.tool_call)]},
        toolCallCancellation=step.tool_cancel and {"ids": [call_id(step.tool_cancel)]},
        usageMetadata=step.usage and _usage(step.usage, "responseTokenCount"),
    )


def sse_message(step: Step, model: str) -> Json:
    """One GenerateContentResponse of a stream."""
    parts = _parts(step)
    if step.tool_call:
        parts.append({"functionCall": _function_call(step.tool_call)})
    candidate = _present(
        content={"role": "model", "parts": parts} if parts else None,
        finishReason="STOP" if step.done else None,
    )
    return _present(
        candidates=[candidate] if candidate else None,
        usageMetadata=step.usage and _usage(step.usage, "candidatesTokenCount"),
        modelVersion=model,
    )


def call_id(tool: str) -> str:
    return f"call-{tool}"


def _function_call(tool: str) -> Json:
    return {"id": call_id(tool), "name": tool, "args": {}}


def _parts(step: Step) -> list[Json]:
    parts: list[Json] = []
    if step.thought is not None:
        parts.append({"text": step.thought, "thought": True})
    if step.text is not None:
        parts.append({"text": step.text})
    if (audio := step.audio_bytes) is not None:
        data = base64.b64encode(audio).decode()
        parts.append({"inlineData": {"mimeType": "audio/pcm;rate=24000", "data": data}})
    return parts


def _usage(usage: Usage, output_key: str) -> Json:
    return _present(
        promptTokenCount=usage.input, totalTokenCount=usage.tokens, **{output_key: usage.output}
    )


def _present(**members: object) -> Json:
    return {key: value for key, value in members.items() if value is not None}
