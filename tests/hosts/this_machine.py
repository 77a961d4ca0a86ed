"""Try the installed samerun on this machine. The test suite itself needs Linux.

    python tests/hosts/this_machine.py [--engine]

reads the stored samples. With --engine it also releases an example, and reruns that.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
SAMPLES = CHECKOUT / "attestations/samples"
BUNDLES = sorted(path.relative_to(SAMPLES).as_posix() for path in SAMPLES.glob("*/*.zip"))
_SIGSTORE = [
    *("--sigstore-config", "format-3/trusted_root.json"),
    *("--identity", "https://forge.example.org/sample/rerun.yml@refs/heads/main"),
    *("--issuer", "https://ci.example.org"),
]


def trust(bundle):
    """The options that trust a sample's signer, for a command that runs in the samples' folder."""
    if bundle == "format-3/sigstore.zip":
        return _SIGSTORE
    if bundle == "format-3/ssh.zip":
        return ["--trust", "format-3/allowed_signers"]
    return ["--trust", bundle.replace(".zip", ".pub")]


def samerun(folder, *arguments, statuses=(0,)):
    print("samerun", *arguments, flush=True)
    command = [sys.executable, "-P", "-m", "samerun", *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE)
    assert done.returncode in statuses, done.stdout
    return done.stdout


def read_samples(scratch):
    for bundle in BUNDLES:
        if trust(bundle) == _SIGSTORE and not find_spec("sigstore"):
            print(f"{bundle} is left out, since samerun[sigstore] is not installed.")
            continue
        # Some samples hold an unexpected cell.
        verify = ["verify", bundle, *trust(bundle), "--in-toto", "--json"]
        verified = json.loads(samerun(SAMPLES, *verify, statuses=(0, 1)))
        assert verified["authentic"] and verified["in_toto"]["agrees"], verified
    assert b"image" in samerun(SAMPLES, "why", "format-5/facts.zip", "*")
    samerun(SAMPLES, "unpack", "format-1/path.zip", scratch / "unpacked")
    assert (scratch / "unpacked/samerun.toml").exists()


def release_and_rerun(scratch):
    project = shutil.copytree(CHECKOUT / "examples/maintainer", scratch / "project")
    for words in (["init", "--quiet"], ["add", "."]):
        subprocess.run(["git", *words], cwd=project, check=True)
    samerun(project, "keygen", "../own.key")
    samerun(project, "init", "--python", "3.11")
    samerun(project, "release", "--key", "../own.key", "--output", "../first.zip")
    rerun = ["rerun", "first.zip", "--trust", "own.key.pub", "--key", "own.key", "--json"]
    cells = json.loads(samerun(scratch, *rerun))["comparison"]["cells"]
    assert [cell["result"] for cell in cells] == ["same"], cells


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        read_samples(Path(folder))
        if "--engine" in sys.argv[1:]:
            release_and_rerun(Path(folder))
    print("samerun works on this machine.")
