"""pytest-cov's data, combined over the cells. coverage.py itself reads the result."""

import json
import os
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
@pytest.mark.long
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
    assert "To measure it, give --cov=shop" in shown
    assert f"\n{source}:3: in price" in project.samerun("run", "--check", "a", status=1).out
    project.write(source, SHOP)

    mine = project.write(".coverage", "my notes")
    project.write(".gitignore", ".coverage")
    assert "No coverage was written" in project.samerun("run").err
    assert mine.read_text() == "my notes"


INSTALLED = "/venv/lib/python3.11/site-packages"
SETTINGS = {
    "folder": "source = src",
    "everything": "source = .",
    "package": "source = shop",
    "omit": "source = .\nomit =\n  src/shop/unused.py\n  tests/*\n  */site-packages/*",
    "include": "include = src/*",
    "nothing": "",
}
SRC_LAYOUT = {
    "pyproject.toml": pyproject("shop", ["flit-core"], "flit_core.buildapi"),
    "README.md": "",
    "src/shop/__init__.py": SHOP,
    "src/shop/unused.py": "x = 1\n",
    "tests/test_it.py": "import shop\ndef test_it(): assert shop.price('b')\n",
}
HEAD = 'name = "shop"\npython = "3.11"\nrequirements = ["pytest-cov", "pytest-xdist"]'
HEAD += '\nsnapshots.here.path = "."'


def missing_lines(document):
    return {path: file["missing_lines"] for path, file in json.loads(document)["files"].items()}


@pytest.mark.container
@pytest.mark.long
def test_coverage_gives_the_figures_of_an_editable_install(project, tmp_path):
    commit(project, SRC_LAYOUT | {f"{n}.rc": f"[run]\n{text}\n" for n, text in SETTINGS.items()})
    report = "'--cov-report=json:/out/c.json'"
    checks = []
    for name in SETTINGS:
        plain = f"coverage run --rcfile={name}.rc -m pytest && coverage json -o /out/c.json"
        checks += [
            f"checks.{name}-plugin.pytest = ['--cov', '--cov-config={name}.rc', {report}]",
            f"checks.{name}-plain.command = ['sh', '-c', '{plain}']",
        ]
    checks += [
        f"checks.folder-option.pytest = ['--cov=src', '-n2', {report}]",
        f"checks.everything-option.command = ['pytest', '--cov=.', {report}]",
        f"checks.package-installed.pytest = ['--cov={INSTALLED}/shop', {report}]",
    ]
    project.plan(HEAD, *checks)
    cells = project.samerun("run", "--json").json["cells"]

    own, data = {}, tmp_path / "data"
    environment = os.environ | {"PYTHONPATH": "src", "COVERAGE_FILE": str(data)}
    environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    for name in SETTINGS:
        for words in (f"run --rcfile={name}.rc -m pytest -q", "json -q -o -"):
            command = [sys.executable, "-m", "coverage", *words.split()]
            printed = subprocess.check_output(command, cwd=project.folder, env=environment)
        own[name] = missing_lines(printed)
        assert own[name]["src/shop/__init__.py"] == [3, 6]
    for cell in cells:
        ours = missing_lines(project.result(cell, "out/c.json").read_text())
        ours = {path.replace(INSTALLED, "src"): ours[path] for path in ours}
        assert ours == own[cell["check"].partition("-")[0]], cell["check"]
    gate = project.samerun(
        "run", "--check", "nothing-plugin", "--", "--cov=.", "--cov-fail-under=90", status=1
    )
    assert "Required test coverage of 90% not reached" in gate.text


@pytest.mark.container
def test_doctests_and_tests_in_src_run_on_the_wheels_files(project):
    doctest = 'def g():\n    """\n    >>> g()\n    2\n    """\n    return 2\n'
    files = {"src/shop/core.py": doctest, "tests/conftest.py": "import shop.core\n"}
    files["tests/test_where.py"] = "import shop\ndef test_it(): assert '/venv/' in shop.__file__\n"
    commit(project, SRC_LAYOUT | files)
    arguments = "'--doctest-modules', 'tests', 'src'"
    project.plan(
        HEAD,
        f"checks.plain.pytest = [{arguments}]",
        f"checks.workers.pytest = [{arguments}, '-n2']",
        f"checks.command.command = ['pytest', {arguments}]",
    )
    for cell in project.samerun("run", "--json").json["cells"]:
        assert cell["tests"]["src/shop/core.py::shop.core.g"] == "passed"
        assert list(cell["tests"].values()) == ["passed"] * 3
