import hashlib
import json
import subprocess
import tarfile

import pytest

from support.project import GREETERS

pytestmark = pytest.mark.container


def test_the_same_lock_gives_the_same_digest_anywhere(greeters, make_greeters_project, tmp_path):
    here = greeters.samerun("build", "--json").json
    elsewhere = make_greeters_project(tmp_path / "an\u00f3ther place" / "deeper")
    surroundings = {"SAMERUN_CACHE": tmp_path / "c", "TZ": "Asia/Kathmandu", "LC_ALL": "C"}
    there = elsewhere.samerun("build", "--json", "--jobs", "1", env=surroundings, umask=0o077).json
    assert here == there
    assert [(each["python"], each["platform"]) for each in here["images"]] == [("3.11", "linux-64")]


@pytest.mark.docker
def test_docker_builds_the_same_image_and_runs_its_archive(greeters, tmp_path):
    (expected,) = greeters.samerun("build", "--json").json["images"]
    (image,) = greeters.samerun(
        *("build", "--json", "--runtime", "docker", "--output", tmp_path / "images"),
        env={"SAMERUN_CACHE": tmp_path / "cache"},
    ).json["images"]
    assert image["digest"] == expected["digest"]

    with tarfile.open(image["archive"]) as archive:
        for blob in (each for each in archive if each.isfile() and each.name.startswith("blobs/")):
            digest = hashlib.file_digest(archive.extractfile(blob), "sha256").hexdigest()
            assert blob.name == f"blobs/sha256/{digest}"
        assert (
            json.load(archive.extractfile("index.json"))["manifests"][0]["digest"]
            == image["digest"]
        )
    loaded = subprocess.check_output(["docker", "load", "-q", "-i", image["archive"]], text=True)
    command = ["docker", "run", "--rm", "--network=none", loaded.split()[-1], "pytest", "--version"]
    assert subprocess.check_output(command, text=True) == "pytest 8.3.5\n"


def test_an_image_holds_no_path_of_the_machine_that_built_it(greeters):
    cache = greeters.environment["SAMERUN_CACHE"]
    search = json.dumps(["sh", "-c", f"! grep -rlF -e {cache} -e {greeters.folder} /usr /etc"])
    greeters.plan(GREETERS, f'[checks.c]\nsnapshots = ["new"]\ncommand = {search}')
    assert greeters.samerun("run", "--json").cells["c/new/3.11"]["tests"] == {"command": "passed"}
