"""`release --dist`, from a project to the files to upload."""

import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from samerun.errors import SamerunError
from samerun.project.plan import Project
from samerun.release.dist.folder import UploadFolder
from support.small_projects import (
    ANY_CHECK,
    HEAD,
    HERE,
    bundle_of,
    commit,
    contents,
    public_key,
    pyproject,
    python_check,
)
from support.wheels import make_wheel

SAMPLE = Path(__file__).parents[2] / "attestations/samples/format-3/ssh.zip"
WHEEL, SDIST = "demo-1.0-py2.py3-none-any.whl", "demo-1.0.tar.gz"
IMPORTS = python_check("import demo")


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def write_package(project, rest='version = "1.0"'):
    project.write("pyproject.toml", pyproject("demo", ["flit_core"], "flit_core.buildapi", rest))
    project.write("README.md", "A sample.\n")
    project.write("demo.py", "")
    project.git("init")
    project.git("add", "demo.py", "README.md", "pyproject.toml")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["dist"], "but dist/demo.zip goes there"),
        (["."], "but dist/demo.zip goes there"),
        (["link"], "but dist/demo.zip goes there"),
        (["dist/demo.zip/inner"], "but dist/demo.zip goes there"),
        (["new", "--junit", "new/junit.xml"], "but new/junit.xml goes there"),
        (["full"], "but it has .hidden, demo-0.9.tar.gz."),
        (["samerun.toml/inner"], "samerun.toml is not a folder"),
    ],
)
def test_a_folder_that_would_hold_more_is_refused_before_anything_runs(project, arguments, words):
    project.plan(HEAD, HERE, ANY_CHECK)
    project.write("full/demo-0.9.tar.gz", "the only copy")
    project.write("full/.hidden", "")
    (project.folder / "link").symlink_to("dist")
    assert words in project.samerun("release", "--dist", *arguments, status=2).err
    assert not (project.folder / "samerun.lock").exists()
    assert len(files_in(project.folder / "full")) == 2


@pytest.mark.parametrize(
    ("snapshots", "words"),
    [
        (f"{HERE}sdist = false\n", "nothing to upload"),
        ('[snapshots.here]\npypi = "greeter==1.0"\n', "nothing to upload"),
        (f'{HERE}[snapshots.built]\nwheels = "*.whl"\n', "No check runs on the snapshot 'built'"),
    ],
)
def test_a_plan_with_nothing_to_upload_is_refused_before_anything_runs(project, snapshots, words):
    project.plan(HEAD, snapshots, ANY_CHECK, 'snapshots = ["here"]')
    assert words in project.samerun("release", "--dist", "upload", status=2).err
    assert [path.name for path in project.folder.iterdir()] == ["samerun.toml"]


class TestEarlierFiles:
    @pytest.fixture
    def folder(self, project, monkeypatch, tmp_path):
        """A folder with the files of an earlier bundle, which has been moved aside."""
        monkeypatch.setenv("SAMERUN_CACHE", str(tmp_path / "cache"))
        plan = project.plan(HEAD, HERE, ANY_CHECK)
        project.write("dist/demo-earlier.zip", SAMPLE.read_bytes())
        project.write("dist/another.zip", "not a bundle")
        for path, data in contents(SAMPLE).items():
            if path.endswith((".whl", ".tar.gz")):
                project.write(f"upload/{Path(path).name}", data)
        return UploadFolder(project.folder / "upload", Project(plan), bundle_of(project))

    def test_they_are_replaced(self, folder):
        assert len(folder.replaceable_files()) == 2
        folder.write({WHEEL: [b"new"]})
        assert files_in(folder.path) == {WHEEL: b"new"}

    def test_an_edited_one_is_kept(self, folder):
        (wheel,) = folder.path.glob("*.whl")
        wheel.write_bytes(b"edited")
        with pytest.raises(SamerunError, match=f"but it has {wheel.name}. "):
            folder.write({WHEEL: [b"new"]})
        assert wheel.read_bytes() == b"edited"

    def test_a_wheel_among_a_snapshots_sources_is_kept(self, folder):
        (folder.path / "other-2.0-py3-none-any.whl").write_text("theirs")
        with zipfile.ZipFile(folder.bundle.with_name("demo-earlier.zip"), "a") as bundle:
            top = bundle.namelist()[0].partition("/")[0]
            bundle.writestr(f"{top}/sources/here/upload/other-2.0-py3-none-any.whl", "theirs")
        with pytest.raises(SamerunError, match="but it has other-"):
            folder.replaceable_files()

    def test_they_stay_if_a_new_file_cannot_be_written(self, folder):
        before = files_in(folder.path)
        with pytest.raises(SamerunError, match="too long"):
            folder.write({WHEEL: [b"new"], "a" * 300: [b""]})
        with pytest.raises(FileNotFoundError):
            folder.write({WHEEL: [b"new"], SDIST: map(Path.read_bytes, [folder.path / "gone"])})
        assert files_in(folder.path) == before


@pytest.mark.container
def test_the_tested_files_are_written_only_while_every_cell_is_as_expected(project):
    declared = '[checks.known]\ncommand = ["false"]\nexpect = [{ tests = "command" }]\n'
    project.plan(HEAD, HERE, IMPORTS, declared)
    write_package(project)
    project.samerun("lock")
    commit(project)
    upload, release = project.folder / "upload", ["release", "--dist", "upload"]

    shown = project.samerun(*release).out
    assert f"into upload:\n  {WHEEL}  tested by 2 cells\n  {SDIST} " in shown
    first, held = files_in(upload), contents(bundle_of(project))
    folder = "builds/snapshots/here/3.11-linux-64"
    assert first == {name: held[f"{folder}/{name}"] for name in (WHEEL, SDIST)}
    verify = ["verify", bundle_of(project), "--trust", public_key(project), "--file"]
    shown = project.samerun(*verify, *upload.iterdir()).out
    assert "2 cells tested a wheel that was built from this sdist" in shown
    assert "Files tested: yes, 2 of 2" in shown

    # The files enter no snapshot, and a release that fails leaves them alone.
    assert all(cell["reused"] for cell in project.samerun("run", "--json").cells.values())
    commit_only = ["commit", "--all", "--message", "Change something"]
    project.plan(HEAD, HERE, IMPORTS, declared.replace("false", "true"))
    write_package(project, 'version = "2.0"')
    project.git(*commit_only)
    assert "Nothing was written to upload" in project.samerun(*release, status=1).out
    assert files_in(upload) == first
    assert not any("upload/" in path for path in contents(bundle_of(project)))

    project.plan(HEAD, HERE, IMPORTS)
    project.git(*commit_only)
    document = project.samerun(*release, "--json").json
    written = [found["file"] for found in document["distributions"]]
    assert (
        written
        == sorted(files_in(upload))
        == [name.replace("1.0", "2.0") for name in (WHEEL, SDIST)]
    )
    subprocess.run(["twine", "check", "--strict", *upload.iterdir()], check=True)


@pytest.mark.container
def test_what_cannot_be_uploaded_stops_the_release_before_any_cell(project):
    project.plan(HEAD, HERE, IMPORTS)
    for rest, words in {
        'version = "1.0+local"': "its version has the local part +local",
        'version = "1.0"\nclassifiers = ["Private :: Do Not Upload"]': "nothing to upload",
    }.items():
        write_package(project, rest)
        assert words in project.samerun("release", "--dist", "upload", status=2).err
    assert not any((project.folder / name).exists() for name in ("upload", "dist", ".samerun"))


@pytest.mark.container
def test_wheels_from_elsewhere_are_written_and_each_reader_learns_which_are_untested(project):
    project.plan(HEAD, HERE, '[snapshots.built]\nwheels = "wheelhouse/*.whl"\n', IMPORTS)
    write_package(project)
    wheelhouse = project.folder / "wheelhouse"
    linux, windows = (
        make_wheel(wheelhouse, "demo", "1.0", tag=f"cp311-abi3-{platform}").name
        for platform in ("manylinux_2_17_x86_64.manylinux_2_17_aarch64", "win_amd64")
    )
    project.write(".gitignore", "wheelhouse\n")
    project.samerun("lock")
    commit(project)
    upload = project.folder / "dist/upload"

    shown = project.samerun("release", "--dist", upload).out
    assert f"{windows} built elsewhere, tested by no cell" in " ".join(shown.split())
    assert files_in(upload).keys() == {SDIST, linux, windows}
    assert files_in(upload).items() > files_in(wheelhouse).items()

    shutil.rmtree(wheelhouse)
    verify = ["verify", bundle_of(project), "--trust", public_key(project)]
    held = contents(bundle_of(project))
    for page in (
        project.samerun(*verify).out,
        held["README.md"].decode(),
        held["report.html"].decode(),
    ):
        assert "samerun did not build its 2 wheels, and no cell tested 1 of them" in page
        assert windows in page
    document = project.samerun(*verify, "--json", "--file", *upload.iterdir(), status=1).json
    results = {Path(file["path"]).name: file["result"] for file in document["files"]}
    assert results == {SDIST: "tested", linux: "tested", windows: "untested"}
    foreign = [found for found in document["distributions"] if not found["built_here"]]
    assert {found["file"]: len(found["cells"]) for found in foreign} == {linux: 1, windows: 0}
