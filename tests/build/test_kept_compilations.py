"""`run` compiles only what an edit has changed, and its wheel is that of a build from nothing."""

import random
import shutil

import pytest

from samerun import api
from samerun.errors import SamerunError
from samerun.runtime.sandbox import Sandbox
from samerun.store.cache import Cache, cache_folder
from samerun.store.eviction import stored_entries
from support.crates import LoopbackRegistry, cargo_toml
from support.rebuilds import Rebuilds
from support.small_projects import pyproject

pytestmark = pytest.mark.container

C_FILES = {
    "README.md": "x",
    "m.c": """
        #include <Python.h>
        int one(void), two(void);
        static PyModuleDef module = {PyModuleDef_HEAD_INIT, "demo", __FILE__};
        PyMODINIT_FUNC PyInit_demo(void) { return one() + two() ? PyModule_Create(&module) : 0; }
    """,
    "one.c": '#include "value.h"\nint one(void) { return VALUE + FLAG; }\n',
    "two.c": "int two(void) { return 2; }\n",
    "include/value.h": "#define VALUE 1\n",
}
SETUP = """
    from glob import glob
    from setuptools import Extension, setup
    sources, flags = sorted(glob("*.c")), ["-DFLAG={flag}", "-g"]
    extension = Extension("demo", sources, include_dirs=["include"], extra_compile_args=flags)
    setup(ext_modules=[extension], py_modules=[])
"""
MESON = """
    project('demo', 'c')
    import('python').find_installation(pure: false).extension_module('demo', 'm.c', 'one.c',
        'two.c', include_directories: 'include', c_args: '-DFLAG={flag}', install: true)
"""
CMAKE = """
    cmake_minimum_required(VERSION 3.20)
    project(demo C)
    find_package(Python COMPONENTS Interpreter Development.Module REQUIRED)
    python_add_library(demo MODULE m.c one.c two.c WITH_SOABI)
    target_include_directories(demo PRIVATE include)
    target_compile_definitions(demo PRIVATE FLAG={flag})
    install(TARGETS demo DESTINATION .)
"""
BACK_ENDS = {
    "setuptools": ("setuptools.build_meta", "setup.py", SETUP),
    "meson-python": ("mesonpy", "meson.build", MESON),
    "scikit-build-core": ("scikit_build_core.build", "CMakeLists.txt", CMAKE),
}


def with_flags(flags, for_linker=()):
    """A setup.py that gives these flags to the compiler and the linker."""
    lines = f"flags += {flags}; extension.extra_link_args = {[*flags, *for_linker]}"
    return {"setup.py": SETUP.format(flag=1).replace("setup(", f"{lines}\n    setup(")}


def in_c(project, monkeypatch, tool="setuptools", files=None):
    backend, script, text = BACK_ENDS[tool]
    own = {"pyproject.toml": pyproject("demo", [tool], backend), script: text.format(flag=1)}
    demo = Rebuilds(project, monkeypatch, C_FILES | own | (files or {}))
    demo.run()
    assert [build.has_wrappers for build in demo.builds] == [False]  # that of the lock
    demo.run(fresh=True)
    assert demo.builds == []  # so a release can use it too
    demo.run({"README.md": "first edit"})
    return demo


@pytest.mark.long
@pytest.mark.parametrize("tool", BACK_ENDS)
def test_an_edit_compiles_only_the_files_that_it_reaches(project, monkeypatch, tool):
    demo = in_c(project, monkeypatch, tool, {"tests/test_it.py": "1"})
    _, script, text = BACK_ENDS[tool]
    assert demo.checked({"tests/test_it.py": "2"}) == []
    assert demo.compiled({"two.c": "int two(void) { return 3; }\n"}) == 1
    assert demo.compiled({"include/value.h": "#define VALUE 2\n"}) == 1
    assert demo.compiled({"two.c": C_FILES["two.c"]}) == 0
    assert demo.compiled({"value.h": "#define VALUE 3\n"}) == 1  # it hides the other header
    assert demo.compiled({script: text.format(flag=2)}) == 3


def test_a_failed_or_interrupted_build_loses_nothing(project, monkeypatch):
    demo = in_c(project, monkeypatch)
    with pytest.raises(SamerunError, match=r"two\.c:1.*error"):
        demo.run({"include/value.h": "#define VALUE 2\n", "two.c": "int two(void) { return }"})
    assert [build[:2] for build in demo.builds] == [(1, 1)]

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Sandbox, "_gather", interrupt)
        demo.run({"two.c": "int two(void) { return 4; }\n"})
    assert [build[:2] for build in demo.checked()] == [(1, 2)]


@pytest.mark.long
def test_an_engine_takes_the_same_shortcuts(project, monkeypatch, engine):
    project.environment["SAMERUN_RUNTIME"] = engine
    demo = in_c(project, monkeypatch, files={"test_it.py": "1"})
    assert demo.checked({"test_it.py": "2"}) == []
    assert [build[:2] for build in demo.checked({"two.c": "int two(void) { return 3; }"})] == [
        (1, 2)
    ]


@pytest.mark.long
def test_another_project_and_an_evicted_result_are_compiled(
    project, make_project, monkeypatch, tmp_path
):
    demo = in_c(project, monkeypatch)
    other = make_project(shutil.copytree(project.folder, tmp_path / "other"))
    other.write("README.md", "y")
    api.run(other.folder / "samerun.toml")
    assert demo.builds[-1][:2] == (3, 0)

    stored, add = [], Cache.add
    monkeypatch.setattr(Cache, "add", lambda *given: stored.append(add(*given)) or stored[-1])
    assert demo.compiled({"two.c": "int two(void) { return 3; }"}) == 1
    (result,) = [file for file in stored if file.read().startswith(b'{"inputs"')]
    (entry,) = [e for e in stored_entries(cache_folder()) if e.name == f"blobs/{result.sha256}"]
    assert entry.remove()
    assert demo.compiled({"README.md": "z"}) == 1


@pytest.mark.long
def test_a_link_that_compiles_is_reused_until_an_object_or_script_changes(project, monkeypatch):
    files = with_flags(["-flto"], ["-Wl,--version-script=exports"])
    demo = in_c(project, monkeypatch, files=files | {"exports": "{ global: *; };"})
    assert [build[:2] for build in demo.checked({"README.md": "y"})] == [(0, 4)]
    assert demo.compiled({"two.c": "int two(void) { return 3; }"}) == 2
    assert demo.compiled({"exports": "{ global: PyInit_*; local: *; };"}) == 1


@pytest.mark.long
@pytest.mark.parametrize("flags", [[], ["-flto", "-frandom-seed=1"]])
def test_what_the_assembler_reads_is_not_missed(project, monkeypatch, flags):
    source = '__asm__(".data\\n.incbin \\"blob\\"\\n.text");\n' + C_FILES["two.c"]
    demo = in_c(project, monkeypatch, files={"two.c": source, "blob": "1"} | with_flags(flags))
    assert len(demo.checked({"blob": "2"})) == 1


@pytest.mark.long
@pytest.mark.parametrize(
    ("before", "flags"),
    [
        (
            "gcc -g -fPIC -O3 -fwrapv -x c-header flag.h -o /tmp/made.h.gch",
            ["-include", "/tmp/made.h"],
        ),
        ("gcc -E -P -x c options -o /tmp/options", ["@/tmp/options"]),
    ],
)
def test_precompiled_headers_and_response_files_are_not_missed(project, monkeypatch, before, flags):
    run = f"import subprocess; subprocess.run({before.split()}, check=True)\n    setup("
    files = {
        "setup.py": with_flags(flags)["setup.py"].replace("setup(", run),
        "two.c": "const char *day = __DATE__ __TIMESTAMP__;\nint two(void) { return MORE; }",
        "flag.h": "#define MORE 1\n#define OPTION -DMORE=1",
        "options": '#include "flag.h"\nOPTION',
    }
    demo = in_c(project, monkeypatch, files=files)
    assert len(demo.checked({"flag.h": files["flag.h"].replace("1", "2")})) == 1


@pytest.mark.long
def test_a_size_that_cmake_looks_up_is_not_missed(project, monkeypatch):
    script = CMAKE.replace("target_inc", "file(SIZE ${{CMAKE_SOURCE_DIR}}/blob size)\ntarget_inc")
    files = {"CMakeLists.txt": script.format(flag="${size}"), "blob": "1"}
    demo = in_c(project, monkeypatch, "scikit-build-core", files)
    assert demo.compiled({"blob": "22"}) == 3


@pytest.mark.long
def test_a_wheel_that_records_its_compilers_path_is_built_without_wrappers(project, monkeypatch):
    setup = SETUP.format(flag=1).replace(
        '"-g"', """f'-DWHERE="{__import__("shutil").which("gcc")}"'"""
    )
    files = {"setup.py": setup, "where.c": "const char *where = WHERE;\n"}
    demo = in_c(project, monkeypatch, files=files)
    assert len(demo.builds) == 2
    assert len(demo.checked({"two.c": "int two(void) { return 4; }\n"})) == 1


@pytest.mark.parametrize(
    ("seed", "steps"), [(0, 4), *(pytest.param(n, 15, marks=pytest.mark.long) for n in (1, 2))]
)
def test_after_random_edits_of_c_the_wheel_is_that_of_a_fresh_build(
    project, monkeypatch, seed, steps
):
    chance, demo, reused = random.Random(seed), in_c(project, monkeypatch), 0
    texts = {
        "two.c": "int two(void) {{ return {0}; }}\n",
        "one.c": '#include "value.h"\nint{1} one(void) {{ return VALUE + FLAG; }}\n',
        "include/value.h": "#define VALUE {0}\n",
        "value.h": "#define VALUE 1{0}\n",
        "three.c": "int three = {0};\n",
        "setup.py": SETUP.replace("{flag}", "{0}"),
    }
    for _ in range(steps):
        for path in chance.sample(sorted(texts), 2):
            number = chance.randrange(3)
            project.write(path, texts[path].format(number, " " * number))
            if path in ("value.h", "three.c") and not number:
                (project.folder / path).unlink()
        reused += sum(build.reused for build in demo.checked())
    assert reused


# A macro and a build script that read and write files, and tell cargo nothing of it.
MACRO = """
    #[proc_macro]
    pub fn secretly(_: proc_macro::TokenStream) -> proc_macro::TokenStream {
        let text = std::fs::read_to_string("/src/of_macro.txt").unwrap();
        if text == "3" {
            std::fs::write("/src/demo.data/data/written.txt", "1").unwrap();
        }
        text.parse().unwrap()
    }
"""
BUILD_SCRIPT = """
    fn main() {
        println!("cargo:rerun-if-changed=build.rs");
        let made = std::env::var("OUT_DIR").unwrap() + "/made.rs";
        std::fs::copy("of_script.txt", made).unwrap();
    }
"""
MAIN = """
    fn main() {
        let made = include!(concat!(env!("OUT_DIR"), "/made.rs"));
        let sum = answer::IT + middle::it() + macros::secretly!() + made;
        println!("{} {}", sum, include_str!("../text.txt"));
    }
"""


@pytest.mark.long
def test_an_edit_compiles_only_the_crates_that_it_reaches(project, monkeypatch, tmp_path):
    needs = '[dependencies]\nanswer = "1"\nmiddle.path = "middle"\nmacros.path = "macros"'
    files = {
        "pyproject.toml": pyproject("demo", ["maturin>=1.9,<2"], "maturin"),
        "Cargo.toml": cargo_toml("demo", needs),
        "build.rs": BUILD_SCRIPT,
        "demo.data/data/given.txt": "1",
        "src/main.rs": MAIN,
        "middle/Cargo.toml": cargo_toml("middle", '[dependencies]\nlow.path = "../low"'),
        "middle/src/lib.rs": "pub fn it() -> u8 { low::it() }",
        "low/Cargo.toml": cargo_toml("low"),
        "low/src/lib.rs": "#[inline(never)] pub fn it() -> u8 { 1 }",
        "macros/Cargo.toml": cargo_toml("macros", "[lib]\nproc-macro = true"),
        "macros/src/lib.rs": MACRO,
        **dict.fromkeys(["README.md", "text.txt", "of_macro.txt", "of_script.txt", "test.py"], "1"),
    }
    with LoopbackRegistry(tmp_path / "registry") as registry:
        registry.publish("answer", "1.0.0", files={"src/lib.rs": "pub const IT: u8 = 42;"})
        project.environment["CARGO_HOME"] = str(registry.home)
        demo = Rebuilds(project, monkeypatch, files)
        demo.run()
        demo.run({"README.md": "first edit"})
        assert demo.checked({"test.py": "2"}) == []
        assert demo.compiled({"README.md": "2"}) == 0
        assert demo.compiled({"src/main.rs": MAIN.replace("sum", "total")}) == 1
        for path in ("text.txt", "of_macro.txt", "of_script.txt"):
            assert demo.compiled({path: "2"}) == 1
        assert demo.compiled({"build.rs": BUILD_SCRIPT + "// More."}) == 1
        with pytest.raises(SamerunError, match="mismatched types"):
            demo.run({"low/src/lib.rs": "pub fn it() -> u8 {}"})
        assert demo.compiled({"low/src/lib.rs": files["low/src/lib.rs"].replace("1", "2")}) == 3
        assert demo.compiled({"low/src/lib.rs": files["low/src/lib.rs"], "README.md": "3"}) == 0
        demo.run({"of_macro.txt": "3"})
        demo.checked({"README.md": "4"})
