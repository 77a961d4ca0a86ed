"""Read the script that a bisection runs: its files, its Python and its dependencies."""

import glob
import os
import re
import shlex
import sys
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from samerun.bisect.languages import PYTHON, Language, readable_code, runnable
from samerun.bisect.requirement_files import read_requirements
from samerun.bisect.syntax import WHAT_RUNS
from samerun.core.formats.document import Platform
from samerun.core.plan.values import program_spec
from samerun.errors import SamerunError
from samerun.project.derived_plans import Table
from samerun.sources.edits import hidden_from_git
from samerun.sources.folder import Folder
from samerun.sources.shape import check_names
from samerun.sources.single_files import copy_file, read_as_on_linux
from samerun.store.tree import Spool, Tree, files_of

CHECK = "repro"
DEFAULT_TIMEOUT = 60

_MAX_BYTES = 2**24
_METADATA = re.compile(r"^# /// script *\n((?:#(?: .*)?\n)*)# /// *$", re.MULTILINE)  # PEP 723
_HAS_TESTS = re.compile(r"^(?:async +)?def test|^class +(?:Test|\w+\(.*TestCase)", re.MULTILINE)
_MINORS = range(9, 16)


@dataclass(frozen=True)
class ScriptOptions:
    """What a script needs besides the package under test. These add to its PEP 723 metadata.

    Attributes:
        requirements: More packages, such as "numpy<2".
        inputs: More files or folders that it reads.
        timeout: The seconds after which one run counts as timed out.
        requirement_files: Requirements files or locks that list more packages.
        build_programs: The conda-forge packages that building the package under test needs.
    """

    requirements: Sequence[str] = ()
    inputs: Sequence[str | os.PathLike[str]] = ()
    timeout: int | None = None
    requirement_files: Sequence[str | os.PathLike[str]] = ()
    build_programs: Sequence[str] = ()


@dataclass(frozen=True)
class Script:
    """A copy of the user's script, and all that a plan must say to run it."""

    given: str  # as the user named it, perhaps with a test's name
    path: str  # in `files`
    files: Tree
    text: str  # the code, for people to read
    python: str
    requirements: list[Requirement]
    options: ScriptOptions
    language: Language = "python"
    interpreter: tuple[str, ...] = PYTHON  # the words before its path in the command
    hidden: dict[str, str] = field(default_factory=dict)  # as from `hidden_from_git`

    @property
    def is_pytest(self) -> bool:
        """Whether pytest runs it: it has tests, and either is named so or does not call them."""
        if self.interpreter != PYTHON:
            return False
        if "::" in self.given or not _HAS_TESTS.search(self.text):
            return "::" in self.given
        is_named = re.fullmatch(r"test_.*|.*_test\.py", Path(self.path).name)
        return bool(is_named or not re.search(r"__main__|^test\w*\(", self.text, re.MULTILINE))

    def plan(self, package: str | None, platform: Platform) -> Table:
        """A plan without snapshots. The script's own requirement of `package` is left out.

        Its extras and the build programs are keys of a snapshot, so `snapshot_keys` has them.
        """
        named = [(canonicalize_name(needed.name), str(needed)) for needed in self.requirements]
        lines = [line for name, line in named if name != package]
        target = f"./{self.path}" if self.path.startswith(("-", "+", "@")) else self.path
        how: Table
        if self.is_pytest:
            if package != "pytest" and "pytest" not in dict(named):
                lines.append("pytest")
            how = {"pytest": [target + "".join(self.given.partition("::")[1:])]}
        else:
            how = {"command": [*self.interpreter, target]}
            how |= {"env": {"PYTHONUNBUFFERED": "1"}}  # so that an exception ends the log
        inputs = {"inputs": [*map(glob.escape, self.files)]}
        return {
            "name": "bisect",
            "python": self.python,
            "platforms": platform,
            "requirements": lines,
            "checks": {CHECK: inputs | how | {"timeout": self.options.timeout or DEFAULT_TIMEOUT}},
        }

    def snapshot_keys(self, package: str | None) -> Table:
        """The keys that the script adds to each snapshot of `package` that has a source."""
        keys = {"extras": self.extras_of(package), "build_programs": [*self.options.build_programs]}
        return {key: value for key, value in keys.items() if value}

    def extras_of(self, package: str | None) -> list[str]:
        own = (each for each in self.requirements if canonicalize_name(each.name) == package)
        return sorted({extra for each in own for extra in each.extras})

    def command(self, *more: str, python: str | None = None) -> str:
        """The `samerun bisect` command that runs this script in the same way, or on `python`."""
        words = [self.given, *more, "--python", python or self.python]
        for requirement in self.options.requirements:
            words += ["--with", requirement]
        for path in self.options.requirement_files:
            words += ["--requirements", os.fspath(path)]
        for program in self.options.build_programs:
            words += ["--build-program", program]
        for path in self.options.inputs:
            words += ["--input", os.fspath(path)]
        if self.options.timeout:
            words += ["--timeout", str(self.options.timeout)]
        return shlex.join(["samerun", "bisect", *words])


def read_script(
    given: str, package: str | None, python: str | None, options: ScriptOptions, scratch: Path
) -> Script:
    """Copy the script and its inputs. They need not be in Git, and Git may ignore them."""
    file, here = _script_file(given.partition("::")[0]), Path.cwd()
    root = here if file.is_relative_to(here) else file.parent
    path, content = file.relative_to(root).as_posix(), read_as_on_linux(file)
    metadata = _metadata(path, readable_code(file, content))
    python = python or _python(path, metadata.get("requires-python", ""))
    code = runnable(file, content, python)
    if "::" in given and code.interpreter != PYTHON:
        raise SamerunError(
            f"{path} is no pytest file, so it has no test ids.", "Name only the file."
        )
    lines = [*metadata.get("dependencies", ()), *options.requirements, *filter(None, [package])]
    requirements = [*map(_requirement, lines), *code.requirements]
    for named in options.requirement_files:
        requirements += read_requirements(Path(named))
    _check_programs(options.build_programs)
    script = Script(
        given, path, {}, code.text, python, requirements, options, code.language, code.interpreter
    )
    above = Path(path).parents if script.is_pytest else ()
    conftests = [root / each / "conftest.py" for each in above]
    with Spool(scratch) as spool:
        script.files[path] = spool.add(content)
        for each in filter(Path.is_file, conftests):
            script.files[each.relative_to(root).as_posix()] = spool.add(read_as_on_linux(each))
    for named in options.inputs:
        script.files.update(_input(Path(os.path.abspath(named)), root, scratch))
    hidden = hidden_from_git(root, script.files)
    # This comes last, since an input folder may hold the notebook with all of its outputs.
    with Spool(scratch) as spool:
        if code.content != content:
            script.files[path] = spool.add(code.content)
        for name, helper in code.helpers.items():
            script.files[name] = spool.add(helper)
    check_names("The script and its inputs", script.files, "Rename it.")
    return replace(script, hidden=hidden)


def _script_file(named: str) -> Path:
    file = Path(named).absolute()
    if not file.is_file():
        raise SamerunError(f"{named} is not a file.", WHAT_RUNS)
    if file.stat().st_size > _MAX_BYTES:
        raise SamerunError(
            f"{file.name} is larger than 16 MiB.",
            "Give its data with --input. In a notebook, clear the outputs.",
        )
    return Path(os.path.normpath(file))


def _input(path: Path, root: Path, scratch: Path) -> Tree:
    if not (path.exists() and path.is_relative_to(root)):
        raise SamerunError(f"The input {path} is not in {root}.", "Check its path, or move it.")
    name = path.relative_to(root).as_posix()
    if path.is_dir():
        folder = Folder(root, lambda inner: "/.samerun/" in f"/{inner}", scratch)
        return {**files_of(folder.copy([glob.escape(name)], f"The input {name}"))}
    return {name: copy_file(path, scratch)}


def _metadata(path: str, text: str) -> Table:
    found = _METADATA.search(text)
    try:
        if not found and re.search(r"^# /// script *$", text, re.MULTILINE):
            raise ValueError("it does not end with the line `# ///`")
        metadata = tomllib.loads(re.sub(r"(?m)^# ?", "", found[1])) if found else {}
        lines = metadata.get("dependencies", [])
        if not (isinstance(lines, list) and all(isinstance(each, str) for each in lines)):
            raise ValueError("`dependencies` is not a list of strings")
    except (ValueError, RecursionError) as error:
        raise SamerunError(
            f"{path}: its `# /// script` block cannot be read: {error}.",
            "Fix it. PEP 723 describes it.",
        ) from None
    return metadata


def _requirement(line: str) -> Requirement:
    try:
        requirement = Requirement(line)
    except InvalidRequirement:
        raise SamerunError(
            f"{line!r} is not a requirement.", "Write it like numpy, numpy<2 or httpx[http2]."
        ) from None
    if requirement.url:
        raise SamerunError(f"{requirement.name} is given by URL.", "Name a release on an index.")
    return requirement


def _check_programs(programs: Sequence[str]) -> None:
    for program in programs:
        try:
            program_spec(program.strip().lower())
        except ValueError as error:
            raise SamerunError(f"--build-program: {error}.", "Give one for each option.") from None


def _python(path: str, bounds: object) -> str:
    """The Python that runs samerun, or else the nearest one that the script allows."""
    try:
        allowed = SpecifierSet(str(bounds))
    except InvalidSpecifier:
        allowed = SpecifierSet("<0")
    for minor in sorted(_MINORS, key=lambda each: (abs(each - sys.version_info.minor), -each)):
        if allowed.contains(f"3.{minor}.99") or allowed.contains(f"3.{minor}"):
            return f"3.{minor}"
    raise SamerunError(
        f"{path} requires Python {bounds}, and no Python from 3.9 on fits that.",
        "Correct its `requires-python`, or give --python.",
    )
