"""A Windows Python under wine works against an engine that shares no folder with it.

`nox -s windows` runs these tests.
"""

import shutil
import tempfile

import pytest

from hosts.own_docker import own_docker
from hosts.this_machine import CHECKOUT, SAMPLES
from hosts.windows_git import windows_git
from hosts.windows_project import WindowsProject, ended
from hosts.wine import windows
from support.agents import AGENT, write_agent
from support.shelf import BAD, GOOD, SCRIPT, culprits
from support.small_projects import bundle_of, commit, public_key, pyproject
from support.watching import assert_follows_saves

pytestmark = [
    pytest.mark.long,
    pytest.mark.needs("micromamba", "uv", "apt-get", "make"),
    pytest.mark.xdist_group("wine with an engine"),
]


@pytest.fixture(scope="module")
def make_user(tmp_path_factory, shared_folder, make_project):
    """Makes users of Windows who share an engine and a cache. Both start empty."""
    top = tmp_path_factory.mktemp("windows")
    indexes = [shared_folder / "wheels", *SAMPLES.glob("*/index")]
    with tempfile.TemporaryDirectory() as folder, own_docker(folder, tcp=True) as engine:
        variables = {
            "DOCKER_HOST": engine.tcp_address,
            "SAMERUN_CACHE": top / "cache",
            "PIP_FIND_LINKS": " ".join(f"file:///Z:{index}" for index in indexes),
        }
        yield lambda path: WindowsProject(path, windows(), variables, [windows_git()])
    shutil.rmtree(top)


@pytest.fixture
def user(make_user, tmp_path):
    return make_user(tmp_path / "Zoë's work")


@pytest.fixture
def clone(user, upstream):
    user.git("clone", "--quiet", upstream.folder, ".")
    assert (user.folder / "tests/café.txt").read_bytes() == b"one\r\ntwo\r\n"
    return user


def test_init_and_lock_write_what_they_write_on_linux(clone):
    clone.git("switch", "--quiet", "--detach", "bare")
    clone.samerun("init")
    clone.samerun("lock")
    clone.git("add", ".")
    assert "samerun.lock/containers/" in clone.git("status", "--porcelain")
    assert clone.git("diff", "--cached", "v1.2") == ""


def test_a_release_is_the_same_as_on_linux(clone, upstream):
    clone.samerun("keygen", "../mine.key")
    clone.samerun("release", "--key", "../mine.key")
    bundles = [bundle_of(upstream), bundle_of(clone)]
    trust = ["--trust", public_key(upstream), "--trust", clone.folder.parent / "mine.key.pub"]
    for reader in (upstream, clone):
        compared = reader.samerun("compare", *bundles, *trust, "--json").json
        assert [cell["result"] for cell in compared["cells"]] == ["same"]
    assert clone.git("status", "--porcelain") == ""


def test_a_result_is_reused_until_an_edit(clone):
    def reuse(*arguments, **options):
        [cell] = clone.samerun("run", "--json", *arguments, **options).json["cells"]
        return cell["reused"]

    assert (reuse("--fresh"), reuse()) == (False, True)
    clone.write("src/demo/__init__.py", b"def double(number):\r\n    return 3 * number\r\n")
    assert not reuse(status=1)
    reuse("--", "tests\\test_demo.py::test_files")


def test_a_watch_follows_saves(clone):
    assert_follows_saves(clone, encoding="utf-8")


def test_two_runs_at_once_share_an_empty_cache(make_user, upstream, tmp_path):
    users = [make_user(tmp_path / name) for name in ("one", "two")]
    for user in users:
        user.git("clone", "--quiet", upstream.folder, ".")
        user.environment["SAMERUN_CACHE"] = tmp_path / "cache"
    running = [user.start("run", "--json") for user in users]
    first, second = (ended(process).json["cells"] for process in running)
    assert first[0]["verdict_digest"] == second[0]["verdict_digest"]
    assert list((tmp_path / "cache/scratch").iterdir()) == []
    users[0].samerun("release")  # it hashes each entry of the cache again
    users[1].samerun("cache", "--prune")
    assert list((tmp_path / "cache").glob("blobs/*")) == []


def test_a_model_is_asked_once_and_then_replayed(make_user, greeters, provider):
    user = make_user(greeters.folder)
    write_agent(user, provider.url, "primary:a", check="record = true")
    user.write(
        "agent.py", AGENT.replace("os.urandom(8).hex()", '"Hi"').replace("os.urandom(8)", "answer")
    )
    [asked] = user.samerun("run", "--allow-routes", "--json").json["cells"]
    [replayed] = user.samerun("run", "--replay", "--json").json["cells"]
    assert len(provider.log) == 1
    assert (asked["attribution"], replayed["status"]) == ("as-planned", "as-expected")
    log = user.folder / replayed["folder"].replace("\\", "/") / "log.txt"
    assert "Hello there" in log.read_text()


def test_a_shell_takes_input_and_gives_its_status(clone):
    done = clone.samerun("shell", typed="cat tests/café.txt; exit 7\n", status=7)
    assert done.out == "one\ntwo\n"


def test_written_files_get_the_line_ends_of_the_checkout(clone):
    with open(clone.folder / "samerun.toml", "a") as plan:
        plan.write('[checks.grow]\ncommand = ["sh", "-c", "echo three >> tests/café.txt"]\n')
    clone.samerun("run", "--check", "grow", "--write", status=None)
    assert (clone.folder / "tests/café.txt").read_bytes() == b"one\r\ntwo\r\nthree\r\n"


def test_an_audit_finds_the_added_file(make_user, tmp_path):
    user = make_user(tmp_path / "work")
    repository = SAMPLES / "format-8/audited.git-bundle"
    done = user.samerun("audit", "sampleaudited==1.0", "--git", repository, "--json", status=1)
    (package,) = done.json["packages"]
    results = sorted(archive["result"] for archive in package["archives"])
    assert results == ["differs", "identical", "same-contents"]
    assert package["files"][0] == "sampleaudited/added.py"
    assert (user.folder / "dist/audit-sampleaudited-1.0.zip").is_file()


def test_a_bisection_finds_the_commit(make_user, make_project, tmp_path):
    user = make_user(tmp_path / "work")  # the shell of our Git takes no apostrophe
    shop = make_project(tmp_path / "shop")
    build = pyproject("srshop", ["flit_core"], "flit_core.buildapi")
    commit(shop, {"pyproject.toml": build, "README.md": "", "srshop.py": GOOD}, tag="v1.0")
    good = commit(shop, {"a.txt": "1"})
    bad = commit(shop, {"srshop.py": BAD})
    commit(shop, {"a.txt": "2"})
    user.write("repro.py", SCRIPT.replace("\n", "\r\n").encode())
    search = ["repro.py", "--git", "..\\shop", "--good", "v1.0", "--python", "3.11", "--json"]
    assert culprits(user.samerun("bisect", *search)) == [("srshop", good, bad)]


@pytest.mark.parametrize(
    "name", ["path", "releases", "git", "rules", "recorded", "replayed", "facts", "members"]
)
def test_a_stored_sample_reruns_to_the_same_verdicts(user, name):
    [bundle] = SAMPLES.glob(f"*/{name}.zip")
    clones = {
        "git": [
            f"--git={each}=Z:{SAMPLES}/format-1/halves.git-bundle" for each in ("tag", "commit")
        ],
        "members": [f"--git=sample-remote=Z:{SAMPLES}/format-6/remote.git-bundle"],
    }
    arguments = [bundle, "--trust", bundle.with_suffix(".pub"), *clones.get(name, []), "--json"]
    cells = user.samerun("rerun", *arguments).json["comparison"]["cells"]
    assert {cell["result"] for cell in cells} == {"same"}


def test_the_workflows_script_passes_in_a_checkout_of_windows(user):
    user.git("clone", "--quiet", CHECKOUT, ".")
    own = {"PYTHONPATH": user.folder / "pipeline"}
    user.samerun("--engine", program=["tests/hosts/this_machine.py"], env=own)
