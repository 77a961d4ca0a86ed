"""Sessions over samerun's own plan, and for working on samerun. `./noxw -l` lists them."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

import nox

if find_spec("samerun") is None:
    # A nox that was installed on its own hands over to this checkout's.
    os.execv(Path(__file__).with_name("noxw"), sys.argv)

import samerun.sessions

samerun.sessions.register()

# With this set, an editable samerun would be compiled anew for every command.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

ENGINE_TESTS = [
    "tests/runtime/test_cache_limit.py::test_only_the_images_that_this_cache_loaded_leave_an_engine",
    "tests/runtime/test_choose.py",
    "tests/runtime/test_faults.py::test_a_container_that_waits_for_a_failing_build_is_removed",
    "tests/runtime/test_faults.py::test_a_docker_engine_that_goes_away",
    "tests/runtime/test_faults.py::test_ending_samerun_leaves_no_container_or_process",
    "tests/runtime/test_isolation.py",
    "tests/runtime/test_platform.py",
    "tests/hosts/test_rootless_podman.py",
    "tests/build/test_images.py",
    "tests/run/test_cwd_and_git.py",
    "tests/run/test_routed_runs.py::test_the_gateway_is_the_only_exit_and_keeps_the_key",
    "tests/cli/test_daily_use.py",
    "tests/release/test_release.py::test_a_release_verifies_and_any_changed_file_is_named",
    "tests/release/test_release.py::test_a_stranger_with_no_network_and_no_cache_gets_the_same_bytes",
    "tests/rerun/test_evaluations.py::test_a_stranger_replays_it_and_that_counts_for_no_threshold",
    "tests/bisect/test_commits.py::test_the_commit_behind_a_merge_is_the_one_that_git_finds",
    "tests/bisect/test_releases.py::test_it_searches_back_and_ends_in_a_plan_a_bundle_and_a_summary",
]


def install_for_development(session: nox.Session) -> None:
    """Install the tools, unless this virtualenv got them from the same pyproject.toml."""
    wanted, had = Path("pyproject.toml"), Path(session.virtualenv.location, "pyproject.toml")
    if not had.exists() or had.read_bytes() != wanted.read_bytes():
        # `install` would do nothing under -R, and the copy would then be a false record.
        pip = ["uv", "pip"] if session.venv_backend == "uv" else ["python", "-m", "pip"]
        session.run(*pip, "install", "--quiet", "--editable", ".[dev]", external=True)
        had.write_bytes(wanted.read_bytes())


@nox.session(default=False, reuse_venv=True)
def failover(session: nox.Session) -> None:
    """Show what a model failover does to a result. It needs no account."""
    session.install("--quiet", "--editable", ".[gateway]")
    session.run("python", "-m", "failover", *session.posargs, env={"PYTHONPATH": "diagnostics"})


@nox.session(default=False, reuse_venv=True)
def benchmark(session: nox.Session) -> None:
    """Measure samerun beside its peers, and draw the chart. It needs Docker and GNU time."""
    session.install("--quiet", "--editable", ".[benchmark]")
    session.run(
        "python",
        "benchmarks/peers.py",
        *(session.posargs or ["--chart", "docs/explanation/performance.png"]),
    )


@nox.session(default=False, reuse_venv=True)
def tests(session: nox.Session) -> None:
    """Run the tests. Arguments after -- go to pytest."""
    install_for_development(session)
    session.run("pytest", "--numprocesses=auto", "--dist=loadgroup", *session.posargs)


@nox.session(default=False, reuse_venv=True)
def quick(session: nox.Session) -> None:
    """Run the quick tests, which need no container. Arguments after -- go to pytest."""
    install_for_development(session)
    session.run("pytest", "--quick", "--numprocesses=auto", "--dist=worksteal", *session.posargs)


@nox.session(default=False, reuse_venv=True)
@nox.parametrize("engine", ["docker", "podman"], ids=["docker", "podman"])
def engines(session: nox.Session, engine: str) -> None:
    """Test on Docker with the containerd store, and on rootless Podman. It needs root."""
    install_for_development(session)
    chosen = session.posargs or ["--all", *ENGINE_TESTS]
    session.run("pytest", f"--engine={engine}", "--numprocesses=auto", "--dist=loadgroup", *chosen)


@nox.session(default=False, reuse_venv=True)
def windows(session: nox.Session) -> None:
    """Test a Windows Python under wine, against an engine of its own. It needs root."""
    install_for_development(session)
    files = [*Path("tests/hosts").glob("test_windows*.py"), "tests/hosts/test_other_disks.py"]
    chosen = session.posargs or sorted(map(str, files))
    session.run("pytest", "--all", "--numprocesses=auto", "--dist=loadgroup", *chosen)


@nox.session(default=False, reuse_venv=True)
def arm(session: nox.Session) -> None:
    """Release and rerun in an Arm machine under QEMU. It takes about 10 minutes."""
    install_for_development(session)
    session.run("pytest", "--capture=no", "tests/hosts/arm_tests.py", *session.posargs)


@nox.session(default=False, reuse_venv=True)
def lint(session: nox.Session) -> None:
    """Run ruff on all code, and strict mypy and the import contracts on the source."""
    install_for_development(session)
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    for platform in ("win32", "darwin"):  # the harness runs only on Linux
        cache = f"--cache-dir=.mypy_cache/{platform}"
        session.run("mypy", f"--platform={platform}", cache, "--exclude=/harness/")
    session.run("lint-imports", "--no-cache", "--no-logo")
