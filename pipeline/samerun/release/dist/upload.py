"""The steps of `release --dist`, from before anything runs until the bundle is written."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from samerun.core.attest.contents import Distributed
from samerun.core.formats.cells import Cell
from samerun.core.trust.verify import Verified, verify_bundle
from samerun.errors import Exit, SamerunError
from samerun.project.plan import Project
from samerun.release.dist.candidates import check_plan_has_uploads, find_candidates
from samerun.release.dist.choosing import Candidate, choose_uploads
from samerun.release.dist.folder import UploadFolder
from samerun.release.payload import PayloadCollector
from samerun.run.results import Results
from samerun.signers.methods import SigningMethod, own_policy
from samerun.verify.reader import open_bundle


class Upload:
    """The files that one release writes to `folder`. It refuses a bad folder or plan at once."""

    def __init__(self, folder: Path, project: Project, bundle: Path, reports: list[Path]) -> None:
        self._folder = UploadFolder(folder, project, bundle)
        self._folder.check(reports)
        self.earlier_files = self._folder.replaceable_files()
        check_plan_has_uploads(project.plan)
        self._chosen: list[Candidate] = []

    def choose(self, payload: PayloadCollector, cells: Sequence[Cell]) -> None:
        """Choose the files once they are built. Raises `SamerunError` if PyPI would refuse one."""
        scratch, warn = payload.archives.cache.scratch, payload.progress.note
        self._chosen = choose_uploads(find_candidates(payload, cells), scratch, warn)

    def write(self, results: Results, signing: SigningMethod) -> Results:
        """Write the files if every cell is as expected, and return the results with them."""
        if results.exit_status != Exit.OK or not results.bundle:
            return results
        with open_bundle(results.bundle) as opened:
            written = self._copy_from(verify_bundle(opened, own_policy(signing)))
        return replace(results, dist=self._folder.path, distributions=written)

    def _copy_from(self, bundle: Verified) -> list[Distributed]:
        """Copy the chosen files out of the bundle, and return what it says of them."""
        held = bundle.distributions
        written = []
        for candidate in self._chosen:
            wanted = (candidate.name, candidate.file.sha256)
            copies = [found for found in held if (found.file, found.sha256) == wanted]
            cells = [cell for found in copies for cell in found.cells]
            if not copies or (candidate.python and not cells):
                raise SamerunError(
                    f"By {bundle.label}, no cell tested {candidate.name}, so nothing was written "
                    f"to {self._folder.path}.",
                    f"Add a check that installs {candidate.origin}.",
                )
            own = next(found for found in copies if found.snapshot == candidate.snapshot)
            written.append(replace(own, cells=cells))
        self._folder.write({found.file: bundle.chunks(found.path) for found in written})
        return written
