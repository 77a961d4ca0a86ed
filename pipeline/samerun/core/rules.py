"""The rules by which cells are built and judged: one `Rules` value for each number.

A bundle reruns under the rules that it was made with, so a released value never changes. Code asks
these fields, and never the number.
"""

from dataclasses import dataclass, replace
from typing import Literal

from pydantic import Field

from samerun.core.formats.document import Document, Name

RulesNumber = Literal[1, 2, 3]
INTERFACE_FILE = "interface.json"


@dataclass(frozen=True, kw_only=True)
class Rules:
    """One set of rules.

    Attributes:
        number: What a harness and an identity call them.
        verdict_format: The lowest format of a verdict under them.
        known_faults: Why a verdict under them deserves less trust, if it does.
        drops_leftovers: What earlier builds left in a source tree is neither built nor tested.
        builds_in_checkout: A build that asks Git gets a stand-in repository.
        checks_python: A snapshot is not run on a Python that its `requires-python` excludes.
        one_virtualenv: The image's packages and the snapshot form one environment, as after pip.
        observes: The harness notes the modules and files that a cell asks for and its wheel lacks.
        watches_given_files: A check that changes its inputs or source files is reported.
        reads_logs: A command's log can show that it tested nothing, or that a tool failed too.
        strict_junit: JUnit tests of equal names stay apart, and outcomes in attributes count.
        finds_undeclared: A declared failure does not hide other trouble.
        reports_commands: The harness reports a command's tests, exceptions and failed tools.
        links_twins: Coverage and pytest take an installed module for its file in the source tree.
        replays_by_key_order: A replay tells requests apart by the order of keys, as in a schema.
        match_library: The library whose syntax a `match` has.
        takes_more_calls: The gateway takes Azure's and Vertex's paths, interactions and counts.
        retry_closes_gap: A model request with an unknown outcome is made up for by its retry.
    """

    number: RulesNumber
    verdict_format: Literal[1, 2, 4]
    known_faults: str | None
    drops_leftovers: bool
    builds_in_checkout: bool
    checks_python: bool
    one_virtualenv: bool
    observes: bool
    watches_given_files: bool
    reads_logs: bool
    strict_junit: bool
    finds_undeclared: bool
    replays_by_key_order: bool
    match_library: Literal["re", "regex"]
    reports_commands: bool = False
    links_twins: bool = False
    takes_more_calls: bool
    retry_closes_gap: bool

    @property
    def in_identity(self) -> Literal[2, 3] | None:
        """The identity's field `rules`, which the first rules did not have."""
        return None if self.number == 1 else self.number

    @property
    def in_routing(self) -> Literal[3] | None:
        """The field `rules` of an identity's `routing`, which came with rules 3."""
        return None if self.number == 1 or self.number == 2 else self.number


_RULES_1 = Rules(
    number=1,
    verdict_format=1,
    known_faults="a leftover build/ folder could be tested in place of the source, for "
    "example, and a declared failure could hide another",
    drops_leftovers=False,
    builds_in_checkout=False,
    checks_python=False,
    one_virtualenv=False,
    observes=False,
    watches_given_files=False,
    reads_logs=False,
    strict_junit=False,
    finds_undeclared=False,
    replays_by_key_order=False,
    match_library="regex",
    takes_more_calls=False,
    retry_closes_gap=False,
)
_RULES_2 = replace(
    _RULES_1,
    number=2,
    verdict_format=2,
    known_faults="a command's `match` could fit a source line that a traceback quotes, for "
    "example, and its declared failure could hide another",
    drops_leftovers=True,
    builds_in_checkout=True,
    one_virtualenv=True,
    observes=True,
    watches_given_files=True,
    reads_logs=True,
    strict_junit=True,
    finds_undeclared=True,
    match_library="re",
)
_RULES_3 = replace(
    _RULES_2,
    number=3,
    verdict_format=4,
    checks_python=True,
    known_faults=None,
    reports_commands=True,
    links_twins=True,
    takes_more_calls=True,
    retry_closes_gap=True,
    replays_by_key_order=True,
)
RULES = {rules.number: rules for rules in (_RULES_1, _RULES_2, _RULES_3)}


class HarnessInterface(Document):
    """The optional `interface.json` of a harness, which says how its cells start pytest.

    The defaults describe every harness without that file, including those in stored bundles, so
    they never change. To start pytest in another way, give our harness the file.
    """

    format: Literal[1, 2] = Field(1, description="2 from rules 3 on.")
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
