"""Tell whether two compiled wheels of a release differ in more than their binaries.

If they do not, and the binaries of one do not repeat, a rebuild of the other shows nothing new.
"""

import re

from samerun.audit.comparison.archives import Archive
from samerun.audit.comparison.compiled import is_program
from samerun.audit.comparison.layout import INFO, read_wheel
from samerun.audit.comparison.sboms import SBOM_KEY
from samerun.audit.comparison.wheels import wheel_faults

_ABI = re.compile(r"\.(cpython-3\d+t?-[\w-]+|abi3)(?=\.so$)")
_NAMING_BINARIES = (f"{INFO}RECORD", f"{INFO}WHEEL")


def are_siblings(one: Archive, other: Archive) -> bool:
    """Whether both are sound, and differ only in their binaries and in what describes those."""
    if wheel_faults(one) or wheel_faults(other):
        return False
    return _outline(one) == _outline(other)


def _outline(archive: Archive) -> list[tuple[str, str, bool]]:
    wheel, rows = read_wheel(archive), []
    for key, path in wheel.paths.items():
        member = wheel.contents.members[path]
        may_vary = key in _NAMING_BINARIES or SBOM_KEY.fullmatch(key) or is_program(key, member)
        rows.append((_ABI.sub("", key), "" if may_vary else member.sha256, member.executable))
    return sorted(rows)
