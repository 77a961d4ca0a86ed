"""A conda channel and an index, in folders, whose packages a test chooses for each platform."""

import hashlib
import json
import sys
from pathlib import Path

import pytest

from support.small_projects import lock_of, versions
from support.wheels import make_wheel

X86, ARM = "linux-64", "linux-aarch64"
MACHINES = {X86: "x86_64", ARM: "aarch64"}
BOTH = f"platforms = {json.dumps([X86, ARM])}"
ON_ARM = [sys.executable, "-P", Path(__file__).with_name("as_arm.py")]


class Shelves:
    """Enough to lock with. No conda package can be downloaded."""

    def __init__(self, folder):
        self.folder, self.wheels = folder, folder / "wheels"
        self.wheels.mkdir(parents=True)
        self._records = {"noarch": {}, X86: {}, ARM: {}}
        for name in ("bash", "coreutils", "grep", "less", "sed", "libstdcxx", "tzcode"):
            self.conda(name, "1")
        self.conda("python", "3.11.1")
        for platform in MACHINES:
            self.conda(f"sysroot_{platform}", "2.28", "noarch")

    def conda(self, name, version, *subdirs, depends=()):
        for subdir in subdirs or MACHINES:
            file = f"{name}-{version}-0_cpython.conda"
            self._records[subdir][file] = {
                "name": name,
                "version": version,
                "build": "0_cpython",
                "build_number": 0,
                "depends": list(depends),
                "subdir": subdir,
                "size": 1,
                "sha256": hashlib.sha256(f"{subdir}/{file}".encode()).hexdigest(),
            }
        for subdir, records in self._records.items():
            (below := self.folder / "conda-forge" / subdir).mkdir(parents=True, exist_ok=True)
            listing = {"info": {"subdir": subdir}, "packages": {}, "packages.conda": records}
            (below / "repodata.json").write_text(json.dumps(listing))

    def wheel(self, name, version, *platforms, **options):
        """A compiled wheel for each of `platforms`, or else a pure one."""
        tags = [f"cp311-cp311-manylinux2014_{MACHINES[platform]}" for platform in platforms]
        for tag in tags or ["py3-none-any"]:
            make_wheel(self.wheels, name, version, tag=tag, **options)


@pytest.fixture
def shelves(project, tmp_path):
    made = Shelves(tmp_path / "shelves")
    (tmp_path / "condarc").write_text(f"channel_alias: {made.folder.as_uri()}\n")
    project.environment |= {
        "CONDARC": str(tmp_path / "condarc"),
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(made.wheels),
        "SAMERUN_CACHE": str(tmp_path / "cache"),
    }
    return made


def locked_versions(project, platform, purpose="run"):
    """The version of every conda package and wheel in the one such image."""
    (spec,) = (
        image["spec"]
        for image in lock_of(project, "containers")["images"]
        if (image["purpose"], image["spec"]["platform"]) == (purpose, platform)
    )
    return versions(spec["conda"] + spec["wheels"])
