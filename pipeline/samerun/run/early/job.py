"""Turn a cell's job into that of its early look."""

import json
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from samerun.build.tools import HARNESS_FOLDER
from samerun.core.judge.evidence import MAX_REPORT_BYTES
from samerun.run.early.budget import FAVOURITES
from samerun.run.task import GROWING_REPORTS, Task
from samerun.runtime.sandbox import Job, JobResult
from samerun.store.tree import Spool, files_of

_PLUGIN = "samerun_early"
_ORDERS = f"{HARNESS_FOLDER}/early.json"
_START_SECONDS = 3  # for pytest and the first imports, on a busy machine


def early_job(task: Task, tests: list[str], seconds: float, setup: float, scratch: Path) -> Job:
    """A job that tries these tests for `seconds`, after about `setup` seconds.

    A command runs as it is, and each pytest that it starts finds the plugin by a variable.
    """
    job = task.job(scratch)
    orders = {"tests": tests, "seconds": seconds, "favourites": FAVOURITES}
    with Spool(scratch) as spool:
        files = job.files | {_ORDERS: spool.add(json.dumps(orders).encode())}
    files[f"{task.snapshot.site_packages}/{_PLUGIN}.py"] = task.harness.files[f"{_PLUGIN}.py"]
    options = job.options | {"watch": False, "follow": [GROWING_REPORTS[task.identity.kind]]}
    # This ends a test that hangs, and whatever a command does after pytest.
    most = min(math.ceil(setup + _START_SECONDS + seconds), job.limits.seconds)
    limits = job.limits.model_copy(update={"seconds": most})
    job = replace(job, files=files, options=options, limits=limits, collect=("/run",))
    if task.identity.kind == "command":
        plugins = ",".join(filter(None, [job.environment.get("PYTEST_PLUGINS"), _PLUGIN]))
        return replace(job, environment=job.environment | {"PYTEST_PLUGINS": plugins})
    at = len(job.command) - len(task.identity.arguments)
    return replace(job, command=[*job.command[:at], "-p", _PLUGIN, *job.command[at:]])


def reports_of(job: Job, result: JobResult) -> Iterator[bytes]:
    """Yield the whole reports. A job that ends quickly has not sent their last lines before."""
    for path, file in files_of(result.files).items():
        if f"/{path}".startswith(tuple(job.options["follow"])) and file.size <= MAX_REPORT_BYTES:
            yield file.read()
