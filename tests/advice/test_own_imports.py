"""A module that the project's own code lacks belongs in its metadata, and not in the plan."""

import subprocess
import sys

import pytest

from samerun.core.judge.evidence import SnapshotCode
from samerun.core.plan.parse import parse_plan
from samerun.run.module_hints import module_hints
from samerun.run.workdir import Workdir
from samerun.store.tree import Spool

PLAN = 'name = "shop"\npython = "3.11"\nchecks.tests.pytest = []\n[snapshots.current]\n'
FILES = {
    "shop.py": "import importlib\ndef f(): import lost_a\n"
    "def g(): importlib.import_module('lost_b')",
    "test_shop.py": "import shop\ndef test_f(): shop.f()\ndef test_g(): shop.g()\n"
    "def test_h(): import lost_c",
}
PYPROJECT = b'[project.optional-dependencies]\nb = ["lost-b"]\n[dependency-groups]\ng = ["lost-a"]'


def hints(tmp_path, log, snapshot='path = "."'):
    with Spool(tmp_path) as spool:
        tree = {"pyproject.toml": spool.add(PYPROJECT)}
    workdir = Workdir(tree, ["shop"], [""], frozenset(), SnapshotCode(frozenset(FILES), ["/src"]))
    plan = parse_plan((PLAN + snapshot).encode(), "samerun.toml")
    return module_hints(log, plan, "current", workdir, (), tmp_path)


@pytest.mark.parametrize("style", ["long", "short", "native"])
def test_the_importing_file_decides(tmp_path, style):
    for path, code in FILES.items():
        (tmp_path / path).write_text(code)
    log = subprocess.run(
        [sys.executable, "-m", "pytest", f"--tb={style}"],
        cwd=tmp_path,
        env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    ).stdout.replace(str(tmp_path), "/src")
    extra, own, of_test = hints(tmp_path, log)
    assert extra.endswith('extras = ["b"]')
    assert 'Add "lost-a" to the project\'s dependencies' in own
    assert of_test.endswith('requirements = ["lost-c"]')
    for snapshot in ('pypi = "shop==1.0"', 'path = "."\ndependencies = false'):
        assert "project's dependencies" not in str(hints(tmp_path, log, snapshot))
