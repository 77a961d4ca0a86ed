"""Hold what samerun did in a repository against what its own tool did, for repositories.py."""

import re
from collections import Counter
from dataclasses import dataclass, field

from own_tools import Oracle, Repository, Run
from packaging.version import Version
from projects import comparable
from virtualenvs import TOTALS, Outcomes

NO_EDIT = "agrees with no edit"
PRINTED_LINES = "agrees with the printed lines"
LOUD = "differs or stops, loudly"
QUIET = "green, with other tests"
SILENTLY_WRONG = "SILENTLY WRONG"


@dataclass(frozen=True)
class Cell:
    """A cell that ran tests. `versions` has the packages that it took from an index."""

    name: str
    green: bool
    tests: Outcomes
    versions: dict[str, str]


@dataclass(frozen=True)
class Attempt:
    """One `samerun run`. `checks` says how the lint, type and docs checks ended."""

    said: str
    cells: list[Cell] = field(default_factory=list)
    checks: dict[str, str] = field(default_factory=dict)
    locks: str = ""


@dataclass
class Differences:
    """How the two sides differ. `absent` and `extra` packages are shown, but decide nothing."""

    tests: list[str] = field(default_factory=list)
    packages: list[tuple[str, str]] = field(default_factory=list)  # the name, and what differs
    absent: set[str] = field(default_factory=set)
    extra: set[str] = field(default_factory=set)

    def lines(self) -> list[str]:
        lines = [f"{name}: {what}" for name, what in self.packages]
        if self.absent:
            lines.append(f"only the own tool installs: {' '.join(sorted(self.absent))}")
        if self.extra:
            lines.append(f"only samerun installs: {' '.join(sorted(self.extra))}")
        return lines + self.tests


def differences(repository: Repository, oracle: Oracle, attempt: Attempt) -> Differences:
    """Hold each of the own tool's runs against the cell that is most like it."""
    found = Differences()
    if not attempt.cells:
        found.tests.append("samerun ran no tests")
        return found
    unmatched = {cell.name for cell in attempt.cells if not cell.green}
    for run in oracle["runs"]:
        compared = [
            (_between(repository, run, cell, attempt.locks), cell) for cell in attempt.cells
        ]
        nearest, cell = min(
            compared,
            key=lambda pair: (
                len(pair[0].packages),
                len(pair[0].tests),
                pair[1].name not in unmatched,
            ),
        )
        unmatched.discard(cell.name)
        found.tests += nearest.tests
        found.packages += nearest.packages
        found.absent |= nearest.absent
        found.extra |= nearest.extra
        if oracle["green"] and not cell.green and not nearest.tests:
            found.tests.append(f"{cell.name} is red, and the own tool is green")
    found.tests += [f"{name} is red, and matches no run of the own tool" for name in unmatched]
    return found


def classify(oracle: Oracle, attempt: Attempt, found: Differences, edited: bool) -> str:
    is_green = bool(attempt.cells) and all(cell.green for cell in attempt.cells)
    if is_green and not oracle["green"]:
        return SILENTLY_WRONG
    if not (found.tests or found.packages):
        return PRINTED_LINES if edited else NO_EDIT
    if not is_green:
        return LOUD
    words = set(re.findall(r"\w[\w-]*", attempt.said.lower().replace("_", "-")))
    if any(name not in words for name, _ in found.packages):
        return SILENTLY_WRONG
    return LOUD if found.packages else QUIET


def _between(repository: Repository, run: Run, cell: Cell, locks: str) -> Differences:
    found = Differences()
    ours = cell.tests
    if TOTALS in run["tests"]:  # unittest's log does not tell skipped tests from passed ones
        ours = {test: outcome.replace("skipped", "passed") for test, outcome in ours.items()}
    own, cells = _by_short_id(run["tests"]), _by_short_id(ours)
    found.tests += [f"only in {run['name']}: {test} {how}" for test, how in sorted(own - cells)]
    found.tests += [f"only in {cell.name}: {test} {how}" for test, how in sorted(cells - own)]

    for name, package in run["packages"].items():
        version, source = cell.versions.get(name), package["source"]
        is_decided = repository.locked or name in repository.pinned
        if source != "index" and version:
            found.packages.append((name, f"{version} from an index, and not from {source}"))
        elif source not in ("index", "path") and source not in locks:
            found.packages.append((name, f"no lock has the commit {source}"))
        elif is_decided and version and Version(version) != Version(package["version"]):
            what = f"{version} in {cell.name}, and {package['version']} in {run['name']}"
            found.packages.append((name, what))
        elif is_decided and source == "index" and not version and name != "pip":
            found.absent.add(name)
    if repository.locked:
        found.extra = set(cell.versions) - set(run["packages"])
    return found


def _by_short_id(outcomes: Outcomes) -> Counter[tuple[str, str]]:
    """The outcomes by module, class and test, since runners and root folders spell ids apart."""
    counted: Counter[tuple[str, str]] = Counter()
    for (test, outcome), times in comparable(outcomes).items():
        if test == TOTALS:
            continue
        file, separator, rest = test.partition("::")
        if separator or file.endswith(".py"):
            module = file.rpartition("/")[2].removesuffix(".py")
            short = f"{module}.{rest.replace('::', '.')}"
        else:
            short = ".".join(test.split(".")[-3:])
        counted[short, outcome] += times
    return counted
