"""Word the commands that take a script's search further."""

from samerun.advice.repositories import repository_in
from samerun.bisect.finding import BAD, Finding
from samerun.bisect.probes import Point, Prober
from samerun.bisect.question import Question
from samerun.bisect.script import Script
from samerun.image.wheels import wheel_metadata


def commit_search(
    finding: Finding, script: Script, question: Question, prober: Prober
) -> str | None:
    """The command that narrows a release to a commit, if the release names its repository."""
    if not (finding.proof and len(finding.culprits) == 1):
        return None
    (culprit,), bad = finding.culprits, finding.proof.points[BAD]
    url = _repository(prober, bad, culprit.name)
    if not (url and culprit.good and culprit.bad):
        return None
    words = ["--git", url, "--good", culprit.good, "--bad", culprit.bad]
    extras = script.extras_of(culprit.name)
    words += ["--package", f"{culprit.name}[{','.join(extras)}]" if extras else culprit.name]
    if prober.project_name(bad) != culprit.name and "pypi" in bad.snapshot:
        words += ["--with", bad.snapshot["pypi"]]
    return script.command(*words, *question.options, python=bad.python)


def _repository(prober: Prober, point: Point, name: str) -> str | None:
    """The address of the source, as a wheel's metadata gives it. It is never contacted."""
    source, image = prober.source(point), prober.image(point)
    files = [*([source.archive] if source else ()), *(image.wheels if image else ())]
    wheel = next((file for file in files if file and file.name == name and file.is_wheel), None)
    if not wheel:
        return None
    return repository_in(wheel_metadata(wheel.file, prober.archives.tree(wheel)))
