"""Find the variables with which a source's build chooses between a pure and a compiled wheel.

Many projects publish both kinds from one sdist. The names come from its build scripts alone.
"""

import posixpath
import re
from collections.abc import Iterator

from samerun.sources.build_system import BuildSystem
from samerun.store.tree import Tree, files_of

_SCRIPT = re.compile(r"setup\.py|pyproject\.toml|\w*build\w*\.py")
_MAX_SCRIPT_BYTES = 2**20
_MOST_SWITCHES = 10
_QUOTED_NAME = re.compile(r"""["']([A-Z][A-Z0-9_]{2,80})["']""")
_NATIVE = "((C_?)?EXT(ENSIONS?)?|COMPILE|CYTHON|MYPYC|SPEEDUPS?)"
_TURNS_OFF = re.compile(rf"(^|_)((NO|DISABLE|SKIP|WITHOUT)_(\w+_)?{_NATIVE}|PURE(_?PYTHON)?)$")
_TURNS_ON = re.compile(r"(^|_)(USE|WITH|ENABLE)_(CYTHON|MYPYC)$")
_TAKES_A_WORD = re.compile(rf"(^|_)(BUILD|INSTALL)_{_NATIVE}$")
_YES = re.compile(r"""["'](yes|true|on|1)["']""")
_NO = re.compile(r"""["'](no|false|off|0)["']""")
_NEAR = 300  # characters. A script that wants a certain word soon compares the variable with it
_OPTIONAL_HATCH_HOOK = re.compile(r"enable-by-default\s*=\s*false")


def switches(source: Tree, system: BuildSystem, compiled: bool) -> dict[str, str]:
    """The variables that seem to make the build a `compiled` one, or else a pure one."""
    found = {}
    for text in _scripts(source, system):
        if compiled and _OPTIONAL_HATCH_HOOK.search(text):
            found["HATCH_BUILD_HOOKS_ENABLE"] = "1"
        for quoted in _QUOTED_NAME.finditer(text):
            name, near = quoted[1], text[quoted.end() : quoted.end() + _NEAR]
            if (_TURNS_ON if compiled else _TURNS_OFF).search(name):
                yes = _YES.search(near.partition("\n")[0])
                found.setdefault(name, yes[1] if yes else "1")
            elif not compiled and _TAKES_A_WORD.search(name) and (no := _NO.search(near)):
                found.setdefault(name, no[1])
    return dict(sorted(found.items())[:_MOST_SWITCHES])


def _scripts(source: Tree, system: BuildSystem) -> Iterator[str]:
    """The text of the build's settings and scripts, and of a back end in the source itself."""
    own_folders = tuple(f"{posixpath.normpath(path)}/" for path in system.paths)
    for path, file in files_of(source).items():
        is_of_back_end = path.endswith(".py") and path.startswith(own_folders)
        if (is_of_back_end or _SCRIPT.fullmatch(path)) and file.size <= _MAX_SCRIPT_BYTES:
            yield file.read().decode(errors="replace")
