"""Read the hooks of .pre-commit-config.yaml that can be checks without pre-commit.

pre-commit itself clones each hook's repository, which a cell cannot do.
"""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

import regex
import yaml

from samerun.core.text import short_list
from samerun.init.environment import Command, Environment, Runner
from samerun.project.settings_files import Table, at, listed, read_text, table, unusable

FILE = ".pre-commit-config.yaml"

# pre-commit fails if a hook edits a file, so these pass exactly where the hooks do.
_RUFF_HOOKS = {
    "ruff": ["ruff", "check", "--force-exclude", "--no-fix"],
    "ruff-check": ["ruff", "check", "--force-exclude", "--no-fix"],
    "ruff-format": ["ruff", "format", "--force-exclude", "--check"],
}
_ABOUT_FIXES = {"--fix", "--exit-non-zero-on-fix", "--exit-non-zero-on-format", "--show-fixes"}
_SECONDS_FOR_A_PATTERN = 0.1


def read_pre_commit(folder: Path, files: Sequence[str]) -> Runner | None:
    """The hooks, as environments. `files` are the project's."""
    path = folder / FILE
    if not (text := read_text(path)).strip():
        return None
    try:
        settings = yaml.load(text, yaml.BaseLoader)  # every value stays a string, as `rev: 1.10`
    except (yaml.YAMLError, RecursionError) as error:
        raise unusable(path, " ".join(str(error).split())[:200]) from None
    repos = at(settings, "repos")
    if not isinstance(repos, list) or not all(isinstance(at(one, "hooks"), list) for one in repos):
        raise unusable(path, "repos must be a list, and each entry needs a list of hooks")
    sources = [file for file in files if file.endswith((".py", ".pyi", ".ipynb"))]
    runner, others = Runner("pre-commit", FILE, []), []
    for repo in repos:
        for hook in map(table, repo["hooks"]):
            environment = _local_hook(hook) if repo.get("repo") == "local" else None
            environment = environment or _ruff_hook(repo, hook, text)
            if (
                environment
                and "entry" not in hook
                and not _sees_all(path, [settings, hook], sources)
            ):
                environment.obstacle = "looks at only some of the files"
            if hook.get("id") == "mypy" and repo.get("repo") != "local":
                obstacle = "runs mypy without the project's packages"
                commands = [Command(["mypy"])]
                runner.environments.append(
                    Environment("mypy", commands=commands, obstacle=obstacle)
                )
            elif environment and listed(hook.get("stages")) != ["manual"]:
                runner.environments.append(environment)
            else:
                others += listed(hook.get("id"))
    if others:
        runner.left_out.append(
            f"the hooks {short_list(dict.fromkeys(others), 8)}. pre-commit downloads its hooks, "
            "and a cell has no network. docs/how-to/cookbook.md shows how to make them local"
        )
    return runner


def _ruff_hook(repo: Table, hook: Table, text: str) -> Environment | None:
    name, rev = str(hook.get("id")), str(repo.get("rev"))
    # `pre-commit autoupdate --freeze` gives a commit, and its tag in a comment.
    frozen = re.search(rf"{re.escape(rev)}\W*# *(?:frozen: *)?(v\S+)", text)
    version = re.fullmatch(r"v?(\d+\.\d+\.\d+)", frozen[1] if frozen else rev)
    is_ruffs = "ruff-pre-commit" in str(repo.get("repo")) and name in _RUFF_HOOKS
    if not (is_ruffs and version) or "entry" in hook:
        return None
    arguments = [word for word in listed(hook.get("args")) if word not in _ABOUT_FIXES]
    words = _RUFF_HOOKS[name] + [word for word in arguments if word not in _RUFF_HOOKS[name]]
    installs = [f"ruff=={version[1]}"]
    return Environment(
        name, installs=installs, commands=[Command(words)], not_for_tests="is a hook"
    )


def _local_hook(hook: Table) -> Environment | None:
    """A hook such as `uv run mypy`, which says what it needs and which files it looks at."""
    entry = str(hook.get("entry"))
    if str(hook.get("pass_filenames")).lower() != "false":
        return None
    if not re.fullmatch(r"(uv|poetry|pdm) run [^'\"\\]*\b(mypy|ruff)\b[^'\"\\]*", entry):
        return None
    command = Command([*shlex.split(entry), *listed(hook.get("args"))])
    return Environment(str(hook.get("id")), commands=[command], not_for_tests="is a hook")


def _sees_all(path: Path, filters: list[Table], sources: Sequence[str]) -> bool:
    """Whether pre-commit's `files` and `exclude` let every one of the `sources` through."""
    for settings in filters:
        for key, must_match in (("files", True), ("exclude", False)):
            if key not in settings:
                continue
            try:
                pattern = regex.compile(settings[key])
                for file in sources:
                    if bool(pattern.search(file, timeout=_SECONDS_FOR_A_PATTERN)) != must_match:
                        return False
            except (regex.error, TypeError, TimeoutError):
                raise unusable(path, f"{key} is not a usable regular expression") from None
    return True
