"""A cell as a task: the job that its container runs, and the evidence that the job leaves."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from string import Template
from typing import Literal

from samerun.build.snapshots import InstalledSnapshot
from samerun.core.formats import bundle_paths
from samerun.core.formats.routes import Traffic
from samerun.core.formats.verdict import Identity
from samerun.core.judge.evidence import MAX_REPORT_BYTES, SEARCHED_LOG_BYTES, Evidence, Observed
from samerun.core.judge.junit import JUNIT_REPORT
from samerun.core.judge.outcomes import declares_failure
from samerun.core.judge.outputs import MAX_SCORES_BYTES
from samerun.core.plan.model import Check
from samerun.harness import OBSERVER, Harness
from samerun.image.oci import Image
from samerun.run.observations import Observer
from samerun.run.workdir import Workdir
from samerun.runtime.sandbox import Job, JobResult
from samerun.store.tree import File, Spool, Tree, found_in, placed_in

_PYTEST_REPORT = "run/pytest.jsonl"
_PYTEST_CACHE = "run/pytest-cache"
_CHANGED_FILES = "run/changed.json"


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
        identity, site_packages = self.identity, self.snapshot.site_packages
        files = self.snapshot.environment | placed_in("src", self.workdir.tree)
        command = identity.arguments
        with Spool(scratch) as spool:
            if self._observer and (line := self._observer.start_line()):
                files[f"{site_packages}/{OBSERVER}"] = self.harness.files[OBSERVER]
                files[f"{site_packages}/samerun.pth"] = spool.add(line)
            if identity.kind == "pytest":
                command = [*self._pytest_command(), *command]
                for name in self.harness.interface.pytest_files:
                    files[f"{site_packages}/{name}"] = self.harness.files[name]
                if identity.last_failed:
                    listed = json.dumps(dict.fromkeys(identity.last_failed, True)).encode()
                    files[f"{_PYTEST_CACHE}/v/cache/lastfailed"] = spool.add(listed)
        options = {"watch": True, "fixed": list(self.check.env)}
        if identity.before:
            options["before"] = identity.before
        collect = ("/out", "/run")
        return Job(
            self.image, files, command, identity.environment, identity.limits, collect, options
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
        )

    @property
    def _observer(self) -> Observer | None:
        if not self.harness.rules.observes:
            return None
        return Observer(self.snapshot, self.workdir, image_lacks_tables=self.image.spec.is_old)

    def _pytest_command(self) -> list[str]:
        """What comes before pytest's own arguments. The harness decides how pytest is started."""
        identity = self.identity
        values = {
            "report": f"/{_PYTEST_REPORT}",
            "modules": ",".join(self.workdir.modules),
            "declared": "1" if declares_failure(identity, self.harness.rules) else "",
        }
        words = self.harness.interface.pytest_command
        command = [Template(word).safe_substitute(values) for word in words]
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
