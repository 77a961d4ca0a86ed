"""ruff, mypy and docs commands become checks, unless a cell would make them fail."""

import pytest

from samerun.errors import SamerunError
from support.small_projects import commit

PROJECT = """
[project]
name = "lib"
version = "1"
requires-python = ">=3.11,<3.13"
optional-dependencies.docs = ["sphinx"]
[dependency-groups]
test = ["pytest"]
lint = ["ruff"]
types = ["mypy"]
all = ["mypy", "ruff", "sphinx", "mkdocs"]
"""
TOX = "[testenv]\ndependency_groups = test\ncommands = pytest\n[testenv:other]\n"
HOOKS = """
repos:
- repo: https://code.example/astral-sh/ruff-pre-commit
  rev: 0123abc  # frozen: v0.11.2
  hooks:
  - {id: ruff, args: [--fix, --select=E]}
  - {id: ruff-format, exclude: ^lib}
- repo: https://code.example/hooks
  rev: v1
  hooks: [{id: check-yaml}]
"""
NEWEST = {"python": ["3.12"]}


def test_ruff_joins_the_tests_snapshot_in_a_repository(init, project):
    tox = TOX + "dependency_groups = lint\ncommands =\n ruff check .\n ruff format --diff"
    commit(project, {"pyproject.toml": PROJECT, "tox.ini": tox})
    common = NEWEST | {"groups": ["lint"], "git": True}
    assert init({}).checks == {
        "tests": {"pytest": []},
        "ruff": common | {"command": ["ruff", "check", "."]},
        "ruff-format": common | {"command": ["ruff", "format", "--diff"]},
    }


@pytest.mark.parametrize(
    ("settings", "name", "own"),
    [
        ("dependency_groups = types\ncommands = mypy lib.py", "mypy", {"groups": ["types"]}),
        (
            "dependency_groups =\nextras = docs\ncommands = sphinx-build docs {envtmpdir}",
            "docs",
            {"extras": ["docs"]},
        ),
    ],
)
def test_a_linter_that_would_see_other_packages_gets_its_own_snapshot(init, settings, name, own):
    conf = "extensions = ['sphinx.ext.intersphinx']"
    written = init({"pyproject.toml": PROJECT, "tox.ini": TOX + settings, "docs/conf.py": conf})
    assert written.installs == {"current": {"groups": ["test"]}, name: NEWEST | own}
    assert [check["snapshots"] for check in written.checks.values()] == [["current"], [name]]


@pytest.mark.parametrize(
    ("command", "why"),
    [
        ("ruff check --fix", "edits files"),
        ("ruff format", "edits files"),
        ("mypy --install-types lib.py", "needs the network"),
        ("python generate.py\n mypy lib.py", "follows another command"),
        ("sphinx-build -nW docs out", "intersphinx"),
        ("python -m sphinx -b linkcheck docs out", "needs the network"),
        ("mkdocs build", "needs the network"),
        ("mypy lib.py\nbase_python = python3.9", "is for another Python"),
    ],
)
def test_a_linter_that_could_fail_in_a_cell_is_left_out(init, command, why):
    files = {
        "pyproject.toml": PROJECT,
        "tox.ini": f"{TOX}dependency_groups = all\ncommands = {command}",
        "docs/conf.py": "extensions = ['sphinx.ext.intersphinx']",
        "mkdocs.yml": "plugins:\n- social",
    }
    written = init(files)
    assert list(written.checks) == ["tests"] and why in written.notes


def test_configured_linters_come_from_the_smallest_group(init):
    written = init(
        {"pyproject.toml": PROJECT + "[tool.ruff]\nfix = true\n[tool.mypy]\nfiles = '.'"}
    )
    assert written.checks == {
        "tests": {"pytest": []},
        "ruff": NEWEST | {"groups": ["lint"], "command": ["ruff", "check", "--no-fix"]},
        "mypy": NEWEST | {"groups": ["types"], "command": ["mypy"]},
    }


def test_mypy_without_files_is_not_guessed_at(init):
    written = init({"pyproject.toml": PROJECT + "[tool.mypy]\nstrict = true"})
    assert list(written.checks) == ["tests"] and "name no `files`" in written.notes


@pytest.mark.parametrize(
    ("locked", "snapshots"), [("a", ["current"]), ("ruff", ["current", "ruff"])]
)
def test_pre_commits_ruff_has_the_hooks_version_whatever_the_lock_says(init, locked, snapshots):
    lock = f'[[package]]\nname = "{locked}"\nversion = "1"'
    written = init({"pyproject.toml": PROJECT, ".pre-commit-config.yaml": HOOKS, "uv.lock": lock})
    assert list(written.installs) == snapshots and list(written.checks) == ["tests", "ruff"]
    assert written.checks["ruff"]["command"][1:] == [
        "check",
        "--force-exclude",
        "--no-fix",
        "--select=E",
    ]
    assert "ruff==0.11.2" in written.text
    assert "check-yaml. pre-commit downloads" in written.notes
    assert "only some of the files: ruff-format" in written.notes


@pytest.mark.parametrize(
    "text",
    [
        "repos: [",
        "repos: 1",
        "exclude: (\nrepos: [{repo: ruff-pre-commit, rev: v1.0.0, hooks: [{id: ruff}]}]",
    ],
)
def test_bad_hooks_name_the_file(init, text):
    with pytest.raises(SamerunError, match=r"config\.yaml cannot be used"):
        init({".pre-commit-config.yaml": text})
