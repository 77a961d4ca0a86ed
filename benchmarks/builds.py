"""Build and install much-used projects with samerun and with pip, and compare every file.

    python3.11 benchmarks/builds.py [--only NAME...]

pip builds in a clean clone. samerun then builds in that clone, among pip's leftovers. Both use the
Python version that runs this script. pip runs these projects' code on this machine, so each sdist
is pinned by hash. The machine needs C and C++ compilers and libyaml's headers.
"""

import argparse
import hashlib
import io
import json
import re
import sys
import tempfile
import traceback
import zipfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from common import GIT, PIP, PYTHON, Notes, call, print_totals, unpack_sdist

from samerun import api
from samerun.api.steps import open_stages
from samerun.core.text import short_list
from samerun.errors import SamerunError

Files = dict[str, str]  # by path: a hash, and whether the file is executable


@dataclass(frozen=True)
class Sample:
    release: str
    sha256: str  # its start
    shows: str
    ahead: bool = False  # has a commit after the tag
    generated: str = ""  # files of the sdist that the project's repository ignores
    edits: tuple[tuple[str, str], ...] = ()  # undo the sdist's changes to pyproject.toml
    programs: tuple[str, ...] = ()


SAMPLES = [
    Sample("requests==2.32.3", "55365417734eb18255590a9f", "setup.py, src"),
    Sample("six==1.17.0", "ff70335d468e7eb6ec65b95b", "setup.py, one module"),
    Sample("docopt==0.6.2", "49b3a825280bd66b3aa83585", "setup.py only"),
    Sample("cachetools==5.5.0", "2cc24fb4cbe39633fb7badd9", "setuptools, src"),
    Sample("qrcode==7.4.2", "9dd969454827e127dbd93696", "setup.cfg, data_files"),
    Sample("jmespath==1.0.1", "90261b206d6defd58fdd5e85", "setup.py, flat, scripts"),
    Sample("zope.event==5.0", "bac440d8d9891b4068e2b5a2", "setup.py, .pth namespace"),
    Sample("google-cloud-core==2.4.1", "9b7749272a812bde58fff288", "setup.py, shared namespace"),
    Sample("jaraco.functools==4.1.0", "70f7e0e2ae076498e2125623", "setuptools-scm, namespace"),
    Sample("python-dateutil==2.9.0.post0", "37dd54208da7e1cd87538821", "setuptools-scm 7, data"),
    Sample("pytest==8.3.4", "965370d062bce11e73868e03", "setuptools-scm", ahead=True),
    Sample(
        "tqdm==4.67.1",
        "f8aef9c52c08c13a65f30ea3",
        "setuptools-scm, flat",
        ahead=True,
        generated="_dist_ver.py",
    ),
    Sample("httpx==0.28.1", "75e98c5f16b0f35b567856f5", "hatchling"),
    Sample("jupyter-core==5.7.2", "aa5f8d32bbf6b431ac830496", "hatchling, scripts"),
    Sample("attrs==24.3.0", "8f5c07333d543103541ba7be", "hatch-vcs", ahead=True),
    Sample("urllib3==2.3.0", "f8c5449b3cf0861679ce7e05", "hatch-vcs"),
    Sample("platformdirs==4.3.6", "357fb2acbc885b0419afd3ce", "hatch-vcs", ahead=True),
    Sample("flask==3.1.0", "5f873c5184c897c8d9d1b05d", "flit"),
    Sample(
        "exceptiongroup==1.2.2",
        "47c2edf7c6738fafb49fd342",
        "flit-scm",
        ahead=True,
        generated="_version.py",
    ),
    Sample("rich==13.9.4", "439594978a49a09530cff7eb", "poetry-core"),
    Sample("isort==5.13.2", "48fdfcb9face5d58a4f6dde2", "poetry-core, includes"),
    Sample(
        "auth0-python==4.7.2",
        "5d36b7f26defa946c0a548dd",
        "poetry-dynamic-versioning",
        ahead=True,
        edits=(("enable = false", "enable = true"), ('"4.7.2"', '"0.0.0"')),
    ),
    Sample("typer==0.15.1", "a0588c0a7fa68a1978a06981", "pdm-backend"),
    Sample(
        "unearth==0.17.2",
        "0b8a2afd3476f1ab6155fc57",
        "pdm-backend, Git",
        ahead=True,
        edits=(("dynamic = []", 'dynamic = ["version"]'), ('version = "0.17.2"\n', "")),
    ),
    Sample("cachecontrol==0.14.4", "e6220afafa4c22a47dd0badb", "uv_build"),
    Sample("toolz==0.12.1", "ecca342664893f177a13dac0", "Versioneer, copied in", ahead=True),
    Sample("partd==1.4.2", "d022c33afbdc8405c226621b", "Versioneer"),
    Sample(
        "streamlink==7.1.3",
        "f64b1a499b6d42af3965a39f",
        "versioningit, data_files",
        ahead=True,
        edits=(('# "versioningit >=', '"versioningit >='),),
    ),
    Sample("stevedore==5.4.0", "79e92235ecb828fe952b6b8b", "pbr", generated="AUTHORS ChangeLog"),
    Sample(
        "oslo.i18n==6.5.0",
        "9393bcae92eadc5f771132d1",
        "pbr",
        ahead=True,
        generated="AUTHORS ChangeLog",
    ),
    Sample("markupsafe==3.0.2", "ee55d3edf80167e48ea11a92", "setuptools, C"),
    Sample("psutil==6.1.1", "cf8496728c18f2d0b45198f0", "setup.py, C, abi3"),
    Sample("greenlet==3.1.1", "4ce3ac6cdb6adf7946475d7e", "setuptools, C++, headers"),
    Sample("pyyaml==6.0.2", "d584d9ec91ad65861cc08d42", "Cython, libyaml", programs=("yaml",)),
    Sample("msgpack==1.0.5", "c075544284eadc5cddc70f47", "Cython", generated="_cmsgpack.cpp"),
    Sample("frozenlist==1.5.0", "81d5af29e61b9c8348e876d4", "Cython, own back end"),
    Sample("contourpy==1.3.1", "dfd97abd83335045a913e3bc", "meson-python, C++"),
    Sample("pybind11==3.0.1", "9c0f40056a016da59bab516e", "scikit-build-core"),
]

PLAN = """\
name = "build"
python = "{python}"
programs = {programs}

[snapshots.current]
path = "."

[checks.listing]
command = {command}
outputs = "listing.json"
"""

# Both sides run this in their virtualenv. It also describes each installed distribution.
LISTING = """\
import hashlib, importlib.metadata, json, os, sys
os.chdir(sys.prefix)
files, projects = {}, {}
for folder, folders, names in os.walk(".", followlinks=True):
    folders[:] = [name for name in folders if f"{folder}/{name}" != "./lib64"]  # a link to lib
    for path in (f"{folder}/{name}"[2:] for name in names):
        data = open(path, "rb").read()
        if path.startswith("bin/"):  # a script's first line has the virtualenv's own path
            data = data.replace(f"#!{sys.prefix}/".encode(), b"#!", 1)
        files[path] = hashlib.sha256(data).hexdigest() + " x" * bool(os.stat(path).st_mode & 0o100)
for each in importlib.metadata.distributions():
    projects[f"{each.name} {each.version}"] = {
        "wheel": each.read_text("WHEEL"),
        "files": [os.path.relpath(each.locate_file(path)) for path in each.files],
        "launchers": [f"bin/{e.name}" for e in each.entry_points if e.group.endswith("_scripts")],
    }
json.dump({"files": files, "projects": projects}, open(sys.argv[1], "w"))
"""

# Installed files that are not compared.
LEFT_OUT = re.compile(
    # Bytecode: pip is told to make none, and it holds the path of its source.
    r".*/__pycache__/.*"
    # These say who installed the wheel, why, and from where.
    r"|.*\.dist-info/(INSTALLER|REQUESTED|direct_url\.json)"
    # The virtualenv's own files.
    r"|pyvenv\.cfg|bin/(python[\d.]*|[Aa]ctivate(\.\w+)?)"
    # samerun adds these on purpose, to notice a test that imports a module which the wheel lacks.
    r"|lib/[^/]+/site-packages/(samerun\.pth|samerun_observer\.py)"
)
IMAGE_GLIBC_MINOR = 28


@dataclass
class Built:
    name: str = ""  # the wheel's; empty if the build stopped
    wheel: Files = field(default_factory=dict)
    listing: str = ""
    said: list[str] = field(default_factory=list)  # warnings, or why it stopped


def commit(top: Path, *options: str) -> None:
    call(top, *GIT, "add", *options, ".")
    call(top, *GIT, "commit", "--allow-empty", "--message=change")


def check_out(sample: Sample, folder: Path) -> Path:
    """A clean clone of a repository like the project's own."""
    name, version = sample.release.split("==")
    top = unpack_sdist(name, version, sample.sha256, folder / "sdist")
    for old, new in sample.edits:
        settings = top / "pyproject.toml"
        settings.write_text(settings.read_text().replace(old, new, 1))
    for file in top.glob("*/_version.py"):
        if "version_json" in file.read_text():  # Versioneer would read this, and not ask Git
            file.write_text("")
    if sample.generated:
        with (top / ".gitignore").open("a") as ignored:
            print("", *sample.generated.split(), sep="\n", file=ignored)
    call(top, *GIT, "init")
    commit(top)
    call(top, *GIT, "tag", "--annotate", "--message=release", version)
    if sample.ahead:
        commit(top)
    call(folder, *GIT, "clone", top, "clone")
    return folder / "clone"


def wheel_files(wheel: bytes) -> Files:
    with zipfile.ZipFile(io.BytesIO(wheel)) as archive:
        return {
            each.filename: hashlib.sha256(archive.read(each)).hexdigest()
            + " x" * bool(each.external_attr >> 16 & 0o100)
            for each in archive.infolist()
        }


def with_pip(top: Path, folder: Path) -> Built:
    python, listing = folder / "venv/bin/python", folder / "listing.json"
    call(folder, sys.executable, "-m", "venv", "--without-pip", "venv")
    pip = ["env", "SOURCE_DATE_EPOCH=946684800", *PIP, f"--python={python}"]
    try:
        call(top, *pip, "wheel", "--no-deps", f"--wheel-dir={folder}", ".")
        (wheel,) = folder.glob("*.whl")
        call(folder, *pip, "install", "--no-compile", wheel)
    except RuntimeError as error:
        return Built(said=[f"pip: {str(error)[-900:]}"])
    call(folder, python, "-I", "-B", "-c", LISTING, listing)
    return Built(wheel.name, wheel_files(wheel.read_bytes()), listing.read_text())


def keep_leftovers(sample: Sample, top: Path) -> None:
    """Add a module that only an earlier build had. Commit all, unless Git gives the version."""
    for output in top.glob("build/lib*"):
        (output / "deleted_since.py").write_text("")
    if not re.search("scm|vcs|[Vv]ersion|pbr|Git", sample.shows):
        commit(top, "--force")


def with_samerun(sample: Sample, top: Path) -> Built:
    command = json.dumps(["python", "-I", "-B", "-c", LISTING, "/out/listing.json"])
    plan, notes = top / "samerun.toml", Notes()
    plan.write_text(
        PLAN.format(python=PYTHON, programs=json.dumps(sample.programs), command=command)
    )
    try:
        (cell,) = api.run(plan, options=api.Options(jobs=1, progress=notes)).cells
    except SamerunError as error:
        return Built(said=[f"{error.problem[-900:]} {error.next_step}"])
    except Exception:
        return Built(said=[f"CRASH: {traceback.format_exc()}"])
    said = list(dict.fromkeys([*notes.said, *cell.warnings]))
    (log,) = top.glob(".samerun/**/log.txt")
    listing = log.parent / "out/listing.json"
    if not listing.exists():
        return Built(said=[*said, f"no listing: {cell.record.error} {log.read_text()[-900:]}"])
    assert cell.record.wheel and cell.record.wheel_sha256
    with open_stages(api.Options()) as stages:
        wheel = stages.cache.find(cell.record.wheel_sha256)
        assert wheel
        files = wheel_files(wheel.read())
    return Built(cell.record.wheel, files, listing.read_text(), said)


def differences(where: str, theirs: Files, ours: Files, presence_only: set[str]) -> list[str]:
    both = (theirs.keys() & ours.keys()) - presence_only
    found = {
        "only pip has": theirs.keys() - ours.keys(),
        "only samerun has": ours.keys() - theirs.keys(),
        # RECORD lists hashes of files that cannot be equal, such as launchers and compiled code.
        "differing": {p for p in both if theirs[p] != ours[p] and not p.endswith("-info/RECORD")},
    }
    return [
        f"{where}, {kind} {short_list(p.rpartition('site-packages/')[2] for p in sorted(paths))}"
        for kind, paths in found.items()
        if paths
    ]


def compiled(paths: list[str]) -> set[str]:
    """Compiled code, and contourpy's record of its compiler. The two sides' compilers differ."""
    return {path for path in paths if path.endswith((".so", "/_build_config.py"))}


def installed_differences(theirs: Built, ours: Built) -> list[str]:
    sides = [json.loads(each.listing) for each in (theirs, ours)]
    presence_only: set[str] = set()
    other_wheel: set[str] = set()
    for release, project in sides[0]["projects"].items():
        presence_only |= {*project["launchers"]}  # each installer has its own text for these
        if "-linux_" in project["wheel"]:  # built here, and not downloaded
            presence_only |= compiled(project["files"])
        # The image cannot load a wheel for a newer glibc, and gets another of the same release.
        minors = [int(each) for each in re.findall(r"manylinux_2_(\d+)", project["wheel"])]
        if min(minors, default=0) > IMAGE_GLIBC_MINOR and release in sides[1]["projects"]:
            other_wheel |= {path for side in sides for path in side["projects"][release]["files"]}
    pips, sameruns = (
        {p: h for p, h in side["files"].items() if not (LEFT_OUT.fullmatch(p) or p in other_wheel)}
        for side in sides
    )
    return differences("installed", pips, sameruns, presence_only)


def compare(theirs: Built, ours: Built) -> tuple[str, list[str]]:
    """The kind of outcome, and the differences."""
    if not theirs.name:
        return "only pip stops" if ours.name else "both stop", theirs.said
    if not ours.name:
        return "only samerun stops", []
    found = [f"samerun's wheel is {ours.name}"] if ours.name != theirs.name else []
    found += differences("wheel", theirs.wheel, ours.wheel, compiled([*theirs.wheel]))
    found += installed_differences(theirs, ours)
    if not found:
        return "same", []
    return "differs, with a warning" if ours.said else "DIFFERS SILENTLY", found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", metavar="NAME", help="projects")
    only = parser.parse_args().only
    totals: Counter[str] = Counter()
    print("| project | build | pip's wheel | files | outcome | differences | samerun said |")
    print("|---|---|---|---|---|---|---|")
    for sample in SAMPLES:
        if only and sample.release.partition("==")[0] not in only:
            continue
        with tempfile.TemporaryDirectory() as folder:
            top = check_out(sample, Path(folder))
            theirs = with_pip(top, Path(folder))
            keep_leftovers(sample, top)
            ours = with_samerun(sample, top)
        outcome, found = compare(theirs, ours)
        totals[outcome] += 1
        count = len(json.loads(theirs.listing)["files"]) if theirs.name else 0
        row = [sample.release, sample.shows, theirs.name, str(count), outcome]
        row += [" ".join("; ".join(each).replace("|", " ").split()) for each in (found, ours.said)]
        print(f"| {' | '.join(row)} |", flush=True)
    print_totals(totals, "project")


if __name__ == "__main__":
    main()
