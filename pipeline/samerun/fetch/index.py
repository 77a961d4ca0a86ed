"""List a Python project's files on the user's indexes."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from urllib.parse import unquote

import httpx2
from packaging.utils import canonicalize_name
from unearth import Link
from unearth.collector import IndexPage, parse_html_page

from samerun.fetch.client import Client, Declined, MirrorFailed, states_its_end
from samerun.fetch.links import FileLink, links_in_json
from samerun.store.threads import Memo

_JSON = "application/vnd.pypi.simple.v1+json"
_ACCEPT = f"{_JSON}, application/vnd.pypi.simple.v1+html; q=0.1, text/html; q=0.01"


class Index:
    """The user's Python package indexes and `find-links` locations. Each page is loaded once.

    `note` is told of an index that is skipped although its 403 may be a refusal. Without `note`,
    such a 403 is an error.
    """

    def __init__(self, client: Client, note: Callable[[str], None] | None) -> None:
        self.client = client
        self._note = note
        self._pages = Memo[list[Link]]()
        self._lacking = Memo[bool]()
        self.cut_off_pages: dict[str, list[Link]] = {}  # by URL: the links that did arrive
        self.replaced: dict[str, str] = {}  # by project: the URL of the only file that it has
        self._doubted: dict[str, bytes] = {}  # by URL: the last page that may have been cut off

    def locations(self, project: str) -> list[str]:
        """Return the URLs that may list the project's files, with `find-links` first."""
        mirror = self.client.mirror
        name = canonicalize_name(project)
        if name in self.replaced:
            return [self.replaced[name]]
        return [*mirror.find_links, *(f"{url.rstrip('/')}/{name}/" for url in mirror.urls)]

    def page(self, url: str) -> list[Link]:
        """Return the links at `url`, which may be an index page, a local folder or an archive."""
        return self._pages.get(url, lambda: [*map(FileLink.of, self._load(url))])

    def adopt_pages(self, other: "Index") -> None:
        """Take over the pages that `other` has loaded, so that they are not asked for again."""
        self._pages.made |= other._pages.made

    def _load(self, url: str) -> list[Link]:
        location = Link(url)
        if location.is_file and (folder := location.file_path).is_dir():
            if url in self.client.mirror.find_links or not (folder / "index.html").exists():
                files = sorted(folder.iterdir())
                pages = [file.as_uri() for file in files if file.suffix in (".html", ".htm")]
                linked = [link for page in pages for link in self.page(page)]
                return [*linked, *map(Link.from_path, files)]
            url = (folder / "index.html").as_uri()
        if unquote(url).endswith((".whl", ".tar.gz", ".zip")):
            return [location]
        try:
            return self.client.get(url, partial(self._read, url), _ACCEPT) or []
        except Declined as declined:
            index = url.rsplit("/", 2)[0]
            if declined.status == 403 and self._means_not_found(index, declined.signed_in):
                return []
            raise
        except (ValueError, AttributeError, TypeError, LookupError, AssertionError):
            mirror = self.client.mirror
            problem = f"Could not read {mirror.name_of(url)}: it is no package index."
            raise MirrorFailed(problem, mirror.advice_for(url)) from None

    def _read(self, url: str, response: httpx2.Response) -> list[Link]:
        """The links on a page, if it is whole. Most indexes list the newest releases last."""
        content_type = response.headers.get("Content-Type", "")
        page = IndexPage(Link(str(response.url)), response.read(), response.encoding, content_type)
        if content_type.startswith(_JSON):
            return list(links_in_json(page))  # JSON that is cut off does not parse
        links = list(parse_html_page(page))
        # A connection is unlikely to break twice at the very same byte.
        has_end = states_its_end(response) or self._doubted.get(url) == page.content
        if response.url.scheme != "file" and not is_whole(response.text, has_end):
            self._doubted[url] = page.content
            self.cut_off_pages[url] = list(map(FileLink.of, links))
            raise httpx2.ReadError("the page ends without </html>, so it may be cut off")
        return links

    def _means_not_found(self, index: str, signed_in: bool) -> bool:
        """Whether a 403 from `index` means that it lacks a project, as it does from PyTorch's.

        pip skips every index that fails. Here, a refused password must not lead to a lock of
        another index's packages, so the index's front page is asked whether the user is let in.
        """
        indexes = [url.rstrip("/") for url in self.client.mirror.urls]

        def decide() -> bool:
            admitted = False
            with suppress(Declined):
                admitted = bool(self.client.get(f"{index}/", lambda _: True, _ACCEPT))
            if not admitted and (signed_in or len(indexes) == 1):
                return False
            if signed_in or not admitted:
                if self._note is None:
                    return False
                self._note(
                    f"{self.client.mirror.place_of(index)} answers 403 for some projects, so they "
                    "are looked for elsewhere, as in pip. If it should have them, check your "
                    "access to it."
                )
            return True

        return index in indexes and self._lacking.get(index, decide)


def is_whole(html: str, has_stated_end: bool) -> bool:
    """Whether a page has all of its links.

    A proxy may state the length of a page that reached it cut off, so the markup must agree.
    """
    html = html.lower()
    if re.search(r"</(body|html)\s*>", html):
        return True
    if not has_stated_end or re.search(r"<(!doctype|body|head|html)\b", html):
        return False
    # It is a bare list of links, which has no end of its own. It must not stop in a tag or link.
    _, bracket, last_tag = html.rpartition("<")
    return not bracket or (">" in last_tag and not re.match(r"a\s", last_tag))
