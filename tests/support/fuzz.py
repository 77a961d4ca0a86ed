"""Fuzz targets for the parsers and decisions that meet a stranger's bytes.

Each may refuse its input, and must do nothing worse. test_properties.py runs them briefly. For a
coverage-guided run, install atheris, then from tests/:

    python -m support.fuzz zip|sums|envelope|signed CORPUS_FOLDER -max_total_time=60
"""

import io
import struct
import sys
import tempfile
import zipfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from unittest import mock

if __name__ == "__main__":
    import atheris

    with atheris.instrument_imports(include=["samerun"]):
        import samerun.release.seal
        import samerun.verify.compare  # noqa: F401

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from samerun.core.attest import dsse
from samerun.core.attest.signatures import SigningKey
from samerun.core.formats import sealing
from samerun.core.formats.document import Malformed
from samerun.core.trust.policy import TrustPolicy
from samerun.core.trust.verify import verify_bundle
from samerun.errors import Refused
from samerun.verify.reader import open_zip
from support.simulator import PLAN, MemoryBundle, Pipe, Simulator, forge, read_zip

KEY = SigningKey(Ed25519PrivateKey.from_private_bytes(bytes(range(32))))


@cache
def honest():
    simulator = Simulator(plan=PLAN.replace('["3.11", "3.12"]', '"3.11"'))
    with tempfile.TemporaryDirectory() as folder:
        return read_zip(simulator.release(KEY, Path(folder, "x.zip")))


def fuzz_zip(data):
    """Whatever we read from a ZIP, zipfile must read too."""
    try:
        bundle = open_zip(io.BytesIO(data), "fuzz.zip")
        ours = [b"".join(bundle.chunks(name)) for name in bundle.sizes]
    except Refused:
        return
    assert list(map(len, ours)) == list(bundle.sizes.values())
    # zipfile also refuses versions and features that change nothing for us.
    with suppress(NotImplementedError), zipfile.ZipFile(io.BytesIO(data)) as archive:
        entries = [e for e in archive.infolist() if not e.filename.endswith(("/", "\\"))]
        assert len(entries) == len(ours) + len(bundle.outside)
        assert bundle.outside or sorted(map(archive.read, entries)) == sorted(ours)


def fuzz_sums(data):
    with suppress(Malformed):
        listing = sealing.encode_sums(sealing.parse_sums(data))
        assert sorted(listing.split(b"\n")) == sorted(data.split(b"\n"))


def fuzz_envelope(data):
    with suppress(Malformed):
        assert dsse.unwrap(data, KEY.public) == b"{}"


@cache
def signed_documents():
    """What a dishonest signer may rewrite: documents, and the payloads of envelopes."""
    return {
        path: dsse.unwrap(data, KEY.public) if path.startswith("attestations/") else data
        for path, data in honest().items()
        if path.endswith((".json", ".toml", ".link", ".layout"))
    }


def verify_rewritten(path, document):
    """The verdicts of a bundle whose signer rewrote one document, or None if it is refused."""
    data = dsse.wrap(document, KEY) if path.startswith("attestations/") else document
    try:
        verified = verify_bundle(
            MemoryBundle(forge(honest() | {path: data}, KEY)), TrustPolicy.of(KEY.public)
        )
    except Refused:
        return None
    return [result.verdict for result in verified.cells.values()]


def fuzz_signed(data):
    """`data` says which document to splice, where and how. The links let no change pass."""
    which, place, length = struct.unpack("<BHB", data[:4].ljust(4))
    path, before = list(signed_documents().items())[which % len(signed_documents())]
    at = place % len(before)
    after = before[:at] + data[4:] + before[at + length :]
    assert (verify_rewritten(path, after) is None) == (after != before)


def zip_seeds():
    for stream, method, zip64_from in (
        (io.BytesIO(), zipfile.ZIP_STORED, 2**31),
        (io.BytesIO(), zipfile.ZIP_DEFLATED, 1),
        (Pipe(), zipfile.ZIP_DEFLATED, 2**31),
    ):
        with (
            mock.patch.object(zipfile, "ZIP64_LIMIT", zip64_from),
            zipfile.ZipFile(stream, "w", method) as archive,
        ):
            archive.mkdir("top")
            for name in ("top/SHA256SUMS", "top/é/x"):
                archive.writestr(name, b"abc" * 9)
        yield stream.getvalue()


TARGETS = {
    "zip": (fuzz_zip, zip_seeds),
    "sums": (fuzz_sums, lambda: [honest()[sealing.SUMS][:400].rpartition(b"\n")[0] + b"\n"]),
    "envelope": (fuzz_envelope, lambda: [dsse.wrap(b"{}", KEY)]),
    "signed": (fuzz_signed, lambda: [bytes([at, 99, 1, 1]) + b"0" for at in range(64)]),
}

if __name__ == "__main__":
    target, seeds = TARGETS[sys.argv.pop(1)]
    corpus = Path(sys.argv[1])
    corpus.mkdir(exist_ok=True)
    for number, seed in enumerate(seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    atheris.Setup([*sys.argv, "-len_control=0", f"-artifact_prefix={corpus}/"], target)
    atheris.Fuzz()
