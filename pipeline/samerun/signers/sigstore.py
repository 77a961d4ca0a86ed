"""Sign and verify with Sigstore, through sigstore-python. This needs the extra `sigstore`."""

import json
import logging
import shlex
import sys
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from sigstore import oidc
from sigstore.errors import VerificationError
from sigstore.models import Bundle, ClientTrustConfig, TrustedRoot
from sigstore.sign import Signer, SigningContext
from sigstore.verify import Verifier
from sigstore_models.trustroot import v1 as trustroot

from samerun.core.attest.certificates import Certificate
from samerun.core.attest.signers import Credential
from samerun.core.formats.document import Malformed
from samerun.core.text import without_secrets
from samerun.errors import SamerunError
from samerun.host.terminal import is_terminal
from samerun.signers.key_text import CONFIG_ADVICE, read_key_text
from samerun.signers.methods import new_sealing_key
from samerun.store.progress import Progress
from samerun.store.tls import lenient_urllib3

# Without a handler, Python would print the library's warnings, such as that it is offline.
logging.getLogger("sigstore").addHandler(logging.NullHandler())

_LONGEST_CAUSE = 300
_MOST_TIMESTAMPS = 32
_LOGIN_ADVICE = (
    "On GitHub, give the job the permission `id-token: write`. On GitLab, give it an id token "
    "called SIGSTORE_ID_TOKEN with the audience `sigstore`. Elsewhere, log in at a terminal."
)


class Instance:
    """One Sigstore instance's trusted root, against which signatures are checked offline."""

    def __init__(self, root: TrustedRoot, is_private: bool) -> None:
        self.is_private = is_private
        self._verifier = Verifier(trusted_root=root)

    @property
    def update_advice(self) -> str:
        """See `SigstoreRoot`. Any of the root's keys may have been replaced: a log's or a CA's."""
        start = "Your root of trust may lack a newer key."
        if self.is_private:
            return f"{start} Get the current --sigstore-config from the instance's operator."
        # After an installation with pipx or uv, the library's own program is not on PATH.
        command = [sys.executable, "-P", "-m", "sigstore", "plumbing", "update-trust-root"]
        return (
            f"{start} Update it with `{shlex.join(command)}`. "
            "If a private Sigstore signed the bundle, give its --sigstore-config."
        )

    def logged_time(self, message: bytes, signature: bytes, certificate: bytes) -> datetime:
        """See `SigstoreRoot`."""
        problems = []
        # The library passes over a false time if a true one is there too, and does not say which
        # was which. So each is tried alone.
        try:
            # It also reads other spellings of the keys, so its own spelling is what gets split.
            for document in _with_one_time(json.loads(Bundle.from_json(signature).to_json())):
                try:
                    bundle = Bundle.from_json(json.dumps(document))
                    self._verifier.verify_artifact(message, bundle, _Exactly(certificate))
                except VerificationError as error:
                    problems.append(error)
                else:
                    return _only_time(bundle, document)
        except Exception as error:  # for a malformed file, it lets its parsers' errors through
            raise Malformed(_cause(error)) from None
        raise Malformed(_cause(problems[0]) if problems else "it has no attested time")


def trusted_instance(config: Path | None) -> Instance:
    """The instance that the file `config` describes, or else the public one. It uses no network."""
    if config is None:
        with _explaining("Sigstore's public root cannot be loaded", "Give --sigstore-config."):
            return Instance(ClientTrustConfig.production(offline=True).trusted_root, False)
    text = read_key_text(config, CONFIG_ADVICE)
    with _explaining(f"{config} is not a Sigstore configuration", CONFIG_ADVICE):
        # A verifier needs only the trusted root, which cosign's users have as a file of its own.
        document = json.loads(text)
        root = trustroot.TrustedRoot.from_json(json.dumps(document.get("trustedRoot", document)))
        return Instance(TrustedRoot(root), True)


class SigstoreSigning:
    """The identity of a CI job, or of a login in the browser.

    Creating one checks that there is a way to log in. The login itself waits until the cells have
    run, since a certificate lasts for only minutes.
    """

    public_path = None
    short_name = "sigstore"

    def __init__(self, config: Path | None, progress: Progress) -> None:
        self.sealing_key = new_sealing_key()
        self._progress = progress
        log = f"the log of the Sigstore in {config}" if config else "Sigstore's public log"
        progress.note(
            f"Your identity will enter {log}, and cannot be taken out of it: your e-mail address, "
            "or in CI the repository, workflow and commit. The bundle's files stay out of it."
        )
        text = read_key_text(config, CONFIG_ADVICE) if config else None
        if text is not None and '"signingConfig"' not in text and '"signing_config"' not in text:
            problem = f"{config} names no services to sign with. A trusted root can only verify."
            raise SamerunError(problem, CONFIG_ADVICE)
        if not _ambient_token() and not _can_log_in():
            problem = "--sigstore finds no identity of a CI job, and no browser or terminal."
            raise SamerunError(problem, _LOGIN_ADVICE)
        problem = f"{config} is no configuration for signing with Sigstore"
        with _explaining(
            problem if config else "Sigstore's public root cannot be fetched",
            CONFIG_ADVICE if config else "Check the network, and try again.",
        ):
            self._config = (
                ClientTrustConfig.production()
                if text is None
                else ClientTrustConfig.from_json(text)
            )
            self._context = SigningContext.from_trust_config(self._config)
            self.sigstore = Instance(self._config.trusted_root, config is not None)

    def credential(self) -> Credential:
        return self._login[1].subject

    def sign(self, sums: bytes) -> bytes:
        with _explaining("No bundle was written, since Sigstore did not log the signature"):
            return f"{self._login[0].sign_artifact(sums).to_json()}\n".encode()

    @cached_property
    def _login(self) -> tuple[Signer, Certificate]:
        token = _ambient_token() or self._browser_token()
        with _explaining("No bundle was written, since Sigstore gave no certificate"):
            signer = Signer(token, self._context)
            # The identity must be known before signing, and the library has no public way to it.
            return signer, Certificate.parse(signer._signing_cert().public_bytes(Encoding.DER))

    def _browser_token(self) -> oidc.IdentityToken:
        self._progress.note("Log in to sign the bundle.")
        # The library may prompt on standard output, which is kept for --json.
        with (
            _explaining("The login for Sigstore failed", _LOGIN_ADVICE),
            redirect_stdout(sys.stderr),
        ):
            return oidc.Issuer(self._config.signing_config.get_oidc_url()).identity_token()


class _Exactly:
    """A policy for the library that takes one certificate. Whose that may be, `core` decides."""

    def __init__(self, der: bytes) -> None:
        self._der = der

    def verify(self, cert: x509.Certificate) -> None:
        if cert.public_bytes(Encoding.DER) != self._der:
            raise VerificationError("it holds two different certificates")


def _with_one_time(document: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the signature with only the log's own time, then with only one timestamp each."""
    material = document["verificationMaterial"]
    (entry,) = material["tlogEntries"]
    stamps = material.get("timestampVerificationData", {}).get("rfc3161Timestamps", [])
    bare = {"certificate": material["certificate"], "tlogEntries": [entry]}
    if entry.get("inclusionPromise") and int(entry.get("integratedTime", 0)):
        yield document | {"verificationMaterial": bare}
        return
    for stamp in stamps[:_MOST_TIMESTAMPS]:
        times = {"timestampVerificationData": {"rfc3161Timestamps": [stamp]}}
        yield document | {"verificationMaterial": bare | times}


def _only_time(bundle: Bundle, document: dict[str, Any]) -> datetime:
    if stamps := bundle.verification_material.timestamp_verification_data:
        return stamps.rfc3161_timestamps[0].tst_info.gen_time.astimezone(UTC)
    (entry,) = document["verificationMaterial"]["tlogEntries"]
    return datetime.fromtimestamp(int(entry["integratedTime"]), UTC)


def _ambient_token() -> oidc.IdentityToken | None:
    with _explaining("The CI job has no identity for Sigstore", _LOGIN_ADVICE):
        found = oidc.detect_credential()
        return oidc.IdentityToken(found) if found else None


def _can_log_in() -> bool:
    try:
        return is_terminal(sys.stdin) or bool(webbrowser.get())
    except webbrowser.Error:
        return False


@contextmanager
def _explaining(
    problem: str, next_step: str = "Check the network, and try again."
) -> Iterator[None]:
    """Turn the library's errors, which have no common base class, into ours."""
    try:
        with lenient_urllib3():  # every call of the library that connects is in such a block
            yield
    except SamerunError:
        raise
    except Exception as error:
        raise SamerunError(f"{problem}: {_cause(error)}.", next_step) from None


def _cause(error: BaseException) -> str:
    said = " ".join((str(error) or str(error.__cause__ or "") or type(error).__name__).split())
    return without_secrets(said)[:_LONGEST_CAUSE].rstrip(".")
