"""Check the addresses of a Dask scheduler and its workers.

Dask runs any code that it is sent, so every connection that is not on loopback must use mutual TLS.
"""

from importlib.util import find_spec
from urllib.parse import urlsplit

from samerun.core.formats.routes import is_loopback
from samerun.errors import SamerunError


def check_scheduler(address: str) -> None:
    """Raise unless `address` is acceptable for `--scheduler` and Dask is installed."""
    require_tls_off_loopback(address, "scheduler")
    if find_spec("distributed") is None:
        raise SamerunError(
            "--scheduler needs Dask.", "Install samerun with its extra: samerun[cluster]."
        )


def require_tls_off_loopback(address: str, role: str) -> None:
    """Raise unless `address` is on loopback or uses TLS. `role` is "scheduler" or "worker"."""
    try:
        parts = urlsplit(address if "://" in address else f"tcp://{address}")
        if not (parts.hostname and parts.port and parts.scheme in ("tcp", "tls")):
            raise ValueError
    except ValueError:
        raise SamerunError(
            f"{address} is not the address of a Dask {role}.", "Write it like tls://HOST:8786."
        ) from None
    if parts.scheme != "tls" and not is_loopback(parts.hostname):
        raise SamerunError(
            f"The {role} {address} is not on loopback, and does not use TLS.",
            "Start the cluster with --protocol tls, and give this client Dask's "
            "distributed.comm.tls settings: docs/how-to/cluster.md shows how.",
        )
