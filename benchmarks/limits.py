"""Time `samerun verify` on bundles at and past the limits, under a cap on memory and time."""

import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

from measure import SAMERUN, Command

from samerun.core.attest.signatures import SigningKey
from samerun.core.formats import sealing
from samerun.signers.key_files import generate_key

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support.simulator import BASELINE, Simulator, forge, read_zip

CAPS = ["prlimit", f"--as={2**30}", "--cpu=60"]

Files = dict[str, bytes]


def hostile(honest: Files, key: SigningKey) -> Iterator[tuple[str, Files, int | None]]:
    """Each is a name, the files, and the size that the first of them claims."""
    most, unsigned = sealing.MAX_DOCUMENT_BYTES, {sealing.SUMS: b"", sealing.SIGNATURE: b""}
    for count in (sealing.MAX_ENTRIES + 1, sealing.MAX_ENTRIES - 3):
        names = (f"{number:0200}" for number in range(count))
        yield f"{count:,} entries, 200-byte names", unsigned | dict.fromkeys(names, b""), None
    deep = (f"{number}/{'a/' * 62}b" for number in range(100_000))
    yield "100,000 entries, each 64 folders deep", dict.fromkeys(deep, b""), None
    yield "an entry that claims 33 GiB", honest, 33 * 2**30
    yield "SHA256SUMS past 64 MiB", honest | {sealing.SUMS: bytes(most + 1)}, None
    swelling = b"[%b[]]" % (b"[]," * (most // 3 - 2))
    files = dict.fromkeys([*unsigned, sealing.LAYOUT, sealing.RELEASE], swelling)
    yield "unsigned 64 MiB documents of empty lists", files, None
    nested = {f"{BASELINE}/run.json": b"[" * most}
    yield "signed JSON, 67 million deep", forge(honest | nested, key), None


def main(folder: Path) -> None:
    key, bundle = generate_key(folder / "key"), folder / "x.zip"
    verify = Command(
        [*CAPS, *SAMERUN, "verify", bundle, "--trust", key.public_path], folder, status=1
    )
    for name, files, claimed in hostile(read_zip(Simulator().release(key, bundle)), key):
        with zipfile.ZipFile(bundle, "w", zipfile.ZIP_DEFLATED) as archive:
            for path, data in files.items():
                archive.writestr(f"x/{path}", data)
            archive.filelist[0].file_size = claimed or archive.filelist[0].file_size
        run = verify.run()
        assert run.output.startswith("Refused"), run.output
        print(f"| {name} | {run.seconds:.1f} s | {run.peak_mib:.0f} MiB |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
