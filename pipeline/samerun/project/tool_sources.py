"""Read where a project's uv, Poetry and PDM settings take packages from, and what they override."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from packaging.markers import Marker
from packaging.utils import canonicalize_name

from samerun.project import poetry
from samerun.project.asked import Asked, Index, LineReader, StatedMetadata, no_index
from samerun.project.local_projects import LocalProject
from samerun.project.pins import Pins, pin_of
from samerun.project.places import Place, folder_place, git_place, index_place
from samerun.project.requirement_files import Line
from samerun.project.settings_files import Table, read_toml, strings, table, typed, unusable

_NOWHERE = "python_version < '0'"


def places_of(project: LocalProject, names: Collection[str] | None = None) -> Asked:
    """The places that the project's settings give, for all packages or only for these `names`."""
    root, asked = project.workspace, Asked()
    reader = LineReader(project.folder)
    for extra, lines in project.dependencies().items():
        key = f"the extra {extra}" if extra else "its dependencies"
        found = reader.read(
            [line for line in lines if "@" in line or "[" in line], project.file, key
        )
        asked.urls += found.places
        asked.choose(
            found.requirements, (project.name or "", canonicalize_name(extra)) if extra else None
        )
    if not root.get(bool, "tool", "uv", "no-sources"):
        asked.places += _uv_sources(project, root, names)
        own = {name for name, _ in asked.places}
        if root is not project:
            inherited = _uv_sources(root, root, names)
            asked.places += [(name, place) for name, place in inherited if name not in own]
        members = root.members_by_name if root.members else {}
        for name in members if names is None else sorted(members.keys() & set(names)):
            asked.places.append((name, folder_place(".", members[name].folder, root.file)))
    for name, place in (*_poetry_sources(project), *_pdm_sources(project)):
        if names is None or name in names:
            asked.places.append((name, place))
    return asked


def places_of_part(project: LocalProject) -> Asked:
    """The same for a member or a Git dependency, whose groups are not installed."""
    return places_of(project, project.required_names())


def policy_of(project: LocalProject) -> Asked:
    """The indexes, overrides and constraints that hold for all packages of the project."""
    root = project.workspace
    keys = ("tool", "uv", "override-dependencies")
    reader = LineReader(root.folder)
    overrides = reader.read(root.strings(*keys), root.file, ".".join(keys))
    keys = ("tool", "uv", "exclude-dependencies")
    lines = [f"{name}; {_NOWHERE}" for name in root.strings(*keys)]
    excluded = reader.read(lines, root.file, ".".join(keys))
    return Asked(
        places=overrides.places,
        overrides=[*overrides.requirements, *excluded.requirements],
        metadata=list(_stated_metadata(root)),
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
    project: LocalProject, root: LocalProject, names: Collection[str] | None
) -> Iterator[tuple[str, Place]]:
    sources = project.uv_sources
    for name in sources if names is None else sorted(sources.keys() & set(names)):
        try:
            for entry in sources[name] if isinstance(sources[name], list) else [sources[name]]:
                marker = str(Marker(entry["marker"])) if "marker" in entry else ""
                chosen = entry.get("extra") or entry.get("group")
                only_for = (project.name or "", canonicalize_name(chosen)) if chosen else None
                place = replace(_uv_source(project, root, name, entry), marker=marker)
                yield (
                    name,
                    replace(place, only_for=only_for, is_package=entry.get("package") is not False),
                )
        except (ValueError, TypeError, AttributeError) as error:
            cause = error if type(error) is ValueError else "it is not a valid source"
            raise unusable(project.file, f"tool.uv.sources.{name}: {cause}") from None


def _uv_source(project: LocalProject, root: LocalProject, name: str, entry: Table) -> Place:
    match entry:
        case {"workspace": True}:
            if member := root.members_by_name.get(name):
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
    if typed(file, settings, ["no-index"], bool):
        yield no_index(file)
    for url in typed(file, settings, ["find-links"], list):
        yield Index(_index_place(file, {"url": url}, "find-links"), False, False)


def _index_place(file: Path, index: Table, key: str) -> Place:
    url = index.get("url")
    if not isinstance(url, str):
        raise unusable(file, f"an entry of {key} has no url")
    try:
        return index_place(url, file)
    except ValueError:
        raise unusable(file, f"an entry of {key} has an invalid url") from None


def _stated_metadata(root: LocalProject) -> Iterator[StatedMetadata]:
    key = "tool.uv.dependency-metadata"
    for entry in root.get(list, *key.split(".")):
        name, version = (typed(root.file, entry, [part], str) for part in ("name", "version"))
        lines = strings(root.file, entry, ["requires-dist"])
        requirements = LineReader(root.folder).read(lines, root.file, key).requirements
        yield StatedMetadata(canonicalize_name(name), version, requirements)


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
