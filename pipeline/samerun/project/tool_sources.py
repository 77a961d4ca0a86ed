"""Read where a project's uv, Poetry and PDM settings take packages from, and what they override."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from packaging.markers import Marker
from packaging.utils import canonicalize_name

from samerun.project import poetry
from samerun.project.asked import Asked, Index, LineReader
from samerun.project.local_projects import LocalProject
from samerun.project.pins import Pins, pin_of
from samerun.project.places import Place, folder_place, git_place
from samerun.project.requirement_files import Line
from samerun.project.settings_files import Table, read_toml, table, typed, unusable

_NOWHERE = "python_version < '0'"


def places_of(project: LocalProject, chosen: Collection[str] = ()) -> Asked:
    """The places of the project's packages. `chosen` are the extras and groups in use."""
    root, asked = project.workspace, Asked()
    declared = project.dependencies()
    reader = LineReader(project.folder, lambda folder: folder.name)
    for extra, lines in declared.items():
        key = f"the extra {extra}" if extra else "its dependencies"
        asked.urls += reader.read([line for line in lines if "@" in line], project.file, key).places
    if not root.get(bool, "tool", "uv", "no-sources"):
        asked.places += _uv_sources(project, root, chosen)
        own = {name for name, _ in asked.places}
        if root is not project:
            inherited = _uv_sources(root, root, chosen)
            asked.places += [(name, place) for name, place in inherited if name not in own]
        for member in (root, *root.members) if root.members else ():
            if member.name:
                asked.places.append((member.name, folder_place(".", member.folder, root.file)))
    asked.places += _poetry_sources(project)
    asked.places += _pdm_sources(project)
    return asked


def policy_of(project: LocalProject) -> Asked:
    """The indexes, overrides and constraints that hold for all packages of the project."""
    root = project.workspace
    keys = ("tool", "uv", "override-dependencies")
    reader = LineReader(root.folder, lambda folder: folder.name)
    overrides = reader.read(root.strings(*keys), root.file, ".".join(keys))
    keys = ("tool", "uv", "exclude-dependencies")
    lines = [f"{name}; {_NOWHERE}" for name in root.strings(*keys)]
    excluded = reader.read(lines, root.file, ".".join(keys))
    return Asked(
        places=overrides.places,
        overrides=[*overrides.requirements, *excluded.requirements],
        constraints=_constraints(root, "constraint-dependencies"),
        build_constraints=_constraints(root, "build-constraint-dependencies"),
        indexes=[*_uv_indexes(root), *_poetry_indexes(project), *_pdm_indexes(project)],
    )


def _constraints(root: LocalProject, key: str) -> list[Pins]:
    pins = []
    for number, text in enumerate(root.strings("tool", "uv", key), 1):
        try:
            pins.append(pin_of(Line(root.file, number, text, True), root.folder))
        except (ValueError, RecursionError):
            cause = f"entry {number} of tool.uv.{key} is no valid requirement"
            raise unusable(root.file, cause) from None
    return [Pins(f"tool.uv.{key}", tuple(filter(None, pins)), is_lock=False)] if pins else []


def _uv_sources(
    project: LocalProject, root: LocalProject, chosen: Collection[str]
) -> Iterator[tuple[str, Place]]:
    for name, value in project.get(dict, "tool", "uv", "sources").items():
        entries = value if isinstance(value, list) else [value]
        try:
            # One for an extra that is not chosen still counts, if there is no other.
            for entry in sorted(entries, key=lambda entry: not _is_chosen(entry, chosen)):
                marker = str(Marker(entry["marker"])) if "marker" in entry else ""
                place = _uv_source(project, root, canonicalize_name(name), entry)
                yield canonicalize_name(name), replace(place, marker=marker)
        except (ValueError, TypeError, AttributeError) as error:
            cause = error if type(error) is ValueError else "it is not a valid source"
            raise unusable(project.file, f"tool.uv.sources.{name}: {cause}") from None


def _is_chosen(entry: Table, chosen: Collection[str]) -> bool:
    condition = entry.get("extra") or entry.get("group")
    return not condition or canonicalize_name(condition) in chosen


def _uv_source(project: LocalProject, root: LocalProject, name: str, entry: Table) -> Place:
    match entry:
        case {"workspace": True}:
            for member in (root, *root.members):
                if member.name == name:
                    return folder_place(".", member.folder, project.file)
            return Place("folder", "", project.file)  # an error, but only if it is needed
        case {"index": str(wanted)}:
            for file, index in [*_uv_index_tables(project), *_uv_index_tables(root)]:
                if index.get("name") == wanted:
                    return _index_place(file, index, "tool.uv.index")
            raise ValueError(f"no index has the name {wanted!r}")
    return _direct_source(project, entry)


def _direct_source(project: LocalProject, entry: Table) -> Place:
    """A path, repository or URL, which uv and Poetry spell alike."""
    match entry:
        case {"path": str(path)} | {"file": str(path)}:
            return folder_place(path, project.folder, project.file)
        case {"git": str(url)}:
            rev = entry.get("rev") or entry.get("tag") or entry.get("branch") or ""
            below = entry.get("subdirectory", "")
            return git_place(url.removeprefix("git+"), project.file, rev, subdirectory=below)
        case {"url": str(url)}:
            return Place("archive", url, project.file)
    raise ValueError("it needs one of path, git, url, index and workspace")


def _uv_settings(project: LocalProject) -> tuple[Path, Table]:
    """uv's general settings. Those of a uv.toml replace those of pyproject.toml."""
    file = project.folder / "uv.toml"
    if file.is_file():
        return file, read_toml(file)
    return project.file, project.get(dict, "tool", "uv")


def _uv_index_tables(project: LocalProject) -> Iterator[tuple[Path, Table]]:
    for index in project.get(list, "tool", "uv", "index"):
        yield project.file, table(index)
    file, settings = _uv_settings(project)
    for index in typed(file, settings, ["index"], list) if file != project.file else ():
        yield file, table(index)


def _uv_indexes(root: LocalProject) -> Iterator[Index]:
    file, settings = _uv_settings(root)
    is_first = not typed(file, settings, ["index-strategy"], str).startswith("unsafe")
    listed = list(_uv_index_tables(root))
    for url in typed(file, settings, ["extra-index-url"], list):
        listed.append((file, {"url": url}))
    if url := typed(file, settings, ["index-url"], str):
        listed.append((file, {"url": url, "default": True}))
    for file, index in sorted(listed, key=lambda pair: bool(pair[1].get("default"))):
        if not index.get("explicit"):
            place = _index_place(file, index, "tool.uv.index")
            yield Index(place, is_first, is_last=bool(index.get("default")))
    for url in typed(file, settings, ["find-links"], list):
        yield Index(_index_place(file, {"url": url}, "find-links"), False, False)


def _index_place(file: Path, index: Table, key: str) -> Place:
    url = index.get("url")
    if not isinstance(url, str):
        raise unusable(file, f"an entry of {key} has no url")
    return Place("index", url if "://" in url else (file.parent / url).resolve().as_uri(), file)


def _poetry_sources(project: LocalProject) -> Iterator[tuple[str, Place]]:
    keys: list[tuple[str, ...]] = [("dependencies",), ("dev-dependencies",)]
    for group in project.get(dict, "tool", "poetry", "group"):
        keys.append(("group", group, "dependencies"))
    for key in keys:
        for name, entry in poetry.entries(project.get(dict, "tool", "poetry", *key)):
            try:
                if place := _poetry_source(project, entry):
                    marker = poetry.marker(entry) and str(Marker(poetry.marker(entry)))
                    yield canonicalize_name(name), replace(place, marker=marker)
            except (ValueError, TypeError) as error:
                cause = error if type(error) is ValueError else "it is not a valid dependency"
                where = ".".join(["tool.poetry", *key, name])
                raise unusable(project.file, f"{where}: {cause}") from None


def _poetry_source(project: LocalProject, entry: Table) -> Place | None:
    if not entry.keys().isdisjoint(("path", "file", "git", "url")):
        return _direct_source(project, entry)
    wanted = str(entry.get("source", "pypi")).lower()
    for index in map(table, project.get(list, "tool", "poetry", "source")):
        if "source" in entry and str(index.get("name")).lower() == wanted and "url" in index:
            return _index_place(project.file, index, "tool.poetry.source")
    if wanted != "pypi":
        raise ValueError(f"no source has the name {entry['source']!r}")
    return None


def _poetry_indexes(project: LocalProject) -> Iterator[Index]:
    """Poetry's primary sources. They replace the public index, unless that is listed too."""
    sources = [table(index) for index in project.get(list, "tool", "poetry", "source")]
    has_public = any(str(index.get("name")).lower() == "pypi" for index in sources)
    for index in sources:
        is_primary = index.get("priority", "primary") in ("primary", "default")
        if is_primary and "url" in index and not index.get("secondary"):
            place = _index_place(project.file, index, "tool.poetry.source")
            yield Index(place, is_first=False, is_last=not has_public)


def _pdm_sources(project: LocalProject) -> Iterator[tuple[str, Place]]:
    """The packages that PDM takes from one index. The names may be globs."""
    for index in map(table, project.get(list, "tool", "pdm", "source")):
        for pattern in typed(project.file, index, ["include_packages"], list):
            place = _index_place(project.file, index, "tool.pdm.source")
            yield canonicalize_name(str(pattern)), place


def _pdm_indexes(project: LocalProject) -> Iterator[Index]:
    for index in map(table, project.get(list, "tool", "pdm", "source")):
        if "*" not in typed(project.file, index, ["exclude_packages"], list):
            place = _index_place(project.file, index, "tool.pdm.source")
            yield Index(place, is_first=False, is_last=index.get("name") == "pypi")
