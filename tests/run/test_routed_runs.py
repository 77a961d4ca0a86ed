"""Cells with routes, through the real command line, against a provider's own log."""

import json
import os
import pty
import signal
import sys
from datetime import datetime, timedelta

import pytest

from samerun import api
from samerun.errors import SamerunError
from support.agents import KEY, brief, run, write_agent
from support.project import GREETERS
from support.provider import answer, fail, hang


@pytest.mark.container
def test_the_gateway_is_the_only_exit_and_keeps_the_key(greeters, provider, runtime):
    write_agent(greeters, provider.url, "primary:a", "child:c", "child:c")
    with open(greeters.folder / "agent.py", "a") as agent:
        agent.write("import socket\n")
        agent.write(f"assert socket.socket().connect_ex(('127.0.0.1', {provider.server_port}))\n")
    cell = run(greeters, "--runtime", runtime)

    assert [each["id"] for each in cell["requests"]] == provider.ids
    assert (cell["attribution"], cell["source"]) == ("as-planned", "same")
    used = {role: (each["requests"], each["input_tokens"]) for role, each in cell["roles"].items()}
    assert used == {"main": (1, 7), "child": (2, 14)}
    authorised = [each.headers.get("authorization") for each in provider.log]
    assert authorised == [f"Bearer {KEY}", None, None]
    log = greeters.result(cell, "log.txt").read_text()
    assert "routes: []" in log and "Hello there" in log and KEY not in log

    # Reuse needs neither approval nor key.
    again = greeters.samerun("run", "--json", env={"MODEL_KEY": ""})
    (reused,) = again.cells.values()
    assert (reused["reuse"], reused["requests"]) == ("exact", cell["requests"])
    assert "child: 2 requests (2 completed); tokens in 14, out 4" in again.err
    assert len(provider.log) == 3


@pytest.mark.container
def test_a_retried_time_out_and_a_count_leave_a_result_reusable(greeters, provider):
    write_agent(greeters, provider.url)
    plan = greeters.folder / "samerun.toml"
    plan.write_text(plan.read_text().replace("key_env", 'workspace = "wrkspc_1"\nkey_env'))
    with open(greeters.folder / "agent.py", "a") as agent:
        agent.write(
            "url, body = os.environ['SAMERUN_ROUTE_PRIMARY'], b'{\"model\": \"a\"}'\n"
            "urllib.request.urlopen(url + '/v1/messages/count_tokens', body).read()\n"
            "try: urllib.request.urlopen(url + '/v1/messages', body, timeout=2)\n"
            "except TimeoutError: urllib.request.urlopen(url + '/v1/messages', body).read()\n"
        )
    provider.script = [lambda handler: handler.reply(200, {"input_tokens": 3}), hang]
    cell = run(greeters)
    outcomes = [request["outcome"] for request in cell["requests"]]
    assert (outcomes, cell["attribution"]) == (["completed", "unknown", "completed"], "as-planned")
    assert provider.log[0].headers["anthropic-workspace-id"] == "wrkspc_1"
    assert run(greeters)["reuse"] == "exact"


@pytest.mark.container
def test_another_model_behind_the_same_prompts(greeters, provider):
    write_agent(greeters, provider.url, "primary:a", "primary:a")
    assert run(greeters)["status"] == "as-expected"

    provider.default = answer(version="a-002")
    swapped = run(greeters, "--fresh", status=1)
    assert swapped["attribution"] == "contradicted"
    assert [each["outcome"] for each in swapped["requests"]] == ["completed", "refused"]
    assert len(provider.log) == 3

    write_agent(greeters, provider.url, "primary:a", "primary:a", model="z")
    replanned = run(greeters, status=1)
    assert 'routes.primary.model changed from "a" to "z"' in replanned["decision"]["reasons"]
    assert brief(replanned["requests"]) == [("primary", "a", "refused")] * 2
    assert len(provider.log) == 3


@pytest.mark.container
def test_a_failover_is_unexpected_unless_declared_and_never_reused(greeters, provider):
    provider.script = [fail(503), answer()] * 3
    write_agent(greeters, provider.url, "primary:a", "backup:b")
    cell = run(greeters, status=1)
    assert brief(cell["requests"]) == [("primary", "a", "failed"), ("backup", "b", "completed")]
    assert (cell["attribution"], cell["tests"]) == ("contradicted", {"command": "passed"})

    declared = 'expect = [{ attribution = "contradicted" }]'
    write_agent(greeters, provider.url, "primary:a", "backup:b", check=declared)
    run(greeters)
    again = run(greeters, "--assume-unchanged")
    assert (again["reused"], again["decision"]["answer"]) == (False, "refused")


@pytest.mark.container
def test_a_failed_response_is_not_stored_as_a_result(greeters, provider):
    provider.script = [answer(), fail(500)]
    write_agent(greeters, provider.url, "primary:a", "primary:a")
    assert run(greeters)["tests"] == {"command": "passed"}
    again = run(greeters, "--assume-unchanged")
    assert again["decision"]["reasons"] == ["it rests on a failed response on routes.primary"]
    assert len(provider.log) == 4


@pytest.mark.container
@pytest.mark.parametrize(
    ("file", "old", "new"), [("agent.py", "user", "resu"), ("samerun.toml", "/v1", "/v2")]
)
def test_an_edit_stops_the_cell_before_its_next_request(greeters, provider, file, old, new):
    write_agent(greeters, provider.url, "primary:a", "primary:a")
    path = greeters.folder / file
    provider.script = [answer(first=lambda: path.write_text(path.read_text().replace(old, new)))]
    cell = run(greeters, status=2)
    assert f"{file} changed while it ran" in cell["error"]
    assert [each["outcome"] for each in cell["requests"]] == ["completed", "refused"]
    assert len(provider.log) == 1


@pytest.mark.container
def test_a_file_changed_during_the_run_bars_reuse_even_when_changed_back(greeters, provider):
    write_agent(greeters, provider.url, "primary:a")
    agent = greeters.folder / "agent.py"
    original = agent.read_text()
    provider.script = [answer(first=lambda: agent.write_text("raise SystemExit(1)"))]
    cell = run(greeters)
    assert cell["source"] == "different" and "changed while it ran" in cell["warnings"][0]
    agent.write_text(original)
    again = run(greeters, "--assume-unchanged")
    assert again["decision"]["reasons"] == ["its source or plan changed while it ran"]


@pytest.mark.container
def test_so_it_does_for_a_cell_without_routes(greeters, provider):
    # The routed cell runs first, and its provider edits the input of the one after it.
    write_agent(greeters, provider.url, "primary:a")
    with open(greeters.folder / "samerun.toml", "a") as plan:
        plan.write(
            '\n[checks.plain]\nsnapshots = "new"\ninputs = "x"\ncommand = ["grep", "1", "x"]'
        )
    file = greeters.write("x", "1")
    provider.script = [answer(first=lambda: file.write_text("2"))]
    run(greeters, "--jobs", 1)
    file.write_text("1")
    agent, plain = greeters.samerun("run", "--json").cells.values()
    assert (agent["reused"], plain["reused"]) == (True, False)


@pytest.mark.container
def test_a_plan_caps_a_cells_requests(greeters, provider):
    write_agent(greeters, provider.url, *["primary:a"] * 3, check="max_requests = 2")
    assert "more than 2 requests (`max_requests`)" in run(greeters, status=2)["error"]
    assert len(provider.log) == 2


@pytest.mark.container
def test_resuming_never_refreshes_an_assumption(greeters, provider, monkeypatch):
    write_agent(greeters, provider.url, "primary:a", pinned=False)
    first = run(greeters)
    record = greeters.result(first, "run.json").read_bytes()
    for name, value in greeters.environment.items():
        monkeypatch.setenv(name, value)

    def resume(hours):
        now = datetime.fromisoformat(first["started"]) + timedelta(hours=hours)
        policy = api.ReusePolicy(assume_unchanged=True, clock=lambda: now)
        return api.run(greeters.folder / "samerun.toml", reuse=policy).cells[0]

    for hours in (30, 47.9):
        assert resume(hours).record.encode() == record
    with pytest.raises(SamerunError, match="--allow-routes"):  # so it would be executed
        resume(48.1)
    assert len(provider.log) == 1


@pytest.mark.container
def test_an_assumed_result_is_marked_and_gives_no_right_to_exact_reuse(greeters, provider):
    write_agent(greeters, provider.url, "primary:a", pinned=False)
    first = run(greeters)
    record = greeters.result(first, "run.json").read_bytes()
    done = greeters.samerun("run", "--json", "--assume-unchanged")
    (assumed,) = done.cells.values()
    assert (assumed["reuse"], assumed["status"]) == ("assumed-not-verified", "as-expected")
    assert "names no immutable version" in assumed["warnings"][0]
    assert "1 passed with warnings (assumed-not-verified)" in done.err
    assert greeters.result(assumed, "run.json").read_bytes() == record

    plain = run(greeters)
    assert (plain["reused"], plain["decision"]["answer"]) == (False, "unknown")
    assert len(provider.log) == 2


@pytest.mark.container
def test_no_route_is_used_without_approval_and_a_key(greeters, provider):
    def at_a_prompt(typed, **options):
        keyboard, terminal = pty.openpty()
        os.write(keyboard, typed)
        try:
            with greeters.start("run", "--fresh", stdin=terminal, **options) as process:
                return process.communicate()[1], process.returncode
        finally:
            os.close(keyboard)
            os.close(terminal)

    write_agent(greeters, provider.url, "primary:a")
    missing = greeters.samerun("run", "--allow-routes", env={"MODEL_KEY": " "}, status=2)
    assert "MODEL_KEY, which is not set" in missing.err
    assert "--allow-routes" in greeters.samerun("run", typed="y\n", status=2).err
    asked, status = at_a_prompt(b"\n")
    assert status == 2 and f"{provider.url}/v1, with the key in $MODEL_KEY" in asked
    assert provider.log == [] and not (greeters.folder / ".samerun").exists()

    assert at_a_prompt(b"Y\n")[1] == 0
    greeters.samerun("run", "--fresh", env={"MODEL_KEY": f"{KEY}\r\n"})
    assert provider.log[-1].headers["authorization"] == f"Bearer {KEY}"
    plan = greeters.folder / "samerun.toml"
    plan.write_text(plan.read_text().replace("MODEL_KEY", "OTHER_KEY"))
    assert "--allow-routes" in greeters.samerun("run", "--fresh", status=2).err


@pytest.mark.container
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "cancelled"])
def test_after_a_restart_records_keep_their_own_identities(greeters, provider, stop):
    write_agent(greeters, provider.url, "primary:a", "primary:a")
    provider.script = [answer(), hang]
    with greeters.start("run", "--allow-routes") as process:
        provider.wait_for(2)
        process.send_signal(stop)
    write_agent(greeters, provider.url, "primary:z", model="z")
    cell = run(greeters)
    (before,) = cell["interrupted"]
    assert brief(before["requests"]) == [("primary", "a", "completed"), ("primary", "a", "unknown")]
    assert (
        before["identity"] != json.loads(greeters.result(cell, "run.json").read_text())["identity"]
    )
    assert (brief(cell["requests"]), cell["attribution"]) == (
        [("primary", "z", "completed")],
        "as-planned",
    )


@pytest.mark.container
@pytest.mark.long
def test_with_sdk_retries_the_record_equals_the_log_across_a_kill(project, provider):
    head = GREETERS.replace("pytest==8.3.5", "openai==3.77.0")
    write_agent(project, provider.url, head=head)
    project.write(
        "agent.py",
        """
        import os, openai

        client = openai.OpenAI(base_url=os.environ["SAMERUN_ROUTE_PRIMARY"], api_key="unused")
        stream = client.chat.completions.create(model="a", messages=[], stream=True)
        print(*stream, file=open("/out/answers.txt", "w"))
        """,
    )
    provider.script = [fail(500), hang, fail(429), fail(500)]
    with project.start("run", "--allow-routes") as process:
        provider.wait_for(2)
        process.kill()
    cell = run(project)
    requests = [*cell["interrupted"][0]["requests"], *cell["requests"]]
    assert [each["id"] for each in requests] == provider.ids
    assert [each["status"] for each in requests] == [500, None, 429, 500, 200]
    assert requests[1]["outcome"] == "unknown"
    assert run(project)["reuse"] == "exact"


def test_a_missing_extra_is_named_before_any_cell_starts(greeters, provider, monkeypatch):
    write_agent(greeters, provider.url, "primary:a")
    for name, value in greeters.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setitem(sys.modules, "aiohttp", None)
    with pytest.raises(SamerunError, match=r"samerun\[gateway\]"):
        api.run(greeters.folder / "samerun.toml", consent=api.Consent(allow_all=True))


@pytest.mark.container
@pytest.mark.parametrize(
    ("named", "attribution"),
    [("a-2026-06-01", "as-planned"), ("a-mini", "unknown"), ("a-5", "unknown")],
)
def test_only_a_date_or_revision_makes_an_alias(greeters, provider, named, attribution):
    write_agent(greeters, provider.url, "primary:a", pinned=False)
    provider.default = answer(version=named)
    assert run(greeters)["attribution"] == attribution


@pytest.mark.container
def test_what_one_cell_learns_of_a_route_stops_the_others(greeters, provider):
    write_agent(greeters, provider.url, "primary:a")
    plan = greeters.folder / "samerun.toml"
    plan.write_text(plan.read_text().replace('snapshots = "new"', ""))
    provider.default = answer(version="a-002")
    assert "in another cell" in run(greeters, "--jobs", "1", status=2)["error"]
    assert len(provider.log) == 1


@pytest.mark.container
def test_a_plan_that_can_no_longer_be_read_has_changed(greeters, provider):
    write_agent(greeters, provider.url, "primary:a", "primary:a")
    provider.script = [answer(first=lambda: greeters.write("samerun.toml", "timeout ="))]
    assert "samerun.toml changed while it ran" in run(greeters, status=2)["error"]
    assert len(provider.log) == 1


@pytest.mark.container
def test_two_runs_at_once_pay_once(greeters, provider):
    write_agent(greeters, provider.url, "primary:a")
    both = [greeters.start("run", "--allow-routes") for _ in range(2)]
    assert all("1 of 1 cells as expected" in process.communicate()[0] for process in both)
    assert len(provider.log) == 1


@pytest.mark.container
def test_another_experiment_does_not_revive_a_superseded_result(greeters, provider):
    declared = 'expect = [{ tests = "command", outcome = "passed" }]'
    write_agent(greeters, provider.url, "primary:a", check=declared)
    provider.script = [answer(), hang]
    run(greeters)
    with greeters.start("run", "--allow-routes", "--fresh") as process:
        provider.wait_for(2)
        process.kill()
    run(greeters, "--no-expect")
    assert not run(greeters)["reused"]
