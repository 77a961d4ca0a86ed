"""A Python that waited for its cell's files shows a test just what a cold one does.

`run --fresh`, which starts each cold, is the oracle.
"""

import json
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from samerun import harness
from support.small_projects import HEAD, HERE, commit, pyproject, python_check, write_files
from support.watching import Watching

pytestmark = pytest.mark.container

PROBE = """
import gc, importlib.metadata, json, logging, os, resource, sys, sysconfig, threading, traceback

def listing(folder):
    return [[name, os.lstat(f"{folder}/{name}").st_mtime < 1e9] for name in os.listdir(folder)]

def target(descriptor):
    try:
        return os.readlink(f"/proc/self/fd/{descriptor}").partition(":")[0].partition("#")[0]
    except OSError:
        return None

def test_probe():
    import shop
    site = sysconfig.get_path("purelib")
    seen = {
        "argv": [sys.argv, getattr(sys, "orig_argv", None), open("/proc/self/cmdline").read()],
        "path": [sys.path, sys.executable, sys.prefix, os.getcwd()],
        "hooks": [getattr(hook, "__name__", type(hook).__name__) for hook in sys.meta_path],
        "finders": sorted(sys.path_importer_cache),
        "modules": {name: getattr(it, "__file__", None) for name, it in [*sys.modules.items()]},
        "packages": sorted(found.metadata["Name"] for found in importlib.metadata.distributions()),
        "variables": [list(os.environ.items()), open("/proc/self/environ").read()],
        "pid": os.getpid(),
        "ids": [os.getppid(), os.getsid(0) - os.getpid(), os.umask(0o22), threading.active_count()],
        "descriptors": {name: target(name) for name in os.listdir("/proc/self/fd")},
        "signals": [row for row in open("/proc/self/status") if row[:6] in "SigBlk SigIgn SigCgt"],
        "limits": resource.getrlimit(resource.RLIMIT_NOFILE),
        "stack": [[frame.filename, frame.lineno] for frame in traceback.extract_stack()],
        "flags": [repr(sys.flags), gc.isenabled(), hash("text"), getattr(sys, "mark", None)],
        "folders": [listing(folder) for folder in ("/src", "/venv", "/venv/bin", site, "/tmp")],
        "run": sorted(set(os.listdir("/run")) - {"compiled.txt"}),
    }
    json.dump(seen, open("/out/seen.json", "w"))
    # pytest imports logging, which notes the time. The launcher makes that folder last.
    began = logging._startTime / (1e9 if isinstance(logging._startTime, int) else 1)
    print(began < os.stat("/run/started").st_ctime, file=open("/out/waited", "w"))
"""
PLAN = """
name = "{name}"
python = "{python}"
requirements = {requirements}
{here}
[checks.tests]
pytest = ["tests"]
{more}
"""
MARKS = "import sys; sys.mark = 'the project'\n"
SHIPS = (
    '[tool.hatch.build.targets.wheel]\npackages = ["shop"]\nforce-include = {{ "extra" = "{}" }}'
)


class Shop:
    def __init__(self, project, python="3.11", requirements=("pytest==8.3.5",)):
        self.project, self.python, self.requirements = project, python, requirements
        self.name = f"shop-{uuid.uuid4().hex[:8]}"
        self.settings()
        files = {"README.md": "", "shop/__init__.py": "", "tests/test_probe.py": PROBE}
        commit(project, files)
        self.plan()

    def settings(self, more=""):
        rest = f'version = "1.0"\n{more}'
        self.project.write(
            "pyproject.toml", pyproject("shop", ["hatchling"], "hatchling.build", rest)
        )

    def plan(self, more=""):
        values = vars(self) | {"requirements": json.dumps(self.requirements)}
        self.project.plan(PLAN.format(here=HERE, more=more, **values))

    def look(self, *arguments):
        """What the probe sees after an edit, and whether its Python had waited."""
        (cell,) = self.project.samerun("run", "--json", *arguments).cells.values()
        assert not cell["reused"]
        seen = json.loads(self.project.result(cell, "out/seen.json").read_text())
        record = json.loads(self.project.result(cell, "run.json").read_text())
        if not record["runtime"].startswith("bubblewrap"):
            del seen["pid"]  # runc's own threads have used up a varying number of ids
        return seen, self.project.result(cell, "out/waited").read_text() == "True\n"

    def waits_after_an_edit(self, *arguments):
        """Whether the next run uses a waiting Python. It must see what a cold one sees."""
        self.project.write("shop/__init__.py", f"EDIT = {uuid.uuid4().int}")
        seen, has_waited = self.look(*arguments)
        assert self.look("--fresh", *arguments) == (seen, False)
        return has_waited


@pytest.mark.parametrize(
    "python", ["3.11", *(pytest.param(v, marks=pytest.mark.long) for v in ("3.9", "3.13", "3.14"))]
)
def test_a_waiting_python_is_used_and_cannot_be_told_from_a_cold_one(project, python, runtime):
    project.environment["SAMERUN_RUNTIME"] = runtime
    shop = Shop(project, python)
    shop.look()  # its Python waits too, if an earlier session has used this temporary path
    assert shop.waits_after_an_edit()


def test_a_project_that_would_have_changed_the_start_gets_a_cold_one(project):
    shop = Shop(project)
    # With `-m`, a module in the working folder comes before the standard library's.
    real = "import sysconfig; exec(open(sysconfig.get_path('stdlib') + '/difflib.py').read())\n"
    project.write("difflib.py", MARKS + real)
    shop.look()
    assert not shop.waits_after_an_edit()
    (project.folder / "difflib.py").rename(project.folder / "extra")
    project.write("extra", MARKS)

    for installed in ("marks.pth", "sitecustomize.py"):
        shop.settings(SHIPS.format("plain.py"))
        project.write("README.md", installed)
        shop.look()
        shop.settings(SHIPS.format(installed))
        seen, has_waited = shop.look()
        assert (seen["flags"][-1], has_waited) == ("the project", False)


@pytest.mark.long
@pytest.mark.parametrize(
    ("setting", "files", "waits"),
    [
        ('before = [["true"]]', {}, False),
        ("git = true", {}, False),
        ('env = { PYTHONPATH = "lib" }', {"lib/sitecustomize.py": MARKS}, False),
        ('env = { GREETING = "hello" }\ntimeout = 100', {}, True),
        ('cwd = "sub"', {"sub/tests/test_probe.py": PROBE}, True),
        ("", {"org/python/core.py": "PyStringMap = None"}, False),  # `copy` looks for it in vain
        ("", {"conftest.py": MARKS, "json.md": "", "tests/data/json.py": ""}, True),
    ],
)
def test_settings_and_files_that_act_before_pytest(project, setting, files, waits):
    shop = Shop(project)
    shop.look()
    shop.plan(setting)
    write_files(project, files)
    project.write("README.md", "Edited")
    shop.look()
    assert shop.waits_after_an_edit() == waits


@pytest.mark.long
def test_a_plugin_of_the_project_is_loaded_and_its_import_is_measured(project):
    shop = Shop(project, requirements=("pytest==8.3.5", "pytest-cov"))
    shop.look("--", "--cov=shop")
    shop.settings('[project.entry-points.pytest11]\nshop = "shop.plugin"')
    project.write("shop/plugin.py", MARKS)
    shop.look("--", "--cov=shop")
    assert shop.waits_after_an_edit("--", "--cov=shop")
    assert shop.look("--", "--cov=shop")[0]["flags"][-1] == "the project"


@pytest.mark.long
def test_a_new_list_of_modules_changes_the_command_of_the_same_process(project):
    shop = Shop(project)
    project.write("extra", "")
    shop.look()
    shop.settings(SHIPS.format("plain.py"))
    assert not shop.waits_after_an_edit()
    assert shop.waits_after_an_edit()


NOTES_ITS_START = """
import os, sys
import logging
began = logging._startTime / (1e9 if isinstance(logging._startTime, int) else 1)
seen = [sys.argv, sys.path, os.getpid(), os.getcwd(), sorted(os.environ.items())]
seen += [sorted(os.listdir("/proc/self/fd")), os.listdir("/src"), getattr(sys, "mark", None)]
has_waited = began < os.stat("/run/started").st_ctime
open("built.py", "w").write(f"SEEN = {seen!r}\\nWAITED = {has_waited}")
import setuptools
setuptools.setup(name="shop", version="1", py_modules=["shop", "built"])
"""


@pytest.mark.long
def test_a_build_in_a_waiting_python_sees_what_a_cold_one_does(project):
    commit(project, {"setup.py": NOTES_ITS_START, "shop.py": ""})
    project.plan(HEAD, HERE, python_check("import built; print(built.WAITED, built.SEEN)"))

    def look(*arguments):
        project.write("shop.py", f"EDIT = {uuid.uuid4().int}")
        (cell,) = project.samerun("run", "--json", *arguments).cells.values()
        return project.result(cell, "log.txt").read_text().split(" ", 1)

    look()
    with Watching(project) as watching:
        watching.next()
        project.write("shop.py", f"EDIT = {uuid.uuid4().int}")
        (cell,) = watching.next().cells.values()
        has_waited, seen = project.result(cell, "log.txt").read_text().split(" ", 1)
    assert (has_waited, look("--fresh")) == ("True", ["False", seen])


@pytest.mark.parametrize(
    ("code", "is_usable"),
    [
        ("import json", True),
        ("try: open('pyproject.toml')\nexcept OSError: pass", False),
        ("import os; os.listdir()", False),
        ("import subprocess; subprocess.call(['true'])", False),
        ("raise SystemExit", False),
    ],
)
def test_a_back_end_that_looks_around_as_it_is_imported_gets_a_cold_start(
    tmp_path, code, is_usable
):
    (tmp_path / "back_end.py").write_text(code)
    program = Path(harness.__file__).with_name(harness.WAITING).read_text()
    program += f"\nprint('back_end' in preload({str(tmp_path)!r}, ['back_end', 'absent']))"
    printed = subprocess.check_output([sys.executable, "-I", "-c", program], text=True)
    assert printed == f"{is_usable}\n"
