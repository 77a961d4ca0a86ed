"""What a script's search varies: a package's releases, a repository's commits, or all packages."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from pydantic import TypeAdapter, ValidationError

from samerun.bisect.commits import CommitSearch, Repository
from samerun.bisect.dependencies import RequirementSearch
from samerun.bisect.good_ends import day_in
from samerun.bisect.probes import Point, Prober
from samerun.bisect.question import Question
from samerun.bisect.releases import ReleaseSearch
from samerun.bisect.requirement_files import read_requirements
from samerun.bisect.script import Script, ScriptOptions
from samerun.bisect.search import Search
from samerun.core.plan.requirements import without_bounds
from samerun.core.plan.values import Subfolder
from samerun.errors import SamerunError
from samerun.project.derived_plans import Table
from samerun.release.secrets import refuse_git_login
from samerun.sources.git import clone
from samerun.store.progress import Progress

_SEE = "`samerun bisect --help` has examples."


@dataclass(frozen=True)
class Scope:
    """The options that say what is searched, and from where to where."""

    package: str | None
    git: str | None
    good: str | None
    bad: str | None
    exclude: Sequence[str]
    project: str | None

    @property
    def name(self) -> str | None:
        """The package's normalised name."""
        return canonicalize_name(Requirement(self.package).name) if self.package else None

    def check_for_a_project(self, needs: ScriptOptions, question: Question) -> None:
        is_given = self.package or self.git or self.bad or self.exclude or self.project
        if is_given or needs != ScriptOptions() or question.by != "failure":
            raise SamerunError("Those options need a script to run.", _SEE)
        if not self.good:
            raise SamerunError("bisect needs a script, or in a project --good.", _SEE)

    def check_for_a_script(self, needs: ScriptOptions, cell: str | None) -> None:
        if cell:
            raise SamerunError(
                "--check and --snapshot are for a project, and take no script.", _SEE
            )
        if (self.exclude or self.project) and not self.git:
            raise SamerunError("--exclude and --project are about commits, and need --git.", _SEE)
        if self.git and not self.good:
            raise SamerunError("--git needs --good: a commit at which the script passes.", _SEE)
        if not (self.package or self.git):
            self._check_for_all_packages(needs)
        refuse_git_login(self.git or "", "--git")
        self._subfolder()
        try:
            has_bounds = self.package and Requirement(self.package).specifier
        except InvalidRequirement:
            raise SamerunError(f"{self.package!r} is not the name of a package.", _SEE) from None
        if has_bounds:
            raise SamerunError(
                "--package takes no version.", "Name the ends with --good and --bad."
            )

    def with_own_files(self, needs: ScriptOptions) -> ScriptOptions:
        """`needs`, with a file that `--bad` names as the script's requirements."""
        if self.package or self.git or not self.bad:
            return needs
        return replace(needs, requirement_files=[*needs.requirement_files, self.bad])

    def snapshot_keys(self) -> Table:
        keys = {"exclude": list(self.exclude), "project": self._subfolder()}
        return {key: value for key, value in keys.items() if value}

    def _check_for_all_packages(self, needs: ScriptOptions) -> None:
        if not self.good:
            raise SamerunError(
                "A script needs --package NAME, --git URL, or --good to search all its packages.",
                "Give --good a date on which it passed, or a `pip freeze` from then.",
            )
        if not (day_in(self.good) or Path(self.good).exists()):
            raise SamerunError(
                f"--good {self.good} is neither a date like 2026-06-01 nor a file.",
                "For a version, add --package NAME. For a commit, add --git URL.",
            )
        if self.bad and not Path(self.bad).exists():
            raise SamerunError(
                f"--bad {self.bad} is not a file.",
                "Name the requirements with which it fails. For a version, add --package NAME.",
            )
        if needs.build_programs:
            raise SamerunError("--build-program needs --package or --git.", _SEE)

    def _subfolder(self) -> str | None:
        try:
            return TypeAdapter[str | None](Subfolder | None).validate_python(self.project)
        except ValidationError:
            raise SamerunError(
                f"--project {self.project} is not a folder inside the repository.",
                "Give its path from the repository's top, such as packages/api.",
            ) from None


def script_search(
    prober: Prober,
    progress: Progress,
    question: Question,
    scope: Scope,
    script: Script,
    requirements: list[str],
) -> Search:
    """The search that `scope` asks for. `requirements` are those beside the package under test."""
    shared = prober, progress, question
    settings = script.snapshot_keys(scope.name) | scope.snapshot_keys()
    settings["requirements"] = requirements
    if scope.git:
        repository = Repository(
            clone(scope.git, Path.cwd(), prober.files.scratch), scope.git, settings
        )
        return CommitSearch(*shared, repository, str(scope.good), scope.bad or "HEAD")
    if scope.name:
        return ReleaseSearch(*shared, scope.name, script, settings, scope.good, scope.bad)
    since = str(scope.good)
    if not (script.requirements or day_in(since)):  # then the newest of the same packages
        old = read_requirements(Path(since))
        requirements = [*requirements, *(without_bounds(str(line)) for line in old)]
    now = Point("the present requirements", {"requirements": requirements})
    return RequirementSearch(*shared, now, since)
