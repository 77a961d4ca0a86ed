"""Find the uv workspace that a folder belongs to."""

import os
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from samerun.project.settings_files import Table, at, listed, read_toml, unusable
from samerun.sources.folder import in_git


@dataclass(frozen=True)
class Workspace:
    """A uv workspace. Its paths start at its top folder."""

    top: Path
    settings: Table  # the pyproject.toml at its top
    members: list[str]
    patterns: list[str]  # that give exactly those members


def find_workspace(folder: Path) -> Workspace | None:
    """The workspace that `folder` is the top or a member of, within its repository."""
    real = folder.resolve()
    for top in (real, *real.parents):
        settings = read_toml(top / "pyproject.toml")
        if at(settings, "tool", "uv", "workspace") is not None:
            workspace = _read(top, settings)
            is_in_it = top == real or real.relative_to(top).as_posix() in workspace.members
            return workspace if is_in_it else None
        if (top / ".git").exists() or (settings and top != real and not in_git(top)):
            break
    return None


def _read(top: Path, settings: Table) -> Workspace:
    patterns, excluded = (_patterns(top, settings, key) for key in ("members", "exclude"))
    found, left_out = _folders(top, patterns), _folders(top, excluded)
    members = [
        folder
        for folder in found
        if folder not in left_out and (top / folder / "pyproject.toml").is_file()
    ]
    return Workspace(top, settings, members, patterns if members == found else members)


def _patterns(top: Path, settings: Table, key: str) -> list[str]:
    value = at(settings, "tool", "uv", "workspace", key) or []
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        cause = f"tool.uv.workspace.{key} must be a list of strings"
        raise unusable(top / "pyproject.toml", cause)
    paths = (PurePosixPath(pattern) for pattern in listed(value))
    return [str(path) for path in paths if path.parts and not path.is_absolute()]


def _folders(top: Path, patterns: list[str]) -> list[str]:
    try:
        found = {path for pattern in patterns for path in top.glob(pattern) if path.is_dir()}
    except ValueError as error:
        raise unusable(top / "pyproject.toml", f"tool.uv.workspace: {error}") from None
    return sorted({Path(os.path.relpath(path, top)).as_posix() for path in found} - {"."})
