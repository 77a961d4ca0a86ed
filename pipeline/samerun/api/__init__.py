"""samerun's commands as Python functions. docs/reference/api.md describes them.

They print nothing, and raise `SamerunError` when they cannot do their job. Each name is imported
on first use, so `verify` loads no container code, and `run` no signing code.
"""

from importlib import import_module
from typing import TYPE_CHECKING

_NAMES_BY_MODULE = {
    "samerun.api.against": ["FixResults", "rerun_against"],
    "samerun.api.auditing": ["audit"],
    "samerun.api.bisecting": ["bisect"],
    "samerun.api.caching": ["CacheReport", "cache"],
    "samerun.api.checking": ["Explanation", "Verification", "verify", "why"],
    "samerun.api.comparing": ["BundleComparison", "compare"],
    "samerun.api.options": ["Options"],
    "samerun.api.paths": ["DEFAULT_PLAN"],
    "samerun.api.setting_up": ["init", "keygen", "read_plan"],
    "samerun.api.preparing": ["BuiltImage", "SourceReport", "build", "lock", "verify_sources"],
    "samerun.api.running": ["run", "shell"],
    "samerun.api.signing": ["RerunResults", "release", "rerun"],
    "samerun.api.unpacking": ["unpack"],
    "samerun.api.watching": ["watch"],
    "samerun.audit.results": ["Audit", "Difference", "FileAudit", "PackageAudit"],
    "samerun.bisect.result": ["Bisection"],
    "samerun.bisect.script": ["ScriptOptions"],
    "samerun.core.attest.contents": ["Distributed"],
    "samerun.core.attest.signers": ["Signer", "SigstoreIdentity"],
    "samerun.models.consent": ["Consent", "Destination"],
    "samerun.run.history": ["ReusePolicy"],
    "samerun.run.results": ["CellResult", "Results"],
    "samerun.run.selection": ["Selection"],
    "samerun.runtime.protocol": ["RuntimeName"],
    "samerun.store.cache": ["cache_folder"],
    "samerun.store.progress": ["CellDisplay", "Progress"],
    "samerun.verify.given_files": ["CheckedFile"],
}

if TYPE_CHECKING:
    from samerun.api.against import FixResults as FixResults, rerun_against as rerun_against
    from samerun.api.auditing import audit as audit
    from samerun.api.bisecting import bisect as bisect
    from samerun.api.caching import CacheReport as CacheReport, cache as cache
    from samerun.api.checking import (
        Explanation as Explanation,
        Verification as Verification,
        verify as verify,
        why as why,
    )
    from samerun.api.comparing import BundleComparison as BundleComparison, compare as compare
    from samerun.api.options import Options as Options
    from samerun.api.paths import DEFAULT_PLAN as DEFAULT_PLAN
    from samerun.api.preparing import (
        BuiltImage as BuiltImage,
        SourceReport as SourceReport,
        build as build,
        lock as lock,
        verify_sources as verify_sources,
    )
    from samerun.api.running import run as run, shell as shell
    from samerun.api.setting_up import init as init, keygen as keygen, read_plan as read_plan
    from samerun.api.signing import RerunResults as RerunResults, release as release, rerun as rerun
    from samerun.api.unpacking import unpack as unpack
    from samerun.api.watching import watch as watch
    from samerun.audit.results import (
        Audit as Audit,
        Difference as Difference,
        FileAudit as FileAudit,
        PackageAudit as PackageAudit,
    )
    from samerun.bisect.result import Bisection as Bisection
    from samerun.bisect.script import ScriptOptions as ScriptOptions
    from samerun.core.attest.contents import Distributed as Distributed
    from samerun.core.attest.signers import Signer as Signer, SigstoreIdentity as SigstoreIdentity
    from samerun.models.consent import Consent as Consent, Destination as Destination
    from samerun.run.history import ReusePolicy as ReusePolicy
    from samerun.run.results import CellResult as CellResult, Results as Results
    from samerun.run.selection import Selection as Selection
    from samerun.runtime.protocol import RuntimeName as RuntimeName
    from samerun.store.cache import cache_folder as cache_folder
    from samerun.store.progress import CellDisplay as CellDisplay, Progress as Progress
    from samerun.verify.given_files import CheckedFile as CheckedFile
else:
    __all__ = [name for names in _NAMES_BY_MODULE.values() for name in names]

    def __getattr__(name):
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                return getattr(import_module(module), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return __all__
