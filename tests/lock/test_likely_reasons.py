"""Errors about packages name the cause: an archive that was packed anew, or another C library."""

import gzip
import hashlib
import io
import random
import zipfile

import pytest
from packaging.requirements import Requirement

from samerun.advice.programs import missing_programs
from samerun.core.formats.locks import Package
from samerun.errors import SamerunError
from samerun.fetch.archives import Archives
from samerun.fetch.repacking import OTHER_FILES, SAME_FILES
from samerun.image.target import Target
from samerun.lock.existing import ExistingLocks
from samerun.lock.provider import Wanted
from samerun.lock.releases import Releases
from samerun.lock.resolver import resolve
from samerun.store.cache import open_cache
from support.small_projects import make_sdist
from support.wheels import make_wheel

FILES = {"plain.py": "VALUE = 1\n" * 100}
HEAD = 'name = "t"\npython = "3.11"\n'
CHECK = '[checks.any]\ncommand = ["true"]'


@pytest.fixture
def archives(index, tmp_path, monkeypatch):
    settings = {"PIP_INDEX_URL": index.url, "PIP_EXTRA_INDEX_URL": "", "PIP_FIND_LINKS": ""}
    for name, value in (settings | {"SAMERUN_CACHE": str(tmp_path / "cache")}).items():
        monkeypatch.setenv(name, value)
    with open_cache(rehash=False) as cache:
        yield Archives(cache)


def repack(archive):
    data = archive.read_bytes()
    if archive.suffix == ".gz":
        return archive.write_bytes(gzip.compress(gzip.decompress(data), compresslevel=0))
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(archive, "w") as new:
        for member in reversed(old.infolist()):
            new.writestr(member, old.read(member), zipfile.ZIP_DEFLATED)
    return None


def locked(archive):
    data = archive.read_bytes()
    facts = {"file": archive.name, "size": len(data), "sha256": hashlib.sha256(data).hexdigest()}
    return Package(origin="pypi", name="plain", version="1", **facts)


def refused_download(archives, package):
    with pytest.raises(SamerunError) as refused:
        archives.mirrors().fetch(package)
    return str(refused.value)


@pytest.mark.parametrize("make", [make_sdist, make_wheel])
def test_a_download_is_compared_only_with_files_that_are_known(archives, index, make):
    package = locked(archive := make(index.folder, "plain", "1", FILES))
    repack(archive)
    repacked = locked(archive)
    assert SAME_FILES not in refused_download(archives, package)

    make(index.folder, "plain", "1", FILES)
    archives.tree(package)
    archives.file(package).holder.unlink()
    repack(archive)
    assert SAME_FILES in refused_download(archives, package)
    assert not archives.cache.find(repacked.sha256)

    make(index.folder, "plain", "1", {"plain.py": "VALUE = 2\n"})
    said = refused_download(archives, package)
    assert OTHER_FILES in said and "Do not trust" in said


@pytest.mark.parametrize("make", [make_sdist, make_wheel])
@pytest.mark.parametrize("flaw", ["too long", "too much inside", "no archive"])
def test_a_copy_beyond_the_limits_is_not_compared(archives, index, make, flaw):
    archives.tree(package := locked(archive := make(index.folder, "plain", "1", FILES)))
    if flaw == "no archive":
        archive.write_bytes(b"<html>")
    elif flaw == "too long":
        make(index.folder, "plain", "1", {"noise": random.Random(0).randbytes(2**21).hex()})
    else:
        make(index.folder, "plain", "1", {"zeros": "0" * 2**25})
        if archive.suffix == ".whl":
            repack(archive)
        assert archive.stat().st_size < 2**20
    said = refused_download(archives, package)
    assert "Do not trust" in said and SAME_FILES not in said and OTHER_FILES not in said


@pytest.mark.slow
@pytest.mark.parametrize("name", ["source", "needed"])
def test_lock_names_a_snapshot_or_dependency_that_was_packed_anew(project, index, name):
    published = {
        "source": make_sdist(index.folder, "source", "1", FILES),
        "needed": make_wheel(index.folder, "needed", "1", FILES),
    }
    snapshot = '[snapshots.s]\npypi = "source==1"\nsdist = true'
    project.plan(HEAD, 'requirements = ["needed"]', snapshot, CHECK)
    project.samerun("lock")
    repack(published[name])
    said = project.samerun("lock", status=2).err
    assert published[name].name in said and SAME_FILES in said
    if name == "source":
        empty_cache = {"SAMERUN_CACHE": project.folder.parent / "cache"}
        assert SAME_FILES in project.samerun("verify-sources", status=2, env=empty_cache).err
    project.samerun("lock", "--update")


def unresolvable(archives, *requirements):
    target = Target("3.11", "linux-64", "3.11.9")
    wanted = Wanted([*map(Requirement, requirements)], target, None, [], [])
    with pytest.raises(SamerunError) as refused:
        resolve(wanted, Releases(archives, ExistingLocks(None)), pytest.fail)
    return str(refused.value)


@pytest.mark.parametrize("has_sdist", [False, True])
@pytest.mark.parametrize(
    ("tags", "needed"),
    [
        (["py3-none-manylinux_2_39_x86_64", "cp39-abi3-manylinux_2_31_x86_64"], "glibc 2.31"),
        (["py3-none-musllinux_1_2_x86_64", "py3-none-manylinux_2_34_x86_64"], "glibc 2.34"),
        (["cp311-cp311-musllinux_1_2_x86_64"], "musl, as on Alpine Linux"),
        (["cp312-cp312-manylinux_2_31_x86_64", "py3-none-manylinux_2_31_aarch64"], None),
    ],
)
def test_a_dependency_names_the_c_library_that_it_needs(archives, index, tags, needed, has_sdist):
    for tag in tags:
        make_wheel(index.folder, "fresh", "1", tag=tag)
    if has_sdist:
        make_sdist(index.folder, "fresh", "1", FILES)
    said = unresolvable(archives, "fresh")
    assert f"need {needed}, and images have glibc 2.28" in said if needed else "libc" not in said
    assert ("from_source" in said) == has_sdist


def test_a_conflict_names_the_release_that_a_newer_glibc_would_allow(archives, index):
    for version, platform in (("1", "any"), ("2", "manylinux_2_31_x86_64"), ("3", "any")):
        make_wheel(index.folder, "fresh", version, tag=f"py3-none-{platform}")
    assert "fresh 2 need glibc 2.31" in unresolvable(archives, "fresh>1", "fresh<3")


@pytest.mark.slow
@pytest.mark.parametrize("has_sdist", [False, True])
def test_a_snapshot_names_the_glibc_that_it_needs(project, index, has_sdist):
    for machine in ("x86_64", "aarch64"):
        make_wheel(index.folder, "fresh", "1", tag=f"py3-none-manylinux_2_31_{machine}")
    if has_sdist:
        make_sdist(index.folder, "fresh", "1", FILES)
    project.plan(HEAD, 'snapshots.s.pypi = "fresh==1"', CHECK)
    said = project.samerun("lock", status=2).err
    assert "its wheels need glibc 2.31, and images have glibc 2.28" in said
    assert ("`sdist = true`" in said) == has_sdist


def test_the_library_that_file_does_not_declare_is_named_with_its_package():
    log = "file: error while loading shared libraries: libzstd.so.1: cannot open shared object file"
    assert missing_programs(log, ["file"]).endswith('programs = ["file", "zstd"]')
    assert missing_programs("sh: 1: file: not found", []).endswith('programs = ["file", "zstd"]')
