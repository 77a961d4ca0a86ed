"""The code that runs inside cells. It travels in every bundle, and a rerun uses that copy."""

from collections.abc import Mapping
from pathlib import Path

from samerun.tree import File, Spool

LAUNCHER = "launcher.py"
BYTECODE = "bytecode.py"
BACKEND = "backend.py"
PLUGIN = "samerun_pytest.py"
FILES = (BACKEND, BYTECODE, LAUNCHER, PLUGIN)

# The digest of each harness that samerun has shipped. Entries are added, never removed.
SHIPPED: frozenset[str] = frozenset(
    {"sha256:0e5d318648f99105d81f43e0b050e38dffe58905e13702aa38abfbd970baae50"}
)

Harness = dict[str, File]


def current() -> dict[str, bytes]:
    # Read as text, so that a checkout with CRLF gives the same digest.
    return {name: Path(__file__).with_name(name).read_text("utf-8").encode() for name in FILES}


def spooled(code: Mapping[str, bytes], scratch: Path) -> Harness:
    with Spool(scratch) as spool:
        return {name: spool.add(content) for name, content in code.items()}
