import hashlib
import json
import re
import shutil

import pytest

from support.wheels import make_greeters, make_wheel

CHECK = '[checks.c]\ncommand = ["python", "-c", "import greeter"]'


def plan(project, requirements=(), snapshot="", release="greeter==2.0"):
    head = f'name = "p"\npython = "3.11"\nrequirements = {json.dumps(list(requirements))}'
    project.plan(head, f'[snapshots.s]\npypi = "{release}"\n{snapshot}', CHECK)


def locks(project):
    return {
        path.parent.name: path.read_text()
        for path in project.folder.glob("samerun.lock/*/p.lock.json")
    }


def pinned(project):
    (image,) = json.loads(locks(project)["containers"])["images"]
    return {wheel["name"]: wheel["version"] for wheel in image["spec"]["wheels"]}


@pytest.fixture(autouse=True)
def _greeters_on_the_index(index):
    make_greeters(index.folder)


@pytest.fixture
def unseen(tmp_path):
    """Text that makes a wheel new to the shared cache."""
    return f"# {tmp_path} {tmp_path.stat().st_ctime_ns}\n"


@pytest.mark.slow
def test_a_lock_holds_hashes_and_no_address(project, index):
    wheel = index.folder / "greeter-2.0-py3-none-any.whl"
    plan(project, snapshot='blobs = ["greeter/*.py"]')
    project.samerun("lock")
    (source,) = json.loads(locks(project)["snapshots"])["snapshots"]["s"]["sources"]
    assert source["archive"]["sha256"] == hashlib.sha256(wheel.read_bytes()).hexdigest()
    assert "://" not in "".join(locks(project).values())

    shutil.unpack_archive(wheel, project.folder / "unpacked", "zip")
    for arguments in (["init"], ["add", "."]):
        project.git("-C", "unpacked", *arguments)
    assert source["git_tree"] == project.git("-C", "unpacked", "write-tree").strip()
    shown = project.samerun("verify-sources").out
    for path in ("greeter/__init__.py", "greeter/cli.py"):
        blob = project.git("hash-object", f"unpacked/{path}").strip()
        assert source["blobs"][path]["git"] == blob
        assert f"observed  {blob}  {path}" in shown


@pytest.mark.slow
def test_dependencies_are_resolved_for_the_images_python(project, index):
    requires = ["left", "right[more]", "windows; os_name == 'nt'", "old; python_version < '3.11'"]
    make_wheel(index.folder, "app", "1", requires=requires)
    make_wheel(index.folder, "left", "1", requires=["shared<2", "app"])
    requires = ["shared", "bonus; extra == 'more'"]
    make_wheel(index.folder, "right", "1", requires=requires, metadata="Provides-Extra: more\n")
    make_wheel(index.folder, "right", "2", requires=["shared>=2"])
    for version in ("1", "1.5rc1", "2"):
        make_wheel(index.folder, "shared", version)
    make_wheel(index.folder, "bonus", "1")
    make_wheel(index.folder, "bonus", "2", metadata="Requires-Python: >=3.12\n")
    make_wheel(index.folder, "bonus", "3", tag="cp312-cp312-manylinux2014_x86_64")
    index.yanked.add(make_wheel(index.folder, "bonus", "4").name)
    plan(project, release="app==1")
    project.samerun("lock")
    assert pinned(project) == {"left": "1", "right": "1", "shared": "1", "bonus": "1"}

    plan(project, release="app==1", snapshot="dependencies = false")
    project.samerun("lock")
    assert pinned(project) == {}


@pytest.mark.slow
def test_pins_stay_until_update(project, index):
    make_wheel(index.folder, "kept", "1")
    make_wheel(index.folder, "added", "1")
    plan(project, ["kept"])
    project.samerun("lock")
    before = locks(project)
    make_wheel(index.folder, "kept", "2")
    project.samerun("lock")
    assert locks(project) == before

    plan(project, ["kept", "added"])
    assert (
        "requirements changed.\nRun `samerun lock`."
        in project.samerun("run", "--locked", status=2).err
    )
    project.samerun("lock")
    assert pinned(project) == {"kept": "1", "added": "1"}
    project.samerun("lock", "--update")
    assert pinned(project) == {"kept": "2", "added": "1"}


@pytest.mark.slow
@pytest.mark.parametrize("states_hashes", [True, False])
def test_changed_bytes_under_a_locked_name_are_refused(project, index, states_hashes):
    index.states_hashes = states_hashes
    plan(project)
    project.samerun("lock")
    before = locks(project)
    make_wheel(index.folder, "greeter", "2.0", {"greeter.py": "swapped = True"})
    said = project.samerun("lock", status=2).err
    assert "greeter-2.0-py3-none-any.whl" in said and "lock --update" in said
    assert locks(project) == before
    project.samerun("lock", "--update")
    assert locks(project) != before


@pytest.mark.slow
def test_a_download_that_differs_from_the_lock_is_not_kept(project, index, tmp_path):
    plan(project)
    project.samerun("lock")
    swapped = make_wheel(index.folder, "greeter", "2.0", {"greeter.py": ""}).read_bytes()
    cache = tmp_path / "empty-cache"
    said = project.samerun("verify-sources", status=2, env={"SAMERUN_CACHE": cache}).err
    assert hashlib.sha256(swapped).hexdigest() in said and "try another mirror" in said
    assert not any(file.read_bytes() == swapped for file in cache.rglob("*") if file.is_file())


@pytest.mark.container
def test_an_edited_blob_id_stops_the_run_before_any_cell(project):
    plan(project, snapshot='blobs = ["greeter/cli.py"]')
    project.samerun("lock")
    paths = {
        folder: project.folder / "samerun.lock" / folder / "p.lock.json"
        for folder in locks(project)
    }
    old = locks(project)["snapshots"]
    new = old.replace(
        json.loads(old)["snapshots"]["s"]["sources"][0]["blobs"]["greeter/cli.py"]["git"], "0" * 40
    )
    paths["snapshots"].write_text(new)
    assert "not a pair" in project.samerun("run", status=2).err

    digests = [hashlib.sha256(text.encode()).hexdigest() for text in (old, new)]
    paths["containers"].write_text(locks(project)["containers"].replace(*digests))
    assert (
        "greeter/cli.py of the snapshot 's' hashes to"
        in project.samerun("run", "--fresh", status=2).err
    )
    assert "DIFFERS" in project.samerun("verify-sources", status=2).out
    assert not list(project.folder.rglob("run.json"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "cause", "next_step"),
    [
        ({"snapshot": f'sha256 = "{"0" * 64}"'}, "not the `sha256`", "correct the plan"),
        ({"snapshot": f'blobs = {{ "greeter/cli.py" = "{"0" * 40}" }}'}, "plan states", "correct"),
        ({"snapshot": 'blobs = ["nothing/*"]'}, "has no file nothing/*", "Paths start"),
        ({"release": "greeter==3"}, "No index has greeter==3", "2.0, 1.0"),
        ({"release": "native==1"}, "no wheel for Python 3.11", "release or Python."),
        ({"requirements": ["native"]}, "no wheel or sdist for Python 3.11", "Choose a release"),
        ({"requirements": ["nowhere"]}, "No index has nowhere", "pip config list"),
        ({"requirements": ["two<2", "two>1"]}, "cannot all be met", "Loosen"),
    ],
)
def test_what_cannot_be_locked_says_why_and_writes_nothing(
    project, index, arguments, cause, next_step
):
    make_wheel(index.folder, "native", "1", tag="cp312-cp312-manylinux2014_x86_64")
    for version in "12":
        make_wheel(index.folder, "two", version)
    plan(project, **arguments)
    said = project.samerun("lock", status=2).err
    assert cause in said and next_step in said
    assert [path.name for path in project.folder.iterdir()] == ["samerun.toml"]


@pytest.mark.slow
def test_a_failing_mirror_is_named(project, index):
    index.interfere = lambda handler: handler.send_error(503) or True
    plan(project)
    said = project.samerun("lock", status=2).err
    assert "page for greeter: HTTP 503" in said and "pip config list" in said
    assert locks(project) == {}


def test_a_failing_conda_mirror_is_named(project, index):
    index.interfere = lambda handler: handler.send_error(403) or True
    plan(project)
    said = project.samerun("lock", status=2, env={"CONDA_CHANNEL_ALIAS": index.url}).err
    assert index.url.replace("index/", "***") in said and ".condarc" in said


@pytest.mark.slow
def test_a_download_that_breaks_off_is_tried_again(project, index, unseen):
    wheel = make_wheel(index.folder, "greeter", "2.0", {"greeter.py": unseen})
    cuts = iter([True])

    def break_off(handler):
        if not (handler.path.endswith(".whl") and next(cuts, False)):
            return False
        handler.send_response(200)
        handler.send_header("Content-Length", str(wheel.stat().st_size))
        handler.end_headers()
        return handler.wfile.write(wheel.read_bytes()[:100])

    index.interfere = break_off
    plan(project)
    project.samerun("lock")
    assert sum(path.endswith(".whl") for path in index.requests) == 2
    assert hashlib.sha256(wheel.read_bytes()).hexdigest() in locks(project)["snapshots"]


@pytest.mark.container
def test_locks_belong_to_their_plan_and_survive_new_checks_and_crlf(project):
    other = project.write("snapshots/test_output.json", "someone else's")
    plan(project)
    project.samerun("run")
    for path in project.folder.glob("samerun.lock/*/p.lock.json"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    with open(project.folder / "samerun.toml", "a") as file:
        file.write('\n[checks.more]\ncommand = ["true"]\n')
    assert len(project.samerun("run", "--json").cells) == 2
    assert other.read_text() == "someone else's"


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:-20], "not valid JSON"),
        (lambda text: re.sub(r'"format": \d', '"format": 9', text), "Upgrade samerun"),
    ],
)
def test_a_damaged_or_newer_lock_is_named(greeters, damage, cause):
    lock = greeters.folder / "samerun.lock/containers/greetings.lock.json"
    lock.write_text(damage(lock.read_text()))
    said = greeters.samerun("run", status=2).err
    assert "samerun.lock/containers/greetings.lock.json" in said and cause in said
