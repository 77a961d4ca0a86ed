import pytest

from samerun.errors import SamerunError
from samerun.sources.build_system import build_system, compilers, files_to_build
from samerun.sources.cargo_workspaces import Crate, workspaces
from samerun.sources.rust import manifests, toolchain
from samerun.store.tree import Spool
from support.crates import cargo_lock, cargo_toml

ITOA = Crate("itoa", "1.0.5", "a" * 64)
MATURIN = '[build-system]\nrequires = ["maturin>=1"]\nbuild-backend = "maturin"\n'
VENDORED = '[source.crates-io]\nreplace-with = "v"\n[source.v]\ndirectory = "vendor"\n'
GIT = "https://example.org/itoa"


@pytest.fixture
def tree(tmp_path):
    def make(files):
        with Spool(tmp_path) as spool:
            return {path: spool.add(text.encode()) for path, text in files.items()}

    return make


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"pyproject.toml": MATURIN}, ["gcc", "rust"]),
        ({"pyproject.toml": MATURIN, "src/a.cpp": ""}, ["gcc", "gxx", "rust"]),
        ({"setup.py": "from setuptools_rust import RustExtension"}, ["gcc", "rust"]),
        ({"setup.py": "", "Cargo.toml": "", "src/lib.rs": ""}, []),
    ],
)
def test_rust_is_added_if_the_back_end_compiles_it(tree, files, expected):
    assert compilers(tree(files), build_system("p", tree(files))) == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"Cargo.toml": ""}, ["Cargo.toml"]),
        ({}, []),
        ({"pyproject.toml": "build-system.requires = ['maturin']"}, ["a", "b"]),
        ({"pyproject.toml": 'tool.maturin.manifest-path = "./b/Cargo.toml"'}, ["b"]),
        ({"pyproject.toml": '[[tool.setuptools-rust.bins]]\npath = "a/Cargo.toml"'}, ["a"]),
        ({"setup.py": 'RustExtension("m", "a/Cargo.toml")', "Cargo.toml": ""}, ["a"]),
        ({"setup.py": 'RustExtension("m", join(here, "a", "Cargo.toml"))'}, ["a", "b"]),
    ],
)
def test_only_the_manifests_that_are_built_count(tree, files, expected):
    others = [f"{folder}/Cargo.toml" for folder in ("a", "a/inner", "b", "tests/c", "examples/d")]
    found = manifests("p", tree(dict.fromkeys(others, "") | files), "")
    assert [path.removesuffix("/Cargo.toml") for path in found] == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"rust-toolchain": "1.85.1\n"}, "1.85"),
        ({"rust-toolchain": "1.70", "p/rust-toolchain.toml": 'toolchain.channel = "1.80"'}, "1.80"),
        ({"rust-toolchain": "1.70", "p/rust-toolchain": "nightly-2025-01-01"}, None),
        ({"rust-toolchain.toml": "toolchain = 3"}, None),
    ],
)
def test_the_nearest_toolchain_file_chooses_the_release(tree, files, expected):
    assert toolchain("p", tree(files), "p") == expected


@pytest.mark.parametrize(("exclude", "version"), [("[]", "1.0.5"), ('["p"]', "1.0.9")])
def test_a_package_has_the_lock_of_its_workspace_unless_it_is_excluded(tree, exclude, version):
    files = {
        "Cargo.toml": f"[workspace]\nexclude = {exclude}",
        "Cargo.lock": cargo_lock(ITOA),
        "p/pyproject.toml": MATURIN + '[tool.maturin]\nmanifest-path = "rust/Cargo.toml"',
        "p/rust/Cargo.toml": cargo_toml(),
        "p/rust/Cargo.lock": cargo_lock(ITOA._replace(version="1.0.9")),
    }
    [found] = workspaces("p", files_to_build(tree(files), "p"), "p")
    assert [crate.version for crate in found.locked] == [version]


def test_a_lock_of_version_1_has_its_checksums_at_the_end(tree):
    lock = cargo_lock(ITOA, source="registry+x").replace(
        "checksum", '[metadata]\n"checksum itoa 1.0.5 (registry+x)"'
    )
    [found] = workspaces("p", tree({"Cargo.toml": cargo_toml(), "Cargo.lock": lock}), "")
    assert list(found.locked) == [ITOA]


@pytest.mark.parametrize(
    ("line", "is_locked"),
    [
        ('itoa = "1"', True),
        ('itoa = ">=0.4, <2"', True),
        ('other = { package = "itoa", version = "=1.0.5" }', True),
        ('itoa = "1.0.6"', False),
        ('itoa = "=1.0.4"', False),
        ('itoa = "0.4"', False),
        ('ryu = "1"', False),
    ],
)
def test_a_lock_that_lacks_a_requirement_is_not_taken_as_it_is(tree, line, is_locked):
    files = {"Cargo.toml": cargo_toml(rest=f"[dependencies]\n{line}")}
    [found] = workspaces("p", tree(files | {"Cargo.lock": cargo_lock(ITOA)}), "")
    assert found.is_locked() == is_locked


def test_a_lock_need_not_have_the_extras_of_a_package_outside_the_workspace(tree):
    extras = '[dependencies]\na = { version = "1", optional = true }\n[dev-dependencies]\nb = "1"'
    files = {
        "Cargo.toml": cargo_toml(rest='[dependencies]\ncore.path = "core"'),
        "Cargo.lock": cargo_lock(),
        "core/Cargo.toml": cargo_toml("core", extras),
    }
    assert workspaces("p", tree(files), "")[0].is_locked()
    files["Cargo.toml"] += "[workspace]"
    assert not workspaces("p", tree(files), "")[0].is_locked()


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"Cargo.lock": cargo_lock(ITOA, source=f"git+{GIT}#1")}, "itoa from Git"),
        ({"Cargo.lock": cargo_lock(ITOA, source=f"sparse+{GIT}")}, "itoa from another registry"),
        ({"Cargo.toml": cargo_toml(rest=f'[dependencies]\nitoa.git = "{GIT}"')}, "itoa from Git"),
        ({"Cargo.toml": cargo_toml(rest='[dependencies]\nitoa.registry = "r"')}, "another regi"),
        ({".cargo/config.toml": VENDORED.replace("directory", "registry")}, "with a server"),
    ],
)
def test_a_crate_from_elsewhere_must_be_vendored(tree, files, said):
    files = {"Cargo.toml": cargo_toml()} | files
    with pytest.raises(SamerunError, match=said) as raised:
        workspaces("p", tree(files), "")
    assert "cargo vendor" in raised.value.next_step
    assert workspaces("p", tree(files | {".cargo/config.toml": VENDORED}), "") == []


@pytest.mark.parametrize(
    "lock", ["[[", cargo_lock(ITOA._replace(name="../a")), cargo_lock(ITOA._replace(sha256=""))]
)
def test_a_broken_lock_is_named(tree, lock):
    with pytest.raises(SamerunError, match=r"Cargo\.lock of p"):
        workspaces("p", tree({"Cargo.toml": cargo_toml(), "Cargo.lock": lock}), "")


def test_the_outline_names_no_path_or_code_of_the_project(tree):
    rest = 'build = "evil.rs"\n[dependencies]\na.path = "/etc"\nb.path = "../up"\nc.path = "evil"'
    files = {"Cargo.toml": cargo_toml(rest=rest), "evil/Cargo.toml": cargo_toml("c")}
    [found] = workspaces("p", tree(files), "")
    assert len(found.outline()) == 3
    assert not any(word in repr(found.outline()) for word in ("evil", "/etc", "/up"))
