"""After random edits, `run`, `run --watch` and `run --fresh` give the same results.

`--fresh` reuses no result, no wheel and no waiting Python. The watch has its own copy of the
project and its own results, so that neither it nor `run` can take over what the other has found.
Every test writes down what it sees, so a stale file or wheel changes the verdict's outputs.
"""

import json
import os
import random
import shutil
import time
import uuid

import pytest

from support.small_projects import HERE, commit, pyproject
from support.watching import Watching

pytestmark = pytest.mark.container

PLAN = """\
name = "{name}"
python = {pythons}
requirements = ["pytest==8.3.5"]
{here}
[checks.tests]
pytest = ["tests"]
outputs = ["seen.json"]
env = {{ FLAVOUR = "{flavour}" }}
"""
CONFTEST = """\
import hashlib, importlib.metadata, json, os, pathlib, sys

def pytest_sessionfinish(session):
    def digests(files):
        files = [file for file in files if file.is_file() and "cache" not in str(file)]
        return {str(file): hashlib.sha256(file.read_bytes()).hexdigest() for file in sorted(files)}

    package = importlib.metadata.distribution("shop")
    seen = {
        "installed": digests(pathlib.Path(file.locate()) for file in package.files),
        "source": digests(pathlib.Path("/src").rglob("*")),
        "tests": [item.nodeid for item in session.items],
        "marks": [getattr(sys, "mark", None), os.environ["FLAVOUR"], os.getpid()],
    }
    json.dump(seen, open("/out/seen.json", "w"), indent=1)
"""
PACKAGE_DATA = '[tool.setuptools.package-data]\n"*" = ["*.txt"]'
BACKENDS = {
    "flit": (["flit_core"], "flit_core.buildapi", ""),
    "hatch": (["hatchling"], "hatchling.build", ""),
    "setuptools": (
        ["setuptools"],
        "setuptools.build_meta",
        '[tool.setuptools.package-data]\n"*" = ["*.txt"]',
    ),
}
SHADOW = """\
import sys, sysconfig
sys.mark = {}
exec(open(sysconfig.get_path("stdlib") + "/difflib.py").read())
"""


class Edits:
    """The files of a small package, and random edits of them. No two edits write the same text."""

    def __init__(self, seed, backend, pythons):
        self.chance, self.backend, self.pythons = random.Random(seed), backend, pythons
        self.name, self.count = f"shop-{uuid.uuid4().hex[:8]}", 0
        self.files = {
            "README.md": "A shop.",
            ".gitignore": "*.out\n",
            "src/shop/__init__.py": "",
            "src/shop/m0.py": "VALUE = 0\n",
            "src/shop/rates.txt": "0",
            "tests/conftest.py": CONFTEST,
            "tests/test_m0.py": "from shop import m0\ndef test_it(): assert m0.VALUE % 2 == 0\n",
            "tests/data/a.txt": "0",
        }
        self.files |= self.settings() | self.plan()
        self.past = []

    def settings(self):
        requires, backend, more = BACKENDS[self.backend]
        selects = self.chance.choice(["", "", "-k 'not m1'", "-x"])
        rest = (
            f'version = "1.{self.count}"\n{more}\n[tool.pytest.ini_options]\naddopts = "{selects}"'
        )
        return {"pyproject.toml": pyproject("shop", requires, backend, rest)}

    def plan(self):
        values = {"name": self.name, "pythons": json.dumps(self.pythons), "flavour": self.count}
        return {"samerun.toml": PLAN.format(here=HERE, **values)}

    def source(self):
        text = self.chance.choice(["VALUE = {}\n"] * 5 + ["VALUE = ({}\n", "VALUE = 0  # {}\n"])
        return {f"src/shop/{self.module()}.py": text.format(self.count)}

    def module(self):
        """Mostly the same one, since a new file leaves no shortcut to take."""
        return self.chance.choice(["m0"] * 4 + ["m1", "m2"])

    def test(self):
        module, parity = self.module(), self.chance.choice([0, 0, 1])
        body = f"    from shop import {module}\n    assert {module}.VALUE % 2 == {parity}\n"
        return {f"tests/test_{module}.py": f"def test_{self.count}():\n{body}"}

    def data(self):
        places = ["src/shop/rates.txt", "tests/data/a.txt", "tests/data/new/b.txt", "README.md"]
        return {self.chance.choice([*places, "notes.out", "src/shop/more.out"]): str(self.count)}

    def removal(self):
        optional = ("src/shop/m", "tests/test_m", "tests/data/", "difflib")
        paths = sorted(path for path in self.files if path.startswith(optional))
        return dict.fromkeys(self.chance.sample(paths, min(len(paths), 1)))

    def ignore_rules(self):
        rule = self.chance.choice(["*.out", "notes.out", "*.out\nnew/"])
        return {".gitignore": f"{rule}\n# {self.count}\n"}

    def shadow(self):
        return {"difflib.py": SHADOW.format(self.count)}

    def undo(self):
        """Back to an earlier state, whose results and wheel may be kept."""
        then = self.chance.choice(self.past[-4:] or [self.files])
        return dict.fromkeys(self.files) | then

    def burst(self):
        return [self.next() for _ in range(self.chance.choice([1, 1, 1, 2, 3]))]

    def next(self):
        """The next edit, by path. None removes a file."""
        self.count += 1
        kinds = [self.source] * 4 + [self.test] * 4 + [self.data] * 3 + [self.removal] * 2
        kinds += [self.settings, self.plan, self.ignore_rules, self.shadow, self.undo, self.undo]
        edit = self.chance.choice(kinds)()
        edit = {path: text for path, text in edit.items() if text != self.files.get(path)}
        self.past.append(self.files)
        self.files = {path: text for path, text in (self.files | edit).items() if text is not None}
        return edit


def save(project, edit, chance):
    for path, text in edit.items():
        file = project.folder / path
        if text is None:
            file.unlink()
        elif chance.random() < 0.5:
            project.write(path, text)
        else:  # as most editors do it, and with a time that hides nothing from us
            temporary = project.write(f"{path}~", text)
            os.utime(temporary, (10**9, 10**9))
            temporary.replace(file)


def outcome(done):
    """Each cell's status and the digest of its verdict, which covers its tests and outputs."""
    if not done.out or "error" in done.json:
        return "error"
    return {name: [cell["status"], cell["verdict_digest"]] for name, cell in done.cells.items()}


def agree(make_project, tmp_path, seed, backend, pythons, rounds):
    edits, chance = Edits(seed, backend, pythons), random.Random(seed)
    plain = make_project(tmp_path / "plain")
    commit(plain, edits.files)
    plain.samerun("lock")
    watched = make_project(shutil.copytree(plain.folder, tmp_path / "watched"))
    with Watching(watched) as watching:
        watching.next()
        plain.samerun("run")
        for _ in range(rounds):
            burst = edits.burst()
            # The first edit is there when `run` starts, and the others come while it runs.
            save(plain, burst[0], chance)
            running = plain.start("run") if burst[1:] else None
            for number, edit in enumerate(burst):
                save(watched, edit, chance)
                if number:
                    save(plain, edit, chance)
                time.sleep(chance.choice([0, 0.05, 0.3, 0.6]))
            if running:
                assert 'samerun/api/running.py", line' not in running.communicate()[1]
            ran = outcome(plain.samerun("run", "--json", status=None))
            fresh = outcome(plain.samerun("run", "--fresh", "--json", status=None))
            assert ran == fresh, burst
            # It may still be running, or not have noticed the last save yet.
            deadline = time.monotonic() + 90
            while (shown := outcome(watching.latest)) != fresh and time.monotonic() < deadline:
                time.sleep(0.05)
            assert shown == fresh, (burst, watching.err[-3000:])


def test_a_few_edits(make_project, tmp_path):
    # This seed has each kind of edit, and some that leave every shortcut open.
    agree(make_project, tmp_path, 1822, "flit", ["3.11"], rounds=7)


@pytest.mark.long
@pytest.mark.parametrize(("seed", "backend"), list(enumerate([*BACKENDS] * 2, 3)))
def test_many_edits(make_project, tmp_path, seed, backend):
    agree(make_project, tmp_path, seed, backend, ["3.11", "3.12"][: 1 + seed % 2], rounds=20)
