"""Find tox's settings, and look up an environment's raw values in the tables that it inherits."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from samerun.init.keys import check_types, plain_key, unknown_keys
from samerun.init.tox.factors import applying_lines, expand, expand_toml, generated_names
from samerun.project.settings_files import Table, at, listed, read_ini, read_toml, table, unusable


class ToxSource:
    """The tox settings in one of a project's files, in the INI or the TOML form."""

    def __init__(self, path: Path, settings: Table, is_ini: bool) -> None:
        self.path = path
        self.settings = settings
        self.is_ini = is_ini
        self.core = table(settings.get("tox")) if is_ini else settings
        self._own: dict[str, Table] = {}  # by environment
        self._template: dict[str, Table] = {}  # by environment that an `env_base` generates
        with self.naming_the_file():
            if is_ini:
                self._index_ini()
            else:
                self._index_toml()

    @classmethod
    def find(cls, folder: Path) -> Self | None:
        """The settings that tox itself would use in `folder`, if there are any."""
        ini = read_ini(path := folder / "tox.ini")
        if any(section.partition(":")[0] in ("tox", "testenv") for section in ini):
            return cls(path, ini, is_ini=True)
        if "tox:tox" in (ini := read_ini(path := folder / "setup.cfg")):
            return cls(path, ini | {"tox": ini["tox:tox"]}, is_ini=True)
        own = table(at(read_toml(path := folder / "pyproject.toml"), "tool", "tox"))
        if isinstance(legacy := own.get("legacy_tox_ini"), str):
            return cls(path, read_ini(path, legacy), is_ini=True)
        if own or (own := read_toml(path := folder / "tox.toml")):
            return cls(path, own, is_ini=False)
        return None

    def names(self) -> list[str]:
        """The environments that a bare `tox` runs."""
        stated = setting(self.core, "env_list")
        with self.naming_the_file():
            if not self.is_ini:
                return expand_toml(stated) or ["py"]
            return expand(",".join(line.partition("#")[0] for line in listed(stated))) or ["py"]

    def other_names(self) -> list[str]:
        """The environments that have settings of their own, and that a bare `tox` does not run."""
        usual = set(self.names())
        defined = dict.fromkeys([*self._own, *self._template])
        return [name for name in defined if name not in usual and not name.startswith(".")]

    def build_keys(self) -> list[str]:
        """The settings for building the project, such as its variables. A plan can have none."""
        shared = self.settings.get("pkgenv" if self.is_ini else "env_pkg_base")
        return unknown_keys("tox build", table(shared) | self._own.get(".pkg", {}))

    def tables(self, name: str) -> list[Table]:
        """The tables in which tox looks for an environment's settings, but no base's bases."""
        own = self._own.get(name, {})
        if (bases := self._raw(own, name, "base")) is None:
            usual = self.settings.get("testenv" if self.is_ini else "env_run_base")
            return [own, self._template.get(name, {}), table(usual)]
        found = []
        for base in re.findall(r"[^,\s]+", " ".join(listed(bases))):
            if self.is_ini:
                found += [self.settings.get(base), self._own.get(base.removeprefix("testenv:"))]
            else:
                keys = base.removeprefix("tool.tox.").split(".", 1)
                found += [at(self.settings, *keys), self._own.get(base)]
        return [own, *map(table, found)]

    def value(self, name: str, key: str) -> object:
        """An environment's value before substitutions. In INI, only the lines that apply to it."""
        values = (self._raw(settings, name, key) for settings in self.tables(name))
        return next((value for value in values if value is not None), None)

    @contextmanager
    def naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise unusable(self.path, error) from None

    def _raw(self, settings: Table, name: str, key: str) -> object:
        value = setting(settings, key)
        if not self.is_ini or value is None:
            return value
        # If no line applies, tox goes on to the base. A value that is written empty stays empty.
        lines = applying_lines(value, name)
        return lines if lines or not listed(re.sub(r"(?m)^\s*#.*", "", str(value))) else None

    def _index_ini(self) -> None:
        for section, settings in self.settings.items():
            if section.startswith("testenv:"):
                for name in expand(section.removeprefix("testenv:")):
                    self._own.setdefault(name, settings)

    def _index_toml(self) -> None:
        def checked(settings: object, place: str) -> Table:
            return check_types("tox environment", settings, self.path, top + place)

        top = "tool.tox." if self.path.name == "pyproject.toml" else ""
        check_types("tox", self.settings, self.path, top.rstrip("."))
        checked(self.settings.get("env_run_base", {}), "env_run_base")
        for name, settings in table(self.settings.get("env")).items():
            self._own[name] = checked(settings, f"env.{name}")
        for start, settings in table(self.settings.get("env_base")).items():
            checked(settings, f"env_base.{start}")
            for name in generated_names(start, settings.get("factors")):
                self._template[name] = settings


def setting(settings: object, key: str) -> object:
    """A setting in any of its spellings, such as `setenv` and `set_env`."""
    wanted = plain_key(key)
    return next(
        (value for name, value in table(settings).items() if plain_key(name) == wanted), None
    )
