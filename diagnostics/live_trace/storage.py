"""Sends events and results through ADK's own ways of storing them."""

import asyncio
from pathlib import Path

from google.adk.evaluation.eval_case import Invocation
from google.adk.events import Event
from google.adk.sessions.sqlite_session_service import SqliteSessionService


def through_json(invocations: list[Invocation]) -> list[Invocation]:
    return [Invocation.model_validate_json(each.model_dump_json()) for each in invocations]


def through_sqlite(events: list[Event], database: Path) -> list[Event]:
    """Appends the events to a session, and reads it back through a second service."""
    return asyncio.run(_store_and_load(events, str(database)))


async def _store_and_load(events: list[Event], database: str) -> list[Event]:
    owner = {"app_name": "live_trace", "user_id": "user"}
    writer = SqliteSessionService(database)
    session = await writer.create_session(**owner)
    for event in events:
        await writer.append_event(session, event)
    stored = await SqliteSessionService(database).get_session(**owner, session_id=session.id)
    return list(stored.events)
