"""Follow the commands that install packages: those of pip, uv, Poetry and PDM."""

import re
import shlex
from collections.abc import Sequence
from contextlib import suppress

from packaging.utils import canonicalize_name

from samerun.init.environment import UNKNOWN
from samerun.init.needs import Needs
from samerun.project.settings_files import at, table

Options = list[tuple[str, str]]

_TAKES_A_VALUE = re.compile(
    r"-[rcefipPGECw]|--(requirements?|constraints?|editable|find-links|([\w-]+-)?(url|index)"
    r"|(only-|no-)?group|(no-)?extras?|with(out|-requirements|-editable)?|only|from|package|python"
    r"|(only|no)-binary|resolution|prerelease|exclude-newer|directory|project|env-file|overrides?"
    r"|[\w-]+-(package|strategy|preference)|config-settings?|progress-bar|link-mode|lockfile)"
)
_HARMLESS = re.compile(
    r"-[qv]+|-[npd]|--(locked|frozen(-lockfile)?|quiet|verbose|active|isolated|(in)?exact|sync|dev"
    r"|python(-preference)?|no-(editable|interaction|ansi|progress|cache|root|self|install-project)"
    r"|(reinstall|refresh)(-package)?|compile(-bytecode)?|link-mode|check|clean|no-lock|offline)"
)
_PIP = re.compile(r"(uv pip|pip[\d.]*) (install|sync)( |$)")
_SYNCS = {("uv", "sync"), ("poetry", "install"), ("poetry", "sync")}
_SYNCS |= {("pdm", "install"), ("pdm", "sync")}


def is_installation(words: Sequence[str]) -> bool:
    """Whether the command installs packages."""
    return bool(_PIP.match(" ".join(words))) or tuple(words[:2]) in _SYNCS


def install(words: Sequence[str], needs: Needs, file: str) -> None:
    """Add to `needs` what a command installs, for which `is_installation` holds."""
    if found := _PIP.match(" ".join(words)):
        _pip_install(words[len(found[0].split()) :], needs, file)
    else:
        _sync(words[0], _split(words[2:])[0], needs, file)
    if UNKNOWN in "".join(words):
        needs.notes.append(f"Left out: a part of `{words[0]} {words[1]}` in {file}.")


def without_launcher(words: list[str], needs: Needs, file: str) -> list[str]:
    """The command that `uv run` or the like starts. What that installs is added to `needs`."""
    if words[:3] == ["uv", "tool", "run"]:
        words = ["uvx", *words[3:]]
    if words[0] == "uvx":
        options, rest = _split(words[1:], stop=True)
        if not rest:
            return words
        packages = [dict(options).get("--from", rest[0].removesuffix("@latest").replace("@", "=="))]
        needs.add(file, packages + [value for option, value in options if option == "--with"])
        return [rest[0].partition("@")[0], *rest[1:]]
    if words[0] not in ("uv", "poetry", "pdm") or words[1:2] != ["run"]:
        return words
    options, rest = _split(words[2:], stop=True)
    if not rest:
        return words
    if ("-m", "") in options or ("--module", "") in options:
        rest = ["python", "-m", *rest]
        options = [pair for pair in options if pair[0] not in ("-m", "--module")]
    elif rest[0].endswith(".py"):
        rest = ["python", *rest]
    # Only uv installs before it runs. The others rely on an earlier command, or on the user.
    if words[0] == "uv" or needs.is_empty:
        _sync(words[0], options, needs, file)
    script = at(needs.declared.tool, "pdm", "scripts", rest[0]) if words[0] == "pdm" else None
    for key in sorted(table(script).keys() & {"env", "env_file", "working_dir"}):
        needs.notes.append(f"Left out of PDM: {key} of the script {rest[0]}.")
    return rest if script is None else _pdm_script(script) + rest[1:]


def _pdm_script(script: object) -> list[str]:
    command = script if isinstance(script, str) else at(script, "cmd")
    with suppress(ValueError):
        if isinstance(command, str):
            command = shlex.split(re.sub(r"\{args:?([^}]*)\}", r"\1", command))
    return [*map(str, command)] if isinstance(command, list) and command else ["pdm", UNKNOWN]


def _split(words: Sequence[str], stop: bool = False) -> tuple[Options, list[str]]:
    """A command's options with their values, and its other words. `stop` ends at the first word."""
    options, others, remaining = Options(), list[str](), iter(words)
    for word in remaining:
        if word == "--" or (stop and not word.startswith("-")):
            return options, [*others, *([] if word == "--" else [word]), *remaining]
        if not word.startswith("-"):
            others.append(word)
        elif found := re.fullmatch(r"(--[\w-]+)=(.*)|(-[rceifGE])=?(.+)|-d(G)(.*)", word):
            option, value = found[1] or found[3] or "-G", found[2] or found[4] or found[6]
            options.append((option, value or next(remaining, "")))
        elif _TAKES_A_VALUE.fullmatch(word) and word != "--no-index":
            options.append((word, next(remaining, "")))
        else:
            options.append((word, ""))
    return options, others


def _pip_install(arguments: Sequence[str], needs: Needs, file: str) -> None:
    options, lines = _split(arguments)
    for option, value in options:
        if value == "pyproject.toml" and option in ("-r", "--requirement"):
            lines.append(".")
        elif option == "--extra":
            lines.append(f".[{value}]")
        elif option != "--no-deps":
            singular = re.sub(r"(requirement|constraint)s$", r"\1", option)
            lines.append(f"{singular} {value}")
    known = [line for line in lines if UNKNOWN not in line and line != "pip"]
    had_project = needs.has_project
    needs.add(file, known)
    if ("--no-deps", "") in options:
        needs.has_project = had_project
        if any(not re.match(r"(-e |--editable )?(\.|/src)/?(\[|$)", line) for line in known):
            needs.notes.append(f"Left out: the installer's option --no-deps in {file}.")


def _sync(tool: str, options: Options, needs: Needs, file: str) -> None:
    """Add what `uv sync`, `poetry install` or `pdm install` installs with these options."""
    declared = needs.declared
    defaults, has_project = declared.default_groups(tool), True
    groups, without, extras = list[str](), list[str](), list[str]()
    is_synced = True
    for option, value in options:
        names = [str(canonicalize_name(name)) for name in re.findall(r"[\w.-]+", value)]
        match tool, option:
            case "uv", "--with" | "-w":
                needs.add(file, re.split(r",(?![^\[]*\])(?=\s*[A-Za-z])", value))
            case "uv", "--with-editable" | "--resolution":
                needs.add(file, [f"{option.replace('with-', '')} {value}"])
            case "uv", "--with-requirements":
                needs.add(file, [f"-r {value}"])
            case "uv", "--no-sync" | "--no-project":
                is_synced = False
            case "uv", "--all-packages" if declared.is_workspace_top:
                needs.members += declared.member_patterns if declared.is_project else []
            case "uv", "--package" if names == [declared.name]:
                pass
            case "uv", "--only-group" | "--only-dev":
                defaults, has_project = [], False
                groups += names or ["dev"]
            case "poetry", "--only":
                defaults, has_project = [], "main" in names
                groups += [name for name in names if name != "main"]
            case "pdm", "-G" | "--group" | "--with":
                chosen = [*declared.extras()] if value == ":all" else names
                extras += [name for name in chosen if name not in declared.groups]
                groups += [name for name in chosen if name in declared.groups]
                defaults = [] if groups else defaults
            case _, "--group" | "--with":
                groups += names
            case _, "--no-group" | "--without" | "--no-dev" | "--no-extra":
                without += names or ["dev"]
            case _, "--no-default-groups" | "--prod" | "--production":
                defaults = []
            case _, "--all-groups":
                groups += declared.own_groups
            case _, "--extra" | "--extras" | "-E":
                extras += names
            case _, "--all-extras":
                extras += declared.extras()
            case _ if not _HARMLESS.fullmatch(option):
                needs.notes.append(f"Left out: {tool}'s option {option} in {file}.")
    if not is_synced:
        return
    needs.has_project |= has_project
    # uv locks anew for another resolution, and with these options.
    upgrades = any(option in ("-U", "--upgrade") for option, _ in options)
    needs.follows_lock = not (needs.resolution or upgrades)
    for name in [*defaults, *groups]:
        if name not in without:
            needs.add_group(name)
    for name in extras:
        if name not in without:
            needs.add_extra(name)
