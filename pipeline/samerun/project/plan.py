"""Load a plan file, and name the paths beside it where samerun writes results and bundles."""

import time
from pathlib import Path

from samerun.core.plan.model import Plan
from samerun.core.plan.parse import MAX_PLAN_BYTES, parse_plan
from samerun.core.text import printable
from samerun.errors import SamerunError
from samerun.host.paths import is_on_other_share
from samerun.sources.single_files import read_as_on_linux

RESULTS_FOLDER = ".samerun"
LOCK_FOLDER = "samerun.lock"  # no build back end takes a name with a dot for a package
# Where a plan's containers/ and snapshots/ are looked for, in order. 0.2.0 wrote them beside it.
LOCK_HOMES = (LOCK_FOLDER, ".")
UNPACKED_MARK = "UNPACKED-BY-SAMERUN.txt"  # this file says that the plan may be a stranger's


class Project:
    """A plan as it was read from its file. Paths in the plan start at that file's folder.

    With `content`, the plan is taken as if the file held that.
    """

    def __init__(self, plan_file: Path, content: bytes | None = None) -> None:
        self.opened_ns = time.time_ns()
        self.plan_file = plan_file
        self.folder = plan_file.parent
        try:
            self.plan_bytes = content or read_as_on_linux(plan_file, MAX_PLAN_BYTES + 1)
        except (FileNotFoundError, IsADirectoryError):
            raise SamerunError(
                f"There is no plan at {plan_file}.",
                "Write one with `samerun init`, or name one with `--plan FILE`.",
            ) from None
        self.plan: Plan = parse_plan(self.plan_bytes, str(plan_file))
        self._refuse_shares()
        self.results = self.folder / RESULTS_FOLDER / self.plan.name
        self.default_bundle = self.folder / "dist" / f"{self.plan.name}.zip"
        self.is_unpacked = (self.folder / UNPACKED_MARK).exists()

    def _refuse_shares(self) -> None:
        """The plan may be a stranger's, and a look at a share would send it the user's login."""
        plan = self.plan
        paths = [plan.pins, *(plan.requirement_files or ())]
        for check in plan.checks.values():
            paths += check.requirement_files or ()
        for snapshot in plan.snapshots.values():
            paths += [snapshot.path, snapshot.pins or None]
            paths += [*(snapshot.members or ()), *(snapshot.requirement_files or ())]
        for path in filter(None, paths):
            if is_on_other_share(path, self.folder):
                raise SamerunError(
                    printable(f"{self.plan_file} names {path}, which is on a network share."),
                    "Copy it into the project, or give the share a drive letter.",
                )
