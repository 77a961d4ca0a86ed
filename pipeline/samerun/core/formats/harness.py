"""The file in which a harness tells samerun how to start pytest in a cell."""

from typing import Literal

from pydantic import Field

from samerun.core.formats.document import Document, Name

INTERFACE_FILE = "interface.json"

RulesNumber = Literal[1, 2]  # `core.rules` says what each means


class HarnessInterface(Document):
    """The optional `interface.json` of a harness, which says how its cells start pytest.

    The defaults describe every harness without that file, including those in stored bundles, so
    they never change. To start pytest in another way, give our harness the file.
    """

    format: Literal[1] = 1
    rules: RulesNumber = Field(
        1, description="By which rules its cells are built, set up and judged."
    )
    pytest_command: list[str] = Field(
        [
            *("/venv/bin/python", "-m", "pytest", "-p", "samerun_pytest", "--rootdir=/src"),
            *("--samerun-report=$report", "--samerun-modules=$modules"),
        ],
        min_length=1,
        description="Comes before the check's arguments. $report is the file for the outcomes, "
        "$modules the snapshot's top-level modules, joined by commas, and $declared is 1 if the "
        "plan declares a failure, or else empty.",
    )
    pytest_files: list[Name] = Field(
        ["samerun_pytest.py"], description="The harness's files that pytest must be able to import."
    )
