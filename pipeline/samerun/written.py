"""Files that samerun wrote where the user said. While unchanged, they are no one's input."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from samerun.cache import cache_folder, recall, remember, stamp
from samerun.formats.document import digest_of


class Written:
    """The list lies in the cache, so a repository cannot ship one."""

    def __init__(self, plan_folder: Path) -> None:
        name = digest_of(os.fsencode(plan_folder.resolve())).removeprefix("sha256:")
        self._list = cache_folder() / "written" / name

    def paths(self) -> list[Path]:
        with suppress(ValueError, TypeError):
            listed = dict(json.loads(recall(self._list) or "{}"))
            return [Path(path) for path, then in listed.items() if _stamp(path) == then]
        return []

    def add(self, paths: Iterable[Path]) -> None:
        every = [str(path.absolute()) for path in (*self.paths(), *paths)]
        remember(self._list, json.dumps({path: now for path in every if (now := _stamp(path))}))


def _stamp(path: str) -> str | None:
    try:
        return stamp(os.stat(path))
    except OSError:
        return None
