"""Read the links on an index's page. One page may have ten thousand, of which a lock needs one."""

import json
import posixpath
import re
from collections.abc import Iterator
from dataclasses import fields
from datetime import datetime
from urllib.parse import unquote, urljoin

from unearth import Link
from unearth.collector import IndexPage

# Most addresses are whole and have nothing to decode, and urllib is slow to find that out.
_PLAIN_URL = re.compile(r"https?://[\w.:-]+/[\w./+!-]+(#[\w=]+)?", re.ASCII)


class FileLink(Link):
    """A link to an archive. unearth would take an @ in its path for the start of a Git revision."""

    @property
    def filename(self) -> str:
        if _PLAIN_URL.fullmatch(self.url):
            return self.url.rpartition("/")[2].partition("#")[0]
        return posixpath.basename(unquote(self.parsed.path))

    @classmethod
    def of(cls, link: Link) -> "FileLink":
        if isinstance(link, FileLink):
            return link
        return cls(**{name: getattr(link, name) for name in _FIELDS})


_FIELDS = [field.name for field in fields(Link) if field.init]


def links_in_json(page: IndexPage) -> Iterator[FileLink]:
    """The links on a page in JSON (PEP 691)."""
    base = page.link.url_without_fragment
    for file in json.loads(page.content).get("files", []):
        if not (url := file.get("url")):
            continue
        uploaded = file.get("upload-time")
        yield FileLink(
            url if _PLAIN_URL.fullmatch(url) else urljoin(base, url),
            base,
            yank_reason=file.get("yanked") or None,
            requires_python=file.get("requires-python"),
            dist_info_metadata=file.get("core-metadata", file.get("data-dist-info-metadata")),
            hashes=file.get("hashes"),
            upload_time=datetime.fromisoformat(uploaded) if uploaded else None,
        )
