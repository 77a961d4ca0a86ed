"""What the server answers. No scenario has an expectation: the server's log is the truth."""

from dataclasses import dataclass

from live_trace.cases import DEFAULT_MODEL, Step, Usage

TOOL = "get_weather"
SUB_AGENT = "expert"
TRANSFER = "transfer_to_agent"

Generation = list[Step]


@dataclass(frozen=True)
class Scenario:
    questions: list[str]
    connections: list[list[Generation]]
    """For each connection as it opens, the answers to its requests in order."""
    model: str = DEFAULT_MODEL

    @property
    def last_words(self) -> str:
        return "".join(step.text or step.transcript or "" for step in self.connections[-1][-1])


def _usage(tokens_in: int, tokens_out: int) -> Step:
    return Step(usage=Usage.model_validate({"in": tokens_in, "out": tokens_out}))


def _say(*chunks: str) -> Generation:
    return [Step(text=chunk) for chunk in chunks]


_DONE = Step(done=True)
_HELLO = _say("Hel", "lo", " world")
_SPEECH = [Step(audio="ab"), Step(transcript="Hello"), Step(audio="cd"), Step(transcript=" world")]
_SUNNY = [*_say("It is", " sunny."), _DONE]

SCENARIOS = {
    "text": Scenario(["Hi"], [[[*_HELLO, _DONE]]]),
    "speech": Scenario(["Hi"], [[[*_SPEECH, _DONE]]]),
    "usage": Scenario(["Hi"], [[[*_say("Hello world"), _usage(10, 5), _DONE]]]),
    "tool": Scenario(["Weather?"], [[[Step(tool_call=TOOL), _DONE], _SUNNY]]),
    "gemini-3-tool": Scenario(
        ["Weather?"], [[[Step(tool_call=TOOL)], _SUNNY]], model="gemini-3.1-flash-live-preview"
    ),
    "sub-agent": Scenario(["Hi"], [[[Step(tool_call=TRANSFER), _DONE]], [[*_HELLO, _DONE]]]),
    "two-turns": Scenario(
        ["Hi", "Bye"],
        [[[*_HELLO, _usage(10, 5), _DONE], [*_say("Good", "bye"), _usage(20, 7), _DONE]]],
    ),
    "late-usage": Scenario(
        ["Hi", "Bye"], [[[*_say("Hello world"), _DONE, _usage(10, 5)], [*_say("Goodbye"), _DONE]]]
    ),
}
