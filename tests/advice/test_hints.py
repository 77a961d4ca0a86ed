"""A log leads to the project's own extra or group, an older compiler, or a server."""

from types import SimpleNamespace

from samerun.advice.compilers import older_compiler
from samerun.advice.servers import missing_server
from samerun.core.plan.parse import parse_plan
from samerun.run.module_hints import module_hints
from samerun.store.tree import Spool

PLAN = b"""name = "shop"
python = "3.11"
groups = ["dev"]
snapshots.current.path = "."
checks.tests.pytest = []
"""
PYPROJECT = b"""[project.optional-dependencies]
all = ["argon2-cffi", "rich"]
safe = ["argon2-cffi >=23"]
[dependency-groups]
formats = ["PyYAML"]
"""


def test_the_projects_own_extras_and_groups_come_before_a_guess(tmp_path):
    log = "\n".join(f"ModuleNotFoundError: No module named '{m}'" for m in ("argon2", "yaml", "x"))
    with Spool(tmp_path) as spool:
        tree = {"pyproject.toml": spool.add(PYPROJECT)}
    workdir = SimpleNamespace(tree=tree, names=set)
    plan = parse_plan(PLAN, "samerun.toml")
    extra, group, guess = module_hints(log, plan, "current", workdir, (), tmp_path)
    assert extra.endswith('[snapshots.current], and run `samerun lock`: extras = ["safe"]')
    assert group.endswith('groups = ["dev", "formats"]')
    assert guess.endswith('requirements = ["x"]')


def test_only_errors_that_were_once_warnings_ask_for_an_older_compiler():
    log = "a.c:9:3: error: initialization makes integer from pointer [-Wint-conversion]"
    assert older_compiler(log, ["git", "gcc"]).endswith('programs = ["git", "gcc<14"]')
    assert not older_compiler(log.replace("error", "warning"), [])
    assert not older_compiler(log.replace("-W", "-Werror="), [])


def test_a_refused_connection_to_postgresql_says_how_to_start_it():
    log = 'connection to server at "127.0.0.1", port 5432 failed: Connection refused'
    assert 'programs = ["postgresql"]' in missing_server(log)
    assert not missing_server("Connection refused")
