"""Choose an image's Python packages as pip would, or else say which line of the plan gets them.

pip cannot resolve for another Python, and both pip and uv run an sdist's code on the host to learn
its dependencies. Here `sdist_metadata` learns them in a container.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from email.message import Message
from typing import NamedTuple, Protocol

from packaging.utils import canonicalize_name
from packaging.version import Version
from resolvelib import BaseReporter, ResolutionImpossible, ResolutionTooDeep, Resolver

from samerun.advice.programs import plan_line
from samerun.core.formats.locks import Package
from samerun.core.text import short_list
from samerun.errors import SamerunError
from samerun.fetch.archives import DOWNLOADS_AT_ONCE
from samerun.image.target import UnmetLibc, UnsupportedPython
from samerun.lock.provider import Candidate, Cause, Key, Provider, Wanted
from samerun.lock.releases import Releases
from samerun.store.threads import in_parallel

_MAX_ROUNDS = 20_000
_LOWER_BOUND = re.compile(">|==|~=")
_PYTHON: Key = ("<python>", ())  # pip's graph has Requires-Python as a dependency
_MOST_VISITS = 5  # as in pip, which keeps a graph with many cycles from taking too long


class Resolution(NamedTuple):
    """The packages that were chosen for an image."""

    packages: list[Package]  # by name: wheels, or sdists where no wheel fits
    order: list[str]  # their names and the snapshot's, as pip would install them
    notes: list[str]  # what the user should know about the choice


class Unresolvable(SamerunError):
    """No choice meets the requirements, or the one that pip makes needs the plan's consent."""


def resolve(
    wanted: Wanted, releases: Releases, sdist_metadata: Callable[[Package], Message]
) -> Resolution:
    """Choose the packages that meet `wanted`, or raise `SamerunError`."""
    lookahead = ThreadPoolExecutor(DOWNLOADS_AT_ONCE)

    def attempt(wanted: Wanted) -> Resolution:
        while True:  # a member or Git dependency may say where a package is that was chosen already
            try:
                found = _attempt(Provider(wanted, releases, sdist_metadata, lookahead), releases)
            except Unresolvable:
                if not (wanted.places and wanted.places.was_misled()):
                    raise
            else:
                if not (wanted.places and wanted.places.was_misled()):
                    return found

    try:
        try:
            return attempt(wanted)
        except Unresolvable:
            if not (wanted.snapshot or wanted.places):
                raise
        # pip would give up. But a project's own code is there to be tested, whatever others say.
        return attempt(replace(wanted, binds=False))
    finally:
        lookahead.shutdown(wait=False, cancel_futures=True)


def _attempt(provider: Provider, releases: Releases) -> Resolution:
    try:
        result = Resolver(provider, BaseReporter()).resolve(provider.roots, _MAX_ROUNDS)
    except ResolutionImpossible as error:
        raise _with_pins(provider, releases, list(error.causes)) from None
    except ResolutionTooDeep:
        raise Unresolvable(
            f"No set of packages for {provider.wanted.target} was found in {_MAX_ROUNDS:,} steps.",
            "Narrow the plan's `requirements` with lower bounds.",
        ) from None
    chosen, graph = result.mapping, result.graph
    plain = [chosen[key] for key in sorted(chosen) if not key[1]]
    if held := [choice for choice in plain if choice.held_back]:
        raise _needs_consent(provider, releases, held)

    needs = {key: sorted(filter(None, graph.iter_children(key))) for key in chosen}
    needs[_PYTHON] = []
    for choice in plain:
        if provider.metadata(choice)["Requires-Python"]:
            needs[choice.key].append(_PYTHON)
    depth = _depths(needs, sorted(filter(None, graph.iter_children(None))))
    order = sorted(((depth[choice.key], choice.key[0]) for choice in plain), reverse=True)
    files = [(choice.release, choice.link) for choice in plain if choice.link]
    packages = in_parallel(lambda file: releases.package(*file), files, DOWNLOADS_AT_ONCE)
    for package in packages:
        for pinning in provider.pinnings:
            pinning.check(package, releases)
    _require_fitting_parts(provider, {choice.key[0] for choice in plain})
    causes = [cause for choice in plain for cause in result.criteria[choice.key].information]
    notes = [*provider.skipped.values(), *_departures(provider, releases, chosen, causes)]
    notes += [provider.notes[choice] for choice in chosen.values() if choice in provider.notes]
    not_lowered = [package for package in packages if package.name not in provider.lowered]
    for pinning in provider.pinnings:
        notes += pinning.notes(not_lowered)
    return Resolution(packages, [name for _, name in order], list(dict.fromkeys(notes)))


def _require_fitting_parts(provider: Provider, chosen: set[str]) -> None:
    """Raise if a member or Git dependency is not for this Python, or not what the plan asks for."""
    wanted = provider.wanted
    for name in sorted(chosen):
        part = provider.own(name)
        if not part or part is wanted.snapshot:
            continue
        if not wanted.target.satisfies(needed := part.metadata["Requires-Python"]):
            raise UnsupportedPython(
                f"{name}, from {part.label}, needs Python {needed}, not "
                f"{wanted.target.full_version}.",
                "Give the plan or the snapshot a `python` without that one.",
            )
        for line in filter(wanted.target.applies, wanted.requirements):
            fits = line.specifier.contains(part.version, prereleases=True)
            if canonicalize_name(line.name) == name and not fits:
                raise Unresolvable(
                    f"The plan requires {line}, but the project takes {name} from {part.label}, "
                    f"which has {part.version}.",
                    "Take that line out of the plan.",
                )


def _depths(needs: Mapping[Key, Iterable[Key]], roots: Iterable[Key]) -> dict[Key, int]:
    """How early pip installs each node of a dependency graph: the greater the number, the earlier.

    Nodes that need nothing come first, then those that need only these, and so on. What remains
    is in a cycle or needs one, and counts by the longest path from `roots` to it.
    """
    left = {node: list(children) for node, children in needs.items()}
    found: dict[Key, int] = {}
    while ready := [node for node in left if not any(child in left for child in left[node])]:
        found |= dict.fromkeys(ready, len(left))
        for node in ready:
            del left[node]

    visits = dict.fromkeys(left, 0)

    def visit(node: Key, path: frozenset[Key]) -> None:
        if node in left and node not in path and visits[node] < _MOST_VISITS:
            for child in left[node]:
                visit(child, path | {node})
            visits[node] += 1
            found[node] = max(found.get(node, 0), len(path) + 1)

    for root in roots:
        visit(root, frozenset())
    return found


def _departures(
    provider: Provider, releases: Releases, chosen: dict[Key, Candidate], causes: list[Cause]
) -> list[str]:
    """Say where pip, on an up-to-date Linux, would have done something else."""
    target, notes = provider.wanted.target, []
    for key, each in chosen.items():
        asking = [cause for cause in causes if provider.identify(cause.requirement) == key]
        if own := provider.own(key[0]):
            notes += [
                f"{_asker(provider, cause)} requires {cause.requirement}, and gets {own.label}, "
                f"which is {each.release.version}."
                for cause in asking
                if not cause.requirement.specifier.contains(each.release.version, prereleases=True)
            ]
        elif key[0] in provider.lowered:
            if not any(_LOWER_BOUND.search(str(cause.requirement.specifier)) for cause in asking):
                notes.append(
                    f"Nothing gives {key[0]} a lower bound, so it is {each.release.version}."
                )
        elif provider.is_pinned_exactly(each.release):
            continue
        elif asking and (
            why := _newer_unfit(releases, provider.wanted, asking, each.release.version)
        ):
            notes.append(
                f"{each.release.name} {each.release.version} was chosen for {target}, because {why}"
            )
    return notes


def _newer_unfit(
    releases: Releases, wanted: Wanted, asking: list[Cause], than: Version | None = None
) -> str | None:
    """Name the newest release that meets `asking`, but whose wheels need another C library."""
    for release in releases.of(asking[0].requirement.name):
        if than is not None and release.version <= than:
            break
        bounds = [cause.requirement.specifier for cause in asking]
        allowed = all(each.contains(release.version, prereleases=True) for each in bounds)
        is_wanted = not release.version.is_prerelease or any(each.prereleases for each in bounds)
        if allowed and is_wanted and (libc := releases.unmet_libc(release, wanted.target)):
            return f"the wheels of {release.name} {release.version} need {_ended(libc, wanted)}"
    return None


def _ended(libc: UnmetLibc, wanted: Wanted) -> str:
    """The end of a sentence on `libc`, and the line that helps. A build's glibc is fixed."""
    return f"{libc}. {libc.advice}" if libc.advice and wanted.asker != "a build" else f"{libc}."


def _needs_consent(provider: Provider, releases: Releases, held: list[Candidate]) -> SamerunError:
    """The error for releases that pip would build from their sdists, and that may be hard to."""
    wanted = provider.wanted
    names = [each.release.name for each in held]
    problems = []
    for each in held:
        why = "it has no wheel for that."
        if not each.release.wheels:
            why = "it has no wheel, and the newer releases that have one do not fit."
        elif libc := releases.unmet_libc(each.release, wanted.target):
            why = f"its wheels need {_ended(libc, wanted)}"
        problems.append(
            f"For {wanted.target}, pip would build {each.release.name} {each.release.version} "
            f"from its sdist: {why}"
        )
    return Unresolvable(
        "\n".join(problems),
        "Require a release that has a wheel, or have it built by putting this at the top of the "
        f"plan: {plan_line('from_source', [*wanted.from_source, *names])}",
    )


def _with_pins(provider: Provider, releases: Releases, causes: list[Cause]) -> Unresolvable:
    """The error for a failed resolution, with the pins that have a part in it."""
    error = _explain(provider, releases, causes)
    involved = (each for cause in causes for each in (cause.requirement, cause.parent) if each)
    names = {provider.identify(each)[0] for each in involved}
    names = {name for name in names if not provider.own(name)}
    for pinning in provider.pinnings:
        if pinned := sorted(filter(pinning.binds, names)):
            next_step = f"Update {pinning.pins.file}."
            if provider.wanted.places:  # no snapshot outranks a build's constraints
                next_step = (
                    f"Update {pinning.pins.file}, or put the requirement into the snapshot's own "
                    "`requirements`, which outrank it."
                )
            words = short_list(map(pinning.words, pinned), 8)
            error = Unresolvable(f"{error.problem} {words}.", next_step)
    if overrides := [
        str(o) for o in provider.wanted.overrides if canonicalize_name(o.name) in names
    ]:
        problem = f"{error.problem} The project's overrides have {short_list(overrides)}."
        error = Unresolvable(problem, error.next_step)
    return error


def _explain(provider: Provider, releases: Releases, causes: list[Cause]) -> Unresolvable:
    """The error for a failed resolution: a missing release, a missing wheel or a conflict."""
    target = provider.wanted.target
    for cause in causes:
        requirement = cause.requirement
        if provider.own(provider.identify(requirement)[0]):
            continue
        wish = (
            f"{requirement.name}{requirement.specifier}, which {_asker(provider, cause)} requires"
        )
        every = releases.of(requirement.name)
        bounds = requirement.specifier
        matching = [release for release in every if bounds.contains(release.version, True)]
        if not matching:
            limitation = f",{releases.limitation}" if releases.limitation else ""
            return Unresolvable(f"No index has {wish}{limitation}.", missing_release_advice(every))
        usable = [
            release
            for release in matching
            if releases.wheel(release, target) or releases.sdist(release, target)
        ]
        lacking = f"There is no wheel or sdist for {target} of {wish}"
        if not usable and (why := _newer_unfit(releases, provider.wanted, [cause])):
            return Unresolvable(
                f"{lacking}: {why}.",
                "Choose a release that has an sdist, or a wheel for that glibc or an older one.",
            )
        if not usable:
            return Unresolvable(f"{lacking}.", "Choose a release or a Python that has one.")
        skipped = [provider.skipped.get((release.name, release.version)) for release in usable]
        if all(skipped):
            return Unresolvable(f"Nothing meets {wish}. {skipped[0]}", "Allow another release.")
    wishes = dict.fromkeys(
        f"{_asker(provider, cause)} requires {cause.requirement}" for cause in causes
    )
    problem = f"The requirements cannot all be met for {target}: {short_list(wishes, 8)}."
    for name in dict.fromkeys(provider.identify(cause.requirement)[0] for cause in causes):
        asking = [cause for cause in causes if provider.identify(cause.requirement)[0] == name]
        if not provider.own(name) and (why := _newer_unfit(releases, provider.wanted, asking)):
            problem += f" The cause may be that {why}"
    return Unresolvable(problem, "Loosen one of them, or give the snapshot `dependencies = false`.")


def _asker(provider: Provider, cause: Cause) -> str:
    parent = cause.parent
    if parent:
        return f"{parent.release.name} {parent.release.version}"
    is_referred = cause.requirement in provider.wanted.referred
    return "the project" if is_referred else provider.wanted.asker


class _HasVersion(Protocol):
    @property
    def version(self) -> Version: ...


def missing_release_advice(releases: Sequence[_HasVersion]) -> str:
    """The next step to suggest when none of a project's `releases` is the one asked for."""
    if not releases:
        return "Check the name, and pip's index settings (`pip config list`)."
    return f"The newest releases are {short_list(str(each.version) for each in releases[:5])}."
