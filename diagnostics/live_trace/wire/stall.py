"""Lets ADK's own time-out fire without waiting for it, and only when waiting cannot help.

A short real time-out would make the verdict depend on the machine's load. So the time-out is long,
and the clock skips past it once ADK has read the server's last marker and still does not go on.
"""

import asyncio

from google.adk.evaluation.eval_case import Invocation
from google.adk.evaluation.simulation.static_user_simulator import StaticUserSimulator
from google.adk.events import Event
from google.adk.sessions import InMemorySessionService, Session

TIMEOUT_SECONDS = 120
# From the last marker to the user's next turn ADK does no I/O, and takes a few turns of the loop.
_GRACE_TURNS = 200


class SkippingLoop(asyncio.SelectorEventLoop):
    skipped = 0.0

    def time(self) -> float:
        return super().time() + self.skipped


class StallWatch:
    """Holds ADK's own user simulator and session service, and listens in on both."""

    def __init__(self, loop: SkippingLoop, conversation: list[Invocation], last_words: str) -> None:
        self.stalled = False
        self.user = StaticUserSimulator(static_conversation=conversation)
        self.sessions = InMemorySessionService()
        self._loop = loop
        self._last_words = last_words
        self._heard_last_words = False
        self._went_on = False
        self._next_message = self.user.get_next_user_message
        self._append = self.sessions.append_event
        self.user.get_next_user_message = self._on_next_message
        self.sessions.append_event = self._on_append

    async def _on_next_message(self, events: list[Event]) -> object:
        self._went_on = self._heard_last_words
        return await self._next_message(events)

    async def _on_append(self, session: Session, event: Event) -> object:
        if _words(event) == self._last_words:
            self._heard_last_words = True
        elif event.turn_complete and self._heard_last_words:
            self._skip_unless_going_on(_GRACE_TURNS)
        return await self._append(session=session, event=event)

    def _skip_unless_going_on(self, turns_left: int) -> None:
        if self._went_on:
            return
        if turns_left:
            self._loop.call_soon(self._skip_unless_going_on, turns_left - 1)
        else:
            self.stalled = True
            self._loop.skipped += TIMEOUT_SECONDS


def _words(event: Event) -> str:
    if event.output_transcription:
        return str(event.output_transcription.text)
    return "".join(part.text or "" for part in event.content.parts) if event.content else ""
