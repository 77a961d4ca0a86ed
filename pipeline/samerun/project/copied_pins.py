"""Find a plan's `requirements` that were copied from the project, and that it has since changed."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from samerun.core.plan.locks import Locks
from samerun.core.plan.model import Plan
from samerun.errors import SamerunError
from samerun.project.asked import LineReader
from samerun.project.files import ProjectFiles

_USUAL_FILES = ("*requirements*.txt", "requirements/*.txt", "test*/*requirements*.txt")


class _Original(NamedTuple):
    """A list of the project's, from which a plan may have been copied."""

    words: str
    key: str  # of the plan, which refers to such lists. "" for one that needs no line
    name: str
    requirements: dict[str, Requirement]


def parted_copies(files: ProjectFiles, locks: Locks | None) -> list[str]:
    """A warning if a list that the plan mostly repeats rules out a version that is tested."""
    plan = files.project.plan
    copied = {_name(Requirement(line)) for line in plan.requirements}
    versions = _tested_versions(plan, locks)
    agreed: set[str] = set()
    parted = []
    for original in _originals(files) if copied else ():
        shared = original.requirements.keys() & copied
        if len(shared) * 2 <= min(len(original.requirements), len(copied)):
            continue
        wrong = {}
        for name in sorted(shared):
            allowed = original.requirements[name].specifier
            if versions.get(name) and not any(allowed.contains(v, True) for v in versions[name]):
                wrong[name] = max(versions[name])
        if wrong:
            parted.append((original, wrong))
        elif shared == original.requirements.keys():
            agreed |= {name for name in shared if original.requirements[name].specifier}
    # A project may have several such lists, as for its oldest and newest versions.
    parted = [(original, wrong) for original, wrong in parted if not wrong.keys() <= agreed]
    parted.sort(key=lambda pair: (-len(pair[0].requirements.keys() & copied), len(pair[1])))
    return [_warning(files, *pair) for pair in parted[:1]]


def _warning(files: ProjectFiles, original: _Original, wrong: dict[str, str]) -> str:
    plan = files.project.plan
    name, version = next(iter(wrong.items()))
    others = [
        line for line in plan.requirements if _name(Requirement(line)) not in original.requirements
    ]
    lines = [f"requirements = {json.dumps(others)}"]
    if original.key:
        named = dict.fromkeys([*(getattr(plan, original.key) or ()), original.name])
        lines.append(f"{original.key} = {json.dumps(list(named), ensure_ascii=False)}")
    return (
        f"{files.project.plan_file} tests {name} {version}, but {original.words} asks for "
        f"{original.requirements[name]}. To follow the project, replace the plan's "
        f"`requirements` with {' and '.join(f'`{line}`' for line in lines)}."
    )


def _tested_versions(plan: Plan, locks: Locks | None) -> dict[str, set[str]]:
    versions: dict[str, set[str]] = {}
    for image in locks.images.images if locks else ():
        for name, version in image.spec.versions().items() if image.purpose == "run" else ():
            versions.setdefault(name, set()).add(version)
    for requirement in map(Requirement, plan.requirements):
        for bound in requirement.specifier:
            if bound.operator == "==" and "*" not in bound.version and not requirement.marker:
                versions[_name(requirement)] = {bound.version}
    return versions


def _originals(files: ProjectFiles) -> Iterator[_Original]:
    """The lists beside the plan. The plan does not depend on them, so a broken one is passed by."""
    folder, plan = files.project.folder, files.project.plan
    if all(plan.origin(name).path is None for name in plan.snapshots):
        return
    reader = LineReader(folder, lambda _: "")
    with suppress(SamerunError):
        project = files.local_projects.at(folder)
        if not project.is_package:
            lines = reader.read(project.dependencies()[""], project.file, "").requirements
            yield _Original("pyproject.toml", "", "", _by_name(lines))
        for name in project.group_names():
            lines = reader.read(project.group(name), project.file, name).requirements
            yield _Original(f"the dependency group {name}", "groups", name, _by_name(lines))
    for path in sorted(path for pattern in _USUAL_FILES for path in folder.glob(pattern)):
        name = path.relative_to(folder).as_posix()
        with suppress(SamerunError):
            lines = reader.read_file(name).requirements
            yield _Original(name, "requirement_files", name, _by_name(lines))


def _by_name(requirements: list[Requirement]) -> dict[str, Requirement]:
    """Those that hold everywhere. The others may be meant for a Python that the plan lacks."""
    return {
        _name(requirement): requirement for requirement in requirements if not requirement.marker
    }


def _name(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name)
