"""Check that a release drops no file that Git ignores and that the back end would have packed.

Only the back end knows what it packs, and ignored files may be private. So it builds the project
with a placeholder at the path of each, and the placeholders are looked for in what it makes.
"""

import glob
import os
import posixpath
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path

from samerun.advice.programs import plan_line
from samerun.build.distributions import SDIST_FROM_GIT, Kind, SourceBuild
from samerun.core.formats.cells import Cell, by_age
from samerun.core.formats.digests import sha256_of
from samerun.core.plan.model import Snapshot
from samerun.errors import SamerunError
from samerun.project.files import ProjectFiles
from samerun.release.ignored_candidates import backend_of, ignored_candidates, is_extension, sample
from samerun.release.plan_lines import under_snapshot
from samerun.run.executor import CellExecutor
from samerun.sources.archives import unpack_archive
from samerun.sources.single_files import read_as_on_linux
from samerun.store.progress import Progress
from samerun.store.tree import File, Spool, Tree, files_of, folders_of

_MOST_PLACEHOLDERS = 2000
_MOST_LISTED = 10
_LIKE_C = (".c", ".cc", ".cpp", ".cxx", ".h", ".hpp", ".rs", ".js", ".css")


@dataclass(frozen=True)
class _Probe(SourceBuild):
    """A build of a tree that has placeholders, which Git does not track."""

    placeholders: Collection[str] = ()  # by path in the tree

    def _file_finder(self) -> Tree:
        tracked = {path: node for path, node in self.tree.items() if path not in self.placeholders}
        return super(_Probe, replace(self, tree=tracked))._file_finder()


def check_ignored_files(
    files: ProjectFiles, executor: CellExecutor, cells: Sequence[Cell], progress: Progress
) -> None:
    """Raise if the sdist or wheel of a published package lacks such files."""
    for name in executor.inputs.from_sdist:
        own_cells = [cell for cell in cells if cell.snapshot == name]
        cell = min(own_cells, key=lambda cell: by_age(cell.python))
        build = executor.snapshots.sdist_build(cell.variant)
        wheel = executor.snapshots.install(cell).wheel
        if build and wheel and (candidates := ignored_candidates(files, name, build)):
            snapshot = files.project.plan.snapshots[name]
            root = files.folder(snapshot.path or ".").root
            dropped, spared = _try_candidates(build, wheel, candidates, root, progress)
            if dropped:
                raise _refusal(name, snapshot, dropped, {*build.project_tree, *spared})


def _try_candidates(
    build: SourceBuild,
    wheel: tuple[str, File],
    candidates: list[str],
    root: Path,
    progress: Progress,
) -> tuple[set[str], set[str]]:
    """The candidates that the back end would pack, and those that it is known not to need."""
    is_compiled = not wheel[0].endswith("-any.whl")
    packed = {"wheel": _contents(build, "wheel", wheel)}
    starts = _source_roots(build.project_tree, packed["wheel"])
    made = {start + path for start in starts for path in packed["wheel"]}
    if is_compiled:  # those of an editable install
        made.update(filter(is_extension, candidates))
    packed["sdist"] = _contents(build, "sdist", build.build("sdist"))
    made.update(packed["sdist"])
    candidates, spared = [p for p in candidates if p not in made], made.intersection(candidates)
    tried = sample(candidates, _MOST_PLACEHOLDERS)
    kinds: list[Kind] = []
    if tried and backend_of(build) not in SDIST_FROM_GIT:  # a commit has no ignored file
        kinds.append("sdist")
    packages = tuple(f"{start}{top}/" for start in starts for top in folders_of(packed["wheel"]))
    if any(not is_compiled or path.startswith(packages) for path in tried):
        kinds.append("wheel")
    probe, paths = _with_placeholders(build, tried, root)
    dropped, failures = set(), []
    for kind in kinds:
        try:
            contents = _contents(probe, kind, probe.build(kind))
        except SamerunError as error:
            failures.append(f"its {kind} did not build with placeholders for them: {_cause(error)}")
            continue
        for path, file in contents.items():
            if file.sha256 in paths and path not in packed[kind]:
                dropped.add(paths[file.sha256])
    if len(tried) < len(candidates):
        failures.append(f"it tried only {len(tried):,} of those {len(candidates):,} files.")
    if failures and not dropped:
        progress.note(
            f"samerun could not tell whether {build.name} lacks files that Git ignores, because "
            f"{failures[0]} List those that the package needs in the snapshot's `artifacts`, and "
            "the others in its `exclude`."
        )
    return dropped, spared | (set(tried) - dropped)


def _cause(error: SamerunError) -> str:
    return f"{error.problem.splitlines()[-1].strip().rstrip('.')}."


def _contents(build: SourceBuild, kind: Kind, archive: tuple[str, File]) -> dict[str, File]:
    """The files of a wheel, or those of an sdist from its top folder."""
    files = files_of(unpack_archive(*archive, build.tools.cache.scratch))
    if kind == "wheel":
        return files
    return {path.partition("/")[2]: file for path, file in files.items()}


def _source_roots(sources: Tree, wheel: Collection[str]) -> set[str]:
    """The folders of the project, such as "" or "src/", from which the wheel's files may come."""
    roots = {"", "src/"}
    for path in sources:
        for end, letter in enumerate(path):
            if letter == "/" and "/" in path[end + 1 :] and path[end + 1 :] in wheel:
                roots.add(path[: end + 1])
    return roots


def _with_placeholders(
    build: SourceBuild, paths: Sequence[str], root: Path
) -> tuple[SourceBuild, dict[str, str]]:
    """The build with a placeholder at each of `paths`, and those paths by placeholder's hash."""
    added: Tree = {}
    by_hash, project = {}, build.origin.project
    with Spool(build.tools.cache.scratch) as spool:
        for path in paths:
            # A comment, in case the build reads or compiles the file.
            form = "/* {} */\n" if path.endswith(_LIKE_C) else "# {}\n"
            file = spool.add(form.format(f"placeholder {sha256_of(os.fsencode(path))}").encode())
            added[posixpath.join(project, path)], by_hash[file.sha256] = file, path
        if ".gitignore" not in build.project_tree and (rules := _ignore_file(root / project)):
            added[posixpath.join(project, ".gitignore")] = spool.add(read_as_on_linux(rules))
    origin = build.origin
    if origin.checkout and origin.asks_git:
        untracked = sorted([*(origin.checkout.untracked or ()), *added])
        origin = replace(
            origin, checkout=origin.checkout.model_copy(update={"untracked": untracked})
        )
    probe = _Probe(**{field.name: getattr(build, field.name) for field in fields(build)})
    return replace(probe, tree=build.tree | added, origin=origin, placeholders=added), by_hash


def _ignore_file(folder: Path) -> Path | None:
    """The nearest .gitignore in the repository. Hatchling obeys it even from outside a project."""
    for above in (folder, *folder.parents):
        # Git follows no link here, and one could lead to any file of the host.
        if (above / ".gitignore").is_file() and not (above / ".gitignore").is_symlink():
            return above / ".gitignore"
        if (above / ".git").exists():
            break
    return None


def _patterns(dropped: Collection[str], others: Collection[str]) -> list[str]:
    """A few patterns that match the `dropped` files, and none of the `others`."""
    taken = folders_of(others).union(others)
    kinds_taken = {(posixpath.dirname(path), posixpath.splitext(path)[1]) for path in taken}
    groups: dict[str, list[str]] = {}
    for path in sorted(dropped):
        folder, suffix = posixpath.dirname(path), posixpath.splitext(path)[1]
        if free := folders_of([path]) - taken:
            groups[glob.escape(min(free, key=len))] = []
        elif suffix and (folder, suffix) not in kinds_taken:
            pattern = posixpath.join(glob.escape(folder), f"*{glob.escape(suffix)}")
            groups.setdefault(pattern, []).append(path)
        else:
            groups[glob.escape(path)] = []
    return [glob.escape(paths[0]) if len(paths) == 1 else key for key, paths in groups.items()]


def _refusal(
    name: str, snapshot: Snapshot, dropped: Collection[str], others: Collection[str]
) -> SamerunError:
    start = f"{snapshot.project}/" if snapshot.project else ""
    lines = [
        f"No bundle was written, because the snapshot {name!r} lacks files that Git ignores, and "
        "that its build back end would pack:",
        *(f"  {start}{path}" for path in sorted(dropped)[:_MOST_LISTED]),
    ]
    if len(dropped) > _MOST_LISTED:
        lines.append("  and more")
    patterns = [glob.escape(start) + pattern for pattern in _patterns(dropped, others)]
    steps = []
    for purpose, key, present in (
        ("To publish them", "artifacts", snapshot.artifacts),
        ("To release without them", "exclude", snapshot.exclude),
    ):
        steps.append(f"{purpose}, {under_snapshot(name, key, present)}:")
        steps.append(f"  {plan_line(key, [*(present or ()), *patterns])}")
    return SamerunError("\n".join(lines), "\n".join(steps))
