"""Hints for a cell that lacks a module. The project's own extras and groups come before a guess."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from packaging.utils import canonicalize_name

from samerun.advice.modules import (
    importers,
    missing_modules,
    missing_names,
    missing_offer,
    offered,
    undeclared,
)
from samerun.core.plan.model import Plan
from samerun.errors import SamerunError
from samerun.host.files import remove
from samerun.project.local_projects import LocalProjects, copy_settings
from samerun.run.workdir import Workdir
from samerun.store.tree import Tree, found_in

_Offers = dict[str, list[str]]  # the requirements of extras or groups, by name
_TEST_FILE = re.compile(r"(^|/)(tests?/|(conftest|tests|test_[^/]*|[^/]*_test)\.py$)")


def module_hints(
    log: str, plan: Plan, snapshot: str, workdir: Workdir, installed: Collection[str], scratch: Path
) -> list[str]:
    """The lines to add for the modules and pytest plugins that `log` shows to be missing."""
    settled, hints = workdir.names(), []
    if missing_names(log, settled) and snapshot in plan.snapshots:
        origin, settings = plan.origin(snapshot), plan.settings(snapshot)
        tree = found_in(origin.project, workdir.tree) if origin.project else workdir.tree
        extras, groups = _offers(tree, scratch)

        def offer(key: str, offers: _Offers, present: Sequence[str]) -> None:
            unused = {name: lines for name, lines in offers.items() if name not in present}
            if found := offered(missing_names(log, settled), unused):
                hints.append(missing_offer(key, found, present, snapshot))
                settled.update(found)

        if not origin.build_only:
            offer("extras", extras, settings.extras or ())
        is_own_metadata = origin.is_local and settings.dependencies is not False
        if is_own_metadata and (needed := _imported_by_project(log, settled, workdir)):
            hints.append(
                f"the project's own code imports {', '.join(needed)}, which its users would lack "
                f"too. {undeclared(needed)}, and run `samerun lock`."
            )
            settled.update(needed)
        if origin.is_local:  # the plan's `groups` are those of the working tree
            offer("groups", groups, plan.groups or ())
    guess = missing_modules(log, plan.requirements, settled, installed)
    return [*hints, guess] if guess else hints


def _imported_by_project(log: str, settled: Collection[str], workdir: Workdir) -> list[str]:
    """The missing modules that a file of the wheel imports, unless that file is a test."""
    imported = set()
    for module, file in importers(log):
        path = workdir.in_cell(file)
        if workdir.code.is_own(path) and not _TEST_FILE.search(path):
            imported.add(module)
    return [module for module in missing_names(log, settled) if module in imported]


def _offers(tree: Tree, scratch: Path) -> tuple[_Offers, _Offers]:
    """The extras and the groups in the tree's pyproject.toml. Empty if that is unusable."""
    extras: _Offers = {}
    groups: _Offers = {}
    folder = copy_settings(tree, scratch)
    with suppress(SamerunError):
        project = LocalProjects().at(folder)
        listed = project.dependencies().items()
        extras = {canonicalize_name(name): lines for name, lines in listed if name}
        groups = {name: project.group(name) for name in project.group_names()}
    remove(folder)
    return extras, groups
