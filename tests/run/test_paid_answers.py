"""Whatever happens to a run, the provider is asked each question only once."""

import json
import shutil
import signal
from datetime import UTC, datetime, timedelta

import pytest

from samerun import api
from samerun.core.formats.cells import Cell
from samerun.run.result_store import ResultStore
from samerun.runtime.pruning import prune_cache
from samerun.store.cache import open_cache, read_pointer
from support.project import GREETERS
from support.provider import fail, hang
from support.simulator import read_zip
from support.small_projects import public_key

pytestmark = pytest.mark.container

CELL = Cell("quiz", "new", "3.11", "linux-64")
ASK = """
import json, os, sys, urllib.request

url = os.environ["SAMERUN_ROUTE_MAIN"] + "/chat/completions"
with open("/out/answers.txt", "w") as out:
    for question in sys.argv[1]:
        body = {"model": "a", "messages": [{"role": "user", "content": question}]}
        answer = json.load(urllib.request.urlopen(url, json.dumps(body).encode()))
        print(answer["choices"][0]["message"]["content"], file=out)
        print("asked", question, flush=True)
"""


def numbered(handler):
    """Answer with the question and the number of this request, such as "b2"."""
    content = handler.received.body["messages"][0]["content"] + str(len(handler.server.log))
    handler.reply(200, {"model": "a-001", "choices": [{"message": {"content": content}}]})


@pytest.fixture
def quiz(greeters, provider):
    provider.default = numbered
    greeters.write("ask.py", ASK)

    def plan(questions, head=GREETERS, check='snapshots = "new"', version='version = "a-001"'):
        greeters.plan(
            head,
            f'[checks.quiz]\ninputs = "ask.py"\ncommand = ["python", "ask.py", "{questions}"]',
            f'outputs = "answers.txt"\nrecord = true\n{check}',
            f'[checks.quiz.routes.main]\nrole = "main"\nurl = "{provider.url}"\nmodel = "a"',
            version,
        )

    return plan


def run(project, *options, command="run", **more):
    (cell,) = project.samerun(command, "--json", "--allow-routes", *options, **more).cells.values()
    return cell


def answers(project, cell):
    return project.result(cell, "out/answers.txt").read_text().split()


def interrupt(project, provider, after, *options, stop=signal.SIGKILL):
    """Stop a run once the provider has given this many more answers."""
    provider.script = [numbered] * after + [hang]
    count = len(provider.log) + after + 1
    with project.start("run", "--allow-routes", *options) as process:
        provider.wait_for(count)
        process.send_signal(stop)


def move(project, name="moved"):
    project.folder = project.folder.rename(project.folder.with_name(name))


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "killed"])
def test_an_interrupted_cell_goes_on_from_each_answer_once(greeters, quiz, provider, stop):
    quiz("aabac")
    interrupt(greeters, provider, 2, stop=stop)
    interrupt(greeters, provider, 1, stop=stop)
    cell = run(greeters)
    assert answers(greeters, cell) == ["a1", "a2", "b4", "a6", "c7"]
    origins = [request["resumed"] and request["resumed"]["request"] for request in cell["requests"]]
    assert origins == [*provider.ids[:2], provider.ids[3], None, None]
    assert (cell["resumed_answers"], cell["attribution"]) == (3, "as-planned")
    assert json.loads(greeters.result(cell, "run.json").read_text())["format"] == 3
    assert run(greeters)["reused"]
    assert run(greeters, command="release")["resumed_answers"] == 0


def test_another_identity_and_fresh_only_replay_what_was_kept(greeters, quiz, provider):
    quiz("abc")
    interrupt(greeters, provider, 2)
    quiz("ab")
    assert answers(greeters, run(greeters, "--replay")) == ["a1", "b2"]
    quiz("a")
    assert answers(greeters, run(greeters)) == ["a4"]
    quiz("abc")
    interrupt(greeters, provider, 1, "--fresh")
    quiz("ba")
    assert answers(greeters, run(greeters, "--replay")) == ["b2", "a1"]
    quiz("abc")
    assert answers(greeters, run(greeters)) == ["a5", "b7", "c8"]


def test_a_cell_that_an_outage_ended_goes_on(greeters, quiz, provider):
    quiz("abc")
    provider.script = [numbered, fail(429)]
    run(greeters, status=None)
    assert answers(greeters, run(greeters)) == ["a1", "b3", "c4"]


def test_a_release_whose_quota_ran_out_goes_on_although_it_wrote_a_bundle(greeters, quiz, provider):
    quiz("abc", check="")
    provider.script = [numbered] * 5 + [fail(429)]
    release = ["release", "--json", "--allow-routes", "--jobs", "1"]
    assert greeters.samerun(*release, status=1).json["bundle"]
    for resumed in ([2, 3], [0, 0]):
        cells = greeters.samerun(*release).cells.values()
        assert sorted(cell["resumed_answers"] for cell in cells) == resumed


def test_resumed_answers_count_towards_the_cap(greeters, quiz, provider):
    quiz("abc", check='snapshots = "new"\nmax_requests = 2')
    for _ in range(2):
        assert "more than 2 requests" in run(greeters, status=2)["error"]
    assert len(provider.log) == 2


def test_resuming_never_makes_an_answer_newer(greeters, quiz, provider, monkeypatch):
    for name, value in greeters.environment.items():
        monkeypatch.setenv(name, value)

    def run_after(hours, **policy):
        now = datetime.now(UTC) + timedelta(hours=hours)
        reuse = api.ReusePolicy(clock=lambda: now, **policy)
        consent = api.Consent(allow_all=True)
        return api.run(greeters.folder / "samerun.toml", reuse=reuse, consent=consent).cells[0]

    quiz("abc", version="")
    provider.script = [numbered, fail(500), numbered, fail(500)]
    resumed = [len(run_after(hours).record.resumed) for hours in (-49, -2, 0)]
    assert resumed == [0, 1, 1] and len(provider.log) == 6
    assert run_after(45, assume_unchanged=True).reused
    assert not run_after(47, assume_unchanged=True).reused


def test_a_refused_release_goes_on_and_its_bundle_says_so(greeters, quiz, provider):
    secret = "postgres://admin:" + "hunter2x@db.example.org/x"
    leak = {"model": "a-001", "choices": [{"message": {"content": "x"}}], "note": secret}
    provider.script = [lambda handler: handler.reply(200, leak)]
    quiz("ab", version="")
    greeters.samerun("release", "--allow-routes", status=2)
    assert answers(greeters, run(greeters)) == ["a3", "b4"]

    quiz("ab", head=f'publish = "recording.jsonl"\n{GREETERS}', version="")
    assert answers(greeters, run(greeters, command="release")) == ["x", "b2"]
    bundle = "dist/greetings.zip"
    trusted = [bundle, "--trust", public_key(greeters)]
    assert "2 answers resumed" in read_zip(greeters.folder / bundle)["report.html"].decode()
    assert "resumed 2 of 2 answers" in " ".join(greeters.samerun("verify", *trusted).text.split())
    assert greeters.samerun("verify", *trusted, "--json").json["cells"][0]["resumed_answers"] == 2
    assert "resumed from 20" in " ".join(greeters.samerun("why", *trusted, "*").out.split())
    assert greeters.samerun("rerun", bundle, "--json").json["comparison"]["result"] == "same"

    provider.script = [lambda handler: handler.reply(200, leak)]
    quiz("ab", version="")
    greeters.samerun("release", "--allow-routes", status=2)
    assert len(provider.log) == 6
    assert answers(greeters, run(greeters, "--fresh", command="release")) == ["a7", "b8"]


def test_an_answer_that_quotes_the_key_is_not_resumed_under_another_key(greeters, quiz, provider):
    leak = {"model": "a-001", "choices": [{"message": {"content": "blue-horse"}}]}
    provider.script = [lambda handler: handler.reply(200, leak)]
    quiz("ab", version='key_env = "MODEL_KEY"')
    greeters.samerun("release", "--allow-routes", env={"MODEL_KEY": "blue-horse"}, status=2)
    released = run(greeters, command="release", env={"MODEL_KEY": "green-otter"})
    assert answers(greeters, released) == ["a3", "b2"]


def test_only_the_users_own_check_chooses_a_workspace(greeters, quiz, provider):
    request = 'urllib.request.Request(url, headers={"anthropic-workspace-id": "w"})'
    greeters.write("ask.py", ASK.replace("urlopen(url,", f"urlopen({request},"))
    quiz("a")
    greeters.samerun("release", "--allow-routes")
    greeters.samerun("rerun", "dist/greetings.zip", "--route", f"main={provider.url}", status=None)
    assert [sent.headers.get("anthropic-workspace-id") for sent in provider.log] == ["w", None]


def test_a_live_rerun_never_resumes(greeters, quiz, provider):
    quiz("ab")
    greeters.samerun("release", "--allow-routes")
    live = ["rerun", "dist/greetings.zip", "--route", f"main={provider.url}"]
    provider.script = [numbered, fail(500)]
    for _ in range(2):
        greeters.samerun(*live, status=None)
    assert len(provider.log) == 6


def test_a_smaller_run_leaves_the_larger_recording_and_none_are_mixed(greeters, quiz, provider):
    for questions in ("abc", "a"):
        quiz(questions)
        run(greeters)
    greeters.write("ask.py", ASK + "# a mended grader\n")
    assert answers(greeters, run(greeters, "--replay")) == ["a4"]
    quiz("abc")
    assert answers(greeters, run(greeters, "--replay")) == ["a1", "b2", "c3"]
    quiz("abd")
    assert "is not in the recording" in run(greeters, "--replay", status=2)["error"]


@pytest.mark.parametrize("lost", ["nothing", "the plan's time", ".samerun"])
def test_answers_and_results_follow_a_moved_folder(greeters, quiz, provider, lost):
    quiz("ab")
    interrupt(greeters, provider, 1)
    move(greeters)
    if lost == ".samerun":
        shutil.rmtree(greeters.folder / lost)
    elif lost == "the plan's time":
        quiz("ab")
    assert answers(greeters, run(greeters)) == ["a1", "b3"]
    move(greeters, "again")
    assert run(greeters)["reused"]
    assert answers(greeters, run(greeters, "--replay")) == ["a1", "b3"]


def test_a_copy_gets_no_answer_and_takes_none_away(greeters, quiz, provider, make_project):
    quiz("ab")
    interrupt(greeters, provider, 1)
    copy = make_project(shutil.copytree(greeters.folder, greeters.folder.with_name("copy")))
    assert answers(copy, run(copy)) == ["a3", "b4"]
    move(greeters)
    assert answers(greeters, run(greeters)) == ["a1", "b5"]
    assert answers(copy, run(copy, "--replay")) == ["a3", "b4"]


@pytest.mark.parametrize("new", ["another plan", "the same plan", "unpacked"])
def test_a_new_project_in_a_vacated_folder_has_its_own_answers(
    greeters, quiz, provider, make_project, new
):
    quiz("a")
    greeters.samerun("release", "--allow-routes")
    run(greeters, "--fresh")
    vacated = greeters.folder
    move(greeters)
    if new == "the same plan":
        run(greeters)
    if new == "unpacked":
        greeters.samerun("unpack", "dist/greetings.zip", vacated)
        other = make_project(vacated)
        assert answers(other, run(other, "--replay")) == ["a1"]
    else:
        other = make_project(clone(greeters.folder, vacated))
        if new == "another plan":
            other.plan((vacated / "samerun.toml").read_text(), "# another")
        assert "no recording" in other.samerun("run", "--replay", status=2).err
        assert answers(other, run(other)) == ["a3"]
    assert answers(greeters, run(greeters, "--replay")) == ["a2"]


def clone(folder, to):
    ignore = shutil.ignore_patterns(".samerun")
    return shutil.copytree(folder, to, ignore=ignore, copy_function=shutil.copy)


def test_a_new_clone_at_the_same_path_keeps_the_results(greeters, quiz):
    quiz("a")
    run(greeters)
    clone(old := greeters.folder.rename(greeters.folder.with_name("old")), greeters.folder)
    shutil.rmtree(old)
    assert run(greeters)["reused"]


def test_pruning_the_cache_loses_no_answer(greeters, quiz, provider, tmp_path, monkeypatch):
    for questions in ("ab", "a"):
        quiz(questions)
        run(greeters)
    quiz("cd")
    interrupt(greeters, provider, 1)

    # Other tests use the cache, so prune a copy of all that it has of this project.
    shared, pruned = tmp_path / "shared", tmp_path / "pruned"
    shared.symlink_to(greeters.environment["SAMERUN_CACHE"])
    monkeypatch.setenv("SAMERUN_CACHE", str(shared))
    with open_cache(rehash=False) as cache:
        store = ResultStore(cache, (greeters.folder / "samerun.toml").resolve())
        folder = store.folder(CELL)
        shutil.copytree(folder, pruned / "results" / folder.name)
        (pruned / "blobs").mkdir()
        for pointer in folder.iterdir():
            for sha256 in read_pointer(pointer):
                shutil.copy(shared / "blobs" / sha256, pruned / "blobs")
    prune_cache(pruned, None, [])
    monkeypatch.setenv("SAMERUN_CACHE", str(pruned))
    with open_cache(rehash=False) as cache:
        store = ResultStore(cache, (greeters.folder / "samerun.toml").resolve())
        assert [recording.answers for recording in store.all_recordings(CELL)] == [1, 2, 1]


@pytest.fixture
def in_git(greeters, quiz):
    head = 'name = "own"\npython = "3.11"\nsnapshots.here.path = "."'
    quiz("abc", head=head, check="")
    greeters.git("init")
    greeters.samerun("lock")
    return greeters


@pytest.mark.parametrize("how", ["> out.json 2> err.txt", "2>&1 | cat | tee saved"])
def test_samerun_s_own_log_is_no_part_of_the_source(in_git, provider, how):
    shell = ["bash", "-o", "pipefail", "-c", f'"$@" {how}', "bash"]
    in_git.samerun("run", "--json", "--allow-routes", within=shell)
    move(in_git)
    assert run(in_git)["reused"] and len(provider.log) == 3


def test_a_tracked_file_is_never_a_log(in_git):
    in_git.git("add", in_git.write("last.json", ""))
    shell = ["bash", "-c", '"$@" > last.json', "bash"]
    in_git.samerun("run", "--json", "--allow-routes", within=shell)
    assert "source.tree changed: last.json" in run(in_git)["decision"]["reasons"]


def test_a_growing_log_is_named_and_costs_no_answer(in_git, provider):
    in_git.write("logs/proxy.log", "1")
    interrupt(in_git, provider, 2)
    in_git.write("logs/proxy.log", "12")
    done = in_git.samerun("run", "--json", "--allow-routes")
    assert done.json["cells"][0]["resumed_answers"] == 2
    assert "untracked logs: logs/proxy.log" in done.err


def test_write_reuses_a_paid_cell_with_its_edits(in_git, provider):
    edit = "import shutil; shutil.copy('/out/answers.txt', 'golden'); os.chmod('golden', 0o755)"
    in_git.write("ask.py", ASK + edit)
    run(in_git)
    assert run(in_git, "--write")["reused"] and len(provider.log) == 3
    golden = in_git.folder / "golden"
    assert golden.read_text().split() == ["a1", "b2", "c3"] and golden.stat().st_mode & 0o100


@pytest.mark.parametrize(("is_tracked", "status"), [(False, 0), (True, 2)])
def test_another_program_s_log_is_no_edit(in_git, provider, is_tracked, status):
    log = in_git.write("proxy.log", "")
    if is_tracked:
        in_git.git("add", log)

    def logging(handler):
        log.write_text(str(len(provider.log)))
        in_git.write("logs/new.log", "")
        numbered(handler)

    provider.default = logging
    assert run(in_git, status=status)["source"] == ("different" if is_tracked else "same")
