"""A compiled wheel is repaired for PyPI before any cell tests it."""

import io
import json
import subprocess
import sys
import zipfile

import pytest

from support.small_projects import (
    HERE,
    bundle_of,
    commit,
    contents,
    forget_trees,
    lock_of,
    pyproject,
    python_check,
    released_once,
    rerun,
)

pytestmark = [pytest.mark.container, pytest.mark.xdist_group("repair")]

SOURCE = """\
#include <Python.h>
#include <filesystem>
#include <sstream>
#include <yaml.h>
static PyObject *said(PyObject *, PyObject *) {
    std::ostringstream text;
    try { std::filesystem::file_size("/absent"); }
    catch (const std::filesystem::filesystem_error &error) { text << error.code().value(); }
    text << " " << 1.5 << " " << (yaml_get_version_string()[0] == '0');
    return PyUnicode_FromString(text.str().c_str());
}
static PyMethodDef methods[] = {{"said", said, METH_NOARGS}, {}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "native", nullptr, 0, methods};
PyMODINIT_FUNC PyInit_native(void) { return PyModule_Create(&module); }
"""
SETUP = """\
from setuptools import Extension, setup
native = Extension("native", ["native.cc"], libraries=["yaml"], py_limited_api=True,
                   extra_compile_args=["-std=c++17", "-O0"])
setup(ext_modules=[native], py_modules=[], options={"bdist_wheel": {"py_limited_api": "cp311"}})
"""
USE = "import native; assert native.said() == '2 1.5 1', native.said()"
MESON = "project('bymeson', 'c')\nimport('python').find_installation(pure: false)"
MESON += ".extension_module('bymeson', 'm.c', install: true)\n"
PLAIN_C = """\
#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "bymeson", __FILE__};
PyMODINIT_FUNC PyInit_bymeson(void) { return PyModule_Create(&module); }
"""


def fill(project):
    settings = pyproject("native", ["setuptools"], "setuptools.build_meta")
    files = {"pyproject.toml": settings, "README.md": "x", "setup.py": SETUP, "native.cc": SOURCE}
    commit(project, files)
    head = 'name = "demo"\npython = ["3.12", "3.11"]'
    project.plan(head, HERE + 'build_programs = ["gcc", "gxx", "yaml"]', python_check(USE))


def wheels_in(bundle):
    return {path: data for path, data in contents(bundle).items() if path.endswith(".whl")}


@pytest.fixture(scope="module")
def released(make_project, shared_folder):
    project, done = released_once(make_project, shared_folder / "repair", fill)
    assert done.status == 0, done.err
    return project


def test_an_abi3_wheel_is_built_once_and_tested_on_each_python(released):
    bundled = contents(bundle_of(released))
    records = [json.loads(data) for path, data in bundled.items() if path.endswith("/run.json")]
    assert len(records) == 2 and len({record["wheel_sha256"] for record in records}) == 1
    assert "-cp311-abi3-manylinux" in records[0]["wheel"] and not records[0]["warnings"]
    images = lock_of(released, "containers")["images"]
    assert {image["spec"]["python"] for image in images if image["purpose"] == "build"} == {"3.11"}


@pytest.mark.needs("readelf")
def test_it_works_outside_any_cell_and_names_no_folder_of_the_image(released, tmp_path):
    wheel = zipfile.ZipFile(io.BytesIO(next(iter(wheels_in(bundle_of(released)).values()))))
    wheel.extractall(tmp_path)
    subprocess.run([sys.executable, "-c", USE], cwd=tmp_path, check=True)
    libraries = [name for name in wheel.namelist() if ".so" in name]
    assert any(name.startswith("native.libs/libyaml") for name in libraries)
    dynamic = subprocess.check_output(["readelf", "-d", *libraries], cwd=tmp_path, text=True)
    assert "$ORIGIN/native.libs" in dynamic
    assert "/usr" not in dynamic and "libstdc++" not in dynamic


@pytest.mark.long
def test_meson_makes_an_sdist_and_its_wheel_repeats_to_the_byte(project):
    settings = pyproject("bymeson", ["meson-python"], "mesonpy")
    files = {"pyproject.toml": settings, "README.md": "x", "meson.build": MESON, "m.c": PLAIN_C}
    commit(project, files)
    project.plan('name = "demo"\npython = "3.11"', HERE, python_check("import bymeson"))
    assert "is not the one" not in project.samerun("release").text
    first = wheels_in(bundle_of(project))
    names = {path.rpartition("/")[2] for path in first}
    assert forget_trees(project, names) == names
    rerun(project, project, "--output", "again.zip")
    assert wheels_in(project.folder / "again.zip") == first
