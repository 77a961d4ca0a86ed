"""A conda channel on loopback."""

import hashlib
import io
import json
import tarfile
import zipfile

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


def make_sysroot_link(path):
    """A conda package that gives the x86-64 sysroot Arm's name too."""
    about = {"name": "link", "version": "1", "build": "0", "build_number": 0, "subdir": "noarch"}
    link = tarfile.TarInfo("aarch64-conda-linux-gnu")
    link.type, link.linkname = tarfile.SYMTYPE, "x86_64-conda-linux-gnu"
    files = {"info/index.json": about, "info/paths.json": {"paths": [{"_path": link.name}]}}
    with tarfile.open(path, "w:bz2") as archive:
        for name, document in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content := json.dumps(document).encode())
            archive.addfile(member, io.BytesIO(content))
        archive.addfile(link)
    return path


def as_arm(text):
    return text.replace("linux-64", "linux-aarch64")


def renamed(package, folder):
    """A copy for Arm of a .conda file, whose members are named after it."""
    with zipfile.ZipFile(package) as old, zipfile.ZipFile(folder / package.name, "w") as new:
        for name in old.namelist():
            new.writestr(zipfile.ZipInfo(as_arm(name)), old.read(name))
    return folder / package.name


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
    project.samerun("run", "--fresh")  # which also fetches bubblewrap
    lock = json.loads((project.folder / "samerun.lock/containers/greetings.lock.json").read_text())
    packages = {
        (each["subdir"], each["file"]): cached(project, each["sha256"])
        for each in lock["images"][0]["spec"]["conda"]
    }
    packages["noarch", "hello-1-0.tar.bz2"] = make_program(folder / "hello.tar.bz2")
    packages["noarch", "link-1-0.tar.bz2"] = make_sysroot_link(folder / "link.tar.bz2")
    # The same packages under Arm's names, which only a pretended Arm machine can run.
    for (subdir, name), file in list(packages.items()):
        packages[as_arm(subdir), as_arm(name)] = (
            renamed(file, folder) if "linux-64" in name else file
        )
    entries = {key: index_entry(key[1], file) for key, file in packages.items()}
    repodata = {subdir: {"packages": {}, "packages.conda": {}} for subdir, _ in entries}
    for (subdir, name), entry in entries.items():
        if "aarch64" in f"{subdir}/{name}":
            entry.update(json.loads(as_arm(json.dumps(entry))))
    names = {entry["name"] for entry in entries.values()}
    for (subdir, name), entry in entries.items():
        if entry["name"] == "sysroot_linux-aarch64":
            entry["depends"].append("link")
        entry["depends"] = [each for each in entry.get("depends", []) if each.split()[0] in names]
        repodata[subdir]["packages.conda" if name.endswith(".conda") else "packages"][name] = entry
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
