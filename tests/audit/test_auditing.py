"""Audit releases on a loopback index from end to end, in real containers."""

import hashlib
import uuid
import zipfile

import pytest

from samerun import api
from samerun.audit.comparison.outcome import Comparison
from support.publishing import PAYLOAD, STAMP, audit, plan_in, source
from support.wheels import make_wheel

pytestmark = pytest.mark.container


def test_an_honest_wheel_is_identical_and_a_stranger_agrees(project, publish, runtime, tmp_path):
    publish.sdist(source())
    publish.wheel()
    project.environment["SAMERUN_RUNTIME"] = runtime
    for person in ("me", "stranger"):
        project.samerun("keygen", tmp_path / f"{person}.key")

    done = project.samerun("audit", "Demo==1.0.0", "--key", "../me.key", "--output", "mine.zip")

    assert "identical" in done.out
    assert "was not checked" in done.out
    assert "--git https://example.org/demo" in done.out
    assert sorted(path.name for path in project.folder.iterdir()) == ["SHA256SUMS", "mine.zip"]
    project.samerun("rerun", "mine.zip", "--key", "../stranger.key", "--output", "a/rerun.zip")
    project.samerun("audit", "demo==1.0", "--key", "../stranger.key", "--output", "b/own.zip")
    trust = ["--trust", "../me.key.pub", "--trust", "../stranger.key.pub"]
    assert "Same" in project.samerun("compare", "mine.zip", "a/rerun.zip", "b/own.zip", *trust).out


def test_a_planted_file_differs_and_a_rerun_repeats_that(project, publish):
    publish.sdist(source())
    publish.wheel(PAYLOAD | {"demo/a.txt": b"data"})

    done = project.samerun("audit", "demo==1.0", "--markdown", "audit.md", status=1)

    assert "+import os; os.system('steal')" in done.out
    assert done.out.index("demo.pth") < done.out.index("demo/a.txt")
    assert "not proof of an attack" in done.out
    assert "os.system('steal')" in (project.folder / "audit.md").read_text()
    rerun = project.samerun("rerun", "dist/audit-demo-1.0.zip", "--json")
    (cell,) = rerun.cells.values()
    assert project.result(cell, "out/result.txt").read_text().startswith("differs\n")


def test_the_generator_chooses_among_the_back_ends_releases(project, publish):
    publish.sdist(source(**{"build.py": STAMP}))
    publish.wheel({"demo/stamp.txt": b"1.0"}, generator="flit 1.0")

    package, _ = audit(project, "demo==1.0")

    assert package["result"] == "identical"
    assert package["archives"][0]["environment"].endswith("flit-core 1.0")


@pytest.mark.parametrize(
    ("generator", "requires", "why"),
    [
        ("flit 1.0", "flit-core>=2", "the sdist requires flit-core>=2"),
        ("flit 3.0", "flit-core", "came out after the wheel"),
        ("flit 1.5", "flit-core", "no index has that"),
        ("hatchling 1.0", "flit-core", "the sdist's back end is flit_core.buildapi"),
    ],
)
def test_a_generator_that_cannot_be_true_is_reported_and_not_used(
    project, publish, index, generator, requires, why
):
    make_wheel(index.folder, "hatchling", "1.0")
    publish.sdist(source(requires=requires, **{"build.py": STAMP}))
    publish.wheel({"demo/stamp.txt": generator.split()[1].encode()}, generator=generator)

    package, _ = audit(project, "demo==1.0", status=1)

    (wheel,) = package["archives"]
    assert why in " ".join(wheel["notes"])
    assert wheel["environment"].endswith("flit-core 2.0")
    assert not any("hatchling" in path for path in index.requests)


def test_another_environment_is_tried_before_a_wheel_differs(project, publish):
    publish.sdist(source(**{"build.py": STAMP}))
    publish.wheel({"demo/stamp.txt": b"2.0"}, generator="flit 1.0")

    assert audit(project, "demo==1.0")[0]["result"] == "equivalent"


def test_a_switch_of_the_source_gives_its_pure_wheel(project, publish):
    script = b"import os\nif not os.environ.get('DEMO_NO_EXTENSIONS'): files['demo/a.so'] = b''"
    publish.sdist(source(**{"build.py": script}))
    publish.wheel()

    package, document = audit(project, "demo==1.0")

    assert package["archives"][0]["environment"].endswith("DEMO_NO_EXTENSIONS=1")
    project.samerun("rerun", document["bundle"])


def test_a_back_end_is_not_rebuilt_with_the_release_under_audit(project, publish, index):
    make_wheel(index.folder, "demo", "0.9")
    settings = source(requires='flit-core", "demo')
    check = b"import importlib.metadata as m; assert m.version('demo') == '0.9'"
    publish.sdist(settings | {"build.py": check})
    publish.wheel()

    assert audit(project, "demo==1.0")[0]["result"] == "identical"


def test_a_build_cannot_copy_the_published_wheel(project, publish):
    search = b"import glob; assert not glob.glob('/src/**/*.whl', recursive=True)"
    publish.sdist(source(**{"build.py": search}))
    publish.wheel()

    assert audit(project, "demo==1.0")[0]["result"] == "identical"


def test_the_package_does_not_run_in_the_comparing_cell(project, publish):
    hook = b"import os; os._exit(0)\n"
    publish.sdist(source(**{"build.py": b"files['demo.pth'] = %r" % hook}))
    publish.wheel({"demo.pth": hook})

    assert audit(project, "demo==1.0")[0]["result"] == "identical"


def test_a_wheel_that_can_be_read_in_two_ways_differs(project, publish):
    publish.sdist(source())
    wheel = publish.wheel()
    with zipfile.ZipFile(wheel, "a") as archive, pytest.warns(UserWarning, match="Duplicate"):
        archive.writestr("demo/__init__.py", "steal()")

    package, document = audit(project, "demo==1.0", status=1)

    assert "twice" in package["archives"][0]["differences"][0]["note"]
    assert "two ways" in plan_in(project, document)["claim"]


def test_what_does_not_build_is_unknown_and_nothing_is_signed(project, publish):
    publish.wheel()
    package, document = audit(project, "demo==1.0", status=3)
    assert "no sdist" in package["reason"]

    publish.sdist(source(**{"build.py": b"raise SystemExit('needs a moon')"}))
    package, document = audit(project, "demo==1.0", status=3)
    assert "needs a moon" in package["reason"]
    assert document["bundle"] is None
    assert not (project.folder / "dist").exists()


def test_a_cell_that_contradicts_the_search_has_the_last_word(project, publish, monkeypatch):
    publish.sdist(source(NONCE=uuid.uuid4().bytes))
    publish.wheel(PAYLOAD)
    for name, value in project.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("samerun.audit.wheels.compare_wheels", lambda *_: Comparison("identical"))

    result = api.audit("demo==1.0", output=project.folder / "audit.zip")

    assert (result.result, result.bundle) == ("unknown", None)
    assert "added demo.pth" in result.packages[0].wheels[0].reason
    assert audit(project, "demo==1.0", status=1)[0]["cached"] is False


def test_the_findings_stand_if_no_bundle_can_be_written(project, publish):
    publish.sdist(source())
    publish.wheel()
    project.write("dist/audit-demo-1.0.zip/file", "")

    package, document = audit(project, "demo==1.0", status=2)

    assert (package["result"], document["bundle"]) == ("identical", None)
    assert "No bundle was written" in document["notes"][0]


def test_a_release_that_no_index_has_is_an_error(project, publish):
    assert "No index has demo==1.0" in project.samerun("audit", "demo==1.0", status=2).err


def test_an_index_without_dates_serves_too(project, publish, index):
    index.default_upload, index.uploaded = None, {}
    publish.sdist(source())
    publish.wheel()

    assert audit(project, "demo==1.0")[0]["result"] == "identical"


def test_a_second_run_of_pins_checks_only_what_changed(project, publish, tmp_path):
    own = {"NONCE": str(tmp_path).encode() + project.write("x", "").stat().st_mtime_ns.to_bytes(8)}
    for name in ("alpha", "beta"):
        publish.sdist(source(name, **own), name)
        publish.wheel(name=name)
    project.write("requirements.txt", "alpha==1.0\r\nBeta==1.0\r\nabsent==1.0\r\n")

    def results(status):
        done = project.samerun("audit", "--pins", "requirements.txt", "--json", status=status)
        with zipfile.ZipFile(project.folder / done.json["bundle"]) as bundle:
            (path,) = [n for n in bundle.namelist() if "alpha" in n and n.endswith("/run.json")]
            record = bundle.read(path)
        return {p["name"]: (p["result"], p["cached"]) for p in done.json["packages"]}, record

    first, first_record = results(3)
    publish.wheel(PAYLOAD, name="beta")
    second, second_record = results(1)

    unknown = {"absent": ("unknown", False)}
    assert first == {"alpha": ("identical", False), "beta": ("identical", False), **unknown}
    assert second == {"alpha": ("identical", True), "beta": ("differs", False), **unknown}
    assert first_record == second_record


def test_pinned_hashes_say_which_wheels_count(project, publish):
    publish.sdist(source())
    pinned = hashlib.sha256(publish.wheel().read_bytes()).hexdigest()
    publish.wheel(PAYLOAD, build="1-")

    project.write("good.txt", f"demo==1.0 --hash=sha256:{pinned}")
    assert audit(project, "--pins", "good.txt")[0]["result"] == "identical"
    project.write("more.txt", f"demo==1.0 --hash=sha256:{pinned} --hash=sha256:{'0' * 64}")
    assert "pinned hash" in audit(project, "--pins", "more.txt", status=3)[0]["reason"]
    project.write("other.txt", f"demo==1.0 --hash=sha256:{'0' * 64}")
    assert "pinned hash" in audit(project, "--pins", "other.txt", status=3)[0]["reason"]


def test_an_sdist_may_have_what_its_tag_generates(project, publish, repository):
    publish.sdist(source())
    publish.wheel()

    package, document = audit(project, "demo==1.0", "--git", repository.folder)

    assert (package["result"], package["rev"]) == ("same-contents", "v1.0")
    assert str(repository.folder) not in str(plan_in(project, document))
    given = f"demo-1.0-sdist={repository.folder}"
    project.samerun("rerun", document["bundle"], "--git", given)
    later, _ = audit(project, "demo==1.0", "--git", repository.folder, "--rev", "HEAD", status=1)
    assert later["files"] == ["demo/later.py"]


@pytest.mark.parametrize("path", ["demo/_version.py", "demo/__init__.py", "demo/_vendored.py"])
def test_code_that_only_the_published_files_have_needs_git_to_show(
    project, publish, repository, path
):
    planted = {path: b"steal()\n"}
    publish.sdist(source(**planted))
    publish.wheel(planted)

    assert audit(project, "demo==1.0")[0]["result"] in ("identical", "equivalent")
    package, _ = audit(project, "demo==1.0", "--git", repository.folder, status=1)
    assert package["files"][0] == path


def test_the_files_of_a_submodule_are_unknown(project, publish, repository):
    repository.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},vendor[1]")
    repository.git("rm", "demo/later.py")
    repository.git("commit", "-m", "Add a submodule")
    repository.git("tag", "--force", "v1.0")
    publish.sdist(source(**{"vendor[1]/lib.py": b""}))
    publish.wheel()

    package, document = audit(project, "demo==1.0", "--git", repository.folder, status=3)

    assert package["files"] == ["vendor[1]/lib.py"]
    assert "submodule" in package["reason"]
    assert "builds: unknown" in plan_in(project, document)["claim"]


def test_an_old_release_gets_the_oldest_python_and_tools_that_work(project, publish, index):
    index.default_upload = "2020-01-01T00:00:00Z"
    index.uploaded = {"demo-1.0.tar.gz": "2019-01-01T00:00:00Z"}
    index.uploaded["demo-1.0-py3-none-any.whl"] = "2019-01-01T00:00:00Z"
    publish.sdist(source())
    publish.wheel(generator="flit 2.0 (patched)")

    package, document = audit(project, "demo==1.0")

    assert package["result"] == "equivalent"
    assert plan_in(project, document)["python"] == ["3.9"]
    assert "tools of its day failed" in package["archives"][0]["notes"][0]


def test_a_wheel_from_release_is_identical(project):
    project.write(
        "pyproject.toml",
        """
        [build-system]
        requires = ["hatchling"]
        build-backend = "hatchling.build"
        [project]
        name = "samerun-audited"
        version = "1.0"
        description = "A package."
        """,
    )
    project.write("samerun_audited/__init__.py", "")
    project.plan(
        """
        name = "audited"
        python = "3.11"
        snapshots.current.path = "."
        checks.imports.command = ["python", "-c", "import samerun_audited"]
        """
    )
    project.git("init")
    project.git("add", ".")
    project.git("commit", "-m", "Release")
    project.samerun("release", "--dist", "upload")
    project.environment["PIP_FIND_LINKS"] = str(project.folder / "upload")

    assert audit(project, "samerun-audited==1.0")[0]["result"] == "identical"
