"""What all searches share: their runs, their time limit, and how they end without a culprit."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from samerun.advice.modules import lacks_module
from samerun.advice.programs import absent_programs, packages_of
from samerun.bisect.failure_signature import Kind, Observation
from samerun.bisect.finding import GOOD, Finding, Proof
from samerun.bisect.probes import Point, Prober
from samerun.bisect.question import Question
from samerun.bisect.sampler import Flaky, Inconclusive, Misjudged, NotAsNamed
from samerun.bisect.time_limit import LEAST_FOR_A_HANG
from samerun.errors import Exit, SamerunError
from samerun.store.progress import Progress

_MOST_RESTARTS = 40
_TIMES_THE_LIMIT, _LEAST_SECONDS = 4, 20  # for the one long run that confirms a hang
MUST_FAIL = (
    "The script must fail when the bug shows, as with `assert`, or `set -e` in a shell. For a "
    'warning, call warnings.simplefilter("error") first. If its output changes, or it takes '
    "longer or fails only sometimes, add --by output, --by time or --flaky."
)
NEEDS_MORE = "Name a package that the script needs with --with, and a file with --input."


@dataclass
class Search(ABC):
    """A search among points that `prober` runs. It tells `progress` of each that it has judged.

    With `may_hang`, the bad end first runs under a short limit.
    """

    prober: Prober
    progress: Progress
    question: Question
    may_hang: bool = field(default=True, kw_only=True)
    unresolved: dict[str, str] = field(default_factory=dict, kw_only=True)  # as `skipped` gives

    def __post_init__(self) -> None:
        self.sampler = self.question.sampler(self.prober, self._tell)
        self._confirmed: set[tuple[Point, Point]] = set()
        self._end: Point | None = None  # the bad one
        self._waited = 0  # the seconds after which a hang had still not ended
        self._told: dict[Kind, str] = {"good": Observation().describe()}  # last, for each kind

    @abstractmethod
    def run(self) -> Finding:
        """Search to the end. Raises one of the sampler's exceptions if that cannot be reached."""

    def conclude(self) -> Finding:
        """Run the search. What it kept for going on after Ctrl-C stays only with a culprit."""
        finding = self._run_until_settled()
        dropped = list(self.sampler.runs)
        if finding.exit_status == Exit.OK:
            dropped = [point for point in dropped if self.sampler.judged.get(point) == "skip"]
        self.prober.forget(dropped)
        if finding.proof and not self.sampler.has_one_good_side:
            finding = _with_one_good_point(finding, finding.proof)
        if finding.proof and any(
            self.sampler.example(point).is_hang for point in self._judged("bad")
        ):
            return self._about_a_hang(finding, finding.proof)
        is_reworded = any(self.sampler.example(point).unexpected for point in self._judged("skip"))
        if finding.ranges and is_reworded and self.question.is_plain:
            advice = "If a skipped failure is the same bug, give --match with words that both have."
            return replace(finding, advice=[*finding.advice, advice])
        return finding

    def skipped(self) -> dict[str, str]:
        """Why each release or commit was skipped."""
        found = {p.id: self.sampler.describe(p) for p in self._judged("skip") if p.id}
        return found | self.unresolved

    def seek(self, bad: Point, others: Callable[[], Sequence[Point]]) -> None:
        """Learn what "bad" means from the bad end. `others` gives a few points that may be good."""
        others, self._end = cache(others), bad
        self.look_for_a_hang(bad, others)
        self.sampler.seek_failure_of(bad, others)

    def look_for_a_hang(self, point: Point, others: Callable[[], Sequence[Point]]) -> None:
        """Lower the time limit if the point still runs long after one of the others has passed."""
        limit = self.prober.limit
        if not self.may_hang or point in self.sampler.runs:
            return
        try:
            for seconds in limit.trials():
                limit.trial = seconds
                if not self.prober.observe([(point, 0)])[0].is_hang:
                    return
                self.progress.step(
                    f"{point.label} still runs after {limit.trial} s. Trying others."
                )
                runs = self.prober.observe([(other, 0) for other in others()])
                if any(not (run.unexpected or run.trouble) for run in runs):
                    limit.least = LEAST_FOR_A_HANG
                    return
        finally:
            limit.trial = None

    def confirm(self, good: Point, bad: Point) -> None:
        """Repeat the runs of a pair, to rule out chance, and that a hang is only a slow run."""
        if (good, bad) in self._confirmed:
            return
        self.progress.step("Repeating the two neighbours, to rule out chance.")
        self.sampler.confirm(good, bad)
        limit = self.prober.limit
        if self.sampler.example(bad).is_hang and limit.seconds < limit.full:
            self._wait_longer([*dict.fromkeys([bad, self._end or bad])])
        self._confirmed.add((good, bad))

    def _wait_longer(self, points: list[Point]) -> None:
        """Start the search again with the full limit, if one of these hangs is only a slow run."""
        limit, sampler = self.prober.limit, self.sampler
        hanging = [p for p in points if p in sampler.runs and sampler.example(p).is_hang]
        limit.trial = max(_TIMES_THE_LIMIT * limit.seconds, _LEAST_SECONDS)
        self._waited = limit.seconds
        self.progress.step(f"Waiting up to {self._waited} s, to see whether it is only slow.")
        runs = self.prober.observe(
            [(p, sampler.runs[p].index(sampler.example(p))) for p in hanging]
        )
        limit.trial = None
        for point, run in zip(hanging, runs, strict=True):
            if not run.is_hang and sampler.trusts_one_pass:
                self.progress.step(f"{point.label} ends after {run.seconds:.0f} s. Starting again.")
                limit.least, self.may_hang = limit.full, False
                self._forget_judgements()
                raise Misjudged

    def note_unresolved(self, name: str, version: str) -> None:
        if version and f"{name}=={version}" not in self.unresolved:
            self.unresolved[f"{name}=={version}"] = why = "it cannot be installed with the others"
            self.progress.step(f"skip  {name} {version}: {why}")

    def advice_for(self, wrong: NotAsNamed) -> str:
        """What to try if an end runs, but not as named."""
        failure = wrong.run.first_failure
        if failure and lacks_something(failure.line):
            return NEEDS_MORE
        if wrong.wanted == "good":
            return "Name an earlier --good, or check that the script fails only for this bug."
        if failure and self.question.by != "failure":
            return "With --by, the script must not fail. Leave that out to search for the failure."
        if failure:
            return (
                "--match must fit the message or the traceback above, apart from its lines of "
                "source. It is a regular expression, so put a backslash before ( ) [ ] * + ?."
            )
        if wrong.run.trouble:
            return "Check the script's name and its limits."
        if self.question.flaky:
            return "If an earlier version has the bug, name it with --bad."
        return f"{MUST_FAIL} If you named both ends, check that they are not swapped."

    def _run_until_settled(self) -> Finding:
        for _ in range(_MOST_RESTARTS):
            try:
                return self.run()
            except Misjudged:
                continue
            except Flaky as flaky:
                # On a busy machine, a short limit may cut off a run that would pass.
                if not (any(run.is_hang for run in flaky.runs) and self.prober.limit.relax()):
                    return self._flaky_finding(flaky)
                self.may_hang = False
                self._forget_judgements()
            except NotAsNamed as wrong:
                return self._wrong_end_finding(wrong)
            except Inconclusive as doubt:
                return Finding(Exit.UNKNOWN, doubt.sentence, advice=[doubt.advice])
        sentence = "More runs keep changing the result, so nothing is blamed."
        return Finding(Exit.UNKNOWN, sentence, advice=["Make the check steadier."])

    def _forget_judgements(self) -> None:
        self.sampler.runs.clear()
        self.sampler.judged.clear()
        self._confirmed.clear()

    def _judged(self, kind: Kind) -> list[Point]:
        return [point for point, found in self.sampler.judged.items() if found == kind]

    def _about_a_hang(self, finding: Finding, proof: Proof) -> Finding:
        """Say how long was waited, and give the proof a limit with room for a slower machine."""
        limit, shown = self.prober.limit, proof.demonstration
        check = shown.check | {"timeout": min(2 * limit.seconds, limit.full)}
        finding = replace(finding, proof=replace(proof, demonstration=replace(shown, check=check)))
        if not 0 < self._waited < limit.full:
            return finding
        caveat = f"A hang here is a run that had not ended after {self._waited} s."
        advice = "If it would end later, and the bug shows only then, give a longer --timeout."
        return replace(
            finding, caveats=[*finding.caveats, caveat], advice=[*finding.advice, advice]
        )

    def _tell(self, point: Point) -> None:
        kind, how = self.sampler.judged[point], self.sampler.describe(point)
        is_news = self._told.get(kind) != how or kind == "skip"
        self._told[kind] = how
        self.progress.step(f"{kind:4}  {point.label}" + (f": {how}" if is_news else ""))

    def _wrong_end_finding(self, wrong: NotAsNamed) -> Finding:
        assert isinstance(wrong.point, Point)
        end, run = f"The {wrong.wanted} end, {wrong.point.label},", wrong.run
        if not run.is_installed:
            self.prober.forget([wrong.point])
            raise SamerunError(
                f"{end} cannot be installed. {run.traceback}",
                (self.prober.earlier and self.prober.advice.get(wrong.point))
                or _for_a_build(run.traceback)
                or "Choose another end or another --python, or correct the requirements. Take out "
                "any that are only for Windows or macOS.",
            ) from None
        return Finding(
            Exit.DISAGREES,
            f"{end} is not {wrong.wanted}: {self.sampler.describe(wrong.point).rstrip('.')}.",
            advice=[self.advice_for(wrong)],
            traceback=run.traceback or run.output,
        )

    def _flaky_finding(self, flaky: Flaky) -> Finding:
        assert isinstance(flaky.point, Point)
        ways = Counter(run.describe() for run in flaky.runs).most_common()
        counts = "; ".join(f"in {count}, {way}" for way, count in ways)
        advice = "Make the script end in one way, for example by repeating the step in a loop."
        if self.question.by == "failure" and not self.question.flaky:
            advice = "If the bug shows only sometimes, add --flaky. Each run has another hash seed."
        return Finding(
            Exit.UNKNOWN,
            f"The check is flaky, so nothing is blamed. Of {len(flaky.runs)} runs with "
            f"{flaky.point.label}: {counts}.",
            advice=[advice],
            traceback=next((run.traceback for run in flaky.runs if run.unexpected), ""),
        )


def lacks_something(line: str) -> bool:
    """Whether this line of a failure says that a module or a file is missing."""
    return lacks_module(line) or "No such file or directory" in line


def _with_one_good_point(finding: Finding, proof: Proof) -> Finding:
    """Without the earlier changes, each of which gives yet another output."""
    kept = GOOD if GOOD in proof.points else f"{GOOD}-{finding.culprits[0].name}"
    points = {}
    for name, point in proof.points.items():
        if name == kept or not name.startswith(GOOD):
            points[name] = point
    return replace(finding, also_needed=[], proof=replace(proof, points=points))


def _for_a_build(log: str) -> str | None:
    """The advice for a build that lacks a program."""
    if not (absent := absent_programs(log)):
        return None
    packages = dict.fromkeys(name for program in absent for name in packages_of(program))
    options = " ".join(f"--build-program {name}" for name in packages or ["CONDA_PACKAGE"])
    return f"Its build needs {absent[0]}, so add {options}. A build has no network."
