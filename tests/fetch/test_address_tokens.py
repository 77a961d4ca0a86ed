"""A token anywhere in a mirror's address is in no error."""

import pytest

from samerun.core.text import origins_only
from samerun.fetch.client import Client, Declined
from samerun.fetch.settings import Mirror
from samerun.sources.git import GitFailed, git
from support.mirror_user import SERVER

TOKEN = "Hunter2Zq81LmXw7"
PATHS = [f"/{TOKEN}", f"/{TOKEN}/simple/", f"/a;k={TOKEN}/", f"/a/?k={TOKEN}", f"/{TOKEN}.html"]


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        (f"https://dl.example.org/{TOKEN}/simple", "https://dl.example.org/***"),
        (f"https://{TOKEN}.dl.example.org:8443/", "https://***.dl.example.org:8443"),
        (f"https://{TOKEN}@example.org?{TOKEN}", "https://***@example.org/***"),
        (f"http://[::1]:80/it's/{TOKEN}", "http://[::1]:80/***"),
        (f"at 'http://10.0.0.1/{TOKEN}/': no", "at 'http://10.0.0.1/***': no"),
    ],
)
def test_only_the_origin_is_shown(url, shown):
    assert origins_only(url) == shown


@pytest.mark.parametrize("path", PATHS)
def test_a_server_that_repeats_the_address(index, path):
    index.interfere = lambda handler: handler.send_error(401, f"No {handler.path}") or True
    url = index.url.removesuffix("/index/") + path
    with pytest.raises(Declined) as raised:
        Client(Mirror([url], "Check it.")).get(url, print)
    assert "HTTP 401" in raised.value.problem and "127.0.0.1" not in raised.value.problem
    assert "127.0.0.1" in raised.value.next_step
    assert TOKEN not in str(raised.value)


def test_a_mirror_of_git(index, tmp_path):
    mirror = f"url.{index.url}{TOKEN}/.insteadOf={index.url}public/"
    with pytest.raises(GitFailed, match="not found") as raised:
        git(tmp_path, "-c", mirror, "ls-remote", f"{index.url}public/a.git")
    assert TOKEN not in str(raised.value)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ending", "answer", "words"),
    [
        (".whl", (200, b"damaged", {}), "greeter-1.0-py3-none-any.whl has the SHA-256"),
        (".whl", (403, b"", {}), "Could not fetch greeter-1.0-py3-none-any.whl: HTTP 403"),
        (
            "/greeter/",
            (200, b"{", {"Content-Type": "application/vnd.pypi.simple.v1+json"}),
            "no package index",
        ),
        ("repodata.json", (401, b"", {}), "Could not fetch repodata.json: HTTP 401"),
        ("repodata.json", (404, b"", {}), "has no repodata.json"),
    ],
)
def test_a_failing_mirror(user, ending, answer, words):
    def serve(request):
        if request.url.endswith(ending):
            return answer
        if request.url.endswith("/greeter/"):
            page = f'<a href="{user.wheel.name}#sha256={"0" * 64}">a</a>'
            return 200, page.encode(), {"Content-Type": "text/html"}
        return user.answer(request)

    user.network.answer = serve
    address = f"http://{SERVER}/{TOKEN}"
    user.configure({"PIP_INDEX_URL": f"{address}/simple", "CONDA_CHANNEL_ALIAS": address})
    if "repodata" in ending:
        user.configure({"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(user.wheel.parent)})
    done = user.lock()
    assert done.returncode == 2 and words in done.stdout and TOKEN not in done.stdout
