"""One commit gives one tree, however Git has checked it out. Git itself is the oracle."""

import os
import random
import subprocess
import unicodedata

import pytest

from hosts.windows_git import windows_git
from hosts.windows_project import WindowsProject
from hosts.wine import windows
from samerun.errors import SamerunError
from samerun.sources.checkout import folder_in_repository, uncommitted_files
from samerun.sources.edits import committed_files, first_edit, hidden_from_git
from samerun.sources.folder import Folder
from samerun.sources.git import clone, read_commit
from samerun.sources.single_files import as_on_disk, copy_file, read_as_on_linux
from samerun.store.tree import Link, files_of, manifest_of

PIECES = [b"word", b"a longer line " * 12, b"\n", b"\n", b"\n", b"\t", "é".encode(), b"$Id$"]
ODD_PIECES = [b"\r\n", b"\r\n", b"\r\n", b"\r", b"\0", b"\x01", b"\x1a", b"\x1b", b"\x7f"]
ATTRIBUTES = ["", "", "", "text", "-text", "text=auto", "binary", "crlf", "-crlf", "crlf=input"]
MORE_ATTRIBUTES = ["", "", "", "", "eol=lf", "eol=crlf", "ident"]
CONVERTING = [
    {"autocrlf": "true"},
    {"autocrlf": "input"},
    {"eol": "crlf"},
    {"autocrlf": "yes", "eol": "lf"},
    {"autocrlf": "input", "eol": "crlf"},
]
WINDOWS = {"autocrlf": "true", "fileMode": "false", "symlinks": "false", "ignoreCase": "true"}


def git(folder, *arguments, stdin=b""):
    settings = ["user.name=test", "user.email=test@example.org", "protocol.file.allow=always"]
    command = ["git", *(word for setting in settings for word in ("-c", setting)), *arguments]
    return subprocess.run(command, cwd=folder, input=stdin, check=True, capture_output=True).stdout


def repository(folder, files):
    """Commit these very bytes, whatever the attributes say. A pair is a mode and the bytes."""
    git(folder.parent, "init", "--initial-branch=main", folder)
    stream = b"commit refs/heads/main\ncommitter test <test@example.org> 0 +0000\ndata 0\n"
    for path, file in files.items():
        mode, content = file if isinstance(file, tuple) else ("100644", file)
        stream += f"M {mode} inline {path}\ndata {len(content)}\n".encode() + content + b"\n"
    git(folder, "fast-import", stdin=stream)
    return folder


def checked_out(origin, name, **settings):
    folder = origin.with_name(name)
    git(origin.parent, "clone", "--no-checkout", origin, folder)
    for key, value in settings.items():
        git(folder, "config", f"core.{key}", value)
    git(folder, "reset", "--hard")
    return folder


def copy_of(folder, exclude=()):
    scratch = next(above for above in folder.parents if (above / "origin").exists())
    return Folder(folder, lambda _: False, scratch).copy(["."], "It", exclude)


def plain(tree):
    return {
        path: node if isinstance(node, Link) else (node.read(), node.executable)
        for path, node in tree.items()
    }


def as_it_lies(folder):
    files = {}
    for path in os.fsdecode(git(folder, "ls-files", "-z")).split("\0")[:-1]:
        file = folder / path
        if file.is_symlink():
            files[path] = Link(os.readlink(file))
        else:
            files[path] = file.read_bytes(), bool(file.stat().st_mode & 0o100)
    return files


def random_content(chance):
    pieces = PIECES + chance.sample(ODD_PIECES, chance.choice([0, 0, 1, 2]))
    content = b"".join(chance.choices(pieces, k=chance.randrange(12)))
    return content.replace(b"\n", b"\r\n") if chance.random() < 0.2 else content


def random_repository(chance, folder):
    files, rules = {}, []
    for number in range(120):
        path = f"{chance.choice(['', 'Sub/', 'Sub/é/'])}file{number}"
        rules.append(f"*{number} {chance.choice(ATTRIBUTES)} {chance.choice(MORE_ATTRIBUTES)}\n")
        if number % 20:
            files[path] = chance.choice(["100644", "100755"]), random_content(chance)
        else:
            files[path] = "120000", f"file{number + 1}".encode()
    return repository(folder, files | {".gitattributes": "".join(rules).encode()})


SEEDS = [*range(5), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(5, 60))]


@pytest.mark.parametrize("seed", SEEDS)
def test_any_settings_give_the_files_of_a_default_checkout(seed, tmp_path):
    chance = random.Random(seed)
    origin = random_repository(chance, tmp_path / "origin")
    settings = dict(CONVERTING[seed % len(CONVERTING)])
    for key in ("fileMode", "symlinks", "ignoreCase", "precomposeUnicode"):
        settings[key] = chance.choice(["true", "false"])
    linux, host = checked_out(origin, "linux"), checked_out(origin, "host", **settings)
    if settings["fileMode"] == "false":
        for file in host.rglob("file*"):
            if not file.is_symlink():
                file.chmod(chance.choice([0o644, 0o755]))
    due = as_it_lies(linux)
    assert plain(copy_of(linux)) == due
    tree = copy_of(host)
    assert plain(tree) == due
    for path in chance.sample(sorted(files_of(tree)), 8):
        assert read_as_on_linux(host / path) == due[path][0]
        assert plain({path: copy_file(host / path, tmp_path)})[path] == due[path]


@pytest.mark.long
@pytest.mark.needs("micromamba", "uv", "apt-get", "make")
@pytest.mark.xdist_group("wine")
@pytest.mark.parametrize("autocrlf", ["true", "false"])
def test_windows_gives_the_files_of_a_default_checkout(autocrlf, tmp_path):
    origin = random_repository(random.Random(autocrlf), tmp_path / "origin")
    user = WindowsProject(tmp_path / "host", windows(), {}, [windows_git()])
    user.git("clone", "--config", f"core.autocrlf={autocrlf}", origin, ".")
    linux = checked_out(origin, "linux")
    assert as_it_lies(user.folder) != as_it_lies(linux)
    show = """if True:
        import sys; from pathlib import Path
        from samerun.sources.folder import Folder; from samerun.store.tree import manifest_of
        tree = Folder(Path.cwd(), lambda _: False, Path.cwd().parent).copy(["."], "It")
        sys.stdout.buffer.write(manifest_of(tree).encode())"""
    assert user.samerun(program=["-c", show]).out.encode() == manifest_of(copy_of(linux)).encode()


@pytest.mark.parametrize("seed", SEEDS)
def test_edited_and_new_files_are_what_a_commit_of_them_gives_on_linux(seed, tmp_path):
    chance = random.Random(seed)
    origin = random_repository(chance, tmp_path / "origin")
    settings = CONVERTING[seed % len(CONVERTING)]
    host = checked_out(origin, "host", **settings)
    edited = []
    for row in git(host, "ls-files", "--eol", "-z").decode().split("\0")[:-1]:
        facts, path = row.split("\t")
        if "file" not in path or (host / path).is_symlink() or "eol=crlf" in facts:
            continue
        # Git would take out the CRLF that it stores, which samerun leaves.
        if "attr/text " in facts and b"\r\n" in git(host, "cat-file", "blob", f":{path}"):
            continue
        name = chance.choice([path, path.replace("file", "new")])
        content = random_content(chance).replace(b"$Id$", b"")
        (host / name).write_bytes(chance.choice([content, content.replace(b"\n", b"\r\n")]))
        edited.append(name)
    before = plain(copy_of(host))
    git(host, "add", *edited)
    git(host, "commit", "--message=Edit")
    due = as_it_lies(checked_out(host, "linux"))
    assert {path: before[path] for path in edited} == {path: due[path] for path in edited}


def test_a_default_checkout_is_taken_as_it_lies(tmp_path):
    files = {".gitattributes": b"* text=auto\n", "a": b"1\n", "b": b"1\n"}
    linux = checked_out(repository(tmp_path / "origin", files), "linux")
    (linux / "a").write_bytes(b"1\r\n")
    (linux / "b").chmod(0o755)
    assert plain(copy_of(linux)) == as_it_lies(linux)


def test_an_unedited_checkout_counts_as_committed(tmp_path):
    files = {
        ".gitattributes": b"id ident\ndos eol=crlf\nwide text working-tree-encoding=UTF-16LE\n",
        **dict.fromkeys(["a", "dos", "wide"], b"1\n2\n"),
        "id": b"$Id$\n",
        "stored": b"1\r\n",
        "run": ("100755", b"true\n"),
        "link": ("120000", b"a"),
    }
    origin = repository(tmp_path / "origin", files)
    host = checked_out(origin, "host", **WINDOWS)
    git(host, "update-index", "--assume-unchanged", "a", "id", "link")
    tree = copy_of(host)
    assert plain(tree) == as_it_lies(checked_out(origin, "linux"))
    assert first_edit(tree, committed_files(host, "HEAD")) is None
    assert not hidden_from_git(host, tree) and not uncommitted_files(host)
    git(host, "update-index", "--chmod=-x", "run")
    assert first_edit(copy_of(host), committed_files(host, "HEAD")) == "run"
    (host / "a").write_bytes(b"secret\r\n")
    assert list(hidden_from_git(host, copy_of(host))) == ["a"]


def test_what_a_filter_makes_is_left_alone(tmp_path):
    files = {
        ".gitattributes": b"made filter=make\nkept filter=keep\n",
        "made": b"\0",
        "kept": b"1\n",
    }
    host = checked_out(repository(tmp_path / "origin", files), "host", autocrlf="true")
    (host / "made").write_bytes(b"decrypted\r\n")
    found = plain(copy_of(host))
    assert (found["made"][0], found["kept"][0]) == (b"decrypted\r\n", b"1\n")


def test_a_submodule_has_settings_of_its_own(tmp_path):
    files = {"a": b"1\n", "run": ("100755", b"")}
    library = repository(tmp_path / "library", files)
    host = checked_out(repository(tmp_path / "origin", files), "host")
    git(host, "submodule", "add", library, "vendor")
    for key, value in WINDOWS.items():
        git(host / "vendor", "config", f"core.{key}", value)
    for folder in (host, host / "vendor"):
        (folder / "a").write_bytes(b"1\r\n")
        (folder / "run").chmod(0o644)
    assert plain(copy_of(host, [".gitmodules"])) == {
        "a": (b"1\r\n", False),
        "run": (b"", False),
        "vendor/a": (b"1\n", False),
        "vendor/run": (b"", True),
    }


def test_links_in_the_form_of_files_are_followed_out_of_a_folder(tmp_path):
    files = {
        "README": b"1\n",
        "tools/run": ("100755", b"2\n"),
        "pkg/README": ("120000", b"../README"),
        "pkg/tools": ("120000", b"../tools"),
        "elsewhere/private": ("120000", b"../../private"),
    }
    (tmp_path / "private").write_text("secret")
    origin = repository(tmp_path / "origin", files)
    host = checked_out(origin, "host", **WINDOWS)
    tree = copy_of(host / "pkg")
    assert plain(tree) == plain(copy_of(checked_out(origin, "linux") / "pkg"))
    assert plain(tree) == {"README": (b"1\n", False), "tools/run": (b"2\n", True)}
    assert read_as_on_linux(host / "pkg/README") == b"1\n"
    assert read_as_on_linux(host / "elsewhere/private") == b"../../private"
    with pytest.raises(SamerunError, match="leads out of the tree"):
        copy_of(host / "elsewhere")
    git(host, "update-index", "--assume-unchanged", "tools/run")
    (host / "tools/run").write_bytes(b"secret\r\n")
    assert list(hidden_from_git(host / "pkg", copy_of(host / "pkg"))) == ["tools/run"]


def test_names_are_spelled_as_in_the_index(tmp_path):
    files = {"Pkg/Sub/Mod.py": b"1", "Pkg/café/é.py": b"2"}
    origin = repository(tmp_path / "origin", files)
    host = checked_out(origin, "host", ignoreCase="true", precomposeUnicode="true")
    renamed = {"Pkg/Sub/Mod.py": "mod.py", "Pkg/Sub": "sub", "Pkg/café/é.py": "é.py"}
    for path, name in (renamed | {"Pkg/café": "café", "Pkg": "pkg"}).items():
        (host / path).rename((host / path).with_name(unicodedata.normalize("NFD", name)))
    (host / unicodedata.normalize("NFD", "pkg/sub/Né.py")).write_bytes(b"3")
    due = {"Sub/Mod.py": (b"1", False), "café/é.py": (b"2", False), "Sub/Né.py": (b"3", False)}
    assert plain(copy_of(host / "pkg")) == due
    assert plain(copy_of(host)) == {f"Pkg/{path}": file for path, file in due.items()}
    assert Folder(host / "pkg", lambda _: False, tmp_path).untracked(due) == ["Sub/Né.py"]
    assert folder_in_repository(host / "pkg") == "Pkg"


def test_a_mac_composes_names_outside_git_too(tmp_path, monkeypatch):
    (tmp_path / "origin").mkdir()
    (tmp_path / "origin" / unicodedata.normalize("NFD", "é.py")).write_bytes(b"1")
    assert list(copy_of(tmp_path / "origin")) == [unicodedata.normalize("NFD", "é.py")]
    monkeypatch.setattr("sys.platform", "darwin")
    assert plain(copy_of(tmp_path / "origin")) == {"é.py": (b"1", False)}


def test_what_file_managers_leave_is_left_out_unless_it_is_tracked(tmp_path):
    host = checked_out(repository(tmp_path / "origin", {"a/Thumbs.db": b""}), "host")
    for name in (".DS_Store", "a/desktop.ini", "Thumbs.db", "my-desktop.ini"):
        (host / name).touch()
    assert sorted(copy_of(host)) == ["a/Thumbs.db", "my-desktop.ini"]


def test_a_tracked_name_that_windows_cannot_have_must_be_excluded(tmp_path, monkeypatch):
    host = checked_out(repository(tmp_path / "origin", {"a": b"1", "docs/aux.md": b""}), "host")
    monkeypatch.setattr("sys.platform", "win32")
    with pytest.raises(SamerunError, match=r"tracks docs/aux\.md, .* Windows allows no such name"):
        copy_of(host)
    assert list(copy_of(host, ["docs"])) == ["a"]


def test_a_disk_that_holds_two_names_gives_both(tmp_path):
    origin = repository(tmp_path / "origin", {"a": b"1", "A": b"2", "b": b"3", "B/c": b"4"})
    for name, settings in {"linux": {}, "copied": {"ignoreCase": "true"}}.items():
        host = checked_out(origin, name)
        for key, value in settings.items():
            git(host, "config", f"core.{key}", value)
        assert plain(copy_of(host)) == as_it_lies(host)
        (host / "a").unlink()
        assert sorted(copy_of(host)) == ["A", "B/c", "b"]


@pytest.mark.parametrize(
    ("name", "present", "content", "written"),
    [
        ("a", b"1\r\n", b"2\n", b"2\r\n"),
        ("a", b"1\n", b"2\n", b"2\n"),
        ("a", b"1\r\n", b"\0\n", b"\0\n"),
        ("stored", b"1\r\n", b"2\n", b"2\n"),
        ("stored", b"1\r\n", b"2\r\n", b"2\r\n"),
        ("new", None, b"2\n", b"2\r\n"),
        ("new.sh", None, b"2\n", b"2\n"),
        ("new.raw", None, b"2\n", b"2\n"),
    ],
)
def test_what_is_written_reads_back_the_same(name, present, content, written, tmp_path):
    files = {".gitattributes": b"*.sh eol=lf\n*.raw -text\n", "a": b"1\n", "stored": b"1\r\n"}
    file = checked_out(repository(tmp_path / "origin", files), "host", autocrlf="true") / name
    if present:
        file.write_bytes(present)
    assert as_on_disk(file, content) == written
    file.write_bytes(written)
    assert read_as_on_linux(file) == content


def test_the_users_settings_do_not_reach_a_commits_files(tmp_path, monkeypatch):
    (tmp_path / "settings").write_text("[core]\nautocrlf\nsymlinks = false\nfileMode = false\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "settings"))
    origin = repository(tmp_path / "origin", {"a": ("100755", b"1\n"), "b": ("120000", b"a")})
    tree = read_commit(clone(str(origin), tmp_path, tmp_path), "main", (), "It", tmp_path)
    assert plain(tree) == {"a": (b"1\n", True), "b": Link("a")}
    host = checked_out(origin, "host")
    assert (host / "a").read_bytes() == b"1\r\n"
    assert plain(copy_of(host)) == plain(tree)
