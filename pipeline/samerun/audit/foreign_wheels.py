"""Hold a wheel for another platform against the rebuild that another wheel of its release got."""

from collections.abc import Iterable

from samerun.audit.comparison.archives import Archive
from samerun.audit.comparison.compiled import is_program
from samerun.audit.comparison.foreign import NOT_BUILT_HERE, compare_foreign_wheel
from samerun.audit.diffs import differences
from samerun.audit.proofs import Found, Proof
from samerun.audit.published import PublishedWheel
from samerun.audit.rebuilds import Rebuild
from samerun.audit.results import Difference, FileAudit
from samerun.audit.wheels import IS_FOREIGN, WheelAuditor

Mark = tuple[str, str]  # a path and a hash, which are equal where two wheels differ alike


def if_it_fits(auditor: WheelAuditor, rebuild: Rebuild, wheel: PublishedWheel) -> Found | None:
    """The wheel's result, unless it differs from the rebuild. No cell repeats it."""
    archive = auditor.archive(wheel)
    comparison = compare_foreign_wheel(archive, rebuild.archive, auditor.source())
    if comparison.result == "differs":
        return None
    unconfirmed = []
    for change in comparison.changes:
        if change.result == "unknown" and change.path != archive.name:
            unconfirmed.append(Difference.of(change))
    audit = FileAudit(
        file=archive.name,
        result="unknown",
        sha256=auditor.sha256(wheel),
        reason=NOT_BUILT_HERE,
        differences=unconfirmed,
    )
    return Found(Proof(audit=audit))


def differing_from(auditor: WheelAuditor, rebuild: Rebuild, wheel: PublishedWheel) -> Found:
    """The proof for a wheel that differs from the rebuild, and gets none of its own."""
    archive = auditor.archive(wheel)
    comparison = compare_foreign_wheel(archive, rebuild.archive, auditor.source())
    audit = FileAudit(
        file=archive.name,
        result=comparison.result,
        sha256=auditor.sha256(wheel),
        environment=rebuild.locked.environment,
        differences=differences(comparison, archive, rebuild.archive),
        notes=[IS_FOREIGN],
    )
    return Found(Proof(audit=audit, locked=rebuild.locked, is_foreign=True))


def marks_of(archive: Archive | None, found: Iterable[Difference]) -> set[Mark]:
    """What differs in a wheel. `archive` has been read, or is None if it cannot be."""
    members = archive.contents.members if archive and archive.contents else {}
    marks = set()
    for difference in found:
        if difference.result != "differs":
            continue
        member = members.get(difference.path)
        if member is None or difference.kind == "ambiguous":
            marks.add((difference.path, ""))
        elif is_program(difference.path, member):  # each platform has its own
            marks.add(("", "a binary"))
        else:
            marks.add((difference.path, member.sha256))
    return marks
