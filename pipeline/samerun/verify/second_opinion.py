"""Run in-toto's own verifier on a bundle that samerun has accepted, as a second opinion."""

import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from samerun.core.formats import sealing
from samerun.core.trust.verify import Verified
from samerun.host.names import unfit_names
from samerun.host.process import PROVIDE_TRUE

# What the script `in-toto-verify` runs. With `python -m`, its module would only be imported.
_IN_TOTO_VERIFY = PROVIDE_TRUE + "from in_toto.in_toto_verify import main; main()"


@dataclass(frozen=True)
class SecondOpinion:
    """What `in-toto-verify` said of a bundle. It does not change samerun's own decision."""

    agrees: bool
    problem: str | None = None  # why it refused the bundle, or could not be asked


def ask_in_toto(bundle: Verified) -> SecondOpinion:
    """Unpack the bundle into a temporary folder, and run `in-toto-verify` there.

    in-toto runs the command that a layout names. That is safe here only because our verifier has
    accepted this layout, and the copy is made from the very bytes that it accepted.
    """
    try:
        with tempfile.TemporaryDirectory(prefix="samerun-") as scratch:
            key, folder = Path(scratch, "signer.pub"), Path(scratch, "bundle")
            for path, reason in unfit_names(folder, bundle.files.sums).items():
                return SecondOpinion(False, f"it needs {path} on the disk, and {reason}")
            key.write_text(bundle.sealing_key.pem)
            for path in bundle.files.sums:
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                with open(folder / path, "wb") as stream:
                    stream.writelines(bundle.chunks(path))
            # -P keeps the bundle's folder off Python's import path.
            command = [
                *(sys.executable, "-P", "-c", _IN_TOTO_VERIFY, "--layout", sealing.LAYOUT),
                *("--verification-keys", str(key), "--link-dir", sealing.ATTESTATIONS),
            ]
            done = subprocess.run(
                command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True
            )
    except OSError as error:
        place = f"a temporary copy in {tempfile.tempdir or 'TMPDIR'}"
        return SecondOpinion(False, f"it could not be run on {place}: {error.strerror}")
    if done.returncode == 0:
        return SecondOpinion(True)
    said = done.stderr.decode(errors="replace").strip()
    # A refusal names its cause in the first line, and a crash in the last.
    said = said.split("\n")[-1 if said.startswith("Traceback") else 0]
    return SecondOpinion(False, said or f"it exited with status {done.returncode}")
