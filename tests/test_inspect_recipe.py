"""The cookbook's recipe for Inspect AI, taken from the page itself. Inspect runs only in cells."""

import json
import re
import shlex
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from support.provider import Provider, fail, parts
from support.simulator import read_zip

PAGE = (Path(__file__).parents[1] / "docs/how-to/cookbook.md").read_text()
SECTION = re.search(r"^## Evaluate a model with Inspect AI.*?^## ", PAGE, re.M | re.S)[0]
PLAN, TASK, SCRIPT, *COMMANDS = re.findall(r"^```\w+\n(.*?)^```$", SECTION, re.M | re.S)
RELEASE, REPLAY, LIVE, MEND = "".join(COMMANDS).splitlines()
CAPITALS = re.findall(r'"(\w+)": "(\w+)",', TASK)
URL = "https://models.example.org"
KEY = "sk-host-only-0123456789"
CELL = "cells/capitals/none/3.12-linux-64"


class Model:
    """Its first answers are just the city, the next are sentences, and the rest are wrong."""

    def __init__(self, bare, wordy=0):
        forms = ["{}"] * bare + ["It is {}."] * wordy + ["Atlantis"] * (12 - bare - wordy)
        self._answers = {
            f"Name the capital of {land}.": form.format(city)
            for (land, city), form in zip(CAPITALS, forms, strict=True)
        }
        self._pair = threading.Barrier(2)
        self.overlapped = False

    def __call__(self, handler):
        if not self.overlapped:
            with suppress(threading.BrokenBarrierError):
                self._pair.wait(30)
                self.overlapped = True
        whole, _ = parts(handler.received, "model-a-2026-06-01")
        question = handler.received.body["messages"][-1]["content"]
        whole["choices"][0]["message"]["content"] = self._answers[question]
        whole["usage"]["total_tokens"] = sum(whole["usage"].values())
        handler.reply(200, whole)


@pytest.mark.container
@pytest.mark.long
def test_inspect_is_released_replayed_rerun_and_mended(project):
    def enter(line, *more, provider=None, status=0):
        """Type a line of the page. Only a command that has a provider gets the key."""
        program, *words = shlex.split(line.replace(URL, provider.url) if provider else line)
        assert program == "samerun" and URL not in str(words)
        env = {"MODEL_API_KEY": KEY if provider else ""}
        return project.samerun(*words, *more, env=env, status=status)

    project.write("capitals.py", TASK)
    project.write("evaluate.py", SCRIPT)
    with Provider() as provider:
        provider.script, provider.default = [fail(503)], Model(bare=6, wordy=3)
        project.plan(PLAN.replace(URL, provider.url))
        (cell,) = enter(RELEASE, "--json", provider=provider).cells.values()
    assert (cell["scores"], cell["attribution"]) == ({"accuracy": 0.5}, "as-planned")
    assert sorted(each["status"] for each in cell["requests"]) == [200] * 12 + [503]
    assert {each.headers["authorization"] for each in provider.log} == {f"Bearer {KEY}"}
    assert provider.default.overlapped
    assert list(project.result(cell, "out/logs").glob("*.eval"))
    released = read_zip(project.folder / "dist/capitals.zip")
    assert not any(name.endswith(".eval") or KEY.encode() in released[name] for name in released)

    # The provider has stopped.
    assert "1 replayed" in enter(REPLAY, "--output", "replay.zip").out
    replayed = read_zip(project.folder / "replay.zip")
    for name in ("verdict.json", "out/scores.json"):
        assert replayed[f"{CELL}/{name}"] == released[f"{CELL}/{name}"]
    assert len(json.loads(replayed[f"{CELL}/run.json"])["traffic"]["requests"]) == 13

    with Provider() as worse:
        worse.default = Model(bare=3)
        done = enter(LIVE, provider=worse, status=1)
    assert "score accuracy: 0.5 -> 0.25, beyond 0.1" in done.out and len(worse.log) == 12

    project.write("capitals.py", TASK.replace("exact", "includes"))
    (cell,) = enter(MEND, "--json").cells.values()
    assert (cell["scores"], cell["replayed"]) == ({"accuracy": 0.75}, True)
    assert not cell["unused_answers"]
