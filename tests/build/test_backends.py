"""One release of many small projects, one for each way of building."""

import hashlib
import io
import json
import tarfile
import zipfile

import pytest

from support.project import Project
from support.small_projects import (
    WITH_PYTEST,
    bundle_of,
    commit,
    contents,
    digests,
    forget_trees,
    pyproject,
    released_once,
    rerun,
    spec_of,
    twine_check,
    versions,
)

pytestmark = pytest.mark.xdist_group("backends")

SETUPTOOLS = "setuptools.build_meta"
DYNAMIC = 'dynamic = ["version"]\n'
EXTENSION = """\
#include <Python.h>
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "_fast", __FILE__ " " __DATE__};
PyMODINIT_FUNC PyInit__fast(void) { return PyModuleDef_Init(&module); }
"""
# Like markupsafe, it falls back to pure Python without a word.
OPTIONAL_EXTENSION = """\
from setuptools import Extension, setup
setup(ext_modules=[Extension("{0}._fast", ["{1}{0}/_fast.c"], optional=True)])
"""


def sample(name, requires, backend, rest='version = "1.0"', root="src/", **more):
    return {
        "pyproject.toml": pyproject(name, requires, backend, rest),
        "README.md": "# A sample\n",
        f"{root}{name}/__init__.py": "",
        f"{root}{name}/data.txt": "tracked",
        "test_it.py": f"def test_import():\n    import {name}\n",
    } | more


def compiled(name, root, settings=""):
    find = f'[tool.setuptools.packages.find]\nwhere = ["{root or "."}"]\n'
    rest = f'version = "1.0"\n{find}{settings}'
    return sample(name, ["setuptools"], SETUPTOOLS, rest, root) | {
        "setup.py": OPTIONAL_EXTENSION.format(name, root),
        f"{root}{name}/_fast.c": EXTENSION,
        "test_it.py": f"def test_import():\n    import {name}._fast\n",
    }


def on_path(folder):
    return f'[tool.pytest.ini_options]\npythonpath = ["{folder}"]'


SAMPLES = {
    "by_setuptools": sample("by_setuptools", ["setuptools"], SETUPTOOLS),
    "by_hatchling": sample("by_hatchling", ["hatchling"], "hatchling.build", root=""),
    "by_flit": sample("by_flit", ["flit_core<4"], "flit_core.buildapi"),
    "by_newer_flit": sample("by_newer_flit", ["flit_core>=4"], "flit_core.buildapi"),
    "by_poetry": sample("by_poetry", ["poetry-core"], "poetry.core.masonry.api"),
    "by_scm": sample(
        "by_scm", ["setuptools", "setuptools-scm"], SETUPTOOLS, DYNAMIC + "[tool.setuptools_scm]"
    ),
    "by_late_scm": sample("by_late_scm", ["setuptools"], SETUPTOOLS, DYNAMIC)
    | {
        "setup.py": "import setuptools\n"
        "setuptools.setup(setup_requires=['setuptools-scm'], use_scm_version=True)\n"
    },
    "by_vcs": sample(
        "by_vcs",
        ["hatchling", "hatch-vcs"],
        "hatchling.build",
        DYNAMIC + '[tool.hatch.version]\nsource = "vcs"',
    ),
    "by_pdm": sample(
        "by_pdm", ["pdm-backend"], "pdm.backend", DYNAMIC + '[tool.pdm.version]\nsource = "scm"'
    ),
    "by_versioningit": sample(
        "by_versioningit",
        ["setuptools", "versioningit"],
        SETUPTOOLS,
        DYNAMIC + "[tool.versioningit]",
    ),
    "by_versioneer": sample(
        "by_versioneer",
        ["setuptools", "versioneer[toml]"],
        SETUPTOOLS,
        DYNAMIC + '[tool.versioneer]\nVCS = "git"\ntag_prefix = "v"\n'
        'versionfile_source = "src/by_versioneer/_version.py"',
    )
    | {
        "src/by_versioneer/_version.py": "# would ask Git\n",
        "setup.py": "import setuptools, versioneer\n"
        "setuptools.setup(version=versioneer.get_version(), cmdclass=versioneer.get_cmdclass())\n",
    },
    "c_flat": compiled("c_flat", ""),
    "c_src": compiled("c_src", "src/", on_path("src")),
    "c_deep": compiled("c_deep", "lib/python/", on_path("lib/python"))
    | {"lib/python/c_deep/__init__.py": '"""Far from the top."""\n'},
}


def fill(project):
    for name, files in SAMPLES.items():
        commit(Project(project.folder / name, {}), files, tag="v1.0")
    snapshots = [f'[snapshots.{name}]\npath = "{name}"' for name in SAMPLES]
    project.plan(WITH_PYTEST, *snapshots, "[checks.tests]\npytest = []")


@pytest.fixture(scope="module")
def released(make_project, shared_folder):
    project, done = released_once(make_project, shared_folder / "backends", fill)
    assert done.status == 0, done.err
    return project, done


@pytest.fixture(scope="module")
def bundled(released):
    return contents(bundle_of(released[0]))


def distributions(bundled, snapshot="", suffix=(".whl", ".tar.gz")):
    return {
        path.rpartition("/")[2]: content
        for path, content in bundled.items()
        if path.startswith(f"builds/snapshots/{snapshot}") and path.endswith(suffix)
    }


def run_record(bundled, name):
    return json.loads(bundled[f"cells/tests/{name}/3.11-linux-64/run.json"])


@pytest.mark.container
@pytest.mark.parametrize("name", SAMPLES)
def test_the_wheel_that_was_tested_is_in_the_bundle_with_the_right_version(bundled, name):
    ((file, wheel),) = distributions(bundled, f"{name}/", ".whl").items()
    record = run_record(bundled, name)
    assert (record["wheel"], record["wheel_sha256"]) == (file, hashlib.sha256(wheel).hexdigest())
    assert file.startswith(f"{name}-1.0-")
    assert list(distributions(bundled, f"{name}/", ".tar.gz")) == [f"{name}-1.0.tar.gz"]


@pytest.mark.container
def test_twine_accepts_every_wheel_and_sdist(bundled, tmp_path):
    assert len(distributions(bundled)) == 2 * len(SAMPLES)
    twine_check(distributions(bundled), tmp_path)


@pytest.mark.container
@pytest.mark.parametrize("name", ["by_scm", "by_late_scm"])
def test_setuptools_scm_packs_tracked_data_files(bundled, name):
    (wheel,) = distributions(bundled, f"{name}/", ".whl").values()
    assert f"{name}/data.txt" in zipfile.ZipFile(io.BytesIO(wheel)).namelist()
    (sdist,) = distributions(bundled, f"{name}/", ".tar.gz").values()
    with tarfile.open(fileobj=io.BytesIO(sdist)) as archive:
        assert {f"{name}-1.0/{path}" for path in SAMPLES[name]} <= set(archive.getnames())


@pytest.mark.container
def test_each_snapshot_has_its_own_build_lock(released):
    old, new = (spec_of(released[0], "build", name) for name in ("by_flit", "by_newer_flit"))
    assert versions(old["wheels"])["flit-core"] < "4" < versions(new["wheels"])["flit-core"]
    assert "setuptools-scm" in versions(spec_of(released[0], "build", "by_late_scm")["wheels"])


@pytest.mark.container
@pytest.mark.parametrize(
    ("name", "folder"),
    [
        ("by_setuptools", "/venv/lib/python3.11/site-packages"),
        ("by_hatchling", "/src"),
        ("c_flat", "/src"),
        ("c_src", "/src/src"),
        ("c_deep", "/src/lib/python"),
    ],
)
def test_the_run_record_says_where_the_code_came_from(bundled, name, folder):
    assert run_record(bundled, name)["imports"] == {name: f"{folder}/{name}/__init__.py"}


@pytest.mark.container
def test_c_sources_get_a_compiler_in_the_build_image_alone(released, bundled):
    project = released[0]
    assert run_record(bundled, "c_flat")["wheel"].startswith("c_flat-1.0-cp311-cp311-manylinux")
    assert "gcc" in versions(spec_of(project, "build", "c_flat")["conda"])
    assert "gcc" not in versions(spec_of(project, "run", "c_flat")["conda"])
    assert "gcc" not in versions(spec_of(project, "build", "by_setuptools")["conda"])


@pytest.mark.container
@pytest.mark.long
def test_wheels_and_sdists_repeat_to_the_byte(released, bundled, project):
    signer, done = released
    first = distributions(bundled)
    assert forget_trees(project, first.keys()) == first.keys()
    again = rerun(project, signer, "--json", "--output", "again.zip", env={"TZ": "Asia/Tokyo"})
    assert digests(again) == digests(done)
    second = distributions(contents(project.folder / "again.zip"))
    assert [name for name in first if first[name] != second[name]] == []
