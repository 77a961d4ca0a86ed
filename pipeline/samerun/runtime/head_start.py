"""What a container can do for a job before it has any file of the project."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

from samerun.store.tree import File, Link, Tree

_SITE_PACKAGES = r"venv/lib/[^/]+/site-packages"
_OF_HARNESS = re.compile(rf"run/samerun/\w+\.py|{_SITE_PACKAGES}/samerun(_\w+\.py|\.pth)")
_RUNS_AT_START = re.compile(rf"{_SITE_PACKAGES}/(sitecustomize[^/]*|[^/]*\.(pth|start))")
# These are known to read none of the project's files, unless a variable tells them to.
_HARMLESS_AT_START = (
    "samerun.pth",
    "distutils-precedence.pth",
    "pytest-cov.pth",
    "a1_coverage.pth",
    "conda-site.pth",
)
# Variables with which Python, the linker or coverage may read a project's file at the start.
_ACTS_AT_START = re.compile(
    r"PYTHON(?!(HASHSEED|UNBUFFERED|DONTWRITEBYTECODE|UTF8|NOUSERSITE)$)"
    r"|LD_|COV_CORE_|COVERAGE_PROCESS_|OPENSSL_|LOCPATH|GCONV_PATH"
)
# With these options of the launcher, the command is not the first to run, or has other streams.
_NEED_COLD_START = ("before", "repository", "command_start", "terminal", "interactive", "listen")


@dataclass(frozen=True, eq=False)
class HeadStart:
    """A job's links to the image's packages, its files of the harness, and its Python's start."""

    files: Tree
    command: list[str]
    environment: dict[str, str]
    fixed: list[str]  # the variables that the image's activation must leave alone
    cwd: str
    preload: list[str]

    @cached_property
    def setting(self) -> object:
        """All of it that a waiting Python cannot undo by executing a command anew."""
        files = {}
        for path, node in self.files.items():
            files[path] = (node.sha256, node.executable) if isinstance(node, File) else node.target
        return files, self.command[0], self.environment, self.fixed, self.cwd

    def is_same(self, other: "HeadStart") -> bool:
        starts_alike = (self.command, self.preload) == (other.command, other.preload)
        return starts_alike and self.setting == other.setting


def safe_part(whole: HeadStart, options: Collection[str]) -> HeadStart | None:
    """The start of a job without the project's files. None if its Python might notice the wait.

    `whole` has all of the job's files, and `options` are those for its launcher.
    """
    if not whole.preload or any(option in options for option in _NEED_COLD_START):
        return None
    program, first, *_ = [*whole.command, ""]
    is_on_path = program == "python" and whole.environment.get("PATH", "").startswith("/venv/bin:")
    if not (is_on_path or program == "/venv/bin/python"):
        return None
    for name, value in whole.environment.items():
        if _ACTS_AT_START.match(name) or "/src" in value:
            return None

    files: Tree = {}
    for path, node in whole.files.items():
        if path.startswith("src/"):
            continue
        if _RUNS_AT_START.fullmatch(path) and path.rpartition("/")[2] not in _HARMLESS_AT_START:
            return None
        # A wheel has no links, so those in /venv lead to the image.
        if (isinstance(node, Link) and path.startswith("venv/")) or _OF_HARNESS.fullmatch(path):
            files[path] = node
    has_packages = any("/site-packages/" in path for path in files)
    if not has_packages or (first != "-m" and first.removeprefix("/") not in files):
        return None
    return replace(whole, files=files)
