"""Find files that `release` must not put into a bundle, before any cell runs."""

import re

from samerun.core.formats.document import Malformed
from samerun.core.formats.sealing import check_distinct, check_entry_name
from samerun.core.text import some
from samerun.errors import SamerunError
from samerun.project.files import ProjectFiles
from samerun.project.inputs import RunInputs
from samerun.store.tree import File, Tree, files_of, sliding_windows

# A PEM header counts only if a Base64 body follows, since source code may mention the header alone.
_PRIVATE_KEY = re.compile(
    rb"-----BEGIN [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----.{0,200}?[A-Za-z0-9+/]{40}"
    rb"|PuTTY-User-Key-File-\d:",
    re.DOTALL,
)
_OVERLAP = 400


def refuse_unpublishable(files: ProjectFiles, inputs: RunInputs) -> None:
    """Raise if a `path` snapshot or a check's inputs hold a file that must not be published.

    That is an untracked private key, a name that a bundle cannot hold, or any untracked file of a
    snapshot that is in a Git repository.
    """
    for name in inputs.local_trees:
        folder = files.folder(files.project.plan.origin(name).path or ".")
        tree = files.snapshot_tree(name)
        untracked = folder.untracked(tree)
        if untracked and folder.in_git:
            raise SamerunError(
                f"The snapshot {name!r} holds files that Git does not track: "
                f"{some(untracked, 10)}.",
                "A bundle would publish them. `git add` them, or ignore or remove them.",
            )
        _refuse_keys(files_of({path: tree[path] for path in untracked}))
        _refuse_names(f"The snapshot {name!r}", tree, "Rename it, or add it to `exclude`.")
    for check, tree in inputs.check_inputs.items():
        _refuse_names(f"The check {check!r}", tree, "Rename it, or take it out of `inputs`.")
        untracked = files.folder(".").untracked(tree) if tree else []
        _refuse_keys(files_of({path: tree[path] for path in untracked}))


def _refuse_names(origin: str, tree: Tree, next_step: str) -> None:
    try:
        check_distinct(files := files_of(tree))
        for path in files:
            check_entry_name(path)
    except Malformed as error:
        raise SamerunError(f"{origin} cannot go into a bundle: {error}.", next_step) from None


def _refuse_keys(files: dict[str, File]) -> None:
    for path, file in files.items():
        for _, window in sliding_windows(file.chunks(), _OVERLAP):
            if _PRIVATE_KEY.search(window):
                raise SamerunError(
                    f"{path} holds a private key that Git does not track, and a bundle would "
                    "publish it.",
                    "Move it out of the inputs. If it is a test key and meant to be public, "
                    "`git add` it.",
                )
