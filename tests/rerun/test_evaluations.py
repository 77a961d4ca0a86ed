"""An evaluation that is recorded, replayed, and held to its scores."""

import json
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from failover.provider import serving
from samerun.core.formats import sealing
from samerun.core.trust.examine import examine
from samerun.core.trust.files import PinnedFiles
from samerun.errors import Refused
from support.project import GREETERS
from support.provider import Provider, fail
from support.simulator import MemoryBundle, read_zip, relisted
from support.small_projects import contents, public_key
from support.surroundings import as_offline_stranger

REPOSITORY = Path(__file__).parents[2]
CELL = "cells/quiz/new/3.11-linux-64"
KEY = "sk-host-only-0123456789"
QUIZ = """
import json, os, urllib.error, urllib.request

def ask(question):
    body = {"model": "a", "messages": [{"role": "user", "content": question}]}
    url = os.environ["SAMERUN_ROUTE_MAIN"] + "/chat/completions"
    try:
        answer = json.load(urllib.request.urlopen(url, json.dumps(body).encode()))
    except urllib.error.HTTPError as error:
        return ask(question) if error.code == 503 else ""
    return answer["choices"][0]["message"]["content"]

answers = [ask(f"Is {number} a number?") for number in range(20)]
json.dump({"accuracy": sum(each == "yes" for each in answers) / 20}, open("/out/scores.json", "w"))
open("/out/first.txt", "w").write(answers[0] + "\\n")
"""


def right(count, first="yes", word="yes"):
    """A model that gets the first `count` questions right."""

    def act(handler):
        number = int(handler.received.body["messages"][0]["content"].split()[1])
        message = {"content": first if number == 0 else word if number < count else "no"}
        handler.reply(200, {"model": "a-001", "choices": [{"message": message}]})

    return act


def write_quiz(project, url, check="record = true", head="", code=QUIZ):
    project.environment["MODEL_KEY"] = KEY
    project.write("quiz.py", code)
    project.plan(
        head + GREETERS,
        '[checks.quiz]\nsnapshots = "new"\ninputs = "quiz.py"\ncommand = ["python", "quiz.py"]',
        'outputs = "first.txt"\nscores = { accuracy = 0.05 }',
        check,
        f'[checks.quiz.routes.main]\nrole = "main"\nurl = "{url}"\nmodel = "a"',
        'version = "a-001"\nkey_env = "MODEL_KEY"',
    )


@pytest.fixture(scope="module")
def released(make_greeters_project, tmp_path_factory):
    project = make_greeters_project(tmp_path_factory.mktemp("quiz") / "project")
    with Provider() as provider:
        provider.script, provider.default = [fail(503)], right(11)
        write_quiz(project, provider.url)
        project.samerun("release", "--allow-routes")
    bundle = project.folder / "dist/greetings.zip"
    return SimpleNamespace(bundle=bundle, trust=["--trust", public_key(project)])


@pytest.mark.container
def test_a_stranger_replays_it_and_that_counts_for_no_threshold(released, project):
    options = ["--output", "replay.zip", "--markdown", "summary.md"]
    done = project.samerun("rerun", released.bundle, *released.trust, *options)
    assert "1 replayed" in done.out and "Same: 1 key claims" in done.out
    ours, theirs = read_zip(project.folder / "replay.zip"), read_zip(released.bundle)
    assert ours[f"{CELL}/verdict.json"] == theirs[f"{CELL}/verdict.json"]
    assert not any(KEY.encode() in data for data in theirs.values())

    trust = [*released.trust, "--trust", public_key(project)]
    pages = [ours[name].decode() for name in ("README.md", "report.html")]
    pages += [project.samerun("verify", "replay.zip", *trust, "--in-toto").out, done.out]
    pages += [
        project.samerun("why", "replay.zip", "*").out,
        project.folder.joinpath("summary.md").read_text(),
    ]
    assert all("not that a model gave them" in each for each in pages)
    assert b"replayed" not in theirs["report.html"]

    compare = ["compare", released.bundle, "replay.zip", *trust, "--json"]
    compared = project.samerun(*compare, status=3).json
    assert (compared["keys"], compared["cells"][0]["result"]) == (1, "same")
    assert [each["replayed"] for each in compared["bundles"]] == [False, True]
    project.samerun(*compare, "--threshold", "1")
    again = project.samerun("rerun", "replay.zip", "--json").json["comparison"]
    assert (again["result"], again["keys"]) == ("same", 0)


@pytest.mark.container
@pytest.mark.parametrize(
    ("model", "status", "line"),
    [
        (right(10), 0, "Same: 2 keys claim"),
        (right(9), 1, "score accuracy: 0.55 -> 0.45, beyond 0.05"),
        (right(12, first="maybe"), 3, "+maybe"),
    ],
)
def test_a_live_rerun_is_held_to_the_tolerance(model, status, line, released, project, provider):
    provider.default = model
    options = ["--route", f"main={provider.url}", "--output", "live.zip"]
    done = project.samerun("rerun", released.bundle, *options, status=status)
    assert line in done.out and "replayed" not in done.text and len(provider.log) == 20
    ours = read_zip(project.folder / "live.zip")
    score = json.loads(ours[f"{CELL}/out/scores.json"])["accuracy"]
    assert f"accuracy 0.55 {score} 0.05" in " ".join(done.out.split())
    assert f"<td>0.55</td><td>{score}</td><td>0.05</td>" in ours["report.html"].decode()


@pytest.mark.container
def test_a_comparison_says_why_an_attribution_is_unknown(released, project, provider):
    provider.default = lambda e: e.reply(200, {"choices": [{"message": {"content": "yes"}}]})
    live = ["--route", f"main={provider.url}", "--json"]
    (cell,) = project.samerun("rerun", released.bundle, *live, status=1).json["comparison"]["cells"]
    (finding,) = (each for each in cell["findings"] if each["kind"] == "attribution")
    assert finding["detail"] == ["a response on routes.main named no version"]


@pytest.mark.container
def test_a_replay_is_held_to_the_byte(greeters, provider):
    provider.default = right(11)
    by_chance = QUIZ.replace("/ 20}", "/ 20 + int(os.urandom(3).hex(), 16) / 1e9}")
    write_quiz(greeters, provider.url, code=by_chance)
    greeters.samerun("release", "--allow-routes")
    done = greeters.samerun("rerun", "dist/greetings.zip", status=1)
    assert "output scores.json: changed" in done.out


@pytest.mark.container
def test_mending_a_grader_costs_nothing(greeters, provider):
    def run(*options, status=0, **more):
        done = greeters.samerun("run", "--json", *options, status=status, **more)
        return done.cells["quiz/new/3.11"]

    provider.default = right(11, "Yes", "Yes")
    write_quiz(greeters, provider.url, check="")
    assert "Add `record = true`" in greeters.samerun("run", "--replay", status=2).err
    run("--allow-routes")
    write_quiz(greeters, provider.url)
    live = run("--allow-routes")
    assert (live["scores"], live["decision"]["reasons"]) == (
        {"accuracy": 0},
        ["it was not recorded"],
    )
    assert greeters.result(live, "recording.jsonl").read_text().count("\n") == 20

    # Neither a crash nor an expired key loses the answers that were paid for.
    write_quiz(greeters, provider.url, code=QUIZ.replace("range(20)]", "[0]] + 1"))
    run("--allow-routes", status=2)
    write_quiz(greeters, provider.url)
    provider.script = [fail(401)] * 20
    run("--allow-routes", "--fresh")
    write_quiz(greeters, provider.url, code=(mended := QUIZ.replace("each ==", "each.lower() ==")))
    replay = run("--replay", "--junit", "junit.xml", env={"MODEL_KEY": ""})
    assert (replay["scores"], replay["replayed"]) == ({"accuracy": 0.55}, True)
    assert "replayed" in (greeters.folder / "junit.xml").read_text()

    write_quiz(greeters, provider.url, code=mended.replace("range(20)", "range(18)"))
    fewer = run("--replay")
    assert fewer["unused_answers"] == [f"number {n} (main on main, a)" for n in (19, 20)]
    assert any("2 recorded answers went unused" in each for each in fewer["warnings"])
    write_quiz(greeters, provider.url, code=mended.replace("a number?", "a numeral?"))
    assert '"Is 0 a number?" -> "Is 0 a numeral?"' in run("--replay", status=2)["error"]
    assert len(provider.log) == 61

    write_quiz(greeters, provider.url, code=mended)
    run("--replay")
    assert not run("--allow-routes")["reused"] and len(provider.log) == 81
    assert run()["reused"] and run("--replay")["replayed"]


@pytest.mark.container
def test_a_run_of_some_tests_keeps_its_recording_apart(greeters, provider):
    def answers(*options):
        (cell,) = greeters.samerun("run", "--json", *options).cells.values()
        return greeters.result(cell, "recording.jsonl").read_text().count("yes")

    tests = "".join(f"def test_{n}(): ask('Is {n} one?')\n" for n in (1, 2))
    write_quiz(greeters, provider.url, code=QUIZ.partition("answers =")[0] + tests)
    plan = (greeters.folder / "samerun.toml").read_text()
    plan = plan.replace('command = ["python", ', "pytest = [")
    greeters.plan(re.sub(r"(?m)^(outputs|scores) = .*$", "", plan))
    provider.default = right(9)
    assert answers("--allow-routes") == 2
    provider.default = right(0)
    assert answers("--allow-routes", "--", "-k", "test_1") == 0
    replays = [["--", "-k", "test_1"], ["--", "-k", "test_2"], []]
    assert [answers("--replay", *each) for each in replays] == [0, 1, 2]


@pytest.mark.container
def test_three_scores_must_agree_in_every_pair(released, project, provider):
    for count in (10, 12):
        provider.default = right(count)
        live = ["--route", f"main={provider.url}", "--output", f"{count}.zip"]
        project.samerun("rerun", released.bundle, *live)
    trust = [*released.trust, "--trust", public_key(project)]
    done = project.samerun("compare", released.bundle, "10.zip", "12.zip", *trust, status=1)
    assert "[2] -> [3] score accuracy: 0.5 -> 0.6" in done.out


@pytest.mark.container
@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--route", "mian=http://127.0.0.1:1"], "Its routes are: main, quiz.main."),
        (["--route-key", "main=MY_KEY"], "Add --route main=URL."),
        (["--route", "main=http://127.0.0.1:1", "--route-key", f"main={KEY}"], "not its value"),
    ],
)
def test_a_mistake_in_naming_a_route(options, said, released, project):
    done = project.samerun("rerun", released.bundle, *options, status=2)
    assert said in done.err and KEY not in done.text


@pytest.mark.container
def test_a_key_that_a_stream_spells_out_stops_the_release(greeters, provider):
    events = [{"model": "a-001", "choices": [{"delta": {"content": each}}]} for each in KEY]
    body = "".join(f"data: {json.dumps(each)}\n\n" for each in events) + "data: [DONE]\n\n"
    provider.default = lambda e: e.reply(200, body.encode(), {"Content-Type": "text/event-stream"})
    code = QUIZ.replace("json.load(", "(").replace(
        'answer["choices"][0]["message"]["content"]', "str(len(answer.read()))"
    )
    write_quiz(greeters, provider.url, code=code, head='publish = "recording.jsonl"\n')
    done = greeters.samerun("release", "--allow-routes", status=2)
    assert "recording.jsonl: it holds the API key from $MODEL_KEY" in done.err
    assert KEY not in done.text
    assert not list(greeters.folder.glob("dist/*.zip"))


@pytest.mark.container
def test_a_key_that_looks_like_words_is_never_published(greeters, provider):
    provider.default = right(20, first="Ask anything of acme-prod-2026")
    write_quiz(greeters, provider.url, head='publish = ["first.txt", "recording.jsonl"]\n')
    greeters.environment["MODEL_KEY"] = "acme-prod-2026"
    done = greeters.samerun("release", "--allow-routes", status=2)
    for name in ("first.txt", "recording.jsonl"):
        assert f"{name}: it holds the API key from $MODEL_KEY" in done.err
    assert "acme" not in done.text and not list(greeters.folder.glob("dist/*.zip"))

    greeters.environment["MODEL_KEY"] = "anything"
    greeters.samerun("release", "--allow-routes")
    assert contents(greeters.folder / "dist/greetings.zip")[f"{CELL}/out/first.txt"].startswith(
        b"Ask anything of"
    )


@pytest.mark.container
def test_a_key_in_an_input_stops_the_release_before_anything_is_paid(greeters, provider):
    asked = []
    provider.default = asked.append
    write_quiz(greeters, provider.url, code=f"# {KEY}{QUIZ}")
    done = greeters.samerun("release", "--allow-routes", status=2)
    assert "quiz.py: it holds the API key from $MODEL_KEY, in line 1" in done.err and not asked


@pytest.mark.container
def test_an_unpacked_bundle_replays_too(released, project):
    assert "samerun run --replay" in project.samerun("unpack", released.bundle, ".").out
    assert (
        project.samerun("run", "--replay", "--json").json["cells"][0]["scores"]["accuracy"] == 0.55
    )


@pytest.mark.container
def test_without_record_a_bundle_has_no_prompt_or_answer(greeters, provider):
    provider.default = right(11, word="certainly")
    write_quiz(greeters, provider.url, check="")
    greeters.samerun("release", "--allow-routes")
    everything = b"".join(read_zip(greeters.folder / "dist/greetings.zip").values())
    assert b"certainly" not in everything and b"Is 3 a" not in everything
    done = greeters.samerun("rerun", "dist/greetings.zip", status=2)
    assert "has no recording to replay" in done.err


@pytest.mark.container
def test_a_secret_in_an_answer_stops_the_release_until_it_is_published(greeters, provider):
    provider.default = right(2, word="Try postgres://admin:hunter2@db.example.org/x")
    write_quiz(greeters, provider.url)
    said = greeters.samerun("release", "--allow-routes", status=2).err
    assert "recording.jsonl: it holds a password in a URL, in line 2" in said
    assert "hunter2" not in said and not (greeters.folder / "dist").exists()
    write_quiz(greeters, provider.url, head='publish = "recording.jsonl"\n')
    greeters.samerun("release", "--allow-routes")
    greeters.samerun("rerun", "dist/greetings.zip")


@pytest.mark.container
@pytest.mark.parametrize(
    ("written", "status", "said"),
    [
        ("{'accuracy': 0.5, 'other': 1}", 0, "scores within their tolerances"),
        ("{'accuracy': 0.5, 'other': random.random()}", 3, "output scores.json: changed"),
        ("{'accuracy': random.random() / 1e3}", 0, "scores within their tolerances"),
    ],
)
def test_scores_need_no_model(written, status, said, greeters):
    code = f"import json, random; json.dump({written}, open('/out/scores.json', 'w'))"
    check = f'[checks.fit]\nsnapshots = "new"\ncommand = ["python", "-c", "{code}"]'
    greeters.plan(GREETERS, check, "scores.accuracy = 0.001")
    assert "(tolerance 0.001)" in greeters.samerun("release").out
    assert said in greeters.samerun("rerun", "dist/greetings.zip", status=status).out


@pytest.mark.container
def test_a_score_that_is_no_number_puts_the_cell_in_error(greeters):
    code = "import json; json.dump({'accuracy': float('nan')}, open('/out/scores.json', 'w'))"
    greeters.plan(
        GREETERS, f'[checks.fit]\ncommand = ["python", "-c", "{code}"]\nscores.accuracy = 1'
    )
    said = greeters.samerun("run", status=2).out
    assert "/out/scores.json: its score 'accuracy' is NaN" in said


def swapped(lines):
    return [lines[1], lines[0], *lines[2:]]


@pytest.mark.container
@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("recording.jsonl", swapped, "line 1 is not the one"),
        ("recording.jsonl", lambda lines: lines[:-1], "line 21 is not the one"),
        ("recording.jsonl", lambda lines: lines + lines[:1], "line 22 is not the one"),
        (
            "recording.jsonl",
            lambda lines: [e.replace(b"no", b"yes") for e in lines],
            "is not the one",
        ),
        ("run.json", lambda lines: [e.replace(b": 503", b": 500") for e in lines], "another id"),
        (
            "verdict.json",
            lambda lines: [e.replace(b"0.55", b"0.95") for e in lines],
            "files give 0.55",
        ),
    ],
)
def test_its_signer_cannot_make_the_files_disagree(name, change, cause, released):
    def examined(files):
        sums = sealing.parse_sums(relisted(files)[sealing.SUMS])
        record = json.loads(files[f"{CELL}/run.json"])
        record["traffic"]["recording"] = f"sha256:{sums[f'{CELL}/recording.jsonl']}"
        files = relisted(files | {f"{CELL}/run.json": json.dumps(record).encode()})
        pinned = PinnedFiles(MemoryBundle(files), sealing.parse_sums(files[sealing.SUMS]))
        return examine(pinned, "linux-64", is_rerun=False)

    files, path = read_zip(released.bundle), f"{CELL}/{name}"
    assert examined(files).as_expected
    with pytest.raises(Refused, match=cause):
        examined(files | {path: b"".join(change(files[path].splitlines(keepends=True)))})


@pytest.mark.container
def test_a_replay_cannot_be_sealed_as_a_release(released, project):
    project.samerun("rerun", released.bundle, "--output", "replay.zip")
    files = read_zip(project.folder / "replay.zip")
    pinned = PinnedFiles(MemoryBundle(files), sealing.parse_sums(files[sealing.SUMS]))
    with pytest.raises(Refused, match="a replay, which only a rerun may report"):
        examine(pinned, "linux-64", is_rerun=False)


@pytest.mark.container
@pytest.mark.long
def test_nobody_reruns_the_failover_diagnostic_with_no_network(project, make_project, tmp_path):
    shutil.copytree(REPOSITORY / "diagnostics/failover", project.folder / "diagnostics/failover")
    for folder in ("containers", "snapshots"):
        lock = f"{folder}/failover.lock.json"
        project.write(lock, (REPOSITORY / lock).read_bytes())
    with serving(0) as provider:
        plan = (REPOSITORY / "failover.toml").read_text()
        project.plan(plan.replace(":8741/", f":{provider.server_port}/"))
        signed = project.samerun("release", "--full", "--allow-routes", "--json").cells

    stranger = make_project(home := tmp_path / "home")
    shutil.move(project.folder / "dist/failover.zip", home)
    shutil.copy(public_key(project), home / "theirs.pub")
    stranger.environment |= {"SAMERUN_CACHE": f"{home}/cache", "XDG_DATA_HOME": f"{home}/data"}
    rerun = ["rerun", "failover.zip", "--trust", "theirs.pub", "--json"]
    done = stranger.samerun(*rerun, within=as_offline_stranger(home))
    assert done.json["comparison"]["result"] == "same"
    assert [each["attribution"] for each in done.cells.values()][:2] == [
        "contradicted",
        "as-planned",
    ]
    for name, cell in done.cells.items():
        assert cell["replayed"] and cell["verdict_digest"] == signed[name]["verdict_digest"]
    shutil.rmtree(home)
