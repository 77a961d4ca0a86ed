"""Learn which files of its working directory a cell made, changed or removed."""

import json
from collections.abc import Mapping
from dataclasses import replace

from samerun.core.formats.document import Model
from samerun.runtime.sandbox import Job, JobResult
from samerun.store.tree import File

_LISTING = "edits/list.json"


class Edit(Model):
    """What a cell did to one path of /src."""

    before: str | None = None  # the file's SHA-256 or "link", if the cell began with one
    is_removed: bool = False


def asking_for_edits(job: Job, with_contents: bool) -> Job:
    """The job, with the order to list its edits. Stored harnesses pass that over."""
    return replace(job, options=job.options | {"edits": "contents" if with_contents else "names"})


def read_edits(job: Job, result: JobResult) -> tuple[Mapping[str, Edit], Mapping[str, File]]:
    """The job's edits, and those of its edited files that it sent. Both are by path from /src."""
    edits, files = {}, {}
    listing = result.files.get(_LISTING)
    rows = json.loads(listing.read()) if isinstance(listing, File) else []
    for number, (path, is_removed) in enumerate(rows):
        given = job.files.get(f"src/{path}")
        before = None
        if given:
            before = given.sha256 if isinstance(given, File) else "link"
        edits[path] = Edit(before=before, is_removed=is_removed)
        if isinstance(file := result.files.get(f"edits/{number}"), File):
            files[path] = file
    return edits, files
