"""Search a package's releases for the one that broke or fixed a script."""

import re
from dataclasses import dataclass, replace

from packaging.version import InvalidVersion, Version

from samerun.advice.modules import lacks_module
from samerun.bisect.blame import blame
from samerun.bisect.finding import BAD, Finding, Search
from samerun.bisect.narrowing import look_back, narrow, recent_failure
from samerun.bisect.probes import Point
from samerun.bisect.sampler import NotAsNamed
from samerun.bisect.script import Script
from samerun.errors import Exit, SamerunError
from samerun.image.wheels import wheel_metadata
from samerun.lock.existing import ExistingLocks
from samerun.lock.releases import IndexRelease, Releases
from samerun.lock.resolver import missing_release_advice
from samerun.project.derived_plans import Table

_FORGE = re.compile(
    r"https://(?:www\.)?(?:github\.com|gitlab\.com|codeberg\.org|bitbucket\.org)"
    r"/(?!sponsors/)[\w.-]+/[\w.-]+",
    re.ASCII,
)
_SAME_TROUBLES = 3
_SOURCE_LABEL = re.compile(r"source|repo|code", re.IGNORECASE)
_PLAIN_URL = re.compile(r"https://[\w.:/~-]+", re.ASCII)


@dataclass
class ReleaseSearch(Search):
    """A search among the releases of `package`, by its normalised name."""

    package: str
    script: Script
    good_version: str | None
    bad_version: str | None

    def run(self) -> Finding:
        line, good, bad = self._line()
        sampler = self.sampler
        if bad is None:
            newest = self._newest(line)
            run = sampler.runs[line[newest]][0]
            if line[newest] != good and (good or run.unexpected or run.trouble):
                bad = line[newest]
            elif place := recent_failure(line[newest:], sampler):
                good, bad = line[newest], line[newest + place]
            else:
                return self._nothing_fails(line[newest])
        sampler.seek_failure_of(bad)
        is_open = good is None
        if good is None:
            older = line[line.index(bad) :]
            place = look_back(older, sampler)
            good = older[place] if place else line[self._newest(line)]
            if sampler.kinds([good]) != ["good"]:
                return self._nothing_passes(bad)
        sampler.require(good, "good")
        start, end = line.index(bad), line.index(good)
        pair = narrow(line[start : end + 1] or line[end : start + 1][::-1], sampler)
        finding = blame(self, self.package, pair, is_fix=end < start)
        last = line[self._newest(line)] if is_open and end > start else None
        if last and sampler.kinds([last]) == ["good"]:
            command = self._command("--package", self.package, "--good", last, "--bad", bad)
            notes = [*finding.notes, f"It passes again with {last.label}."]
            finding = replace(finding, notes=notes, advice=[f"To find the fix: {command}"])
        if url := self._repository(pair.bad):
            command = self._command("--git", url, "--good", pair.good, "--bad", pair.bad)
            finding = replace(finding, next_command=command)
        return finding

    def _line(self) -> tuple[list[Point], Point | None, Point | None]:
        """The releases, newest first, and the two ends among them."""
        every = Releases(self.prober.archives, ExistingLocks(None)).of(self.package)
        if not every:
            raise SamerunError(f"No index has {self.package}.", missing_release_advice(every))
        good = self._release(self.good_version, every) if self.good_version else None
        bad = self._release(self.bad_version, every) if self.bad_version else None
        if good and good is bad:
            problem = f"--good and --bad are both {self.good_version}."
            raise SamerunError(problem, "Name two releases.")
        final = [release for release in every if not release.version.is_prerelease]
        wants_early = not final or any(end and end.version.is_prerelease for end in (good, bad))
        line = [*map(self._point, every if wants_early else final)]
        return line, self._point(good) if good else None, self._point(bad) if bad else None

    def _release(self, given: str, every: list[IndexRelease]) -> IndexRelease:
        try:
            return next(each for each in every if each.version == Version(given))
        except (InvalidVersion, StopIteration):
            problem = f"{self.package} has no release {given}."
            raise SamerunError(problem, missing_release_advice(every)) from None

    def _point(self, release: IndexRelease) -> Point:
        snapshot: Table = {"pypi": f"{self.package}=={release.version}"}
        # As for any dependency: where there are wheels and none fits, a build would seldom work.
        snapshot |= {} if release.wheels else {"sdist": True}
        snapshot |= {"extras": e} if (e := self.script.extras_of(self.package)) else {}
        return Point(f"{self.package} {release.version}", snapshot, id=str(release.version))

    def _newest(self, line: list[Point]) -> int:
        """The place of the newest release that can be installed."""
        troubles = []
        for place, point in enumerate(line):
            if (run := self.sampler.run([point])[0]).is_installed:
                return place
            self.sampler.kinds([point])
            # The very same words for each release point to the script's own requirements.
            if not run.needs_other_python:
                troubles.append(run.trouble)
            if troubles.count(run.trouble) == _SAME_TROUBLES:
                break
        raise NotAsNamed(line[0], BAD, self.sampler.runs[line[0]][0])

    def _nothing_fails(self, newest: Point) -> Finding:
        self.sampler.require(newest, "good")
        tried = len(self.sampler.runs) - 1
        return Finding(
            Exit.DISAGREES,
            f"The check passes with {newest.label}, and none of the {tried} before it shows a bug.",
            advice=["The script must fail, as with `assert`. If it does so earlier, give --bad."],
        )

    def _nothing_passes(self, bad: Point) -> Finding:
        run = self.sampler.runs[bad][0]
        advice = "The cause may be in the script, or in another package. If you know, give --good."
        if run.first_failure and lacks_module(run.first_failure.line):
            advice = "Name a package that the script needs with --with, and a file with --input."
        elif len(run.unexpected) > 1:
            advice = "One of these tests may always fail. Name only the one that you are after."
        return Finding(
            Exit.DISAGREES,
            f"The check passes with none of the {len(self.sampler.runs)} releases that were tried. "
            f"With {bad.label} {run.describe().rstrip('.')}.",
            advice=[advice],
            traceback=run.traceback,
        )

    def _command(self, *words: str | Point) -> str:
        given = [str(word.id) if isinstance(word, Point) else word for word in words]
        if extras := self.script.extras_of(self.package):
            given += ["--with", f"{self.package}[{','.join(extras)}]"]
        return self.script.command(*given)

    def _repository(self, point: Point) -> str | None:
        """The address of the source, as the release's metadata gives it. It is never contacted."""
        locks = self.prober.locks(point)
        archive = locks.source(self.prober.cell.variant).archive if locks else None
        if not (archive and archive.is_wheel):
            return None
        metadata = wheel_metadata(archive.file, self.prober.archives.tree(archive))
        links = [str(each).partition(",")[::2] for each in metadata.get_all("Project-URL", [])]
        links.sort(key=lambda link: not _SOURCE_LABEL.search(link[0]))
        for label, url in [*links, ("", str(metadata["Home-page"] or ""))]:
            if found := _FORGE.match(url.strip()):
                return found[0]
            if _SOURCE_LABEL.search(label) and _PLAIN_URL.fullmatch(url.strip()):
                return url.strip()
        return None
