"""Accept the certificate authorities that pip accepts.

From Python 3.13 on, most clients demand that a certificate follows RFC 5280 to the letter, and
many companies' authorities do not. pip makes no such demand. The chain of signatures, the dates
and the host name are checked all the same.
"""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager


def lenient(context: ssl.SSLContext) -> ssl.SSLContext:
    """Turn off the strict checks in `context`, and return it."""
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


@contextmanager
def lenient_urllib3() -> Iterator[None]:
    """Turn them off for the connections that urllib3 opens during the block.

    Docker's and Sigstore's libraries connect through it, and take no context from their caller.
    """
    from urllib3.util import ssl_  # noqa: PLC0415 (slow to import)

    flags = vars(ssl_)
    before = flags.get("VERIFY_X509_STRICT")
    flags["VERIFY_X509_STRICT"] = 0
    try:
        yield
    finally:
        if before:  # or else an enclosing block, or one in another thread, restores it
            flags["VERIFY_X509_STRICT"] = before
