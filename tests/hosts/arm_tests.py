"""samerun on an Arm machine, beside this x86-64 one. Only `./noxw -s arm` runs these tests."""

import json
import re
import shutil

import pytest

from hosts.arm import booted
from support.small_projects import bundle_of, commit, contents, public_key
from support.two_platforms import ARM, X86, locked_versions

pytestmark = [pytest.mark.container, pytest.mark.needs("micromamba", "uv", "apt-get")]

PYTHON = "3.13"
# Its version comes from Git, so locking needs a container. Its dependency is compiled.
FILES = {
    "pyproject.toml": """
        [build-system]
        requires = ["setuptools>=77", "setuptools-scm>=8"]
        build-backend = "setuptools.build_meta"

        [project]
        name = "demo"
        dynamic = ["version"]
        dependencies = ["markupsafe"]

        [tool.setuptools_scm]
        """,
    ".gitignore": "dist/\n.samerun/\n",
    "src/demo/__init__.py": """
        from markupsafe import escape

        def bold(text):
            return f"<b>{escape(text)}</b>"
        """,
    "tests/test_demo.py": """
        import platform
        from importlib.metadata import version

        from demo import bold

        def test_bold():
            assert bold("<") == "<b>&lt;</b>"

        def test_version():
            assert version("demo") == "1.2.3"

        def test_compiled_code_is_for_this_processor():
            from markupsafe import _speedups

            assert platform.machine() in _speedups.__file__
        """,
}
ONLY_X86 = """
name = "demo"
python = "{minor}"
programs = ["python =={python}"]
requirements = ["pytest"]

[snapshots.current]
path = "."

[checks.tests]
pytest = []
"""


@pytest.fixture(scope="module")
def arm():
    with booted() as machine:
        yield machine


@pytest.fixture(scope="module")
def on_arm(arm, make_project, tmp_path_factory):
    """A copy of the project that was set up and released on Arm, and of the key that signed it."""
    project = make_project(tmp_path_factory.mktemp("arm") / "demo")
    commit(project, FILES, tag="v1.2.3")
    arm.put(project.folder, "demo")
    arm.samerun("demo", "init", "--python", PYTHON)
    arm.samerun("demo", "lock")
    arm.samerun("demo", "release")
    arm.take("demo", project.folder)
    arm.take(".local/share/samerun", public_key(project).parent)
    return project


def locks_of(project):
    return {path: path.read_bytes() for path in project.folder.glob("samerun.lock/*/*")}


def outcomes_in(bundle, platform):
    verdict = contents(bundle)[f"cells/tests/current/{PYTHON}-{platform}/verdict.json"]
    return list(json.loads(verdict)["tests"].values())


def test_a_bundle_from_arm_verifies_on_x86(on_arm):
    trust = ["--trust", public_key(on_arm)]
    found = on_arm.samerun("verify", bundle_of(on_arm), *trust, "--json").json
    assert found["authentic"] and found["as_expected"]
    assert found["snapshots"]["current"]["version"] == "1.2.3"
    assert [cell["platform"] for cell in found["cells"]] == [ARM]
    assert outcomes_in(bundle_of(on_arm), ARM) == ["passed"] * 3


def test_x86_releases_with_the_plan_and_locks_from_arm(on_arm):
    locks, ours = locks_of(on_arm), bundle_of(on_arm, "x86")
    on_arm.samerun("release", "--output", ours)
    assert len(locks) == 2 and locks_of(on_arm) == locks
    assert outcomes_in(ours, X86) == ["passed"] * 3


def test_arm_reruns_an_x86_bundle_with_its_versions(arm, on_arm, project):
    commit(project, FILES, tag="v1.2.3")
    # A mirror may have a newer Python for x86-64, which Arm could not keep.
    python = locked_versions(on_arm, ARM)["python"]
    project.plan(ONLY_X86.format(minor=PYTHON, python=python))
    project.samerun("release")
    exchange = bundle_of(project).parent
    shutil.copy(public_key(project), exchange / "x86.pub")
    arm.put(exchange, "rerun")
    arguments = ("demo.zip", "--trust", "x86.pub", "--output", "arm.zip")
    said = arm.samerun("rerun", "rerun", *arguments, status=3).out
    assert said.index(f"outcomes on {ARM} agree with those on {X86}") < said.index("substituted")
    versions = locked_versions(project, X86)
    kept = re.search("substituted at the same version: (.*)", said)[1].split(", ")
    assert {f"{name} {versions[name]}" for name in ("python", "markupsafe")} <= set(kept)

    arm.take("rerun", exchange)
    bundles = exchange / "demo.zip", exchange / "arm.zip"
    assert outcomes_in(bundles[1], ARM) == ["passed"] * 3
    trust = ["--trust", public_key(project), "--trust", public_key(on_arm)]
    found = project.samerun("compare", *bundles, *trust, "--json", status=3).json
    assert (found["result"], found["keys"]) == ("incomparable", 1)
    (across,) = found["platforms"]
    assert (across["outcomes"], across["other_fields"]) == ("agree", [])
    substitutes = {package["name"]: package["new"] for package in across["substituted"]}
    assert substitutes["markupsafe"]["file"].endswith("aarch64.whl")
    assert "pytest" not in substitutes
