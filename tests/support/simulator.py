"""A stand-in for the pipeline: real payloads, made from the models, with no container or network.

A test changes a simulator's fields to get another honest run, or changes `files()` and signs the
result with `forge` to get a dishonest one.
"""

import hashlib
import io
import json
import re
import tempfile
import zipfile
from dataclasses import dataclass, field, replace
from pathlib import Path

from samerun.core.attest import dsse
from samerun.core.attest.signatures import SigningKey
from samerun.core.formats import bundle_paths, sealing
from samerun.core.formats.cells import Variant
from samerun.core.formats.digests import digest_of
from samerun.core.formats.document import parse_json
from samerun.core.formats.image import ImageListing, LayerListing, oci_config, oci_manifest
from samerun.core.formats.locks import (
    Blob,
    Distribution,
    ImageLock,
    ImageSpec,
    LockedImage,
    LockedSnapshot,
    Package,
    Recipe,
    SdistDependency,
    SnapshotLock,
    Source,
)
from samerun.core.formats.manifest import FileEntry, LinkEntry, LocalSource, Manifest
from samerun.core.formats.verdict import BuildRecord, RunRecord, Verdict
from samerun.core.judge.expectations import compare_outcomes
from samerun.core.judge.matching import match_messages
from samerun.core.judge.report import Report
from samerun.core.plan.experiment import Experiment
from samerun.core.plan.locks import Locks, image_request, snapshot_request
from samerun.core.plan.parse import parse_plan
from samerun.core.rules import RULES
from samerun.release.seal import seal
from samerun.run.search import search
from samerun.signers.methods import KeyFileSigning
from samerun.store.tree import Spool

PLAN = """\
name = "hints"
claim = "Release 1.0 drops optimizer hints, and the next one keeps them."
python = ["3.11", "3.12"]
requirements = ["pytest"]

[snapshots.baseline]
pypi = "tidy==1.0"
blobs = ["tidy/core.py"]

[snapshots.candidate]
path = "."

[snapshots.mutant]
base = "baseline"
patch = "mutant.diff"

[checks.hints]
inputs = ["test_hints.py"]
pytest = ["test_hints.py"]
outputs = ["table.txt"]
show = ["table.txt"]

[[checks.hints.expect]]
snapshot = ["baseline", "mutant"]
tests = "*::test_hint"
match = "dropped"
reason = "Stripping comments also drops hints."
"""
HINT, OTHER = "test_hints.py::test_hint", "test_hints.py::test_other"
BASELINE = "cells/hints/baseline/3.11-linux-64"
CANDIDATE = "cells/hints/candidate/3.11-linux-64"

RECIPE = Recipe(
    prefix="opt/env",
    prune=[],
    keep=[],
    folders=["tmp"],
    links={},
    files={},
    scripts="opt/env/bin",
    shebang="#!/opt/env/bin/python",
    script_template="",
    wheel_layers=1,
    environment={"TZ": "UTC"},
)


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def manifest(files):
    """A text stands for a link's target."""
    return Manifest(
        files={
            path: LinkEntry(link=data)
            if isinstance(data, str)
            else FileEntry(sha256=sha256(data), size=len(data), executable=False)
            for path, data in files.items()
        }
    )


RULES_2 = {"interface.json": b'{"rules": 2}'}


@dataclass
class Simulator:
    plan: str = PLAN
    platform: str = "linux-64"
    inputs: dict = field(default_factory=lambda: {"test_hints.py": b"pass\n", "alias": "data"})
    local: dict = field(default_factory=lambda: {"tidy/core.py": b"hints = True\n"})
    harness: dict = field(default_factory=lambda: {"main.py": b"print()\n"} | RULES_2)
    image_files: dict = field(default_factory=lambda: {"opt/env/bin/python": sha256(b"elf")})
    pytest_version: str = "8.3.5"
    locked_version: str = "1.0"
    python_version: str = "{python}.9"
    started: str = "2026-01-02T03:04:05Z"
    full: bool = False
    # By snapshot, in place of the usual ones.
    tests: dict = field(default_factory=dict)
    messages: dict = field(default_factory=dict)
    outputs: dict = field(default_factory=dict)
    errors: dict = field(default_factory=dict)

    @property
    def rules(self):
        return RULES[json.loads(self.harness.get("interface.json", "{}")).get("rules", 1)]

    def release(self, key, output, original=None):
        """`key` is a key or a signing method. `original` are the files of a bundle to rerun."""
        carried = {
            f"{bundle_paths.ORIGINAL}/{path}": data
            for path, data in (original or {}).items()
            if re.fullmatch(r"SHA256SUMS|cells/.*/(run|verdict)\.json", path)
        }
        rerun_of = original and digest_of(original[sealing.SUMS])
        return seal_files(self.files() | carried, key, output, self.platform, rerun_of)

    def rerun(self, key, output):
        """Sign it as a rerun, of the same run with no cell in error."""
        original = replace(self, errors={}).release(key, output.parent / "original/x.zip")
        return self.release(key, output, read_zip(original))

    def files(self):
        """The unsigned payload."""
        self._files, self._archives, self._images = {bundle_paths.PLAN: self.plan.encode()}, {}, {}
        plan = parse_plan(self._files[bundle_paths.PLAN], bundle_paths.PLAN)
        locks, cells = self._lock(plan), plan.cells(self.platform)
        inputs = {check: manifest(self.inputs) for check in plan.checks}
        for check in plan.checks:
            self._files[bundle_paths.inputs_manifest(check)] = inputs[check].encode()
        self._place(bundle_paths.INPUTS, self.inputs)
        self._place(bundle_paths.HARNESS, self.harness)
        local_sources = {}
        for name in {cell.snapshot for cell in cells if plan.origin(cell.snapshot).path}:
            local_sources[name] = LocalSource(tree=manifest(self.local))
            self._files[bundle_paths.local_source(name)] = local_sources[name].encode()
            self._place(f"sources/{name}", self.local)
        for spec in locks.specs(cells):
            self._build_image(spec)
        experiment = Experiment(
            plan, locks, inputs, local_sources, manifest(self.harness), self.rules
        )
        for cell in cells:
            self._run(experiment, cell)
        for package in locks.packages(cells) if self.full else ():
            self._files[bundle_paths.package(package)] = self._archives[package.file]
        if self.full:
            self._files[f"{bundle_paths.TOOLS}/bubblewrap.conda"] = b"a program for the host"
        return self._files

    def _place(self, folder, files):
        self._files |= {f"{folder}/{k}": v for k, v in files.items() if isinstance(v, bytes)}

    def _package(self, origin, name, version, ending, **more):
        file = f"{name}-{version}{ending}"
        data = self._archives[file] = f"the bytes of {file}".encode()
        fields = {"file": file, "size": len(data), "sha256": sha256(data)} | more
        return Package(origin=origin, name=name, version=version, **fields)

    def _spec(self, python, wheel, sdists=()):
        version = self.python_version.format(python=python)
        about = {"subdir": self.platform, "license": "Python-2.0"}
        return ImageSpec(
            python=python,
            platform=self.platform,
            recipe=RECIPE,
            conda=[self._package("conda", "python", version, "-h0_0_cpython.conda", **about)],
            wheels=[self._package("pypi", *wheel, "-py3-none-any.whl")],
            sdists=list(sdists),
        )

    def _lock(self, plan):
        snapshots = SnapshotLock(
            snapshots={name: self._lock_snapshot(plan, name) for name in plan.snapshots}
        )
        built = [name for name in plan.snapshots if plan.origin(name).path]
        images = []
        for python in plan.python:
            builder = self._spec(python, ("flit_core", "3.12.0"))
            sdist = self._package("pypi", "docopt", "0.6.2", ".tar.gz")
            needs = [SdistDependency(sdist=sdist, builder=builder)]
            runner = self._spec(python, ("pytest", self.pytest_version), needs)
            images.append(LockedImage(purpose="run", snapshots=list(plan.snapshots), spec=runner))
            images.append(LockedImage(purpose="build", snapshots=built, spec=builder))
        locks = Locks(ImageLock(request=image_request(plan, snapshots), images=images), snapshots)
        self._files[bundle_paths.image_lock(plan.name)] = locks.images.encode()
        self._files[bundle_paths.snapshot_lock(plan.name)] = snapshots.encode()
        return locks

    def _lock_snapshot(self, plan, name):
        patches = [f"the patch of {each}\n".encode() for each in plan.lineage(name)[1:]]
        if patches:
            self._files[bundle_paths.patch(name)] = patches[-1]
        fields = {"blobs": {}, "licenses": {}}
        if plan.origin(name).path:
            fields["distribution"] = Distribution(name="tidy", requires=[], build_requires=[])
        else:
            core, licence = f"hints = False  # {len(patches)}\n".encode(), b"Public domain.\n"
            self._place(f"sources/{name}", {"tidy/core.py": core, "LICENSE": licence})
            blob_id = hashlib.sha1(b"blob %d\0%b" % (len(core), core)).hexdigest()
            fields = {
                "archive": self._package("pypi", "tidy", self.locked_version, "-py3-none-any.whl"),
                "tree": digest_of(core),
                "blobs": {"tidy/core.py": Blob(git=blob_id, sha256=sha256(core), asserted=False)},
                "licenses": {"LICENSE": sha256(licence)},
                "distribution": Distribution(name="tidy", requires=[]),
            }
        if plan.origin(name).git:
            fields |= {"archive": self._package("git", "tidy", "1", ".tar"), "commit": "1" * 40}
        targets = [Variant(name, python, self.platform).target for python in plan.python]
        source = Source(targets=targets, patches=list(map(sha256, patches)), **fields)
        return LockedSnapshot(request=snapshot_request(plan, name), sources=[source])

    def _build_image(self, spec):
        wheels = {f"site-packages/{each.name}.py": each.sha256 for each in spec.wheels}
        layers = [
            LayerListing(name=name, blob=digest_of(repr(files).encode()), size=10240, files=files)
            for name, files in (("conda", self.image_files), ("wheels", wheels))
        ]
        config = oci_config(spec, [layer.blob for layer in layers])
        oci = oci_manifest(config, [(layer.blob, layer.size) for layer in layers])
        listing = ImageListing(layers=layers).encode()
        files = {"config.json": config, "manifest.json": oci, "files.json": listing}
        self._place(bundle_paths.image_folder(spec), files)
        self._images[spec.digest()] = digest_of(oci)
        for each in spec.sdists:
            record = BuildRecord(
                tree=digest_of(b"docopt"),
                build_image=self._build_image(each.builder),
                files={"docopt-0.6.2-py3-none-any.whl": sha256(b"docopt")},
            )
            folder = bundle_paths.dependency_build_folder(each.sdist, each.builder)
            self._place(folder, {bundle_paths.BUILD_RECORD: record.encode()})
        return digest_of(oci)

    def _run(self, experiment, cell):
        builder = experiment.locks.builder(cell.variant)
        build_image = builder and self._images[builder.digest()]
        identity = experiment.identity(cell, lambda spec: self._images[spec.digest()])
        if builder:
            built = {"tidy-2.0-py3-none-any.whl": b"a wheel", "tidy-2.0.tar.gz": b"an sdist"}
            hashes = {name: sha256(data) for name, data in built.items()}
            build = BuildRecord(tree=identity.source.tree, build_image=build_image, files=hashes)
            folder = bundle_paths.snapshot_build_folder(cell.variant)
            self._place(folder, built | {bundle_paths.BUILD_RECORD: build.encode()})

        hint = "passed" if builder else "failed"
        tests = self.tests.get(cell.snapshot, {HINT: hint, OTHER: "passed"})
        failures = {test: "hint was dropped" for test in tests if tests[test] == "failed"}
        messages = self.messages.get(cell.snapshot, failures)
        outputs = self.outputs.get(cell.snapshot, {"table.txt": f"hint\n{hint}\nend\n".encode()})
        folder, verdict = bundle_paths.cell_folder(cell), None
        if cell.snapshot not in self.errors:
            report = Report(tests, {test: [said] for test, said in messages.items()})
            matches = match_messages(identity, report, self.rules, search).matches
            verdict = Verdict(
                identity=identity,
                status=compare_outcomes(tests, matches, identity.expectations).status,
                tests=tests,
                matches=matches,
                outputs={name: digest_of(data) for name, data in outputs.items()},
            )
            self._place(folder, {bundle_paths.VERDICT: verdict.encode()})
            self._place(f"{folder}/{bundle_paths.OUTPUTS}", outputs)
        record = RunRecord(
            identity=identity.digest(),
            verdict=verdict and verdict.digest(),
            error=self.errors.get(cell.snapshot),
            started=self.started,
            seconds=1.5,
            runtime="simulator",
            kernel="6.1",
            samerun="0.1.0",
            messages=messages,
            warnings=[],
            asserted=[],
            snapshot_folders=[],
            imports={},
        )
        self._place(
            folder, {bundle_paths.RUN_RECORD: record.encode(), bundle_paths.LOG: b"2 tests ran\n"}
        )


def seal_files(files, key, output, platform="linux-64", rerun_of=None):
    with tempfile.TemporaryDirectory() as folder:
        with Spool(Path(folder)) as spool:
            payload = {path: spool.add(data) for path, data in files.items()}
        signing = KeyFileSigning(key) if isinstance(key, SigningKey) else key
        seal(payload, signing, output, platform=platform, rerun_of=rerun_of)
    return output


class MemoryBundle:
    label, outside = "memory.zip", ()

    def __init__(self, files):
        self._files = {sealing.nfc(path): data for path, data in files.items()}
        self.sizes = {name: len(data) for name, data in self._files.items()}

    def chunks(self, name):
        yield self._files[name]


class Pipe(io.BytesIO):
    """Makes zipfile write data descriptors, as macOS and Java do."""

    def seek(self, *_):
        raise OSError


def read_zip(path):
    with zipfile.ZipFile(path) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def write_folder(files, folder):
    for path, data in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(data)
    return folder


def relisted(files):
    """With SHA256SUMS rewritten to match, as anyone can."""
    own = (sealing.SUMS, sealing.SIGNATURE)
    sums = {path: sha256(data) for path, data in files.items() if path not in own}
    return files | {sealing.SUMS: sealing.encode_sums(sums)}


def forge(files, key):
    """With SHA256SUMS rewritten and signed, as a dishonest signer can."""
    files = relisted(files)
    return files | {sealing.SIGNATURE: key.sign(files[sealing.SUMS])}


def payload_of(envelope, key):
    return parse_json(dsse.unwrap(envelope, key.public))


def envelope_of(document, key):
    return dsse.wrap(dsse.encode_payload(document), key)
