"""Read Hatch's environments. Each script that tests or lints becomes an `Environment`."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from samerun.init.declared import PYPROJECT, Declared
from samerun.init.environment import FOR_TESTS, Command, Environment, Runner, python_named
from samerun.init.hatch.matrices import Expanded, expand, lineage
from samerun.init.hatch.scripts import Scripts
from samerun.init.keys import check_types, unknown_keys
from samerun.project.settings_files import Table, at, read_toml, table, unusable

_HATCH_TEST = "hatch-test"
# What `hatch test` has unless the project says otherwise, as of Hatch 1.18.
_HATCH_TEST_DEFAULTS = {
    "template": _HATCH_TEST,
    "dependencies": [
        "coverage-enable-subprocess==1.0",
        "coverage[toml]~=7.11",
        "pytest~=9.0",
        "pytest-mock~=3.12",
        "pytest-randomly~=3.15",
        "pytest-rerunfailures~=14.0",
        "pytest-xdist[psutil]~=3.5",
    ],
    "scripts": {"run": "pytest{env:HATCH_TEST_ARGS:} {args}"},
}
_TESTS = re.compile(r"\b(pytest|py\.test|unittest|runtests|(manage\.py|django(-admin)?) test)\b")
_LINTS = re.compile(r"\b(ruff|mypy|sphinx|mkdocs)\b")
_SCRIPT_NAMES = ("test", "tests", "run", "pytest", "unit", "no-cov", "test-cov", "cov")


def read_hatch(declared: Declared) -> Runner | None:
    """The project's Hatch environments, if it has any."""
    in_own_file = read_toml(declared.folder / "hatch.toml")
    settings = table(declared.tool.get("hatch")) | in_own_file
    path = declared.folder / ("hatch.toml" if "envs" in in_own_file else PYPROJECT)
    top = "" if "envs" in in_own_file else "tool.hatch"
    if not (stated := check_types("hatch", settings, path, top).get("envs")):
        return None
    for name, own in stated.items():
        check_types("hatch environment", own, path, f"{top}.envs.{name}".lstrip("."))
    tables = {"default": {}} | stated
    tables[_HATCH_TEST] = _HATCH_TEST_DEFAULTS | stated.get(_HATCH_TEST, {})
    runner = Runner("Hatch", path.name, [])
    runner.left_out += [f"the setting {key}" for key in unknown_keys("hatch", settings)]
    try:
        for name in stated:
            if name == _HATCH_TEST or not name.startswith("hatch-"):
                runner.environments += _environments(tables, name, path)
            elif name.startswith(("hatch-static", "hatch-check")):
                runner.left_out.append(f"{name}, whose rules are partly Hatch's own")
    except ValueError as error:
        raise unusable(path, error) from None
    _prefer_named_tests(runner.environments)
    return runner


def _environments(tables: Table, name: str, path: Path) -> Iterator[Environment]:
    # Every environment inherits the default one's scripts, and few are meant to run them.
    meant = [one for one in lineage(tables, name) if one != "default"] or ["default"]
    stated = (tables[one].get(key, {}) for one in meant for key in ("scripts", "extra-scripts"))
    own_scripts = list(dict.fromkeys(script for scripts in stated for script in scripts))
    is_for_tests = bool(FOR_TESTS.search(name) or "matrix" in tables[name])
    for expanded in expand(tables, name):
        settings = check_types("hatch environment", expanded.settings, path, expanded.name)
        scripts = Scripts(expanded, {"HATCH_TEST_ARGS": _test_arguments(settings)})
        base = _without_scripts(name, expanded, scripts)
        own_scripts = [script for script in own_scripts if script in scripts.names]
        candidates = scripts.names if is_for_tests else own_scripts
        tests = _test_commands(name, settings, scripts, candidates)
        linting = [one for one in own_scripts if _calls(scripts.commands(one), _LINTS)]
        if tests or not linting:
            left_out = base.left_out + _further_tests(name, scripts, own_scripts, tests)
            yield replace(base, commands=base.commands + tests, left_out=left_out)
        for script in linting:
            commands = scripts.commands(script)
            yield replace(
                base,
                name=f"{base.name}:{script}",
                commands=base.commands + commands,
                not_for_tests="is not the script for the tests",
            )


def _without_scripts(name: str, expanded: Expanded, scripts: Scripts) -> Environment:
    """The environment as Hatch creates it, before any script runs."""
    settings = expanded.settings
    words = ["test" if name == _HATCH_TEST else name] if name != "default" else []
    for variable, value in expanded.variables.items():
        if variable != "python":
            words.append(variable + value if value[:1].isdigit() else value)
    python = python_named(settings.get("python", ""))
    environment = Environment(expanded.name, "-".join(words), python)
    lines = [*settings.get("dependencies", ()), *settings.get("extra-dependencies", ())]
    lines += [f"--group {group}" for group in settings.get("dependency-groups", ())]
    if not settings.get("skip-install") or settings.get("features"):
        lines.append(f".[{','.join(settings.get('features', ()))}]")
    if not isinstance(members := at(settings, "workspace", "members") or [], list):
        raise ValueError(f"workspace.members of {expanded.name} must be a list")
    for member in members:
        path = member if isinstance(member, str) else str(at(member, "path"))
        if "*" in path or at(member, "features") or at(settings, "workspace", "exclude"):
            environment.left_out.append(f"the workspace member {path}. Put it in `members`")
        else:
            lines.append(f"-e ./{path}")
    environment.installs = [scripts.filled(line) for line in lines]
    for key in ("pre-install-commands", "post-install-commands"):
        for line in settings.get(key, ()):
            environment.commands += scripts.commands(line)
    for key in unknown_keys("hatch environment", settings):
        environment.left_out.append(f"the setting {key}")
    if "linux" not in [platform.lower() for platform in settings.get("platforms") or ["linux"]]:
        environment.obstacle = "is for another platform"
    elif settings.get("type", "virtual") != "virtual":
        environment.left_out.append(f"what the plugin for the type {settings['type']} does")
    return environment


def _test_commands(
    name: str, settings: Table, scripts: Scripts, candidates: list[str]
) -> list[Command]:
    """The commands of the one script that stands for the environment's tests, if it has any."""
    if name == _HATCH_TEST and "run" in scripts.names:
        arguments = shlex.join(settings.get("default-args", ["tests"]))
        return scripts.commands(f"run {arguments}")
    usual = [script for script in _SCRIPT_NAMES if script in candidates]
    for script in [*usual, *candidates]:
        if _calls(commands := scripts.commands(script), _TESTS):
            return commands
    # Its users type `hatch run test:pytest`.
    return scripts.commands("pytest") if FOR_TESTS.fullmatch(name) else []


def _further_tests(name: str, scripts: Scripts, own: list[str], taken: list[Command]) -> list[str]:
    """In words, the scripts that run more than the tests `taken`. Usual names run the same."""
    found = []
    for script in own:
        others = [command for command in scripts.commands(script) if command not in taken]
        if script not in (*_SCRIPT_NAMES, "run-cov") and _calls(others, _TESTS):
            found.append(f"the script {script} of {name}, which also runs tests")
    return found


def _test_arguments(settings: Table) -> str:
    """What `hatch test` passes to pytest for these settings."""
    words = [*settings.get("extra-args", ())]
    if not settings.get("randomize"):
        words += ["-p", "no:randomly"]
    if settings.get("parallel"):
        words += ["-n", "logical"]
    if "retries" in settings:
        words += ["-r", "aR", "--reruns", str(settings["retries"])]
    if "retry-delay" in settings:
        words += ["--reruns-delay", str(settings["retry-delay"])]
    return f" {shlex.join(words)}" if words else ""


def _calls(commands: list[Command], programs: re.Pattern[str]) -> bool:
    return any(programs.search(" ".join(command.words)) for command in commands)


def _prefer_named_tests(environments: list[Environment]) -> None:
    """The default environment is for development, if another one is for the tests."""
    if any(FOR_TESTS.match(one.family) and _calls(one.commands, _TESTS) for one in environments):
        for environment in environments:
            if environment.name == "default":
                environment.not_for_tests = "is for development"
