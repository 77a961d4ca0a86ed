"""Decide whether a bundle is authentic, for `samerun verify` and the other bundle commands.

Invariants:
- Only the caller's policy says who is trusted, and one such signer must have signed SHA256SUMS.
- A file is relied on only if its hash is listed there. That goes for a sealing key too.
- Every statement is recomputed from the files, and must equal the one that was signed.
- Nothing from the bundle is run, not even a regular expression.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial

from samerun.core.attest import dsse, intoto_layout, statements
from samerun.core.attest.contents import BundleContents
from samerun.core.attest.sbom import bill_of_materials
from samerun.core.attest.signatures import PublicKey
from samerun.core.attest.signers import Signer
from samerun.core.differences import departure, shown
from samerun.core.formats import sealing
from samerun.core.formats.attestation import ReleasePredicate
from samerun.core.formats.digests import digest_of
from samerun.core.formats.document import Malformed, NewerFormat, canonical, parse, parse_json
from samerun.core.trust.damage import KEEP_LINE_ENDS, conversion
from samerun.core.trust.examine import examine, expect_bytes
from samerun.core.trust.files import Bundle, PinnedFiles, damaged, hash_file, read_document, refusal
from samerun.core.trust.original import RerunComparison, compare_with_original
from samerun.core.trust.policy import TrustPolicy
from samerun.core.trust.signer import find_signer, sealing_key


@dataclass(frozen=True)
class Verified(BundleContents):
    """An authentic bundle. Its files can be read for as long as the bundle is open."""

    signer: Signer
    sealing_key: PublicKey  # it signed the statements, and says nothing about who the signer is
    release: ReleasePredicate
    compared: RerunComparison | None  # for a rerun that records how it compared with its original
    listing: bytes  # its SHA256SUMS
    ignored: Sequence[str]  # clutter such as .DS_Store, which was never read
    files: PinnedFiles

    @property
    def label(self) -> str:
        """The bundle's name in messages."""
        return self.files.bundle.label

    @property
    def sums_digest(self) -> str:
        """The digest of its SHA256SUMS, by which a rerun names it."""
        return digest_of(self.listing)

    @property
    def is_native_rerun(self) -> bool:
        """Whether it stems from a bundle of another platform, and so ran with other files."""
        return self.is_ported or self.release.across is not None

    def chunks(self, path: str) -> Iterator[bytes]:
        """Read a file in chunks. Raises Refused at the end if it changed after it was verified."""
        return self.files.chunks(path)


# Given a bundle and a check of it, this does the check before or during its block. If the check
# fails, that error is raised, whatever the block did.
Checking = Callable[[Bundle, Callable[[], None]], AbstractContextManager[None]]


def checking_first(bundle: Bundle, check: Callable[[], None]) -> AbstractContextManager[None]:
    check()
    return nullcontext()


def verify_bundle(
    bundle: Bundle, policy: TrustPolicy, checking: Checking = checking_first
) -> Verified:
    """Verify a bundle. Raises Refused unless it is authentic, and `policy` trusts its signer.

    An authentic bundle can still hold unexpected results, so check `as_expected` too.
    """
    # 1. A trusted signer signed SHA256SUMS.
    listing = read_document(bundle, sealing.SUMS)
    signer = find_signer(bundle, listing, policy)
    try:
        files = PinnedFiles(bundle, sealing.parse_sums(listing))
    except Malformed as error:
        raise refusal(bundle, sealing.SUMS, str(error)) from None

    # 2. The bundle holds exactly the files that it lists. The later steps need not wait for the
    # hashes, since `files` checks each file that they read.
    ignored = [*bundle.outside, *_check_names(files)]
    with checking(bundle, partial(_check_hashes, files)):
        return _verify_listed(files, signer, listing, ignored)


def _verify_listed(
    files: PinnedFiles, signer: Signer, listing: bytes, ignored: list[str]
) -> Verified:
    # 3. Those files name the same signer, and agree with each other.
    key = sealing_key(files, signer)
    release = _read_release(files, key)
    evidence = examine(files, release.platform, is_rerun=release.rerun_of is not None)
    compared = None
    if release.rerun_of and release.compared:
        compared = compare_with_original(files, evidence, release.rerun_of)
    elif evidence.is_ported:
        cause = f"it is for {release.platform}, which neither its plan nor an original explains"
        raise files.refusal(sealing.RELEASE, cause)

    # 4. The signer's key, or their sealing key, signed each statement that follows from the files.
    _check_statements(files, key, evidence, release, compared)

    # 5. The only other files are the README, the report and the export for in-toto-verify.
    for path in (sealing.README, sealing.REPORT, *intoto_layout.export_paths(key)):
        files.account_for(path)
    for path in files.sums:
        if path not in files.accounted:
            raise files.refusal(path, "nothing in the plan, locks or verdicts accounts for it")

    # 6. That export is exactly what samerun writes, so in-toto-verify will run no other command.
    _check_export(files, key, evidence)

    return Verified(
        **vars(evidence),
        signer=signer,
        sealing_key=key,
        release=release,
        compared=compared,
        listing=listing,
        ignored=ignored,
        files=files,
    )


def _check_names(files: PinnedFiles) -> list[str]:
    """Check that the files are exactly those in SHA256SUMS. Returns the clutter that it ignored."""
    bundle = files.bundle
    unlisted = bundle.sizes.keys() - {sealing.SUMS, sealing.SIGNATURE}
    for path in files.sums:
        name = sealing.nfc(path)
        if name not in unlisted:
            raise damaged(bundle, path, f"it is missing, though {sealing.SUMS} lists it")
        unlisted.remove(name)
    for name in sorted(unlisted):
        if not sealing.is_clutter(name):
            cause = f"it was added: {sealing.SUMS} does not list it"
            raise refusal(bundle, name, cause, "If it is yours, move it out of the bundle.")
    return sorted(unlisted)


def _check_hashes(files: PinnedFiles) -> None:
    bundle = files.bundle
    for path, sha256 in files.sums.items():
        if hash_file(bundle, path) != sha256:
            if converted := conversion(bundle.chunks(sealing.nfc(path)), sha256):
                raise refusal(bundle, path, converted, KEEP_LINE_ENDS)
            raise files.changed(path)


def _read_release(files: PinnedFiles, signer: PublicKey) -> ReleasePredicate:
    with files.blaming(sealing.RELEASE):
        match parse_json(dsse.unwrap(files.read(sealing.RELEASE), signer)):
            case {"predicateType": statements.RELEASE, "predicate": predicate}:
                return parse(ReleasePredicate, json.dumps(predicate).encode())
            case {"predicateType": str(kind)} if kind.startswith("urn:samerun:release:"):
                raise NewerFormat(f"it is a {shown(kind)}, and this samerun reads format 1")
            case {"predicateType": kind}:
                raise Malformed(f"predicateType is {shown(kind)}, not {statements.RELEASE}")
        raise Malformed("it is not an in-toto statement")


def _check_statements(
    files: PinnedFiles,
    signer: PublicKey,
    evidence: BundleContents,
    release: ReleasePredicate,
    compared: RerunComparison | None,
) -> None:
    """Recompute each SBOM and statement, and require the bundle's copy to be the same."""
    for image in evidence.built_images.values():
        expect_bytes(files, f"{image.folder}/{sealing.SBOM}", canonical(bill_of_materials(image)))
    sums = {}
    for path, statement in statements.statements(evidence):
        _expect_signed(files, signer, path, statement)
        sums[path] = files.sums[path]
    due = statements.release_statement(
        evidence,
        sums,
        signer=signer.fingerprint,
        samerun=release.samerun,
        rerun_of=release.rerun_of,
        compared=compared.result if compared else None,
        cells_compared=compared.results if compared else {},
        across=compared.across.summary if compared and compared.across else None,
    )
    _expect_signed(files, signer, sealing.RELEASE, due)


def _check_export(files: PinnedFiles, signer: PublicKey, evidence: BundleContents) -> None:
    """Recompute the in-toto layout and links, and require the bundle's to be the same.

    Links matter too: if a link's file holds a layout, in-toto-verify runs that layout's commands.
    """
    _expect_signed(files, signer, sealing.LAYOUT, intoto_layout.root_layout(evidence, signer))
    for step, link in intoto_layout.links(evidence, files.sums, signer).items():
        _expect_signed(files, signer, intoto_layout.link_path(step, signer), link)


def _expect_signed(
    files: PinnedFiles, signer: PublicKey, path: str, due: Mapping[str, object]
) -> None:
    """Refuse the bundle unless the envelope at `path` is by `signer` and holds exactly `due`."""
    with files.blaming(path):
        payload = dsse.unwrap(files.read(path), signer)
        if payload != dsse.encode_payload(due):
            raise Malformed(departure(parse_json(payload), due))
