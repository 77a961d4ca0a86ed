"""Compare a published sdist with a commit, and with the sdist that the commit builds."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from samerun.audit.comparison import egginfo, harmless, limits, paths
from samerun.audit.comparison.archives import SDIST_SUFFIXES, Archive, Contents, read_archive
from samerun.audit.comparison.members import Member, is_bytecode, mode_note
from samerun.audit.comparison.metadata import Finding
from samerun.audit.comparison.outcome import Change, Comparison, ambiguous, conclude
from samerun.audit.comparison.spelling import canonical_release
from samerun.errors import Malformed

NO_BUILD = "it is not as in the commit, and no build from the commit shows whether it is generated"

_MAX_METADATA_FILES = 32


def compare_sdists(
    published: Archive, rebuilt: Archive | None, tag: Mapping[str, Member]
) -> Comparison:
    """Compare an sdist with its source.

    Args:
        published: The sdist on the index.
        rebuilt: The sdist built from the commit alone, or None if that failed.
        tag: The files of the project's folder in the commit, as `folders.py` gives them.

    Raises:
        PastLimits: One of the sdists is too large to audit.
    """
    try:
        ours = read_archive(published)
    except Malformed as fault:
        return conclude([ambiguous(published.name, fault)])
    try:
        theirs = None if rebuilt is None else read_archive(rebuilt)
    except Malformed:
        theirs = None

    expected = {*tag, *paths.folders_of(tag)}
    if theirs is None:
        return conclude([*ours.collisions_beyond(expected), *_without_build(ours, tag, expected)])
    expected.update(theirs.members, theirs.folders)
    changes = [*ours.collisions_beyond(expected), *_file_changes(ours, theirs, tag)]
    for folder in ours.empty_folders() - expected:
        changes.append(Change(folder, "added", "differs", "an empty folder"))
    if _release(published) != _release(theirs.archive):
        note = "the commit builds another name or version"
        changes.append(Change(published.name, "changed", "differs", note))
    return conclude(changes, has_same_bytes=not changes and published.has_bytes_of(theirs.archive))


def sdist_faults(published: Archive) -> list[Change]:
    """What makes an sdist differ from any source. It raises PastLimits like `compare_sdists`."""
    try:
        read_archive(published)
    except Malformed as fault:
        return [ambiguous(published.name, fault)]
    return []


def _release(sdist: Archive) -> tuple[str, str]:
    name = sdist.name.lower()
    suffix = next(filter(name.endswith, SDIST_SUFFIXES), "")
    return canonical_release(name.removesuffix(suffix))


def _without_build(
    published: Contents, tag: Mapping[str, Member], expected: set[str]
) -> Iterator[Change]:
    # Even if every file is as in the commit, one may have been left out.
    yield Change(published.archive.name, "changed", "unknown", "the commit builds no sdist")
    for folder in published.empty_folders() - expected:
        yield Change(folder, "added", "unknown", NO_BUILD)
    for path, member in published.members.items():
        if path not in tag and is_bytecode(path):
            yield Change(path, "added", "differs")
        elif path not in tag:
            yield Change(path, "added", "unknown", NO_BUILD)
        elif not member.has_content_of(tag[path]):
            yield Change(path, "changed", "unknown", NO_BUILD)
        elif not member.is_same_as(tag[path]):
            yield Change(path, "mode", "unknown", NO_BUILD)


def _file_changes(
    published: Contents, rebuilt: Contents, tag: Mapping[str, Member]
) -> Iterator[Change]:
    counterparts = _counterparts(published, rebuilt, tag)
    for path in rebuilt.members.keys() - counterparts.values():
        yield Change(path, "missing", "differs")

    findings = _judge_metadata(published, rebuilt, tag, counterparts)
    for path, member in published.members.items():
        rebuilt_path = counterparts.get(path, path)
        other_path = "" if rebuilt_path == path else rebuilt_path
        sources = list(filter(None, [rebuilt.members.get(rebuilt_path), tag.get(path)]))
        if not sources:
            yield Change(path, "added", "differs")
        elif any(map(member.is_same_as, sources)):
            if other_path:
                yield Change(path, "changed", "equivalent", harmless.SPELLING, other_path)
        elif any(map(member.has_content_of, sources)):
            yield Change(path, "mode", "differs", mode_note(member), other_path)
        else:
            yield Change(path, "changed", *findings.get(path, Finding("differs")), other_path)
            if member.executable != sources[0].executable:
                yield Change(path, "mode", "differs", mode_note(member), other_path)


def _counterparts(
    published: Contents, rebuilt: Contents, tag: Mapping[str, Member]
) -> dict[str, str]:
    """For each published file that the rebuild has too, its path there."""
    counterparts = {path: path for path in published.members if path in rebuilt.members}
    generated = {}
    for path in sorted(rebuilt.members.keys() - counterparts.keys() - tag.keys()):
        generated[egginfo.key_of(path)] = path
    for path in sorted(published.members.keys() - counterparts.keys()):
        if egginfo.key_of(path) in generated:
            counterparts[path] = generated.pop(egginfo.key_of(path))
    return counterparts


def _judge_metadata(
    published: Contents, rebuilt: Contents, tag: Mapping[str, Member], counterparts: dict[str, str]
) -> dict[str, Finding]:
    """Judge the files of metadata that the build wrote, and that have other bytes."""
    changed = []
    for path, rebuilt_path in sorted(counterparts.items()):
        built = rebuilt.members[rebuilt_path]
        is_generated = egginfo.is_metadata(path) and not built.is_same_as(tag.get(rebuilt_path))
        if is_generated and not built.has_content_of(published.members[path]):
            changed.append(path)
    del changed[_MAX_METADATA_FILES:]  # to bound the memory. The rest count as different
    ours = published.read(changed, limits.MAX_METADATA_BYTES)
    theirs = rebuilt.read([counterparts[path] for path in changed], limits.MAX_METADATA_BYTES)

    only_from_tag = set()
    for path in published.members.keys() - counterparts.keys():
        if published.members[path].is_same_as(tag.get(path)):
            only_from_tag.add(path)
    findings = {}
    for path, data in ours.items():
        if counterparts[path] in theirs:
            built_data = theirs[counterparts[path]]
            findings[path] = egginfo.compare_sdist_metadata(path, data, built_data, only_from_tag)
    return findings
