"""One plan and one set of locks for x86-64 and Arm machines."""

import asyncio
import shutil

import pytest
from hypothesis import given, strategies as st

from samerun import api
from samerun.lock.keeping import solve_keeping
from support.small_projects import ANY_CHECK, HEAD, HERE, commit, lock_of, make_sdist, pyproject
from support.two_platforms import ARM, BOTH, ON_ARM, X86, locked_versions
from support.wheels import make_wheel

APP = '[snapshots.app]\npypi = "app>=1"\n'


@pytest.mark.parametrize(("first", "second"), [(X86, ARM), (ARM, X86)])
def test_a_new_platform_keeps_every_version_that_it_has(project, shelves, first, second):
    shelves.wheel("app", "1.0", X86, ARM, requires=["fast", "pure", "rare", "source"])
    shelves.wheel("fast", "1.0", X86, ARM)
    shelves.wheel("pure", "1.0")
    shelves.wheel("rare", "1.0", first)
    shelves.wheel("source", "1.0", first)
    make_sdist(shelves.wheels, "source", "1.0", {})
    shelves.conda("grep", "2", first)
    shelves.conda("sed", "2", first)
    shelves.conda("sed", "2", second, depends=["less >=3"])
    for platform in (X86, ARM):
        shelves.conda(f"headers_{platform}", "1", "noarch")
        shelves.conda("bash", "2", platform, depends=[f"headers_{platform}"])
    project.plan(HEAD, f'platforms = "{first}"', APP, ANY_CHECK)
    project.samerun("lock")
    before = locked_versions(project, first)

    for name in ("app", "fast", "pure", "rare", "source"):
        shelves.wheel(name, "2.0", X86, ARM)
    for name in ("bash", "grep", "less", "tzcode"):
        shelves.conda(name, "3")
    shelves.conda("python", "3.11.2")
    shelves.conda(f"headers_{second}", "2", "noarch")
    project.plan(HEAD, BOTH, APP, ANY_CHECK)
    said = project.samerun("lock").err

    assert locked_versions(project, first) == before
    kept = {name.replace(first, second): version for name, version in before.items()}
    # sed 2 needs another less there, so only one of the two can stay.
    lost = {"rare": "2.0", "source": "2.0", "grep": "3", "sed": "1"}
    assert locked_versions(project, second) == kept | lost
    for name, version in lost.items():
        on = {first: before[name], second: version}
        assert f"{name} is {on[X86]} on {X86}, and {on[ARM]} on {ARM}" in said
    assert said.count(f" on {X86}") == len(lost)
    (locked,) = lock_of(project, "snapshots")["snapshots"].values()
    assert [source["archive"]["version"] for source in locked["sources"]] == ["1.0", "1.0"]

    images = lock_of(project, "containers")
    assert "platforms" not in project.samerun("lock").err
    assert lock_of(project, "containers") == images


def test_a_platform_that_the_plan_lacks_gets_its_line(project):
    project.plan(HEAD, f'platforms = "{ARM}"', APP, ANY_CHECK)
    assert project.samerun("run", status=2).err.rstrip().endswith(BOTH)


def test_only_the_other_platforms_trouble_is_blamed_on_it(project, shelves):
    shelves.wheel("app", "1.0", X86)
    project.plan(HEAD, BOTH, APP, ANY_CHECK)
    assert f'platforms = ["{X86}"]' in project.samerun("lock", status=2).err
    project.plan(HEAD, f'platforms = ["{ARM}", "{X86}"]', APP.replace("app>", "typo>"), ANY_CHECK)
    assert "platforms" not in project.samerun("lock", status=2, within=ON_ARM).err


def test_given_wheels_of_one_platform_lock_both(project, shelves):
    shelves.wheel("pure", "1.0")
    tag = "cp311-cp311-manylinux2014_x86_64"
    make_wheel(project.folder / "built", "app", "1.0", tag=tag, requires=["pure"])
    project.plan(HEAD, BOTH, '[snapshots.app]\nwheels = "built/*.whl"', ANY_CHECK)
    project.samerun("lock")
    assert locked_versions(project, ARM)["pure"] == "1.0"


@pytest.mark.parametrize(
    ("machine", "platforms"), [("x86_64", [X86]), ("arm64", [X86, ARM]), ("ARM64", [X86, ARM])]
)
def test_init_writes_a_plan_for_this_machine(project, monkeypatch, machine, platforms):
    monkeypatch.setattr("platform.machine", lambda: machine)
    commit(project, {"test_it.py": "def test_it(): pass"})
    api.init(plan := project.folder / "samerun.toml")
    assert api.read_plan(plan).platforms == platforms
    assert BOTH in plan.read_text()


def test_init_needs_no_cache(project, monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "arm64")
    commit(project, {"test_it.py": "def test_it(): pass"})
    monkeypatch.setenv("SAMERUN_CACHE", str(project.folder / "test_it.py/cache"))
    api.init(plan := project.folder / "samerun.toml")
    assert api.read_plan(plan).platforms == [X86, ARM]


@pytest.mark.long
@pytest.mark.container
def test_either_machine_writes_the_same_locks(project, channel):
    project.environment["SAMERUN_RUNTIME"] = "bubblewrap"  # an engine names its own platform
    settings = pyproject("tiny", ["flit_core"], "flit_core.buildapi")
    commit(project, {"pyproject.toml": settings, "README.md": "", "tiny.py": ""})
    project.plan(HEAD, BOTH, HERE, ANY_CHECK)
    project.samerun("lock")
    locks = [lock_of(project, kind) for kind in ("containers", "snapshots")]
    for _ in ("with the locks", "without"):
        (cell,) = project.samerun("run", "--json", within=ON_ARM).json["cells"]
        assert cell["platform"] == ARM
        assert [lock_of(project, kind) for kind in ("containers", "snapshots")] == locks
        shutil.rmtree(project.folder / "samerun.lock")


@given(st.lists(st.sets(st.sampled_from("abcdefgh"), min_size=1, max_size=3), max_size=5))
def test_every_wish_is_kept_that_fits_those_before_it(conflicts):
    async def solve(wishes):
        if any(conflict <= set(wishes) for conflict in conflicts):
            raise LookupError
        return wishes

    due = []
    for wish in "abcdefgh":
        if not any(conflict <= {*due, wish} for conflict in conflicts):
            due.append(wish)
    assert asyncio.run(solve_keeping(solve, "abcdefgh", LookupError)) == due
