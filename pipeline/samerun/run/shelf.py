"""The last result of each cell, kept beside the plan for people to read."""

import shutil
from pathlib import Path

from filelock import FileLock

from samerun.formats import layout
from samerun.formats.verdict import Cell
from samerun.run.result import CellResult


class Shelf:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def folder(self, cell: Cell) -> Path:
        return self._folder / layout.cell_folder(cell)

    def put(self, result: CellResult) -> None:
        folder = self.folder(result.cell)
        self._folder.mkdir(parents=True, exist_ok=True)
        (self._folder / ".gitignore").write_text("*\n")
        with FileLock(self._folder / "lock"):
            shutil.rmtree(folder, ignore_errors=True)
            outputs = {f"{layout.OUTPUTS}/{path}": file for path, file in result.files.items()}
            for path, file in {layout.LOG: result.log, **outputs}.items():
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                with open(folder / path, "wb") as stream:
                    stream.writelines(file.chunks())
            if result.verdict:
                (folder / layout.VERDICT).write_bytes(result.verdict.encode())
            (folder / layout.RUN_RECORD).write_bytes(result.record.encode())
