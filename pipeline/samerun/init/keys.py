"""Check another tool's settings against keys.toml, so that no key is lost in silence."""

import tomllib
from pathlib import Path
from types import UnionType

from samerun.project.settings_files import Table, unusable

_KNOWN = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
_TYPES: dict[str, tuple[type | UnionType, str]] = {
    "lists": (list, "a list"),
    "lines": (list | str, "a list or a string"),
    "texts": (str, "a string"),
    "flags": (bool, "true or false"),
    "tables": (dict, "a table"),
}


def unknown_keys(kind: str, settings: Table, is_locked: bool = False) -> list[str]:
    """The keys that are neither followed nor harmless. `kind` names a table of keys.toml."""
    known = {
        plain_key(key)
        for category, keys in _KNOWN[kind].items()
        if category != "locked" or is_locked
        for key in keys.split()
    }
    return [key for key in settings if plain_key(key) not in known]


def check_types(kind: str, settings: object, path: Path, place: str) -> Table:
    """Return `settings`, the table at `place` in `path`, or raise if a value has the wrong type."""
    if not isinstance(settings, dict):
        raise unusable(path, f"{place} must be a table")
    for category, (wanted, words) in _TYPES.items():
        keys = set(map(plain_key, _KNOWN[kind].get(category, "").split()))
        for key, value in settings.items():
            if plain_key(key) not in keys or _is_computed(kind, value):
                continue
            name = f"{place}.{key}".lstrip(".")
            if not isinstance(value, wanted):
                raise unusable(path, f"{name} must be {words}")
            if isinstance(value, list) and not all(
                isinstance(item, str) or _is_computed(kind, item) for item in value
            ):
                raise unusable(path, f"{name} must be a list of strings")
    return settings


def plain_key(key: str) -> str:
    """A key without its underscores, since tox takes both `setenv` and `set_env`."""
    return key.replace("_", "")


def _is_computed(kind: str, value: object) -> bool:
    """Whether the value is a table of tox that stands for another, as with `replace = "ref"`."""
    return kind.startswith("tox") and isinstance(value, dict) and "replace" in value
