"""List a Python project's files on the user's indexes."""

from urllib.parse import unquote

import httpx2
from packaging.utils import canonicalize_name
from unearth import Link
from unearth.collector import IndexPage, parse_html_page, parse_json_response

from samerun.core.text import without_secrets
from samerun.fetch.client import Client, MirrorFailed
from samerun.store.threads import Memo

_JSON = "application/vnd.pypi.simple.v1+json"
_ACCEPT = f"{_JSON}, application/vnd.pypi.simple.v1+html; q=0.1, text/html; q=0.01"


class Index:
    """The user's Python package indexes and `find-links` locations. Each page is loaded once."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self._pages = Memo[list[Link]]()

    def locations(self, project: str) -> list[str]:
        """Return the URLs that may list the project's files, with `find-links` first."""
        mirror = self.client.mirror
        name = canonicalize_name(project)
        return [*mirror.find_links, *(f"{url.rstrip('/')}/{name}/" for url in mirror.urls)]

    def links(self, project: str) -> list[Link]:
        """Return the links at all locations, or raise if any one of them fails.

        A `find-links` location lists other projects' files too, so the caller must filter.
        """
        return [link for url in self.locations(project) for link in self.page(url)]

    def page(self, url: str) -> list[Link]:
        """Return the links at `url`, which may be an index page, a local folder or an archive."""
        return self._pages.get(url, lambda: self._load(url))

    def _load(self, url: str) -> list[Link]:
        location = Link(url)
        if location.is_file and location.file_path.is_dir():
            if not (location.file_path / "index.html").exists():
                return [Link.from_path(file) for file in sorted(location.file_path.iterdir())]
            url = (location.file_path / "index.html").as_uri()
        if unquote(url).endswith((".whl", ".tar.gz", ".zip")):
            return [location]
        try:
            return self.client.get(url, _links_on_page, _ACCEPT) or []
        except (ValueError, AttributeError, TypeError):
            problem = f"{without_secrets(url)} did not answer with a package index."
            raise MirrorFailed(problem, self.client.mirror.advice) from None


def _links_on_page(response: httpx2.Response) -> list[Link]:
    content_type = response.headers.get("Content-Type", "")
    page = IndexPage(Link(str(response.url)), response.read(), response.encoding, content_type)
    return list((parse_json_response if content_type.startswith(_JSON) else parse_html_page)(page))
