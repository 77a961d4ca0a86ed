"""Fetching on hosts that are pretended: macOS, and Linux on Arm."""

import hashlib
import io
import json
import ssl
import sys
import tarfile
import zipfile

import httpx2
import pytest
import rattler

from samerun.errors import SamerunError
from samerun.fetch.archives import Archives
from samerun.fetch.cargo_program import find_cargo
from samerun.fetch.client import Client
from samerun.fetch.pip_settings import pip_mirror
from samerun.fetch.repodata import zstd
from samerun.fetch.settings import Mirror
from samerun.runtime.bubblewrap import find_bwrap
from samerun.runtime.protocol import RuntimeUnavailable
from samerun.store.cache import open_cache
from support.index import LoopbackIndex
from support.network import company_authority

# Python finds its own build settings by the platform's name, so it reads them first.
AS_MACOS = "import sys, sysconfig\nsysconfig.get_config_vars()\nsys.platform = 'darwin'\n"


@pytest.fixture
def archives(tmp_path, monkeypatch):
    """Those of a user with no programs, whose conda-forge is the folder of that name."""
    condarc = tmp_path / "condarc"
    condarc.write_text(f"mirrored_channels: {{conda-forge: [{tmp_path}/conda-forge]}} #!final")
    monkeypatch.setenv("CONDARC", str(condarc))
    monkeypatch.setenv("SAMERUN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    with open_cache(rehash=False) as cache:
        yield Archives(cache)


def publish_rust(folder, version, library):
    """Add a Rust whose cargo, like the real one, cannot start without `library`."""
    cargo = f'#!/bin/sh\ntest -f "${{0%/*}}/../{library}" && echo cargo {version}\n'
    files = {"bin/cargo": cargo, "bin/rustc": "", library: "", "share/doc/book.html": ""}
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for path, text in files.items():
            member = tarfile.TarInfo(path)
            member.size, member.mode = len(text), 0o755
            tar.addfile(member, io.BytesIO(text.encode()))
    folder.mkdir(parents=True, exist_ok=True)
    file, index = folder / f"rust-{version}-0.conda", folder / "repodata.json"
    with zipfile.ZipFile(file, "w") as package:
        package.writestr(f"pkg-{file.stem}.tar.zst", zstd.compress(packed.getvalue()))
    records = json.loads(index.read_text())["packages.conda"] if index.exists() else {}
    records[file.name] = {"name": "rust", "version": version, "build": "0", "build_number": 0}
    records[file.name]["size"] = file.stat().st_size
    records[file.name]["sha256"] = hashlib.sha256(file.read_bytes()).hexdigest()
    index.write_text(json.dumps({"packages": {}, "packages.conda": records}))
    return file


def cargo_on(host, archives, monkeypatch):
    monkeypatch.setattr(rattler.Subdir, "current", lambda: rattler.Subdir(host))
    mirrors = archives.mirrors()
    return find_cargo(archives.cache, mirrors.conda, mirrors.download, print)


@pytest.mark.parametrize(
    ("host", "library"),
    [
        ("osx-arm64", "lib/librustc_driver-1f2e.dylib"),
        ("linux-aarch64", "lib/libLLVM.so.19.1-rust-1.85.0-stable"),
    ],
)
def test_a_missing_cargo_is_the_newest_for_the_host(host, library, archives, tmp_path, monkeypatch):
    publish_rust(tmp_path / "conda-forge/linux-64", "1.101.0", library)
    for version in ("1.100.0", "1.99.0"):
        publish_rust(tmp_path / "conda-forge" / host, version, library)
    assert cargo_on(host, archives, monkeypatch).run("--version").stdout == "cargo 1.100.0\n"
    assert not list(archives.cache.scratch.rglob("book.html"))


def test_a_cargo_that_the_index_does_not_describe_is_refused(archives, tmp_path, monkeypatch):
    file = publish_rust(tmp_path / "conda-forge/osx-arm64", "1.99.0", "lib/libstd.dylib")
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(SamerunError, match=r"No cargo was found.* but must have") as raised:
        cargo_on("osx-arm64", archives, monkeypatch)
    assert "Install Rust" in raised.value.next_step


def test_bubblewrap_for_arm_comes_from_the_channel_by_its_hash(archives, tmp_path):
    with pytest.raises(RuntimeUnavailable, match="No mirror has the locked file") as raised:
        find_bwrap(archives.cache, "linux-aarch64", archives.file)
    assert "install your distribution's bubblewrap" in raised.value.next_step

    folder = tmp_path / "conda-forge/linux-aarch64"
    folder.mkdir(parents=True)
    (folder / raised.value.problem.split()[-1].rstrip(".")).write_bytes(b"another program")
    with pytest.raises(RuntimeUnavailable, match=r"bubblewrap-.* but must have"):
        find_bwrap(archives.cache, "linux-aarch64", Archives(archives.cache).file)


def test_pips_settings_are_read_where_macos_keeps_them(tmp_path, monkeypatch):
    settings = tmp_path / "Library/Application Support/pip/pip.conf"
    settings.parent.mkdir(parents=True)
    settings.write_text("[global]\nindex-url = https://mirror.test/simple\n")
    for name in ("PIP_CONFIG_FILE", "PIP_INDEX_URL", "PIP_NO_INDEX", "XDG_DATA_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert "https://mirror.test/simple" not in pip_mirror().urls

    (tmp_path / "sitecustomize.py").write_text(AS_MACOS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert pip_mirror().urls[0] == "https://mirror.test/simple"


@pytest.mark.needs("openssl")
def test_macos_loads_openssls_own_file_when_the_settings_name_it(tmp_path, monkeypatch):
    """Homebrew's users add a company's authority to that file, and the keychain lacks it."""
    server, authority = company_authority(tmp_path / "keys"), str(tmp_path / "keys/ca.pem")
    paths = ssl.get_default_verify_paths()._replace(openssl_cafile=authority)
    keychain = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: paths)
    monkeypatch.setattr(httpx2, "create_ssl_context", lambda **_: keychain)
    index = LoopbackIndex(tmp_path / "index")
    index._server.socket = server.wrap_socket(index._server.socket, server_side=True)
    (index.folder / "a-1.zip").write_bytes(b"served")
    url = f"https://127.0.0.1:{index._server.server_port}/files/a-1.zip"
    client = Client(Mirror([], "", ca_paths=[authority], proxy_variables=False))
    with index, monkeypatch.context() as faked:
        faked.setattr(sys, "platform", "darwin")
        assert client.get(url, httpx2.Response.read) == b"served"
