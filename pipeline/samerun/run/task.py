"""A cell as a task: the job that its container runs, and the evidence that the job leaves."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from string import Template
from typing import Literal

from samerun.build.installed import InstalledSnapshot
from samerun.build.tools import HARNESS_FOLDER
from samerun.core.formats import bundle_paths
from samerun.core.formats.routes import Traffic
from samerun.core.formats.verdict import Identity
from samerun.core.judge.evidence import (
    MAX_REPORT_BYTES,
    SEARCHED_LOG_BYTES,
    CommandNotes,
    Evidence,
    Observed,
)
from samerun.core.judge.junit import JUNIT_REPORT
from samerun.core.judge.outcomes import declares_failure
from samerun.core.judge.outputs import MAX_SCORES_BYTES
from samerun.core.plan.model import Check
from samerun.harness import COMMAND_MODULES, COMMAND_START, OBSERVER, Harness
from samerun.image.oci import Image
from samerun.run.observations import Observer
from samerun.run.repository import MAKE_REPOSITORY, repository_files
from samerun.run.workdir import Workdir
from samerun.runtime.sandbox import Job, JobResult
from samerun.store.tree import File, Spool, Tree, files_of, found_in, placed_in

DURATIONS = "run/durations.jsonl"
_PYTEST_REPORT = "run/pytest.jsonl"
_PYTEST_CACHE = "run/pytest-cache"
_CHANGED_FILES = "run/changed.json"
_COMMAND_NOTES = "run/command"
_STACKS = "run/stacks.txt"
_CHILDREN = "run/children.jsonl"
_NOTED_BYTES = 2**22  # of the end of those two files
_TWINS = f"{HARNESS_FOLDER}/twins.txt"
# By kind of check: the file, or the folder of files, to which test runners add their events.
GROWING_REPORTS = {"pytest": f"/{_PYTEST_REPORT}", "command": f"/{_COMMAND_NOTES}"}


@dataclass(frozen=True)
class Task:
    """All that one execution of a cell needs."""

    identity: Identity
    check: Check
    image: Image
    snapshot: InstalledSnapshot
    workdir: Workdir
    harness: Harness

    def job(self, scratch: Path) -> Job:
        """The task as a job for the sandbox."""
        identity, rules = self.identity, self.harness.rules
        files = self.snapshot.environment | placed_in("src", self.workdir.tree)
        planned = self.check.command or self.check.pytest or []
        added = identity.arguments[len(planned) :]
        command = [*planned, *map(self.workdir.from_cwd, added)]
        options = {"watch": True, "fixed": list(self.check.env)}
        twins = self.workdir.twins(self.snapshot) if rules.links_twins else {}
        start_lines = self._start_lines(bool(twins))
        modules = [OBSERVER] if start_lines else []
        if self.harness.interface.notes_stacks:
            modules += COMMAND_MODULES
        with Spool(scratch) as spool:
            if start_lines:
                files[f"{self.snapshot.site_packages}/samerun.pth"] = spool.add(start_lines)
            if twins:
                lines = (f"{installed}\t{twin}" for installed, twin in twins.items())
                files[_TWINS] = spool.add("\n".join(lines).encode())
            if identity.git:
                source = self.snapshot.source_tree
                files |= repository_files(identity, self.workdir, source, self.harness, spool)
                options["repository"] = MAKE_REPOSITORY
            if identity.kind == "pytest":
                command = [*self._pytest_command(), *command]
                modules += self.harness.interface.pytest_files
                if identity.last_failed:
                    listed = json.dumps(dict.fromkeys(identity.last_failed, True)).encode()
                    files[f"{_PYTEST_CACHE}/v/cache/lastfailed"] = spool.add(listed)
            elif rules.reports_commands:
                modules += [*self.harness.interface.pytest_files, *COMMAND_MODULES]
                script = f"{HARNESS_FOLDER}/{COMMAND_START}"
                files[script] = self.harness.files[COMMAND_START]
                watches = declares_failure(identity, rules)
                options["command_start"] = {"script": f"/{script}", "watches_exits": watches}
        for name in modules:
            files[f"{self.snapshot.site_packages}/{name}"] = self.harness.files[name]
        if identity.before:
            options["before"] = identity.before
        if identity.cwd:
            options["cwd"] = self.workdir.in_cell(".")
        collect = ("/out", "/run")
        preload = ["pytest"] if identity.kind == "pytest" else []
        environment, limits = identity.environment, identity.limits
        return Job(
            self.image, files, command, environment, limits, collect, options, preload=preload
        )

    def evidence(self, result: JobResult, traffic: Traffic | None) -> Evidence:
        """Read the facts that the judge needs from what the job left."""
        outputs: dict[str, str | None] = {}
        for path, node in found_in("out", result.files).items():
            outputs[path] = node.sha256 if isinstance(node, File) else None
        scores = result.files.get(f"out/{bundle_paths.SCORES}")
        return Evidence(
            identity=self.identity,
            exit_status=result.status,
            breakdown=result.breakdown,
            log=result.log.tail(SEARCHED_LOG_BYTES),
            report=self._report(result.files),
            outputs=outputs,
            unnameable=result.unnameable,
            scores=scores.tail(MAX_SCORES_BYTES + 1) if isinstance(scores, File) else None,
            changed_files=self._changed_files(result.files),
            code=self.workdir.code,
            observed=self._observer.observed(result) if self._observer else Observed(),
            traffic=traffic,
            notes=_command_notes(result.files),
            stacks=_end_of(result.files, _STACKS).decode(errors="replace"),
            children=_end_of(result.files, _CHILDREN),
        )

    @property
    def _observer(self) -> Observer | None:
        if not self.harness.rules.observes:
            return None
        return Observer(self.snapshot, self.workdir, image_lacks_tables=self.image.spec.is_old)

    @property
    def _declared(self) -> str:
        return "1" if declares_failure(self.identity, self.harness.rules) else ""

    def _start_lines(self, has_twins: bool) -> bytes:
        """The `.pth` file that starts the harness in each Python process, if any part is needed."""
        lines = (self._observer and self._observer.start_line()) or b""
        if self.harness.interface.notes_stacks:
            lines += b"import samerun_observer; samerun_observer.note_endings()\n"
        if self.identity.kind == "command" and self.harness.rules.reports_commands:
            lines += f"import samerun_command; samerun_command.start({self._declared!a})\n".encode()
        if has_twins and any(package.name == "coverage" for package in self.image.spec.packages()):
            lines += b"import samerun_twins; samerun_twins.start()\n"
        return lines

    def _pytest_command(self) -> list[str]:
        """What comes before pytest's own arguments. The harness decides how pytest is started."""
        identity = self.identity
        values = {
            "report": f"/{_PYTEST_REPORT}",
            "modules": ",".join(self.workdir.modules),
            "declared": self._declared,
        }
        words = self.harness.interface.pytest_command
        command = [Template(word).safe_substitute(values) for word in words]
        if identity.cwd:
            command.append("--rootdir=")  # undoes the harness's, so that pytest looks for its own
        if identity.partial:
            given = len(identity.arguments) - len(self.check.pytest or [])
            command.append(f"--samerun-given={given}")
        if identity.last_failed:
            command += ["-o", f"cache_dir=/{_PYTEST_CACHE}"]
        return command

    def _report(self, files: Tree) -> bytes | Literal["link", "too large"] | None:
        file = files.get(_PYTEST_REPORT if self.identity.kind == "pytest" else JUNIT_REPORT)
        if not isinstance(file, File):
            return "link" if file else None
        return "too large" if file.size > MAX_REPORT_BYTES else file.read()

    def _changed_files(self, files: Tree) -> Sequence[str]:
        if not isinstance(listing := files.get(_CHANGED_FILES), File):
            return []
        return [path for path in json.loads(listing.read()) if path in self.workdir.given]


def _end_of(files: Tree, path: str) -> bytes:
    file = files.get(path)
    return file.tail(_NOTED_BYTES) if isinstance(file, File) else b""


def _command_notes(files: Tree) -> CommandNotes | Literal["too large"]:
    notes = files_of(found_in(_COMMAND_NOTES, files))
    if sum(file.size for file in notes.values()) > MAX_REPORT_BYTES:
        return "too large"
    exceptions, exits = notes.get("exceptions.jsonl"), notes.get("exits.jsonl")
    return CommandNotes(
        runs=[notes[name].read() for name in sorted(notes) if name.endswith(".run")],
        exceptions=exceptions.read() if exceptions else b"",
        exits=exits.read() if exits else None,
    )
