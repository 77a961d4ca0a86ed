"""The folder that `--dist` names. Uploaders take all that is in it, so it holds nothing else."""

import hashlib
import os
import re
import secrets
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from samerun.core.formats.sealing import nfc
from samerun.core.text import short_list
from samerun.core.trust.files import hash_file
from samerun.errors import SamerunError
from samerun.host.files import remove, replace
from samerun.host.names import require_fitting_names, require_fitting_path
from samerun.project.outputs import record_outputs, recorded_outputs
from samerun.project.plan import Project
from samerun.store.atomic import writing_to
from samerun.verify.reader import open_bundle

# What a bundle has built, and the files of a `wheels` snapshot, which lie at its top.
_DISTRIBUTION = re.compile(r"builds/snapshots/.*\.(whl|tar\.gz)|sources/[^/]+/[^/]+\.whl")
_OTHER_FOLDER = "Give --dist a folder of its own, such as dist/upload"


@dataclass(frozen=True)
class UploadFolder:
    """The folder `path`, for the files of the release that `project` writes to `bundle`."""

    path: Path
    project: Project
    bundle: Path

    def check(self, reports: Iterable[Path]) -> None:
        """Raise `SamerunError` if the folder cannot be written, or would get another output."""
        require_fitting_path(self.path, f"{_OTHER_FOLDER}.")
        real = Path(os.path.realpath(self.path))
        for output in (self.bundle, *reports):
            if output.resolve().is_relative_to(real) or real.is_relative_to(output.resolve()):
                raise SamerunError(
                    f"--dist {self.path} must hold only what to upload, but {output} goes there.",
                    f"{_OTHER_FOLDER}.",
                )
        nearest = next(path for path in (real, *real.parents) if os.path.lexists(path))
        if not nearest.is_dir():
            raise SamerunError(f"{nearest} is not a folder.", f"{_OTHER_FOLDER}.")
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise SamerunError(f"{nearest} cannot be written to.", f"{_OTHER_FOLDER}.")

    def replaceable_files(self) -> list[Path]:
        """The folder's files. Raises `SamerunError` unless a bundle holds a copy of each."""
        present = sorted(self.path.iterdir()) if self.path.is_dir() else []
        others = present
        for bundle in self._earlier_bundles():
            if others:
                others = _without_copies_in(bundle, others)
        if others:
            raise SamerunError(
                f"--dist {self.path} must hold only what to upload, but it has "
                f"{short_list(path.name for path in others)}. samerun replaces only files of "
                "which an earlier bundle has a copy.",
                f"{_OTHER_FOLDER}, or move those away.",
            )
        return present

    def write(self, files: Mapping[str, Iterable[bytes]]) -> None:
        """Make these the folder's files. After an error it holds what it held before."""
        earlier = self.replaceable_files()
        spare = len("/.samerun-12345678/new")
        require_fitting_names(self.path, files, f"{_OTHER_FOLDER}.", spare)
        self.path.resolve().mkdir(parents=True, exist_ok=True)
        # The folder itself stays, since it may be a link or a mount point.
        with ExitStack() as ending:
            # Files from one of Python's temporary folders would stay private on Windows.
            partial = self.path / f".samerun-{secrets.token_hex(4)}"
            partial.mkdir()
            ending.callback(remove, partial)
            new, old = partial / "new", partial / "old"
            new.mkdir()
            old.mkdir()
            for name, chunks in files.items():
                with writing_to(self.path / name), open(new / name, "xb") as stream:
                    stream.writelines(chunks)
            moves = [(path, old / path.name) for path in earlier]
            moves += [(new / name, self.path / name) for name in files]
            with ExitStack() as undo:
                for source, target in moves:
                    replace(source, target)
                    undo.callback(replace, target, source)
                undo.pop_all()
        record_outputs(self.project, [self.path / name for name in files])

    def _earlier_bundles(self) -> list[Path]:
        found = [self.bundle, *recorded_outputs(self.project), *self.bundle.parent.glob("*.zip")]
        return [path for path in dict.fromkeys(found) if path.suffix == ".zip" and path.is_file()]


def _without_copies_in(bundle: Path, files: Sequence[Path]) -> list[Path]:
    """Those of `files` that are not wheels or sdists which the bundle holds, by name and bytes."""
    rest = {nfc(path.name): path for path in files}
    with suppress(SamerunError), open_bundle(bundle) as opened:  # it may be any ZIP file
        for member in opened.sizes:
            file = rest.get(name := member.rpartition("/")[2])
            if file and _DISTRIBUTION.fullmatch(member) and _hash(file) == hash_file(opened, member):
                del rest[name]
    return list(rest.values())


def _hash(path: Path) -> str | None:
    if path.is_symlink() or not path.is_file():
        return None
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
