"""Sdists as snapshots and as dependencies, extras, platforms and Pythons."""

import json

import pytest

from support.small_projects import (
    ANY_CHECK,
    HEAD,
    HERE,
    bundle_of,
    commit,
    contents,
    digests,
    lock_of,
    make_sdist,
    python_check,
    rerun,
    spec_of,
    versions,
)
from support.wheels import make_wheel

ONE = '[snapshots.one]\npypi = "one==1.0"\n'


@pytest.fixture
def links(project, tmp_path):
    """A folder of packages that pip's settings lead to, besides the usual index."""
    project.environment["PIP_FIND_LINKS"] += f" {tmp_path / 'links'}"
    return tmp_path / "links"


def setup_py(name, arguments="", first=""):
    call = f"setup(name={name!r}, version='1.0', py_modules=[{name!r}], {arguments})"
    return {"setup.py": f"{first}\nfrom setuptools import setup\n{call}\n", f"{name}.py": ""}


@pytest.mark.container
def test_a_dependency_and_the_snapshot_may_have_scripts_that_end_in_py(project, links):
    for name, needs in (("samerun_outer", ["samerun_inner"]), ("samerun_inner", [])):
        script = {f"{name}-1.0.data/scripts/{name}.py": f"#!python\nprint({name!r})"}
        make_wheel(links, name, "1.0", script, requires=needs)
    project.plan(
        HEAD,
        '[snapshots.outer]\npypi = "samerun-outer==1.0"',
        '[checks.c]\ncommand = ["sh", "-c", "samerun_outer.py && samerun_inner.py"]',
    )
    (cell,) = project.samerun("run", "--json").cells.values()
    assert project.result(cell, "log.txt").read_text().split() == ["samerun_outer", "samerun_inner"]


@pytest.mark.container
def test_sdists_are_built_in_a_container_with_no_network(project, links, tmp_path):
    probe = (
        f"import os; assert not os.path.exists({str(tmp_path)!r})\n"
        "assert len(open('/proc/net/route').readlines()) <= 1"
    )
    needs = "install_requires=['samerun_inner']"
    make_sdist(links, "samerun_outer", "1.0", setup_py("samerun_outer", needs, probe))
    needs = "install_requires=['greeter<2']"
    make_sdist(links, "samerun_inner", "1.0", setup_py("samerun_inner", needs, probe))
    project.plan(
        HEAD,
        '[snapshots.outer]\npypi = "samerun-outer==1.0"\nsdist = true',
        python_check("import greeter, samerun_inner, samerun_outer; open('setup.py')"),
    )
    released = project.samerun("release", "--json")
    (dependency,) = spec_of(project, "run", "outer")["sdists"]
    assert "setuptools" in versions(dependency["builder"]["wheels"])
    (record,) = (
        json.loads(content)
        for path, content in contents(bundle_of(project)).items()
        if path.startswith("builds/dependencies/samerun_inner-1.0.tar.gz/")
    )
    assert list(record["files"]) == ["samerun_inner-1.0-py3-none-any.whl"]
    assert digests(rerun(project, project, "--json")) == digests(released)


@pytest.mark.container
def test_a_failed_build_shows_its_last_words_and_leaves_no_lock(project):
    commit(project, {"setup.py": "raise OSError('libfoo was not found')"})
    project.plan(HEAD, HERE, ANY_CHECK)
    error = project.samerun("lock", status=2).err
    assert "libfoo was not found" in error
    assert "build_programs" in error
    assert "Traceback" not in error
    assert not (project.folder / "samerun.lock").exists()


@pytest.mark.container
def test_an_unpublished_project_whose_sdist_does_not_build_is_released_without_one(project):
    first = "import sys; assert 'sdist' not in sys.argv, 'use make dist'"
    commit(project, setup_py("tiny", first=first))
    project.plan(HEAD, HERE, ANY_CHECK)
    assert "use make dist" in project.samerun("release", status=2).err
    project.plan(HEAD, HERE + "sdist = false", ANY_CHECK)
    assert "has no sdist" in project.samerun("release").err
    built = [path for path in contents(bundle_of(project)) if path.startswith("builds/")]
    assert sorted(path.rpartition("/")[2] for path in built) == [
        "build.json",
        "tiny-1.0-py3-none-any.whl",
    ]


@pytest.mark.slow
def test_extras(project, index):
    requires = ["two; extra == 'test'", "one[more]; extra == 'test'", "three; extra == 'more'"]
    metadata = "Provides-Extra: test\nProvides-Extra: more\n"
    make_wheel(index.folder, "one", "1.0", requires=[*requires, "four"], metadata=metadata)
    for name in ("two", "three", "four"):
        make_wheel(index.folder, name, "1.0")
    for settings, expected in (
        ("", ["four"]),
        ('extras = "Test"', ["four", "three", "two"]),
        ('extras = "more"\ndependencies = false', ["three"]),
    ):
        project.plan(HEAD, ONE, settings, ANY_CHECK)
        project.samerun("lock")
        assert list(versions(spec_of(project, "run", "one")["wheels"])) == expected
    project.plan(HEAD, ONE, 'extras = "tests"', ANY_CHECK)
    assert "Did you mean 'test'?" in project.samerun("lock", status=2).err


@pytest.mark.slow
def test_each_python_is_locked_with_its_own_files(project, index):
    pythons = {"3.10": "cp310", "3.13": "cp313", "3.14": "cp314"}
    make_wheel(index.folder, "one", "1.0", requires=["two"])
    for python, abi in pythons.items():
        # Read as 3.13.0, the plan's "3.13" would not satisfy this.
        metadata, tag = f"Requires-Python: >={python}.1\n", f"{abi}-{abi}-manylinux2014_x86_64"
        make_wheel(index.folder, "two", "1.0", metadata=metadata, tag=tag)
    project.plan(f'name = "demo"\npython = {list(pythons)}', ONE, ANY_CHECK)
    project.samerun("lock")
    images = lock_of(project, "containers")["images"]
    for image, (python, abi) in zip(images, pythons.items(), strict=True):
        (wheel,) = image["spec"]["wheels"]
        (interpreter,) = (each for each in image["spec"]["conda"] if each["name"] == "python")
        assert f"-{abi}-{abi}-" in wheel["file"]
        assert interpreter["version"].startswith(f"{python}.")
        assert f"{abi}t" not in interpreter["file"]


@pytest.mark.container
def test_a_lock_for_arm_too(project, channel, links):
    machines = {"linux-64": "x86_64", "linux-aarch64": "aarch64"}
    for machine in machines.values():
        make_wheel(links, "samerun-native", "1.0", tag=f"cp311-cp311-manylinux2014_{machine}")
    needs = ["samerun-native", "greeter; platform_machine == 'aarch64'"]
    commit(project, setup_py("tiny", f"install_requires={needs}"))
    project.plan(HEAD, f"platforms = {list(machines)}", HERE, ANY_CHECK)
    (cell,) = project.samerun("run", "--json").json["cells"]
    assert cell["platform"] == "linux-64"

    images = lock_of(project, "containers")["images"]
    specs = {(image["purpose"], image["spec"]["platform"]): image["spec"] for image in images}
    for platform, machine in machines.items():
        run, build = specs["run", platform], specs["build", platform]
        assert run["wheels"][-1]["file"].endswith(f"_{machine}.whl")
        assert ("greeter" in versions(run["wheels"])) == (machine == "aarch64")
        assert "setuptools" in versions(build["wheels"])
        assert {each["subdir"] for each in run["conda"] + build["conda"]} == {platform, "noarch"}
        assert f"sysroot_{platform}" in versions(run["conda"])
