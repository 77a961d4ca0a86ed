"""Write a plan that samerun has derived from another plan, from a bundle or from a script."""

import re
from collections.abc import Mapping
from typing import Any

import tomli_w
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from samerun.core.formats.document import Model
from samerun.core.formats.locks import Referred
from samerun.core.plan.locks import Locks
from samerun.core.plan.model import REBUILD_KEYS, Plan
from samerun.core.plan.requirements import without_bounds

Table = dict[str, Any]

_LIST = re.compile(r'^(\w+ = \[)\n((?:  ".*",\n)+)\]$', re.MULTILINE)
_WIDTH = 100
NAMING_FILES = ("pins", "groups", "requirement_files")  # the keys that refer to the project


def table_of(part: Model, *without: str) -> Table:
    """The keys that a plan, or one of its tables, states."""
    return part.model_dump(mode="json", exclude_unset=True, exclude_none=True, exclude={*without})


def plan_bytes(document: Mapping[str, Any]) -> bytes:
    return _LIST.sub(_on_one_line, tomli_w.dumps(document, indent=2)).encode()


def _on_one_line(found: re.Match[str]) -> str:
    """tomli-w gives each item of a list its own line. No string that it writes spans lines."""
    items = (item[2:] for item in found[2].split(",\n")[:-1])
    line = f"{found[1]}{', '.join(items)}]"
    return line if len(line) <= _WIDTH else found[0]


def referred_lines(
    locks: Locks, snapshot: str, check: str | None = None, with_placed: bool = True
) -> list[str]:
    """What the groups and files of a snapshot, or else of a check, required when they were locked.

    A package that has a place of its own is named only `with_placed`, for a plan that is locked at
    once and checked. Later, its name alone could mean a stranger's package.
    """
    referred = (locks.images.referred or {}).get(snapshot, Referred())
    lines = (referred.checks or {}).get(check) if check else referred.requirements
    images = [spec.versions() for _, spec in locks.run_images(snapshot)]
    found = []
    for line in lines or ():
        requirement = Requirement(line)
        name = canonicalize_name(requirement.name)
        locked = [versions[name] for versions in images if name in versions]
        holds = any(requirement.specifier.contains(version, True) for version in locked)
        if with_placed or name not in (referred.placed or ()):
            found.append(line if holds else without_bounds(line))  # as after an override
    return found


def standalone_document(plan: Plan, locks: Locks, with_placed: bool) -> Table:
    """The plan's keys, less those that name files of the host, which no bundle has.

    What its groups and requirements files asked for is written out.
    """
    document = table_of(plan, *NAMING_FILES, "snapshots")
    snapshots = {}
    for name, snapshot in plan.snapshots.items():
        snapshots[name] = table_of(snapshot, *NAMING_FILES, "members")
        if lines := referred_lines(locks, name, None, with_placed):
            snapshots[name]["requirements"] = [*(plan.settings(name).requirements or ()), *lines]
    if "snapshots" in plan.model_fields_set or any(snapshots.values()):
        # A snapshot with no key at all is written by leaving the table out, or else needs one.
        document["snapshots"] = {
            name: table or {"python": plan.pythons(name)} for name, table in snapshots.items()
        }
    for name, check in plan.checks.items():
        table = document["checks"][name] = table_of(check, *NAMING_FILES)
        # A check's lines hold on all of its snapshots, so only those that they share are kept.
        first, *others = (
            referred_lines(locks, place[0], name, with_placed) for place in plan.places(name)
        )
        if lines := [line for line in first if all(line in other for other in others)]:
            table["requirements"] = [*(check.requirements or ()), *lines]
        elif check.has_own_image and not (check.requirements or check.own_programs):
            table["programs"] = ["bash"]  # every image has it, and the check keeps its own
    return document


def as_a_folder(plan: Plan, locks: Locks, name: str, path: str, with_placed: bool) -> Table:
    """The table of a `path` snapshot that is installed as the snapshot `name` is."""
    about_files = ("pypi", "sdist", "sha256", "git", "rev", "include", "exclude", "version")
    # With `artifacts`, a bundle would choose which of the user's ignored files a cell gets.
    dropped = (
        *about_files,
        "artifacts",
        "wheels",
        "blobs",
        "members",
        *NAMING_FILES,
        *REBUILD_KEYS,
    )
    settings = plan.settings(name)
    table = {key: value for key, value in settings.data().items() if key not in dropped}
    if settings.path is not None and settings.sdist is False:
        table["sdist"] = False
    if lines := referred_lines(locks, name, None, with_placed):
        table["requirements"] = [*(settings.requirements or ()), *lines]
    members = set()
    for source in locks.snapshots.snapshots[name].sources if settings.members else ():
        for member in (source.members or {}).values():
            if member.folder is not None:
                members.add(f"{path}/{member.folder}")
    return table | {"path": path} | ({"members": sorted(members)} if members else {})
