"""Decide on which of the user's indexes a package is looked for, as its project's settings say."""

from collections.abc import Callable, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from samerun.core.text import origins_only
from samerun.errors import SamerunError
from samerun.fetch.index import Index
from samerun.fetch.pip_settings import public_index
from samerun.project.asked import Index as ProjectIndex
from samerun.project.places import Place, plain_address

# Given the user's indexes and a package's name: the pages that may list its files.
Route = Callable[[Index, str], list[str]]


def pages_at(index: Index, name: str, place: Place) -> list[str]:
    """The package's pages at a place that the project names. Raises unless the user has it too.

    A project may be a stranger's, so it never chooses an address that samerun contacts.
    """
    address = place.address if "://" in place.address else Path(place.address).absolute().as_uri()
    if _site(address) == _site(public_index()):  # the user's mirrors stand in for it
        return index.locations(name)
    if place.kind == "archive":
        listed = [
            link.url_without_fragment for url in index.locations(name) for link in index.page(url)
        ]
        if found := [url for url in listed if plain_address(url) == plain_address(address)]:
            return found[:1]
    wanted = {plain_address(address), f"{plain_address(address)}/{name}"}
    if found := [url for url in index.locations(name) if plain_address(url) in wanted]:
        return found
    what, setting = (
        ("an archive", "find-links") if place.kind == "archive" else ("an index", "extra-index-url")
    )
    raise SamerunError(
        f"{place.file.name} has {name} come from {what} that pip's settings do not have: "
        f"{origins_only(address)}. samerun takes it from no other place.",
        f"If you trust that address, add it to pip's `{setting}`.",
    )


def pages_by_indexes(index: Index, name: str, indexes: Sequence[ProjectIndex]) -> list[str]:
    """The package's pages, for a project that looks for every package in these indexes."""
    pages = []
    for listed in indexes:
        own = pages_at(index, name, listed.place)
        if listed.is_first and any(map(index.page, own)):
            return own
        pages += own
    if any(listed.is_last for listed in indexes):
        return list(dict.fromkeys(pages))
    return index.locations(name)


def _site(url: str) -> str:
    """An index's host. The public one also answers at an older name."""
    return (urlsplit(url).hostname or "").replace(".python.", ".")
