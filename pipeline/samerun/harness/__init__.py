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
from samerun.core.formats.manifest import Manifest
from samerun.core.rules import INTERFACE_FILE, RULES, HarnessInterface, Rules
from samerun.store.tree import File, Spool, manifest_of

LAUNCHER = "launcher.py"
BYTECODE = "bytecode.py"
BACKEND = "backend.py"
PROGRAMS = (LAUNCHER, BYTECODE, BACKEND)

# The files of this samerun's harness. A bundle's harness may have others.
OBSERVER = "samerun_observer.py"
PRECOMPILE = "precompile.py"
COMMAND_START = "command_start.py"
CHECKOUT = "samerun_checkout.py"
REPOSITORY = "repository.py"
WAITING = "samerun_waiting.py"
# What the Python processes of a command import, from rules 3 on.
COMMAND_MODULES = ("samerun_command.py", "samerun_unittest.py")
OWN_FILES = (
    *(*PROGRAMS, INTERFACE_FILE, OBSERVER, PRECOMPILE, COMMAND_START, *COMMAND_MODULES),
    *(CHECKOUT, REPOSITORY, "samerun_bytecode.py", "samerun_pytest.py", "samerun_twins.py"),
    *("linker.py", "samerun_repair.py", "samerun_reads.py", "samerun_compiler.py"),
    *("samerun_early.py", WAITING),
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

    @property
    def rules(self) -> Rules:
        return RULES[self.interface.rules]


def own_code() -> HarnessCode:
    """This samerun's harness. It is read as text, so a checkout with CRLF gives the same digest."""
    return {name: Path(__file__).with_name(name).read_text("utf-8").encode() for name in OWN_FILES}
