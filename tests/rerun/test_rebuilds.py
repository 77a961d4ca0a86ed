"""Snapshots that repeat a build, and downloads from an index, through every command."""

import hashlib
import json
import shutil
from base64 import b64decode

import pytest

from samerun import api
from samerun.core.formats.locks import SnapshotLock
from support.cluster import cluster
from support.small_projects import (
    HEAD,
    bundle_of,
    cached,
    commit,
    contents,
    lock_of,
    make_sdist,
    public_key,
    released_once,
    spec_of,
    versions,
)
from support.two_platforms import ON_ARM
from support.wheels import make_wheel

pytestmark = pytest.mark.container

WHEEL, SDIST = "rbmain-1.0-py3-none-any.whl", "rbmain-1.0.tar.gz"
# Its files show what built them, and when. It asks for rbhelper, which needs rbinner.
BACK_END = """
import io, os, tarfile, zipfile
METADATA = "Metadata-Version: 2.1\\nName: rbmain\\nVersion: 1.0\\n"
METADATA += "Requires-Dist: rbnowhere; platform_machine == 'aarch64'\\n"
TAGS = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n"
def get_requires_for_build_wheel(*_):
    return ["rbhelper"]
def build_wheel(folder, *_, **__):
    import rbhelper
    code = f"MADE = {rbhelper.VERSION, os.environ['SOURCE_DATE_EPOCH']}"
    if os.path.exists("random"):
        code += f"  # {os.urandom(8).hex()}"
    with zipfile.ZipFile(f"{folder}/rbmain-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr(zipfile.ZipInfo("rbmain.py"), code)
        wheel.writestr(zipfile.ZipInfo("rbmain-1.0.dist-info/METADATA"), METADATA)
        wheel.writestr(zipfile.ZipInfo("rbmain-1.0.dist-info/WHEEL"), TAGS)
        wheel.writestr(zipfile.ZipInfo("rbmain-1.0.dist-info/RECORD"), "")
    return "rbmain-1.0-py3-none-any.whl"
def build_sdist(folder, *_):
    with tarfile.open(f"{folder}/rbmain-1.0.tar.gz", "w:gz") as sdist:
        member = tarfile.TarInfo("rbmain-1.0/PKG-INFO")
        member.size = len(METADATA)
        sdist.addfile(member, io.BytesIO(METADATA.encode()))
    return "rbmain-1.0.tar.gz"
"""
SOURCE = {"pyproject.toml": '[build-system]\nrequires = ["rbback<2"]\nbuild-backend = "rbback"\n'}
SNAPSHOT = """
[snapshots.main]
pypi = "rbmain==1.0"
sdist = true
build_only = "wheel"
build_constraints = ["rbhelper<2", "rbstranger==1.0", "rbarm<2"]
source_date = "2020-01-01T00:00:00Z"
"""
SAME_BYTES = "import sys; a, b = (open(p, 'rb').read() for p in sys.argv[1:]); assert a == b"


def sha256_of(file):
    return hashlib.sha256(file.read_bytes()).hexdigest()


def comparing(published):
    """The download of this wheel, and a check that the rebuilt one has its bytes."""
    path = f"published/{published.name}"
    command = ["python", "-c", SAME_BYTES, path, f"dist/{WHEEL}"]
    return (
        f'[downloads."{path}"]\npypi = "rbmain==1.0"\nsha256 = "{sha256_of(published)}"\n'
        f'[checks.same]\ninputs = "published"\ncommand = {json.dumps(command)}\n'
    )


def publish(folder, monkeypatch):
    for version in ("1.0", "2.0"):
        make_wheel(folder, "rbback", version, {"rbback.py": BACK_END})
        only_on_arm = "rbarm; platform_machine == 'aarch64'"
        make_wheel(folder, "rbhelper", version, requires=["rbinner", only_on_arm])
        make_wheel(folder, "rbarm", version)
    make_wheel(folder, "rbinner", "1.0")
    # It makes the back end seem to ask for it.
    hook = (
        "import rbback; rbback.get_requires_for_build_wheel = lambda *_: ['rbhelper', 'rbstranger']"
    )
    make_wheel(folder, "rbstranger", "1.0", {"rbstranger.pth": hook})
    make_sdist(folder, "rbmain", "1.0", SOURCE)
    monkeypatch.syspath_prepend(folder / "rbhelper-1.0-py3-none-any.whl")
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1577836800")
    exec(BACK_END, back_end := {})
    back_end["build_wheel"](folder)


@pytest.fixture
def signer(make_project, shared_folder):
    """Someone with a thin bundle and `full.zip`, which show that a wheel can be rebuilt."""
    shelf = shared_folder / "rebuilds-shelf"
    settings = {"PIP_FIND_LINKS": str(shelf), "PIP_NO_INDEX": "1"}

    def fill(project):
        with pytest.MonkeyPatch.context() as monkeypatch:
            publish(shelf, monkeypatch)
        project.environment |= settings
        project.plan(HEAD, SNAPSHOT, comparing(shelf / WHEEL))
        project.samerun("release", "--full", "--output", "full.zip")

    project, _ = released_once(make_project, shared_folder / "rebuilds-signer", fill)
    project.environment |= settings
    project.shelf = shelf
    return project


@pytest.fixture
def own(signer, project):
    """A copy of the signer's plan, locks and index, to edit."""
    shutil.copytree(signer.folder / "samerun.lock", project.folder / "samerun.lock")
    shutil.copy(signer.folder / "samerun.toml", project.folder)
    project.shelf = shutil.copytree(signer.shelf, project.folder.with_name("shelf"))
    project.environment |= {"PIP_FIND_LINKS": str(project.shelf), "PIP_NO_INDEX": "1"}
    return project


def edit_builder(project, edit):
    lock = lock_of(project, "containers")
    edit(next(image for image in lock["images"] if image["purpose"] == "build")["spec"])
    project.write("samerun.lock/containers/demo.lock.json", json.dumps(lock))


def entry(project, name, version):
    file = project.shelf / f"{name}-{version}-py3-none-any.whl"
    facts = {"file": file.name, "size": file.stat().st_size, "sha256": sha256_of(file)}
    return {"origin": "pypi", "name": name, "version": version, **facts}


def statement(bundle, kind):
    (envelope,) = (text for path, text in contents(bundle).items() if f"ns/{kind}-" in path)
    return json.loads(b64decode(json.loads(envelope)["payload"]))


def test_a_stranger_rebuilds_the_wheel_and_gets_the_published_one_from_their_index(
    project, signer, index
):
    shutil.copytree(signer.shelf, index.folder, dirs_exist_ok=True)
    done = project.samerun("rerun", bundle_of(signer), "--json")
    assert done.json["comparison"]["result"] == "same" and done.json["unchecked"] == []
    assert "The built wheels" not in done.err  # which would seem to speak of the published one
    assert b"--allow-downloads" not in contents(bundle_of(signer))["README.md"]


@pytest.mark.parametrize("states_hashes", [True, False])
def test_the_download_is_held_against_the_index_though_the_bundle_has_it(
    project, signer, index, states_hashes
):
    shutil.copytree(signer.shelf, index.folder, dirs_exist_ok=True)
    index.states_hashes, full = states_hashes, signer.folder / "full.zip"
    assert f"downloads/published/{WHEEL}" in contents(full)
    if not states_hashes:
        assert project.samerun("rerun", full, "--json").json["unchecked"] == []
    (index.folder / WHEEL).write_text("what was really published")
    said = project.samerun("rerun", full, status=1).err
    assert f"{WHEEL}: your index has this file of rbmain 1.0 with other bytes" in said
    (index.folder / WHEEL).unlink()
    assert "but no such file of it" in project.samerun("rerun", full, status=1).err


def test_a_download_from_the_index_needs_no_approval_and_must_have_its_hash(project, index):
    wheel = make_wheel(index.folder, "rbdata", "1.0", {"data": str(project.folder)})
    project.plan(
        HEAD,
        f'[downloads."{wheel.name}"]\npypi = "RbData==1"\nsha256 = "{sha256_of(wheel)}"',
        f'[checks.c]\ninputs = "*.whl"\ncommand = ["test", "-s", "{wheel.name}"]',
    )
    cached(project, sha256_of(wheel)).unlink(missing_ok=True)
    original = wheel.read_bytes()
    wheel.write_text("other")
    assert f"The download {wheel.name} failed" in project.samerun("run", status=2).err
    wheel.write_bytes(original)
    project.samerun("run")


def test_nothing_passes_for_tested(signer):
    files = [signer.shelf / WHEEL, signer.shelf / SDIST]
    verified = api.verify(bundle_of(signer), public_key(signer), files=files)
    assert [file.result for file in verified.files] == ["untested", "untested"]
    assert verified.exit_status == 1
    result = statement(bundle_of(signer), "test-result")
    assert not {WHEEL, SDIST} & {subject["name"] for subject in result["subject"]}
    given = {
        file["name"]: file["digest"]["sha256"] for file in result["predicate"]["configuration"]
    }
    assert all(given[file.name] == sha256_of(file) for file in files)
    assert "nothing to upload" in signer.samerun("release", "--dist", "upload", status=2).err


def test_the_bundle_says_how_the_wheel_was_built(signer):
    built = statement(bundle_of(signer), "wheel")["predicate"]["buildDefinition"]
    assert built["externalParameters"]["source_date"] == "2020-01-01T00:00:00Z"
    trust = ("--trust", public_key(signer))
    said = signer.samerun("why", bundle_of(signer), "command", *trust).out
    for words in ("a file of rbmain==1.0", "not installed", "2020-01-01", "rbhelper<2"):
        assert words in said
    said = signer.samerun("verify", bundle_of(signer), *trust).out
    assert "rbmain==1.0, wheel built and not installed" in said


@pytest.mark.parametrize("name", ["rbhelper", "rbback"])
def test_a_lock_that_breaks_a_bound_is_stale(own, name):
    def add_first(spec):  # so that the right release, which is still there, could hide it
        spec["wheels"].insert(0, entry(own, name, "2.0") | {"name": name.title(), "version": "1.0"})

    edit_builder(own, add_first)
    assert f"which does not meet {name}<2" in own.samerun("release", status=2).err


def test_a_lock_may_not_build_with_another_python_or_not_at_all(own):
    lock = lock_of(own, "containers")
    (builder,) = (image for image in lock["images"] if image["purpose"] == "build")
    builder["python"], builder["spec"]["python"] = "3.11", "3.12"
    own.write("samerun.lock/containers/demo.lock.json", json.dumps(lock))
    assert "is built with Python 3.12, but the plan" in own.samerun("release", status=2).err

    snapshots = own.folder / "samerun.lock/snapshots/demo.lock.json"
    edited = SnapshotLock.model_validate_json(snapshots.read_bytes())
    (source,) = edited.snapshots["main"].sources
    edited.snapshots["main"].sources[0] = source.model_copy(update={"distribution": None})
    snapshots.write_bytes(edited.encode())
    lock["images"].remove(builder)
    lock["request"]["snapshots"] = edited.digest()
    own.write("samerun.lock/containers/demo.lock.json", json.dumps(lock))
    assert "but no image that builds it" in own.samerun("release", status=2).err


def test_a_rerun_refuses_a_builder_with_a_package_that_nothing_asks_for(own):
    edit_builder(own, lambda spec: spec["wheels"].append(entry(own, "rbstranger", "1.0")))
    own.samerun("release")
    said = own.samerun("rerun", bundle_of(own), status=1).err
    assert "is built with rbstranger-1.0-py3-none-any.whl, which neither" in said


def test_another_constraint_is_locked_and_shows_in_a_comparison(own, signer):
    snapshot = SNAPSHOT.replace("rbhelper<2", "rbhelper>=2")
    fails = 'expect = [{ tests = "command", match = "AssertionError" }]'
    own.plan(HEAD, snapshot, comparing(own.shelf / WHEEL), fails)
    assert "build_constraints of the snapshot" in own.samerun("run", "--locked", status=2).err
    own.samerun("lock")
    own.samerun("release")
    trust = ("--trust", public_key(own), "--trust", public_key(signer))
    said = own.samerun("compare", bundle_of(signer), bundle_of(own), *trust, status=1).out
    assert "rbhelper 1.0 -> 2.0 in the build" in said
    said = own.samerun("rerun", bundle_of(own), "--against", "rbhelper==1.0", status=2).err
    assert "installs nothing that a fix could replace" in said


def test_an_unpacked_bundle_runs_with_its_locks(own, signer, make_project):
    own.samerun("unpack", signer.folder / "full.zip", "unpacked")
    plan = ("--plan", "unpacked/samerun.toml")
    own.samerun("run", "--locked", *plan)
    listed = own.samerun("shell", *plan, typed="ls dist published source\n").out
    assert listed.split() == ["dist:", WHEEL, "published:", WHEEL, "source:", "pyproject.toml"]
    assert "is other code" in own.samerun("run", "--write", *plan, status=2).err


def test_a_cell_may_have_another_release_of_the_project(own):
    make_wheel(own.shelf, "rbmain", "0.9")
    code = "import rbmain; assert rbmain.VERSION == '0.9'"
    check = f'[checks.c]\ncommand = ["python", "-c", "{code}"]'
    own.plan(HEAD, SNAPSHOT, 'requirements = "rbmain<1"', check)
    own.samerun("run")


def test_the_sdist_of_a_commit_is_recorded_and_needs_its_repository(own, make_project, tmp_path):
    repository = make_project(tmp_path / "repository")
    commit(repository, SOURCE, tag="v1")
    snapshot = f'[snapshots.tag]\ngit = "{repository.folder}"\nrev = "v1"\nbuild_only = "sdist"'
    own.plan(HEAD, snapshot, f'[checks.c]\ncommand = ["test", "-s", "dist/{SDIST}"]')
    own.samerun("lock")
    assert versions(spec_of(own, "build", "tag")["wheels"]) == {"rbback": "1.0"}
    own.samerun("release", "--full")
    assert [file["name"] for file in statement(bundle_of(own), "wheel")["subject"]] == [SDIST]
    own.samerun("rerun", bundle_of(own))
    assert "--git tag=URL" in own.samerun("unpack", bundle_of(own), "new", status=2).err
    own.samerun("unpack", bundle_of(own), "new", f"--git=tag={repository.folder}")
    own.samerun("run", "--locked", "--plan", "new/samerun.toml")


@pytest.mark.long
def test_a_bisection_keeps_building_in_the_same_way(own):
    make_wheel(own.shelf, "rbtool", "1.0")
    code = f"import rbtool, zipimport; zipimport.zipimporter('dist/{WHEEL}').get_source('rbmain')"
    check = f"""[checks.c]\ncommand = ["python", "-c", "{code}; assert rbtool.VERSION < '2'"]"""
    own.plan(HEAD, 'requirements = "rbtool"', SNAPSHOT, check)
    own.samerun("lock")
    commit(own)
    make_wheel(own.shelf, "rbtool", "2.0")
    own.samerun("lock", "--update")
    assert "rbtool 2.0" in own.samerun("bisect", "--good", "HEAD").out
    (bundle,) = own.folder.glob("dist/*.zip")
    built = {cell.record.wheel_sha256 for cell in api.verify(bundle, public_key(own)).cells}
    assert built == {sha256_of(own.shelf / WHEEL)}


@pytest.mark.long
def test_a_fix_is_built_without_the_keys_of_the_snapshot_that_it_replaces(
    own, make_project, tmp_path
):
    check = """[checks.c]\ncommand = ["test", "-e", "fixed"]\nexpect = [{ tests = "command" }]"""
    own.plan(HEAD, SNAPSHOT.replace('build_only = "wheel"', ""), check)
    own.samerun("lock")
    own.samerun("release")
    commit(checkout := make_project(tmp_path / "checkout"), SOURCE | {"fixed": ""})
    assert "Fixed" in own.samerun("rerun", bundle_of(own), "--against", checkout.folder).out


@pytest.mark.long
def test_another_platform_keeps_the_constraints_and_installs_no_dependency(own, channel):
    own.environment["SAMERUN_RUNTIME"] = "bubblewrap"
    own.samerun("lock", "--update")
    own.samerun("release")
    said = own.samerun("rerun", bundle_of(own), "--allow-downloads", within=ON_ARM, status=3).out
    assert "rbarm 1.0 added" in said and "agree with those" in said

    compiled = make_wheel(own.shelf, "rbmain", "1.0", tag="cp311-cp311-manylinux2014_x86_64")
    own.plan(HEAD, SNAPSHOT, comparing(compiled), 'expect = [{ tests = "command" }]')
    own.samerun("release")
    said = own.samerun("rerun", bundle_of(own), within=ON_ARM, status=2).err
    assert f"needs a build of {compiled.name}" in said


@pytest.mark.long
def test_a_worker_must_build_the_file_that_the_bundle_records(own, tmp_path):
    with cluster(tmp_path, own.environment, [tmp_path / "its-cache"]) as (address, _):
        own.samerun("release", "--scheduler", address)
        make_sdist(own.shelf, "rbmain", "1.1", SOURCE | {"random": ""})
        own.plan(HEAD, SNAPSHOT.replace("n==1.0", "n==1.1"), '[checks.c]\ncommand = ["true"]')
        said = own.samerun("run", "--scheduler", address, status=None).text
    assert f"built different bytes for {WHEEL}" in said
