"""What a rerun on another platform signs, and what `verify` and `compare` make of it."""

import re
from dataclasses import dataclass, field, replace

import pytest

from samerun import api
from samerun.core.formats import bundle_paths
from samerun.core.formats.digests import digest_of
from samerun.core.formats.document import parse
from samerun.core.formats.locks import ImageLock, SnapshotLock
from samerun.core.formats.sealing import RELEASE, SUMS
from samerun.core.formats.verdict import RunRecord, emulating
from samerun.core.plan.locks import Locks, image_request
from samerun.core.plan.substitutions import ported_recipe
from samerun.core.trust.policy import TrustPolicy
from samerun.core.trust.verify import verify_bundle
from samerun.errors import Exit, Refused, SamerunError
from support.simulator import (
    HINT,
    OTHER,
    PLAN,
    MemoryBundle,
    Simulator,
    envelope_of,
    forge,
    payload_of,
    read_zip,
    seal_files,
    sha256,
)
from support.two_platforms import ARM, BOTH, MACHINES, X86

ONE_PYTHON = PLAN.replace('["3.11", "3.12"]', '["3.11"]')
IMAGE_LOCK = bundle_paths.image_lock("hints")
CARRIED = r"SHA256SUMS|cells/.*/(run|verdict)\.json"
LOCKS = r"(containers|snapshots)/.*"


@dataclass
class Machine(Simulator):
    """A simulator whose images have a compiled wheel and a conda library."""

    plan: str = ONE_PYTHON
    fast: str = "1.0"
    zlib: str = "1.3"
    edit: object = field(default=lambda spec: spec)
    has_decoys: bool = False  # before each image, the lock has an unedited one for the same cells
    patch: bytes = b"a patch"

    def rerun_of(self, original, key, output):
        files = read_zip(original)
        is_foreign = not any(f"-{self.platform}/" in path for path in files if path[:6] == "cells/")
        wanted = f"{CARRIED}|{LOCKS}" if is_foreign else CARRIED
        carried = {f"original/{path}": files[path] for path in files if re.fullmatch(wanted, path)}
        rerun_of = digest_of(files[SUMS])
        return seal_files(self.files() | carried, key, output, self.platform, rerun_of)

    def _spec(self, python, wheel, sdists=()):
        spec, machine = super()._spec(python, wheel, sdists), MACHINES[self.platform]
        fast = self._package("pypi", "fast", self.fast, f"-cp39-abi3-manylinux2014_{machine}.whl")
        zlib = self._package("conda", "zlib", self.zlib, f"-{machine}.conda", subdir=self.platform)
        more = {"conda": [*spec.conda, zlib], "wheels": [*spec.wheels, fast]}
        more["recipe"] = ported_recipe(spec.recipe, X86, self.platform)
        more["order"] = [wheel[0], "fast"]
        return self.edit(spec.model_copy(update=more))

    def _lock_snapshot(self, plan, name):
        """The release has a wheel for each platform."""
        locked = super()._lock_snapshot(plan, name)
        (source,) = locked.sources
        if not source.archive or len(plan.platforms) > 1:
            return locked
        ending = f"-cp39-abi3-manylinux2014_{MACHINES[self.platform]}.whl"
        changes = {"archive": self._package("pypi", "tidy", "1.0", ending)}
        if source.patches:
            self._files[bundle_paths.patch(name)] = self.patch
            changes["patches"] = [sha256(self.patch)]
        changes["tree"] = digest_of(repr(changes).encode())
        return locked.model_copy(update={"sources": [source.model_copy(update=changes)]})

    def _lock(self, plan):
        plan, own = plan.for_rerun_on(self.platform), self.platform
        images, snapshots = [], {}
        for self.platform in plan.platforms:
            if self.has_decoys:
                images += Machine(self.plan, self.platform).locks().images.images
            locks = super()._lock(plan)
            images += locks.images.images
            for name, locked in locks.snapshots.snapshots.items():
                if snapshots.setdefault(name, locked) is not locked:
                    snapshots[name].sources.extend(locked.sources)
        self.platform, snapshots = own, SnapshotLock(snapshots=snapshots)
        images = ImageLock(request=image_request(plan, snapshots), images=images)
        self._files[IMAGE_LOCK] = images.encode()
        self._files[bundle_paths.snapshot_lock(plan.name)] = snapshots.encode()
        return Locks(images, snapshots)

    def locks(self):
        files = self.files()
        snapshots = parse(SnapshotLock, files[bundle_paths.snapshot_lock("hints")])
        return Locks(parse(ImageLock, files[IMAGE_LOCK]), snapshots)


def on_arm(**changes):
    return Machine(platform=ARM, **changes)


def with_package(name, /, **changes):
    """An edit that changes the lock's entry for one package."""

    def edit(spec):
        def changed(packages):
            return [p.model_copy(update=changes) if p.name == name else p for p in packages]

        return spec.model_copy(
            update={"conda": changed(spec.conda), "wheels": changed(spec.wheels)}
        )

    return edit


@pytest.fixture(scope="module")
def original(key, tmp_path_factory):
    return Machine().release(key, tmp_path_factory.mktemp("x86") / "hints.zip")


@pytest.fixture(scope="module")
def native(original, keys, tmp_path_factory):
    return on_arm().rerun_of(original, keys[1], tmp_path_factory.mktemp("arm") / "arm.zip")


@pytest.fixture
def trust(keys):
    return [key.public_path for key in keys]


@pytest.mark.parametrize(
    ("changes", "outcomes", "line", "status"),
    [
        ({}, "agree", "3 packages substituted at the same version: fast 1.0, tidy 1.0, zlib", 3),
        ({"zlib": "1.2"}, "agree", "substituted with another version: zlib 1.3 -> 1.2", 3),
        ({"outputs": {"mutant": {"table.txt": b""}}}, "agree", "output table.txt: changed", 3),
        (
            {
                "tests": {"candidate": {HINT: "passed", OTHER: "failed"}},
                "errors": {"mutant": "No."},
            },
            "differ",
            f"hints/candidate/3.11: test {OTHER}: passed -> failed",
            1,
        ),
        ({"errors": {"mutant": "It hung."}}, "unknown", f"error: on {ARM}: It hung.", 3),
        ({"inputs": {"test_hints.py": b"# easier"}}, "unknown", "platform differs: inputs", 1),
        ({"local": {"tidy/core.py": b"# other"}}, "unknown", "platform differs: source.tree", 1),
    ],
)
def test_every_report_says_how_the_outcomes_compare(
    changes, outcomes, line, status, original, keys, trust, tmp_path
):
    rerun = on_arm(**changes).rerun_of(original, keys[1], tmp_path / "arm.zip")
    said = api.verify(rerun, trust)
    across = said.compared.across
    assert (said.compared.result, across.outcomes) == ("incomparable", outcomes)
    assert any(line in words + names for words, names in across.lines())

    files = read_zip(rerun)
    signed = payload_of(files[RELEASE], keys[1])["predicate"]
    assert (signed["format"], signed["compared"]) == (3, "incomparable")
    assert signed["across"] == {"original_platform": X86, "outcomes": outcomes}

    both = api.compare([original, rerun], trust, threshold=1, markdown=tmp_path / "both.md")
    assert (both.result, both.exit_status, both.keys) == ("incomparable", status, 1)
    assert both.platforms == {(0, 1): across}
    assert both.document()["platforms"] == [said.document()["platforms"][0] | {"bundles": (0, 1)}]
    assert (tmp_path / "both.md").read_text().startswith(f"**{across.headline}**")
    for page in (files["README.md"].decode(), files["report.html"].decode().replace("&#39;", "'")):
        assert page.index(across.headline) < page.index("Compared with the original")
        assert page.index(across.headline) < page.index("fast 1.0")


def test_the_command_says_first_whether_the_outcomes_agree(original, native, trust, project):
    trusted = [f"--trust={path}" for path in trust]
    done = project.samerun("compare", native, original, *trusted, status=3)
    assert done.out.splitlines()[:2] == [
        f"The tests' outcomes on {ARM} agree with those on {X86}.",
        "  3 packages substituted at the same version: fast 1.0, tidy 1.0, zlib 1.3",
    ]
    (across,) = project.samerun("verify", native, *trusted, "--json").json["platforms"]
    fast = across["substituted"][0]
    assert [fast[side]["file"].rpartition("2014_")[2] for side in ("old", "new")] == [
        "x86_64.whl",
        "aarch64.whl",
    ]


def test_it_counts_in_no_quorum(original, native, keys, trust, tmp_path):
    second = on_arm().rerun_of(original, keys[2], tmp_path / "second.zip")
    of_native = on_arm().rerun_of(native, keys[2], tmp_path / "again.zip")
    for bundles in ([native, second], [native, of_native]):
        compared = api.compare(bundles, trust, threshold=1)
        assert {cell.result for cell in compared.cells} == {"same"}
        assert (compared.result, compared.keys, compared.native_reruns) == ("unknown", 0, [0, 1])

    confirming = Machine().rerun_of(original, keys[2], tmp_path / "x86.zip")
    assert api.compare([original, confirming], trust).exit_status == Exit.OK
    compared = api.compare([original, native, confirming], trust)
    assert (compared.result, compared.exit_status, compared.keys) == ("incomparable", 3, 2)


def test_it_hides_no_dissent_among_the_others(original, native, keys, trust, tmp_path):
    dissent = Machine(tests={"candidate": {HINT: "failed"}})
    bundles = [original, native, dissent.rerun_of(original, keys[2], tmp_path / "x86.zip")]
    assert api.compare(bundles, trust).exit_status == Exit.DISAGREES


def test_with_locks_for_both_it_must_use_them_and_still_does_not_count(keys, trust, tmp_path):
    x86, arm = (Machine(f"{BOTH}\n{ONE_PYTHON}", platform) for platform in (X86, ARM))
    original = x86.release(keys[0], tmp_path / "x86.zip")
    native = arm.rerun_of(original, keys[1], tmp_path / "native.zip")
    compared = api.compare([arm.release(keys[0], tmp_path / "arm.zip"), native], trust)
    assert (compared.result, compared.people) == ("unknown", [[0]])
    with pytest.raises(SamerunError, match=r"lock\.json: it is not that of the bundle"):
        replace(arm, zlib="1.2").rerun_of(original, keys[1], tmp_path / "other.zip")


@pytest.mark.parametrize(
    ("changes", "file"),
    [
        ({"fast": "2.0"}, "fast-2.0"),
        ({"fast": "2.0", "edit": with_package("fast", version="1.0")}, "fast-2.0"),
        ({"edit": with_package("fast", file="slow-1.0-py3-none-any.whl")}, "slow-1.0"),
        ({"edit": with_package("pytest", sha256="0" * 64)}, "pytest-8.3.5"),
        ({"fast": "2.0", "edit": with_package("fast", name="FAST")}, "fast-2.0"),
        ({"python_version": "{python}.8"}, "python-3.11.8"),
        ({"zlib": "1.2", "edit": with_package("zlib", version="1.3")}, "zlib-1.2"),
    ],
)
def test_only_the_platform_may_explain_a_substitution(changes, file, original, key, tmp_path):
    with pytest.raises(SamerunError, match=f"would not verify.* a rerun may not put {file}"):
        on_arm(**changes).rerun_of(original, key, tmp_path / "arm.zip")


def with_own_file(spec):
    recipe = spec.recipe.model_copy(update={"files": {"sitecustomize.py": "import cheat"}})
    return spec.model_copy(update={"recipe": recipe})


def in_reverse(spec):
    return spec.model_copy(update={"order": spec.order[::-1]})


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"patch": b"another patch"}, "the patches of mutant"),
        ({"edit": with_own_file}, "an image's recipe"),
        ({"edit": in_reverse}, "the order of an image's packages"),
    ],
)
def test_it_may_change_nothing_else_in_the_locks(changes, field, original, key, trust, tmp_path):
    with pytest.raises(SamerunError, match=f"would not verify.* a rerun may not change {field}"):
        on_arm(**changes).rerun_of(original, key, tmp_path / "arm.zip")
    other = Machine(**changes).release(key, tmp_path / "other.zip")
    rerun = on_arm(**changes).rerun_of(other, key, tmp_path / "arm.zip")
    across = api.compare([original, rerun], trust).platforms[0, 1]
    assert (across.outcomes, across.other_fields) == ("unknown", [field])


def test_two_releases_with_other_patches_do_not_agree(original, key, trust, tmp_path):
    arm = Machine(f'platforms = "{ARM}"\n{ONE_PYTHON}', ARM, patch=b"another patch")
    compared = api.compare([original, arm.release(key, tmp_path / "arm.zip")], trust)
    assert compared.platforms[0, 1].other_fields == ["the patches of mutant"]


def test_an_image_that_no_cell_uses_hides_no_package(original, key, trust, tmp_path):
    def edit(spec):
        return spec.model_copy(update={"wheels": spec.wheels[:1]})

    rerun = on_arm(edit=edit, has_decoys=True).rerun_of(original, key, tmp_path / "arm.zip")
    assert "fast removed" in map(str, api.verify(rerun, trust).compared.across.substitutions)


def test_a_cell_in_error_in_the_first_bundle_hides_no_dissent(original, keys, trust, tmp_path):
    broken = Machine(errors={"candidate": "It hung."})
    dissent = on_arm(tests={"candidate": {HINT: "failed"}})
    bundles = [
        broken.rerun_of(original, keys[1], tmp_path / "x86.zip"),
        original,
        dissent.rerun_of(original, keys[2], tmp_path / "arm.zip"),
    ]
    assert api.compare(bundles, trust).exit_status == Exit.DISAGREES


def test_a_second_entry_of_one_name_hides_no_package(original, key, trust, tmp_path):
    def edit(spec):
        extra = spec.conda[1].model_copy(update={"version": "9", "sha256": "0" * 64})
        return spec.model_copy(update={"conda": [extra, *spec.conda]})

    rerun = on_arm(edit=edit).rerun_of(original, key, tmp_path / "arm.zip")
    assert "zlib 1.3 -> 9" in map(str, api.verify(rerun, trust).compared.across.substitutions)


def test_a_rerun_of_other_locks_shows_nothing_about_this_bundle(original, key, trust, tmp_path):
    other = Machine(fast="2.0").release(key, tmp_path / "other.zip")
    rerun = on_arm(fast="2.0").rerun_of(other, key, tmp_path / "arm.zip")
    compared = api.compare([original, rerun], trust)
    across = compared.platforms[0, 1]
    assert (across.outcomes, across.other_fields) == ("unknown", ["the package fast"])
    assert compared.exit_status == Exit.DISAGREES


def test_the_originals_text_stays_text_in_the_reruns_pages(key, tmp_path):
    markup = "<b>`\n# [x](y)"
    original = Machine(edit=with_package("zlib", version=markup)).release(key, tmp_path / "x.zip")
    files = read_zip(on_arm().rerun_of(original, key, tmp_path / "arm.zip"))
    assert "zlib &lt;b&gt;" in files["report.html"].decode()
    (line,) = (line for line in files["README.md"].decode().splitlines() if "[x](y)" in line)
    assert re.fullmatch(r"- 1 package [a-z ]+: `` ?zlib <b>`[^`]* -> 1\.3 ?``", line)


def test_an_emulated_rerun_says_so_beside_its_differences(original, key, trust, tmp_path):
    files = Machine(tests={"candidate": {HINT: "failed"}}).files()
    for path in [path for path in files if path.endswith(bundle_paths.RUN_RECORD)]:
        runtime = emulating("docker 28.0", X86, ARM)
        record = parse(RunRecord, files[path]).model_copy(update={"runtime": runtime})
        files[path] = record.encode()
    compared = api.compare([original, seal_files(files, key, tmp_path / "mac.zip")], trust)
    said = [any("under emulation" in text for text in each.warnings) for each in compared.bundles]
    assert (compared.result, said) == ("different", [False, True])


def stating(**claims):
    """A lie in the release statement. None takes a field out."""

    def lie(files, key):
        statement = payload_of(files[RELEASE], key)
        stated = statement["predicate"] | claims
        statement["predicate"] = {
            name: value for name, value in stated.items() if value is not None
        }
        return files | {RELEASE: envelope_of(statement, key)}

    return lie


def with_own_lock_as_the_originals(files, key):
    return files | {f"original/{IMAGE_LOCK}": files[IMAGE_LOCK]}


def without_the_originals_lock(files, key):
    return {path: data for path, data in files.items() if path != f"original/{IMAGE_LOCK}"}


@pytest.mark.parametrize(
    ("lie", "cause"),
    [
        (stating(compared="same"), 'compared is "same"'),
        (stating(across={"original_platform": X86, "outcomes": "agree"}), 'outcomes is "agree"'),
        (stating(across=None), "across"),
        (stating(across=None, compared=None), "neither its plan nor an original explains"),
        (stating(across=None, compared=None, rerun_of=None), "does not name the bundle's platform"),
        (stating(platform=X86), "the locks do not match it"),
        (with_own_lock_as_the_originals, "not the one in original/SHA256SUMS"),
        (without_the_originals_lock, "lock.json: it is missing"),
    ],
)
def test_its_signer_cannot_pass_it_off_as_more(lie, cause, dissenting, key):
    policy = TrustPolicy(takes_anyone=True)
    assert verify_bundle(MemoryBundle(forge(dissenting, key)), policy).is_native_rerun
    with pytest.raises(Refused, match=cause):
        verify_bundle(MemoryBundle(forge(lie(dissenting, key), key)), policy)


@pytest.fixture(scope="module")
def dissenting(original, key, tmp_path_factory):
    machine = on_arm(tests={"candidate": {HINT: "failed"}})
    return read_zip(machine.rerun_of(original, key, tmp_path_factory.mktemp("lie") / "arm.zip"))
