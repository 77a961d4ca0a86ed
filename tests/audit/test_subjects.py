"""Which releases an audit takes from its arguments, and from each kind of file."""

import hashlib
import json
import os
import shutil
from pathlib import Path

import pytest

from samerun.audit.subjects import Subject, named_subjects, pinned_subjects
from samerun.errors import SamerunError
from samerun.fetch.pip_settings import public_index

ROOT = Path(__file__).parents[2]
A, B = f"sha256:{'a' * 64}", f"sha256:{'b' * 64}"
WHEEL, OTHER_WHEEL = "Six-1.16.0-py3-none-any.whl", "Six-1.16.0-py2-none-any.whl"
PRIVATE = "https://me:secret@packages.example/simple"


@pytest.fixture(autouse=True)
def no_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)


def listed(text, name="requirements.txt"):
    """Each subject's hashes, or else its obstacle."""
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    subjects = pinned_subjects(Path(name))
    assert all(subject.is_listed for subject in subjects)
    found = {f"{s.name} {s.version}".strip(): s.obstacle or set(s.hashes) for s in subjects}
    assert len(found) == len(subjects)
    return found


@pytest.mark.parametrize(
    "words",
    [
        ["Zope.Event==5.0"],
        [" zope_event[test] == 5.0 "],
        ["zope-event", "==", "5.0"],
        ["zope-event===5.0"],
        ["zope-event==v5.0", "ZOPE-EVENT==5.0.0"],
        ["zope-event==5.0; python_version < '2'"],
    ],
)
def test_a_release_may_be_spelled_in_many_ways(words):
    assert named_subjects(words) == [Subject("zope-event", "5.0")]


@pytest.mark.parametrize(
    ("word", "said"),
    [
        ("six", "has no version"),
        ("six>=1", "single version"),
        ("six==1.*", "single version"),
        ("six==1,==2", "single version"),
        ("six=1", "names no release"),
        ("", "names no release"),
        (f"six @ {PRIVATE}/{WHEEL}", "--git"),
        ("uv.lock", "--pins"),
        ("deps/Requirements.TXT", "--pins"),
        ("six-1.16.0.tar.gz", "six==1.16.0"),
        ("six.whl", "not the name of a wheel"),
        (f"dist/{WHEEL}", "is not a file"),
    ],
)
def test_what_is_no_release_is_explained(word, said):
    with pytest.raises(SamerunError, match=said) as raised:
        named_subjects([word])
    assert "secret" not in str(raised.value)


def test_wheels_narrow_a_release_unless_it_is_named_too():
    (subject,) = named_subjects([WHEEL, OTHER_WHEEL])
    assert subject == Subject("six", "1.16.0", wheels=frozenset([WHEEL, OTHER_WHEEL]))
    assert named_subjects([WHEEL, "six==1.16.0"]) == [Subject("six", "1.16.0")]


def test_a_local_wheel_pins_its_hash_and_never_loses_it(tmp_path):
    (tmp_path / WHEEL).write_bytes(b"wheel")
    (subject,) = named_subjects([str(tmp_path / WHEEL)])
    assert subject.hashes == {f"sha256:{hashlib.sha256(b'wheel').hexdigest()}"}
    assert subject.wheels == {WHEEL}
    with pytest.raises(SamerunError, match="separate commands"):
        named_subjects([WHEEL, "six==1.16.0"])


def test_a_sound_copy_of_a_wheel_does_not_vouch_for_another():
    for folder, data in [("a", b"sound"), ("b", b"sound"), ("c", b"other")]:
        Path(folder).mkdir()
        Path(folder, WHEEL).write_bytes(data)
    assert len(named_subjects([f"a/{WHEEL}", f"b/{WHEEL}"])) == 1
    with pytest.raises(SamerunError, match="differs from another file"):
        named_subjects([f"a/{WHEEL}", f"c/{WHEEL}"])


REQUIREMENTS = f"""\
-r more.txt
-c constraints.txt
-e .
./libs/own
Alpha[x] == 1.0 \\
    --hash={A}  # why
alpha==1.0.0 ; os_name == "nt" --hash={B}
alpha==2.0 ; python_version < "3"
loose>=1
constrained
wild==1.*
cloned @ git+https://example.org/cloned@v1
fetched @ https://example.org/fetched-1.0-py3-none-any.whl
./wheels/local-1.0-py3-none-any.whl
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_requirements_file(encoding):
    Path("more.txt").write_text(f"beta==3 --hash=sha512:{'c' * 128} --hash={A}\n")
    Path("constraints.txt").write_text("constrained==4\nunused<2\n")
    assert listed(REQUIREMENTS.replace("\n", "\r\n").encode(encoding)) == {
        "alpha 1.0": {A, B},
        "alpha 2.0": set(),
        "beta 3": set(),  # the other hash may be that of any wheel
        "cloned": "it comes from a Git repository, not from an index",
        "constrained 4": set(),
        "fetched": "it comes from a URL, not from an index",
        "local": "it comes from a local path, not from an index",
        "loose": "the file pins no single version of it",
        "wild": "the file pins no single version of it",
    }


def test_a_pin_for_some_machines_does_not_settle_a_range_for_others():
    assert set(listed("a==1; os_name == 'nt'\na>=1; os_name != 'nt'")) == {"a", "a 1"}


def test_a_line_without_hashes_allows_every_wheel():
    assert listed(f"a==1 --hash={A}\na==1") == {"a 1": set()}


@pytest.mark.parametrize(
    "line",
    [
        "git+https://example.org/x/#subdirectory=lib",
        "-e git+https://example.org/x/@v1",
        "https://example.org/get?token=secret",
    ],
)
def test_an_address_without_a_name_is_called_by_its_line(line):
    found = listed(f"a==1\n{line}\n-e .\n")
    assert list(found) == ["a 1", "requirements.txt:2"]
    assert "an address" in found["requirements.txt:2"]


@pytest.mark.parametrize("line", ["b @ ${ADDRESS}", "-e ${FORGE}/b.git"])
def test_a_variable_does_not_pass_for_a_local_folder(line):
    assert listed(line) == {"b": "a variable says where it comes from"}


@pytest.mark.parametrize(
    "line", ["--pre -r b.txt", "--requirem=./b.txt", "--pre -e git+https://example.org/b"]
)
def test_options_from_which_pip_takes_packages_are_not_skipped(line):
    with pytest.raises(SamerunError, match="line 2 has an option"):
        listed(f"a==1\n{line}\n")


@pytest.mark.parametrize(
    "option",
    ["-i", "--index-url", "--extra-index-url", "--no-index --find-links", "--trusted-host a  -i"],
)
def test_only_hashes_settle_the_packages_of_another_index(option):
    found = listed(f"bare==1\nhashed==1 --hash={A}\n{option} {PRIVATE}\n")
    assert found["hashed 1"] == {A}
    assert "packages.example" in found["bare 1"]
    assert "secret" not in found["bare 1"]


def test_an_index_is_no_obstacle_if_the_audit_looks_in_the_same_places(monkeypatch):
    assert listed(f"-i {public_index()} --pre\n--only-binary=:all:\na==1") == {"a 1": set()}
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", "https://packages.example/simple/")
    assert listed(f"--extra-index-url {PRIVATE}\na==1") == {"a 1": set()}
    assert "another package" in listed(f"-i {PRIVATE}\na==1")["a 1"]
    monkeypatch.setenv("PIP_INDEX_URL", "https://packages.example/simple/")
    assert listed(f"-i {PRIVATE}\na==1") == {"a 1": set()}


LOCKS = {
    "uv.lock": f"""
version = 1
package = [
  {{name = "own", version = "1", source = {{editable = "."}}}},
  {{name = "a", version = "1", source = {{registry = "{PRIVATE}"}}, wheels = [{{hash = "{A}"}}]}},
  {{name = "private", version = "2", source = {{registry = "{PRIVATE}"}}}},
  {{name = "cloned", version = "3", source = {{git = "https://example.org/x#abc"}}}},
  {{name = "url", version = "4", source = {{url = "{PRIVATE}"}}, sdist = {{hash = "{B}"}}}},
]""",
    "poetry.lock": f"""
package = [
  {{name = "own", version = "1", source = {{type = "directory", url = "lib"}}}},
  {{name = "A", version = "1", markers = "os_name == 'x'", files = [{{hash = "{A}"}}]}},
  {{name = "private", version = "2", source = {{type = "legacy", url = "{PRIVATE}"}}}},
  {{name = "cloned", version = "3", source = {{type = "git", url = "https://example.org/x"}}}},
  {{name = "url", version = "4", source = {{type = "url", url = "x"}}, files = [{{hash = "{B}"}}]}},
]""",
    "pylock.toml": f"""
lock-version = "1.0"
packages = [
  {{name = "own", directory = {{path = "."}}}},
  {{name = "a", version = "1", wheels = [{{hashes = {{sha256 = "{A[7:]}"}}}}]}},
  {{name = "private", version = "2", index = "{PRIVATE}"}},
  {{name = "cloned", vcs = {{type = "git", url = "https://example.org/x"}}}},
  {{name = "url", version = "4", archive = {{hashes = {{sha256 = "{B[7:]}"}}}}}},
]""",
}


@pytest.mark.parametrize("name", LOCKS)
def test_a_lock(name):
    found = listed(LOCKS[name], name)
    assert list(found) == ["a 1", "cloned", "private 2", "url 4"]
    assert found["a 1"] == {A}
    assert "Git repository" in found["cloned"]
    assert "packages.example" in found["private 2"]
    assert "a URL" in found["url 4"]


def test_a_pdm_lock_lists_a_package_again_for_its_extras():
    entry = f'[[package]]\nname = "a"\nversion = "1"\nfiles = [{{file = "x", hash = "{A}"}}]\n'
    own = '[[package]]\nname = "own"\nversion = "1"\npath = "./own"\n'
    assert listed(f'{entry}{entry}extras = ["x"]\n{own}', "pdm.lock") == {"a 1": {A}}


def hashes_in(value):
    """Those of all packages from PyPI, at any depth of a JSON document."""
    if isinstance(value, dict) and value.get("origin") == "pypi":
        yield f"sha256:{value['sha256']}"
    elif isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from hashes_in(child)


@pytest.mark.parametrize("part", ["", "containers", "snapshots"])
def test_sameruns_own_locks(part):
    for kind in ("containers", "snapshots"):
        Path("samerun.lock", kind).mkdir(parents=True)
        shutil.copy(ROOT / kind / "live-trace.lock.json", Path("samerun.lock", kind))
    files = list(Path("samerun.lock", part).rglob("*.json"))
    wanted = set(hashes_in([json.loads(file.read_bytes()) for file in files]))
    subjects = pinned_subjects(files[0] if part else Path("samerun.lock"))
    assert {digest for subject in subjects for digest in subject.hashes} == wanted != set()


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("requirements.txt", "# nothing\n-e .\n", "names no package"),
        ("requirements.txt", "a==1\nb=2\n", "line 2"),
        ("requirements.txt", "-i http://[\n", "line 1"),
        ("requirements.txt", "-r absent.txt\n", "absent.txt"),
        ("uv.lock", "package = [{name='a', version='1', index='http://['}]", "valid address"),
        ("pyproject.toml", "[project]\nname = 'a'\n", "no locked packages"),
        ("package-lock.json", '{"packages": {}}', "not one of samerun's locks"),
        ("a.lock.json", '{"images": 1}', "request"),
        ("a.lock.json", '{"format": 99, "snapshots": {}}', "Upgrade samerun"),
        ("a.lock.json", "{", "not valid JSON"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(name, text, said):
    with pytest.raises(SamerunError, match=f"(?s){name}.*{said}"):
        listed(text, name)


@pytest.mark.parametrize(("path", "said"), [(".", "without locks"), ("uv.lock", "no such file")])
def test_a_path_without_pins(path, said):
    with pytest.raises(SamerunError, match=said):
        pinned_subjects(Path(path))
