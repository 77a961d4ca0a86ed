"""Spell a path of this host as trees, plans and digests do."""

import os
from pathlib import Path
from urllib.parse import unquote


def path_of_url(url: str) -> str:
    """The path in a `file:///` address. On Windows it starts with its drive."""
    path = unquote(url.removeprefix("file://"))
    return path[1:] if os.path.splitdrive(path[1:])[0] else path


def relative_path(path: str | Path, start: str | Path) -> str:
    """The way from `start` to `path`, with forward slashes. To another drive, it is whole."""
    try:
        way = os.path.relpath(path, start)
    except ValueError:
        way = os.path.abspath(path)
    return way.replace(os.sep, "/")
