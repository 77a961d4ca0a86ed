"""A project whose user works on Windows."""

import subprocess
from pathlib import Path

from hosts.wine import windows_path
from support.project import Done, Project


class WindowsProject(Project):
    """Arguments and variables that are `Path`s are spelled as Windows spells them."""

    def __init__(self, folder, machine, environment, programs=()):
        super().__init__(folder, environment)
        self.machine = machine
        self.programs = list(programs)

    def start(self, *arguments, program=("-P", "-m", "samerun"), **options):
        return self.start_program(*self.machine.python[1:], *program, *arguments, **options)

    def start_program(self, *command, env=None, **options):
        variables = self.machine.variables(self.programs)
        for name, value in (self.environment | (env or {})).items():
            variables[name] = _spelled(value)
        self.machine.boot()
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        command = [self.machine.python[0], *map(_spelled, command)]
        return subprocess.Popen(command, cwd=self.folder, env=variables, **pipes | options)

    def samerun(self, *arguments, status=0, typed="", **options):
        return ended(self.start(*arguments, **options), status, typed)

    def git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        return ended(self.start_program("git.exe", *identity, *arguments)).out


def ended(process, status=0, typed=""):
    """Wait for a program. Its output is taken byte for byte, so a carriage return would show."""
    out, err = process.communicate(typed.encode())
    done = Done(process.returncode, out.decode(), err.decode())
    assert "\\samerun\\cli\\__init__.py" not in done.err, done.err
    assert status in (None, done.status), done.text
    return done


def _spelled(value):
    return windows_path(value) if isinstance(value, Path) else str(value)
