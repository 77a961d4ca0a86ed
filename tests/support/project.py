import json
import os
import re
import subprocess
import sys
import textwrap
from dataclasses import dataclass

from support.fork_server import run_forked

# The part of a plan that the `greeters` fixture has locked already. Tests add the checks.
GREETERS = """\
name = "greetings"
python = ["3.11"]
requirements = ["pytest==8.3.5"]

[snapshots.old]
pypi = "greeter==1.0"
blobs = ["greeter/*.py"]

[snapshots.new]
pypi = "greeter==2.0"
"""


@dataclass
class Done:
    status: int
    out: str
    err: str

    @property
    def text(self):
        return self.out + self.err

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def cells(self):
        """By check, snapshot and Python, as in "hints/old/3.11"."""
        return {"{check}/{snapshot}/{python}".format(**cell): cell for cell in self.json["cells"]}


class Project:
    """A folder, and a user who runs the real command line in it."""

    def __init__(self, folder, environment):
        self.folder = folder
        self.environment = dict(environment)
        self.python = sys.executable
        folder.mkdir(parents=True, exist_ok=True)

    def write(self, path, content):
        file = self.folder / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(
            content if isinstance(content, bytes) else textwrap.dedent(content).encode()
        )
        return file

    def plan(self, *parts):
        return self.write("samerun.toml", "\n".join(map(textwrap.dedent, parts)))

    def start(self, *arguments, env=None, within=(), **options):
        """`within` is a command that runs samerun's in other surroundings."""
        return subprocess.Popen(
            [*map(str, [*within, self.python, "-P", "-m", "samerun", *arguments])],
            cwd=self.folder,
            env=self._variables(env),
            text=True,
            **{"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            | options,
        )

    def _variables(self, env):
        return (
            os.environ | self.environment | {key: str(value) for key, value in (env or {}).items()}
        )

    def samerun(self, *arguments, status=0, typed="", **options):
        """Fails the test on a traceback, or on another exit status unless `status` is None."""
        is_plain = self.python == sys.executable and options.keys() <= {"env"}
        variables = self._variables(options.get("env"))
        if is_plain and "PYTHONPATH" not in variables:
            done = Done(*run_forked([*map(str, arguments)], self.folder, variables, typed))
        else:
            process = self.start(*arguments, **options)
            out, err = process.communicate(typed)
            done = Done(process.returncode, out, err)
        own_lines = done.err.replace("/run/samerun/", "")
        assert not re.search(r'File ".*/samerun/.*\.py", line', own_lines), done.err
        assert status in (None, done.status), done.text
        return done

    def git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        command = ["git", *identity, "-c", "commit.gpgsign=false", *map(str, arguments)]
        return subprocess.run(
            command, cwd=self.folder, check=True, capture_output=True, text=True
        ).stdout

    def result(self, cell, name):
        """A file that the last run left for `cell`, an entry of `Done.cells`."""
        return self.folder / cell["folder"] / name
