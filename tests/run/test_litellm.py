"""Cells that call the real LiteLLM proxy."""

from pathlib import Path

import pytest

from support import litellm_proxy
from support.project import GREETERS

ASK = """
import json, os, sys, urllib.request

path, model, manner = sys.argv[1:]
body = {"model": model, "stream": manner == "streamed", "max_tokens": 50}
body["messages"] = [{"role": "user", "content": "Hi"}]
url = os.environ["SAMERUN_ROUTE_PRIMARY"] + path
assert b"Hello" in urllib.request.urlopen(url, json.dumps(body).encode()).read()
"""
CALLS = {
    f"{model}-{name}": (path, model, manner)
    for model in ("up", "down")
    for name, path, manner in [
        ("whole", "/chat/completions", "whole"),
        ("streamed", "/chat/completions", "streamed"),
        ("messages", "/v1/messages", "streamed"),
    ]
}


@pytest.mark.container
@pytest.mark.needs("uv")
@pytest.mark.long
def test_litellms_fallback_contradicts_the_plan(greeters, tmp_path):
    greeters.write("ask.py", ASK)
    checks = [
        f"""
        [checks.{name}]
        snapshots = "new"
        inputs = "ask.py"
        command = ["python", "ask.py", "{path}", "{model}", "{manner}"]

        [checks.{name}.routes.primary]
        role = "main"
        url = "{litellm_proxy.URL}"
        model = "{model}"
        key_env = "PROXY_KEY"
        """
        for name, (path, model, manner) in CALLS.items()
    ]
    greeters.plan(GREETERS, *checks)
    greeters.samerun("build")
    program = litellm_proxy.install(Path(greeters.environment["SAMERUN_CACHE"]))
    done = greeters.samerun(
        *("run", "--json", "--allow-routes"),
        env={"PROXY_KEY": litellm_proxy.KEY},
        within=litellm_proxy.within(program, tmp_path),
        status=1,
    )

    cells = {cell["check"]: cell for cell in done.json["cells"]}
    assert cells.keys() == CALLS.keys()
    for name, cell in cells.items():
        (request,) = cell["requests"]
        assert (cell["tests"], request["outcome"]) == ({"command": "passed"}, "completed")
        if name.startswith("up"):
            assert (cell["attribution"], request["handed_over"]) == ("as-planned", None)
        else:
            assert (cell["attribution"], cell["status"]) == ("contradicted", "unexpected")
            assert "LiteLLM fell back to 'spare'" in cell["attribution_reasons"][0]
    # In this stream only the header tells: the body names the model that failed.
    assert cells["down-messages"]["requests"][0]["answered_by"] == ["down"]
    assert sorted((tmp_path / "asked").read_text().split()) == sorted(["up", "down", "spare"] * 3)
