"""Sockets that stay within this machine."""

import socket
import sys


def private_socket_pair() -> tuple[socket.socket, socket.socket]:
    """Two sockets that are connected to each other, and to nothing else."""
    one, other = socket.socketpair()
    # On Windows they meet at a loopback port, where Python before 3.11.10 takes any caller.
    if sys.platform == "win32" and (
        one.getpeername() != other.getsockname() or one.getsockname() != other.getpeername()
    ):
        one.close()
        other.close()
        raise ConnectionError("another program connected in samerun's place")
    return one, other


def unix_family() -> socket.AddressFamily:
    """The family of Unix sockets. Raises `OSError` on a host without them."""
    if sys.platform == "win32":
        raise OSError("Python has no Unix sockets on Windows, so name a pipe with npipe://")
    return socket.AF_UNIX
