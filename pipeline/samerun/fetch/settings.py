"""Read where the user's pip and conda would look for packages."""

import ast
import os
import re
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from pydantic import TypeAdapter, ValidationError
from unearth import PackageFinder

from samerun.errors import SamerunError

CHANNEL = "conda-forge"

_YES = ("1", "true", "yes", "on", "y", "t")


@dataclass(frozen=True)
class Mirror:
    """The settings for reaching one kind of package server, pip's or conda's."""

    urls: list[str]
    advice: str  # the next step that an error suggests when this mirror fails
    find_links: list[str] = field(default_factory=list)
    trusted_hosts: list[str] = field(default_factory=list)
    ca_bundle: str | None = None
    client_cert: str | None = None
    proxy: str | None = None
    timeout: float = 60


def pip_mirror() -> Mirror:
    """Return the indexes and connection settings that `pip config list` reports."""
    settings = _pip_settings()
    default_index = PackageFinder().sources[0]["url"]
    indexes = [
        settings.get("index-url", default_index),
        *settings.get("extra-index-url", "").split(),
    ]
    timeout = settings.get("timeout") or settings.get("default-timeout") or "60"
    advice = "Check the network and pip's settings (`pip config list`), then try again."
    if not timeout.replace(".", "", 1).isdecimal():
        raise SamerunError(f"pip's timeout setting, {timeout!r}, is not a number.", advice)
    return Mirror(
        urls=[] if settings.get("no-index", "").lower() in _YES else [*map(_as_url, indexes)],
        advice=advice,
        find_links=[*map(_as_url, settings.get("find-links", "").split())],
        trusted_hosts=settings.get("trusted-host", "").split(),
        ca_bundle=settings.get("cert"),
        client_cert=settings.get("client-cert"),
        proxy=settings.get("proxy"),
        timeout=float(timeout),
    )


def _pip_settings() -> dict[str, str]:
    # pip has no API, and only pip knows all the files and variables that it reads.
    command = [sys.executable, "-P", "-m", "pip", "config", "list"]
    listed = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if listed.returncode:
        raise SamerunError("pip cannot read its settings.", "Run `pip config list` to see why.")
    pairs = [line.split("=", 1) for line in listed.stdout.splitlines() if "=" in line]
    return {
        key.removeprefix(section): setting
        for section in ("global.", "download.", "install.", ":env:.")
        for key, value in pairs
        if key.startswith(section) and (setting := ast.literal_eval(value))
    }


def conda_mirror() -> Mirror:
    """Return conda-forge's addresses and the connection settings from conda's configuration."""
    settings = _conda_settings()
    named = [url for url in settings.get("channels", []) if url.rstrip("/").endswith(f"/{CHANNEL}")]
    base = settings.get("custom_channels", {}).get(CHANNEL) or settings.get("channel_alias")
    urls = (
        settings.get("mirrored_channels", {}).get(CHANNEL)
        or settings.get("custom_multichannels", {}).get(CHANNEL)
        or named
        or [f"{base.rstrip('/')}/{CHANNEL}" if base else _default_channel()]
    )
    ca_bundle = str(settings.get("ssl_verify", ""))
    return Mirror(
        urls=[_as_url(os.path.expandvars(url)).rstrip("/") for url in urls],
        advice="Check the network and conda's settings (.condarc), then try again.",
        ca_bundle=ca_bundle if os.path.exists(ca_bundle) else None,
        client_cert=settings.get("client_ssl_cert"),
        proxy=settings.get("proxy_servers", {}).get("https"),
    )


def _default_channel() -> str:
    from rattler import Channel  # noqa: PLC0415 (slow to import, and rarely needed here)

    return Channel(CHANNEL).base_url


def _conda_settings() -> dict[str, Any]:
    """Merge conda's settings files in its own order, and then its variables. Later ones win."""
    config_home = os.environ.get("XDG_CONFIG_HOME", "~/.config")
    folders = ["/etc/conda", "/var/lib/conda", "$CONDA_ROOT", f"{config_home}/conda", "~/.conda"]
    files = [f"{folder}/{name}" for folder in folders for name in (".condarc", "condarc")]
    files += ["~/.condarc", "~/.mambarc", "$CONDA_PREFIX/.condarc", "$CONDARC", "$MAMBARC"]
    settings: dict[str, Any] = {}
    for path in (Path(os.path.expandvars(os.path.expanduser(file))) for file in files):
        if os.path.isfile(path):
            settings |= _read_condarc(path)
    for key in ("channel_alias", "ssl_verify"):
        if value := os.environ.get(f"CONDA_{key.upper()}"):
            settings[key] = value
    if channels := os.environ.get("CONDA_CHANNELS"):
        settings["channels"] = channels.split(",")
    return settings


def _read_condarc(path: Path) -> dict[str, Any]:
    shapes: dict[str, Any] = {
        "channels": list[str],
        "channel_alias": str,
        "custom_channels": dict[str, str],
        "custom_multichannels": dict[str, list[str]],
        "mirrored_channels": dict[str, list[str]],
        "proxy_servers": dict[str, str],
        "ssl_verify": str | bool,
        "client_ssl_cert": str,
    }
    try:
        read = TypeAdapter(dict[str, Any]).validate_python(yaml.safe_load(path.read_bytes()) or {})
        return {
            key: TypeAdapter(shape).validate_python(read[key])
            for key, shape in shapes.items()
            if read.get(key) is not None
        }
    except (yaml.YAMLError, ValidationError):
        # The parser's own message would quote the line, and with it perhaps a password.
        raise SamerunError(
            f"{path} is not a valid conda settings file.", "Run `conda config --validate`."
        ) from None


def _as_url(location: str) -> str:
    # A password with an unescaped /, ?, # or space is misparsed, and errors would then print it.
    if re.match(r"https?://[^/@]*:[^@]*[/?#\s][^@]*@", location):
        raise SamerunError(
            "An address in pip's or conda's settings has a password with /, ?, # or a space.",
            "Write these as %2F, %3F, %23 and %20, and an @ in the path as %40.",
        )
    return location if "://" in location else Path(location).expanduser().absolute().as_uri()
