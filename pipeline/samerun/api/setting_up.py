"""The commands for a first use: write a plan, read it, and make a signing key."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from samerun.api.options import Options
from samerun.api.paths import DEFAULT_PLAN, AnyPath
from samerun.core.attest.signatures import PublicKey
from samerun.core.formats.document import Platform
from samerun.core.plan.model import Plan
from samerun.errors import SamerunError
from samerun.host.engines import runs_linux
from samerun.host.processor import is_arm
from samerun.init.draft import Draft
from samerun.init.write import write_plan
from samerun.project.plan import Project
from samerun.signers.key_files import generate_key, load_public_half
from samerun.store.cache import open_cache


def init(
    plan: AnyPath = DEFAULT_PLAN, *, python: Sequence[str] = (), options: Options = Options()
) -> Draft:
    """Write a plan for the project in the plan's folder, and return what was chosen for it.

    `python` names the Python versions; by default they are those that the project supports.
    The plan names Arm too if the cells would run there. An existing file is never replaced.
    """
    pythons = [python] if isinstance(python, str) else python
    return write_plan(Path(plan), pythons, _first_platforms(options))


def _first_platforms(options: Options) -> list[Platform]:
    """x86-64, which CI has, and Arm if `run` or `release` would use that here."""
    # `keygen` and `read_plan` need none of these.
    from samerun.fetch.archives import Archives  # noqa: PLC0415
    from samerun.runtime.choose import RuntimeChoice  # noqa: PLC0415

    # Nearly all that exists for Arm exists for x86-64. The reverse is not so.
    found: set[Platform] = {"linux-64"}
    note, may_use_host = options.progress.note, runs_linux()  # `run` prefers bubblewrap there
    try:
        with open_cache(rehash=False) as cache:
            runtime = RuntimeChoice(options.runtime, cache, Archives(cache, note).file, note)
            with closing(runtime):
                found.add(runtime.platform)
    except (SamerunError, OSError):  # a plan needs no cache or runtime, and `run` reports it
        may_use_host = True
    if may_use_host and is_arm():
        found.add("linux-aarch64")
    return sorted(found)


def read_plan(plan: AnyPath = DEFAULT_PLAN) -> Plan:
    """Read and check a plan, without locking or running anything."""
    return Project(Path(plan)).plan


def keygen(path: AnyPath, *, show: bool = False) -> PublicKey:
    """Write a new Ed25519 key to `path` and `path`.pub, and return its public half.

    With `show`, write nothing, and return the public half of the key that `path` already holds.
    """
    return load_public_half(Path(path)) if show else generate_key(Path(path)).public
