"""Shell scripts and notebooks run as what they are, and what is no script is refused."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from samerun.bisect.script import CHECK, ScriptOptions, read_script
from samerun.errors import SamerunError
from support.shelf import BAD, GOOD, culprits, publish, shelf_for, unique
from support.small_projects import contents

PYTHON = f"3.{sys.version_info.minor}"
PRIVATE = "only for me"


def notebook(*sources, language="python", tags=()):
    cells = [{"cell_type": "markdown", "source": PRIVATE}]
    for source in sources:
        cell = {"cell_type": "code", "source": source.splitlines(keepends=True)}
        cells.append(cell | {"outputs": [{"text": PRIVATE}], "metadata": {"by": PRIVATE}})
    cells[-1]["metadata"] = {"tags": list(tags)}
    metadata = {"kernelspec": {"language": language}, "author": PRIVATE}
    return json.dumps({"cells": cells, "metadata": metadata, "nbformat": 4}, indent=1)


@pytest.fixture
def read(tmp_path, monkeypatch):
    for name in ("here/sub", "scratch"):
        (tmp_path / name).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "here")

    def read(given, content, python=PYTHON, **options):
        file = Path(given.partition("::")[0])
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_script(given, None, python, ScriptOptions(**options), tmp_path / "scratch")

    return read


@pytest.fixture
def run(read, tmp_path):
    """Run the check's command on the files that a cell would get."""

    def run(name, content):
        script = read(name, content)
        (tmp_path / "cell/sub").mkdir(parents=True)
        for path, file in script.files.items():
            (tmp_path / "cell" / path).write_bytes(file.read())
        first, *rest = script.plan(None, "linux-64")["checks"][CHECK]["command"]
        command = [sys.executable if first == "python" else first, *rest]
        return subprocess.run(command, cwd=tmp_path / "cell", capture_output=True, text=True)

    return run


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("Café repro.SH", "[[ a = a ]] && exit 7"),
        ("a.bash", "\ufeffx=7\r\nexit $x\r\n"),
        ("a.sh", "#!/bin/sh\rexit 7\r"),
        ("repro", "\ufeff#!/bin/sh\r\nexit 7\r\n"),
        ("-a.txt", "#! /bin/bash -e\n(exit 7)\ntrue"),
        ("a", "#!/usr/bin/env -S bash -eo pipefail\n(exit 7) | cat\ntrue"),
        ("a.sh", "#!/usr/bin/env python3\nraise SystemExit(7)"),
        ("a", "#!/usr/bin/env -S uv run --script\nraise SystemExit(7)"),
    ],
)
def test_a_script_runs_in_the_program_that_it_is_for(run, name, text):
    done = run(name, text)
    assert (done.returncode, done.stderr) == (7, "")


def test_a_shell_script_is_no_pytest_file_and_has_metadata(read):
    text = "# /// script\r\n# dependencies = ['a']\r\n# ///\r\npython <<E\r\ndef test(): 1\r\nE"
    script = read("test_a.sh", text)
    assert (script.language, script.is_pytest) == ("sh", False)
    assert script.plan(None, "linux-64")["requirements"] == ["a"]


@pytest.mark.parametrize("name", ["sub/My book.IPYNB", "sub/book.txt"])
def test_cells_share_a_process_and_a_traceback_names_the_cell(run, name):
    cells = [
        "from __future__ import annotations\n%matplotlib inline\nimport asyncio, os, pickle",
        "class A:\n    x: Later\npickle.dumps(A());",
        "task = asyncio.ensure_future(asyncio.sleep(0, 'awaited'))\nawait asyncio.sleep(0)",
        "await task",
        "display(os.path.basename(os.getcwd()))\n'''\n%pip install no\n'''.split()",
        "def test_it():\n    raise KeyError('é')",
        "\ntest_it()",
        "print('too far')",
    ]
    done = run(name, "\ufeff" + notebook(*cells).replace("\n", "\r\n"))
    assert done.stdout == "'awaited'\n'sub'\n['%pip', 'install', 'no']\n"
    assert f'File "{name}, code cell 7", line 2' in done.stderr
    assert done.stderr.endswith("KeyError: 'é'\n") and "raise KeyError('é')" in done.stderr


@pytest.mark.parametrize("tag", ["raises-exception", "skip-execution"])
def test_a_cell_that_is_tagged_so_does_not_fail(run, tag):
    assert run("a.ipynb", notebook("1", "1 / 0", tags=[tag])).returncode == 0


def test_only_a_notebooks_code_is_published(read):
    script = read("sub/a.ipynb", notebook("x = 1", "x"), inputs=["sub"])
    assert script.text == "# %% code cell 1\nx = 1\n\n# %% code cell 2\nx\n"
    assert not any(PRIVATE.encode() in file.read() for file in script.files.values())


@pytest.mark.parametrize(
    ("cell", "requirements"),
    [
        ("%pip install -qU a 'b[x]<2' \\\n  c>=1  # why", ["a", "b[x]<2", "c>=1"]),
        ("if True:\n    !{sys.executable} -m pip install a > /dev/null 2>&1", ["a"]),
        ("pip install -r more.txt", ["more==1"]),
        ("%load_ext autoreload\n%autoreload 2\nx = (5\n% 2)", []),
        ("%%capture\n!uv pip install a", ["a", "ipython"]),
        ("%%writefile a.sh\npip install a", ["ipython"]),
        ("files = !ls", ["ipython"]),
    ],
)
def test_installs_become_requirements_and_only_magics_need_ipython(read, cell, requirements):
    Path("sub/more.txt").write_text("more==1")
    assert [*map(str, read("sub/a.ipynb", notebook(cell)).requirements)] == requirements


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a", "#!/usr/bin/env node\nx = 1", "a is a script for node"),
        ("a.sh", "#!/bin/zsh", "is a script for zsh"),
        ("a.py", "x = 1\nprint 'old'", "a.py, line 2, is not valid Python"),
        ("a.zip", b"PK\3\4\0", "is not text"),
        ("a.sh", "exit 1".encode("utf-16"), "Save it as UTF-8"),
        ("a.json", '{"a": 1}', "is JSON"),
        ("a.sh::test", "true", "no pytest file"),
        ("a.ipynb", "<html>", "line 1 is not valid JSON"),
        ("a.ipynb", '{"worksheets": []}', "no cells in the notebook format 4"),
        ("a.ipynb", notebook(" "), "has no code"),
        ("a.ipynb", notebook("x <- 1", language="R"), "is a notebook in R"),
        ("a.ipynb", notebook("1", "def"), "code cell 2, line 1, is not valid Python"),
        ("a.ipynb", notebook("1\n!pip install -e ."), "code cell 1, line 2 installs"),
        ("a.ipynb", notebook("%pip install a==$version"), "line 1 installs"),
        ("a.ipynb", notebook("%conda install a"), "line 1 installs"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_cannot_run_is_refused_at_once(read, name, content, said):
    with pytest.raises(SamerunError, match=said):
        read(name, content)


def test_syntax_is_left_to_a_python_that_is_newer_than_ours(read):
    assert read("a.py", "new syntax", python=f"3.{sys.version_info.minor + 1}").text == "new syntax"


@pytest.mark.container
@pytest.mark.long
def test_a_notebook_with_magics_is_bisected(project, tmp_path):
    publish(shelf_for(project, tmp_path), "srshop", [GOOD, BAD])
    first = unique("%pip install srshop==1\nimport srshop\nsaid = !echo 5")
    project.write("a.ipynb", notebook(first, "%%time\nassert str(srshop.price()) == said[0], 'no'"))
    done = project.samerun("bisect", "a.ipynb", "--package", "srshop", "--python", "3.11", "--json")
    assert culprits(done) == [("srshop", "1", "2")] and "AssertionError: no" in done.err
    published = contents(project.folder / done.json["bundle"])
    assert not any(PRIVATE.encode() in content for content in published.values())
