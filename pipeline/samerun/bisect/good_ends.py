"""Work out the packages and the Python that were good: by a date, a file, or a project's commit."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from tempfile import mkdtemp

from packaging.requirements import Requirement

from samerun.bisect.catalogue import PYTHON
from samerun.bisect.culprits import Versions
from samerun.bisect.packages import PackageSets
from samerun.bisect.probes import Point, versions_in
from samerun.core.formats import bundle_paths
from samerun.core.formats.cells import Cell, PythonName
from samerun.core.formats.document import Malformed, parse
from samerun.core.formats.locks import ImageLock, LockedImage
from samerun.core.plan.requirements import without_bounds
from samerun.core.plan.values import moment
from samerun.errors import SamerunError
from samerun.project.derived_plans import Table
from samerun.project.pins import LOCK_FILES
from samerun.project.plan import LOCK_HOMES, Project
from samerun.sources.git import GitFailed, git, is_shallow


@dataclass(frozen=True)
class GoodEnd:
    """The versions that were good, and the words for where they come from, such as "of HEAD".

    `pythons` are further releases of Python that it may have had. `failed` is a point that was
    to give the versions, and cannot be installed.
    """

    words: str
    versions: Versions
    pythons: Sequence[str] = ()
    failed: Point | None = None


def day_in(text: str) -> datetime | None:
    """The end of the day that `text` names, or None if it is no date."""
    with suppress(ValueError):
        return datetime.fromisoformat(str(moment(text)))
    return None


def commit_and_day(since: str, folder: Path) -> tuple[str | None, datetime]:
    """The commit that `since` names, with its date, or else only the date that it is."""
    if day := day_in(since):
        return None, day
    if not re.match(r"\d{4}-\d\d-\d\d", since):
        with suppress(GitFailed, ValueError):
            asked = ("log", "-1", "--no-show-signature", "--format=%H %cI", "--end-of-options")
            commit, date = git(folder, *asked, f"{since}^{{commit}}", "--").decode().split()
            return commit, datetime.fromisoformat(date)
        with suppress(GitFailed):
            if is_shallow(folder):
                raise SamerunError(
                    f"--good {since} is no commit of {folder.resolve()}, which is a shallow clone.",
                    "Run `git fetch --unshallow --tags` there, or give a date like 2026-06-01.",
                )
    raise SamerunError(
        f"--good {since} is neither a commit of {folder.resolve()} nor a date.",
        "Give a commit, tag or branch, or a date like 2026-06-01.",
    )


def on_day(sets: PackageSets, day: datetime, why: str = "") -> GoodEnd:
    """The bad end of `sets`, as it was on `day`."""
    catalogue = sets.prober.catalogue
    packages = sets.packages(sets.bad)
    if packages and not any(catalogue.day_of(*package) for package in packages.items()):
        raise SamerunError(
            f"The index does not say when {min(packages)} and the other packages were uploaded.",
            "Use an index that gives upload times (PEP 700), or give --good a file or a commit "
            "that lists the good versions.",
        )
    versions = sets.moved_back(lambda name, version: catalogue.as_of(name, version, day))
    return GoodEnd(f"of {day:%Y-%m-%d}{why}", versions, [sets.bad[PYTHON]])


def in_requirements(sets: PackageSets, name: str, listed: Sequence[Requirement]) -> GoodEnd:
    """What the requirements of the file `name` give. Other packages stay as in the bad end."""
    lines = [*sets.requirements, *map(str, listed)]
    return _resolved(sets, f"of {name}", {"requirements": lines}, None)


def at_commit(
    sets: PackageSets, lines: Sequence[str], project: Project, cell: Cell, since: str
) -> GoodEnd:
    """What the cell had at a commit or on a date. `lines` are its requirements, with bounds."""
    folder, plan = project.folder, project.plan
    commit, day = commit_and_day(since, folder)
    if not commit:
        return on_day(sets, day)

    def read(path: str) -> bytes | None:
        try:
            is_there = git(folder, "ls-tree", commit, "--", path, offline=True)
            name = f"{commit}:./{path}"
            return git(folder, "cat-file", "blob", name, offline=True) if is_there else None
        except GitFailed:
            if Path(path).is_absolute() or path.startswith(".."):
                return None  # it may lie outside the repository
            raise SamerunError(
                f"{folder.resolve()} is a partial clone, which lacks {path} as it was at {since}.",
                f"Have Git fetch it, as with `git show {since}:./{path}`.",
            ) from None

    for home in LOCK_HOMES:  # the locks may have been moved since
        path = Path(home, bundle_paths.image_lock(plan.name)).as_posix()
        if (data := read(path)) and (found := _locked(f"{path} at {since}", data, cell)):
            return GoodEnd(f"of {path} at {since}", found)
    for path in filter(None, [plan.resolving(cell.snapshot).pins, *LOCK_FILES]):
        if data := read(path):
            copy = Path(mkdtemp(dir=sets.prober.files.scratch), Path(path).name)
            copy.write_bytes(data)
            bounded = [without_bounds(line, keep_upper=True) for line in lines]
            settings = {"requirements": bounded, "pins": str(copy)}
            return _resolved(sets, f"of {path} at {since}", settings, day)
    return on_day(sets, day, f", since {since} has no lock")


def _locked(name: str, data: bytes, cell: Cell) -> Versions | None:
    """The versions in the cell's image in an earlier lock, which may have had another Python."""
    try:
        lock = parse(ImageLock, data)
    except Malformed as error:
        raise SamerunError(f"{name} cannot be read: {error}.", "Name another --good.") from None
    own = PythonName.of(cell.python)

    def nearness(image: LockedImage) -> tuple[bool, int, bool, bool]:
        distance = abs(PythonName.of(image.spec.python).minor - own.minor)
        is_native = image.spec.platform == cell.platform  # the plan may have gained it since
        return image.spec.python == cell.python, -distance, is_native, bool(image.checks)

    fitting = []
    for image in lock.images:
        spec, checks = image.spec, image.checks or [cell.check]
        is_alike = PythonName.of(spec.python).suffix == own.suffix
        is_for_cell = cell.check in checks and cell.snapshot in image.snapshots
        if image.purpose == "run" and is_alike and is_for_cell:
            fitting.append(image)
    return versions_in(max(fitting, key=nearness).spec) if fitting else None


def _resolved(sets: PackageSets, words: str, settings: Table, day: datetime | None) -> GoodEnd:
    """What the snapshot gets with these settings, on today's Python, or else on an older one."""
    prober, python = sets.prober, sets.bad[PYTHON]
    catalogue = prober.catalogue
    older = catalogue.as_of(PYTHON, python, day) if day else None
    pythons = [python, older or catalogue.stepped_back(PYTHON, python, 1)]
    if not older:
        pythons.append(catalogue.stepped_back(PYTHON, python, 99))
    preferred = {} if day else sets.packages(sets.bad)
    points = []
    for version in pythons:
        name, snapshot = prober.python_name(version), sets.snapshot | settings
        points.append(Point(f"the packages {words}", snapshot, preferred, python=name))
        if versions := prober.versions(points[-1]):
            return GoodEnd(words, versions, pythons)
    return GoodEnd(words, {}, failed=points[0])
