"""A routed cell's journals. Each stays in the cache until a later verdict's record holds it."""

from pathlib import Path

from samerun.formats.routes import Attempt


class Journals:
    """Whoever adds or clears one holds the cell's lock."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def new(self, identity: str) -> Path:
        number = max((int(path.name.split(".")[0]) for path in self._paths()), default=0) + 1
        return self._folder / f"{number:09}.{identity.removeprefix('sha256:')}.journal"

    def attempts(self) -> list[Attempt]:
        """Each under the identity that it was written with."""
        from samerun.gateway.journal import read_journal

        return [read_journal(_identity(path), path) for path in self._paths()]

    def identities(self) -> set[str]:
        return set(map(_identity, self._paths()))

    def clear(self) -> None:
        for path in self._paths():
            path.unlink()

    def _paths(self) -> list[Path]:
        return sorted(self._folder.glob(f"{'[0-9]' * 9}.{'[0-9a-f]' * 64}.journal"))


def _identity(journal: Path) -> str:
    return f"sha256:{journal.name.split('.')[1]}"
