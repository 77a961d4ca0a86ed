"""Compare a published sdist with a commit, and with the sdist that the commit builds."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from samerun.audit.comparison import egginfo, limits, paths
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
    for path in rebuilt.members.keys() - published.members.keys():
        yield Change(path, "missing", "differs")

    findings = _judge_metadata(published, rebuilt, tag)
    for path, member in published.members.items():
        sources = list(filter(None, [rebuilt.members.get(path), tag.get(path)]))
        if not sources:
            yield Change(path, "added", "differs")
            continue
        alike = list(filter(member.has_content_of, sources))
        if not alike:
            yield Change(path, "changed", *findings.get(path, Finding("differs")))
        if all(member.executable != source.executable for source in alike or sources[:1]):
            yield Change(path, "mode", "differs", mode_note(member))


def _judge_metadata(
    published: Contents, rebuilt: Contents, tag: Mapping[str, Member]
) -> dict[str, Finding]:
    """Judge the files of metadata that the build wrote, and that have other bytes."""
    changed, only_from_tag = [], set()
    for path, member in sorted(published.members.items()):
        built = rebuilt.members.get(path)
        if built is None:
            if member.is_same_as(tag.get(path)):
                only_from_tag.add(path)
            continue
        is_generated = egginfo.is_metadata(path) and not built.is_same_as(tag.get(path))
        if is_generated and not built.has_content_of(member):
            changed.append(path)
    del changed[_MAX_METADATA_FILES:]  # to bound the memory. The rest count as different
    ours = published.read(changed, limits.MAX_METADATA_BYTES)
    theirs = rebuilt.read(changed, limits.MAX_METADATA_BYTES)
    return {
        path: egginfo.compare_sdist_metadata(path, ours[path], theirs[path], only_from_tag)
        for path in ours.keys() & theirs.keys()
    }
