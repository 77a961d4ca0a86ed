"""Decide who signed a bundle, and whether the verifier's policy trusts them.

A key file signs SHA256SUMS and every statement. An SSH key or a Sigstore identity signs only
SHA256SUMS, which lists the signer's name and the throw-away key that signed the statements.
"""

import base64
import re
import shlex
from collections.abc import Callable
from contextlib import suppress

from samerun.core.attest import dsse, intoto_layout, sshsig
from samerun.core.attest.signatures import PublicKey, parse_pem
from samerun.core.attest.signers import Logged, Signer
from samerun.core.formats import sealing
from samerun.core.formats.attestation import SignerClaim
from samerun.core.formats.digests import SHA256_PATTERN
from samerun.core.formats.document import Malformed, parse_json
from samerun.core.text import printable, short_list
from samerun.core.trust.damage import KEEP_LINE_ENDS, TO_CRLF, find_damage, with_lf
from samerun.core.trust.files import DAMAGED, Bundle, PinnedFiles, damaged, read_document, refusal
from samerun.core.trust.policy import TrustPolicy
from samerun.errors import Refused

_ASK_THE_SIGNER = "Ask the signer for their public key for --trust. Never take it from the bundle."
_LONGEST_BARE_SIGNATURE = 256  # a key file's signature is bare bytes, and may start with anything


def find_signer(bundle: Bundle, sums: bytes, policy: TrustPolicy) -> Signer:
    """Return who signed `sums`, the bytes of SHA256SUMS, if `policy` allows. Or raise Refused."""
    if bundle.sizes.get(sealing.SIGNATURE, 0) > sealing.MAX_SIGNATURE_BYTES:
        raise damaged(bundle, sealing.SIGNATURE, "it is too large to be a signature")
    signature = read_document(bundle, sealing.SIGNATURE)
    try:
        if signature.startswith(sshsig.BEGIN):
            return _ssh_signer(bundle, sums, sshsig.SshSignature.parse(signature), policy)
        if len(signature) > _LONGEST_BARE_SIGNATURE and signature.lstrip().startswith(b"{"):
            return _sigstore_signer(bundle, sums, signature, policy)
    except Malformed as error:
        raise damaged(bundle, sealing.SIGNATURE, str(error)) from None
    return _key_file_signer(bundle, sums, signature, policy)


def sealing_key(files: PinnedFiles, signer: Signer) -> PublicKey:
    """The key that must have signed the statements. Refuses a bundle that names another signer."""
    named = files.parse(SignerClaim, sealing.SIGNER) if sealing.SIGNER in files.sums else None
    if named != signer.claim:
        cause = f"it is by {signer}, who is not the signer that the bundle's own files name"
        next_step = "Someone has signed another's bundle as their own. Do not rely on it."
        raise files.refusal(sealing.SIGNATURE, cause, next_step)
    if isinstance(signer.credential, PublicKey):
        return signer.credential
    with files.blaming(sealing.SEALING_KEY):
        text = files.read(sealing.SEALING_KEY).decode(errors="replace")
        if (key := parse_pem(text)).pem != text:  # stock tools must not find another key in it
            raise Malformed("it holds more than one key in samerun's form")
    return key


def _key_file_signer(bundle: Bundle, sums: bytes, signature: bytes, policy: TrustPolicy) -> Signer:
    keys = [_key_in_layout(bundle)] if policy.takes_anyone else policy.key_files()
    claimed = _claimed_fingerprint(bundle) if len(keys) > 1 else None
    for key in sorted(keys, key=lambda key: key.fingerprint != claimed):
        if key.signed(sums, signature):
            return _holder(bundle, key, policy)
    if sealing.SIGNER in bundle.sizes:
        cause = f"it is no SSH or Sigstore signature, though {sealing.SIGNER} calls for one"
        raise damaged(bundle, sealing.SIGNATURE, cause)
    if damage := find_damage(bundle, sums, signature, keys):
        raise damage
    claimed = _claimed_fingerprint(bundle)
    raise _untrusted(bundle, policy, f" (the bundle claims the key {claimed})" if claimed else "")


def _ssh_signer(
    bundle: Bundle, sums: bytes, signature: sshsig.SshSignature, policy: TrustPolicy
) -> Signer:
    if signature.namespace != sshsig.NAMESPACE:
        purpose = f"its namespace is {signature.namespace[:100]!r}, and not {sshsig.NAMESPACE!r}"
        raise Malformed(f"it was made for another purpose: {purpose}")
    _require_cover(bundle, sums, signature.covers)
    return _holder(bundle, signature.key, policy)


def _sigstore_signer(bundle: Bundle, sums: bytes, signature: bytes, policy: TrustPolicy) -> Signer:
    # The parser of certificates is slow to import, and most bundles have none.
    from samerun.core.attest.certificates import read_sigstore_signature  # noqa: PLC0415

    certificate, value = read_sigstore_signature(signature)
    _require_cover(bundle, sums, lambda message: certificate.key.signed(message, value))
    subject = certificate.subject
    if policy.takes_anyone:
        return Signer(subject, is_trusted=False)
    if subject not in policy.identities or not policy.sigstore:
        options = shlex.join(["--identity", subject.identity, "--issuer", subject.issuer])
        cause = f"no trusted identity made this signature (the bundle claims {options})"
        given = short_list(f"{name} (issuer {issuer})" for name, issuer in policy.identities)
        next_step = "Ask the signer for their identity and issuer. Both must match exactly."
        if given:
            next_step += printable(f" You gave {given}.")
        raise refusal(bundle, sealing.SIGNATURE, cause, next_step)
    try:
        time = policy.sigstore.logged_time(sums, signature, certificate.der)
    except Malformed as error:
        next_step = f"{policy.sigstore.update_advice} If it is still refused: {DAMAGED}"
        cause = f"Sigstore does not vouch for it: {error}"
        raise refusal(bundle, sealing.SIGNATURE, cause, next_step) from None
    logged = Logged(time, certificate.repository, certificate.commit)
    return Signer(subject, subject.identity, logged=logged)


def _require_cover(bundle: Bundle, sums: bytes, covers: Callable[[bytes], bool]) -> None:
    if covers(sums):
        return
    if b"\r\n" in sums and covers(with_lf(sums)):
        raise refusal(bundle, sealing.SUMS, TO_CRLF, KEEP_LINE_ENDS)
    cause = f"it is not what {sealing.SIGNATURE} signs: one was changed, or is another bundle's"
    raise damaged(bundle, sealing.SUMS, cause)


def _holder(bundle: Bundle, key: PublicKey | sshsig.SshKey, policy: TrustPolicy) -> Signer:
    if policy.takes_anyone:
        return Signer(key, is_trusted=False)
    if signer := policy.holder_of(key):
        return signer
    if objections := policy.objections_to(key):
        cause = f"it is by the {key}, which may not sign bundles: {objections[0]}"
        next_step = "If you trust that key with bundles, change the line, or add one for it."
        raise refusal(bundle, sealing.SIGNATURE, cause, next_step)
    raise _untrusted(bundle, policy, f" (it is by the {key})")


def _untrusted(bundle: Bundle, policy: TrustPolicy, hint: str) -> Refused:
    if policy.is_empty and not policy.takes_anyone:
        problem = f"{bundle.label}: no key is trusted: --trust is missing."
        return Refused(printable(problem), _ASK_THE_SIGNER)
    next_step = "\n".join([*policy.warnings, _ASK_THE_SIGNER])
    cause = f"no trusted key made this signature{hint}"
    return refusal(bundle, sealing.SIGNATURE, cause, next_step)


def _key_in_layout(bundle: Bundle) -> PublicKey:
    """The key that the bundle names as its signer's. With it, the bundle can only prove whole."""
    try:
        layout = dsse.read_envelope(read_document(bundle, sealing.LAYOUT))
        return intoto_layout.key_in(parse_json(base64.b64decode(layout.payload)))
    except ValueError:
        raise damaged(bundle, sealing.LAYOUT, "it names no key") from None


def _claimed_fingerprint(bundle: Bundle) -> str | None:
    """The key id in the release statement, which is unverified."""
    with suppress(Malformed, Refused):
        keyid = dsse.read_envelope(read_document(bundle, sealing.RELEASE)).signatures[0].keyid
        if re.fullmatch(SHA256_PATTERN, keyid or ""):
            return keyid
    return None
