"""Fetch the data files that a plan lists under `downloads`, once, by their hashes."""

from collections.abc import Callable, Mapping, Sequence

from samerun.core.plan.model import Download
from samerun.errors import SamerunError
from samerun.fetch.archives import DOWNLOADS_AT_ONCE, Archives
from samerun.store.threads import in_parallel
from samerun.store.tree import File

_CHECK_IT = "Check its `url` and `sha256`, and the network."


def fetch_downloads(
    archives: Archives, wanted: Mapping[str, Download], approve: Callable[[Sequence[str]], None]
) -> dict[str, File]:
    """Return the files by path. `approve` gets the addresses that must be used, and may raise."""
    found = {}
    for each in wanted.values():
        supplier = archives.suppliers.get(each.sha256)
        if file := archives.cache.find(each.sha256) or (supplier and supplier()):
            found[each.sha256] = file
    missing = {each.sha256: path for path, each in wanted.items() if each.sha256 not in found}
    if missing:
        approve([wanted[path].url for path in missing.values()])
        fetched = in_parallel(
            lambda path: _fetch(archives, path, wanted[path]),
            [*missing.values()],
            DOWNLOADS_AT_ONCE,
        )
        found |= zip(missing, fetched, strict=True)
        archives.downloaded.update(wanted[path] for path in missing.values())
    return {path: found[each.sha256] for path, each in wanted.items()}


def _fetch(archives: Archives, path: str, download: Download) -> File:
    mirrors = archives.mirrors()
    try:
        file = mirrors.download(mirrors.web(), download.url, download.sha256)
    except SamerunError as error:
        raise SamerunError(f"The download {path} failed. {error.problem}", _CHECK_IT) from None
    if file is None:
        raise SamerunError(f"The download {path} failed. {download.url} does not exist.", _CHECK_IT)
    return file
