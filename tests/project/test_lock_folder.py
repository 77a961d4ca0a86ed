"""Where locks lie, and that samerun's files leave a project installable."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from samerun.project.locks import lock_paths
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

OLD = ["containers/demo.lock.json", "snapshots/demo.lock.json"]
NEW = [f"samerun.lock/{path}" for path in OLD]
BACK_ENDS = {
    "setuptools": ("setuptools", "setuptools.build_meta", ""),
    "setuptools find": ("setuptools", "setuptools.build_meta", "[tool.setuptools.packages.find]"),
    "hatchling": ("hatchling", "hatchling.build", ""),
    "flit": ("flit_core", "flit_core.buildapi", ""),
    "poetry": ("poetry-core", "poetry.core.masonry.api", ""),
    "pdm": ("pdm-backend", "pdm.backend", ""),
}


def locks_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*.lock.json"))


@pytest.mark.parametrize(
    ("present", "used"),
    [
        ([], NEW),
        (OLD, OLD),
        (OLD[:1], OLD),
        (OLD + NEW, NEW),
        (["containers/other.lock.json", "containers/Dockerfile"], NEW),
        ([*OLD, "samerun.lock/containers/other.lock.json"], OLD),
    ],
)
def test_each_plans_locks_stay_where_they_are(project, present, used):
    for path in present:
        project.write(path, "")
    found = lock_paths(project.folder, "demo")
    assert found == {path: project.folder / file for path, file in zip(OLD, used, strict=True)}


@pytest.mark.container
def test_locks_beside_the_plan_are_updated_there_and_can_be_moved(project):
    commit(project, {"a.py": ""})
    check = python_check("import os; assert {*os.listdir()} <= {'a.py', 'other.toml'}")
    project.plan(HEAD, HERE, check)
    project.samerun("lock")
    assert locks_in(project.folder) == NEW
    for kind in ("containers", "snapshots"):
        shutil.move(project.folder / "samerun.lock" / kind, project.folder)

    project.plan(HEAD, 'requirements = ["greeter"]', HERE, check)
    assert f"{OLD[0]} and {OLD[1]} are stale" in project.samerun("run", "--locked", status=2).err
    project.samerun("lock", "--update")
    assert locks_in(project.folder) == OLD and "greeter" in (project.folder / OLD[0]).read_text()

    project.write("other.toml", HEAD.replace("demo", "other") + HERE + ANY_CHECK)
    project.samerun("lock", "--plan", "other.toml")
    assert (project.folder / NEW[0].replace("demo", "other")).is_file()
    commit(project)
    (before,) = project.samerun("run", "--json").json["cells"]
    for path in OLD:
        project.git("mv", path, f"samerun.lock/{path}")
    (after,) = project.samerun("release", "--json").json["cells"]
    assert after["verdict_digest"] == before["verdict_digest"]
    assert sorted(path for path in contents(bundle_of(project)) if ".lock" in path) == OLD

    copy = project.folder.with_name("copy")
    project.samerun("unpack", bundle_of(project), copy, "--trust", public_key(project))
    assert locks_in(copy) == NEW


@pytest.mark.container
@pytest.mark.parametrize(("package", "module", "settings"), BACK_ENDS.values(), ids=BACK_ENDS)
def test_pip_builds_the_same_wheel_among_sameruns_files(
    project, tmp_path, package, module, settings
):
    settings = pyproject("gadget", [package], module, f'version = "1.0"\n{settings}\n')
    commit(project, {"pyproject.toml": settings, "README.md": "", "gadget/__init__.py": ""})
    project.plan(HEAD, 'snapshots.s.pypi = "greeter==1.0"', ANY_CHECK)
    project.samerun("release")
    for name in ("samerun.toml", "samerun.lock/containers/x.lock.json", "dist/SHA256SUMS"):
        project.write(f"bisect-greeter-2/{name}", "")
    pip = [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, project.folder]
    done = subprocess.run(pip, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        shipped = [name for name in wheel.namelist() if ".dist-info" not in name]
    assert shipped == ["gadget/__init__.py"]


@pytest.mark.parametrize(
    ("ignored", "line"),
    [("*.lock", "!samerun.lock/"), ("*.json", "!samerun.lock/**"), ("*", None), ("dist", None)],
)
def test_locks_that_git_ignores_are_told_with_the_line_to_add(project, ignored, line):
    commit(project, {".gitignore": f"{ignored}\n"})
    project.plan(HEAD, 'snapshots.s.pypi = "greeter==1.0"', ANY_CHECK)
    said = project.samerun("lock").err
    assert f"`{line}`" in said if line else "Git ignores" not in said
    if line:
        project.write(".gitignore", f"{ignored}\n{line}\n")
        assert set(NEW) <= set(project.git("ls-files", "-o", "--exclude-standard").split())


@pytest.mark.container
def test_a_plan_without_local_files_is_released_when_git_fails(project):
    project.write(".git", "not a repository")
    project.plan(HEAD, 'snapshots.s.pypi = "greeter==1.0"', ANY_CHECK)
    assert project.samerun("release", "--json").json["bundle"]
