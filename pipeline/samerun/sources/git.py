"""Ask Git for a commit's files, without checking anything out."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from samerun.core.patterns import matches_path
from samerun.core.text import origins_only, short_list, without_secrets
from samerun.errors import SamerunError
from samerun.host.paths import decode_names, path_of_file_url
from samerun.sources.shape import (
    LFS_POINTER_SIZES,
    check_size,
    check_tree,
    leaving_links,
    lfs_pointers,
)
from samerun.store.tree import Link, Spool, Tree, read_exactly

UNSHALLOW = (
    "Run `git fetch --unshallow --tags` there, or name the repository that it was cloned from."
)
LEAVE_OUT = "Add it to the snapshot's `exclude`, or use the project's sdist."
# These are set when a Git hook runs samerun, and would point Git at the hook's repository.
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY")
_VERIFY = ("--verify", "--quiet", "--end-of-options")
_BORROWED = "info/samerun-borrowed"  # marks the objects of a repository that may lack some
_GIT = [
    "git",
    # A project can commit files that look like a bare repository, with a `config` of its choice.
    *("-c", "safe.bareRepository=explicit"),
    *("-c", "clone.defaultRemoteName=origin"),
    *("-c", "core.longpaths=true"),  # only Git for Windows has this limit
]


class GitFailed(SamerunError):
    """An error for a `git` command that exited with a non-zero status."""


class IncompleteClone(SamerunError):
    """An error for a shallow or partial clone that lacks a commit or its files."""


def repository_top(folder: Path) -> Path | None:
    """The top of the Git work tree that holds `folder`, with links resolved, if there is one."""
    real = folder.resolve()
    return next((above for above in (real, *real.parents) if (above / ".git").exists()), None)


def git(
    folder: Path,
    *arguments: str,
    stdin: bytes = b"",
    allowed: int = 0,
    anonymous: bool = False,
    offline: bool = False,
) -> bytes:
    """Run `git` in `folder` without terminal prompts, and return its output or raise GitFailed.

    `allowed` is an exit status that is no failure. An `anonymous` Git speaks only HTTPS, and has
    none of the user's settings and logins. An `offline` one does not ask the origin of a partial
    clone for what that lacks.
    """
    environment = _anonymous_environment() if anonymous else _environment()
    if offline:
        environment["GIT_ALLOW_PROTOCOL"] = "none"
    try:
        done = subprocess.run(
            [*_GIT, *arguments],
            cwd=folder,
            env=environment,
            input=stdin,
            capture_output=True,
        )
    except FileNotFoundError:
        raise SamerunError("git is not installed.", "Install Git and try again.") from None
    if done.returncode not in (0, allowed):
        # With `insteadOf`, Git names the user's mirror, and not the address that it was given.
        said = origins_only(done.stderr.decode(errors="replace").strip(), keep=arguments)
        command = next(word for word in arguments if word[0] != "-" and "=" not in word)
        raise GitFailed(
            f"git {command} failed: {without_secrets(said)}",
            "Fix the problem that Git reports, and try again.",
        )
    return done.stdout


def _environment() -> dict[str, str]:
    kept = {key: value for key, value in os.environ.items() if key not in _REPOSITORY_VARIABLES}
    return kept | {
        "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh",
        "GIT_TERMINAL_PROMPT": "0",
        "GIT_OPTIONAL_LOCKS": "0",
        "GIT_NO_REPLACE_OBJECTS": "1",
    }


def _anonymous_environment() -> dict[str, str]:
    environment = {}
    for key, value in _environment().items():
        if not key.startswith(("GIT_", "SSH_", "XDG_", "KRB5", "NETRC")) or "_SSL_CA" in key:
            environment[key] = value
    return environment | {
        "HOME": os.devnull,  # which has no .gitconfig and no .netrc
        "GIT_CONFIG_GLOBAL": "/dev/null",  # Git knows this name on every host
        "GIT_CONFIG_NOSYSTEM": "1",
        # Or Git may offer a server the login of the user's session, as Windows keeps one.
        "GIT_CONFIG_PARAMETERS": "'http.emptyAuth=false'",
        "GIT_ALLOW_PROTOCOL": "https",
        "GIT_TERMINAL_PROMPT": "0",
    }


def local_repository(url: str, relative_to: Path) -> str | None:
    """The absolute path that `url` names, if it is the path of something on this machine."""
    local = os.path.join(relative_to.absolute(), url)
    is_path = os.path.isabs(url) or ":" not in url.partition("/")[0]
    exists = any(os.path.exists(local + ending) for ending in ("", ".git", ".bundle"))
    return local if is_path and exists else None


def clone(url: str, relative_to: Path, scratch: Path, anonymous: bool = False) -> Path:
    """Make a bare clone in `scratch`, and return it. A relative `url` starts at `relative_to`."""
    repository = Path(tempfile.mkdtemp(dir=scratch))
    source = local_repository(url, relative_to) or url
    # Git runs outside the project, so that a relative path in its settings finds nothing there.
    # It accepts a folder with a `.git` under any safe.bareRepository.
    if anonymous or not _borrow_if_incomplete(source, repository):
        git(repository, "clone", "--bare", "--quiet", "--", source, ".git", anonymous=anonymous)
    if git(repository, "rev-parse", "--show-object-format").strip() == b"sha256":
        raise SamerunError(
            f"{without_secrets(url)} names its commits by SHA-256, and locks hold SHA-1 ids.",
            "Check the commit out, and name that folder as the snapshot's `path`.",
        )
    return repository


def _borrow_if_incomplete(source: str, repository: Path) -> bool:
    """If `source` is a shallow or partial clone on this machine, give `repository` all that it has.

    `git clone` fails on some of those. The new repository reads the objects where they are, and
    knows no address from which Git could fetch the missing ones.
    """
    path = (source.startswith("file://") and path_of_file_url(source)) or source
    folders = [folder for folder in (f"{path}/.git", path, f"{path}.git") if os.path.exists(folder)]
    if not (os.path.isabs(path) and folders):
        return False

    def ask(*arguments: str) -> str:
        answer = git(repository, f"--git-dir={folders[0]}", *arguments, offline=True)
        return decode_names(answer).removesuffix("\n")

    try:
        objects = Path(ask("rev-parse", "--git-path", "objects"))
        shallow = Path(ask("rev-parse", "--git-path", "shallow"))
    except GitFailed:
        return False  # it is a Git bundle, or no repository
    is_partial = any(objects.glob("pack/*.promisor")) or (objects / _BORROWED).exists()
    if not (is_partial or shallow.exists()):
        return False
    object_format = ask("rev-parse", "--show-object-format")
    git(repository, "init", "--bare", "--quiet", f"--object-format={object_format}", ".git")
    own = repository / ".git"
    (own / "objects/info/alternates").write_bytes(os.fsencode(objects) + b"\n")
    (own / "objects" / _BORROWED).touch()
    if shallow.exists():
        shutil.copyfile(shallow, own / "shallow")
    refs = ask("for-each-ref", "--format=create %(refname) %(objectname)")
    git(repository, "update-ref", "--stdin", stdin=os.fsencode(refs and f"{refs}\n"))
    with suppress(GitFailed):  # its branch may have no commit yet
        git(repository, "update-ref", "--no-deref", "HEAD", ask("rev-parse", *_VERIFY, "HEAD"))
    return True


def is_shallow(repository: Path) -> bool:
    return git(repository, "rev-parse", "--is-shallow-repository").strip() == b"true"


def commit_id(repository: Path, rev: str) -> str | None:
    """The id of the commit that `rev` names, or None if the repository has no such commit."""
    try:
        found = git(repository, "rev-parse", *_VERIFY, f"{rev}^{{commit}}", offline=True)
    except GitFailed:
        return None
    return found.decode().strip()


def find_commit(repository: Path, rev: str, url: str, anonymous: bool = False) -> str:
    """Resolve `rev` to a commit id, fetching it if the clone lacks it. `url` is only for errors."""
    if commit := commit_id(repository, rev):
        return commit
    with suppress(GitFailed):
        # A clone lacks commits that are on no branch or tag, such as the head of a pull request.
        git(repository, "fetch", "--quiet", "--", "origin", rev, anonymous=anonymous)
        if commit := commit_id(repository, "FETCH_HEAD"):
            return commit
    if is_shallow(repository):
        raise IncompleteClone(
            f"{without_secrets(url)} is a shallow clone, and has no tag, branch or commit {rev!r}.",
            UNSHALLOW,
        )
    raise SamerunError(
        f"{without_secrets(url)} has no tag, branch or commit {rev!r}.",
        "Check the address and the `rev`. If a locked commit is gone for good, run "
        "`samerun lock --update`.",
    )


def stands_for(repository: Path, rev: str, commit: str) -> bool:
    """Whether `rev` names `commit`, or is a branch that has moved on from it."""
    if commit_id(repository, rev) == commit:
        return True
    try:
        name = git(repository, "rev-parse", "--symbolic-full-name", *_VERIFY, rev).decode()
        git(repository, "merge-base", "--is-ancestor", commit, name.strip())
    except GitFailed:
        return False
    return name.startswith("refs/heads/")


def is_in_history(repository: Path, commit: str) -> bool:
    """Whether a branch or tag leads to `commit`. A forge also serves its forks' commits by id."""
    return bool(git(repository, "for-each-ref", "--count=1", f"--contains={commit}"))


def list_commit(
    repository: Path, commit: str, exclude: Sequence[str], origin: str
) -> dict[str, list[str]]:
    """The mode, type, id and size of each of a commit's files, less those that match `exclude`.

    Raises if the repository lacks one of them. `origin` is only for that error.
    """
    incomplete = IncompleteClone(
        f"{origin} needs files of commit {commit[:12]} that the repository lacks, as a partial "
        "(blobless or treeless) clone does. samerun does not fetch them from the clone's origin.",
        "Run `git fetch --refetch --no-filter` there, or name the repository that it was cloned "
        "from.",
    )
    try:
        listed = git(repository, "ls-tree", "-r", "-z", "--long", commit, offline=True)
    except GitFailed:
        raise incomplete from None
    entries = {}
    for row in listed.split(b"\0")[:-1]:
        fields, path = row.decode(errors="surrogateescape").split("\t", 1)
        if not any(matches_path(pattern, path) for pattern in exclude):
            entries[path] = fields.split()
    if any(size == "BAD" for *_, size in entries.values()):
        raise incomplete
    return entries


def read_commit(
    repository: Path,
    commit: str,
    exclude: Sequence[str],
    origin: str,
    scratch: Path,
    next_step: str = LEAVE_OUT,
) -> Tree:
    """Return a commit's files exactly as committed, less those that match `exclude`.

    Git's export rules, filters and line-ending settings do not apply. A submodule or an LFS pointer
    is an error.
    """
    entries = list_commit(repository, commit, exclude, origin)
    if submodules := [path for path, fields in entries.items() if fields[1] == "commit"]:
        raise SamerunError(f"{origin} has a submodule: {short_list(submodules)}.", next_step)
    tree = read_entries(repository, entries, origin, scratch)
    check_tree(origin, tree, next_step)
    if pointers := list(lfs_pointers(tree)):
        raise SamerunError(f"{origin} has a Git LFS pointer: {short_list(pointers)}.", next_step)
    return tree


def refused_paths(
    repository: Path, entries: dict[str, list[str]], origin: str, scratch: Path
) -> list[str]:
    """The submodules, LFS pointers and links out of the tree, which `read_commit` refuses.

    `entries` are from `list_commit`.
    """
    submodules, suspects = [], {}
    for path, fields in entries.items():
        mode, kind, _, size = fields
        if kind == "commit":
            submodules.append(path)
        elif mode == "120000" or int(size) in LFS_POINTER_SIZES:
            suspects[path] = fields
    tree = read_entries(repository, suspects, origin, scratch)
    links = {path: node.target for path, node in tree.items() if isinstance(node, Link)}
    return sorted([*submodules, *lfs_pointers(tree), *leaving_links(links)])


def read_entries(
    repository: Path, entries: dict[str, list[str]], origin: str, scratch: Path
) -> Tree:
    """The files and links that these entries of `list_commit` name. Only their size is checked."""
    check_size(origin, len(entries), sum(int(fields[3]) for fields in entries.values()))
    tree: Tree = {}
    command = [*_GIT, "cat-file", "--batch"]
    with (
        subprocess.Popen(
            command,
            cwd=repository,
            env=_environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as reader,
        Spool(scratch) as spool,
    ):
        assert reader.stdin and reader.stdout
        for path, (mode, _, blob, size) in entries.items():
            reader.stdin.write(f"{blob}\n".encode())
            reader.stdin.flush()
            reader.stdout.readline()
            content = read_exactly(reader.stdout, int(size))
            if mode == "120000":
                tree[path] = Link(b"".join(content).decode(errors="surrogateescape"))
            else:
                tree[path] = spool.add(content, mode == "100755")
            reader.stdout.readline()
    return tree
