"""A conda channel on loopback."""

import hashlib
import io
import json
import tarfile

import pytest
from conda_package_streaming.package_streaming import stream_conda_info

from samerun.runtime.bubblewrap import pinned
from support.index import LoopbackIndex
from support.project import GREETERS
from support.small_projects import ANY_CHECK, cached


def make_program(path):
    """A conda package with one script, which knows its prefix only once it is relocated."""
    about = {"name": "hello", "version": "1", "build": "0", "build_number": 0, "subdir": "noarch"}
    paths = {"paths": [{"_path": "bin/hello", "prefix_placeholder": "/opt/placeholder"}]}
    files = {
        "info/index.json": json.dumps(about),
        "info/paths.json": json.dumps(paths),
        "bin/hello": "#!/opt/placeholder/bin/bash\necho hello\n",
    }
    with tarfile.open(path, "w:bz2") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(text), 0o755
            archive.addfile(member, io.BytesIO(text.encode()))
    return path


def index_entry(name, file):
    with open(file, "rb") as stream:
        for archive, member in stream_conda_info(name, stream):
            if member.name == "info/index.json":
                sha256 = hashlib.sha256(file.read_bytes()).hexdigest()
                facts = {"sha256": sha256, "size": file.stat().st_size}
                return json.load(archive.extractfile(member)) | facts
    raise AssertionError(f"{name} has no index.json")


@pytest.fixture(scope="session")
def channel_files(make_greeters_project, tmp_path_factory):
    """By path in a channel: the real packages of one image, and a program of our own."""
    folder = tmp_path_factory.mktemp("channel")
    project = make_greeters_project(folder / "project")
    project.plan(GREETERS, ANY_CHECK)
    project.samerun("build")
    lock = json.loads((project.folder / "samerun.lock/containers/greetings.lock.json").read_text())
    packages = {
        (each["subdir"], each["file"]): cached(project, each["sha256"])
        for each in lock["images"][0]["spec"]["conda"]
    }
    packages["noarch", "hello-1-0.tar.bz2"] = make_program(folder / "hello.tar.bz2")
    entries = {key: index_entry(key[1], file) for key, file in packages.items()}
    names = {entry["name"] for entry in entries.values()}
    repodata = {subdir: {"packages": {}, "packages.conda": {}} for subdir in ("linux-64", "noarch")}
    for (subdir, name), entry in entries.items():
        entry["depends"] = [each for each in entry.get("depends", []) if each.split()[0] in names]
        repodata[subdir]["packages.conda" if name.endswith(".conda") else "packages"][name] = entry
    # Enough to lock for Arm, and not to run there: the same packages under its names.
    as_arm = {
        subdir: json.loads(json.dumps(listing).replace("linux-64", "linux-aarch64"))
        for subdir, listing in repodata.items()
    }
    repodata["linux-aarch64"] = as_arm["linux-64"]
    for kind, listed in as_arm["noarch"].items():
        repodata["noarch"][kind] |= listed
    packages |= {(p.subdir, p.file): cached(project, p.sha256) for p in pinned("linux-64")}
    for subdir, listing in repodata.items():
        packages[subdir, "repodata.json"] = folder / f"{subdir}.json"
        packages[subdir, "repodata.json"].write_text(json.dumps(listing))
    return packages


@pytest.fixture
def channel(channel_files, project, tmp_path):
    def serve(handler):
        file = channel_files.get(tuple(handler.path.split("/")[-2:]))
        if file:
            handler.send_response(200)
            handler.send_header("Content-Length", str(file.stat().st_size))
            handler.end_headers()
            handler.wfile.write(file.read_bytes())
        return bool(file)

    with LoopbackIndex(tmp_path / "channel") as server:
        server.serve = serve
        server.interfere = serve
        (tmp_path / "condarc").write_text(f"channel_alias: {server.url}\n")
        project.environment["CONDARC"] = str(tmp_path / "condarc")
        yield server
