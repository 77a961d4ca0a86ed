"""Lay out crates as one of cargo's directory sources, with the settings that make cargo use it.

A lock does not record this layout, so a change here alters every image that is locked with crates.
"""

import json
from collections.abc import Mapping
from pathlib import Path

from samerun.core.formats.locks import Package
from samerun.sources.archives import unpack_package
from samerun.store.tree import File, Spool, Tree, placed_in

_FOLDER = "opt/crates"
# cargo reads the settings of every folder above its working one, and a project's own come first.
_SETTINGS = f"""\
[source.crates-io]
replace-with = "samerun"

[source.samerun]
directory = "/{_FOLDER}"

[net]
offline = true
"""


def crate_tree(archives: Mapping[Package, File], scratch: Path) -> Tree:
    """The files that let cargo build with these crates, and with no network."""
    with Spool(scratch) as spool:
        tree: Tree = {".cargo/config.toml": spool.add(_SETTINGS.encode())}
        for crate, archive in archives.items():
            files = unpack_package(crate, archive, scratch)
            # cargo compares this with the checksum in Cargo.lock.
            checksum = json.dumps({"files": {}, "package": crate.sha256})
            files[".cargo-checksum.json"] = spool.add(checksum.encode())
            tree |= placed_in(f"{_FOLDER}/{crate.file.removesuffix('.crate')}", files)
    return tree
