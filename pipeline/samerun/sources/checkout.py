"""Ask Git for the few facts about a checkout from which a build can work out its version."""

import re
import time
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from samerun.core.formats.checkout import Head, Tag
from samerun.host.paths import decode_names
from samerun.sources.git import GitFailed, git
from samerun.sources.work_trees import WorkTree, tracked_folder, work_tree

_DAY = 24 * 3600
# The nearest tag by date is not always the nearest by commits, so the runner-up is kept too.
_TAGS_OF_A_KIND = 2
_MOST_TAGS = 500
_TAG_FIELDS = "refname:strip=2 objectname *objectname committerdate:raw *committerdate:raw"

_Parents = dict[str, list[str]]  # by commit, newest first and never before a child


class _ListedTag(NamedTuple):
    name: str
    commit: str
    committed: str
    annotated: str | None


def folder_in_repository(folder: Path) -> str:
    """The path of `folder` from the top of its work tree, or "" if it is the top."""
    place = work_tree(folder)
    return tracked_folder(*place).rstrip("/") if place else ""


def uncommitted_files(top: Path) -> dict[str, str]:
    """The tracked files that differ from the last commit, each with Git's letter, such as A."""
    modes = () if WorkTree(top).has_modes else ("-c", "core.fileMode=false")
    try:
        listed = git(top, *modes, "diff", "--name-status", "-z", "--no-renames", "HEAD", "--")
    except GitFailed:
        return {}  # nothing is committed yet
    words = decode_names(listed).split("\0")[:-1]
    return dict(zip(words[1::2], words[::2], strict=True))


def describe_head(repository: Path, rev: str, edited: bool = False) -> Head | None:
    """Describe the commit `rev`, or return None if the repository has no commit yet."""

    def ask(*arguments: str) -> list[str]:
        return git(repository, *arguments).decode(errors="replace").split("\n")[:-1]

    try:
        rows = map(str.split, ask("rev-list", "--date-order", "--parents", rev, "--"))
    except GitFailed:
        return None
    parents = {commit: rest for commit, *rest in rows}
    line = [commit := next(iter(parents))]
    while parents[line[-1]]:
        line.append(parents[line[-1]][0])
    steps = {each: number for number, each in enumerate(line)}
    _, short, authored, committed = ask(
        "rev-list", "-1", "--date=raw", "--format=%h%n%ad%n%cd", commit
    )
    fields = "%00".join(f"%({each})" for each in (*_TAG_FIELDS.split(), "taggerdate:raw"))
    listing = ask("for-each-ref", f"--format={fields}", "refs/tags")
    tags = list(islice(_nearest_tags(listing, parents), _MOST_TAGS))
    return Head(
        commit=commit,
        abbreviation=len(short),
        authored=authored,
        committed=committed,
        branch=next(iter(ask("branch", "--show-current")), None) if rev == "HEAD" else None,
        commits=len(parents),
        steps=len(line) - 1,
        tags=[
            Tag(
                name=tag.name,
                distance=distance,
                steps=steps.get(tag.commit),
                committed=tag.committed,
                annotated=tag.annotated,
            )
            for tag, distance in zip(tags, _distances(tags, parents), strict=True)
        ],
        edited_on=int(time.time()) // _DAY * _DAY if edited else None,
    )


def _nearest_tags(listing: list[str], parents: _Parents) -> Iterator[_ListedTag]:
    """Yield the nearest tags of each kind, nearest first.

    A project's settings may select tags by a pattern, which only its back end knows. Tags are of
    one kind if they differ only in numbers other than a major version, as `v1.4` and `v1.3` do.
    A tag without a number is no version, and counts only where `git describe` would pick it.
    """
    positions = {commit: number for number, commit in enumerate(parents)}
    tags = [
        _ListedTag(name, peeled or own, its_date or date, (tagged or "0 +0000") if peeled else None)
        for name, own, peeled, date, its_date, tagged in (row.split("\0") for row in listing)
        if (peeled or own) in positions
    ]
    seen: Counter[tuple[str, bool]] = Counter()
    for tag in sorted(tags, key=lambda tag: (positions[tag.commit], tag.name)):
        kind = re.sub(r"(^\D*\d+\.)|\d+", lambda number: number[1] or "0", tag.name)
        is_annotated = bool(tag.annotated)
        seen[kind, is_annotated] += 1
        seen["", is_annotated] += 1
        is_wanted = re.search(r"\d", kind) and seen[kind, is_annotated] <= _TAGS_OF_A_KIND
        if is_wanted or seen["", is_annotated] == 1 or not positions[tag.commit]:
            yield tag


def _distances(tags: list[_ListedTag], parents: _Parents) -> list[int]:
    """For each tag, how many commits it does not descend from. One pass counts for all of them."""
    reached: dict[str, int] = dict.fromkeys(parents, 0)  # a bit for each tag that reaches it
    for bit, tag in enumerate(tags):
        reached[tag.commit] |= 1 << bit
    for commit, its_parents in parents.items():
        for parent in its_parents:
            reached[parent] |= reached[commit]
    counts = Counter(reached.values())
    return [sum(n for bits, n in counts.items() if not bits >> bit & 1) for bit in range(len(tags))]
