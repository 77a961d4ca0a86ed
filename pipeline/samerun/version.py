"""Tell this samerun's code from any other, also from one with the same version number."""

import hashlib
import os
from functools import cache
from pathlib import Path

from samerun import __version__


@cache
def exact_version() -> str:
    """This samerun's version with a digest of its files, such as "0.2.0+1f0c9a7be342".

    Reuse and workers go by this, so that no change of the code depends on a raised number.
    """
    package, digest = Path(__file__).parent, hashlib.sha256()
    for folder, subfolders, names in os.walk(package):
        subfolders[:] = sorted(set(subfolders) - {"__pycache__"})
        for name in sorted(names):
            if name.startswith("."):  # an editor's, or Finder's
                continue
            code = Path(folder, name).read_bytes().replace(b"\r\n", b"\n")
            digest.update(f"{name} {len(code)}\n".encode() + code)
    return f"{__version__}+{digest.hexdigest()[:12]}"
