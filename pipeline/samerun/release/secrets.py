"""Keep the signing key and Git logins out of a bundle, which is made to be published."""

import base64
import re
from collections.abc import Iterable, Iterator

from samerun.core.attest.signatures import SigningKey
from samerun.core.formats import bundle_paths
from samerun.core.plan.model import Plan
from samerun.errors import SamerunError
from samerun.store.tree import sliding_windows

_PASSWORD_IN_URL = re.compile(r"""://[^\s/:@"']*:[^\s/@"]+@""")
_USER_IN_URL = re.compile(r"https?://[^/]*@", re.IGNORECASE)
_PIECE = 20  # characters of Base64: 120 bits, too many to match by chance


class KeyWatch:
    """A scanner that looks for the signing key in the files that go into a bundle.

    It searches for the secret as raw bytes, hex and Base64, so it finds the key in any key file
    format and with any line wrapping. It also recognises the key's encrypted file.
    """

    def __init__(self, key: SigningKey) -> None:
        secret = key.secret
        self._needles = [secret, secret.hex().encode()]
        # Base64 encodes groups of three bytes, so the secret has three possible encodings. Each is
        # split into two pieces: if a line break falls inside one, the other still matches.
        for shift in range(3):
            encoded = base64.b64encode(secret[shift : shift + 30])
            self._needles += [encoded[:_PIECE], encoded[_PIECE:]]
        body = [line for line in key.encrypted.split() if len(line) >= 2 * _PIECE]
        self._needles += body[-1:]
        self._overlap = max(map(len, self._needles)) - 1

    def is_in(self, data: bytes) -> bool:
        return any(needle in data for needle in self._needles)

    def passing(self, path: str, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Yield the chunks of the file `path` unchanged, and raise if they contain the key."""
        for chunk, window in sliding_windows(chunks, self._overlap):
            if self.is_in(window):
                raise SamerunError(
                    f"{path} holds the signing key, and a bundle would publish it.",
                    "Keep the key outside the project and its inputs, then release again.",
                )
            yield chunk


def refuse_git_logins(plan: Plan) -> None:
    """Raise if a snapshot's URL holds a user name, token or password. `publish` frees none."""
    for name, snapshot in plan.snapshots.items():
        refuse_git_login(snapshot.git or "", f"{bundle_paths.PLAN}: the URL of {name!r}")


def refuse_git_login(url: str, name: str) -> None:
    """The same for one URL, which messages call `name`."""
    if _USER_IN_URL.match(url) or _PASSWORD_IN_URL.search(url):
        raise SamerunError(
            f"{name} holds a user name, token or password, and a bundle would publish it.",
            "Take it out, and let Git's credential helper supply it.",
        )
