"""Search a repository's commits for the one that broke or fixed a script."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path, PurePosixPath

from samerun.bisect.blame import SHORT_ID, Blame
from samerun.bisect.finding import Finding
from samerun.bisect.narrowing import narrow_commits
from samerun.bisect.probes import Point
from samerun.bisect.sampler import NotAsNamed
from samerun.bisect.search import Search
from samerun.core.text import short_list, without_secrets
from samerun.errors import Exit, SamerunError
from samerun.project.derived_plans import Table
from samerun.sources.git import (
    UNSHALLOW,
    GitFailed,
    IncompleteClone,
    find_commit,
    git,
    is_shallow,
    list_commit,
)
from samerun.sources.tags import Tags


@dataclass(frozen=True)
class Repository:
    """A clone of `url`, whose commits are points. `settings` are more keys for their snapshots."""

    clone: Path
    url: str
    settings: Table

    def commit(self, rev: str) -> Point:
        """The commit that `rev` names. A version also finds its tag, such as `v1.2` for 1.2."""
        tagged = set() if self._has(rev) else set(Tags(self.clone).of_version(rev).values())
        try:
            commit = tagged.pop() if len(tagged) == 1 else find_commit(self.clone, rev, self.url)
        except IncompleteClone:
            raise
        except SamerunError as error:
            raise SamerunError(error.problem, "Check the address, --good and --bad.") from None
        list_commit(self.clone, commit, self.settings.get("exclude", ()), "The search")
        # Each point is cloned from this clone, which passes on only what a branch or tag has.
        git(self.clone, "update-ref", f"refs/heads/samerun-{commit}", commit)
        return self._point(commit)

    def parents(self, commit: Point) -> Sequence[Point]:
        return [*map(self._point, self._words("rev-parse", f"{commit.id}^@"))]

    def merge_base(self, one: Point, other: Point) -> Point | None:
        with suppress(GitFailed):
            return self._point(*self._words("merge-base", str(one.id), str(other.id)))
        return None

    def path(self, older: Point, newer: Point) -> list[Point]:
        span = f"{older.id}..{newer.id}"
        listed = git(self.clone, "rev-list", "--ancestry-path", "--parents", span).decode()
        parents = {commit: rest for commit, *rest in map(str.split, listed.splitlines())}
        path = [str(newer.id)]
        while path[-1] != older.id:
            path.append(next(e for e in parents[path[-1]] if e in parents or e == older.id))
        return [*map(self._point, reversed(path))]

    def subject(self, commit: Point) -> str:
        said = git(self.clone, "log", "-1", "--no-show-signature", "--format=%s", str(commit.id))
        return said.decode(errors="replace").strip()

    def day(self, commit: Point) -> datetime:
        (date,) = self._words("log", "-1", "--no-show-signature", "--format=%cI", str(commit.id))
        return datetime.fromisoformat(date)

    def projects(self, commit: Point) -> list[str]:
        """The commit's folders that hold a Python project, the highest first."""
        listed = git(self.clone, "ls-tree", "-r", "-z", "--name-only", str(commit.id))
        paths = map(PurePosixPath, listed.decode(errors="replace").split("\0"))
        folders = {path.parent for path in paths if path.name in ("pyproject.toml", "setup.py")}
        return [str(folder) for folder in sorted(folders, key=lambda f: (len(f.parts), f))]

    def _point(self, commit: str) -> Point:
        snapshot = {"git": str(self.clone), "rev": commit} | self.settings
        return Point(f"commit {commit[:SHORT_ID]}", snapshot, id=commit)

    def _has(self, rev: str) -> bool:
        with suppress(GitFailed):
            return bool(self._words("rev-parse", "--verify", "-q", "--end-of-options", rev))
        return False

    def _words(self, *arguments: str) -> list[str]:
        return git(self.clone, *arguments).decode(errors="replace").split()


@dataclass
class CommitSearch(Search):
    """A search among the commits of `repository`, between those that the two revisions name."""

    repository: Repository
    good_rev: str
    bad_rev: str

    def run(self) -> Finding:
        repository = self.repository
        good, bad = repository.commit(self.good_rev), repository.commit(self.bad_rev)
        if good == bad:
            raise SamerunError(f"--good and --bad are both {good.label}.", "Name two commits.")
        blame = Blame(self, bad, repository.day)
        self.seek(bad, lambda: [good, *blame.controls.own_day(good, repository.day(good))])
        is_older = repository.merge_base(good, bad) != bad
        has_rotted = is_older and self.sampler.kinds([good]) != ["good"]
        if has_rotted and (found := blame.on_own_day(bad) or blame.on_own_day(good)):
            return found
        self.sampler.require(good, "good")
        if not (pair := narrow_commits(good, bad, repository, self.sampler)):
            return Finding(
                Exit.UNKNOWN,
                f"{good.label} and {bad.label} have no common ancestor that is good or bad.",
                advice=[
                    f"The clone is shallow. {UNSHALLOW}"
                    if is_shallow(repository.clone)
                    else "Name two commits of which one descends from the other."
                ],
            )
        is_fix = repository.merge_base(pair.good, pair.bad) == pair.bad
        newer = pair.good if is_fix else pair.bad
        stem = re.sub(r"[^\w.-]+", "-", Path(without_secrets(repository.url)).stem)
        name = self.prober.project_name(newer) or stem or "project"
        finding = blame.of_pair(name, pair, is_fix)
        if [culprit.name for culprit in finding.culprits] != [name]:
            return finding
        parents = repository.parents(newer)
        what = "merge" if len(parents) > 1 else "commit"
        notes = [f"The {what} is {newer.id}: {repository.subject(newer)}"]
        if len({*self.sampler.kinds(parents)}) > 1:
            notes.append(
                "The cause may lie in the branch that it merged, which could not be searched."
            )
        return replace(finding, notes=[*notes, *finding.notes])

    def advice_for(self, wrong: NotAsNamed) -> str:
        assert isinstance(wrong.point, Point)
        is_unbuilt = wrong.run.unexpected and not self.prober.project_name(wrong.point)
        if is_unbuilt and (folders := self.repository.projects(wrong.point)):
            return (
                "Nothing was built, as that folder of the repository has no Python project. "
                f"Name a subfolder with --project: {short_list(folders)}."
            )
        return super().advice_for(wrong)
