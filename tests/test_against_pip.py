"""pip is the oracle: generated projects get the same wheel and the same environment from both."""

import hashlib
import io
import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from support.generated import generate, make_dependencies, make_repository
from support.small_projects import HEAD, bundle_of, contents, digests, forget_trees, rerun

pytestmark = pytest.mark.xdist_group("against pip")

PROJECTS = generate(int(os.environ.get("SAMERUN_TEST_SEED", 1)))
# Run in a cell and in pip's virtualenv. It leaves out the files that name their installer.
LIST_ENVIRONMENT = """
import hashlib, json, os, re, sys
own = re.compile(
    r"__pycache__|^lib64/|^pyvenv.cfg|^bin/(python|[Aa]ctivate)|/samerun[._]"
    r"|dist-info/(INSTALLER|RECORD|REQUESTED|direct_url.json)$"
)
found = {}
for folder, _, names in os.walk(sys.prefix, followlinks=True):
    for name in names:
        path = os.path.relpath(f"{folder}/{name}", sys.prefix)
        if not own.search(path):
            data = open(f"{folder}/{name}", "rb").read()
            is_launcher = path.startswith("bin/") and b"sys.exit(" in data
            found[path] = "launcher" if is_launcher else hashlib.sha256(data).hexdigest()
json.dump(found, open(sys.argv[1], "w"), sort_keys=True)
"""


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return tmp_path_factory.mktemp("against-pip")


@pytest.fixture(scope="module")
def released(make_project, workspace):
    """One plan with every project as a snapshot. Only samerun's copies have leftovers."""
    plan = make_project(workspace / "plan")
    plan.environment["PIP_FIND_LINKS"] = str(workspace / "links")
    for each in PROJECTS:
        make_dependencies(each, workspace / "links")
        make_repository(each, repository := make_project(plan.folder / each.name))
        clean = make_project(shutil.copytree(repository.folder, workspace / "clean" / each.name))
        # Git is told not to miss them, so that both copies have the same commit and version.
        for path in (os.path.join(each.below, path) for path in each.leftovers):
            clean.git("update-index", "--skip-worktree", path)
            (clean.folder / path).unlink()
    plan.plan(
        HEAD,
        *(f'snapshots.{each.name}.path = "{each.name}/{each.below}"' for each in PROJECTS),
        # Like pip, build the tree. Some of these projects cannot be built without Git.
        *(f"snapshots.{each.name}.sdist = false" for each in PROJECTS),
        '[checks.list]\noutputs = "files.json"',
        f'command = ["python", "-c", {json.dumps(LIST_ENVIRONMENT)}, "/out/files.json"]',
    )
    return plan, plan.samerun("release", "--json")


def members(wheel):
    with zipfile.ZipFile(io.BytesIO(wheel)) as archive:
        return {
            name: sorted(data.splitlines()) if name.endswith("/RECORD") else data
            for name in archive.namelist()
            for data in [archive.read(name)]
        }


@pytest.mark.container
@pytest.mark.parametrize("project", PROJECTS, ids=lambda project: project.build)
@pytest.mark.long
def test_the_wheel_and_the_environment_are_those_of_pip(project, released, workspace, tmp_path):
    def pip(*arguments):
        subprocess.run([sys.executable, "-m", "pip", "-q", *arguments], check=True)

    pip("wheel", "--no-deps", "-w", tmp_path, workspace / "clean" / project.name / project.below)
    (theirs,) = tmp_path.glob("*.whl")
    bundled = contents(bundle_of(released[0]))
    folder = f"builds/snapshots/{project.name}/3.11-linux-64/"
    (ours,) = (path for path in bundled if path.startswith(folder) and path.endswith(".whl"))
    assert ours == folder + theirs.name, project
    assert members(bundled[ours]) == members(theirs.read_bytes()), project

    python = tmp_path / "venv/bin/python"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    pip("--python", python, "install", "--no-index", "--find-links", workspace / "links", theirs)
    subprocess.run([python, "-c", LIST_ENVIRONMENT, tmp_path / "files.json"], check=True)
    installed = (tmp_path / "files.json").read_text()
    installed = installed.replace(f"python3.{sys.version_info[1]}/", "python3.11/")
    in_cell = bundled[f"cells/list/{project.name}/3.11-linux-64/out/files.json"]
    assert json.loads(in_cell) == json.loads(installed), project


@pytest.mark.container
@pytest.mark.long
def test_no_build_has_anything_to_warn_of(released):
    assert [cell["warnings"] for cell in released[1].json["cells"]] == [[]] * len(PROJECTS)


@pytest.mark.container
@pytest.mark.long
def test_the_bundle_holds_no_history_and_rebuilds_the_same_wheels(released, project):
    def wheels(files):
        return {p: hashlib.sha256(d).digest() for p, d in files.items() if p.endswith(".whl")}

    first = contents(bundle_of(released[0]))
    assert not [path for path in first if ".git/" in path]
    assert b"packages/core" not in first["manifests/snapshots/gen0.json"]
    for private in (b"A private message", b"test@example.org"):
        assert not [path for path, data in first.items() if private in data]
    names = {path.rpartition("/")[2] for path in wheels(first)}
    assert forget_trees(project, names) == names
    project.environment["PIP_FIND_LINKS"] = released[0].environment["PIP_FIND_LINKS"]
    again = rerun(project, released[0], "--json", "--output", "again.zip")
    assert digests(again) == digests(released[1])
    assert wheels(contents(project.folder / "again.zip")) == wheels(first)
