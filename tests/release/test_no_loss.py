"""No output destroys an earlier finding, or a file of another kind."""

import re
import subprocess
import zipfile

import pytest

from samerun.errors import SamerunError
from samerun.signers.key_files import generate_key
from support.agents import write_agent
from support.project import GREETERS
from support.simulator import PLAN, Simulator, sha256
from support.small_projects import ANY_CHECK, commit


def kept(folder):
    """The bundles that were moved aside, once sha256sum has accepted the list beside them."""
    checked = subprocess.check_output(["sha256sum", "--strict", "-c", "SHA256SUMS"], cwd=folder)
    assert checked.count(b": OK") == len(list(folder.glob("*.zip")))
    return {path.name: sha256(path.read_bytes()) for path in folder.glob("*-*.zip")}


@pytest.mark.slow
@pytest.mark.parametrize("change", ["verdict", "signer", "packages", "added file", "edit", "claim"])
def test_a_bundle_that_shows_something_else_is_kept(key, tmp_path, change):
    output = Simulator(full=True).release(key, tmp_path / "dist/x.zip")
    Simulator(full=True).release(key, output)
    assert kept(output.parent) == {}
    if change == "added file":
        with zipfile.ZipFile(output, "a") as archive:
            archive.writestr("hints/notes.txt", "mine")
    if change == "edit":
        with zipfile.ZipFile(output) as archive:
            files = {name: archive.read(name) for name in archive.namelist()}
        with zipfile.ZipFile(output, "w") as archive:
            for name, content in (files | {"hints/README.md": b"my notes"}).items():
                archive.writestr(name, content)
    earlier = output.read_bytes()
    outputs = {"baseline": {"table.txt": b"other"}} if change == "verdict" else {}
    signer = generate_key(tmp_path / "other") if change == "signer" else key
    plan = re.sub("(?m)^claim = .*", 'claim = "Other."', PLAN) if change == "claim" else PLAN
    Simulator(plan=plan, full=change != "packages", outputs=outputs).release(signer, output)
    assert kept(output.parent) == {f"x-{sha256(earlier)[:12]}.zip": sha256(earlier)}


def test_a_file_under_the_name_for_keeping_survives_too(key, tmp_path):
    earlier = Simulator(full=True).release(key, tmp_path / "x.zip").read_bytes()
    (mine := tmp_path / f"x-{sha256(earlier)[:12]}.zip").write_text("mine")
    Simulator().release(key, tmp_path / "x.zip")
    assert mine.read_text() == "mine"
    assert (tmp_path / f"x-{sha256(earlier)}.zip").read_bytes() == earlier


def test_a_list_of_checksums_in_another_form_is_left_alone(key, tmp_path):
    (tmp_path / "SHA256SUMS").write_text("-----BEGIN PGP SIGNED MESSAGE-----\n")
    with pytest.raises(SamerunError, match="it is not a list of checksums"):
        Simulator().release(key, tmp_path / "x.zip")


def test_a_list_with_tags_stays_valid(key, tmp_path):
    Simulator().release(key, tmp_path / "x.zip")
    tagged = subprocess.check_output(["sha256sum", "--tag", "x.zip"], cwd=tmp_path)
    (tmp_path / "SHA256SUMS").write_bytes(tagged)
    Simulator(full=True).release(key, tmp_path / "x.zip")
    assert len(kept(tmp_path)) == 1


@pytest.mark.container
def test_model_requests_are_kept_and_a_kept_bundle_is_no_input(greeters, provider):
    write_agent(greeters, provider.url, "primary:a")
    plan = (greeters.folder / "samerun.toml").read_text()
    greeters.plan(plan, '[checks.all]\nsnapshots = "new"\ninputs = "."\ncommand = ["true"]')
    commit(greeters)
    for _ in range(3):
        done = greeters.samerun("release", "--allow-routes", "--json")
    assert f"was moved to {done.json['kept']}" in done.err
    assert len(kept(greeters.folder / "dist")) == 2


@pytest.mark.slow
def test_no_command_replaces_a_file_of_another_kind(greeters):
    greeters.plan(GREETERS, ANY_CHECK)
    (greeters.folder / "dist").mkdir()
    with zipfile.ZipFile(greeters.folder / "dist/greetings.zip", "w") as archive:
        archive.writestr("x/SHA256SUMS.sig", "mine")
    greeters.write("pom.xml", '<testsuites><testsuite name="pytest"/></testsuites>')
    both = ("--junit", "x.zip", "--output", "./x.zip")
    assert "where another output goes" in greeters.samerun("release", *both, status=2).err
    (image,) = greeters.samerun("build", "--output", "images", "--json").json["images"]
    greeters.samerun("build", "--output", "images")
    greeters.write(image["archive"], "mine")
    for command, path in {
        ("release",): "dist/greetings.zip",
        ("run", "--junit", "pom.xml"): "pom.xml",
        ("build", "--output", "images"): image["archive"],
        ("lock", "--update"): "samerun.lock/snapshots/greetings.lock.json",
    }.items():
        if "lock" in command:
            greeters.write(path, '{"mine": 1}')
        before = (greeters.folder / path).read_bytes()
        said = greeters.samerun(*command, status=2).err
        assert f"{path} exists, and samerun did not write it" in said
        assert (greeters.folder / path).read_bytes() == before
