"""Check the settings of uv, Poetry and PDM, and name those that samerun does not follow."""

from collections.abc import Sequence
from pathlib import PurePath

from packaging.utils import canonicalize_name

from samerun.core.text import short_list
from samerun.init.declared import PYPROJECT, Declared
from samerun.init.keys import check_types, unknown_keys
from samerun.project.settings_files import Table, read_toml, table, unusable

_TOOLS = {"uv": "uv", "poetry": "Poetry", "pdm": "PDM"}


def uv_settings(declared: Declared) -> Table:
    """uv's settings for the project. A uv.toml outranks pyproject.toml, and a workspace's count."""
    top, shared = declared.workspace.folder, declared.workspace.get(dict, "tool", "uv")
    own_file = check_types("uv", read_toml(top / "uv.toml"), top / "uv.toml", "")
    return table(declared.tool.get("uv")) | shared | own_file


def unfollowed_settings(declared: Declared) -> list[str]:
    """A note for each tool that has such settings. Raises if a value has the wrong type."""
    path, notes = declared.folder / PYPROJECT, []
    locks = [PurePath(file).name for file in declared.locks]
    for key, tool in _TOOLS.items():
        settings = check_types(key, declared.tool.get(key, {}), path, f"tool.{key}")
        if key == "uv":
            groups = settings.get("default-groups", "all")
            if groups != "all" and not isinstance(groups, list):
                raise unusable(path, 'tool.uv.default-groups must be a list, or "all"')
            settings = uv_settings(declared)
        if unknown := unknown_keys(key, settings, is_locked=f"{key}.lock" in locks):
            notes.append(f"Left out of {tool}: {short_list(unknown, 20)}.")
    return notes


def packageless_poetry(declared: Declared, files: Sequence[str]) -> list[str]:
    """Say so if Poetry would find nothing to build, as in a project for `install --no-root`."""
    settings = table(declared.tool.get("poetry"))
    if not (declared.is_built_by_poetry and declared.installable) or settings.get("packages"):
        return []
    for file in files:
        top = file.removeprefix("src/").partition("/")[0].removesuffix(".py")
        if canonicalize_name(top) == declared.name:
            return []
    return [
        f"Poetry finds no package named {declared.name} to build. If the project only lists "
        "dependencies, put this under [tool.poetry] in pyproject.toml: package-mode = false"
    ]
