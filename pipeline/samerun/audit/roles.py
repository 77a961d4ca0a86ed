"""Tell from its path what a file of a wheel or an sdist does, to show the dangerous ones first."""

import re
from enum import Enum


class Role(Enum):
    """What a file does, with the most dangerous first. `runs` says when it takes effect."""

    STARTUP = 1, "at every start of Python"
    BUILD = 2, "when the sdist is built or installed"
    ENTRY_POINTS = 3, "when a command or a plugin is loaded"
    SCRIPT = 4, "as a command on the PATH"
    REQUIREMENTS = 5, "at install, if its requirements differ"
    PACKAGE = 6, "when its package is imported"
    MODULE = 7, "when it is imported"
    COMPILED = 8, "when it is imported or loaded"
    LIKELY_TEST = 9, "if it is imported"  # but a package's real code may be in such a folder too
    DATA = 10, None
    METADATA = 11, None
    TEST_OR_DOCS = 12, None

    def __init__(self, rank: int, runs: str | None) -> None:
        self.rank = rank
        self.runs = runs


def _patterns(by_role: dict[Role, str]) -> dict[Role, re.Pattern[str]]:
    return {role: re.compile(text, re.IGNORECASE | re.DOTALL) for role, text in by_role.items()}


_CUSTOMIZE = r"(site|user)customize([./].*)?"
_IN_WHEELS = _patterns(
    {
        Role.STARTUP: r"([^/]+\.data/(purelib|platlib|data/.*site-packages)/)?"
        rf"([^/]*\.(pth|start)|(__pycache__/)?{_CUSTOMIZE})",
        Role.ENTRY_POINTS: r"[^/]+\.(dist|egg)-info/entry_points\.txt",
        Role.SCRIPT: r"[^/]+\.data/(scripts|data/bin)/.*",
        Role.REQUIREMENTS: r"[^/]+\.dist-info/METADATA",
        Role.METADATA: r"[^/]+\.dist-info/.*",
    }
)
_IN_SDISTS = _patterns(
    {
        Role.STARTUP: rf"(src/)?([^/]*\.(pth|start)|{_CUSTOMIZE})",
        Role.BUILD: r"setup\.(py|cfg)|pyproject\.toml|hatch\.toml|MANIFEST\.in|Makefile|configure"
        r"|(\w{0,30}build\w{0,30}|\w*backend|setup\w+|versioneer)\.py"
        r"|_?(build_\w+|\w*backend)/.*\.py"
        r"|(.*/)?(build\.rs|Cargo\.(toml|lock)|CMakeLists\.txt|meson\.build|[^/]*\.(cmake|m4))",
        Role.ENTRY_POINTS: r".*\.egg-info/entry_points\.txt",
        Role.SCRIPT: r"bin/.*",
        Role.REQUIREMENTS: r"PKG-INFO",
        Role.METADATA: r".*\.egg-info/.*",
    }
)
_CODE = _patterns(
    {
        Role.PACKAGE: r"(.*/)?__init__\.pyw?",
        Role.MODULE: r".*\.pyw?",
        Role.COMPILED: r".*\.(py[cod]|so(\.\d+)*|dll|dylib|exe|c|cc|cpp|cxx|h|hpp|pyx|pxd|rs)",
    }
)
_TEST_OR_DOCS = re.compile(r"(?i)(^|/)(tests?|docs?|examples?|benchmarks?)/|\.(md|rst)$")


def role_of(path: str, *, in_wheel: bool, is_binary: bool = False) -> Role:
    """The likely role of the file at `path`. `is_binary` says that it starts like a program."""
    for role, pattern in (_IN_WHEELS if in_wheel else _IN_SDISTS).items():
        if pattern.fullmatch(path):
            return role
    code = next((role for role, pattern in _CODE.items() if pattern.fullmatch(path)), None)
    if is_binary and not code:
        code = Role.COMPILED
    if _TEST_OR_DOCS.search(path):
        return Role.LIKELY_TEST if code else Role.TEST_OR_DOCS
    return code or Role.DATA
