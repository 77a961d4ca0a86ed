"""Small projects to build, and ways to look into what samerun made of them."""

import gzip
import io
import json
import subprocess
import sys
import tarfile
import textwrap
import zipfile
from pathlib import Path

from filelock import FileLock

from support.project import Done

HEAD = 'name = "demo"\npython = "3.11"\n'
WITH_PYTEST = HEAD + 'requirements = ["pytest==8.3.5"]\n'
HERE = '[snapshots.here]\npath = "."\n'
ANY_CHECK = '[checks.any]\ncommand = ["true"]\n'
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n"


def python_check(code):
    return f'[checks.code]\ncommand = ["python", "-c", {json.dumps(code)}]\n'


def write_files(project, files, below="."):
    for path, content in files.items():
        project.write(f"{below}/{path}", content)


def commit(project, files=None, tag=None):
    write_files(project, files or {})
    project.git("init", "--initial-branch=main")
    project.git("add", ".")
    project.git("commit", "--allow-empty", "--message", "Change something")
    if tag:
        project.git("tag", tag)
    return project.git("rev-parse", "HEAD").strip()


def pyproject(name, requires, backend, rest='version = "1.0"'):
    return (
        f'[build-system]\nrequires = {json.dumps(requires)}\nbuild-backend = "{backend}"\n'
        f'[project]\nname = "{name}"\ndescription = "A sample."\nreadme = "README.md"\n'
        + textwrap.dedent(rest)
    )


def make_sdist(folder, name, version, files):
    folder.mkdir(parents=True, exist_ok=True)
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for path, text in files.items():
            member = tarfile.TarInfo(f"{name}-{version}/{path}")
            member.size = len(content := textwrap.dedent(text).encode())
            archive.addfile(member, io.BytesIO(content))
    sdist = folder / f"{name}-{version}.tar.gz"
    sdist.write_bytes(gzip.compress(packed.getvalue(), mtime=0))
    return sdist


def released_once(make_project, folder, fill):
    """A project that `fill` writes, and its `release --json`, made once for all workers."""
    project, saved = make_project(folder), folder.with_suffix(".json")
    with FileLock(folder.with_suffix(".lock")):
        if not saved.exists():
            fill(project)
            saved.write_text(json.dumps(vars(project.samerun("release", "--json", status=None))))
    done = Done(**json.loads(saved.read_text()))
    assert done.out, done.err
    return project, done


def public_key(project):
    return Path(project.environment["XDG_DATA_HOME"], "samerun", "personal.key.pub")


def bundle_of(project, name="demo"):
    return project.folder / "dist" / f"{name}.zip"


def contents(bundle):
    """By path below the top folder."""
    with zipfile.ZipFile(bundle) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def rerun(stranger, signer, *arguments, name="demo", **options):
    bundle, key = bundle_of(signer, name), public_key(signer)
    return stranger.samerun("rerun", bundle, "--trust", key, *arguments, **options)


def digests(done):
    return {name: cell["verdict_digest"] for name, cell in done.cells.items()}


def lock_of(project, kind):
    return json.loads((project.folder / "samerun.lock" / kind / "demo.lock.json").read_text())


def spec_of(project, purpose, snapshot):
    (spec,) = (
        image["spec"]
        for image in lock_of(project, "containers")["images"]
        if image["purpose"] == purpose and snapshot in image["snapshots"]
    )
    return spec


def versions(packages):
    return {package["name"]: package["version"] for package in packages}


def cached(project, sha256):
    return Path(project.environment["SAMERUN_CACHE"], "blobs", sha256)


def forget_trees(project, names):
    """Make the shared cache forget each small tree with one of these files. Returns those found."""
    forgotten = set()
    for pointer in Path(project.environment["SAMERUN_CACHE"], "trees").glob("[0-9a-f]*"):
        try:
            index = cached(project, pointer.read_text().split()[1])
        except FileNotFoundError:  # another test has just forgotten one of its own
            continue
        small = index.exists() and index.stat().st_size < 1000
        if small and (built := json.loads(index.read_text()).keys() & names):
            forgotten |= built
            pointer.unlink()
    return forgotten


def twine_check(files, folder):
    for name, content in files.items():
        (folder / name).write_bytes(content)
    command = [sys.executable, "-m", "twine", "check", "--strict", *files]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
