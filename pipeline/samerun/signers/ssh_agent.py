"""Sign with a key that ssh-agent holds, through OpenSSH's own programs."""

import subprocess
import tempfile
from pathlib import Path

from samerun.core.attest.signers import Credential
from samerun.core.attest.sshsig import NAMESPACE, SshKey
from samerun.errors import SamerunError
from samerun.host.process import START_SSH_AGENT
from samerun.signers.methods import new_sealing_key
from samerun.store.progress import Progress

_NO_AGENT = 2  # ssh-add's exit status
_AGENT_SECONDS = 60  # some agents first ask the user to unlock them


class SshAgentSigning:
    """An SSH key in the user's agent. Creating one checks that the agent has the key."""

    sigstore = None

    def __init__(self, key: SshKey, public_path: Path, progress: Progress) -> None:
        self.sealing_key = new_sealing_key()
        self.public_path = public_path
        self.short_name = key.fingerprint[:16]
        self._key = key
        self._progress = progress
        self._require_key_in_agent()

    def credential(self) -> Credential:
        return self._key

    def sign(self, sums: bytes) -> bytes:
        if self._key.is_hardware:
            self._progress.note("Touch your security key to sign the bundle.")
        else:
            self._progress.note("Asking ssh-agent to sign the bundle.")
        # Given a copy of the public key, ssh-keygen cannot turn to a private key beside it.
        with tempfile.TemporaryDirectory(prefix="samerun-", ignore_cleanup_errors=True) as folder:
            (copy := Path(folder, "key.pub")).write_bytes(f"{self._key.text}\n".encode())
            done = self._run(["ssh-keygen", "-q", "-Y", "sign", "-n", NAMESPACE, "-f", copy], sums)
        if done.returncode:
            said = " ".join(done.stderr.decode(errors="replace").split())
            raise SamerunError(
                f"No bundle was written, since ssh-agent did not sign with {self.public_path}: "
                f"{said}",
                "Try again, and confirm the signature if the agent or the key asks for that.",
            )
        return done.stdout.replace(b"\r\n", b"\n")  # older ssh-keygens cannot verify Windows' form

    def _require_key_in_agent(self) -> None:
        listed = self._run(["ssh-add", "-L"], b"", _AGENT_SECONDS)
        held = (line.split()[:2] for line in listed.stdout.decode(errors="replace").splitlines())
        if self._key.text.split() not in held:
            cause = "ssh-agent does not hold it"
            next_step = "Add the private key with `ssh-add`."
            if listed.returncode == _NO_AGENT:
                cause = "no ssh-agent answers"
                next_step = f"Start one with `{START_SSH_AGENT}`. {next_step}"
            if self._key.as_key_file:
                next_step += " Or give --key the private key."
            raise SamerunError(f"{self.public_path} is a public key, and {cause}.", next_step)

    def _run(
        self, command: list[str | Path], given: bytes, seconds: int | None = None
    ) -> subprocess.CompletedProcess[bytes]:
        try:
            return subprocess.run(command, input=given, capture_output=True, timeout=seconds)
        except FileNotFoundError:
            raise SamerunError(
                f"{self.public_path} is a public key, and signing with it needs {command[0]}.",
                "Install OpenSSH 8.2 or newer.",
            ) from None
        except subprocess.TimeoutExpired:
            problem = f"ssh-agent did not answer within {seconds} seconds."
            raise SamerunError(problem, "Check SSH_AUTH_SOCK, and unlock the agent.") from None
