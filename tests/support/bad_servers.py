"""Ways for a `LoopbackIndex` to fail, as values for its `interfere`, and a port that refuses."""

import socket
import time
from contextlib import contextmanager, suppress


@contextmanager
def refusing_url():
    """The address of a port that is ours, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}/index/"


def silent(handler):
    with suppress(OSError):
        handler.rfile.read()  # until the client leaves
    return True


def trickling(start):
    def interfere(handler):
        with suppress(OSError):
            handler.wfile.write(start)
            for _ in range(6000):
                handler.wfile.write(b"x")
                time.sleep(0.02)
        return True

    return interfere


def answering(status, body=b"", content_type="text/html"):
    """With no Content-Length, so that the body ends with the connection."""

    def interfere(handler):
        with suppress(OSError):
            handler.send_response(status)
            handler.send_header("Content-Type", content_type)
            handler.end_headers()
            handler.wfile.write(body)
        return True

    return interfere


TRICKLING_HEADERS = trickling(b"HTTP/1.0 200 OK\r\nServer: ")
TRICKLING_BODY = trickling(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n")
