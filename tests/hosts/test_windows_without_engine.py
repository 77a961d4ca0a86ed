"""What needs no engine works on Windows as on Linux. Windows is a Windows Python under wine."""

import shutil
from pathlib import Path

import pytest

from hosts.this_machine import BUNDLES, SAMPLES, trust
from hosts.windows_git import windows_git
from hosts.windows_project import WindowsProject, ended
from hosts.wine import windows

pytestmark = [
    pytest.mark.needs("micromamba", "uv", "apt-get", "make"),
    pytest.mark.xdist_group("wine"),
]


@pytest.fixture(scope="module")
def users(tmp_path_factory, make_project):
    """A user of Linux and one of Windows, each in a copy of the samples. Neither has an engine."""
    top = tmp_path_factory.mktemp("hosts")
    on_linux = make_project(shutil.copytree(SAMPLES, top / "linux"))
    on_linux.environment["PIP_FIND_LINKS"] = "format-1/index format-2/index"
    variables = {"SAMERUN_CACHE": top / "cache", "PIP_FIND_LINKS": "format-1/index format-2/index"}
    return on_linux, WindowsProject(
        shutil.copytree(SAMPLES, top / "Zoë's"), windows(), variables, [windows_git()]
    )


def assert_alike(users, *arguments):
    on_linux, on_windows = users
    running = on_windows.start(*arguments)
    expected = on_linux.samerun(*arguments, status=None)
    found = ended(running, expected.status)
    assert expected.out, expected.err
    for stream in ("out", "err"):
        spelled = getattr(found, stream).replace("\\\\", "/").replace("\\", "/")
        assert spelled == getattr(expected, stream).replace("\\\\", "/").replace("\\", "/")
    return found


def files_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {
        path.relative_to(folder): path.read_bytes() for path in files if ".git" not in path.parts
    }


@pytest.mark.parametrize("bundle", BUNDLES)
def test_every_sample_verifies_as_on_linux(users, bundle):
    assert assert_alike(users, "verify", bundle, *trust(bundle), "--json").json["authentic"]


@pytest.mark.parametrize(
    "command",
    [
        "verify format-1/releases.zip --trust format-1 --in-toto",
        "compare format-1/routes.zip format-1/rerun.zip --trust format-1",
        "compare format-4/recorded.zip format-4/replayed.zip --trust format-4 --json",
        "why format-5/facts.zip *",
    ],
)
def test_a_report_reads_as_on_linux(users, command):
    assert_alike(users, *command.split())


@pytest.mark.parametrize("bundle", ["format-1/releases.zip", "format-2/rules.zip"])
def test_a_bundle_unpacks_to_the_same_files(users, bundle):
    name = Path(bundle).stem
    for user in users:
        user.samerun("unpack", bundle, name)
    on_linux, on_windows = (files_in(user.folder / name) for user in users)
    assert on_windows == on_linux
    assert Path("samerun.toml") in on_windows


def test_paths_in_a_cells_arguments_get_forward_slashes_and_patterns_do_not(users):
    _, user = users
    paths = [
        r"format-1\index",
        ".\\format-1\\",
        r"--ignore=format-1\releases",
        r"--junitxml=new\r.xml",
        r"--cov-report=xml:out\cov.xml",
    ]
    patterns = [r"test_a\n", r"--match=a\.py", r"\d+", r"-Wignore:a\d", r"a\w+ and b"]
    show = (
        "import json, pathlib, sys; from samerun.host.paths import with_forward_slashes as fix\n"
        "print(json.dumps([fix(word, pathlib.Path()) for word in sys.argv[1:]]))"
    )
    words = [*paths, r"--deselect=t\test_a.py::test[a\n]", *patterns]
    assert user.samerun(*words, program=["-c", show]).json == [
        *(path.replace("\\", "/") for path in paths),
        r"--deselect=t/test_a.py::test[a\n]",
        *patterns,
    ]


@pytest.mark.parametrize(("name", "cause"), [("con.md", "a device"), ("d\\a:b.md", "character :")])
def test_a_report_with_a_name_that_windows_lacks_is_refused(users, name, cause):
    _, user = users
    compare = ["compare", "format-1/path.zip", "format-1/path.zip", "--trust", "format-1"]
    assert cause in user.samerun(*compare, "--markdown", name, status=2).err


def test_a_new_key_is_never_overwritten(users):
    _, user = users
    user.samerun("keygen", "my key")
    assert b"\r" not in (user.folder / "my key.pub").read_bytes()
    assert "never overwrites a key" in user.samerun("keygen", "my key", status=2).err


def test_a_new_key_is_for_its_owner_alone(users):
    _, user = users
    user.samerun("keygen", "private")
    # Wine keeps a file's access rights as its mode, and gives the group those of the user.
    assert (user.folder / "private").stat().st_mode & 0o007 == 0


def test_an_entry_of_the_cache_is_read_while_another_run_adds_it(users):
    _, user = users
    script = """if True:
        import threading, win32file
        from samerun.store.cache import open_cache
        with open_cache(rehash=False) as one, open_cache(rehash=True) as other:
            entry = one.add([b"kept"])
            first = entry.holder.stat().st_ino
            # A file is open like this while it is renamed.
            delete, share_all = 0x10000, 7
            moving = win32file.CreateFile(
                str(entry.holder), delete, share_all, None, win32file.OPEN_EXISTING, 0, 0
            )
            threading.Timer(0.3, moving.Close).start()
            print(other.find(entry.sha256).read())
            print(other.add([b"kept"]).holder.stat().st_ino == first)
            entry.holder.write_bytes(b"damaged")
            print(other.add([b"kept"]).read())"""
    assert user.samerun(program=["-c", script]).out.split() == ["b'kept'", "True", "b'kept'"]


def test_a_program_in_the_current_folder_is_not_started(users):
    _, user = users
    shutil.copy(
        user.machine.wine / "prefix/drive_c/windows/system32/hostname.exe", user.folder / "ssh.exe"
    )
    start = "import subprocess; subprocess.run(['ssh'])"
    user.samerun(program=["-c", start])
    assert (
        "FileNotFoundError"
        in user.samerun(program=["-c", f"import samerun.host; {start}"], status=1).err
    )
    find = "from samerun.host.process import find_program; print(find_program('ssh'))"
    assert user.samerun(program=["-c", find]).out.split() == ["None"]
