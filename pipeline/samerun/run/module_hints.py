"""Hints for a cell that lacks a module. The project's own extras and groups come before a guess."""

import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from packaging.utils import canonicalize_name

from samerun.advice.modules import missing_modules, missing_names, missing_offer, offered
from samerun.core.plan.model import Plan
from samerun.errors import SamerunError
from samerun.project.local_projects import LocalProjects, copy_settings
from samerun.run.workdir import Workdir
from samerun.store.tree import Tree, found_in

_Offers = dict[str, list[str]]  # the requirements of extras or groups, by name


def module_hints(
    log: str, plan: Plan, snapshot: str, workdir: Workdir, installed: Collection[str], scratch: Path
) -> list[str]:
    """The lines to add for the modules and pytest plugins that `log` shows to be missing."""
    settled, hints = workdir.names(), []
    if missing_names(log, settled) and snapshot in plan.snapshots:
        origin, settings = plan.origin(snapshot), plan.settings(snapshot)
        tree = found_in(origin.project, workdir.tree) if origin.project else workdir.tree
        extras, groups = _offers(tree, scratch)
        places = [("extras", extras, settings.extras)]
        if origin.is_local:  # the plan's `groups` are those of the working tree
            places.append(("groups", groups, plan.groups))
        for key, offers, present in places:
            unused = {name: lines for name, lines in offers.items() if name not in (present or ())}
            if found := offered(missing_names(log, settled), unused):
                hints.append(missing_offer(key, found, present or (), snapshot))
                settled |= found.keys()
    guess = missing_modules(log, plan.requirements, settled, installed)
    return [*hints, guess] if guess else hints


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
    shutil.rmtree(folder)
    return extras, groups
