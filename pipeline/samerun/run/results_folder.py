"""Write each cell's last result beside the plan, for people to read. samerun never reads it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from samerun.core.formats import bundle_paths
from samerun.core.formats.cells import Cell
from samerun.core.text import printable
from samerun.errors import SamerunError
from samerun.host.files import remove
from samerun.host.links import is_link
from samerun.host.locks import locked
from samerun.host.names import require_fitting_names, unfit_names
from samerun.run.results import CellResult
from samerun.store.atomic import writing_to

_LEFT_OUT = "outputs-left-out.txt"


class ResultsFolder:
    """A folder such as `.samerun/<plan name>/`, with a subfolder for each cell's last result."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def of(self, cell: Cell) -> Path:
        """The path of the cell's subfolder."""
        return self._folder / bundle_paths.cell_folder(cell)

    def check(self, cells: Sequence[Cell]) -> None:
        """Raise `SamerunError` unless the cells' results can safely be written."""
        folders = [f"{self._folder.name}/{bundle_paths.cell_folder(cell)}" for cell in cells]
        step = "Rename the plan, the check or the snapshot, or work in a folder on another disk."
        require_fitting_names(self._folder.parent, folders, step, spare=len(f"/{_LEFT_OUT}"))
        for cell in cells:
            self._refuse_links(self.of(cell))

    def _refuse_links(self, folder: Path) -> None:
        """A cloned repository could contain this folder, with links to the user's other files."""
        ours = (path for path in folder.parents if path.is_relative_to(self._folder.parent))
        for path in (folder, *ours, self._folder / ".gitignore", self._folder / "lock"):
            if is_link(path):
                raise SamerunError(
                    f"{path} is a link, and samerun writes its results there.", "Remove it."
                )

    @contextmanager
    def growing_log(self, cell: Cell) -> Iterator[Callable[[bytes], None]]:
        """Empty the cell's subfolder, and yield a function that appends to the log in it."""
        with self._emptied(cell) as folder:
            stream = open(folder / bundle_paths.LOG, "wb", buffering=0)  # noqa: SIM115

        def append(output: bytes) -> None:
            with writing_to(folder):
                stream.write(output)

        with stream:
            yield append

    def clear(self, cell: Cell) -> None:
        """Remove the cell's last result, so that it is not taken for that of the present run."""
        with self._emptied(cell):
            pass

    def put(self, result: CellResult) -> None:
        """Replace the cell's subfolder with this result's log, outputs, verdict and run record."""
        with self._emptied(result.cell) as folder:
            outputs = {
                f"{bundle_paths.OUTPUTS}/{path}": file for path, file in result.files.items()
            }
            outputs |= {bundle_paths.RECORDING: result.recording} if result.recording else {}
            # The cache and the bundle hold every output, whatever this disk makes of its name.
            if unfit := unfit_names(folder, outputs):
                lines = [f"{printable(path)}: {why}\n" for path, why in unfit.items()]
                (folder / _LEFT_OUT).write_bytes("".join(lines).encode())
            outputs = {path: file for path, file in outputs.items() if path not in unfit}
            for path, file in {bundle_paths.LOG: result.log, **outputs}.items():
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                with open(folder / path, "wb") as stream:
                    stream.writelines(file.chunks())
            if result.verdict:
                (folder / bundle_paths.VERDICT).write_bytes(result.verdict.encode())
            (folder / bundle_paths.RUN_RECORD).write_bytes(result.record.encode())

    @contextmanager
    def _emptied(self, cell: Cell) -> Iterator[Path]:
        folder = self.of(cell)
        self._folder.mkdir(parents=True, exist_ok=True)
        with writing_to(folder), locked(self._folder / "lock"):
            (self._folder / ".gitignore").write_bytes(b"*\n")
            remove(folder)
            folder.mkdir(parents=True, exist_ok=True)
            yield folder
