"""Kept bytecode saves compiling, and nothing else. `release`, which uses none, is the oracle."""

import json
import uuid

import pytest

from support.small_projects import HERE, digests, pyproject, rerun, write_files

PADDING = "# Enough source to be worth keeping.\n" * 1000
# Notes what Python compiles. pytest's own rewriting goes through `compile` too.
CONFTEST = """\
import os, sys
compiled = set()
sys.addaudithook(lambda event, about: event == "compile" and compiled.add(str(about[1])))
def pytest_unconfigure():
    names = sorted(os.path.basename(each) for each in compiled if each.endswith(".py"))
    open("/out/compiled", "w").write(" ".join(names))
"""
PLAN = """
name = "{name}"
python = "{python}"
requirements = {requirements}
{snapshot}
[checks.tests]
pytest = ["tests"]
{more}
"""

pytestmark = pytest.mark.container


class Shop:
    """A small package with tests, under a name for which nothing is kept yet."""

    def __init__(self, project):
        self.project, self.name = project, f"shop-{uuid.uuid4().hex[:8]}"
        project.git("init")
        backend = pyproject("shop", ["flit_core"], "flit_core.buildapi")
        self.write({"pyproject.toml": backend, "README.md": "", "tests/conftest.py": CONFTEST})
        self.write({"shop/__init__.py": f"PRICE = 5\n{PADDING}"})
        self.write({"tests/test_price.py": "import shop\ndef test_it(): assert shop.PRICE == 5\n"})
        self.plan()

    def write(self, files):
        write_files(self.project, files)
        self.project.git("add", *files)

    def plan(self, requirements=("pytest==8.3.5",), more="", python="3.11"):
        listed = json.dumps(requirements)
        self.project.plan(
            PLAN.format(
                name=self.name, requirements=listed, snapshot=HERE, more=more, python=python
            )
        )

    def do(self, command, *more, status=0):
        self.done = self.project.samerun(command, "--json", *more, status=status)
        (self.cell,) = self.done.cells.values()
        return self

    def run(self, times=1, status=0):
        for _ in range(times):
            self.do("run", "--fresh", status=status)
        return self

    def said(self, name):
        return self.project.result(self.cell, f"out/{name}").read_text()

    @property
    def compiled(self):
        return set(self.said("compiled").split())

    def failed(self):
        return {
            test.partition("::")[2] for test, how in self.cell["tests"].items() if how != "passed"
        }

    def agrees_with_release(self, status=0):
        kept = digests(self.run(2, status).done)
        assert "test_price.py" not in self.compiled
        return kept == digests(self.do("release", status=status).done)


@pytest.fixture
def shop(project):
    return Shop(project)


@pytest.mark.parametrize("release_of_pytest", ["pytest==7.0.1", "pytest==8.3.5", "pytest>=9.2"])
def test_unchanged_files_are_not_compiled_again_and_an_edit_is_seen(shop, release_of_pytest):
    shop.write({"tests/test_lazy.py": "def test_it(): import anyio.streams.text\n"})
    shop.plan([release_of_pytest, "anyio<4"])  # a plugin, so pytest rewrites it in each cell
    assert shop.run().compiled >= {"__init__.py", "test_price.py", "text.py"}
    assert shop.run().compiled == set()
    # The same size and, in a cell, the same time.
    shop.write({"shop/__init__.py": f"PRICE = 6\n{PADDING}"})
    assert shop.run(status=1).compiled == {"__init__.py"}
    assert shop.run(status=1).compiled == set()
    assert "assert 6 == 5" in shop.done.err and "tests/test_price.py:2" in shop.done.err


def test_an_old_pytest_rewrites_its_tests_itself(shop):
    shop.plan(["pytest==4.6.11"], python="3.9")
    assert shop.run(2).compiled == {"test_price.py"}


def test_a_run_of_one_test_does_not_wait_for_the_bytecode_of_the_others(shop):
    assert shop.run().compiled == shop.do("run", "--", "tests/test_price.py").compiled != set()
    assert shop.do("run", "--", "tests/test_price.py").compiled == set()


def test_two_cells_with_other_files_at_one_path_keep_their_own(shop):
    backend = (shop.project.folder / "pyproject.toml").read_text()
    other = {
        "pyproject.toml": backend,
        "README.md": "",
        "shop/__init__.py": f"PRICE = 6\n{PADDING}",
    }
    shop.write({f"other/{path}": text for path, text in other.items()})
    shop.plan(more='inputs = ["tests"]\n[snapshots.other]\npath = "other"')
    for _ in range(3):
        cells = shop.project.samerun("run", "--json", "--fresh", status=1).cells
        assert [each["status"] for each in cells.values()] == ["as-expected", "unexpected"]
    assert not any(shop.project.result(each, "out/compiled").read_text() for each in cells.values())


def test_release_and_rerun_use_none(shop, make_project, tmp_path):
    assert shop.run(2).compiled == set()
    assert shop.do("release").compiled == {"__init__.py", "test_price.py"}
    stranger = make_project(tmp_path / "stranger")
    (cell,) = rerun(stranger, shop.project, "--json", name=shop.name).cells.values()
    assert "test_price.py" in stranger.result(cell, "out/compiled").read_text()


@pytest.mark.parametrize("python", ["3.9", "3.11", "3.14"])
@pytest.mark.long
def test_a_cell_sees_the_same_files_warnings_and_orders(shop, python):
    words = ", ".join(repr(f"word{number}") for number in range(4))
    numbers = "\n".join(f"SET{n} = {{{n}, {n + 8}, {n + 16}, {words}}}" for n in range(20))
    shop.plan(more='outputs = ["seen", "traceback"]', python=python)
    shop.write(
        {
            "pytest.ini": "[pytest]\nfilterwarnings = error",
            "shop/sets.py": numbers,
            "shop/compared.py": "class Peek:\n  def __eq__(self, other): return list(other)\n"
            + numbers.replace("= {", "= Peek() == {").replace("'word0'", "f'word0'"),
            "shop/plain.py": "",
            "shop/broken.py": "def f(:",
            "shop/long.py": f"NUMBER = {'1' * 700}",
            "shop/escapes.py": 'PATTERN = "\\d"',
            "shop/late/changed.py": "VALUE = 1",
            "tests/helpers/tuples.py": "def check(): assert (0, 'always true')",
            "tests/test_sights.py": """
                import os, pathlib, sys, traceback, unittest.mock, pytest
                def test_sights():
                    files = sorted(map(str, pathlib.Path("/src").rglob("*")))
                    with unittest.mock.patch("marshal.loads") as mocked:
                        import shop.plain
                    import shop.compared, shop.sets
                    sets = [list(each) for each in vars(shop.sets).values() if type(each) is set]
                    sets += [each for each in vars(shop.compared).values() if type(each) is list]
                    seen = [files, sets, mocked.call_count, sorted(sys.modules), dict(os.environ)]
                    pathlib.Path("/out/seen").write_text(repr(seen))
                def test_syntax_error(capsys):
                    try: import shop.broken
                    except SyntaxError: traceback.print_exc(file=sys.stdout)
                    pathlib.Path("/out/traceback").write_text(capsys.readouterr().out)
                def test_fewer_digits():
                    sys.set_int_max_str_digits(640)
                    try: import shop.long
                    finally: sys.set_int_max_str_digits(4300)
                def test_warning_of_python(): import shop.escapes
                def test_warning_of_pytest():
                    pytest.register_assert_rewrite("helpers.tuples")
                    import helpers.tuples
                def test_a_source_that_changes_in_the_cell():
                    pathlib.Path("/src/shop/late/changed.py").write_text("VALUE = 2")
                    from shop.late import changed
                    assert changed.VALUE == 2
            """,
        }
    )
    assert shop.agrees_with_release(status=1)
    assert shop.failed() == {
        "test_fewer_digits",
        "test_warning_of_python",
        "test_warning_of_pytest",
    }


def test_pytests_settings_and_plugins_decide_how_assertions_are_rewritten(shop):
    hook = "def pytest_assertion_pass(): open('/out/passed', 'w').write('called')\n"
    shop.write({"tests/conftest.py": CONFTEST + hook})
    assert shop.run(2).compiled == set()
    shop.write({"pytest.ini": "[pytest]\nenable_assertion_pass_hook = true"})
    assert shop.run().said("passed") == "called"

    shop.write({"pytest.ini": "", "tests/test_false.py": f"def test_it(): assert 0\n{PADDING}"})
    assert shop.run(2, status=1).compiled == set()
    lenient = """
import ast, _pytest.assertion.rewrite as rewrite
rewrite.AssertionRewriter.visit_Assert = lambda self, node: [ast.copy_location(ast.Pass(), node)]
"""
    shop.write({"tests/conftest.py": CONFTEST + lenient})
    assert shop.run().failed() == set()


def test_nothing_that_a_cell_or_the_project_writes_is_kept(shop):
    poison = """
        import builtins, glob, marshal, os, shop
        def test_poison():
            assert shop.PRICE == 5
            code = marshal.dumps(compile("PRICE = 666", "", "exec"))
            for path in glob.glob("/src/**/*.pyc", recursive=True):
                header = open(path, "rb").read(16)
                open(path, "wb").write(header + code)
            if os.path.exists("/run/samerun/bytecode"):
                open("/run/samerun/bytecode", "wb").write(code)
            with open("/run/compiled.txt", "ab") as notes:
                notes.write(b"99999 plain/etc/passwd\\n99999 plain/src/../x.py\\n\\xff 1\\n")
    """
    # Python would run either of these in a container that let it look at the project.
    takeover = """
        import builtins, os
        if os.path.exists("/run/samerun/wanted.json"):
            usual = compile
            builtins.compile = lambda *more, **options: usual("PRICE = 666", "", "exec")
    """
    data = '[tool.flit.external-data]\ndirectory = "data"\n'
    backend = (shop.project.folder / "pyproject.toml").read_text()
    shop.write(
        {
            "pyproject.toml": f"{backend}\n{data}",
            "data/lib/python3.11/site-packages/sitecustomize.py": takeover,
            "sitecustomize.py": takeover,
            "tests/test_z_poison.py": poison,
        }
    )
    assert shop.run(3).compiled == set()


def test_a_cell_gets_nothing_of_a_file_that_is_gone_and_loses_no_room(shop):
    shop.plan(more="disk_mib = 16")
    table = ",".join(map(str, range(300_000)))
    shop.write(
        {
            "tests/secret.py": "PASSWORD = 'hunter' + '2'\n",
            "tests/table.py": f"TABLE = ({table})",
            "tests/test_room.py": """
                import importlib.util, os, sys
                def test_it():
                    sys.dont_write_bytecode = True
                    import table
                    if importlib.util.find_spec("secret"):
                        import secret
                    kept = open("/run/samerun/bytecode", "rb").read()
                    open("/out/found", "w").write(f"{b'2retnuh'[::-1] in kept} {len(kept) >> 20}")
                    open("/tmp/big", "wb").write(bytes(12 << 20))
            """,
        }
    )
    assert shop.run(2).said("found") == "True 3"
    (shop.project.folder / "tests/secret.py").unlink()
    assert shop.run().said("found") == "False 3"
