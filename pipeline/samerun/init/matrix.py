"""Collect a plan's snapshots and checks, and say each thing once."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from samerun.core.formats.cells import PythonName
from samerun.core.text import numbered
from samerun.init.declared import Declared
from samerun.init.draft import DraftCheck, DraftSnapshot
from samerun.init.linters import Linter
from samerun.init.needs import Needs
from samerun.init.versions import Versions
from samerun.sources.folder import in_git

MAIN_SNAPSHOT, MAIN_CHECK = "current", "tests"

_SHARED_KEYS = ("groups", "requirement_files", "requirements")


@dataclass
class _PlacedCheck:
    """A check, the names that it may get, and by snapshot the Pythons that it runs on."""

    check: DraftCheck
    names: list[str]
    places: dict[str, list[str]] = field(default_factory=dict)
    labels: set[str] = field(default_factory=set)  # of the environments whose tests it runs


class Matrix:
    """The snapshots and checks of a draft, while it is being made."""

    def __init__(self, declared: Declared, pythons: Sequence[str]) -> None:
        self.declared = declared
        self.pythons = list(pythons)
        self.snapshots: dict[str, DraftSnapshot] = {}
        self.needs: dict[str, Needs] = {}  # by snapshot, on its newest Python
        self.programs: list[str] = []
        self.sources: list[str] = []
        self.notes: list[str] = []
        self._versions = Versions(self.notes)
        self._checks: list[_PlacedCheck] = []

    def add_tests(
        self,
        label: str,
        by_python: Mapping[str, tuple[Needs, list[DraftCheck]]],
        project: str = "",
        of_member: bool = False,
    ) -> None:
        """Add environments that differ only in their Python.

        `of_member` says that the tests are a workspace member's, which `label` names. `project` is
        its folder, if it gets a snapshot of its own.
        """
        label = re.sub(r"[^a-z0-9_.-]+", "-", label.lower())[:50].strip("-._")
        # Only `requirements` have markers, so any other difference takes a second snapshot.
        alike: dict[str, dict[str, DraftSnapshot]] = {}
        for python, (needs, _) in by_python.items():
            snapshot = self._snapshot(needs, project)
            alike.setdefault(repr(replace(snapshot, requirements=[])), {})[python] = snapshot
        for snapshots in alike.values():
            needs = by_python[[*snapshots][-1]][0]
            is_main = not label or (of_member and not project)
            name = self._add_snapshot(
                MAIN_SNAPSHOT if is_main else label, _merged(snapshots), needs
            )
            for python in snapshots:
                for check in by_python[python][1]:
                    own = f"{MAIN_CHECK}-{label}" if label else MAIN_CHECK
                    names = [own] if of_member else [MAIN_CHECK, own]
                    self._add_check(check, names, name, python).labels.add(label)

    def add_linter(self, linter: Linter) -> None:
        """Add a check on one Python. It gets its own snapshot only if the tests' would not do."""
        check, own = linter.check, self._snapshot(linter.needs, "")
        for placed in self._checks:
            if (placed.check.arguments, placed.check.cwd) == (check.arguments, check.cwd):
                return
        python = self.python_for(linter.python) or self._newest()
        # Only in a repository does ruff skip what Git ignores, such as a generated _version.py.
        check.git |= linter.is_ruff
        check.git &= in_git(self.declared.folder)
        if linter.is_ruff:  # which reads only the sources
            own.requirements = [line for line in own.requirements if re.match(r"ruff\b", line)]
            own.dependencies = None if own.extras or not self.declared.is_project else False
        for name, snapshot in self.snapshots.items():
            if python in (snapshot.python or ()) and self._suits(linter, own, name):
                for key in _SHARED_KEYS:
                    there = getattr(snapshot, key)
                    setattr(check, key, [item for item in getattr(own, key) if item not in there])
                break
        else:
            name = self._add_snapshot(linter.kind, replace(own, python=[python]), linter.needs)
        self._add_check(check, [linter.kind], name, python)

    def python_for(self, version: str) -> str | None:
        """The plan's Python for an environment's, such as "3.12.3" for "3.12"."""
        return next((python for python in self.pythons if short_name(python) == version), None)

    def take_shared(self) -> DraftSnapshot:
        """Remove what all snapshots have, and return it for the top of the plan."""
        snapshots, shared = list(self.snapshots.values()), DraftSnapshot()
        if len({snapshot.pins for snapshot in snapshots}) == 1:
            shared.pins = snapshots[0].pins
        for key in _SHARED_KEYS:
            for item in getattr(snapshots[0], key):
                is_common = all(item in getattr(snapshot, key) for snapshot in snapshots)
                # Only a snapshot's own requirement outranks a lock.
                if is_common and not (key == "requirements" and self._defies_a_lock(item)):
                    getattr(shared, key).append(item)
        for name, snapshot in self.snapshots.items():
            for key in _SHARED_KEYS:
                common = getattr(shared, key)
                setattr(snapshot, key, [one for one in getattr(snapshot, key) if one not in common])
            if "pytest" in snapshot.requirements and self._is_pinned(snapshot, "pytest"):
                self._move_pytest_to_checks(name)
            snapshot.requirements += self._versions.constraints_on(snapshot, self.needs[name])
            snapshot.pins = None if shared.pins else snapshot.pins
        return shared

    def finish(self) -> tuple[dict[str, DraftSnapshot], dict[str, DraftCheck]]:
        """The snapshots and checks by name, without a `python` or `snapshots` that says "all"."""
        checks: dict[str, DraftCheck] = {}
        labels = {label for placed in self._checks for label in placed.labels}
        for placed in self._checks:
            # `--check tests` is not to run one part of a matrix as if it were the whole.
            is_a_part = "" not in placed.labels and placed.labels != labels
            fitting = placed.names[-1:] if is_a_part else placed.names
            for names, pythons in self._rectangles(placed.places):
                free = [name for name in fitting if name not in checks]
                free.append(next(name for name in numbered(placed.names[-1]) if name not in checks))
                some = names if len(names) < len(self.snapshots) else None
                checks[free[0]] = replace(placed.check, snapshots=some, python=pythons)
        snapshots = {}
        for name, snapshot in self.snapshots.items():
            python = None if snapshot.python == self.pythons else snapshot.python
            snapshots[name if len(self.snapshots) > 1 else MAIN_SNAPSHOT] = replace(
                snapshot, python=python
            )
        return snapshots, checks

    def _suits(self, linter: Linter, own: DraftSnapshot, name: str) -> bool:
        """Whether the linter gives the same result with its packages added to those of `name`."""
        snapshot, there = self.snapshots[name], self.needs[name]
        if snapshot.project or own.resolution != snapshot.resolution:
            return False
        if not {*own.extras, *own.members} <= {*snapshot.extras, *snapshot.members}:
            return False
        if snapshot.dependencies is False and own.dependencies is None:
            return False
        if own.pins != snapshot.pins:
            is_only_ruff = linter.is_ruff and not (own.pins or own.groups or own.requirement_files)
            if not is_only_ruff or self._is_pinned(snapshot, "ruff"):
                return False
        theirs, names = there.listed(), there.names()
        for requirement in linter.needs.listed():
            is_listed = canonicalize_name(requirement.name) in names
            if is_listed and requirement.specifier and requirement not in theirs:
                return False
        # mypy finds more, or less, when it can see further packages.
        sees_more = not names <= linter.needs.names() or own.extras != snapshot.extras
        return not (linter.kind == "mypy" and sees_more)

    def _is_pinned(self, snapshot: DraftSnapshot, name: str) -> bool:
        return self._versions.pins_package(self.declared.folder, snapshot, name)

    def _move_pytest_to_checks(self, snapshot: str) -> None:
        """A check's requirement follows the pins, where a snapshot's own would outrank them."""
        self.snapshots[snapshot].requirements.remove("pytest")
        for placed in self._checks:
            if snapshot in placed.places and "pytest" not in placed.check.requirements:
                requirements = [*placed.check.requirements, "pytest"]
                placed.check = replace(placed.check, requirements=requirements)

    def _newest(self) -> str:
        """The newest Python that the tests run on, if possible an ordinary build."""
        used = [python for snapshot in self.snapshots.values() for python in snapshot.python or ()]
        return max(
            used, key=lambda name: (not PythonName.of(name).suffix, PythonName.of(name).minor)
        )

    def _snapshot(self, needs: Needs, project: str) -> DraftSnapshot:
        def from_top(paths: Sequence[str]) -> list[str]:
            return [posixpath.normpath(posixpath.join(project, path)) for path in paths]

        self.notes += needs.notes
        snapshot = self._versions.snapshot_for(needs)
        snapshot.project = project or None
        snapshot.pins = snapshot.pins and from_top([snapshot.pins])[0]
        snapshot.members = from_top(list(dict.fromkeys(needs.members)))
        snapshot.requirement_files = from_top(needs.files)
        snapshot.extras, snapshot.groups = [*needs.extras], [*needs.groups]
        snapshot.requirements = [*needs.requirements]
        # Also if the project has no dependencies yet: the runner would not install later ones.
        may_depend = needs.declared.is_project or needs.declared.declares_dependencies
        if may_depend and not needs.has_project:
            snapshot.dependencies = False
        return snapshot

    def _add_snapshot(self, label: str, snapshot: DraftSnapshot, needs: Needs) -> str:
        for name, other in self.snapshots.items():
            if replace(other, python=None) == replace(snapshot, python=None):
                both = [*(other.python or ()), *(snapshot.python or ())]
                other.python = [python for python in self.pythons if python in both]
                return name
        name = next(name for name in numbered(label) if name not in self.snapshots)
        self.snapshots[name], self.needs[name] = snapshot, needs
        return name

    def _add_check(
        self, check: DraftCheck, names: list[str], snapshot: str, python: str
    ) -> _PlacedCheck:
        placed = next((placed for placed in self._checks if placed.check == check), None)
        if placed is None:
            self._checks.append(placed := _PlacedCheck(check, names))
        placed.places.setdefault(snapshot, []).append(python)
        return placed

    def _rectangles(self, places: dict[str, list[str]]) -> list[tuple[list[str], list[str] | None]]:
        """Pairs of a check's `snapshots` and `python` that together give exactly these places."""
        found: dict[tuple[str, ...], list[str]] = {}
        for name, pythons in places.items():
            some = tuple(python for python in self.pythons if python in pythons)
            is_all = list(some) == self.snapshots[name].python
            found.setdefault(() if is_all else some, []).append(name)
        return [(names, list(pythons) or None) for pythons, names in found.items()]

    def _defies_a_lock(self, line: str) -> bool:
        is_locked = any(
            needs.follows_lock and needs.declared.locks for needs in self.needs.values()
        )
        return is_locked and bool(Requirement(line).specifier)


def short_name(python: str) -> str:
    """A plan's Python without its patch number, as a runner names it."""
    name = PythonName.of(python)
    return f"3.{name.minor}{name.suffix}"


def _merged(by_python: dict[str, DraftSnapshot]) -> DraftSnapshot:
    """One snapshot for all these Pythons, with a marker on what only some of them require."""
    pythons_of: dict[str, list[str]] = {}
    for python, snapshot in by_python.items():
        for line in snapshot.requirements:
            pythons_of.setdefault(line, []).append(python)
    lines = [
        line if pythons == [*by_python] else _only_on(line, pythons)
        for line, pythons in pythons_of.items()
    ]
    return replace(snapshot, requirements=lines, python=[*by_python])


def _only_on(line: str, pythons: Sequence[str]) -> str:
    minors = dict.fromkeys(PythonName.of(python).minor for python in pythons)
    marker = " or ".join(f"python_version == '3.{minor}'" for minor in minors)
    own = Requirement(line).marker
    return f"{line.partition(';')[0]}; " + (f"({own}) and ({marker})" if own else marker)
