"""The generator and the normaliser, on which the diagnostic's outputs depend."""

import json
from random import Random

import pytest

from live_trace.conversations import Kind, generate
from live_trace.normalise import normalised_json

KINDS = [Kind(), Kind(session_ids=False), Kind(empty_chunks=True), Kind(marker_on_chunk=True)]


def sample(kind):
    random = Random(1)
    return [generate(random, kind) for _ in range(50)]


def story(case):
    """A case with its chunks joined again, and its messages taken apart."""
    told = []
    for step in case.steps:
        for key, value in step.model_dump(exclude_defaults=True).items():
            if (
                told
                and told[-1][0] == key
                and key in ("text", "thought", "audio_hex", "transcript")
            ):
                value = told.pop()[1] + value
            told.append((key, value))
    return told


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_whole_and_chunked_tell_the_same_story_in_other_messages(kind):
    pairs = [(c.case("a", chunked=False), c.case("b", chunked=True)) for c in sample(kind)]
    assert all(story(whole) == story(chunked) for whole, chunked in pairs)
    assert sum(whole.steps != chunked.steps for whole, chunked in pairs) > 40


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_shrinking_ends_at_the_plainest_conversation(kind):
    for conversation in sample(kind):
        while simpler := next(conversation.simpler(), None):
            conversation = simpler
        steps = story(conversation.case("a", chunked=False))
        assert steps == [("user", "Hi"), ("text", "a"), ("done", True)]


def test_normalising_keeps_equal_ids_equal_and_others_apart():
    one, two = "5f0c1c2e-0000-4000-8000-00000000000a", "0a0c1c2e-0000-4000-8000-00000000000b"
    events = [{"id": one, "timestamp": 1.5}, {"id": two, "after": f"e-{one}", "tokens": 0}]
    assert json.loads(normalised_json(events)) == [
        {"id": "id-1", "timestamp": 0},
        {"id": "id-2", "after": "e-id-1", "tokens": 0},
    ]
