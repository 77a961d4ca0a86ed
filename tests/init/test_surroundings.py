"""What a project's tests need without saying so: its extras, Git, neighbours and servers."""

import pytest

from support.small_projects import commit

SHOP = '[project]\nname = "shop"\nversion = "1"\n'
POETRY = '[build-system]\nbuild-backend = "poetry.core.masonry.api"\n[tool.poetry]\nname = "top"\n'
GUARDED = "try:\n    import argon2.low\nexcept ImportError:\n    "


@pytest.mark.parametrize(
    ("code", "extras"),
    [
        ("import argon2", ["safe"]),
        ("from . import deep", ["safe"]),
        (GUARDED + "raise RuntimeError", ["safe"]),
        (GUARDED + "argon2 = None", None),
        ("def later():\n    import argon2", None),
    ],
)
def test_an_extra_is_added_if_a_tested_module_cannot_load_without_it(init, code, extras):
    written = init(
        {
            "pyproject.toml": SHOP + 'optional-dependencies.safe = ["argon2-cffi"]',
            "src/shop/__init__.py": "",
            "src/shop/hashes.py": code,
            "src/shop/deep.py": "from argon2 import low",
            "tests/test_it.py": "from shop import hashes",
        }
    )
    assert written.installs["current"].get("extras") == extras


@pytest.mark.parametrize(
    ("code", "programs"),
    [
        ("import subprocess\nsubprocess.run(['git', 'init'])", ["git"]),
        ("from subprocess import run\nrun('git init', shell=True)", ["git"]),
        ("KINDS = ['git', 'hg']", []),
    ],
)
def test_tests_that_start_git_get_it(init, code, programs):
    assert list(init({"tests/test_it.py": code}).plan.programs) == programs


def test_a_dependency_comes_from_the_folder_that_requirements_txt_names(init, project):
    files = {
        "dev-requirements.txt": "pytest==8.3.5",
        "shop/pyproject.toml": SHOP + 'dependencies = ["base"]',
        "shop/requirements.txt": "-e ../base\n-e ../other\nblack",
        "base/pyproject.toml": SHOP.replace("shop", "base"),
        "other/pyproject.toml": SHOP.replace("shop", "other"),
    }
    commit(project, files)
    written = init({}, inside="shop")
    assert written.installs == {"current": {"members": ["../base"], "requirements": ["pytest"]}}
    assert 'requirement_files = ["../dev-requirements.txt"]' in written.notes
    assert "with its versions of pytest" in written.notes


@pytest.mark.parametrize("module", ["top.py", "src/top/__init__.py", "other.py"])
def test_poetry_installs_its_groups_of_folders_and_needs_a_package(init, module):
    groups = 'group.a.dependencies.shop.path = "shop"\ngroup.docs.dependencies.sphinx = "*"'
    written = init({"pyproject.toml": POETRY + groups, "shop/pyproject.toml": SHOP, module: ""})
    assert written.installs["current"]["groups"] == ["a"]
    assert ("package-mode = false" in written.notes) == (module == "other.py")


def test_an_env_file_above_and_a_database_are_named_and_no_value_is_copied(init, project):
    files = {
        ".env": "KEY=hidden",
        "shop/pyproject.toml": SHOP + 'dependencies = ["psycopg[binary]"]',
        "shop/app/config.py": 'load("../.env")',
    }
    commit(project, files)
    written = init({}, inside="shop")
    assert "Left out: ../.env, which app/config.py reads" in written.notes
    assert 'programs = ["postgresql"]' in written.notes
    assert "hidden" not in written.text
