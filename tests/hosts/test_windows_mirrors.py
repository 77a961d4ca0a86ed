"""Windows' ways to name a mirror, and its conda index, which another run may have open."""

import json

import pytest

from hosts.windows_project import WindowsProject
from hosts.wine import windows, windows_path
from support.crates import LoopbackRegistry
from support.index import LoopbackIndex
from support.small_projects import ANY_CHECK, HEAD
from support.two_platforms import X86, Shelves, locked_versions

pytestmark = [pytest.mark.needs("micromamba", "uv", "apt-get"), pytest.mark.xdist_group("wine")]

URLS = {
    r"D:\my mirror\é": "file:///D:/my%20mirror/%C3%A9",
    r"D:\me@example.org\wheels": "file:///D:/me%40example.org/wheels",
    "file:///D:/me@example.org/a%20b": "file:///D:/me%40example.org/a%20b",
    r"file:///D:\mirror": "file:///D:/mirror",
    "file:///D%3A/mirror": "file:///D:/mirror",
    "file://D:/mirror": "file:///D:/mirror",
    "file://localhost/D:/mirror": "file:///D:/mirror",
    r"\\server\share\mirror": "file://server/share/mirror",
    "file://server/share/mirror": "file://server/share/mirror",
    "file:////server/share/mirror": "file://server/share/mirror",
}
# wine overwrites this variable in a program that Linux starts.
AT_HOME = "import os\nos.environ['USERPROFILE'] = os.getcwd()\n"
SAMERUN = "import runpy\nrunpy.run_module('samerun', run_name='__main__')"
AS_URLS = """
import json, sys
from samerun.fetch.settings import as_url
print(json.dumps({location: as_url(location) for location in json.load(sys.stdin)}))
"""
KEEP_INDEX_OPEN = """
import rattler
from samerun.fetch.client import Client
from samerun.fetch.conda_settings import conda_mirror
from samerun.fetch.repodata import Listing
from samerun.store.cache import open_cache
with open_cache(rehash=False) as cache:
    client = Client(conda_mirror())
    listings = [Listing(client, cache, client.mirror.urls[0], "linux-64") for _ in range(2)]
    for listing in listings:
        print(listing.records(rattler.PackageName("python"))[0].version)
"""
FETCH_CRATES = """
from samerun.fetch.archives import Archives
from samerun.store.cache import open_cache
manifest = {"package": {"name": "app", "version": "0.1.0"}, "lib": {"path": "lib.rs"}}
outline = {"": manifest | {"dependencies": {"top": "1"}, "workspace": {}}}
with open_cache(rehash=False) as cache:
    archives = Archives(cache, print)
    crates = sorted(archives.mirrors().cargo().resolve(outline, [], None))
    print(*(file.sha256 for file in archives.crates(crates)))
"""


@pytest.fixture
def mirror(tmp_path):
    return Shelves(tmp_path / "Zoë@work")


@pytest.fixture
def user(mirror, tmp_path):
    """One whose .condarc names the mirror. Any other address leads to a proxy that refuses it."""
    with LoopbackIndex(tmp_path / "proxy") as proxy:
        variables = {"SAMERUN_CACHE": tmp_path / "cache", "https_proxy": proxy.url}
        made = WindowsProject(tmp_path / "project", windows(), variables)
        # Windows PowerShell writes UTF-16.
        channel = windows_path(mirror.folder / "conda-forge")
        made.write(".condarc", f"channels:\r\n  - {channel}\r\n".encode("utf-16"))
        yield made


def test_lock_follows_the_settings_in_the_users_profile(user, mirror):
    mirror.wheel("app", "1.0", X86, requires=["pure"])
    mirror.wheel("pure", "2.0")
    settings = f"[global]\r\nno-index = yes\r\nfind-links = {windows_path(mirror.wheels)}\r\n"
    user.write("pip/pip.ini", settings.encode("cp1252"))
    user.plan(HEAD, '[snapshots.app]\npypi = "app==1.0"\n', ANY_CHECK)
    user.samerun("lock", program=["-P", "-c", AT_HOME + SAMERUN])
    locked = locked_versions(user, X86)
    assert (locked["python"], locked["pure"]) == ("3.11.1", "2.0")


def test_every_spelling_of_a_folder_gives_its_url(user):
    found = user.samerun(program=["-P", "-c", AS_URLS], typed=json.dumps(list(URLS)))
    assert found.json == URLS


def test_an_index_is_replaced_while_it_is_in_use(user):
    found = user.samerun(program=["-P", "-c", AT_HOME + KEEP_INDEX_OPEN])
    assert found.out.split() == ["3.11.1", "3.11.1"]


@pytest.mark.long
def test_crates_are_fetched_with_conda_forges_cargo(tmp_path):
    with LoopbackRegistry(tmp_path / "registry") as registry:
        crates = [registry.publish("base", "1.0.0")]
        crates.append(registry.publish("top", "1.0.0", {"base": "1"}))
        variables = {"SAMERUN_CACHE": tmp_path / "cache", "CARGO_HOME": registry.home}
        user = WindowsProject(tmp_path / "project", windows(), variables)
        said, found = user.samerun(program=["-P", "-c", FETCH_CRATES]).out.splitlines()
    assert "conda-forge's Rust" in said
    assert found.split() == [crate.sha256 for crate in crates]
