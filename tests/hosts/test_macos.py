"""samerun on a pretended Mac, against a real engine. No real Mac has run these."""

import sys
from pathlib import Path

import pytest

from support.agents import run, write_agent
from support.small_projects import bundle_of, public_key
from support.watching import assert_follows_saves

AS_MAC = {"within": [sys.executable, Path(__file__).with_name("as_mac.py")]}
CROWD = """
import http.client
url = urllib.parse.urlsplit(os.environ["SAMERUN_ROUTE_PRIMARY"])
connections = [http.client.HTTPConnection(url.netloc) for _ in range(150)]
for connection in connections:
    connection.request("POST", url.path + "/chat/completions", b'{"model": "a"}')
assert {connection.getresponse().status for connection in connections} == {200}
"""

pytestmark = [pytest.mark.container, pytest.mark.docker]


def test_a_version_from_git_locks_and_releases_as_on_linux(project, upstream):
    project.git("clone", "--quiet", upstream.folder, ".")
    project.git("rm", "--quiet", "-r", "samerun.lock")
    project.environment["SAMERUN_RUNTIME"] = ""
    project.samerun("lock", **AS_MAC)
    project.git("add", ".")
    assert project.git("status", "--porcelain") == ""
    project.samerun("release", **AS_MAC)
    trust = ["--trust", public_key(upstream), "--trust", public_key(project)]
    compared = project.samerun("compare", bundle_of(upstream), bundle_of(project), *trust, **AS_MAC)
    assert "Same: 2 keys" in compared.out


def test_a_watch_follows_saves(project, upstream):
    project.git("clone", "--quiet", upstream.folder, ".")
    project.environment["SAMERUN_RUNTIME"] = "docker"
    assert_follows_saves(project, **AS_MAC)


def test_more_model_requests_at_once_than_a_mac_has_open_files(greeters, provider):
    write_agent(greeters, provider.url)
    with open(greeters.folder / "agent.py", "a") as agent:
        agent.write(CROWD)
    cell = run(greeters, "--runtime", "docker", **AS_MAC)
    assert len(cell["requests"]) == len(provider.log) == 150
