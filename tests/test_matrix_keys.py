"""Snapshots and checks with needs of their own, from the plan to a verified rerun."""

import hashlib
import io
import json
import re
import uuid
from pathlib import Path
from types import SimpleNamespace

import pytest
from rich.console import Console

from samerun.cli.table import show_table
from samerun.core.formats.cells import Cell
from samerun.core.plan.parse import parse_plan
from samerun.errors import SamerunError
from support.small_projects import (
    HEAD,
    HERE,
    WITH_PYTEST,
    commit,
    contents,
    public_key,
    pyproject,
    rerun,
    write_files,
)
from support.wheels import make_wheel

SEEN = json.dumps(
    [
        *("python", "-c"),
        "import importlib.metadata as m; "
        "print(*sorted(f'{d.name}=={d.version}' for d in m.distributions()))",
    ]
)


def seen(project, *arguments):
    cells = project.samerun("run", "--json", *arguments).cells
    return {
        name: project.result(cell, "log.txt").read_text().split() for name, cell in cells.items()
    }


@pytest.fixture
def served(project, index):
    for version in "123":
        for name in ("web", "tool", "linter"):
            wheel = make_wheel(index.folder, name, version)
            index.uploaded[wheel.name] = f"202{version}-06-01T12:00:00Z"
    return index


@pytest.mark.container
@pytest.mark.long
def test_each_snapshot_and_check_gets_what_it_asks_for(project, served):
    backend = {
        "pyproject.toml": pyproject("app", [], "make").replace("[p", 'backend-path = ["."]\n[p'),
        "make.py": """
            import shutil
            def build_wheel(folder, *_):
                return shutil.copy("app-1-py3-none-any.whl", folder).rpartition("/")[2]
        """,
        "c.txt": "web==2\ntool==2\n",
    }
    requires = ["web>=1", "tool; extra == 'test'"]
    make_wheel(project.folder, "app", "1", requires=requires, metadata="Provides-Extra: test\n")
    commit(project, backend)
    settings = {
        "pinned": "",
        "new": 'requirements = "web>2"',
        "low": 'resolution = "lowest-direct"',
        "dated": "pins = false\nexclude_newer = 2021-06-01",
    }
    snapshot = '[snapshots.{}]\npath = "."\nsdist = false\nextras = "test"\n{}'
    plan = [
        HEAD + 'pins = "c.txt"',
        *(snapshot.format(*each) for each in settings.items()),
        f"[checks.c]\ncommand = {SEEN}",
        f'[checks.lint]\nsnapshots = "pinned"\nrequirements = "linter<3"\ncommand = {SEEN}',
    ]
    project.plan(*plan)
    assert seen(project) == {
        "c/pinned/3.11": ["app==1", "tool==2", "web==2"],
        "c/new/3.11": ["app==1", "tool==2", "web==3"],
        "c/low/3.11": ["app==1", "tool==2", "web==1"],
        "c/dated/3.11": ["app==1", "tool==1", "web==1"],
        "lint/pinned/3.11": ["app==1", "linter==2", "tool==2", "web==2"],
    }
    project.samerun("release")
    rerun(project, project)

    write_files(project, {"c.txt": "web==1\ntool==3\n"})
    assert "stale: c.txt changed" in project.samerun("run", "--locked", status=2).err
    # A new snapshot must not inherit the versions that the others have asked for.
    project.plan(*plan, snapshot.format("latest", "pins = false"))
    project.samerun("lock")
    found = seen(project, "--snapshot", "pinned", "--snapshot", "latest", "--check", "c")
    assert found["c/pinned/3.11"][1:] == ["tool==3", "web==1"]
    assert found["c/latest/3.11"][1:] == ["tool==3", "web==3"]


@pytest.mark.container
def test_a_range_keeps_its_release_and_an_index_without_times_stops_the_lock(project, served):
    plan = HEAD + f'snapshots.s.pypi = "web<9"\nchecks.c.command = {SEEN}\n'
    project.plan(plan)
    project.samerun("lock")
    make_wheel(served.folder, "web", "4")
    project.samerun("lock")
    assert seen(project) == {"c/s/3.11": ["web==3"]}
    project.plan(plan + 'exclude_newer = "2022-06-01"')
    said = project.samerun("lock", status=2).err
    assert "does not say when web-4-py3-none-any.whl was uploaded" in said
    (served.folder / "web-4-py3-none-any.whl").unlink()
    project.samerun("lock")
    assert seen(project) == {"c/s/3.11": ["web==2"]}
    project.plan(plan)
    project.samerun("lock")
    assert seen(project) == {"c/s/3.11": ["web==3"]}


@pytest.mark.container
def test_locks_follow_edited_requirements_and_cannot_contradict_them(project, served):
    plan = HEAD + 'snapshots.a.requirements = "web<{}"\nsnapshots.b.requirements = "web>2"\n'
    for bound in (2, 3):
        project.plan(plan.format(bound), f"[checks.c]\ncommand = {SEEN}")
        project.samerun("lock")
    assert seen(project) == {"c/a/3.11": ["web==2"], "c/b/3.11": ["web==3"]}
    lock = json.loads(
        (file := project.folder / "samerun.lock/containers/demo.lock.json").read_text()
    )
    first, second = lock["images"]
    first["snapshots"], second["snapshots"] = second["snapshots"], first["snapshots"]
    file.write_text(json.dumps(lock))
    assert "does not meet web" in project.samerun("run", "--locked", status=2).err


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ('resolution = "lowest-direct"', "there is no project"),
        ('snapshots.s = {pypi = "web", requirements = "Web<2"}', "which is the snapshot"),
        ('snapshots.s = {pypi = "web", python = "3.12"}', "not one of the Pythons"),
        ('exclude_newer = "1/6/2026"', "not a date like"),
        (f'downloads.a = {{url = "file:///etc/a", sha256 = "{"0" * 64}"}}', "http:// or https://"),
    ],
)
def test_a_setting_that_cannot_hold_is_named(lines, words):
    with pytest.raises(SamerunError, match=f"line 3.*{words}"):
        parse_plan(f"{HEAD}{lines}\nchecks.c.pytest = []".encode(), "samerun.toml")


@pytest.mark.container
def test_a_plan_without_a_snapshot_and_what_before_does(project):
    wait = "until [ -s /tmp/up ]; do sleep 0.05; done"
    serve = f"(echo $BASHPID > /tmp/up; exec sleep 99) & {wait}"
    checks = {
        "lives": ([["bash", "-c", serve]], "kill -0 $(cat /tmp/up)", ""),
        "fails": ([["true"], ["false"]], "true", ""),
        "missing": ([["initdb"]], "true", ""),
        "module": ([], "python -c 'import yaml'", ""),
        "hangs": ([["sleep", "99"]], "true", "timeout = 1"),
        "apart": ([["echo", "boom"]], "false", 'expect = [{ tests = "*", match = "boom" }]'),
    }
    tables = [
        f"[checks.{name}]\nbefore = {json.dumps(before)}\n"
        f"command = {json.dumps(['bash', '-c', command])}\n{rest}"
        for name, (before, command, rest) in checks.items()
    ]
    project.plan(HEAD, *tables)
    cells = project.samerun("run", "--json", status=2).cells
    lives, fails, missing, module, hangs, apart = (cells[f"{name}/none/3.11"] for name in checks)
    assert (lives["status"], apart["status"]) == ("as-expected", "unexpected")
    assert fails["error"] == "its `before` command 'false' failed with the status 1"
    assert 'programs = ["postgresql"]' in missing["warnings"][0]
    assert module["warnings"][0].endswith('requirements = ["pyyaml"]')
    assert hangs["status"] == "error"
    project.plan(HEAD, tables[0])
    project.samerun("release")
    rerun(project, project)


@pytest.mark.container
@pytest.mark.long
def test_the_oldest_and_the_free_threaded_python(project):
    write_files(
        project,
        {
            "test_it.py": """
                import sys
                def test_it():
                    import markupsafe._speedups
                    assert sys.version_info < (3, 10) or not sys._is_gil_enabled()
            """
        },
    )
    project.plan(
        'name = "demo"\npython = ["3.9", "3.14t"]\nrequirements = ["pytest"]',
        '[snapshots.built]\npypi = "markupsafe==3.0.3"\nsdist = true\npython = "3.14t"',
        '[snapshots.old]\npypi = "inflection==0.5.1"\nsdist = true\npython = "3.9"',
        'requirements = "markupsafe"',
        '[checks.c]\ninputs = "test_it.py"\npytest = ["test_it.py"]',
    )
    cells = project.samerun("release", "--json").cells
    assert cells.keys() == {"c/built/3.14t", "c/old/3.9"}


@pytest.mark.container
@pytest.mark.long
def test_a_download_needs_approval_and_only_a_full_bundle_holds_it(project, index):
    (index.folder / "obs.csv").write_text(data := uuid.uuid4().hex)  # so that no cache has it
    sha256, url = hashlib.sha256(data.encode()).hexdigest(), f"{index.url}files/obs.csv"
    plan = [
        HEAD + HERE,
        f'[downloads."data/obs.csv"]\nurl = "{url}"\nsha256 = "{sha256}"',
        '[checks.c]\ninputs = ["data/*.csv", "show.sh"]\ncommand = ["bash", "show.sh"]',
    ]
    commit(project, {"show.sh": "cat data/obs.csv"})
    project.plan(*plan)
    assert f"would download {url}" in project.samerun("run", status=2).err and not index.requests
    assert seen(project, "--allow-downloads") == {"c/here/3.11": [data]}
    project.write("data/obs.csv", "a copy of my own, which is not used")
    project.samerun("release", "--output", "thin.zip")
    assert len(index.requests) == 1
    files = contents(project.folder / "thin.zip")
    assert [path for path in files if path.endswith((".csv", ".sh"))] == ["sources/here/show.sh"]
    assert sha256.encode() in files["report.html"] and b"--allow-downloads" in files["README.md"]
    project.samerun("release", "--full", "--output", "full.zip")
    project.plan(*(part.replace(url, f"{url}?token=hunter2") for part in plan))
    assert "a password in a URL" in project.samerun("release", status=2).err

    def rerun_without_it(bundle, *options, status=0):
        Path(project.environment["SAMERUN_CACHE"], "blobs", sha256).unlink(missing_ok=True)
        key = ("--key", "theirs", "--trust", public_key(project))
        return project.samerun("rerun", bundle, *key, *options, status=status).err

    project.samerun("keygen", "theirs")
    rerun_without_it("full.zip")
    assert "--allow-downloads" in rerun_without_it("thin.zip", status=2)
    assert len(index.requests) == 1
    rerun_without_it("thin.zip", "--allow-downloads")
    (index.folder / "obs.csv").write_text("other")
    assert f"but must have {sha256}" in rerun_without_it("thin.zip", "--allow-downloads", status=2)

    def redirect(handler):
        handler.send_response(302)
        handler.send_header("Location", (index.folder / "obs.csv").as_uri())
        handler.end_headers()
        return True

    (index.folder / "obs.csv").write_text(data)
    index.interfere = redirect
    assert "data/obs.csv failed" in rerun_without_it("thin.zip", "--allow-downloads", status=2)


@pytest.mark.container
@pytest.mark.parametrize("server", ["PostgreSQL", "Redis"])
def test_the_cookbooks_servers(project, server):
    cookbook = (Path(__file__).parents[1] / "docs/how-to/cookbook.md").read_text()
    section = cookbook.partition(f"## Tests that need {server}")[2]
    plan, test = re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)[:2]
    project.write("tests/test_server.py", test + "\n\ndef test_other(): assert 0\n")
    project.plan(WITH_PYTEST, plan + 'inputs = "tests"')
    (cell,) = project.samerun("run", "--json", "--", "-k", "not other").cells.values()
    assert list(cell["tests"].values()) == ["passed"]


@pytest.mark.container
@pytest.mark.long
def test_the_recipes_for_coverage_lint_and_lowest_versions(project):
    page = (Path(__file__).parents[1] / "docs/how-to/tox.md").read_text()
    recipes = re.findall(r"```toml\n(.*?)```", page.partition("## Recipes")[2], re.DOTALL)
    source = "def price() -> int:\n    return 1\n"
    test = "import shop\n\n\ndef test_price():\n    assert shop.price()\n"
    rest = 'version = "1"\ndependencies = ["iniconfig>=2.0.0"]'
    build = {"pyproject.toml": pyproject("shop", ["flit-core"], "flit_core.buildapi", rest)}
    commit(project, build | {"README.md": "", "shop/__init__.py": source, "test_shop.py": test})
    project.plan(
        'name = "shop"\npython = ["3.11", "3.12"]\n[snapshots.current]\npath = "."',
        *recipes,
        f'[checks.seen]\nsnapshots = "lowest"\ncommand = {SEEN}',
    )
    assert "iniconfig==2.0.0" in seen(project)["seen/lowest/3.11"]
    project.write(
        "shop/__init__.py", f"import os\n\n\n{source}\n\ndef new() -> int:\n    return ''\n"
    )
    cells = project.samerun("run", "--json", "--python", "3.12", status=1).cells
    assert [cell["status"] for cell in cells.values()] == ["unexpected"] * 3


def test_five_pythons_fit_a_narrow_terminal():
    pythons = [f"3.{minor}" for minor in range(10, 15)]
    verdict = SimpleNamespace(
        tests=dict.fromkeys(map(str, range(1234)), "passed"), attribution=None
    )
    cells = [
        SimpleNamespace(
            cell=Cell("tests", f"django{number}", python, "linux-64"),
            verdict=verdict,
            judgement=SimpleNamespace(surprises={}),
            record=SimpleNamespace(replayed=None, resumed=0),
            reused=False,
            replayed=False,
            decision=None,
        )
        for number in range(10)
        for python in pythons
    ]
    console = Console(file=io.StringIO(), force_terminal=True, width=80, color_system=None)
    show_table(SimpleNamespace(plan=SimpleNamespace(python=pythons), cells=cells), console)
    rows = [line for line in console.file.getvalue().splitlines() if "django" in line]
    assert [row.count("✓ 1,234") for row in rows] == [5] * 10
