"""Reruns of a bundle on a machine of another platform, in real containers.

The Arm machine is pretended: its channel has x86-64's packages under Arm's names. So is an engine
that emulates, which claims to be an Arm machine's.
"""

import json
from pathlib import Path

import pytest

from samerun import api
from support.cluster import cluster
from support.engines import DOCKER_SOCKET, EngineProxy
from support.simulator import read_zip
from support.small_projects import HEAD, commit, lock_of, public_key
from support.two_platforms import ARM, BOTH, MACHINES, ON_ARM, X86
from support.wheels import make_wheel

pytestmark = pytest.mark.container

APP = '[snapshots.app]\npypi = "app==1.0"\n'
CHECK = '[checks.adds]\ncommand = ["python", "-c", "import fast; assert fast.add(1, 1) == 2"]\n'
FAILS = '[[checks.adds.expect]]\ntests = "command"\nmatch = "AssertionError"\n'
RIGHT, WRONG = "add = int.__add__", "add = int.__sub__"
RERUN = ("rerun", "dist/demo.zip", "--output", "second.zip")


@pytest.fixture(autouse=True)
def on_bubblewrap(project):
    """An engine would name its own platform, whatever the machine pretends."""
    project.environment["SAMERUN_RUNTIME"] = "bubblewrap"


@pytest.fixture
def publish(project, tmp_path):
    """Puts compiled wheels of `fast`, and of an `app` that needs it, on the only index."""
    folder = tmp_path / "wheels"
    project.environment |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(folder)}

    def publish(code_by_platform, version="1.0"):
        for platform, code in code_by_platform.items():
            tag = f"cp311-cp311-manylinux2014_{MACHINES[platform]}"
            make_wheel(folder, "app", version, tag=tag, requires=["fast"])
            make_wheel(folder, "fast", version, {"fast.py": code}, tag=tag)

    return publish


@pytest.fixture
def arm_engine(project, tmp_path_factory):
    """Settings that lead to an engine for Arm, which runs x86-64's programs too."""
    with EngineProxy(tmp_path_factory.mktemp("p") / "s", claims={"Arch": "arm64"}) as proxy:
        yield {"DOCKER_HOST": proxy.address, "SAMERUN_RUNTIME": "docker"}


def substituted(comparison):
    """The files of Python packages that a comparison's JSON says were substituted."""
    (across,) = comparison["platforms"]
    pairs = [swap for swap in across["substituted"] if swap["old"] and swap["new"]]
    return [swap["new"]["file"] for swap in pairs if swap["new"]["origin"] == "pypi"]


def test_a_native_rerun_keeps_the_versions_and_is_never_the_same(project, channel, publish):
    publish({X86: RIGHT, ARM: RIGHT})
    project.plan(HEAD, APP, CHECK)
    project.samerun("release")
    publish({ARM: WRONG}, "2.0")
    done = project.samerun(*RERUN, "--json", within=ON_ARM, status=3)
    comparison = done.json["comparison"]
    assert (comparison["result"], comparison["keys"]) == ("incomparable", 1)
    assert comparison["platforms"][0]["outcomes"] == "agree"
    assert substituted(comparison) == [
        f"{name}-1.0-cp311-cp311-manylinux2014_aarch64.whl" for name in ("app", "fast")
    ]
    assert f"The tests' outcomes on {ARM} agree with those on {X86}." in done.err

    verified = api.verify(project.folder / "second.zip", public_key(project), in_toto=True)
    assert verified.in_toto.agrees and substituted(verified.document()) == substituted(comparison)
    assert [warning[:20] for warning in verified.warnings] == ["It is a rerun on lin"]


@pytest.mark.long
def test_a_bug_of_one_platform_can_be_followed_up(project, channel, publish):
    publish({X86: WRONG, ARM: RIGHT})
    project.plan(HEAD, f'platforms = "{ARM}"', APP, CHECK)
    project.samerun("release", "--full", within=ON_ARM)
    done = project.samerun(*RERUN, status=1)
    assert f"outcomes on {X86} differ from those on {ARM}.\n" in done.out
    assert "adds/app/3.11: test command: passed -> failed" in done.out

    again = ("rerun", "second.zip", "--json", "--output")
    confirmed = project.samerun(*again, "third.zip").json["comparison"]
    assert (confirmed["result"], confirmed["keys"]) == ("same", 0)
    back = project.samerun(*again, "back.zip", within=ON_ARM, status=1).json
    assert back["cells"][0]["status"] == "as-expected"
    project.samerun("unpack", "second.zip", "unpacked")
    ran = project.samerun("run", "--locked", "--plan", "unpacked/samerun.toml", "--json", status=1)
    assert ran.json["cells"][0]["platform"] == X86


@pytest.mark.long
def test_locks_for_both_platforms_are_used_as_they_are(project, channel, publish):
    publish({X86: RIGHT, ARM: RIGHT})
    project.plan(HEAD, BOTH, APP, CHECK)
    project.samerun("release")
    done = project.samerun(*RERUN, "--json", within=ON_ARM, status=3)
    assert len(substituted(done.json["comparison"])) == 2
    files, lock = read_zip(project.folder / "second.zip"), "containers/demo.lock.json"
    assert json.loads(files[lock]) == lock_of(project, "containers")


@pytest.mark.long
def test_nothing_is_written_if_a_version_cannot_be_had(project, channel, publish):
    publish({X86: RIGHT})
    project.plan(HEAD, APP, CHECK)
    project.samerun("release")
    publish({ARM: RIGHT}, "2.0")
    said = project.samerun(*RERUN, within=ON_ARM, status=2).err
    assert f"cannot be rerun on {ARM} with its versions. app 1.0 has no wheel for" in said
    publish({X86: WRONG, ARM: RIGHT})
    assert "Do not rely on this bundle" in project.samerun(*RERUN, within=ON_ARM, status=1).err
    assert not (project.folder / "second.zip").exists()


@pytest.mark.long
def test_a_bundle_gets_no_package_of_its_choice_without_approval(project, channel, publish):
    """Its checks could print a private package's code, and the rerun would publish the log."""
    publish({X86: RIGHT, ARM: RIGHT})
    asks = "requirements = [\"private; platform_machine == 'aarch64'\"]"
    project.plan(HEAD, asks, APP, CHECK)
    project.samerun("release")
    wheel = make_wheel(Path(project.environment["PIP_FIND_LINKS"]), "private", "1.0")
    assert wheel.name in project.samerun(*RERUN, within=ON_ARM, status=2).err
    done = project.samerun(*RERUN, "--allow-downloads", within=ON_ARM, status=3)
    assert "private 1.0 added" in done.out


@pytest.mark.long
def test_given_wheels_must_include_one_for_the_platform(project, channel):
    plan = project.plan(HEAD, '[snapshots.app]\nwheels = "built/*.whl"', CHECK)
    for machine, status in (("x86_64", 2), ("aarch64", 3)):
        tag = f"cp311-cp311-manylinux2014_{machine}"
        make_wheel(plan.with_name("built"), "fast", "1.0", {"fast.py": RIGHT}, tag=tag)
        project.samerun("release")
        said = project.samerun(*RERUN, within=ON_ARM, status=status).err
        assert ("None of the wheels of the snapshot 'app' fits" in said) == (status == 2)


@pytest.mark.long
def test_a_fix_is_tried_natively(project, channel, publish):
    publish({X86: WRONG, ARM: WRONG})
    project.plan(HEAD, APP, CHECK, FAILS)
    project.samerun("release")
    publish({ARM: RIGHT}, "2.0")
    tried = project.samerun(*RERUN[:2], "--against", "fast==2.0", "--json", within=ON_ARM).json
    assert tried["result"] == "fixed"
    assert {cell["platform"] for cell in tried["control"] + tried["cells"]} == {ARM}


@pytest.mark.long
def test_a_native_rerun_on_a_cluster(project, channel, publish, tmp_path):
    publish({X86: RIGHT, ARM: RIGHT})
    project.plan(HEAD, f'platforms = "{ARM}"', APP, CHECK)
    project.samerun("release", within=ON_ARM)
    caches = [project.environment["SAMERUN_CACHE"]]
    with cluster(tmp_path, project.environment, caches) as (address, _):
        done = project.samerun(*RERUN, "--scheduler", address, "--json", status=3)
    assert done.json["comparison"]["platforms"][0]["outcomes"] == "agree"


@pytest.mark.docker
def test_under_emulation_it_is_an_ordinary_rerun(project, publish, arm_engine):
    publish({X86: WRONG})
    project.plan(HEAD, APP, CHECK, FAILS)
    project.samerun("release")
    comparison = project.samerun(*RERUN, "--json", env=arm_engine).json["comparison"]
    assert comparison["result"] == "same" and "platforms" not in comparison
    assert not any(bundle["native_rerun"] for bundle in comparison["bundles"])
    (cell,) = api.verify(project.folder / "second.zip", public_key(project)).cells
    assert cell.record.runtime.endswith(f"emulating {X86} on {ARM}")


@pytest.mark.long
@pytest.mark.docker
def test_a_fix_is_tried_under_emulation(project, publish, arm_engine):
    publish({X86: WRONG})
    project.plan(HEAD, APP, CHECK, FAILS)
    project.samerun("release")
    publish({X86: RIGHT}, "2.0")
    tried = project.samerun(*RERUN[:2], "--against", "fast==2.0", "--json", env=arm_engine).json
    assert (tried["result"], tried["cells"][0]["platform"]) == ("fixed", X86)


@pytest.mark.docker
def test_init_names_the_engines_platform(project, arm_engine):
    commit(project, {"test_it.py": "def test_it(): pass"})
    project.samerun("init", env=arm_engine)
    assert api.read_plan(project.folder / "samerun.toml").platforms == [X86, ARM]


@pytest.mark.long
@pytest.mark.docker
@pytest.mark.parametrize("platform", [ARM, X86])
def test_bisect_takes_the_platform_of_an_engine_unlike_the_client(
    project, channel, publish, arm_engine, platform
):
    publish({platform: RIGHT})
    publish({platform: WRONG}, "2.0")
    project.write("bug.py", "import fast\nassert fast.add(1, 1) == 2")
    on_x86_engine = {"DOCKER_HOST": f"unix://{DOCKER_SOCKET}", "SAMERUN_RUNTIME": "docker"}
    how = {"env": arm_engine} if platform == ARM else {"env": on_x86_engine, "within": ON_ARM}
    search = ("--package", "fast", "--good", "1.0", "--bad", "2.0", "--python", "3.11")
    project.samerun("bisect", "bug.py", *search, **how)
    (bundle,) = project.folder.glob("dist/*.zip")
    assert api.verify(bundle, public_key(project)).platform == platform
