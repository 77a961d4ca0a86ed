"""Read where the user's pip would look for packages, and how it would connect."""

import json
import os
import subprocess
import sys
from functools import cache

from unearth import PackageFinder

from samerun.errors import SamerunError
from samerun.fetch.settings import (
    YES,
    Mirror,
    absolute_path,
    as_url,
    ca_variable,
    path_variable,
    seconds,
)
from samerun.host.packages import root_folder

# Only pip knows all the files that it reads. `pip config list` will not do: it sorts the files by
# name and not by rank, and settings such as `quiet` and `user` hide parts of its output.
_LIST_SETTINGS = """
import gc, json
gc.disable()
from pip._internal.configuration import Configuration
configuration, settings = Configuration(isolated=False), {}
configuration.load()
for key, value in configuration.items():  # newer pips group the settings by file
    settings |= value if isinstance(value, dict) else {key: value}
print(json.dumps(settings))
gc.freeze()  # skips the garbage collection at exit
"""
_ALIASES = {"default-timeout": "timeout", "pypi-url": "index-url"}


@cache
def public_index() -> str:
    """The address of the index that pip uses by default."""
    return PackageFinder().sources[0]["url"]


def pip_mirror() -> Mirror:
    """Return the indexes and connection settings in pip's files and variables."""
    settings = _pip_settings()
    indexes = [
        settings.get("index-url") or public_index(),
        *settings.get("extra-index-url", "").split(),
    ]
    advice = "Check the network and pip's settings (`pip config list`), then try again."
    proxy = settings.get("proxy")
    # With either of these settings, pip ignores the variables for proxies and for authorities.
    variables = not proxy and settings.get("no-proxy-env", "").lower() not in YES
    authorities = [absolute_path("pip's cert", settings.get("cert"))]
    authorities += [ca_variable()] if variables else []
    return Mirror(
        urls=[] if settings.get("no-index", "").lower() in YES else [*map(as_url, indexes)],
        advice=advice,
        find_links=[*map(as_url, settings.get("find-links", "").split())],
        trusted_hosts=settings.get("trusted-host", "").split(),
        ca_paths=[*filter(None, authorities)],
        client_cert=absolute_path("pip's client-cert", settings.get("client-cert")),
        proxies={"all": proxy} if proxy else {},
        proxy_variables=variables,
        timeout=seconds("pip's timeout setting", settings.get("timeout", 60), advice),
    )


def _pip_settings() -> dict[str, str]:
    is_off = os.environ.get("PIP_CONFIG_FILE") == os.devnull  # on Windows, it looks relative
    named = None if is_off else path_variable("PIP_CONFIG_FILE")
    listed = subprocess.run(
        [sys.executable, "-P", "-c", _LIST_SETTINGS],
        # Outside the project, a relative HOME, XDG_CONFIG_DIRS or PYTHONPATH finds nothing of it.
        cwd=root_folder(),
        env=os.environ | ({"PIP_CONFIG_FILE": named} if named else {}),
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    if listed.returncode:
        raise SamerunError("pip cannot read its settings.", "Run `pip config list` to see why.")
    settings = json.loads(listed.stdout.splitlines()[-1])
    return {
        _ALIASES.get(name, name): value
        for section in ("global.", "download.", "install.", ":env:.")
        for key, value in settings.items()
        if key.startswith(section) and value and (name := key.removeprefix(section))
    }
