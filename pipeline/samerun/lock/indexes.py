"""Decide on which of the user's indexes a package is looked for, as its project's settings say."""

from collections.abc import Callable, Collection
from pathlib import Path
from urllib.parse import urlsplit

from samerun.core.text import origins_only
from samerun.errors import SamerunError
from samerun.fetch.index import Index
from samerun.fetch.pip_settings import public_index
from samerun.project.asked import Asked
from samerun.project.places import Place, plain_address

# Given the user's indexes and a package's name: the pages that may list its files.
Route = Callable[[Index, str], list[str]]


def pages_for(index: Index, name: str, place: Place | None, asked: Asked) -> list[str]:
    """The pages on which a package is looked for, given its own place if it has one."""
    usual = _usual_pages(index, name, asked)
    if place:
        return _pages_at(index, name, place, usual)
    pages = []
    for listed in asked.indexes:
        own = _pages_at(index, name, listed.place, usual)
        if listed.is_first and any(map(index.page, own)):
            return own
        pages += own
    return list(dict.fromkeys(pages)) if any(listed.is_last for listed in asked.indexes) else usual


def _usual_pages(index: Index, name: str, asked: Asked) -> list[str]:
    """The user's pages, without further indexes that the project keeps for certain packages."""
    kept = {plain_address(place.address) for _, place in asked.places if place.kind == "index"}
    kept -= {plain_address(listed.place.address) for listed in asked.indexes}
    kept -= {plain_address(url) for url in (public_index(), *index.client.mirror.urls[:1])}
    return [url for url in index.locations(name) if not _is_page_of(url, name, kept)]


def _is_page_of(url: str, name: str, addresses: Collection[str]) -> bool:
    page = plain_address(url)
    return page in addresses or page.removesuffix(f"/{name}") in addresses


def _pages_at(index: Index, name: str, place: Place, usual: list[str]) -> list[str]:
    """The package's pages at a place that the project names. Raises unless the user has it too.

    A project may be a stranger's, so it never chooses an address that samerun contacts.
    """
    if place.kind == "index" and not place.address:  # as after `--no-index`
        return index.client.mirror.find_links
    address = place.address if "://" in place.address else Path(place.address).absolute().as_uri()
    if is_public_index(address):  # the user's mirrors stand in for it
        return usual
    wanted = [plain_address(address)]
    pages = index.locations(name)
    if place.kind == "archive":
        pages = [link.url_without_fragment for url in pages for link in index.page(url)]
    if found := [url for url in pages if _is_page_of(url, name, wanted)]:
        return found
    what, setting = "an index", "`extra-index-url` or `find-links`"
    if place.kind == "archive":
        what, setting = "a wheel or sdist", "`find-links`"
    raise SamerunError(
        f"{place.file.name} has {name} come from {what} that pip's settings do not have: "
        f"{origins_only(address)}. samerun takes it from no other place.",
        f"If you trust that address, add it to pip's {setting}.",
    )


def is_public_index(address: str) -> bool:
    return _site(address) == _site(public_index())


def _site(url: str) -> str:
    """An index's host. The public one also answers at an older name."""
    return (urlsplit(url).hostname or "").replace(".python.", ".")
