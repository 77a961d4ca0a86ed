"""The rules by which cells are built and judged: one `Rules` value for each number.

A bundle reruns under the rules that it was made with, so a released value never changes. Code asks
these fields, and never the number.
"""

from dataclasses import dataclass, replace
from typing import Literal

from pydantic import Field

from samerun.core.formats.document import Document, Name
from samerun.core.formats.locks import Recipe

RulesNumber = Literal[1, 2, 3]
INTERFACE_FILE = "interface.json"


@dataclass(frozen=True, kw_only=True)
class Rules:
    """One set of rules. Each switch is off in the sets that came before it."""

    number: RulesNumber  # what a harness and an identity call them
    verdict_format: Literal[1, 2, 4]  # the lowest format of a verdict under them
    known_faults: str | None  # why such a verdict deserves less trust, if it does
    match_library: Literal["re", "regex"]  # whose syntax a `match` has

    drops_leftovers: bool = False  # what earlier builds left is neither built nor tested
    builds_in_checkout: bool = False  # a build that asks Git gets a stand-in repository
    one_virtualenv: bool = False  # the image's packages and the snapshot join, as after pip
    observes: bool = False  # the harness notes what a cell asks for and its wheel lacks
    watches_given_files: bool = False  # a change of a check's inputs or source is reported
    reads_logs: bool = False  # a command's log can show that it tested nothing, or failed twice
    strict_junit: bool = False  # tests of equal names stay apart, and attributes count
    finds_undeclared: bool = False  # a declared failure does not hide other trouble

    checks_python: bool = False  # no cell runs on a Python that `requires-python` excludes
    drops_ci_variable: bool = False  # cells and builds lack the `CI` that old recipes set
    reports_commands: bool = False  # a command's tests, exceptions and failed tools are noted
    copies_scripts: bool = False  # a package's script lies in /venv/bin, and is no link
    links_twins: bool = False  # coverage and pytest take an installed module for its source
    replays_by_key_order: bool = False  # a replay minds the order of keys, as in a schema
    takes_more_calls: bool = False  # Azure's and Vertex's paths, interactions and token counts
    retry_closes_gap: bool = False  # a retry makes up for a request with an unknown outcome
    declares_breakdowns: bool = False  # a plan can declare a hang, a crash and the like

    @property
    def in_identity(self) -> Literal[2, 3] | None:
        """The identity's field `rules`, which the first rules did not have."""
        return None if self.number == 1 else self.number

    @property
    def in_routing(self) -> Literal[3] | None:
        """The field `rules` of an identity's `routing`, which came with rules 3."""
        return None if self.number == 1 or self.number == 2 else self.number

    def environment(self, recipe: Recipe) -> dict[str, str]:
        """The variables that cells and builds get from their image's recipe."""
        variables = dict(recipe.environment)
        if self.drops_ci_variable:
            variables.pop("CI", None)
            # By this, as under tox in CI, Hypothesis knows to draw the same examples each time.
            variables["__TOX_ENVIRONMENT_VARIABLE_ORIGINAL_CI"] = "true"
        return variables


_RULES_1 = Rules(
    number=1,
    verdict_format=1,
    known_faults="a leftover build/ folder could be tested in place of the source, for "
    "example, and a declared failure could hide another",
    match_library="regex",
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
    drops_ci_variable=True,
    reports_commands=True,
    copies_scripts=True,
    links_twins=True,
    takes_more_calls=True,
    retry_closes_gap=True,
    replays_by_key_order=True,
    declares_breakdowns=True,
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
    notes_stacks: Literal[True] | None = Field(
        None, description="Its observer can note stacks, and the exceptions of tests' children."
    )
