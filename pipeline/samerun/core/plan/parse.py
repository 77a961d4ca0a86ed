"""Parse and validate a plan, with errors that name the line at fault."""

import posixpath
import tomllib
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from samerun.core.formats.document import NewerFormat, check_format
from samerun.core.formats.sealing import nfc
from samerun.core.plan.model import Check, Download, Expectation, Plan, Route, Snapshot
from samerun.core.plan.releases import pinned_release, release_of_file
from samerun.core.text import nearest
from samerun.errors import BadFile

# A plan without a `format` key has format 1, in every release of samerun.
PLAN_FORMATS: dict[int, type[Plan]] = {1: Plan}
MAX_PLAN_BYTES = 2**20
MAX_CELLS = 100_000

_MEND = "Fix that line; docs/reference/plan.md describes every key."
_LONGEST_STATEMENT = 500  # in lines

Location = Sequence[str | int]


class _Fault(NamedTuple):
    """A mistake in a plan: the key at fault, what is wrong with it, and what to do."""

    location: Location
    cause: str
    next_step: str = _MEND


def parse_plan(data: bytes, file: str) -> Plan:
    """Parse a plan's bytes, or raise BadFile for its first mistake.

    `file` is the name that error messages give the plan.
    """
    if len(data) > MAX_PLAN_BYTES:
        raise BadFile(file, " is larger than 1 MiB.", "Split it into several plans.")
    try:
        text = data.decode("utf-8-sig")
        document = tomllib.loads(text)
        number = document.get("format", 1)
        check_format(number, PLAN_FORMATS)
    except UnicodeDecodeError:
        raise BadFile(file, " is not UTF-8 text.", "Save it as UTF-8.") from None
    except NewerFormat as error:
        raise BadFile(file, f": {error}.", "Upgrade samerun.") from None
    except RecursionError:
        raise BadFile(file, " is nested too deeply.", _MEND) from None
    except ValueError as error:
        raise BadFile(file, f" is not valid TOML: {error}.", _MEND) from None

    model = PLAN_FORMATS.get(number, Plan) if isinstance(number, int) else Plan
    try:
        plan = model.model_validate(document)
    except ValidationError as error:
        # A mistyped key also causes a "missing key" error. Report the typo, which explains both.
        first = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
        fault: _Fault | None = _explain(first, document)
    else:
        fault = next(_broken_references(plan), None)
    if fault is None:
        return plan
    line = f", line {_line_of(text, fault.location)}" if fault.location else ""
    raise BadFile(file, f"{line}: {fault.cause}.", fault.next_step)


def _explain(details: ErrorDetails, document: dict[str, Any]) -> _Fault:
    """Reword one of pydantic's errors in terms of the plan's own keys."""
    location = _existing_part(document, details["loc"])
    key = str(details["loc"][-1]) if details["loc"] else ""
    if details["type"] == "extra_forbidden":
        return _Fault(
            location, f"unknown key {key!r}", f"Did you mean {nearest(key, _keys(location))!r}?"
        )
    path = ".".join(step for step in location if isinstance(step, str))
    if details["type"] == "missing":
        return _Fault(location, f"{path or 'the plan'} lacks the key {key!r}", "Add it.")
    return _Fault(location, f"{path}: {details['msg'].removeprefix('Value error, ')}")


def _keys(location: Location) -> Iterable[str]:
    """The valid keys of the table that holds the key at `location`."""
    if len(location) == 1:
        return Plan.model_fields
    if location[0] == "snapshots":
        return Snapshot.model_fields
    if location[0] == "downloads":
        return Download.model_fields
    if len(location) == 3:
        return Check.model_fields
    return Route.model_fields if location[2] == "routes" else Expectation.model_fields


def _broken_references(plan: Plan) -> Iterator[_Fault]:
    """Yield the mistakes that span several tables, such as an unknown snapshot name.

    Take only the first one: going on past an unknown or circular `base` would raise or never end.
    """
    yield from _same_folder("snapshots", plan.snapshots)
    yield from _same_folder("checks", plan.checks)
    yield from _same_folder("downloads", plan.downloads or ())
    yield from _misnamed_downloads(plan)
    for name, snapshot in plan.snapshots.items():
        base = [snapshot.base] if snapshot.base else None
        yield from _unknown(("snapshots", name, "base"), base, plan.snapshots, "snapshots")
        yield from _unknown(("snapshots", name, "python"), snapshot.python, plan.python, "Pythons")
    for name in plan.snapshots:
        seen: set[str] = set()
        ancestor: str | None = name
        while ancestor is not None:
            if ancestor in seen:
                yield _Fault(("snapshots", name, "base"), f"{ancestor!r} is based on itself")
            seen.add(ancestor)
            ancestor = plan.snapshots[ancestor].base

    for name in plan.snapshots:
        yield from _without_effect(plan, name)

    cells = 0
    for name, check in plan.checks.items():
        at = ("checks", name)
        yield from _unknown((*at, "snapshots"), check.snapshots, plan.snapshots, "snapshots")
        yield from _unknown((*at, "python"), check.python, plan.python, "Pythons")
        snapshots, pythons = check.snapshots or plan.snapshots, check.python or plan.python
        if not (places := plan.places(name)):
            cause = f"no snapshot of the check {name!r} runs on one of its Pythons"
            yield _Fault(at, cause, "Widen its `python` or `snapshots`.")
        if (cells := cells + len(places)) > MAX_CELLS:
            yield _Fault(
                (), f"it has more than {MAX_CELLS:,} cells", "Split it into several plans."
            )
        for index, each in enumerate(check.expect):
            here = (*at, "expect", index)
            yield from _unknown((*here, "snapshot"), each.snapshot, snapshots, "check's snapshots")
            yield from _unknown((*here, "python"), each.python, pythons, "check's Pythons")
    for name, check in plan.checks.items():
        if len({each.attribution for each in check.expect} - {None}) > 1:
            for place in plan.places(name):
                if len(check.attributions(*place)) > 1:
                    cause = f"two attributions are declared for {' on Python '.join(place)}"
                    yield _Fault(("checks", name, "expect"), cause, "Keep one.")


def _misnamed_downloads(plan: Plan) -> Iterator[_Fault]:
    """Yield each download from an index whose path does not end in a file of its release."""
    for path, download in (plan.downloads or {}).items():
        file = posixpath.basename(path)
        if download.pypi and release_of_file(file) != pinned_release(download.pypi):
            yield _Fault(
                ("downloads", path, "pypi"),
                f"{file!r} is not a wheel or an sdist of {download.pypi}",
                "End the download's path with the name that the file has on the index.",
            )


def _without_effect(plan: Plan, name: str) -> Iterator[_Fault]:
    """Find a snapshot's settings that would be ignored, although they seem to choose a version."""
    settings, resolving, at = plan.settings(name), plan.resolving(name), ("snapshots", name)
    if settings.wheels and plan.snapshots[name].base:
        yield _Fault(at, "a snapshot of `wheels` cannot be patched", "Patch their source instead.")
    if resolving.resolution and settings.is_local and not (settings.path or settings.wheels):
        cause = "`resolution` lowers a snapshot's own dependencies, and there is no project"
        place = (*at, "resolution") if plan.snapshots[name].resolution else ("resolution",)
        yield _Fault(place, cause, "Name the versions in `requirements` instead.")
    if settings.build_only:
        for key in ("dependencies", "extras", "members"):
            if getattr(plan.snapshots[name], key) is not None:
                yield _Fault(
                    (*at, key), f"{key} does not go with build_only, which installs nothing"
                )
        return  # so its image may have any release of the same project
    project = settings.pypi and canonicalize_name(Requirement(settings.pypi).name)
    for each in map(Requirement, resolving.requirements):
        if each.specifier and canonicalize_name(each.name) == project:
            cause = (
                f"`requirements` cannot choose the version of {each.name}, which is the snapshot"
            )
            yield _Fault(at, cause, "Put those bounds into `pypi`.")


def _unknown(
    location: Location, names: list[str] | None, known: Collection[str], what: str
) -> Iterator[_Fault]:
    for name in names or ():
        if name not in known:
            hint = f"Did you mean {nearest(name, known)!r}?"
            yield _Fault(location, f"{name!r} is not one of the {what}", hint)


def _same_folder(table: str, names: Iterable[str]) -> Iterator[_Fault]:
    """Find names that differ only in letter case or Unicode form."""
    folders: dict[str, str] = {}
    for name in names:
        twin = folders.setdefault(nfc(name).casefold(), name)
        if twin != name:
            cause = f"{twin!r} and {name!r} would share a folder on some file systems"
            yield _Fault((table, name), cause, "Rename one.")


def _existing_part(document: Any, location: Location) -> list[str | int]:
    """The longest prefix of the key path `location` that exists in `document`."""
    found: list[str | int] = []
    for step in location:
        if not isinstance(document, dict | list):
            break
        if step not in (document if isinstance(document, dict) else range(len(document))):
            break
        document = document[step]  # type: ignore[index]
        found.append(step)
    return found


def _line_of(text: str, location: Location) -> int:
    """The number of the line, counted from 1, that defines the key at `location`.

    tomllib reports no positions, so this searches for the shortest prefix that contains the key.
    """
    lines = [line + "\n" for line in text.split("\n")]

    def whole_statements(count: int) -> tuple[int, dict[str, Any]]:
        """Parse the first `count` lines, and more if they end inside a multi-line value."""
        for end in range(count, min(count + _LONGEST_STATEMENT, len(lines))):
            try:
                return end, tomllib.loads("".join(lines[:end]))
            except tomllib.TOMLDecodeError:
                continue
        return len(lines), tomllib.loads(text)

    def exists(count: int) -> bool:
        return len(_existing_part(whole_statements(count)[1], location)) == len(location)

    first = max(bisect_left(range(len(lines)), True, key=exists), 1)
    key = next((step for step in reversed(location) if isinstance(step, str)), "")
    statement = range(first, whole_statements(first)[0] + 1)
    return next((number for number in statement if key in lines[number - 1]), first)
