"""Run a project in this process, and see which wheels its containers build."""

import uuid
from typing import NamedTuple

from samerun import api
from samerun.run.history import ReusePolicy
from samerun.runtime.sandbox import Sandbox
from support.small_projects import ANY_CHECK, HERE, write_files

PLAN = 'name = "demo"\npython = "3.11"\n'


class Build(NamedTuple):
    compiled: int  # C files and crates
    reused: int
    has_wrappers: bool


class Rebuilds:
    """A locked project. `builds` are those of the last command."""

    def __init__(self, project, monkeypatch, files, plan=(PLAN, HERE, ANY_CHECK)):
        self.project, self.builds = project, []
        self.plan = project.plan(*plan)
        # The cache outlives the test, and must not know these files from an earlier one.
        write_files(project, files | {"unique.txt": uuid.uuid4().hex})
        project.git("init", "--initial-branch=main")
        for name, value in project.environment.items():
            monkeypatch.setenv(name, value)
        run = Sandbox.run

        def noting(sandbox, job):
            result = run(sandbox, job)
            if "build_wheel" in job.command:
                start = "run/samerun/compiled/"
                sizes = [f.size for p, f in result.files.items() if p.startswith(start)]
                new = sum(map(bool, sizes))
                self.builds.append(Build(new, max(len(sizes) - new - 1, 0), bool(sizes)))
            return result

        monkeypatch.setattr(Sandbox, "run", noting)

    def run(self, files=None, fresh=False):
        """Write the files, and return the hash of the wheel that the cell gets."""
        write_files(self.project, files or {})
        self.builds.clear()
        results = api.run(self.plan, reuse=ReusePolicy(fresh=fresh))
        assert {cell.status for cell in results.cells} == {"as-expected"}
        return results.cells[0].record.wheel_sha256

    def checked(self, files=None):
        """The builds that `run` makes after these edits. Its wheel is that of a fresh build."""
        wheel, builds = self.run(files), [*self.builds]
        assert wheel == self.run(fresh=True)
        assert not any(build.has_wrappers for build in self.builds)
        return builds

    def compiled(self, files=None):
        """How many files or crates `run` compiles after these edits."""
        return sum(build.compiled for build in self.checked(files))
