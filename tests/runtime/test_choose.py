import json

import pytest

from support.project import GREETERS
from support.surroundings import host_with


@pytest.fixture
def no_engine(greeters, tmp_path, monkeypatch):
    monkeypatch.setenv("SAMERUN_CACHE", greeters.environment["SAMERUN_CACHE"])
    greeters.plan(GREETERS, '[checks.c]\nsnapshots = ["new"]\ncommand = ["true"]')
    greeters.environment |= {"SAMERUN_RUNTIME": "", "DOCKER_HOST": f"unix://{tmp_path}/nothing"}
    return greeters


def runtime_used(project):
    cell = project.samerun("run", "--json", "--fresh").cells["c/new/3.11"]
    return json.loads(project.result(cell, "run.json").read_text())["runtime"]


@pytest.mark.docker
def test_docker_is_the_default_when_an_engine_answers(no_engine):
    del no_engine.environment["DOCKER_HOST"]
    assert runtime_used(no_engine).startswith("docker ")


def test_bubblewrap_is_fetched_when_there_is_neither_it_nor_an_engine(no_engine, tmp_path):
    no_engine.environment["PATH"] = str(tmp_path)
    assert runtime_used(no_engine) == "bubblewrap 0.11.1"


def test_a_missing_engine_says_what_to_do(no_engine):
    said = no_engine.samerun("run", "--fresh", "--runtime", "docker", status=2).err
    assert "Docker could not be reached" in said and "--runtime bubblewrap" in said


def test_a_kernel_that_forbids_user_namespaces_says_what_to_do(no_engine):
    strict = host_with("--unshare-user", "--disable-userns", "--uid", "1234")
    said = no_engine.samerun("run", "--fresh", status=2, within=strict).err
    assert "user namespace" in said and "apparmor_restrict_unprivileged_userns=0" in said
