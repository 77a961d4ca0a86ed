"""Work out how a Django application runs its tests, from its manage.py and its settings."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from samerun.core.text import short_list
from samerun.host.paths import off_shares
from samerun.init.declared import Declared
from samerun.init.draft import DraftCheck
from samerun.init.needs import Needs
from samerun.init.python_source import read_code

_SETTINGS_VARIABLE = "DJANGO_SETTINGS_MODULE"
_NAMES_SETTINGS = re.compile(rf"""{_SETTINGS_VARIABLE}["']\s*(?:,|\]\s*=)\s*["']([\w.]+)["']""")
_IMPORTS_ALL = re.compile(r"^\s*from\s+(\.*)([\w.]*)\s+import\s+\*", re.MULTILINE)
_SERVER = re.compile(r"\.backends\.(postgresql|postgis|mysql|oracle)")
# As with os.environ, django-environ or python-decouple, at the top level and with no default.
_REQUIRED_VARIABLE = re.compile(
    r"""^\w+\s*=\s*(?:os\.environ\[|(?:env(?:\.\w+)?|config)\()["'](\w+)["'][\])]""", re.MULTILINE
)
_MOST_SETTINGS_FILES = 20


def manage_script(declared: Declared, files: Sequence[str]) -> str | None:
    """The application's manage.py. One in a package's subfolder is for an example or its tests."""
    if "manage.py" in files:
        return "manage.py"
    below = [file for file in files if re.fullmatch(r"[^/]+/manage\.py", file)]
    is_the_application = len(below) == 1 and (not declared.installable or below[0][:4] == "src/")
    return below[0] if is_the_application else None


def django_check(
    declared: Declared,
    needs: Needs,
    files: Sequence[str],
    modules: Mapping[str, bool],
    notes: list[str],
) -> DraftCheck | None:
    """The check of a Django application, or None for another project.

    `modules` are those that its tests import.
    """
    script = manage_script(declared, files)
    text = read_code(declared.folder / script) if script else ""
    if not script or "django" not in text:
        return None
    folder = script.removesuffix("manage.py").rstrip("/")
    named = _NAMES_SETTINGS.search(text)
    module = named[1] if named else ""
    options = declared.pytest_settings
    if "pytest-django" in needs.names():
        check = DraftCheck([], cwd=None if options else folder or None)
        if chosen := re.search(r"--ds[= ',\"]+([\w.]+)", str(options.get("addopts"))):
            module = chosen[1]
        elif _SETTINGS_VARIABLE.lower() in options:
            module = str(options[_SETTINGS_VARIABLE.lower()])
        elif module:
            check.env[_SETTINGS_VARIABLE] = module
    elif "pytest" in modules:  # its tests set Django up by themselves
        return None
    else:
        check = DraftCheck(["python", "manage.py", "test"], False, cwd=folder or None)
    settings = _settings_text(declared.folder / folder, module)
    # With this storage, any page that names a static file fails until the files are collected.
    if "ManifestStaticFilesStorage" in settings and "STATIC_ROOT" in settings:
        path = "manage.py" if check.cwd else script
        check.before.append(["python", path, "collectstatic", "--noinput"])
    if (server := _SERVER.search(settings)) and "sqlite" not in settings:
        notes.append(
            f"Django's settings name a {server[1]} database. Start its server in the check's "
            "`before` (docs/how-to/cookbook.md), or choose settings with SQLite in its `env`."
        )
    if variables := _REQUIRED_VARIABLE.findall(settings):
        names = short_list(dict.fromkeys(variables), 20)
        notes.append(f"Django's settings read {names}. Give test values in the check's `env`.")
    return check


def _settings_text(folder: Path, module: str) -> str:
    """The code of a settings module and of those that it imports all names from."""
    modules, texts = [module.split(".")], []
    for parts in modules:  # grows as it goes
        path = off_shares(folder, "/".join(parts))
        is_package = (path / "__init__.py").is_file()
        text = read_code(path / "__init__.py" if is_package else Path(f"{path}.py"))
        texts.append(text)
        package = parts if is_package else parts[:-1]
        for dots, name in _IMPORTS_ALL.findall(text):
            start = package[: len(package) - len(dots) + 1] if dots else []
            imported = start + name.split(".")
            if imported not in modules and len(modules) < _MOST_SETTINGS_FILES:
                modules.append(imported)
    return "\n".join(texts)
