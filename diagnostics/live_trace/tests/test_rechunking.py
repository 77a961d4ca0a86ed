"""The claim itself, for generated conversations: sent whole or in chunks, they read the same."""

import json

import pytest

from live_trace import rechunking
from live_trace.conversations import Kind

# Searched apart, so that a counter-example of one kind cannot hide one of another.
KINDS = {
    "plain": Kind(),
    "marker-on-chunk": Kind(marker_on_chunk=True),
    "no-session-ids": Kind(session_ids=False),
    "empty-chunks": Kind(empty_chunks=True),
}


@pytest.fixture(scope="module")
def found(out):
    """Each kind's smallest counter-example or None, also written as lines and as cases."""
    found = {name: rechunking.search(name, kind) for name, kind in KINDS.items()}
    nothing = f"no counter-example in {rechunking.EXAMPLES} conversations"
    lines = [f"{kind}: {example or nothing}\n" for kind, example in found.items()]
    (out / "counter-examples.txt").write_text("".join(lines))
    cases = [
        case.model_dump(by_alias=True, exclude_defaults=True)
        for example in filter(None, found.values())
        for case in (example.whole, example.chunked)
    ]
    (out / "counter-examples.json").write_text(json.dumps({"cases": cases}, indent=1) + "\n")
    return found


@pytest.mark.parametrize("kind", KINDS)
def test_rechunking_keeps_count_text_and_bytes(found, kind):
    if found[kind]:
        pytest.fail(f"smallest counter-example: {found[kind]}")
