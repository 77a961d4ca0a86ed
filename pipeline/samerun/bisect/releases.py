"""Search a package's releases for the one that broke or fixed a script, or for what else did."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial

from packaging.version import InvalidVersion, Version

from samerun.bisect.blame import Blame
from samerun.bisect.catalogue import Release
from samerun.bisect.finding import BAD, Finding
from samerun.bisect.good_ends import day_in
from samerun.bisect.narrowing import look_back, narrow, recent_failure
from samerun.bisect.packages import Subject
from samerun.bisect.probes import Point
from samerun.bisect.sampler import NotAsNamed
from samerun.bisect.script import Script
from samerun.bisect.search import MUST_FAIL, NEEDS_MORE, Search, lacks_something
from samerun.errors import Exit, SamerunError
from samerun.lock.resolver import missing_release_advice
from samerun.project.derived_plans import Table

_SAME_TROUBLES = 3
_A_FEW_BACK = (1, 4, 16, 64)  # the releases that stand for all before the bad end
_A_YEAR = timedelta(days=365)


@dataclass
class ReleaseSearch(Search):
    """A search among the releases of `package`, by its normalised name.

    `settings` are more keys for their snapshots.
    """

    package: str
    script: Script
    settings: Table
    good_version: str | None
    bad_version: str | None

    def run(self) -> Finding:
        line, good, bad = self._line()
        if bad is None:
            newest = self._newest(line, good)
            if not self._is_fine(line[newest], good):
                bad = line[newest]
            elif place := recent_failure(line[newest:], self.sampler):
                return self._past_failure(line, line[newest + place], line[newest], bool(good))
            else:
                return self._nothing_fails(line[newest:])
        self.seek(bad, partial(self._others, line, good, bad))
        if good is None:
            return self._with_later_fix(self._back_from(line, bad), line, bad)
        is_older = line.index(good) > line.index(bad)
        if is_older and self.sampler.kinds([good]) != ["good"]:
            blame = self._blame(bad)
            if found := blame.on_own_day(bad) or blame.on_own_day(good):
                return found
        return self._between(line, good, bad)

    def _between(self, line: list[Point], good: Point, bad: Point) -> Finding:
        self.sampler.require(good, "good")
        newer, older = sorted([line.index(good), line.index(bad)])
        pair = narrow(line[newer : older + 1], self.sampler)
        return self._blame(bad).of_pair(self.package, pair, is_fix=line[newer] == good)

    def _back_from(self, line: list[Point], bad: Point) -> Finding:
        """Search with no good end. If no release passes today, one may have on its own day."""
        older, blame = line[line.index(bad) :], self._blame(bad)
        if place := look_back(older, self.sampler, is_thorough=False):
            return self._between(line, older[place], bad)
        if found := blame.on_own_day(bad):
            return found
        if place := look_back(older, self.sampler):
            return self._between(line, older[place], bad)
        for point in _a_few(older) if self._day_of(bad) else ():
            if found := blame.on_own_day(point):
                return found
        newest = line[self._newest(line)]
        if self.sampler.kinds([newest]) != ["good"]:
            return self._nothing_passes(bad)
        if self.sampler.example(bad).lacks_api:
            command = self._command(newest, bad)
            return Finding(
                Exit.DISAGREES,
                f"{bad.label} only lacks something that the script uses, as do those before it.",
                advice=[f"To find the release that added it: {command}"],
                traceback=self.sampler.example(bad).traceback,
            )
        return self._between(line, newest, bad)

    def _past_failure(self, line: list[Point], bad: Point, good: Point, is_named: bool) -> Finding:
        """Find the fix for a recent failure, unless it only works around what else has changed."""
        self.sampler.seek_failure_of(bad)
        blame, day = self._blame(bad), self._day_of(bad)
        if not is_named:
            found = blame.on_own_day(bad) or (day and blame.on_own_day(bad, day - _A_YEAR))
            if found and found.culprits and found.culprits[0].name != self.package:
                return self._with_later_fix(found, line, bad)
        return self._between(line, good, bad)

    def _with_later_fix(self, finding: Finding, line: list[Point], bad: Point) -> Finding:
        if finding.is_fix or not (finding.culprits or finding.ranges):
            return finding
        if self.sampler.kinds([newest := line[self._newest(line)]]) != ["good"]:
            return finding
        notes = [*finding.notes, f"It is good again with {newest.label}."]
        advice = [*finding.advice, f"To find the fix: {self._command(newest, bad)}"]
        return replace(finding, notes=notes, advice=advice)

    def _is_fine(self, newest: Point, good: Point | None) -> bool:
        """Whether the newest release is no bad end, so that a failure must be looked for."""
        if newest == good or good or not self.sampler.trusts_one_pass:
            return newest == good
        (run,) = self.sampler.run([newest])
        return not (run.unexpected or run.trouble)

    def _others(self, line: list[Point], good: Point | None, bad: Point) -> list[Point]:
        """A few points, of which one is likely to be good."""
        older = [good] if good else _a_few(line[line.index(bad) :])
        return [*older, *self._blame(bad).controls.own_day(good or bad, self._day_of(good or bad))]

    def _blame(self, bad: Point) -> Blame:
        def snapshot_of(version: str) -> Table:
            return self._point(self._release(version)).snapshot

        return Blame(self, bad, self._day_of, Subject(self.package, snapshot_of))

    def _day_of(self, point: Point) -> datetime | None:
        return self._release(str(point.id)).day

    def _line(self) -> tuple[list[Point], Point | None, Point | None]:
        """The releases, newest first, and the two ends among them."""
        every = self.prober.catalogue.of(self.package)
        if not every:
            raise SamerunError(f"No index has {self.package}.", missing_release_advice(every))
        good = self._release(self.good_version) if self.good_version else None
        bad = self._release(self.bad_version) if self.bad_version else None
        if good and good is bad:
            raise SamerunError(f"--good and --bad are both {good.version}.", "Name two releases.")
        final = [release for release in every if not release.version.is_prerelease]
        wants_early = not final or any(end and end.version.is_prerelease for end in (good, bad))
        line = [*map(self._point, every if wants_early else final)]
        return line, self._point(good) if good else None, self._point(bad) if bad else None

    def _release(self, given: str) -> Release:
        """The release with this version, or the newest on this date."""
        every = self.prober.catalogue.of(self.package)
        try:
            if re.match(r"\d{4}-\d\d-\d\d", given) and (day := day_in(given)):
                final = (release for release in every if not release.version.is_prerelease)
                return next(release for release in final if release.day and release.day <= day)
            wanted = Version(given)
            return next(release for release in every if release.version == wanted)
        except (InvalidVersion, StopIteration):
            problem = f"{self.package} has no release {given}."
            advice = f"{missing_release_advice(every)} Write a date like 2026-06-01."
            raise SamerunError(problem, advice) from None

    def _point(self, release: Release) -> Point:
        snapshot: Table = {"pypi": f"{self.package}=={release.version}"}
        # As for any dependency: where there are wheels and none fits, a build would seldom work.
        snapshot |= {} if release.has_wheels else {"sdist": True}
        label = f"{self.package} {release.version}"
        return Point(label, snapshot | self.settings, id=str(release.version))

    def _newest(self, line: list[Point], good: Point | None = None) -> int:
        """The place of the newest release that can be installed."""
        troubles = []
        for place, point in enumerate(line):
            if not self.sampler.judged or self.sampler.judged.keys() <= set(line[:place]):
                self.look_for_a_hang(point, partial(self._others, line, good, point))
            if (run := self.sampler.run([point])[0]).is_installed:
                return place
            self.sampler.kinds([point])
            # The very same words for each release point to the script's own requirements.
            if not run.needs_other_python:
                troubles.append(run.trouble)
            if troubles.count(run.trouble) == _SAME_TROUBLES:
                break
        raise NotAsNamed(line[0], BAD, self.sampler.runs[line[0]][0])

    def _nothing_fails(self, line: list[Point]) -> Finding:
        """The finding if the first of the `line` passes, and no recent one shows a bug."""
        newest, runs = line[0], self.sampler.runs
        self.sampler.require(newest, "good")
        tried = [point for point in line[1:] if point in runs]
        outputs, notes = {run.output for run in runs[newest]}, []
        for point in tried if len(outputs) == 1 else ():
            run = runs[point][0]
            if not (run.unexpected or run.trouble) and run.output not in outputs:
                notes.append(f"It prints something else with {point.label}. Try --by output.")
                break
        return Finding(
            Exit.DISAGREES,
            f"The check passes with {newest.label}, and none of the {len(tried)} before it shows "
            "a bug.",
            notes=notes,
            advice=[f"{MUST_FAIL} If an earlier release fails, give --bad."],
            traceback=runs[newest][0].output,
        )

    def _nothing_passes(self, bad: Point) -> Finding:
        run = self.sampler.example(bad)
        advice = (
            "The cause may be in the script itself. If you know a release that works, give --good."
        )
        if run.first_failure and lacks_something(run.first_failure.line):
            advice = NEEDS_MORE
        elif len(run.unexpected) > 1:
            advice = "One of these tests may always fail. Name only the one that you are after."
        tried = sum(bool(point.id) for point in self.sampler.runs)
        return Finding(
            Exit.DISAGREES,
            f"None of the {tried} releases that were tried is good, nor are older packages or "
            f"Pythons. With {bad.label} {self.sampler.describe(bad).rstrip('.')}.",
            advice=[advice],
            traceback=run.traceback,
        )

    def _command(self, good: Point, bad: Point) -> str:
        extras = self.script.extras_of(self.package)
        package = f"{self.package}[{','.join(extras)}]" if extras else self.package
        ends = ["--good", str(good.id), "--bad", str(bad.id)]
        return self.script.command("--package", package, *ends, *self.question.options)


def _a_few(older: Sequence[Point]) -> list[Point]:
    """Some of the points after the first, in growing steps, as far as the oldest."""
    places = dict.fromkeys(min(place, len(older) - 1) for place in _A_FEW_BACK)
    return [older[place] for place in places if place]
