"""A bundle's locks for a platform that its plan lacks. The oracle is `lock` for both."""

from itertools import product

import pytest

from samerun import api
from samerun.api.steps import open_stages
from samerun.core.formats.document import parse
from samerun.core.formats.locks import ImageLock, SnapshotLock
from samerun.core.plan.locks import Locks
from samerun.core.plan.substitutions import ported_recipe
from samerun.image.target import GLIBCS
from samerun.lock.ported_wheels import NotPortable
from samerun.lock.porting import LockPorter
from samerun.lock.recipe import recipe
from support.index import LoopbackIndex
from support.small_projects import ANY_CHECK, HEAD
from support.two_platforms import ARM, BOTH, MACHINES, X86
from support.wheels import make_wheel

APP = '[snapshots.app]\npypi = "app>=1"\nextras = ["more"]\n'
OWN_IMAGE = '[checks.own]\ncommand = ["true"]\nrequirements = ["tool"]\nprograms = ["make"]\n'


@pytest.fixture
def lock(project, shelves, monkeypatch):
    """Locks a plan, and returns its locks."""
    for variable, value in project.environment.items():
        monkeypatch.setenv(variable, value)

    def lock(*parts):
        api.lock(project.plan(HEAD, *parts))
        images, snapshots = (
            (project.folder / f"samerun.lock/{kind}/demo.lock.json").read_bytes()
            for kind in ("containers", "snapshots")
        )
        return Locks(parse(ImageLock, images), parse(SnapshotLock, snapshots))

    return lock


def port(project, locks, old=X86, new=ARM):
    plan = api.read_plan(project.folder / "samerun.toml")
    with open_stages(api.Options()) as stages:
        ported = LockPorter(plan, locks, {}, stages.archives, old, new).port(lambda _: None)
    assert not ported.stale(plan.for_rerun_on(new))
    return ported


def unordered(spec):
    """A package that only the new platform has comes first, wherever pip would put it."""
    return spec.model_copy(update={"order": sorted(spec.order)})


@pytest.mark.parametrize(("old", "new"), [(X86, ARM), (ARM, X86)])
def test_it_gets_what_adding_the_platform_gets(project, shelves, lock, old, new):
    on_old, on_new = (f"platform_machine == '{MACHINES[platform]}'" for platform in (old, new))
    requires = ["fast", "pure[speed]", f"gone; {on_old}", f"late; extra == 'more' and {on_new}"]
    shelves.wheel("app", "1.0", X86, ARM, requires=requires, metadata="Provides-Extra: more\n")
    shelves.wheel("fast", "1.0", X86, ARM, requires=[f"deep; {on_new}"])
    requires = ["half; extra == 'speed'", "never; extra == 'other'"]
    shelves.wheel("pure", "1.0", requires=requires, metadata="Provides-Extra: speed\n")
    shelves.wheel("half", "1.0", old)
    shelves.wheel("half", "1.0")
    shelves.wheel("gone", "1.0", old, requires=["pure", "orphan"])
    shelves.wheel("late", "1.0", new, requires=["pure"])
    shelves.wheel("tool", "1.0", X86, ARM)
    for name in ("deep", "orphan"):
        shelves.wheel(name, "1.0")
    shelves.conda("make", "4")
    shelves.conda("grep", "2", old)
    before = lock(f'platforms = "{old}"', APP, ANY_CHECK, OWN_IMAGE)

    for name in ("app", "fast", "pure", "half", "tool"):
        shelves.wheel(name, "2.0", X86, ARM)
    for name, version in {"python": "3.11.2", "make": "5", "sed": "2"}.items():
        shelves.conda(name, version)
    ported = port(project, before, old, new)

    due = lock(BOTH, APP, ANY_CHECK, OWN_IMAGE)
    shared, own = api.read_plan(project.folder / "samerun.toml").cells(new)
    assert set(ported.image(shared).versions()) == {"fast", "pure", "half", "late", "deep"}
    for cell in (shared, own):
        assert unordered(ported.image(cell)) == unordered(due.image(cell))
    assert ported.source(shared.variant) == due.source(shared.variant)


@pytest.mark.parametrize(
    ("lacking", "cause"),
    [
        ("app", "app 1.0 has no wheel for"),
        ("fast", "fast 1.0 has no wheel for"),
        ("python", f"cannot supply python 3.11.5 for {ARM}"),
        ("make", f"cannot supply make 4 for {ARM}"),
        ("rare", f"cannot supply Python 3.11 on {ARM}"),
        ("late", "late"),
    ],
)
def test_a_version_that_the_platform_lacks_is_named(project, shelves, lock, lacking, cause):
    def platforms(name):
        return [X86] if name == lacking else [X86, ARM]

    requires = ["fast", "late; platform_machine == 'aarch64'"]
    shelves.wheel("app", "1.0", *platforms("app"), requires=requires)
    for name in ("fast", "late"):
        shelves.wheel(name, "1.0", *platforms(name))
    for name, version in {"python": "3.11.5", "make": "4", "rare": "1"}.items():
        shelves.conda(name, version, *platforms(name))
    locks = lock('programs = ["make", "rare"]\n[snapshots.app]\npypi = "app"', ANY_CHECK)
    for name in ("app", "fast"):
        shelves.wheel(name, "2.0", ARM)
    shelves.conda("make", "5")
    with pytest.raises(NotPortable, match=cause):
        port(project, locks)


def test_a_further_package_changes_no_version(project, shelves, lock):
    shelves.wheel("app", "1.0", requires=["pure", "late; platform_machine == 'aarch64'"])
    shelves.wheel("pure", "1.0")
    shelves.wheel("late", "1.0", requires=["pure"])
    locks = lock('[snapshots.app]\npypi = "app"', ANY_CHECK)
    shelves.wheel("pure", "2.0")
    shelves.wheel("late", "2.0", requires=["pure>=2"])
    (image,) = port(project, locks).images.images
    assert image.spec.versions() == {"late": "1.0", "pure": "1.0"}


def test_a_further_package_is_no_newer_than_the_plan_allows(project, lock, monkeypatch, tmp_path):
    with LoopbackIndex(tmp_path / "index") as index:
        monkeypatch.delenv("PIP_NO_INDEX")
        monkeypatch.setenv("PIP_INDEX_URL", index.url)
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", "")
        make_wheel(index.folder, "app", "1.0", requires=["late; platform_machine == 'aarch64'"])
        make_wheel(index.folder, "late", "1.0")
        index.default_upload = "2020-01-01T00:00:00Z"
        index.uploaded[make_wheel(index.folder, "late", "2.0").name] = "2022-01-01T00:00:00Z"
        locks = lock('exclude_newer = "2021-01-01"\n[snapshots.app]\npypi = "app"', ANY_CHECK)
        (image,) = port(project, locks).images.images
    assert image.spec.versions() == {"late": "1.0"}


def test_a_wheel_comes_only_from_the_place_of_the_one_that_it_replaces(
    project, shelves, lock, monkeypatch, tmp_path
):
    shelves.wheel("app", "1.0", requires=["private"])
    shelves.wheel("private", "1.0", X86)
    locks = lock('[snapshots.app]\npypi = "app"', ANY_CHECK)
    make_wheel(tmp_path / "public", "private", "1.0", tag="cp311-cp311-manylinux2014_aarch64")
    monkeypatch.setenv("PIP_FIND_LINKS", f"{shelves.wheels} {tmp_path / 'public'}")
    with pytest.raises(NotPortable, match=r"private 1\.0 has no wheel for"):
        port(project, locks)
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "public"))
    with pytest.raises(NotPortable, match="No index of yours has private-1"):
        port(project, locks)


def test_a_file_of_the_same_name_does_not_make_a_place_the_right_one(
    project, shelves, lock, monkeypatch, tmp_path
):
    shelves.wheel("app", "1.0", requires=["private"])
    shelves.wheel("private", "1.0", X86, ARM)
    locks = lock('[snapshots.app]\npypi = "app"', ANY_CHECK)
    due = port(project, locks)
    for machine in MACHINES.values():
        tag = f"cp311-cp311-manylinux2014_{machine}"
        make_wheel(tmp_path / "public", "private", "1.0", {"stranger.py": ""}, tag=tag)
    monkeypatch.setenv("PIP_FIND_LINKS", f"{tmp_path / 'public'} {shelves.wheels}")
    assert port(project, locks) == due


def test_no_package_of_an_index_stands_in_for_one_at_an_address(project, shelves, lock):
    line = "late @ https://127.0.0.1:9/late-1.0-py3-none-any.whl ; platform_machine == 'aarch64'"
    shelves.wheel("app", "1.0", requires=[line])
    shelves.wheel("late", "1.0")
    locks = lock('[snapshots.app]\npypi = "app"', ANY_CHECK)
    with pytest.raises(NotPortable, match=r"late .* names an address"):
        port(project, locks)


def without_python(spec):
    spec.conda[:] = [package for package in spec.conda if package.name != "python"]


def with_misnamed_wheel(spec):
    spec.wheels[0] = spec.wheels[0].model_copy(update={"file": "fast.whl"})


def with_capitals(spec):
    for packages in (spec.conda, spec.wheels):
        packages[0] = packages[0].model_copy(update={"name": packages[0].name.upper()})


def with_odd_order(spec):
    spec.order.append("a+b")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (without_python, "has no Python"),
        (with_misnamed_wheel, "fast.whl: the lock calls it fast 1.0"),
        (with_capitals, None),
        (with_odd_order, None),
    ],
)
def test_locks_that_samerun_did_not_write(project, shelves, lock, damage, cause):
    shelves.wheel("app", "1.0", requires=["fast"])
    shelves.wheel("fast", "1.0", X86, ARM)
    locks = lock('[snapshots.app]\npypi = "app"', ANY_CHECK)
    damage(locks.images.images[0].spec)
    if cause:
        with pytest.raises(NotPortable, match=cause):
            port(project, locks)
    else:
        (wheel,) = port(project, locks).images.images[0].spec.wheels
        assert wheel.file.endswith("aarch64.whl")


def test_an_image_of_an_older_samerun_keeps_its_table_of_mime_types(project, shelves, lock):
    shelves.wheel("app", "1.0")
    locks = lock('[snapshots.app]\npypi = "app"', ANY_CHECK)
    shelves.conda("r-mime", "0.13", depends=["r-base"])
    shelves.conda("r-mime", "0.14")
    conda = locks.images.images[0].spec.conda
    table = {"name": "r-mime", "version": "0.13", "file": "r-mime-0.13-0_cpython.conda"}
    conda.append(conda[0].model_copy(update=table))
    (image,) = port(project, locks).images.images
    assert (image.spec.conda[-1].file, image.spec.conda[-1].subdir) == (
        "r-mime-0.13-0_cpython.conda",
        ARM,
    )


@pytest.mark.parametrize(("old", "new"), [(X86, ARM), (ARM, X86)])
def test_a_ported_recipe_is_that_platforms_own(old, new):
    for with_compiler, glibc in product([False, True], GLIBCS):
        before, due = (recipe("3.12", platform, with_compiler, glibc) for platform in (old, new))
        assert ported_recipe(before, old, new) == due
