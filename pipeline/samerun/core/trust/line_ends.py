"""Recognise files whose line ends Git has converted. That explains a refusal, and excuses none."""

import hashlib
from collections.abc import Iterable

TO_CRLF = "its line ends were changed from LF to CRLF, as Git does with `core.autocrlf`"
TO_LF = "its line ends were changed from CRLF to LF, as Git does with `text=auto`"
KEEP_LINE_ENDS = (
    "Use the bundle's ZIP file. To keep the folder in Git, put the line `FOLDER/** -text` in a "
    ".gitattributes beside it, then unpack the ZIP file again and commit that."
)


def with_lf(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n")


def conversion(chunks: Iterable[bytes], sha256: str) -> str | None:
    """Say how a file's line ends were changed, if undoing that gives it the hash `sha256`."""
    as_lf, as_crlf, held = hashlib.sha256(), hashlib.sha256(), b""
    for chunk in chunks:
        data = held + chunk
        held = b"\r" if data.endswith(b"\r") else b""  # its LF may start the next chunk
        data = with_lf(data.removesuffix(held))
        as_lf.update(data)
        as_crlf.update(data.replace(b"\n", b"\r\n"))
    as_lf.update(held)
    as_crlf.update(held)
    return {as_lf.hexdigest(): TO_CRLF, as_crlf.hexdigest(): TO_LF}.get(sha256)
