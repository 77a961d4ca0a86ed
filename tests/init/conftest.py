import tomllib
from dataclasses import dataclass

import pytest

from samerun.core.plan.model import Plan
from samerun.core.plan.parse import parse_plan
from samerun.init.write import write_plan
from support.small_projects import write_files


@dataclass
class Written:
    """The plan that `init` wrote, and its notes as one text."""

    text: str
    plan: Plan
    notes: str

    @property
    def checks(self):
        return tomllib.loads(self.text)["checks"]

    @property
    def installs(self):
        """By snapshot: the keys that decide its packages, with those from the top of the plan."""
        top, found = tomllib.loads(self.text), {}
        for name, own in top["snapshots"].items():
            found[name] = {key: own[key] for key in own.keys() - {"path", "include"}}
            for key in top.keys() & {"requirements", "groups", "requirement_files"}:
                if top[key]:
                    found[name][key] = top[key] + own.get(key, [])
            if "pins" in top:
                found[name]["pins"] = top["pins"]
        return found


@pytest.fixture
def init(project):
    """Writes these files, and then a plan in the folder `inside`."""

    def init(files, python=(), inside="."):
        write_files(project, {"lib.py": ""} | files)
        draft = write_plan(file := project.folder / inside / "samerun.toml", python)
        plan = parse_plan(file.read_bytes(), "samerun.toml")
        return Written(file.read_text(), plan, "\n".join(draft.notes))

    return init
