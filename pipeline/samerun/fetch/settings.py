"""The settings for reaching a package server, and the checks that pip's and conda's share."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import SplitResult, unquote, urlsplit

from samerun.core.text import origins_only, without_secrets
from samerun.errors import SamerunError
from samerun.host.paths import path_of_file_url, starts_with_drive

YES = ("1", "true", "yes", "on", "y", "t")

_PACKAGE_FILE = re.compile(
    r"[\w.+!-]+-\d[\w.+!-]*\.(whl|zip|conda|tar\.\w+)(\.metadata)?|repodata[\w.]*"
)
_LONGEST_WAIT = 24 * 3600
_AT_HOST = re.compile(r"@[\w.-]+(\.[A-Za-z]+|(\.\d+){3}|:\d+)(/|$)")


@dataclass(frozen=True)
class Mirror:
    """The settings for reaching one kind of package server, pip's or conda's."""

    urls: list[str]
    advice: str  # the next step that an error suggests when this mirror fails
    find_links: list[str] = field(default_factory=list)
    verify: bool = True
    trusted_hosts: list[str] = field(default_factory=list)  # their certificates are not checked
    ca_paths: list[str] = field(default_factory=list)  # files or folders
    usual_cas: bool = True  # whether the system's and certifi's authorities are trusted too
    client_cert: str | None = None
    client_key: str | None = None
    # By scheme, or by scheme://host. An entry outranks the variable for the same scheme.
    proxies: dict[str, str | None] = field(default_factory=dict)
    proxy_variables: bool = True  # whether http_proxy, no_proxy and the like apply
    timeout: float = 60
    local_files: bool = True  # whether it may read file:// URLs, also after a redirect

    def name_of(self, url: str) -> str:
        """What an error calls `url`. It shows no address, since errors get into issues."""
        if not (self.urls or self.find_links):
            return without_secrets(url)  # a plan's download, whose address is public
        folder, _, name = re.split("[?#]", url)[0].rstrip("/").rpartition("/")
        if _PACKAGE_FILE.fullmatch(unquote(name)):
            return unquote(name)
        is_listed = url.rstrip("/") in [own.rstrip("/") for own in (*self.urls, *self.find_links)]
        if url.endswith("/") and not is_listed and folder in [own.rstrip("/") for own in self.urls]:
            return f"the index's page for {name}"
        return "a page of the mirror"

    def place_of(self, url: str) -> str:
        """Enough of `url` for the user to know which of their mirrors it is, and no token."""
        place = origins_only(re.sub(r"\s", "%20", url))
        for number, own in enumerate(self.urls if len(self.urls) > 1 else (), 1):
            if f"{url}/".startswith(f"{own.rstrip('/')}/"):
                return f"{place} (number {number} in your settings)"
        return place

    def advice_for(self, url: str) -> str:
        """The next step when `url` fails. Only this part of an error says where the mirror is."""
        return f"The address is {self.place_of(url)}. {self.advice}"


def absolute_path(setting: str, path: str | None) -> str | None:
    """Return the path that a setting names, with `~` expanded, or None if the setting is empty.

    A relative path is an error, since whatever repository samerun runs in could supply that file.
    """
    if not path:
        return None
    if not os.path.isabs(expanded := os.path.expanduser(path)):
        raise SamerunError(
            f"{setting} names the relative path {path!r}, which any project could supply.",
            "Give the absolute path.",
        )
    return expanded


def path_variable(name: str) -> str | None:
    """Return the absolute path in the environment variable `name`, or None if it is empty."""
    return absolute_path(name, os.environ.get(name))


def ca_variable() -> str | None:
    """Return the authorities that the environment names for requests, which pip and conda use."""
    return path_variable("REQUESTS_CA_BUNDLE") or path_variable("CURL_CA_BUNDLE")


def seconds(setting: str, value: str | float, advice: str) -> float:
    """Return a time-out that a socket accepts. As in pip, 0 means to wait very long."""
    with suppress(ValueError):
        if (number := float(value)) >= 0:
            return min(number or _LONGEST_WAIT, _LONGEST_WAIT)
    raise SamerunError(f"{setting}, {value!r}, is not a number of seconds.", advice)


def checked_url(url: str) -> str:
    """Return `url`, or raise if it is malformed. The error does not quote it."""
    try:
        parts = urlsplit(url)
        # An unescaped /, ? or # ends the host early, so the password is taken for a port.
        _ = parts.port
        if not re.search(r"\s", parts.netloc) and not _is_cut_short(parts):
            return url
    except ValueError:
        pass
    raise SamerunError(
        "The address of an index, a channel or a proxy has a bad host or port, or a password with "
        "/, ?, # or a space.",
        "Check pip's and conda's settings. In a password, write these as %2F, %3F, %23 and %20. "
        "In a path, write @ as %40.",
    )


def _is_cut_short(parts: SplitResult) -> bool:
    """Whether the real host seems to come later, as in https://me:12/x@example.org/simple.

    An @ in a path is allowed, so this is a guess: a user's name seldom has a dot, and a host's has.
    """
    rest = f"{parts.path}{parts.query}{parts.fragment}"
    if parts.scheme == "file":  # what looks like a user's name may be a drive or a share
        return False
    if "@" in rest and parts.netloc.endswith(":"):
        return True
    return bool(
        re.fullmatch(r"(?!localhost$)[^.:]+", parts.hostname or "") and _AT_HOST.search(rest)
    )


def refuse_bare_password(location: str) -> None:
    """Raise for `me:password@host`, which would be taken for a path or a name, and then shown."""
    if re.match(r"(?!file:)[^/:]+:(?!//).*@", location) and not starts_with_drive(location):
        raise SamerunError(
            "The address of an index or a channel has a password, but no https:// before it.",
            "Check pip's and conda's settings.",
        )


def as_url(location: str) -> str:
    """Turn an index's or a channel's location, which may be a path, into a URL."""
    refuse_bare_password(location)
    if location.startswith("file:"):
        # A backslash would make the rest of the path look like a port.
        checked_url(location.replace("\\", "/"))
        if (path := path_of_file_url(location)) is None:
            raise SamerunError(
                f"{origins_only(location)} names a file on another host.",
                "Write a local path with three slashes, as in file:///srv/packages.",
            )
        location = path
    elif "://" in location:
        return checked_url(location)
    return Path(os.path.expanduser(location)).absolute().as_uri()
