"""pytest-cov's data, combined over the cells. coverage.py itself reads the result."""

import json
import subprocess
import sys

import pytest

from support.small_projects import commit, pyproject

SHOP = """\
def price(kind):
    if kind == "a":
        return 1
    if kind == "b":
        return 2
    return 3
"""
TEST = "import os, shop\ndef test_it(): assert shop.price(os.environ['KIND'])\n"


def report(project):
    command = [sys.executable, "-m", "coverage", "json", "-q", "-o", "-"]
    files = json.loads(subprocess.check_output(command, cwd=project.folder))["files"]
    return {
        path: (each["missing_lines"], each.get("missing_branches")) for path, each in files.items()
    }


@pytest.mark.container
@pytest.mark.parametrize(
    ("root", "settings"),
    [("", ""), ("src/", "\n[tool.coverage.run]\nrelative_files = true")],
    ids=["flat", "installed and relative"],
)
def test_the_cells_coverage_is_combined_with_the_hosts_paths(project, root, settings):
    build = pyproject("shop", ["flit-core"], "flit_core.buildapi") + settings
    source, unused = f"{root}shop/__init__.py", f"{root}shop/unused.py"
    files = {source: SHOP, unused: "x = 1\n", "tests/test_it.py": TEST}
    commit(project, {"pyproject.toml": build, "README.md": ""} | files)
    project.plan(
        'name = "shop"\npython = "3.11"\nrequirements = ["pytest-cov", "pytest-xdist"]',
        'snapshots.here.path = "."',
        'checks.a = {pytest = ["--cov=shop"], env.KIND = "a"}',
        'checks.b = {pytest = ["--cov=shop", "-n1"], env.KIND = "b"}',
    )
    first = project.samerun("run", "--json")
    assert report(project) == {source: ([6], None), unused: ([1], None)}

    project.samerun("run", "--check", "a", "--", "--cov-branch")
    assert report(project)[source] == ([4, 5, 6], [[2, 4], [4, 5], [4, 6]])

    project.samerun("run", "--check", "a", "--", "--markers")
    assert report(project)[source][0] == [4, 5, 6]

    again = project.samerun("run", "--json")
    assert all(cell["reused"] for cell in again.cells.values())
    assert first.json["coverage"] == ".coverage" and report(project)[source] == ([6], None)

    project.write(source, SHOP.replace("return 1", "return absent"))
    shown = project.samerun("run", "--check", "b", "--", "--cov-reset", "--cov=tests").out
    assert "give its name and not a folder: --cov=shop" in shown
    assert f"\n{source}:3: in price" in project.samerun("run", "--check", "a", status=1).out
    project.write(source, SHOP)

    mine = project.write(".coverage", "my notes")
    project.write(".gitignore", ".coverage")
    assert "No coverage was written" in project.samerun("run").err
    assert mine.read_text() == "my notes"
