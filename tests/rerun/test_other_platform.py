"""Reruns of a bundle on a machine of another platform, with real containers.

The Arm machine is pretended: its channel has x86-64's packages under Arm's names.
"""

import pytest

from support.small_projects import HEAD, public_key
from support.two_platforms import ARM, MACHINES, ON_ARM, X86
from support.wheels import make_wheel

pytestmark = pytest.mark.container

APP = """
[snapshots.app]
pypi = "app==1.0"

[checks.sums]
command = ["python", "-c", "import app, fast; assert app.VERSION == fast.VERSION == '1.0'"]
"""


def compiled(folder, name, version, platform, **options):
    tag = f"cp311-cp311-manylinux2014_{MACHINES[platform]}"
    return make_wheel(folder, name, version, tag=tag, **options)


@pytest.fixture
def wheels(project, channel, tmp_path):
    """The only index of `project`, as a folder."""
    folder = tmp_path / "wheels"
    project.environment |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(folder)}
    for platform in (X86, ARM):
        compiled(folder, "app", "1.0", platform, requires=["fast", "pure"])
        compiled(folder, "fast", "1.0", platform)
    make_wheel(folder, "pure", "1.0")
    return folder


def test_a_native_rerun_keeps_the_versions_and_is_never_the_same(project, wheels):
    project.plan(HEAD, APP)
    project.samerun("release")
    compiled(wheels, "fast", "2.0", ARM)
    trust = ["--trust", public_key(project)]
    done = project.samerun(
        *("rerun", "dist/demo.zip", *trust, "--output", "arm.zip", "--markdown", "arm.md"),
        within=ON_ARM,
        status=3,
    )
    assert f"outcomes on {ARM} agree with those on {X86}" in done.out
    assert "same version: app 1.0, fast 1.0, sysroot" in done.out
    assert project.samerun("verify", "arm.zip", *trust, "--json").json["compared"] == "incomparable"
