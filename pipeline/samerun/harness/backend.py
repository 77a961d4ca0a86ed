"""Call one hook of the project's build back end (PEP 517) on /src, leaving the result in /out."""

import importlib
import json
import os
import sys
from functools import reduce
from typing import Any

TRACKED_FILES = "/run/samerun/tracked.json"


def tracked_files(folder: str = "") -> list[str]:
    """A setuptools file finder, in place of the one that would have asked Git."""
    with open(TRACKED_FILES) as listing:
        paths: list[str] = json.load(listing)
    return [path for path in paths if path.startswith(folder)]


def main(hook: str, backend_name: str, *backend_paths: str) -> None:
    sys.path[:1] = [os.path.abspath(path) for path in backend_paths]
    module, _, attributes = backend_name.partition(":")
    backend: Any = reduce(
        getattr, filter(None, attributes.split(".")), importlib.import_module(module)
    )
    if hook.startswith("build_"):
        getattr(backend, hook)("/out")
        return
    requirements = getattr(backend, hook)() if hasattr(backend, hook) else []
    with open("/out/requirements.json", "w") as output:
        json.dump(list(requirements), output)


if __name__ == "__main__":
    main(*sys.argv[1:])
