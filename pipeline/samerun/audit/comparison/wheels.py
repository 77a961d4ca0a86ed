"""Compare a published wheel with the one that its sdist builds."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from samerun.audit.comparison import harmless
from samerun.audit.comparison.archives import Archive
from samerun.audit.comparison.compiled import judge_compiled
from samerun.audit.comparison.distinfo import compare_info_file, compare_names, moved_licences
from samerun.audit.comparison.layout import DATA, INFO, Wheel, read_wheel
from samerun.audit.comparison.members import Member, mode_note
from samerun.audit.comparison.metadata import Finding
from samerun.audit.comparison.outcome import Change, Comparison, Kind, ambiguous, conclude
from samerun.audit.comparison.record import check_record
from samerun.errors import Malformed

_RECORD = INFO + "RECORD"


def compare_wheels(
    published: Archive, rebuilt: Archive, source: Mapping[str, Member] | None = None
) -> Comparison:
    """Compare two wheels.

    `source` has the files of the sdist. A binary among them was not compiled by the build, so it
    must repeat.

    Raises:
        PastLimits: One of the wheels is too large to audit.
    """
    try:
        ours = read_wheel(published)
    except Malformed as fault:
        return conclude([ambiguous(published.name, fault)])
    changes = _record_faults(ours)
    try:
        theirs = read_wheel(rebuilt)
    except Malformed as fault:
        note = f"the rebuilt wheel cannot be read: {fault}"
        return conclude([*changes, Change(published.name, "changed", "unknown", note)])

    if finding := compare_names(ours.name, theirs.name):
        changes.append(Change(published.name, "changed", *finding))
    if ours.info_folder != theirs.info_folder and ours.name.release == theirs.name.release:
        changes.append(Change(ours.info_folder, "changed", "equivalent", harmless.SPELLING))
    changes += ours.contents.collisions_beyond({*theirs.contents.members, *theirs.contents.folders})
    changes += _empty_folders(ours, theirs)
    changes += _file_changes(ours, theirs, source or {})

    # A RECORD that agrees with its wheel only repeats the other changes.
    record = ours.paths[_RECORD]
    rebuilt_record = theirs.member(_RECORD)
    if not changes and not ours.contents.members[record].has_content_of(rebuilt_record):
        changes.append(Change(record, "changed", "equivalent", harmless.RECORD))
    return conclude(changes, has_same_bytes=not changes and published.has_bytes_of(rebuilt))


def wheel_faults(published: Archive) -> list[Change]:
    """What makes a wheel differ from any rebuild. It raises PastLimits like `compare_wheels`."""
    try:
        return _record_faults(read_wheel(published))
    except Malformed as fault:
        return [ambiguous(published.name, fault)]


def _record_faults(wheel: Wheel) -> list[Change]:
    try:
        check_record(wheel)
    except Malformed as fault:
        return [ambiguous(wheel.paths[_RECORD], fault)]
    return []


def _empty_folders(published: Wheel, rebuilt: Wheel) -> Iterator[Change]:
    expected = set(map(rebuilt.key_of, rebuilt.contents.folders))
    for folder in published.contents.empty_folders():
        key = published.key_of(folder)
        is_for_auditwheel = folder.endswith(".libs") and "/" not in folder
        if is_for_auditwheel and not published.name.is_pure:
            continue
        if key not in expected and key != DATA and not key.startswith(INFO):
            yield ambiguous(folder, "some installers make this empty folder, and Python imports it")


def _file_changes(
    published: Wheel, rebuilt: Wheel, source: Mapping[str, Member]
) -> Iterator[Change]:
    findings = judge_compiled(published, rebuilt, source)
    for key in moved_licences(published, rebuilt):
        findings[key] = Finding("equivalent", harmless.LICENCE_PLACE)

    for key in {*published.paths, *rebuilt.paths}:
        path, rebuilt_path = published.paths.get(key, ""), rebuilt.paths.get(key, "")
        finding = findings.get(key, Finding("differs"))
        if not path or not rebuilt_path:
            kind: Kind = "added" if path else "missing"
            yield Change(path or rebuilt_path, kind, *finding)
            continue
        ours, theirs = published.contents.members[path], rebuilt.contents.members[rebuilt_path]
        other_path = "" if rebuilt_path == path else rebuilt_path
        if key != _RECORD and not ours.has_content_of(theirs):
            if key.startswith(INFO) and key not in findings:
                finding = compare_info_file(key, published, rebuilt)
            yield Change(path, "changed", *finding, other_path)
        if ours.executable != theirs.executable:
            yield Change(path, "mode", "differs", mode_note(ours), other_path)
