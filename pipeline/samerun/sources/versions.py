"""Give a build back end a snapshot's `version`, in place of the one that it would get from Git.

Such a build runs without a repository, so the version is passed in an environment variable or a
file. In these functions, `builder` is the image in which the build runs.
"""

import json
import re
from pathlib import Path

from samerun.core.formats.locks import ImageSpec
from samerun.store.tree import File, Spool, Tree, files_of

_VARIABLES = {
    "setuptools-scm": "SETUPTOOLS_SCM_PRETEND_VERSION",
    "vcs-versioning": "VCS_VERSIONING_PRETEND_VERSION",
    "pdm-backend": "PDM_BUILD_SCM_VERSION",
    "poetry-dynamic-versioning": "POETRY_DYNAMIC_VERSIONING_BYPASS",
    "uv-dynamic-versioning": "UV_DYNAMIC_VERSIONING_BYPASS",
    "pbr": "PBR_VERSION",
}
# These tools have no such variable, but read the version from an sdist's PKG-INFO.
_READ_PKG_INFO = {"versioningit", "setuptools-git-versioning"}
_VERSIONEER_SETTING = re.compile(rb"""^\s*versionfile_source\s*[=:]\s*["']?([^\s"']+)""", re.M)
_VERSIONEER_FILE = """\
import json

version_json = '''
{}
'''  # END VERSION_JSON


def get_versions():
    return json.loads(version_json)
"""


def lists_files_with_git(builder: ImageSpec) -> bool:
    """Whether the build asks Git which files to package, as setuptools-scm does."""
    return "setuptools-scm" in _names(builder)


def version_variables(builder: ImageSpec, version: str) -> dict[str, str]:
    """Return the environment variables that set `version` for the tools in `builder`."""
    return {variable: version for name, variable in _VARIABLES.items() if name in _names(builder)}


def version_files(builder: ImageSpec, tree: Tree, version: str, scratch: Path) -> Tree:
    """Return files to add to `tree` that state `version`, as the project's own sdist would."""
    texts: dict[str, str] = {}
    if _names(builder) & _READ_PKG_INFO:
        texts["PKG-INFO"] = f"Metadata-Version: 2.1\nName: unknown\nVersion: {version}\n"
    if path := _versioneer_file(tree):
        facts = dict.fromkeys(["date", "dirty", "error", "full-revisionid"]) | {"version": version}
        texts[path] = _VERSIONEER_FILE.format(json.dumps(facts))
    with Spool(scratch) as spool:
        return {path: spool.add(text.encode()) for path, text in texts.items()}


def _names(builder: ImageSpec) -> set[str]:
    return {package.name for package in builder.python_packages()}


def _versioneer_file(tree: Tree) -> str | None:
    """Return the path of Versioneer's version file, if the project uses Versioneer.

    Projects often include a copy of Versioneer and do not require it, so look for its settings.
    """
    for name in ("pyproject.toml", "setup.cfg"):
        settings = tree.get(name)
        if isinstance(settings, File) and (found := _VERSIONEER_SETTING.search(settings.read())):
            path = found[1].decode(errors="replace")
            return path if path in files_of(tree) else None
    return None
