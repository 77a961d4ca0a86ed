"""What users stored must open in every later release. The samples are never made again."""

import json
import shutil
from pathlib import Path

import pytest

from support.provider import Provider
from support.sigstore_stand_in import offline

SAMPLES = Path(__file__).parents[1] / "attestations/samples/format-1"
ROUTED = {
    "pinned": "same",
    "alias": "same",
    "fallback": "same",
    "child-fallback": "same",
    "other-model": "same",
    "other-limit": "same",
    "other-version": "same",
    # Two runs whose attribution is unknown are never known to agree.
    "silent": "unknown",
    "stray-call": "unknown",
}
STATUSES = {
    "path": ["as-expected"] * 4,
    "releases": ["as-expected"] * 4,
    "rules": ["unexpected", "as-expected"],
    "recorded": ["as-expected"],
    "replayed": ["as-expected"],
    "facts": ["as-expected", "unexpected", "unexpected", "as-expected"],
    "git": ["as-expected"] * 2,
    "members": ["as-expected"],
    "audit": ["as-expected"] * 3,
    "arm": ["as-expected"],
    "native": ["as-expected"],
    "routes": ["as-expected"] * 9,
    "rerun": ["unexpected", "error", *["as-expected"] * 7],
}

pytestmark = pytest.mark.xdist_group("stored samples")


def sample(name):
    (bundle,) = SAMPLES.parent.glob(f"*/{name}.zip")
    return bundle, "--trust", bundle.with_suffix(".pub")


@pytest.fixture(scope="module")
def empty_cache(tmp_path_factory):
    """In the tests' usual cache, the layers would be those that an earlier samerun built."""
    yield (folder := tmp_path_factory.mktemp("cache"))
    shutil.rmtree(folder)


@pytest.fixture
def stranger(project, empty_cache):
    project.environment |= {
        "SAMERUN_CACHE": str(empty_cache),
        "PIP_FIND_LINKS": " ".join(map(str, SAMPLES.parent.glob("*/index"))),
    }
    return project


def test_no_sample_is_left_out():
    assert {path.stem for path in SAMPLES.parent.rglob("*.zip")} == {*STATUSES, "ssh", "sigstore"}


@pytest.mark.slow
def test_a_release_with_an_ssh_key_and_its_rerun_with_sigstore(project):
    folder = SAMPLES.with_name("format-3")
    trust = ["--trust", folder / "allowed_signers", "--in-toto", "--json"]
    trust += ["--identity", "https://forge.example.org/sample/rerun.yml@refs/heads/main"]
    trust += [
        "--issuer",
        "https://ci.example.org",
        "--sigstore-config",
        folder / "trusted_root.json",
    ]
    release, rerun = (
        project.samerun("verify", folder / name, *trust, within=offline()).json
        for name in ("ssh.zip", "sigstore.zip")
    )
    assert release["in_toto"]["agrees"] and rerun["in_toto"]["agrees"]
    assert release["signed_by"]["name"] == "sample@example.org"
    assert ["rules 2" in warning for warning in release["warnings"]] == [True]
    assert release["snapshots"]["current"].items() >= {"version": "1.0", "edited": False}.items()
    assert rerun["signed_by"]["time"].startswith("2027-01-02")
    assert rerun["rerun_of"] == release["sums_digest"]
    assert [cell["compared"] for cell in rerun["cells"]] == ["different", "same"]


@pytest.mark.slow
@pytest.mark.parametrize("name", STATUSES)
def test_it_verifies(name, project):
    verified = project.samerun("verify", *sample(name), "--in-toto", "--json", status=None).json
    assert verified["authentic"], verified["problem"]
    assert verified["in_toto"] == {"agrees": True, "problem": None}
    assert [cell["status"] for cell in verified["cells"]] == STATUSES[name]
    rules = {"format-1": 1, "format-2": 2, "format-4": 2}.get(sample(name)[0].parent.name, 3)
    faults = [f"rules {rules}, which had known faults" in each for each in verified["warnings"]]
    assert (verified["rules"], any(faults)) == (rules, rules < 3)
    others = [each for each in verified["warnings"] if "known faults" not in each]
    due = {"rerun": ["This rerun does not say"], "replayed": ["It holds replayed cells"]}
    due |= {"facts": ["resumed/none/3.11-linux"], "native": ["It is a rerun on linux-"]}
    assert [each[:23] for each in others] == due.get(name, [])


@pytest.mark.container
@pytest.mark.parametrize("name", ["path", "releases"])
def test_it_unpacks_and_runs(name, stranger):
    stranger.samerun("unpack", sample(name)[0], ".")
    assert [each["status"] for each in stranger.samerun("run", "--json").json["cells"]] == STATUSES[
        name
    ]


@pytest.mark.container
@pytest.mark.parametrize(
    "name",
    ["path", "releases", "git", "rules", "recorded", "replayed", "facts", "members", "audit"],
)
def test_it_reruns_to_the_same_images_and_verdicts(name, stranger):
    repository = SAMPLES / "halves.git-bundle"
    clones = [f"--git={each}={repository}" for each in ("tag", "commit") if name == "git"]
    if name == "audit":
        repository = SAMPLES.parent / "format-8/audited.git-bundle"
        clones = [f"--git=sampleaudited-1.0-sdist={repository}"]
    if name == "members":
        clones = [f"--git=sample-remote={SAMPLES.parent / 'format-6/remote.git-bundle'}"]
    cells = stranger.samerun("rerun", *sample(name), *clones, "--json").json["comparison"]["cells"]
    assert [cell["result"] for cell in cells] == ["same"] * len(STATUSES[name])


@pytest.mark.container
@pytest.mark.parametrize(
    ("name", "departures"),
    [("routes", {}), ("rerun", {"pinned": "incomparable", "alias": "unknown"})],
)
def test_it_reruns_to_the_same_model_requests(name, departures, stranger):
    with Provider() as provider:
        routes = [f"--route={each}={provider.url}" for each in ("main", "backup", "child", "spare")]
        rerun = stranger.samerun("rerun", *sample(name), *routes, "--json", status=None)
    results = {cell["check"]: cell["result"] for cell in rerun.json["comparison"]["cells"]}
    assert results == ROUTED | departures


@pytest.mark.long
@pytest.mark.container
def test_an_arm_bundle_reruns_natively_and_so_does_a_native_rerun(stranger):
    done = stranger.samerun("rerun", *sample("arm"), "--json", status=3)
    (across,) = done.json["comparison"]["platforms"]
    assert (across["from"], across["outcomes"]) == ("linux-aarch64", "agree")
    stranger.samerun("rerun", *sample("native"))


def test_a_stored_native_rerun_still_lists_its_substitutions(project):
    (across,) = project.samerun("verify", *sample("native"), "--json").json["platforms"]
    swaps = {swap["name"]: swap for swap in across["substituted"]}
    assert (across["outcomes"], len(swaps), swaps["icu"]["new"]) == ("agree", 28, None)
    assert "aarch64" in swaps["markupsafe"]["old"]["file"]
    assert "x86_64" in swaps["markupsafe"]["new"]["file"]


def test_a_stored_rerun_still_names_its_original(project):
    original = project.samerun("verify", *sample("routes"), "--json").json
    rerun = project.samerun("verify", *sample("rerun"), "--json", status=1).json
    assert rerun["rerun_of"] == original["sums_digest"]


@pytest.mark.container
def test_a_stored_plan_runs_from_its_stored_locks(stranger):
    shutil.copytree(SAMPLES / "releases", stranger.folder, dirs_exist_ok=True)
    signed = stranger.samerun("verify", *sample("releases"), "--json").cells
    cells = stranger.samerun("run", "--json").cells
    assert {name: (cell["image"], cell["status"]) for name, cell in cells.items()} == {
        name: (cell["image"], cell["status"]) for name, cell in signed.items()
    }
    for lock in ("containers/releases.lock.json", "snapshots/releases.lock.json"):
        assert (stranger.folder / lock).read_bytes() == (SAMPLES / "releases" / lock).read_bytes()


def packages(spec):
    """Each file that the image is made from."""
    every = [*spec["conda"], *spec["wheels"], *(each["sdist"] for each in spec["sdists"])]
    return {each["sha256"] for each in every}


@pytest.mark.container
def test_locking_a_stored_plan_again_keeps_its_packages(stranger):
    shutil.copytree(SAMPLES / "releases", stranger.folder, dirs_exist_ok=True)
    stranger.samerun("lock")
    old, new = (
        json.loads((folder / "containers/releases.lock.json").read_bytes())
        for folder in (SAMPLES / "releases", stranger.folder)
    )
    for before, after in zip(old["images"], new["images"], strict=True):
        assert packages(after["spec"]) == packages(before["spec"])
        assert after["spec"]["recipe"] != before["spec"]["recipe"]
    assert new["request"]["requirements"] == [
        "Sample_Numbers<2,>=1.0",
        "pytest==8.3.5",
        'tomli; os_name == "posix" and (python_version < "3.11" or os_name == "nt")',
    ]


def test_a_command_that_fails_by_its_test_is_counted_once(project):
    assert (
        "1 failed as declared, 1 passed"
        in project.samerun("verify", *sample("facts"), status=1).out
    )
