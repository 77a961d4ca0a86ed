"""Select which cells of a plan to run, and apply the options that change them for one run."""

import posixpath
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from samerun.advice.programs import plan_line
from samerun.core.formats.cells import Cell
from samerun.core.formats.document import Platform
from samerun.core.formats.verdict import Identity
from samerun.core.plan.model import Plan
from samerun.core.text import short_list
from samerun.errors import SamerunError

_NEED_PYTESTS_CACHE = (
    *("--sw", "--sw-skip", "--sw-reset", "--stepwise", "--stepwise-skip", "--stepwise-reset"),
    *("--nf", "--new-first"),
)
_SELECTS_NOTHING = re.compile(
    r"-[lqvx]+|--(exitfirst|quiet|verbose|showlocals)|--(maxfail|tb|durations)=\w+|-r\w+"
)
_SHELLS = ("sh", "bash", "dash", "zsh")
_SCRIPT_OPTION = re.compile(r"-[a-z]*c[a-z]*")
_USES_ARGUMENTS = re.compile(r"\$\{?[@*1-9]")


@dataclass(frozen=True)
class Selection:
    """The part of a plan to run, with any departures from the plan. The default is all of it.

    For example, `Selection(python=["3.12"], checks=["tests"])` runs one check on one Python, for
    every snapshot.

    Attributes:
        python: The Python versions to run, spelled as in the plan. Empty means all.
        snapshots: The names of the snapshots to run. Empty means all.
        checks: The names of the checks to run. Empty means all.
        no_expect: Ignore the plan's expectations, so that a declared failure is unexpected too.
        pytest_arguments: More arguments for pytest, such as `["-k", "parse"]`. If there are any,
            only the pytest checks run. A path or test id among them replaces the check's own. If
            no pytest check is selected, they are added to the one selected `command`.
        fail_fast: Stop every cell at the first unexpected result. See `Results.stopped`.
    """

    python: Sequence[str] = ()
    snapshots: Sequence[str] = ()
    checks: Sequence[str] = ()
    no_expect: bool = False
    pytest_arguments: Sequence[str] = ()
    fail_fast: bool = False

    def __post_init__(self) -> None:
        # As in a plan, a single string stands for a list of one.
        for name, value in vars(self).items():
            if isinstance(value, str):
                object.__setattr__(self, name, [value])

    def cells(self, plan: Plan, platform: Platform) -> list[Cell]:
        """The selected cells. Raises `SamerunError` for an unknown name, or if no cell is left."""
        check_platform(plan, platform)
        _check_known("Python", self.python, plan.python)
        _check_known("snapshot", self.snapshots, plan.snapshots)
        _check_known("check", self.checks, plan.checks)
        cells = [
            cell
            for cell in plan.cells(platform)
            if cell.python in (self.python or plan.python)
            and cell.snapshot in (self.snapshots or plan.snapshots)
            and cell.check in (self.checks or plan.checks)
        ]
        if not cells:
            raise SamerunError("No cell of the plan fits that selection.", "Widen the selection.")
        if self.pytest_arguments:
            cells = self._taking_arguments(cells, plan)
        if len(cells) > 1 and self.debugger:
            values = {
                key: [getattr(e, key) for e in cells] for key in ("check", "snapshot", "python")
            }
            options = (f"--{key} {each[0]}" for key, each in values.items() if len({*each}) > 1)
            raise SamerunError(
                f"{self.debugger} needs a single cell, and this run has {len(cells)}.",
                f"Choose one, as with: {' '.join(options)}",
            )
        return cells

    def _taking_arguments(self, cells: list[Cell], plan: Plan) -> list[Cell]:
        """The cells that get the arguments: those of pytest, or else those of the one command."""
        if of_pytest := [cell for cell in cells if plan.checks[cell.check].kind == "pytest"]:
            if option := self._given(*_NEED_PYTESTS_CACHE):
                raise SamerunError(
                    f"{option} needs pytest's cache of the last run, which no cell has.",
                    "To stop at a failure and try it first next time, use `-- -x --ff`.",
                )
            return of_pytest
        names = list(dict.fromkeys(cell.check for cell in cells))
        if len(names) > 1:
            raise SamerunError(
                f"Arguments after -- go to one command, and this run has {short_list(names)}.",
                f"Choose one, as with: --check {names[0]}",
            )
        if _drops_arguments(plan.checks[names[0]].command or []):
            raise SamerunError(
                f"The check {names[0]!r} runs a shell, which would drop arguments after --.",
                'Put "$@" where they belong, and a name after the script, as in: '
                """command = ["sh", "-c", 'mypy "$@"', "sh"]""",
            )
        return cells

    @property
    def debugger(self) -> str | None:
        """The pytest argument that opens the debugger, if there is one."""
        return self._given("--pdb", "--trace")

    @property
    def keeps_all_tests(self) -> bool:
        """Whether the arguments surely leave the tests and their order alone, like `-x`."""
        return all(map(_SELECTS_NOTHING.fullmatch, self.pytest_arguments))

    @property
    def only_failed(self) -> bool:
        return bool(self._given("--lf", "--last-failed"))

    @property
    def needs_last_failed(self) -> bool:
        return self.only_failed or bool(self._given("--ff", "--failed-first"))

    def _given(self, *options: str) -> str | None:
        return next((each for each in options if each in self.pytest_arguments), None)

    def adjust(self, identity: Identity, last_failed: Sequence[str] = ()) -> Identity:
        """Apply `no_expect` and `pytest_arguments` to a cell's identity.

        A cell that they change gets a different identity, so its result is never reused as the
        result of the cell that the plan defines. `last_failed` are its tests for `--lf`.
        """
        routing, is_pytest = identity.routing, identity.kind == "pytest"
        if routing and self.no_expect:
            routing = routing.model_copy(update={"attribution": None})
        return identity.model_copy(
            update={
                "routing": routing,
                "arguments": [*identity.arguments, *self.pytest_arguments],
                "partial": True if self.pytest_arguments else None,
                "last_failed": sorted(last_failed)
                if is_pytest and self.needs_last_failed
                else None,
                "expectations": [] if self.no_expect else identity.expectations,
            }
        )


def check_platform(plan: Plan, platform: Platform) -> None:
    """Raise `SamerunError` unless the plan lists `platform`, which is the runtime's."""
    if platform not in plan.platforms:
        raise SamerunError(
            f"This machine runs {platform}, which is not among the plan's platforms.",
            "Put this at the top of the plan, and the locks will keep their versions: "
            + plan_line("platforms", sorted([*plan.platforms, platform])),
        )


def _drops_arguments(command: Sequence[str]) -> bool:
    """Whether this is `sh -c SCRIPT` with no use for more words, or would take the first as $0."""
    if posixpath.basename(command[0]) not in _SHELLS:
        return False
    for position, word in enumerate(command):
        if _SCRIPT_OPTION.fullmatch(word):
            rest = command[position + 1 :]
            return not any(map(_USES_ARGUMENTS.search, rest[:-1]))
    return False


def _check_known(kind: str, asked: Sequence[str], known: Collection[str]) -> None:
    for name in asked:
        if name not in known:
            raise SamerunError(
                f"The plan has no {kind} {name!r}.", f"It has {short_list(known, 20)}."
            )
