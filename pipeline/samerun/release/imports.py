"""Check that a wheel's top-level modules import with only the dependencies that it declares.

Cells cannot show this, because their images also have pytest and all else that tests need.
"""

import json
import re
import sys
import textwrap
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

from packaging.utils import canonicalize_name

from samerun.advice.modules import undeclared
from samerun.advice.programs import plan_line
from samerun.build.tools import BuildTools
from samerun.core.formats.cells import Cell
from samerun.core.text import short_list
from samerun.errors import SamerunError
from samerun.image.declared import declared_environment
from samerun.image.oci import Image
from samerun.release.plan_lines import under_snapshot
from samerun.run.executor import CellExecutor
from samerun.store.progress import Progress
from samerun.store.threads import in_parallel
from samerun.store.tree import Tree, files_of, found_in, manifest_of

_SECONDS = 120  # for one module
_MOST_SHOWN = 3
_LINES_SHOWN = 12
_REPORT = "failures.json"
# It runs on every Python that a plan may name. Output goes to a file, since a pipe would stay open
# as long as any process that the module started.
_SCRIPT = """\
import json, subprocess, sys, tempfile
report, seconds, *modules = sys.argv[1:]
failures = {}
for module in modules:
    with tempfile.TemporaryFile() as log:
        try:
            status = subprocess.run(
                [sys.executable, "-I", "-c", "__import__(%r)" % module],
                stdin=subprocess.DEVNULL, stdout=log, stderr=log, timeout=float(seconds),
            ).returncode
            ending = "It ended with the exit status %d." % status
        except subprocess.TimeoutExpired:
            status, ending = None, "It did not end within %s s." % seconds
        if status != 0:
            log.seek(max(log.seek(0, 2) - 4000, 0))
            said = log.read().decode(errors="replace").rstrip()
            failures[module] = said if said and status == 1 else (said + "\\n" + ending).strip()
with open(report, "w") as stream:
    json.dump(failures, stream)
"""
# A bare `libz.so` is a library, and no extension module.
_MODULE_FILE = re.compile(r"(\w+)\.(py|[\w-]+\.so)|(?!lib)(\w+)\.so")
_SOURCE_MODULE = re.compile(r"(?:src/)?(\w+)(?:(/__init__)?\.py)")
_NEVER_PACKED = ("test", "tests", "testing", "docs", "examples", "scripts", "tools", "benchmarks")
_MISSING = re.compile(r"ModuleNotFoundError: No module named '([\w.]+)'")
_OUR_FRAMES = re.compile(r'^(Traceback \(most .*|  File "<string>".*(\n    .*)*)\n', re.MULTILINE)


class _Outcome(NamedTuple):
    """The result of importing one wheel's modules in one image."""

    modules: list[str]  # all of the wheel's, with the skipped ones
    errors: dict[str, str]  # by module
    lacking: list[str]  # the declared packages that the image does not have


class _ImportsFailed(Exception):
    """The exception that keeps failures out of the cache, since a timeout may be temporary."""

    def __init__(self, errors: dict[str, str]) -> None:
        self.errors = errors


def check_imports(
    executor: CellExecutor, tools: BuildTools, cells: Sequence[Cell], progress: Progress
) -> None:
    """Raise if a module of a published package, or of a `wheels` snapshot, cannot be imported."""
    plan, locks = executor.inputs.experiment.plan, executor.inputs.experiment.locks
    for name in dict.fromkeys(cell.snapshot for cell in cells):
        settings = plan.settings(name)
        if name not in executor.inputs.from_sdist and not settings.wheels:
            continue
        cannot = f"samerun could not check that the wheel of the snapshot {name!r} can be imported"
        if settings.dependencies is False:
            progress.note(f"{cannot}, because it has `dependencies = false`.")
            continue
        by_image: dict[str, Cell] = {}
        for cell in cells:
            if cell.snapshot == name:
                by_image.setdefault(locks.image(cell).digest(), cell)
        samples, jobs = list(by_image.values()), tools.sandbox.jobs
        outcomes = in_parallel(partial(_try_imports, executor, tools), samples, jobs)
        failed, lacking = [], set[str]()
        for cell, outcome in zip(samples, outcomes, strict=True):
            if outcome.errors and outcome.lacking:
                lacking.update(outcome.lacking)
            elif outcome.errors:
                failed.append((cell.python, outcome))
        if failed:
            raise _refusal(name, settings.skip_imports or (), failed)
        if lacking:
            progress.note(f"{cannot}, because the image lacks {short_list(sorted(lacking))}.")


def top_level_modules(paths: Iterable[str]) -> list[str]:
    """The modules to import, given the paths from site-packages.

    A namespace package stands for its first regular packages, or for its modules if it has none.
    """
    packages, modules = set[str](), set[str]()
    for path in paths:
        *folders, file = path.split("/")
        found = _MODULE_FILE.fullmatch(file)
        if not found or "__pycache__" in folders:
            continue
        stem = found[1] or found[3]
        parts = folders if stem == "__init__" else [*folders, stem]
        if parts and stem != "__main__" and all(part.isidentifier() for part in parts):
            (packages if stem == "__init__" else modules).add(".".join(parts))
    tops = {package.partition(".")[0] for package in packages}
    names = packages | {module for module in modules if module.partition(".")[0] not in tops}
    return sorted(name for name in names if packages.isdisjoint(_parents(name)))


def forgotten_modules(project: str, sources: Iterable[str], packed: Sequence[str]) -> list[str]:
    """The modules that a wheel should have and lacks, and that a cell would find in the source.

    That is the one named like the project, or any package if the wheel has no module at all.
    """
    found = set()
    for path in sources:
        if module := _SOURCE_MODULE.fullmatch(path):
            is_named = canonicalize_name(module[1]) == project
            if is_named or (not packed and module[2] and module[1] not in _NEVER_PACKED):
                found.add(module[1])
    return sorted(found - {module.partition(".")[0] for module in packed})


def _parents(module: str) -> list[str]:
    return [module[:end] for end, letter in enumerate(module) if letter == "."]


def _try_imports(executor: CellExecutor, tools: BuildTools, cell: Cell) -> _Outcome:
    experiment, snapshot = executor.inputs.experiment, executor.snapshots.install(cell)
    modules = top_level_modules(found_in(snapshot.site_packages, snapshot.installed))
    if own := experiment.locks.source(cell.variant).distribution:
        sources = found_in(snapshot.project, snapshot.source_tree)
        modules += forgotten_modules(own.name, sources, modules)
    skipped = set(experiment.plan.settings(cell.snapshot).skip_imports or ())
    wanted = [module for module in modules if skipped.isdisjoint([module, *_parents(module)])]
    if not wanted:
        return _Outcome(modules, {}, [])
    image = executor.images.build(experiment.locks.image(cell))
    members = {name: member.installed for name, member in snapshot.members.items()}
    environment = declared_environment(image, snapshot.installed, members)
    key = ["imports", image.digest, manifest_of(environment.files).digest(), _SCRIPT, wanted]
    try:
        tools.cached(key, partial(_import_all, tools, image, environment.files, wanted))
    except _ImportsFailed as failure:
        return _Outcome(modules, failure.errors, environment.lacking)
    return _Outcome(modules, {}, environment.lacking)


def _import_all(tools: BuildTools, image: Image, files: Tree, modules: list[str]) -> Tree:
    command = ["python", "-I", "-S", "-c", _SCRIPT, f"/out/{_REPORT}", str(_SECONDS), *modules]
    purpose = f"import {short_list(modules)} on Python {image.spec.python}"
    next_step = "If a module cannot be imported here, add it to the snapshot's `skip_imports`."
    report = files_of(tools.run(image, command, files, purpose, next_step))[_REPORT]
    if errors := json.loads(report.read()):
        raise _ImportsFailed(errors)
    return {_REPORT: report}


def _refusal(
    snapshot: str, skipped: Sequence[str], failed: Sequence[tuple[str, _Outcome]]
) -> SamerunError:
    first: dict[str, tuple[str, str]] = {}  # by module: a Python, and the error there
    for python, outcome in failed:
        for module, error in outcome.errors.items():
            first.setdefault(module, (python, error))
    lines = [
        f"No bundle was written, because the wheel of the snapshot {snapshot!r} cannot be imported "
        "with only the dependencies that it declares."
    ]
    for module, (python, error) in list(first.items())[:_MOST_SHOWN]:
        end = _OUR_FRAMES.sub("", error).splitlines()[-_LINES_SHOWN:]
        lines += [f"`import {module}` fails on Python {python}:"]
        lines += [textwrap.indent("\n".join(end), "  ")]
    if others := list(first)[_MOST_SHOWN:]:
        lines.append(f"These fail too: {short_list(others)}.")
    errors = [error for _, error in first.values()]
    steps = [
        *(_advice(errors, failed[0][1].modules) or ["Fix the project."]),
        f"To release it as it is, {under_snapshot(snapshot, 'skip_imports', skipped)}:",
        f"  {plan_line('skip_imports', [*skipped, *first])}",
    ]
    return SamerunError("\n".join(lines), "\n".join(steps))


def _advice(errors: Sequence[str], own_modules: Sequence[str]) -> list[str]:
    """What to change in the project, for the modules that these errors show to be missing."""
    own, foreign = set(), set()
    for error in errors:
        for module in _MISSING.findall(error)[-1:]:
            if not {module, *_parents(module)}.isdisjoint(own_modules):
                own.add(module)
            elif module.partition(".")[0] not in sys.stdlib_module_names:
                foreign.add(module)
    advice = []
    if foreign:
        advice.append(f"{undeclared(sorted(foreign))}, and run `samerun lock`.")
    if own:
        advice.append(f"Have the back end pack {short_list(sorted(own))}, which the wheel lacks.")
    return advice
