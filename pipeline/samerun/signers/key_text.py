"""Read a file of keys as text, for those who sign and those who verify."""

from pathlib import Path

from samerun.errors import SamerunError
from samerun.store.atomic import read_at_most

MAX_KEY_FILE_BYTES = 8 * 2**20
CONFIG_ADVICE = "Get the instance's client trust configuration from whoever runs it."
PRIVATE_MARK = "PRIVATE KEY-----"


def read_key_text(path: Path, advice: str = "Check the path; samerun keygen makes a key.") -> str:
    """The text of a file of keys, however it was saved. `advice` is for a file that is missing."""
    try:
        data = read_at_most(path, MAX_KEY_FILE_BYTES + 1)
    except OSError as error:
        problem = f"{path} cannot be read: {error.strerror}."
        raise SamerunError(problem, advice) from None
    if len(data) > MAX_KEY_FILE_BYTES:
        problem = f"{path} is too large to hold keys: the limit is {MAX_KEY_FILE_BYTES >> 20} MiB."
        raise SamerunError(problem, "Check the path.")
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise SamerunError(f"{path} is UTF-16 text.", "Save it as UTF-8.")
    text = data.decode("utf-8-sig", "replace").replace("\r\n", "\n")
    # Among line feeds, a lone CR ends no line for OpenSSH, so what follows may be a comment.
    return text if "\n" in text else text.replace("\r", "\n")
