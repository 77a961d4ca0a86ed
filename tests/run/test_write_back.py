"""`run --write`, and what `run` says without it."""

import json
import os
import zipfile

import pytest

from samerun import api
from samerun.sources.folder import ignored_files
from support.cluster import cluster
from support.project import GREETERS
from support.small_projects import ANY_CHECK, HEAD, HERE, commit, public_key, write_files

pytestmark = pytest.mark.container

FILES = {"a.txt": "old\n", "gone.txt": "gone\n", "sub/b.txt": "b\n", ".gitignore": "logs/\n"}
EDIT = "echo new > a.txt"


def check(script, name="c", more=""):
    return (
        f'[checks.{name}]\ncommand = ["sh", "-c", {json.dumps(script)}]\nmay_change = "*"\n{more}'
    )


@pytest.fixture(scope="module")
def locks(make_project, tmp_path_factory):
    project = make_project(tmp_path_factory.mktemp("locks") / "project")
    commit(project, FILES)
    project.plan(HEAD, HERE, ANY_CHECK)
    project.samerun("lock")
    files = project.folder.glob("samerun.lock/*/*.json")
    return {file.relative_to(project.folder): file.read_bytes() for file in files}


@pytest.fixture
def user(project, locks):
    commit(project, FILES | locks)
    return project


def edits(user, *arguments, status=0):
    found = user.samerun("run", "--json", *arguments, status=status).json.get("edits", {})
    return {kind: paths for kind, paths in found.items() if paths}


def text(user, path):
    return (user.folder / path).read_text()


def test_edits_are_named_also_on_reuse_and_then_written(user):
    caches = "__pycache__ .pytest_cache .hypothesis .git .x_cache html"
    script = f"""{EDIT}; rm gone.txt; chmod +x sub/b.txt; mkdir 'né w'; printf 'x\\r\\n' > 'né w/:c'
        for d in {caches}; do mkdir $d; echo > $d/f; done
        touch .coverage .x_cache/CACHEDIR.TAG; echo '*' > html/.gitignore"""
    user.plan(HEAD, HERE, check(script))
    (user.folder / "a.txt").chmod(0o600)
    named = ["a.txt", "gone.txt", "né w/:c", "sub/b.txt"]
    assert edits(user) == {"discarded": named}
    shown = user.samerun("run").out
    assert "1 reused" in shown and f"edits of {', '.join(named)}. To keep" in shown
    assert text(user, "a.txt") == "old\n"

    written = ["a.txt", "né w/:c", "sub/b.txt"]
    assert edits(user, "--write") == {"written": written, "removed": ["gone.txt"]}
    assert text(user, "a.txt") == "new\n" and not (user.folder / "gone.txt").exists()
    assert (user.folder / "né w/:c").read_bytes() == b"x\r\n"
    assert (user.folder / "a.txt").stat().st_mode & 0o777 == 0o600
    assert os.access(user.folder / "sub/b.txt", os.X_OK)
    assert not any((user.folder / folder / "f").exists() for folder in caches.split())


def test_a_checkout_with_crlf_has_the_same_cells_and_keeps_its_line_ends(user):
    user.plan(HEAD, HERE, check(f"{EDIT}; echo 1 > new.txt"))
    commit(user)
    [before] = user.samerun("run", "--json").cells.values()
    user.git("config", "core.autocrlf", "true")
    user.git("rm", "-r", ".")
    user.git("reset", "--hard")
    assert b"\r\n" in (user.folder / "samerun.toml").read_bytes()
    [after] = user.samerun("run", "--locked", "--json", "--write").cells.values()
    assert after["verdict_digest"] == before["verdict_digest"]
    assert (user.folder / "a.txt").read_bytes() == b"new\r\n"
    assert (user.folder / "new.txt").read_bytes() == b"1\r\n"
    user.samerun("lock")
    assert user.git("status", "--porcelain") == " M a.txt\n?? new.txt\n"


def test_locks_with_crlf_work_where_git_did_not_convert_them(user):
    user.plan(HEAD, HERE, ANY_CHECK)
    for file in [user.folder / "samerun.toml", *user.folder.glob("samerun.lock/*/*.json")]:
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    commit(user)
    user.samerun("release")
    user.samerun("verify", "dist/demo.zip", "--trust", public_key(user))


def test_a_cell_without_edits_is_quiet_and_reused(user):
    user.plan(HEAD, HERE, check("mkdir logs; echo > logs/f; echo old > a.txt"))
    assert edits(user) == {}
    assert "1 reused" in user.samerun("run", "--write").out


def test_a_formatter_fails_once(user):
    user.plan(HEAD, HERE, f'[checks.c]\ncommand = ["sh", "-c", "{EDIT}"]')
    assert "Wrote a.txt." in user.samerun("run", "--write", status=1).out
    assert edits(user) == {}


def test_what_must_not_be_written_is_refused_and_the_rest_is_written(user, locks, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (user.folder / "linked").symlink_to(outside)
    (user.folder / "pointer").symlink_to(outside / "f")
    user.write("private", "mine")
    user.write(".git/info/exclude", "linked\n")
    user.git("add", "pointer", "private")
    lock = str(min(locks))
    made = ["linked/f", "pointer", "private", "samerun.toml", "samerun.lock/new", lock]
    script = f"""for f in {" ".join(made)} .GIT/config; do mkdir -p $(dirname $f); echo x > $f; done
        {EDIT}; ln -s a.txt link; mkfifo pipe; rm gone.txt"""
    plan = user.plan(HEAD, HERE, 'exclude = ["pointer", "private"]', check(script)).read_text()
    found = edits(user, "--write", status=2)
    assert found["written"] == ["a.txt"]
    assert found["refused"].keys() == {*made, "link", "pipe", "gone.txt"}
    assert (text(user, "samerun.toml"), text(user, "private")) == (plan, "mine")
    assert (user.folder / lock).read_bytes() == locks[min(locks)]
    assert not any(outside.iterdir()) and not (user.folder / ".GIT").exists()
    assert text(user, "gone.txt") == "gone\n"


def test_a_file_that_was_edited_meanwhile_stays(user, monkeypatch):
    class Editor(api.Progress):
        def cell(self, *arguments):
            write_files(user, {"a.txt": "mine", "gone.txt": "mine", "new.txt": "mine"})
            return super().cell(*arguments)

    for name, value in user.environment.items():
        monkeypatch.setenv(name, value)
    plan = user.plan(HEAD, HERE, check(f"{EDIT}; rm gone.txt; echo > new.txt"))
    results = api.run(plan, write=True, options=api.Options(progress=Editor()))
    assert results.exit_status == 2 and results.edits.refused["a.txt"] == "it was edited meanwhile"
    assert [text(user, path) for path in results.edits.refused] == ["mine", "mine", "mine"]


@pytest.mark.parametrize(
    ("other", "why"),
    [
        ("echo other > a.txt", "disagree about a.txt"),
        ("rm a.txt", "disagree about a.txt"),
        ("kill -SEGV $$", "is in error"),
        ("exit 3", "the status 3"),
        ('python -c \'open("gone.txt", "w"); 1/0\'', "a traceback"),
    ],
)
def test_nothing_is_written_after_a_crash_or_a_disagreement(user, other, why):
    user.plan(HEAD, HERE, check(f"{EDIT}; echo > new.txt"), check(other, "d"))
    found = edits(user, "--write", status=2)
    assert found.keys() == {"refused"} and why in found["refused"]["new.txt"]
    assert user.git("status", "--short") == "?? samerun.toml\n"


def test_cells_of_one_check_must_agree_and_new_files_go_beside_their_own(project):
    commit(project, {"lib/x": "x", "data/in": "", "old/x": "old"})
    snapshots = 'snapshots.one.path = "lib"\nsnapshots.two.path = "old"\n'
    script = "echo > data/new; [ $(cat x) = old ] || echo > y"
    project.plan(HEAD, snapshots, check(script, more='inputs = "data"'))
    assert "disagree about lib/y" in edits(project, "--write", status=2)["refused"]["data/new"]
    assert edits(project, "--write", "--snapshot", "one") == {"written": ["data/new", "lib/y"]}


def test_another_snapshot_writes_nothing_and_stepwise_is_refused(greeters):
    greeters.write("test_a.py", "def test_a(): open('golden', 'w')")
    greeters.plan(GREETERS, '[checks.c]\ninputs = "test_a.py"\npytest = []')
    assert edits(greeters) == {"discarded": ["golden"]}
    assert "'old' is other code" in greeters.samerun("run", "--write", status=2).err
    assert not (greeters.folder / "golden").exists()
    assert "-x --ff" in greeters.samerun("run", "--", "--sw", status=2).err


def test_a_bundle_does_not_name_new_files(user):
    user.plan(HEAD, HERE, check("echo > made-$((6 * 7))"))
    with zipfile.ZipFile(user.folder / user.samerun("release", "--json").json["bundle"]) as bundle:
        assert not any(b"made-42" in bundle.read(name) for name in bundle.namelist())


@pytest.mark.slow
def test_a_worker_sends_its_edits(user, tmp_path):
    user.plan(HEAD, HERE, check(f"{EDIT}; rm gone.txt; echo > tool; chmod +x tool"))
    with cluster(tmp_path, user.environment, [user.environment["SAMERUN_CACHE"]]) as (address, _):
        found = edits(user, "--write", "--scheduler", address)
    assert found == {"written": ["a.txt", "tool"], "removed": ["gone.txt"]}
    assert text(user, "a.txt") == "new\n" and os.access(user.folder / "tool", os.X_OK)


@pytest.mark.parametrize("has_git", [True, False])
def test_new_files_are_ignored_as_by_git(project, has_git):
    write_files(project, {".gitignore": "logs/\r\n*.tmp\r\n", "sub/.gitignore": "!keep.tmp\n/x\n"})
    if has_git:
        commit(project)
    ignored = {"logs/a", "sub/new/logs/a", "é.tmp", ":a.tmp", "sub/x"}
    others = {"logs.txt", "sub/keep.tmp", "x", "sub/new/x", "*"}
    assert ignored_files(project.folder, ignored | others) == ignored


def test_a_file_that_moves_to_an_ignored_folder_is_not_removed(user):
    user.plan(HEAD, HERE, check("mkdir logs; mv gone.txt logs"))
    assert list(edits(user, "--write", status=2)["refused"]) == ["gone.txt"]
    assert text(user, "gone.txt") == "gone\n"


def test_nothing_is_removed_if_a_later_file_is_held_back(user):
    os.symlink("a.txt", user.folder / "z.txt")
    user.plan(HEAD, HERE, check("rm gone.txt z.txt"))
    assert list(edits(user, "--write", status=2)["refused"]) == ["gone.txt", "z.txt"]
    assert text(user, "gone.txt") == "gone\n"
