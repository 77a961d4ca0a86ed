"""The packages that `bisect --requirements FILE` reads."""

from pathlib import Path

import pytest

from samerun.bisect.requirement_files import read_requirements
from samerun.bisect.script import ScriptOptions, read_script
from samerun.errors import SamerunError
from samerun.fetch.pip_settings import public_index
from samerun.project.derived_plans import plan_bytes
from samerun.project.plan import Project

FREEZE = f"""# made by pip-compile, for café
--index-url {public_index()}
--prefer-binary
-r base.txt
Shop[fast]==1.2 \\
    --hash=sha256:ab \\
    --hash=sha256:cd
    # via app
old==1 ; python_version < "3.10"  # a comment
"""
UV = """version = 1
[[package]]
name = "app"
version = "0.1"
source = { editable = "." }
dependencies = [{ name = "shop" }, { name = "win", marker = "sys_platform == 'win32'" }]
[package.dev-dependencies]
dev = [{ name = "both" }]
[[package]]
name = "shop"
version = "1.2"
[[package]]
name = "win"
version = "3"
dependencies = [{ name = "both" }, { name = "old", marker = "python_version < '3.10'" }]
[[package]]
name = "both"
version = "4"
[[package]]
name = "old"
version = "5"
dependencies = [{ name = "win" }]
"""
PACKAGE = 'name = "Shop"\nversion = "1.2"\n'


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(name, text, encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return [str(requirement) for requirement in read_requirements(Path(name))]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_requirements_file_is_read_as_by_pip(encoding, newline):
    Path("base.txt").write_text("helper>=2\n-r my list.txt")
    assert read("my list.txt", FREEZE.replace("\n", newline), encoding) == [
        "Shop[fast]==1.2",
        'old==1; python_version < "3.10"',
        "helper>=2",
    ]


def test_a_constraint_bounds_a_required_package_and_installs_no_other():
    Path("c.txt").write_text("SHOP<2")
    assert read("r.txt", "-c c.txt\nshop; os_name == 'nt'")[1] == 'shop<2; os_name == "nt"'
    with pytest.raises(SamerunError, match=r"c\.txt: line 1 constrains shop"):
        read("r.txt", "-c c.txt\nother")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("poetry.lock", f"[[package]]\n{PACKAGE}"),
        ("pdm.lock", f"[[package]]\n{PACKAGE}[[package]]\n{PACKAGE}extras = ['fast']"),
        ("pylock.toml", f"lock-version = '1.0'\n[[packages]]\n{PACKAGE}"),
        ("requirements.lock", "shop==1.2"),
    ],
)
def test_a_lock_gives_its_versions(name, text):
    assert read(name, text) == ["shop==1.2"]


def test_a_uv_lock_leaves_out_its_project_and_says_where_a_package_is_needed():
    assert read("uv.lock", UV) == [
        "shop==1.2",
        'win==3; sys_platform == "win32"',
        "both==4",
        'old==5; python_version < "3.10" and sys_platform == "win32"',
    ]


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("r.txt", "a\n-e .", "r.txt: line 2 installs from a local path"),
        ("r.txt", "./lib", "line 1 installs from a local path"),
        ("r.txt", "a @ file:///build/a_1/work", "line 1 installs from a local path"),
        ("r.txt", "-e git+https://me:pw@example.org/a#egg=a", "line 1 installs from a Git"),
        ("r.txt", "a @ https://me:pw@example.org/a-1.zip", "line 1 installs from a URL"),
        ("r.txt", "-i https://me:pw@example.org/simple\na", "line 1 says where packages"),
        ("r.txt", "-i https://[\na", "line 1 is not a valid requirement"),
        ("r.txt", "Package Version", "line 1 is not a valid requirement"),
        ("r.txt", "-r gone.txt", "line 1 includes 'gone.txt'"),
        ("r.txt", "# nothing", "names no package"),
        ("uv.lock", UV.replace('editable = "."', 'editable = "lib"'), "app comes from a local"),
        ("uv.lock", UV.replace('{ name = "shop" }', "3"), "no valid list of dependencies"),
        ("pyproject.toml", "[project]", "lists no locked packages"),
    ],
)
def test_what_cannot_be_searched_is_named(name, text, said):
    with pytest.raises(SamerunError, match=said) as raised:
        read(name, text)
    assert "pw" not in str(raised.value) and "`pins`" not in str(raised.value)


def test_a_script_gets_the_packages_and_build_programs(tmp_path):
    Path("repro.py").write_text("import shop")
    Path("new freeze.txt").write_text("shop[fast]==1.2\nhelper==2")
    options = ScriptOptions(requirement_files=["new freeze.txt"], build_programs=["rust>=1.80"])
    script = read_script("repro.py", "shop", "3.12", options, tmp_path)
    snapshot = {"pypi": "shop==1"} | script.snapshot_keys("shop")
    document = script.plan("shop", "linux-64") | {"snapshots": {"bad": snapshot}}
    plan = Project(tmp_path / "samerun.toml", plan_bytes(document)).plan
    assert plan.requirements == ["helper==2"]
    assert (plan.settings("bad").extras, plan.settings("bad").build_programs) == (
        ["fast"],
        ["rust>=1.80"],
    )
    assert script.command().endswith("--requirements 'new freeze.txt' --build-program 'rust>=1.80'")
    with pytest.raises(SamerunError, match="--build-program: 'a,b' is not a conda-forge"):
        read_script("repro.py", "shop", "3.12", ScriptOptions(build_programs=["a,b"]), tmp_path)
