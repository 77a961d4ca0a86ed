"""The commands for a first use: write a plan, read it, and make a signing key."""

from collections.abc import Sequence
from pathlib import Path

from samerun.api.paths import DEFAULT_PLAN, AnyPath
from samerun.core.attest.signatures import PublicKey
from samerun.core.plan.model import Plan
from samerun.init.draft import Draft
from samerun.init.write import write_plan
from samerun.project.plan import Project
from samerun.signers.key_files import generate_key, load_public_half


def init(plan: AnyPath = DEFAULT_PLAN, *, python: Sequence[str] = ()) -> Draft:
    """Write a plan for the project in the plan's folder, and return what was chosen for it.

    `python` names the Python versions; by default they are those that the project supports.
    An existing file is never replaced.
    """
    return write_plan(Path(plan), [python] if isinstance(python, str) else python)


def read_plan(plan: AnyPath = DEFAULT_PLAN) -> Plan:
    """Read and check a plan, without locking or running anything."""
    return Project(Path(plan)).plan


def keygen(path: AnyPath, *, show: bool = False) -> PublicKey:
    """Write a new Ed25519 key to `path` and `path`.pub, and return its public half.

    With `show`, write nothing, and return the public half of the key that `path` already holds.
    """
    return load_public_half(Path(path)) if show else generate_key(Path(path)).public
