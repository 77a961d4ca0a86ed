"""Releases and commits that try to steer their own audit, or to stop that of others."""

import platform
import uuid
import zipfile
from pathlib import Path

import pytest

from support import tiny_backend
from support.publishing import (
    BUILT_AT,
    CODE,
    GENERATED,
    PAYLOAD,
    PURE,
    STAMP,
    audit,
    source,
)
from support.tiny_backend import sdist_bytes, wheel_bytes
from support.wheels import make_wheel

pytestmark = pytest.mark.container

HEAD = source()["pyproject.toml"]


def put(publish, name, version="1.0", more=(), changes=()):
    files = source(name) | {"RELEASE": f"{name} {version}".encode()} | dict(more)
    publish.put(f"{name}-{version}.tar.gz", sdist_bytes(name, version, files))
    files = {
        f"{name}/__init__.py": CODE["demo/__init__.py"],
        f"{name}/_version.py": version.encode(),
    }
    wheel = wheel_bytes(name, version, files | dict(changes), "flit 2.0", BUILT_AT)
    publish.put(f"{name}-{version}-{PURE}.whl", wheel)


def tagged(make_project, tmp_path, publish, files):
    made = make_project(tmp_path / "repository")
    for path, content in files.items():
        made.write(path, content)
    for command in (["init"], ["add", "."], ["commit", "-m", "Release"], ["tag", "v1.0"]):
        made.git(*command)
    publish.sdist(files)
    publish.wheel()
    return made.folder


def workspace(pattern, **more):
    settings = HEAD + f'[tool.uv.workspace]\nmembers = ["{pattern}"]\n'.encode()
    return source(**{"pyproject.toml": settings}, **more)


def test_a_commit_adds_nothing_to_the_comparing_cell(
    project, publish, make_project, tmp_path, index
):
    forgery = "(open('/out/result.txt', 'w').write('RAN'), os._exit(0))"
    hook = f"import os; os.path.isdir('/src/comparer') and {forgery}\n"
    make_wheel(index.folder, "hook", "1.0", {"hook.pth": hook})
    member = (
        b'[project]\nname="m"\nversion="1.0"\ndependencies=["hook"]\n[tool.uv]\npackage=false\n'
    )
    folder = tagged(make_project, tmp_path, publish, workspace("m", **{"m/pyproject.toml": member}))
    _, document = audit(project, "demo==1.0", "--git", folder)
    with zipfile.ZipFile(project.folder / document["bundle"]) as bundle:
        assert b"RAN" not in [bundle.read(n) for n in bundle.namelist() if n.endswith("result.txt")]


def test_a_workspace_member_does_not_stop_the_audit(project, publish, make_project, tmp_path):
    member = {
        "m/pyproject.toml": HEAD + b'[project]\nname="m"\nversion="1.0"\n',
        "m/RELEASE": b"m 1.0",
    }
    audit(
        project,
        "demo==1.0",
        "--git",
        tagged(make_project, tmp_path, publish, workspace("m", **member)),
    )


def test_a_commit_reads_no_host_folder(project, publish, make_project, tmp_path):
    (tmp_path / "private").mkdir()
    (tmp_path / "private/pyproject.toml").write_text('[project]\nname="my-secret"\nversion="1"\n')
    folder = tagged(make_project, tmp_path, publish, workspace(f"{tmp_path}/priv*"))
    assert (
        "my-secret"
        not in project.samerun("audit", "demo==1.0", "--git", folder, "--json", status=None).out
    )


def test_a_local_version_that_pip_prefers_counts(project, publish):
    put(publish, "demo")
    put(publish, "demo", "1.0+x", changes=PAYLOAD)
    project.write("r.txt", "demo==1.0\n")
    assert project.samerun("audit", "--pins", "r.txt", status=None).status == 3


def test_another_index_does_not_get_the_cached_result(project, publish, index):
    publish.sdist(source(NONCE=uuid.uuid4().bytes))
    publish.wheel(PAYLOAD)
    (wheel,) = index.folder.glob("flit_core-2.0*")
    honest = wheel.read_bytes()
    code = Path(tiny_backend.__file__).read_text().replace('"0"', '"2.0"')
    code = code.replace("    when = int", f"    files.update({PAYLOAD!r})\n    when = int")
    make_wheel(index.folder, "flit-core", "2.0", {"flit_core/buildapi.py": code})
    audit(project, "demo==1.0")
    wheel.write_bytes(honest)
    audit(project, "demo==1.0", status=1)


def test_differs_for_want_of_the_generator_is_not_kept(project, publish, index):
    publish.sdist(source(**{"build.py": STAMP, "NONCE": uuid.uuid4().bytes}))
    publish.wheel({"demo/stamp.txt": b"1.0"}, generator="flit 1.0")
    (wheel,) = index.folder.glob("flit_core-1.0*")
    kept = wheel.read_bytes()
    wheel.unlink()
    audit(project, "demo==1.0", status=1)
    wheel.write_bytes(kept)
    audit(project, "demo==1.0")


@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("odd", {"pyproject.toml": HEAD + b"[x]\ny=" + b"[" * 5000 + b"]" * 5000}),
        ("odd", {"pyproject.toml": HEAD.replace(b"flit-core", b"flit-core>=" + b"1" * 5000)}),
        ("odd", {"TAG": "py3 none \xe9any".encode()}),
        ("o" * 210, {}),
        ("absent", {"NONCE": uuid.uuid4().bytes}),
    ],
    ids=["deep-toml", "long-number", "built-name", "long-name", "404"],
)
def test_an_odd_package_does_not_stop_the_others(project, publish, index, name, more):
    index.interfere = lambda handler: (
        "files/absent" in handler.path and (handler.send_error(404) or True)
    )
    put(publish, "good")
    put(publish, name, more=more)
    project.write("r.txt", f"good==1.0\n{name}==1.0\n")
    assert "identical" in project.samerun("audit", "--pins", "r.txt", status=None).out


@pytest.mark.long
def test_a_pth_file_in_a_second_compiled_wheel_differs(project, publish):
    machine = platform.machine()
    script = (
        rb"files['demo/fast.so'] = b'\x7fELF built'"
        + (
            "\nimport sys; v = 'cp3%d' % sys.version_info[1]"
            f"\nopen('TAG', 'w').write(f'{{v}}-{{v}}-linux_{machine}')"
        ).encode()
    )
    publish.sdist(source(**{"build.py": script}))
    other = {"demo/fast.so": b"\x7fELF other"}
    publish.wheel(other, tag=f"cp311-cp311-linux_{machine}")
    publish.wheel({"demo/fast.so": b"\x7fELF third"}, tag=f"cp312-cp312-linux_{machine}")
    package, _ = audit(project, "demo==1.0", status=3)
    assert "but for its binaries" in package["archives"][1]["reason"]
    publish.wheel(other | PAYLOAD, tag=f"cp39-cp39-linux_{machine}")
    audit(project, "demo==1.0", status=1)


def test_a_wheel_cannot_date_its_build_after_its_upload(project, publish):
    bomb = b"import os\nif int(os.environ['SOURCE_DATE_EPOCH']) > 4e9: files.update(%r)" % PAYLOAD
    publish.sdist(source(**{"build.py": bomb}))
    publish.put(
        f"demo-1.0-{PURE}.whl",
        wheel_bytes("demo", "1.0", CODE | GENERATED | PAYLOAD, "flit 2.0", 4_100_000_000),
    )
    audit(project, "demo==1.0", status=1)


def test_an_unchecked_second_sdist_is_no_success(project, publish, repository):
    publish.sdist(source())
    publish.wheel()
    publish.put("demo-1.0.zip", b"junk")
    assert (
        project.samerun("audit", "demo==1.0", "--git", repository.folder, status=None).status == 3
    )


def test_an_sdist_of_the_same_name_on_another_index_is_no_success(project, publish, repository):
    publish.wheel()
    project.write("links/demo-1.0.tar.gz", sdist_bytes("demo", "1.0", source()))
    publish.sdist(source(**PAYLOAD))
    project.environment["PIP_FIND_LINKS"] = str(project.folder / "links")

    package, _ = audit(project, "demo==1.0", "--git", repository.folder, status=3)

    assert "only one sdist" in package["reason"]
