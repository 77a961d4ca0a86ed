"""The harness: the code that runs inside containers. This file alone runs on the host.

Every bundle carries the harness that ran its cells, and a rerun uses that copy. So the host may
rely only on what every harness has: the three programs named below, and a `HarnessInterface`.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from samerun.core.formats.document import parse
from samerun.core.formats.harness import INTERFACE_FILE, HarnessInterface
from samerun.core.formats.manifest import Manifest
from samerun.store.tree import File, Spool, manifest_of

LAUNCHER = "launcher.py"
BYTECODE = "bytecode.py"
BACKEND = "backend.py"
PROGRAMS = (LAUNCHER, BYTECODE, BACKEND)

# The files of this samerun's harness. A bundle's harness may have others.
OBSERVER = "samerun_observer.py"
PRECOMPILE = "precompile.py"
OWN_FILES = (
    *(*PROGRAMS, INTERFACE_FILE, OBSERVER, PRECOMPILE),
    *("samerun_bytecode.py", "samerun_checkout.py", "samerun_pytest.py"),
)

# The digest of each harness that samerun has shipped. Entries are added, never removed.
SHIPPED: frozenset[str] = frozenset(
    {
        "sha256:0e5d318648f99105d81f43e0b050e38dffe58905e13702aa38abfbd970baae50",
        "sha256:4b4f4bf91946a4eed761f75f582a4777c3cb3040c48880b58c3d2b0cd1fb390e",
        "sha256:8bdedc048891a441dcd4cb2eac114ad60eea81073836b447a6b0aa82e8f56569",
        "sha256:cd604200b4530de37747617a8cdf45e2857145c18be55f5395b428a00a7da459",
        "sha256:f2496d7430daefc7b3f3fcdffeceb79c9b1da76b0881b383ff699eb362cebbd0",
        "sha256:e5f08761069ebf2dbe839edfd07c77a45e878178d71fbad8feead34adf9d7b5d",
        "sha256:b0724fb58aae79ff5ee418a8e6e79b3c6ffc7d10ca9dd4ca1fa975251dbf4e91",
        "sha256:b76f5d9191dd1040c9c4d344b50731d990cf9ebee641d51048d20dc35e96dafd",
    }
)

HarnessCode = Mapping[str, bytes | Iterable[bytes]]  # by file name


@dataclass(frozen=True)
class Harness:
    """The files of one harness: this samerun's own, or a bundle's."""

    files: Mapping[str, File]

    @classmethod
    def of(cls, code: HarnessCode, scratch: Path) -> Self:
        with Spool(scratch) as spool:
            return cls({name: spool.add(content) for name, content in code.items()})

    @cached_property
    def manifest(self) -> Manifest:
        return manifest_of({**self.files})

    @cached_property
    def digest(self) -> str:
        return self.manifest.digest()

    @cached_property
    def interface(self) -> HarnessInterface:
        file = self.files.get(INTERFACE_FILE)
        return parse(HarnessInterface, file.read()) if file else HarnessInterface()


def own_code() -> HarnessCode:
    """This samerun's harness. It is read as text, so a checkout with CRLF gives the same digest."""
    return {name: Path(__file__).with_name(name).read_text("utf-8").encode() for name in OWN_FILES}
