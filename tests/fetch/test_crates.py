import hashlib

import pytest

from samerun.core.attest.sbom import package_url
from samerun.core.formats.locks import ImageSpec, Package
from samerun.errors import SamerunError
from samerun.fetch.archives import Archives
from samerun.fetch.file_names import misnamed_in_image
from samerun.lock.crates import CrateLocker
from samerun.lock.recipe import recipe
from samerun.project.crates import RustProject, why_crates_are_stale
from samerun.rerun.upstream.decision import Contradicted, judge
from samerun.rerun.upstream.servers import ask_servers
from samerun.store.cache import open_cache
from samerun.store.tree import Spool
from support.crates import LoopbackRegistry, cargo_lock, cargo_toml

pytestmark = pytest.mark.needs("cargo")

RUST = Package(origin="conda", name="rust", version="1.85.0", file="r", size=1, sha256="0" * 64)


@pytest.fixture
def registry(tmp_path, monkeypatch):
    with LoopbackRegistry(tmp_path / "registry") as served:
        monkeypatch.setenv("CARGO_HOME", str(served.home))
        yield served


@pytest.fixture
def archives(registry, tmp_path, monkeypatch):
    monkeypatch.setenv("SAMERUN_CACHE", str(tmp_path / "project/cache"))
    # If the host's cargo is too old, the test fails and downloads no other.
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", registry.url)
    with open_cache(rehash=False) as cache:
        yield Archives(cache)


def package(crate):
    name, version, sha256 = crate
    return Package(
        origin="cargo", name=name, version=version, file=crate.file, size=1, sha256=sha256
    )


def image(crates):
    place = {"python": "3.12", "platform": "linux-64", "recipe": recipe("3.12", "linux-64", True)}
    return ImageSpec(**place, conda=[RUST], wheels=[], sdists=[], crates=crates)


def tree_of(archives, files):
    with Spool(archives.cache.scratch) as spool:
        return {path: spool.add(text.encode()) for path, text in files.items()}


def lock(archives, files, earlier=(), programs=("rust",)):
    tree = tree_of(archives, files)
    return CrateLocker().lock(archives, "p", tree, "", [*programs], earlier, lambda _: [RUST])


def why_stale(archives, files, crates):
    project = RustProject("p", tree_of(archives, files), "", [])
    return why_crates_are_stale(project, [image(crates)], archives)


def requiring(lines):
    return {"Cargo.toml": cargo_toml(rest=f"[dependencies]\n{lines}")}


def test_crates_are_fetched_though_yanked_or_at_odds_with_each_other(registry, archives):
    crates = [
        registry.publish("base", "1.0.0", yanked=True),
        registry.publish("base", "1.1.0+c.2", yanked=True),
        registry.publish("user", "0.1.0", {"base": "1"}),
        registry.publish("glue", "0.1.0", links="python"),
        registry.publish("glue", "0.2.0", links="python"),
    ]
    files = archives.files([package(crate) for crate in crates])
    hashes = [hashlib.sha256(file.read()).hexdigest() for file in files]
    assert hashes == [crate.sha256 for crate in crates]

    registry.requests.clear()
    Archives(archives.cache).files([package(crate) for crate in crates])
    assert registry.requests == []


def test_other_bytes_than_the_locked_ones_are_refused(registry, archives):
    real = registry.publish("base", "1.0.0")
    with pytest.raises(SamerunError, match=f"has the SHA-256 {real.sha256}, but must have 1111"):
        archives.file(package(real._replace(sha256="1" * 64)))
    assert archives.cache.find(real.sha256) is None


def test_a_project_around_the_cache_does_not_steer_cargo(registry, archives, tmp_path, monkeypatch):
    (tmp_path / "project/.cargo").mkdir()
    (tmp_path / "project/.cargo/config.toml").write_text('build.rustc = "/no/such/program"')
    (tmp_path / "project/Cargo.toml").write_text("not TOML")
    monkeypatch.chdir(tmp_path / "project")
    crate = registry.publish("base", "1.0.0")
    assert archives.file(package(crate)).sha256 == crate.sha256


def test_a_relative_cargo_home_supplies_no_settings(registry, archives, monkeypatch):
    crate = registry.publish("base", "1.0.0")
    monkeypatch.chdir(registry.folder)
    monkeypatch.setenv("CARGO_HOME", "home")
    monkeypatch.setenv("CARGO_NET_OFFLINE", "true")
    with pytest.raises(SamerunError, match="no matching package named `base`") as raised:
        archives.file(package(crate))
    assert "mirror" not in raised.value.problem


def test_an_error_shows_no_token_of_the_mirror(registry, archives):
    settings = registry.home / "config.toml"
    settings.write_text(settings.read_text().replace("/index/", "/S3cret/"))
    registry.interfere = lambda handler: handler.send_error(500) or True
    with pytest.raises(SamerunError, match=r"127\.0\.0\.1") as raised:
        archives.file(package(registry.publish("base", "1.0.0")))
    assert "S3cret" not in raised.value.problem


def test_a_cargo_lock_decides_and_a_change_of_it_is_noticed(registry, archives):
    old = registry.publish("base", "1.0.0", files={"src/a.cpp": ""})
    new = registry.publish("base", "1.1.0", files={"tests/a.cpp": ""})
    source = archives.mirrors().cargo().default_source
    before = requiring('base = "1"') | {"Cargo.lock": cargo_lock(old, source=source)}
    after = before | {"Cargo.lock": cargo_lock(new, source=source)}

    programs, crates = lock(archives, before)
    assert programs == ["rust", "gxx"]
    assert [(package_url(crate), crate.license) for crate in crates] == [
        ("pkg:cargo/base@1.0.0", "MIT")
    ]
    assert why_stale(archives, before, crates) is None
    assert why_stale(archives, before, None) == "the crates of p changed"
    assert why_stale(archives, after, crates) == "the crates of p changed"
    assert lock(archives, after, crates)[0] == ["rust"]
    with pytest.raises(SamerunError, match="base from another registry"):
        lock(archives, before | {"Cargo.lock": cargo_lock(old)})


def test_without_a_cargo_lock_the_crates_are_resolved_once(registry, archives):
    registry.publish("base", "1.0.0", {"more": "1"}, optional=True)
    registry.publish("base", "1.9.0", rust_version="1.86")
    registry.publish("more", "1.0.0")
    files = requiring('base = "1"')
    crates = lock(archives, files)[1]
    assert [crate.file for crate in crates] == ["base-1.0.0.crate"]

    registry.publish("base", "1.1.0")
    registry.requests.clear()
    assert why_stale(archives, files, crates) is None
    assert registry.requests == []
    assert why_stale(archives, requiring('base = "1.0"'), crates) is None
    assert lock(archives, files, crates)[1] == crates
    assert [crate.version for crate in lock(archives, files)[1]] == ["1.1.0"]
    assert why_stale(archives, requiring('base = { version = "1", features = ["more"] }'), crates)
    with pytest.raises(SamerunError, match="no matching package named `gone`"):
        lock(archives, requiring('gone = "1"'))


def test_a_workspace_is_resolved_with_its_members_and_patches(registry, archives):
    for name in ("base", "more", "tool", "mine", "lost"):
        registry.publish(name, "1.0.0")
    top = """
        [dependencies]
        base.workspace = true
        mine = "1"
        [target.'cfg(windows)'.build_dependencies]
        more = "1"
        [workspace]
        members = ["parts/*"]
        dependencies.base = "1"
        [patch.crates-io]
        mine.path = "fork"
    """
    files = {
        "Cargo.toml": cargo_toml(rest=top),
        "fork/Cargo.toml": cargo_toml("mine", '[dev-dependencies]\nlost = "1"'),
        "parts/a/Cargo.toml": cargo_toml("a", '[dev-dependencies]\ntool = "1"'),
        "parts/a/tests/Cargo.toml": cargo_toml("b", '[dependencies]\nlost = "1"'),
    }
    assert [crate.name for crate in lock(archives, files)[1]] == ["base", "more", "tool"]


def test_a_toolchain_file_chooses_the_release_unless_the_plan_does(archives):
    files = requiring("") | {"rust-toolchain": "1.80.1"}
    assert lock(archives, files) == (["rust", "rust 1.80.*"], None)
    assert lock(archives, files, programs=["rust 1.85.*"])[0] == ["rust 1.85.*"]
    assert why_stale(archives, files, None) == "p now asks for Rust 1.80"


def test_the_registry_confirms_or_contradicts_each_crate(registry, archives):
    real = registry.publish("base", "1.0.0", yanked=True)
    forged = registry.publish("user", "1.0.0", {"more": "1"})._replace(sha256="1" * 64)
    registry.publish("more", "1.0.0")
    unknown = real._replace(name="more", version="1.5.0")
    packages = [package(crate) for crate in (real, forged, unknown)]

    asked = ask_servers(archives, packages, "linux-64", lambda _: None)
    confirmed, contradicted, unchecked = (judge(crate, asked.answers[crate]) for crate in packages)
    assert confirmed is None
    assert isinstance(contradicted, Contradicted)
    assert "lacks this release" in unchecked.why


def test_crates_stay_unchecked_if_the_registry_fails(registry, archives):
    crate = package(registry.publish("base", "1.0.0"))
    registry.interfere = lambda handler: handler.send_error(500) or True
    asked = ask_servers(archives, [crate], "linux-64", lambda _: None)
    assert judge(crate, asked.answers[crate]).why == "the crate registry could not be read"
    assert len(asked.failures) == 1


@pytest.mark.parametrize("lie", [{"name": "other"}, {"version": "1.0.1"}, {"origin": "git"}])
def test_a_crate_must_be_what_its_file_name_says(registry, lie):
    crate = package(registry.publish("base-2", "1.0.0-rc.1"))
    for entry, is_misnamed in ((crate, False), (crate.model_copy(update=lie), True)):
        assert (entry in dict(misnamed_in_image(image([entry])))) == is_misnamed
