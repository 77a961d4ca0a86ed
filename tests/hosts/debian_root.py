"""Debian 13's packages, unpacked with all that they depend on into a folder, and not installed."""

import hashlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

ROOTS = Path(os.environ.get("SAMERUN_TEST_CACHE") or user_cache_path("samerun-tests")) / "hosts"
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def debian_root(name, packages, architecture=None):
    """The folder that holds `packages`. They are fetched once, from the machine's own mirror."""
    return made_once(name, lambda work: _unpack(work, packages, architecture))


def made_once(name, make):
    """The kept folder `name`. If it is missing, `make` makes it in the folder that it is given."""
    root = ROOTS / name
    ROOTS.mkdir(parents=True, exist_ok=True)
    with FileLock(ROOTS / f"{name}.lock"):
        if not root.exists():
            with tempfile.TemporaryDirectory(dir=ROOTS) as work:
                make(Path(work)).rename(root)
    return root


def for_dependencies(name, pyproject):
    """`name`, with an ending that changes with the dependencies that `pyproject` declares."""
    declared = pyproject.read_text().partition("[project.scripts]")[0]
    return f"{name}-{hashlib.sha256(declared.encode()).hexdigest()[:12]}"


def private_apt(work, kind="deb", architecture=None):
    """The start of an `apt-get` command that knows Debian 13, and keeps all its files in `work`."""
    for folder in ("lists/partial", "archives/partial", "empty", "root/usr"):
        (work / folder).mkdir(parents=True)
    (work / "status").touch()
    (work / "sources.list").write_text(f"{kind} [signed-by={KEYRING}] {_mirror()} trixie main\n")
    settings = {
        "Dir::Etc::SourceList": work / "sources.list",
        "Dir::Etc::SourceParts": work / "empty",
        "Dir::State": work,
        "Dir::State::status": work / "status",
        "Dir::Cache": work,
        "APT::Sandbox::User": "root",
    }
    if architecture:
        settings["APT::Architecture"] = settings["APT::Architectures"] = architecture
    apt = ["apt-get", "-qq", *(f"-o{key}={value}" for key, value in settings.items())]
    subprocess.run([*apt, "update"], check=True)
    return apt


def _unpack(work, packages, architecture):
    apt = private_apt(work, architecture=architecture)
    download = ["install", "--download-only", "--no-install-recommends"]
    subprocess.run([*apt, *download, *packages], check=True)
    root = work / "root"
    for package in work.glob("archives/*.deb"):
        subprocess.run(["dpkg", "--extract", package, root], check=True)
    for folder in ("bin", "sbin", "lib", "lib64"):
        if not (root / folder).exists():
            (root / folder).symlink_to(f"usr/{folder}")
    shutil.rmtree(root / "usr/share/doc")
    subprocess.run(["chmod", "--recursive", "ug-s", root], check=True)  # such as `su`
    return root


def _mirror():
    query = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
    mirrors = subprocess.run(query, check=True, capture_output=True, text=True).stdout.split()
    assert mirrors, "needs a Debian machine on which `apt-get update` has run"
    return mirrors[0]
