"""Turn the tox environments that run a project's tests into snapshots and checks."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from samerun.core.formats.cells import PythonName
from samerun.core.text import short_list
from samerun.init.declared import Declared
from samerun.init.draft import DraftCheck, DraftSnapshot
from samerun.init.needs import Needs
from samerun.init.tox_commands import sort_commands
from samerun.init.tox_settings import UNKNOWN, ToxSettings

MAIN_SNAPSHOT, MAIN_CHECK = "current", "tests"

_CPYTHON = re.compile(r"(?:(?:c?python|py)([23])\.?|([23])\.)(\d+)(t?)|py(?:thon)?3?")
_OTHER_PYTHON = re.compile(r"(pypy|jython|graalpy|ironpython|rustpython).*|py2")
_NOT_THE_TESTS = re.compile(
    r"docs?|lint\w*|style|typ(e|es|ing|echeck)|mypy|bench\w*|perf|windows|macos"
)


@dataclass
class ToxMatrix:
    """The part of a draft that comes from tox."""

    requirements: list[str] = field(default_factory=list)  # those of every snapshot
    snapshots: dict[str, DraftSnapshot] = field(default_factory=dict)
    checks: dict[str, DraftCheck] = field(default_factory=dict)
    constraints: list[str] = field(default_factory=list)  # files that `deps` name with -c
    programs: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def tox_matrix(tox: ToxSettings, declared: Declared, pythons: Sequence[str]) -> ToxMatrix:
    """The matrix on `pythons`. It has no snapshot if no environment of tox can be taken over.

    Environments whose names differ only in the Python make one snapshot.
    """
    matrix, left_out = ToxMatrix(), dict[str, list[str]]()
    families: dict[str, dict[str, str]] = {}  # by name without the Python: names by Python
    for name in tox.names():
        python, family = _python_of(name, tox.environment(name).base_python)
        if python is None:
            left_out.setdefault("is not for CPython 3", []).append(name)
        else:
            families.setdefault(family, {})[python] = name
    for family, named in (families or {"": {}}).items():
        chosen = _environments(family, named, pythons)
        if not chosen and not _runs_tests(tox, declared, next(iter(named.values()))):
            left_out.setdefault("does not run the tests", []).extend(named.values())
        elif why := _add_family(matrix, tox, declared, family, chosen, pythons):
            left_out.setdefault(why, []).extend(named.values() or ["py"])
        elif others := [name for name in named.values() if name not in chosen.values()]:
            left_out.setdefault("is for another Python", []).extend(others)
    if unlisted := tox.other_names():
        left_out["is not in the `env_list`"] = unlisted
    matrix.notes += [
        f"Left out of tox, as it {why}: {short_list(n, 200)}." for why, n in left_out.items()
    ]
    if matrix.snapshots:
        _share(matrix)
    return matrix


def _runs_tests(tox: ToxSettings, declared: Declared, name: str) -> bool:
    return bool(sort_commands(tox.environment(name), declared.folder).checks)


def _python_of(name: str, base_python: str) -> tuple[str | None, str]:
    """An environment's Python ("" for any, None for one that cannot be), and its other factors."""
    python: str | None = ""
    others = []
    for factor in [*name.split("-"), None]:
        if factor is None and python != "":  # `base_python` counts only if the name has no Python
            break
        text = base_python if factor is None else factor
        if found := _CPYTHON.fullmatch(text):
            major = found[1] or found[2]
            python = None if major == "2" else f"3.{found[3]}{found[4]}" if major else python
        elif _OTHER_PYTHON.fullmatch(text):
            python = None
        elif factor:
            others.append(factor)
    return python, "-".join(others)


def _environments(family: str, named: dict[str, str], pythons: Sequence[str]) -> dict[str, str]:
    """By Python of the plan: the environment of this family that runs on it, if any."""
    chosen = {}
    for python in pythons:
        own = PythonName.of(python)
        name = named.get(f"3.{own.minor}{own.suffix}") or named.get("")
        # The plain environment runs on any Python, as `tox -e py314` would.
        if name := name or (None if family else f"py3{own.minor}{own.suffix}"):
            chosen[python] = name
    return chosen


def _add_family(
    matrix: ToxMatrix,
    tox: ToxSettings,
    declared: Declared,
    family: str,
    chosen: dict[str, str],
    pythons: Sequence[str],
) -> str | None:
    """Add one snapshot and its checks to `matrix`, or return why that cannot be done."""
    if any(map(_NOT_THE_TESTS.fullmatch, family.split("-"))):
        return "is for something other than the tests"
    if not chosen:
        return "is for another Python"
    pythons_of: dict[str, list[str]] = {}  # by requirement
    extras: list[str] = []
    notes: list[str] = []
    for python, name in chosen.items():
        environment = tox.environment(name)
        commands = sort_commands(environment, declared.folder)
        if not commands.checks:
            return "does not run the tests"
        if environment.may_fail:
            return "is allowed to fail"
        needs = Needs(declared.folder)
        lines = [*environment.deps, *commands.installs]
        needs.add("", tox.path.name, [line for line in lines if UNKNOWN not in line])
        if family and needs.left_out:
            return "installs from a URL or path"
        needs.extras += environment.extras
        wanted = set(map(canonicalize_name, environment.groups))
        declared.add_groups(needs, wanted.__contains__, only_standard=True)
        if not declared.installable:
            declared.add_dependencies(needs)
        own_extras, requirements = declared.split(needs, any(c.is_pytest for c in commands.checks))
        extras += own_extras
        for line in requirements:
            pythons_of.setdefault(line, []).append(python)
        if any(UNKNOWN in line for line in lines):
            commands.left_out.append("a line of deps")
        notes += [*needs.notes, *(f"Left out of tox: {what}." for what in commands.left_out)]
        matrix.constraints += needs.constraint_files
    matrix.notes += notes
    matrix.programs += commands.programs
    snapshot = DraftSnapshot(
        list(dict.fromkeys(extras)),
        [line if on == [*chosen] else _only_on(line, on) for line, on in pythons_of.items()],
        None if len(chosen) == len(pythons) else [*chosen],
    )
    twins = (name for name, other in matrix.snapshots.items() if other == snapshot)
    label = re.sub(r"[^\w.-]", "_", family)[:50].lower()
    name = next(twins, label or MAIN_SNAPSHOT)
    matrix.snapshots[name] = snapshot
    for check in commands.checks:  # those of the newest Python
        _add_check(matrix.checks, check, name, label)
    return None


def _only_on(line: str, pythons: Sequence[str]) -> str:
    versions = dict.fromkeys(f"python_version == '3.{PythonName.of(e).minor}'" for e in pythons)
    marker, own = " or ".join(versions), Requirement(line).marker
    return f"{line.partition(';')[0]}; " + (f"({own}) and ({marker})" if own else marker)


def _add_check(checks: dict[str, DraftCheck], check: DraftCheck, snapshot: str, label: str) -> None:
    name = next((name for name, each in checks.items() if each == check), None)
    own = f"{MAIN_CHECK}-{label}" if label else MAIN_CHECK
    choices = [MAIN_CHECK, own, f"{own}-{len(checks) + 1}"]
    name = name or next(each for each in choices if each not in checks)
    check = checks.setdefault(name, check)
    check.snapshots = list(dict.fromkeys([*(check.snapshots or ()), snapshot]))


def _share(matrix: ToxMatrix) -> None:
    """Move what all snapshots require to the top of the plan, and drop what goes without saying."""
    first, *others = matrix.snapshots.values()
    matrix.requirements = [
        e for e in first.requirements if all(e in o.requirements for o in others)
    ]
    for snapshot in matrix.snapshots.values():
        snapshot.requirements = [e for e in snapshot.requirements if e not in matrix.requirements]
    for check in matrix.checks.values():
        if len(check.snapshots or ()) == len(matrix.snapshots):
            check.snapshots = None
    if not others:
        matrix.snapshots = {MAIN_SNAPSHOT: first}
