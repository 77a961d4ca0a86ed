"""Collect the answers of the user's indexes and conda mirrors on a list of locked files."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from samerun.core.formats.locks import Package
from samerun.fetch.archives import DOWNLOADS_AT_ONCE, Archives
from samerun.rerun.upstream.decision import Answer, confirms
from samerun.rerun.upstream.servers import (
    FAILURES,
    ChannelServer,
    IndexServer,
    PackageServer,
    unusable_settings,
)
from samerun.store.progress import Advance
from samerun.store.threads import in_parallel


class ServerAnswers(NamedTuple):
    """The answers on each file, and the errors that left some file unconfirmed."""

    answers: dict[Package, list[Answer]]
    failures: list[Exception]  # their messages may hold addresses


def ask_servers(
    archives: Archives, packages: Sequence[Package], platform: str, advance: Advance
) -> ServerAnswers:
    """Ask about each file until one server confirms it. Silent servers are waited for together."""
    groups = [[each for each in packages if each.origin == kind] for kind in ("pypi", "conda")]
    parts = in_parallel(
        lambda group: _ask(archives, group, platform, advance), [*filter(None, groups)], len(groups)
    )
    return ServerAnswers(
        {package: answers for part in parts for package, answers in part.answers.items()},
        [failure for part in parts for failure in part.failures],
    )


def _ask(
    archives: Archives, packages: list[Package], platform: str, advance: Advance
) -> ServerAnswers:
    """Like `ask_servers`, for packages of one origin."""
    first = packages[0]
    try:
        servers = _servers(archives, first, platform)
    except FAILURES as failure:
        advance(len(packages))
        unusable = Answer(failure=unusable_settings(first.origin))
        return ServerAnswers({each: [unusable] for each in packages}, [failure])
    missed: set[PackageServer] = set()

    def ask(package: Package) -> list[Answer]:
        answers = {}
        for server in servers:
            answers[server] = server.answer(package)
            if confirms(package, answers[server].offers):
                break
        else:
            missed.update(each for each in answers if answers[each].failure)
        advance(1)
        return [*answers.values()]

    with ThreadPoolExecutor(len(servers) + 1) as knocking:
        try:
            for server in servers[1:]:
                knocking.submit(server.knock, first)
            answers = in_parallel(ask, packages, DOWNLOADS_AT_ONCE)
        finally:
            for server in servers:
                server.dismiss()
    failures = [each.failure for each in servers if each in missed and each.failure]
    return ServerAnswers(dict(zip(packages, answers, strict=True)), failures)


def _servers(archives: Archives, package: Package, platform: str) -> list[PackageServer]:
    """The places where the user's settings look for such a package, in their order."""
    mirrors = archives.mirrors()
    if package.origin == "conda":
        return [ChannelServer(archives, url, platform) for url in mirrors.conda().mirror.urls]
    locations = mirrors.index().locations(package.name)
    return [IndexServer(archives, position) for position in range(len(locations))]
