"""The launcher runs this for a check with `git = true`: it commits the cell's files.

The commit depends only on their names and contents, so its id repeats.
"""

import json
import os
import re
import sys
from pathlib import Path

from samerun_checkout import AUTHOR, EMAIL, TOP, add_to_index, git, init_repository

DATE = "946684800 +0000"  # as of every file in a cell


def ignore_rule(path: str) -> str:
    return "/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", path)


def main(folder: Path) -> None:
    """`folder` has the lists of files, and the source's own copy of those that a build replaced."""
    files = json.loads((folder / "files.json").read_text())
    init_repository("sha1")
    git("config", "user.name", AUTHOR)
    git("config", "user.email", EMAIL)
    rules = ["__pycache__/", *map(ignore_rule, files["ignored"])]
    Path(TOP, ".git/info").mkdir(exist_ok=True)
    Path(TOP, ".git/info/exclude").write_text("\n".join(rules) + "\n", "utf-8")

    add_to_index(files["tracked"])
    for path in files["replaced"]:
        source = folder / "replaced" / path
        mode = "100755" if os.access(source, os.X_OK) else "100644"
        blob = git("hash-object", "-w", f"--path={path}", str(source))
        git("update-index", "--cacheinfo", f"{mode},{blob},{path}")
        git("update-index", "--skip-worktree", "--", path)
    os.environ.update(GIT_AUTHOR_DATE=DATE, GIT_COMMITTER_DATE=DATE)
    git("update-ref", "HEAD", git("commit-tree", "-m", "The cell's files", git("write-tree")))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
