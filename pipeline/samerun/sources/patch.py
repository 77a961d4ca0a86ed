"""Apply a unified diff exactly: no offset and no fuzz."""

import io
import re
from pathlib import Path
from typing import TYPE_CHECKING

from samerun.errors import SamerunError
from samerun.sources.shape import check_tree
from samerun.store.tree import File, Link, Spool, Tree

if TYPE_CHECKING:
    from unidiff.patch import PatchedFile

MAX_PATCH_BYTES = 16 * 2**20

_NO_FILE = "/dev/null"
_NO_NEWLINE = "\\"  # it starts the line "\ No newline at end of file"
# An added or removed line, but not a file's header or the "-- " above a mailed patch's signature.
_CHANGED_LINE = re.compile(r"(?!--- |\+\+\+ |-- $)[+-]")
_NEXT_STEP = "Recreate the patch with `diff -u` or `git diff` in the base snapshot's top folder."


def normalise_patch(name: str, data: bytes) -> bytes:
    """Return the patch with LF line ends, a final newline and no byte order mark.

    Its bytes are then the same however an editor saved it.
    """
    if len(data) > MAX_PATCH_BYTES:
        raise SamerunError(f"{name} is larger than 16 MiB.", "Use a `git` or `path` snapshot.")
    try:
        text = data.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise SamerunError(f"{name} is not UTF-8 text.", "Save it as UTF-8.") from None
    return (text.removesuffix("\n") + "\n").encode()


def apply_patch(name: str, patch: bytes, tree: Tree, scratch: Path) -> Tree:
    """Return a copy of `tree` with the patch applied. Errors call the patch `name`."""
    # It is slow to import, and most plans have no patch.
    from unidiff.errors import UnidiffParseError  # noqa: PLC0415
    from unidiff.patch import PatchSet  # noqa: PLC0415

    try:
        changes = PatchSet(io.StringIO(patch.decode(), newline="\n"))
    except (UnidiffParseError, UnicodeDecodeError) as error:
        raise SamerunError(f"{name} is not a unified diff: {error}", _NEXT_STEP) from None
    # The parser silently skips lines beyond the count in a hunk's header, as after an edit by hand.
    taken = {line.diff_line_no or 0 for change in changes for hunk in change for line in hunk}
    first = min(taken - {0}, default=len(patch))
    for number, line in enumerate(patch.decode().split("\n"), 1):
        if number > first and number not in taken and _CHANGED_LINE.match(line):
            raise SamerunError(f"{name}, line {number}: it lies outside every hunk.", _NEXT_STEP)
    patched = dict(tree)
    for change in changes:
        try:
            _apply(change, patched, scratch)
        except ValueError as error:
            raise SamerunError(f"{name} does not apply: {error}.", _NEXT_STEP) from None
    if not any(_differs(tree.get(path), patched.get(path)) for path in tree.keys() | patched):
        raise SamerunError(f"{name} changes nothing.", _NEXT_STEP)
    check_tree(name, patched, _NEXT_STEP)
    return patched


def _differs(old: File | Link | None, new: File | Link | None) -> bool:
    if isinstance(old, File) and isinstance(new, File):
        return (old.sha256, old.executable) != (new.sha256, new.executable)
    return old != new


def _apply(change: "PatchedFile", tree: Tree, scratch: Path) -> None:
    source, target = _path(change.source_file, "a/", tree), _path(change.target_file, "b/", tree)
    header = "".join(change.patch_info or [])
    if change.is_binary_file or " 120000" in header or " 160000" in header:
        raise ValueError(f"{target or source} is binary, a link or a submodule")
    renamed = "\nrename from " in header
    if source and target and not renamed and "\ncopy from " not in header:
        # `diff -u x.orig x` names two files, but describes a change to one.
        source = target = target if target in tree else source
    old = tree.get(source) if source else None
    if source and not isinstance(old, File):
        raise ValueError(f"the base has no file {source}")
    if target != source and target in tree:
        raise ValueError(f"the base already has {target}")
    content = _patched(old.read() if isinstance(old, File) else b"", change, source or target or "")
    if source and (renamed or not target):
        del tree[source]
    if not target and content:
        raise ValueError(f"{source} has lines that the patch does not remove")
    if target:
        executable = isinstance(old, File) and old.executable
        if "new mode " in header or "new file mode " in header:
            executable = "new mode 100755" in header or "new file mode 100755" in header
        with Spool(scratch) as spool:
            tree[target] = spool.add(content, executable)


def _path(written: str, prefix: str, tree: Tree) -> str | None:
    """Turn a file name from a diff's header into a path in the tree, or None for /dev/null."""
    if written == _NO_FILE:
        return None
    if written.startswith('"'):
        # In a quoted name, Git writes non-ASCII bytes as octal escapes.
        written = written[1:-1].encode().decode("unicode_escape").encode("latin-1").decode()
    return written if written in tree else written.removeprefix(prefix)


def _patched(old: bytes, change: "PatchedFile", path: str) -> bytes:
    lines = io.BytesIO(old).readlines()
    newline = b"\r\n" if lines and lines[0].endswith(b"\r\n") else b"\n"
    result: list[bytes] = []
    position = 0
    for hunk in change:
        start = hunk.source_start - 1 if hunk.source_length else hunk.source_start
        if not position <= start <= len(lines):
            raise ValueError(f"{path} has no line {hunk.source_start}, or hunks are out of order")
        result += lines[position:start]
        position = start
        for index, line in enumerate(hunk):
            text = line.value.encode().removesuffix(b"\n")
            last = index + 1 < len(hunk) and hunk[index + 1].line_type == _NO_NEWLINE
            if line.is_added:
                result.append(text if last else text + newline)
            elif line.is_context or line.is_removed:
                forms = [text] if last else [text + b"\n", text + b"\r\n"]
                if position >= len(lines) or lines[position] not in forms:
                    raise ValueError(f"line {position + 1} of {path} is not what it expects")
                result += [lines[position]] if line.is_context else []
                position += 1
    return b"".join(result + lines[position:])
