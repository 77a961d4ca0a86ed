"""Collect the answers of the user's indexes and conda mirrors on a list of locked files."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from samerun.core.formats.locks import Package
from samerun.core.rules.upstream import Answer, confirms
from samerun.fetch.archives import DOWNLOADS_AT_ONCE, Archives
from samerun.fetch.witnesses import (
    FAILURES,
    ChannelWitness,
    IndexWitness,
    Witness,
    unusable_settings,
)
from samerun.store.progress import Advance
from samerun.store.threads import in_parallel


class Inquiry(NamedTuple):
    """The answers on each file, and the errors that left some file unconfirmed."""

    answers: dict[Package, list[Answer]]
    failures: list[Exception]  # their messages may hold addresses


def inquire(
    archives: Archives, packages: Sequence[Package], platform: str, advance: Advance
) -> Inquiry:
    """Ask about each file until one server confirms it. Silent servers are waited for together."""
    groups = [[each for each in packages if each.origin == kind] for kind in ("pypi", "conda")]
    parts = in_parallel(
        lambda group: _ask(archives, group, platform, advance), [*filter(None, groups)], len(groups)
    )
    return Inquiry(
        {package: answers for part in parts for package, answers in part.answers.items()},
        [failure for part in parts for failure in part.failures],
    )


def _ask(archives: Archives, packages: list[Package], platform: str, advance: Advance) -> Inquiry:
    """Like `inquire`, for packages of one origin."""
    first = packages[0]
    try:
        witnesses = _witnesses(archives, first, platform)
    except FAILURES as failure:
        advance(len(packages))
        unusable = Answer(failure=unusable_settings(first.origin))
        return Inquiry({each: [unusable] for each in packages}, [failure])
    missed: set[Witness] = set()

    def ask(package: Package) -> list[Answer]:
        answers = {}
        for witness in witnesses:
            answers[witness] = witness.answer(package)
            if confirms(package, answers[witness].offers):
                break
        else:
            missed.update(each for each in answers if answers[each].failure)
        advance(1)
        return [*answers.values()]

    with ThreadPoolExecutor(len(witnesses) + 1) as knocking:
        try:
            for witness in witnesses[1:]:
                knocking.submit(witness.knock, first)
            answers = in_parallel(ask, packages, DOWNLOADS_AT_ONCE)
        finally:
            for witness in witnesses:
                witness.dismiss()
    failures = [each.failure for each in witnesses if each in missed and each.failure]
    return Inquiry(dict(zip(packages, answers, strict=True)), failures)


def _witnesses(archives: Archives, package: Package, platform: str) -> list[Witness]:
    """The places where the user's settings look for such a package, in their order."""
    mirrors = archives.mirrors()
    if package.origin == "conda":
        return [ChannelWitness(archives, url, platform) for url in mirrors.conda().mirror.urls]
    locations = mirrors.index().locations(package.name)
    return [IndexWitness(archives, position) for position in range(len(locations))]
