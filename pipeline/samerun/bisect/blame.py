"""Word the result for a pair of releases or commits, after asking if a dependency is to blame."""

from dataclasses import replace

from samerun.bisect.culprits import CulpritSearch
from samerun.bisect.failure_signature import common_failures
from samerun.bisect.finding import BAD, Change, Finding, Search
from samerun.bisect.narrowing import Pair
from samerun.bisect.packages import PackageSets, changes_between
from samerun.bisect.probes import Point
from samerun.core.text import short_list
from samerun.errors import Exit

SHORT_ID = 12


def blame(search: Search, name: str, pair: Pair[Point], is_fix: bool) -> Finding:
    """Confirm the pair, and say what it shows. `is_fix` says that the good one is the newer."""
    good, bad = pair.good, pair.bad
    search.progress.step(f"Repeating {good.label} and {bad.label}, to rule out chance.")
    search.sampler.confirm(good, bad)
    change = Change(name, good.id, bad.id)
    traceback = search.sampler.runs[bad][0].traceback
    how = f"The check passes with {good.label}, and fails with {bad.label}."
    if pair.between:
        between = short_list(map(_short, pair.between))
        sentence = f"A range is left. {how} All between them had to be skipped: {between}."
        return Finding(Exit.UNKNOWN, sentence, ranges=[change], traceback=traceback)
    newer = good if is_fix else bad
    finding = Finding(
        Exit.OK,
        f"{newer.label} {'fixed' if is_fix else 'broke'} it. {how}",
        culprits=[change],
        traceback=traceback,
        is_fix=is_fix,
        name=f"bisect-{name}-{_short(newer)}",
        points={"good": good, BAD: bad},
        failures=common_failures(search.sampler.runs[bad]),
    )
    return _with_dependencies(search, finding, pair)


def _with_dependencies(search: Search, finding: Finding, pair: Pair[Point]) -> Finding:
    """If the two did not get the same packages, give one of them the other's, and see."""
    sampler = search.sampler
    good, bad = (search.prober.versions(end) or {} for end in (pair.good, pair.bad))
    if not (listed := short_list(map(str, changes_between(good, bad)), 8)):
        return finding
    search.progress.step(f"Other packages differ between the two: {listed}. Swapping them.")
    note = f"Other packages changed too, and may have a part in it: {listed}."
    for own in (pair.bad, pair.good):
        snapshot = own.snapshot | {"dependencies": False, "extras": []}
        sets = PackageSets(search.prober, snapshot, list(bad), good, bad, f"{own.label} with ")
        with_good, with_bad = sets.resolve([(good, good), (bad, bad)])
        if not (with_good and with_bad):
            continue
        kinds = sampler.kinds([with_good, with_bad])
        if kinds == ["good", "bad"]:
            steps = CulpritSearch(with_good, sets, sampler).find(with_bad)
            for step in steps:
                sampler.confirm(step.good, step.bad)
            through = [sets.change(step) for step in steps]
            cause = " together with ".join(map(str, through))
            sentence = f"{finding.sentence} A dependency made the difference: {cause}."
            notes = [
                f"For {step.name} that is a range. Skipped: {short_list(step.between) or 'none'}."
                for step in steps
                if not step.is_adjacent
            ]
            return replace(finding, sentence=sentence, through=through, notes=notes)
        if kinds == [sampler.judged[own]] * 2:
            note = f"Other packages changed too, but swapping them changes nothing: {listed}."
            break
    return replace(finding, notes=[*finding.notes, note])


def _short(point: Point) -> str:
    return (point.id or "")[: SHORT_ID if "git" in point.snapshot else None]
