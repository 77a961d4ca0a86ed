"""What a search by output and a search by time share: the script runs under `measure.py`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from pydantic import ValidationError

from samerun.bisect import measure
from samerun.bisect.failure_signature import Failure, Observation, as_pattern
from samerun.bisect.probes import Point
from samerun.bisect.sampler import Sampler
from samerun.core.formats.document import Model
from samerun.core.judge.expectations import COMMAND_TEST
from samerun.project.derived_plans import Table

DRIVER = "samerun-measure.py"  # its name among the check's inputs


class Measured(Model):
    """What `measure.py` reports of one run."""

    output: str
    seconds: float
    pace: float
    versions: dict[str, str]


def reporting(command: list[str]) -> tuple[Table, dict[str, bytes]]:
    """The keys of a check that measures `command`, and the input that it needs."""
    driver = Path(measure.__file__).read_text("utf-8").encode()
    return {"command": under_driver(command, "report")}, {DRIVER: driver}


def under_driver(command: list[str], *arguments: str) -> list[str]:
    # Without -I, a file beside the script could stand in for a module that the driver imports.
    return ["python", "-I", DRIVER, *arguments, *command]


def measured(run: Observation) -> Measured | None:
    """The run's measurements, or None if the script failed."""
    if run.unexpected or run.trouble:
        return None
    try:
        return Measured.model_validate_json(run.measured)
    except ValidationError:
        return None


@dataclass
class MeasuringSampler(Sampler[Point]):
    """A sampler for a `command` that passes, at good and at bad points."""

    trusts_one_pass: ClassVar[bool] = False
    complaint: ClassVar[str]  # how `measure.py` fails at a bad point of the final plan

    command: list[str] = field(default_factory=list)

    def failures(self, bad: Point) -> dict[str, Failure]:
        matches = [as_pattern(self.complaint)]
        return {COMMAND_TEST: Failure(outcome="failed", cause="exit status 1", matches=matches)}

    def _measurements(self, point: Point) -> list[Measured]:
        return [found for found in map(measured, self.runs[point]) if found]
