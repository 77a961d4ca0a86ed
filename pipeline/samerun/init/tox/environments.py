"""Read tox's environments."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from samerun.core.text import short_list
from samerun.init.environment import Command, Environment, Must, Runner, names_python, python_named
from samerun.init.keys import unknown_keys
from samerun.init.matrix import short_name
from samerun.init.tox.settings import ToxSettings
from samerun.init.tox.source import ToxSource, setting
from samerun.project.settings_files import listed

_KNOWN_PLUGINS = re.compile(
    r"(tox(-uv(-bare)?|-gh(-actions)?)?|virtualenv|pip|setuptools)(?![\w-])"
)
_RUNNERS = ("", "virtualenv", "uv-venv-runner", "uv-venv-lock-runner")
_COMMAND_KEYS = ("extra_setup_commands", "commands_pre", "commands", "commands_post")
_BY_PREFIX: dict[str, Must] = {"!": "fail", "-": "run"}


def read_tox(folder: Path, pythons: Sequence[str]) -> Runner | None:
    """The project's tox environments, if it has settings for tox. `pythons` are the plan's."""
    if not (source := ToxSource.find(folder)):
        return None
    with source.naming_the_file():
        environments = [_environment(source, name) for name in source.names()]
        # The plain environment runs on any Python, as `tox -e py314` would.
        usable = [environment for environment in environments if environment.python is not None]
        plain = {environment.python for environment in usable if not environment.family}
        if not usable or (plain and "" not in plain):
            missing = [version for version in map(short_name, pythons) if version not in plain]
            environments += [_environment(source, f"py{one.replace('.', '')}") for one in missing]
        listed_names = {environment.name for environment in environments}
        for name in source.other_names():
            if name not in listed_names:
                environments.append(_environment(source, name))
                environments[-1].not_for_tests = "is not in the `env_list`"
    left_out = [f"the setting {key}" for key in unknown_keys("tox", source.core)]
    for key in source.build_keys():
        left_out.append(f"the setting {key} of the wheel's build")
    for line in listed(setting(source.core, "requires")):
        if (plugin := re.match(r"[\w.-]+", line)) and not _KNOWN_PLUGINS.match(line):
            left_out.append(f"what the plugin {plugin[0]} does")
    return Runner("tox", source.path.name, environments, left_out)


def _environment(source: ToxSource, name: str) -> Environment:
    settings = ToxSettings(source, name)
    factors = name.split("-")
    pythons = [factor for factor in factors if names_python(factor) and not factor.isdigit()]
    named = [python for python in map(python_named, pythons) if python != ""]
    fallback = [*settings.words("base_python"), *settings.words("default_base_python"), ""]
    environment = Environment(
        name,
        family="-".join(factor for factor in factors if factor and factor not in pythons),
        python=named[0] if named else python_named(fallback[0]),
        obstacle=_obstacle(settings),
    )
    if settings.text("runner") == "uv-venv-lock-runner":
        environment.commands.append(Command(_uv_sync(settings)))
    else:
        environment.installs = _installs(source, settings)
        # Its options, such as `-c`, apply to all that tox installs.
        words = settings.strings("install_command")
        if words := shlex.split(" ".join(words)) if source.is_ini else words:
            if "install" in words:
                arguments = words[words.index("install") + 1 :]
                environment.commands.append(Command(["pip", "install", *arguments]))
            else:
                environment.left_out.append("the setting install_command")
    variables, folder = settings.variables(), settings.text("change_dir")
    for key in _COMMAND_KEYS:
        for first, *rest in settings.commands(key):
            words = [*filter(None, [first.lstrip("-!")]), *rest]
            if words:
                must: Must = _BY_PREFIX.get(first[:1], "pass")
                environment.commands.append(Command(words, variables, folder, must))
    keys = {key: None for table in source.tables(name) for key in table}
    for key in unknown_keys("tox environment", keys):
        if source.value(name, key) not in (None, False, "", "false", "False"):
            environment.left_out.append(f"the setting {key}")
    for file in settings.private_files:
        environment.left_out.append(f"the variables of {file}, which is not in Git")
    if passed := short_list(settings.words("pass_env"), 100):
        environment.left_out.append(f"the variables that it passes on ({passed})")
    return environment


def _obstacle(settings: ToxSettings) -> str:
    try:
        if not re.fullmatch(settings.text("platform") or ".*", "linux"):
            return "is for another platform"
    except re.error:
        raise ValueError(f"platform of {settings.name} is not a regular expression") from None
    if settings.text("runner") not in _RUNNERS:
        return "has a runner from a plugin"
    return "is allowed to fail" if settings.flag("ignore_outcome") else ""


def _installs(source: ToxSource, settings: ToxSettings) -> list[str]:
    lines = settings.strings("deps")
    lines += [f"--group {name}" for name in settings.words("dependency_groups")]
    for line in settings.strings("constraints"):
        lines.append(line if line.startswith("-c") else f"-c {line}")
    if resolution := settings.text("uv_resolution"):
        lines.append(f"--resolution {resolution}")
    stated = [setting(source.core, key) for key in ("no_package", "skipsdist")]
    has_no_package = any(str(value).lower() in ("true", "1", "yes", "on") for value in stated)
    is_skipped = settings.flag("skip_install") or settings.text("package") == "skip"
    if not is_skipped and (not has_no_package or settings.flag("use_develop")):
        lines.append(f".[{','.join(settings.words('extras'))}]")
    return lines


def _uv_sync(settings: ToxSettings) -> list[str]:
    """The command with which tox-uv's lock runner installs."""
    words = ["uv", "sync"]
    groups = settings.words("dependency_groups")
    without_defaults = settings.flag("no_default_groups")
    if without_defaults or (without_defaults is None and groups):
        words.append("--no-default-groups")
    if resolution := settings.text("uv_resolution"):
        words.append(f"--resolution={resolution}")
    words += [f"--extra={name}" for name in settings.words("extras")]
    words += [f"--group={name}" for name in groups]
    words += [f"--only-group={name}" for name in settings.words("only_groups")]
    return words + settings.words("uv_sync_flags")
