"""Turn a payload, the unsigned files of a run, into a signed ZIP file."""

import hashlib
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from stat import S_IFREG

from securesystemslib.signer import SSlibKey  # type: ignore[attr-defined]

from samerun import __version__
from samerun.core.attest import dsse, intoto_layout, statements
from samerun.core.attest.contents import BundleContents
from samerun.core.attest.sbom import bill_of_materials
from samerun.core.attest.signatures import SigningKey
from samerun.core.attest.signers import Signer
from samerun.core.formats import sealing
from samerun.core.formats.document import Malformed, Platform, canonical
from samerun.core.trust.examine import examine
from samerun.core.trust.files import PinnedFiles
from samerun.core.trust.original import compare_with_original
from samerun.core.trust.verify import verify_bundle
from samerun.errors import Refused, SamerunError
from samerun.host.locks import locked_folder
from samerun.release.pages import render_pages
from samerun.release.replacing import keep_earlier, record_checksum
from samerun.release.secrets import KeyWatch, refuse_git_logins
from samerun.signers.methods import SigningMethod, own_policy
from samerun.store.atomic import replacing
from samerun.store.destinations import check_bundle_destination
from samerun.store.tree import File
from samerun.verify.reader import check_limits, open_zip

_UNIX = 3
_ALREADY_PACKED = (".conda", ".whl", ".gz", ".bz2", ".xz", ".zst", ".zip")


def seal(
    payload: Mapping[str, File],
    signing: SigningMethod,
    output: Path,
    *,
    platform: Platform,
    rerun_of: str | None = None,
) -> Path | None:
    """Sign `payload` and write the bundle to `output`. Nothing is written unless it verifies.

    An earlier bundle there that shows something else is moved aside, and its new path returned.
    For a rerun, `rerun_of` is the digest of the original bundle's SHA256SUMS. Only a rerun's bundle
    may hold a cell whose status is `error`.
    """
    check_bundle_destination(output)
    try:
        _check_names(payload)
        sums = {path: file.sha256 for path, file in payload.items()}
        files = PinnedFiles(_Payload(str(output), payload), sums)
        evidence = examine(files, platform, is_rerun=rerun_of is not None)
        refuse_git_logins(evidence.experiment.plan)
        with ExitStack() as locks:
            with replacing(output) as stream:
                with zipfile.ZipFile(stream, "w") as archive:
                    packer = _Packer(archive, evidence.experiment.plan.name, signing.sealing_key)
                    for path in sorted(payload):
                        packer.add_stream(path, payload[path].size, files.chunks(path))
                    _sign(packer, evidence, files, signing, rerun_of)
                verify_bundle(bundle := open_zip(stream, str(output)), own_policy(signing))
                locks.enter_context(locked_folder(output.parent))
                kept = keep_earlier(output, bundle)
            record_checksum(output)
            return kept
    except Refused as error:
        raise SamerunError(
            f"No bundle was written, since it would not verify. {error.problem}",
            "If it exceeds a limit in docs/reference/formats.md, split the plan. "
            "Otherwise report a bug.",
        ) from None


def _check_names(payload: Mapping[str, File]) -> None:
    try:
        for path in payload:
            sealing.check_entry_name(path)
        check_limits([(path, file.size) for path, file in payload.items()])
    except Malformed as error:
        raise SamerunError(
            f"No bundle can hold these files: {error}.",
            "Rename them, or leave them out of the plan's inputs, outputs and snapshots.",
        ) from None


class _Payload:
    """The payload with the interface of a `Bundle`, so that it can be examined before signing."""

    outside = ()

    def __init__(self, label: str, payload: Mapping[str, File]) -> None:
        self.label = label
        self._files = {sealing.nfc(path): file for path, file in payload.items()}
        self.sizes = {name: file.size for name, file in self._files.items()}

    def chunks(self, name: str) -> Iterator[bytes]:
        return self._files[name].chunks()


class _Packer:
    """A writer that adds files below the ZIP's top folder, and records their hashes in `sums`."""

    def __init__(self, archive: zipfile.ZipFile, top: str, key: SigningKey) -> None:
        self.sums: dict[str, str] = {}
        self._archive = archive
        self._top = top
        self._key = key
        self._watch = KeyWatch(key)

    def add_stream(self, path: str, size: int, chunks: Iterable[bytes]) -> None:
        entry = zipfile.ZipInfo(f"{self._top}/{path}")
        entry.file_size = size  # tells zipfile whether it needs ZIP64
        entry.create_system = _UNIX  # on every host
        entry.external_attr = (S_IFREG | 0o644) << 16
        if not path.endswith(_ALREADY_PACKED):
            entry.compress_type = zipfile.ZIP_DEFLATED
        digest = hashlib.sha256()
        with self._archive.open(entry, "w") as stream:
            for chunk in self._watch.passing(path, chunks):
                digest.update(chunk)
                stream.write(chunk)
        self.sums[path] = digest.hexdigest()

    def add(self, path: str, content: bytes) -> None:
        self.add_stream(path, len(content), [content])

    def add_signed(self, path: str, document: object, keyid: str | None = None) -> None:
        self.add(path, dsse.wrap(dsse.encode_payload(document), self._key, keyid))


def _sign(
    packer: _Packer,
    evidence: BundleContents,
    files: PinnedFiles,
    signing: SigningMethod,
    rerun_of: str | None,
) -> None:
    """Add the SBOMs, statements, README, report and layout, and last the signed SHA256SUMS.

    The order matters, because later files hold the hashes of earlier ones.
    """
    key = signing.sealing_key.public
    compared = compare_with_original(files, evidence, rerun_of) if rerun_of else None
    for image in evidence.built_images.values():
        packer.add(f"{image.folder}/{sealing.SBOM}", canonical(bill_of_materials(image)))
    signed = {}
    for path, statement in statements.statements(evidence):
        packer.add_signed(path, statement)
        signed[path] = packer.sums[path]
    release = statements.release_statement(
        evidence,
        signed,
        signer=key.fingerprint,
        samerun=__version__,
        rerun_of=rerun_of,
        compared=compared.result if compared else None,
        cells_compared=compared.results if compared else {},
        across=compared.across.summary if compared and compared.across else None,
    )
    packer.add_signed(sealing.RELEASE, release)

    signer = Signer(signing.credential())
    if signer.claim:
        packer.add(sealing.SIGNER, signer.claim.encode())
        packer.add(sealing.SEALING_KEY, key.pem.encode())
    is_private = bool(signing.sigstore and signing.sigstore.is_private)
    readme, report = render_pages(evidence, files, signer, is_private, rerun_of, compared)
    packer.add(sealing.README, readme.encode())
    packer.add(sealing.REPORT, report.encode())

    for step, link in intoto_layout.links(evidence, packer.sums, key).items():
        packer.add_signed(intoto_layout.link_path(step, key), link)
    # in-toto-verify looks for the layout's signature under a key id that it computes itself.
    keyid = SSlibKey.from_crypto(key.material).keyid
    packer.add_signed(sealing.LAYOUT, intoto_layout.root_layout(evidence, key), keyid)

    listing = sealing.encode_sums(packer.sums)
    packer.add(sealing.SUMS, listing)
    packer.add(sealing.SIGNATURE, signing.sign(listing))
