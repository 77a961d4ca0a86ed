"""Files that Git ignores, and that the back end packs, are never dropped in silence."""

import base64
import io
import json
import re
import zipfile

import pytest

from samerun.project.files import ProjectFiles
from samerun.project.plan import Project
from samerun.release.ignored import _ignore_file
from samerun.release.ignored_candidates import sample
from samerun.sources.disk import files_without_clutter
from support.small_projects import (
    ANY_CHECK,
    HEAD,
    HERE,
    bundle_of,
    commit,
    contents,
    public_key,
    pyproject,
    write_files,
)

ASSET = "src/tiny/static/app.js"
USED_CHECKOUT = [
    *(".venv/lib/a.py", "env/pyvenv.cfg", "env/lib/a.py", ".tox/py/a.py", ".coverage", ".env"),
    *("dist/tiny-0.9.tar.gz", "htmlcov/index.html", "docs/_build/html/index.html"),
    *("src/tiny.egg-info/PKG-INFO", "src/tiny/__pycache__/a.pyc", "src/tiny/.DS_Store"),
    *("src/tiny/a.py~", "web/node_modules/a/a.js", "target/CACHEDIR.TAG", "target/a"),
]
SOURCES = {
    "README.md": "Tiny.\n",
    "src/tiny/__init__.py": "",
    "docs/index.md": "",
    ".gitignore": "\n".join(["static/", "*.db", "env/", "target/", ".samerun/", *USED_CHECKOUT]),
}
HATCH = pyproject("tiny", ["hatchling"], "hatchling.build")
SETUPTOOLS = pyproject("tiny", ["setuptools"], "setuptools.build_meta")
SCM = pyproject(
    "tiny", ["setuptools", "setuptools-scm"], "setuptools.build_meta", 'dynamic = ["version"]'
)
SCM += '\n[tool.setuptools_scm]\nversion_file = "src/tiny/_version.py"'
POETRY = pyproject("tiny", ["poetry-core"], "poetry.core.masonry.api")
FLIT = pyproject("tiny", ["flit_core"], "flit_core.buildapi")
PACKAGE_DATA = '\n[tool.setuptools.package-data]\ntiny = ["static/*"]'


def used_checkout(project, files, snapshot=""):
    project.plan(HEAD, HERE + snapshot, ANY_CHECK)
    commit(project, SOURCES | files, tag="v1.0")
    write_files(project, dict.fromkeys([ASSET, *USED_CHECKOUT], "built\n"))


def offered(done):
    return re.findall(r"^ +((?:artifacts|exclude) = .*)", done.err, re.MULTILINE)


@pytest.mark.container
def test_a_release_stops_until_the_plan_takes_the_files_or_drops_them(project, tmp_path):
    settings = HATCH + '\n[tool.hatch.build]\nartifacts = ["src/tiny/static/*"]'
    used_checkout(project, {"pyproject.toml": settings})
    project.write("src/tiny/private.db", "")
    artifacts, exclude = offered(project.samerun("release", status=2))
    assert artifacts == 'artifacts = ["src/tiny/static"]'
    assert exclude == 'exclude = ["src/tiny/static"]'
    assert not bundle_of(project).exists()

    project.plan(HEAD, HERE + exclude, ANY_CHECK)
    assert "could not tell" not in project.samerun("release").text

    project.plan(HEAD, HERE + artifacts, ANY_CHECK)
    assert "uncommitted" not in project.samerun("release").err
    files = contents(bundle_of(project))
    (wheel,) = (files[path] for path in files if path.endswith(".whl"))
    assert zipfile.ZipFile(io.BytesIO(wheel)).read("tiny/static/app.js") == b"built\n"
    assert not any(path.endswith(".db") for path in files)
    envelopes = [files[path] for path in files if path.startswith("attestations/wheel")]
    (provenance,) = (base64.b64decode(json.loads(text)["payload"]) for text in envelopes)
    assert b"gitCommit" not in provenance

    project.samerun("unpack", bundle_of(project), "../unpacked", "--trust", public_key(project))
    unpacked = ProjectFiles(Project(tmp_path / "unpacked/samerun.toml"), tmp_path)
    assert ASSET in unpacked.snapshot_tree("here")


PACKING = {
    "hatchling, for the wheel": {
        "pyproject.toml": HATCH + '\n[tool.hatch.build.targets.wheel]\nartifacts = ["*.js"]'
    },
    "package data": {"pyproject.toml": SETUPTOOLS + PACKAGE_DATA},
    "MANIFEST.in": {"pyproject.toml": SETUPTOOLS, "MANIFEST.in": "graft src\ngraft docs\n"},
    "flit": {"pyproject.toml": FLIT},
    "poetry": {"pyproject.toml": POETRY + '\n[tool.poetry]\ninclude = ["src/tiny/static/*"]'},
}


@pytest.mark.long
@pytest.mark.container
@pytest.mark.parametrize("case", PACKING)
def test_each_back_end_is_asked(project, case):
    used_checkout(project, PACKING[case])
    assert offered(project.samerun("release", status=2))[0] == 'artifacts = ["src/tiny/static"]'


@pytest.mark.long
@pytest.mark.container
@pytest.mark.parametrize(
    ("settings", "snapshot"),
    [(HATCH, ""), (SETUPTOOLS, ""), (POETRY, ""), (SCM, ""), (SCM, 'version = "1.0"')],
    ids=["hatchling", "setuptools", "poetry", "setuptools-scm", "a given version"],
)
def test_what_the_back_end_leaves_out_or_makes_raises_no_alarm(project, settings, snapshot):
    used_checkout(project, {"pyproject.toml": settings}, snapshot)
    if settings == SCM:
        project.write(".git/info/exclude", "_version.py\n")
        project.write("src/tiny/_version.py", "version = '0.9'\n")
    assert "could not tell" not in project.samerun("release").text


@pytest.mark.long
@pytest.mark.container
def test_a_probe_that_does_not_build_is_admitted(project):
    script = "import glob, json, setuptools\n"
    script += "for path in glob.glob('src/tiny/static/*'): json.load(open(path))\n"
    script += "setuptools.setup()\n"
    used_checkout(project, {"pyproject.toml": SETUPTOOLS, "setup.py": script})
    said = " ".join(project.samerun("release").err.split())
    assert re.search("could not tell whether the snapshot .here. lacks .*JSONDecodeError", said)


def test_node_modules_count_only_inside_a_package(project):
    write_files(
        project, dict.fromkeys(["a/__init__.py", "a/b/node_modules/c", "node_modules/d"], "")
    )
    found = set(files_without_clutter(project.folder, lambda _: False))
    assert found == {"a/__init__.py", "a/b/node_modules/c"}


def test_a_linked_ignore_file_is_not_read(project, tmp_path):
    (tmp_path / "private").write_text("secret")
    project.git("init")
    (project.folder / ".gitignore").symlink_to(tmp_path / "private")
    assert _ignore_file(project.folder) is None


def test_a_large_folder_does_not_crowd_out_a_small_one():
    data = [f"data/{number // 100}/{number}.csv" for number in range(20_000)]
    chosen = sample([*data, "data/0/schema.json", ASSET], 2000)
    assert len(chosen) == 2000
    assert {"data/0/schema.json", ASSET} <= set(chosen)
