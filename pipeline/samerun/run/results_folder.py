"""Write each cell's last result beside the plan, for people to read. samerun never reads it."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from samerun.core.formats import bundle_paths
from samerun.core.formats.cells import Cell
from samerun.core.text import printable
from samerun.errors import SamerunError
from samerun.host.links import is_link
from samerun.host.locks import locked
from samerun.host.names import require_fitting_names, unfit_names
from samerun.run.results import CellResult
from samerun.store.atomic import writing_to

LEFT_OUT = "outputs-left-out.txt"


class ResultsFolder:
    """A folder such as `.samerun/<plan name>/`, with a subfolder for each cell's last result."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def of(self, cell: Cell) -> Path:
        """The path of the cell's subfolder."""
        return self._folder / bundle_paths.cell_folder(cell)

    def check(self, cell: Cell) -> None:
        """Raise `SamerunError` if writing the cell's result would follow a symbolic link.

        A cloned repository could contain this folder, with links that point at the user's other
        files. It also raises if the disk cannot hold a folder of the cell's name.
        """
        record = f"{self._folder.name}/{bundle_paths.cell_folder(cell)}/{LEFT_OUT}"
        step = "Give the plan, the check or the snapshot another name, or move the project."
        require_fitting_names(self._folder.parent, [record], step)
        folder = self.of(cell)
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
                (folder / LEFT_OUT).write_bytes("".join(lines).encode())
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
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True, exist_ok=True)
            yield folder
