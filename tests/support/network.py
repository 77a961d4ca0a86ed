"""A network with nothing but loopback, in which every server and proxy belongs to the test.

Each command gets a new network namespace. This file, run there as a script, opens the listeners,
hands them to the test's process and then becomes the command.
"""

import os
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from selectors import EVENT_READ, DefaultSelector
from typing import NamedTuple
from urllib.parse import urlsplit

# Any of them speaks HTTP, TLS and SOCKS 5, and a proxy answers for every host itself.
PORTS = (8000, 3128, 3129)  # by custom: a server, a proxy and another proxy


class Seen(NamedTuple):
    """A request, as its server saw it."""

    via: str  # "direct", or the kind and port of the proxy, as in "socks:3128"
    url: str
    headers: dict
    client_certificate: bool


class Certificates:
    """An authority in `ca` and in `folder`, with a server's and a client's certificate."""

    def __init__(self, root):
        def make(name, *options):
            command = ["openssl", "req", "-x509", "-nodes", "-subj", f"/CN={name}", "-newkey", "ec"]
            command += ["-pkeyopt", "ec_paramgen_curve:P-256", "-keyout", f"{name}.key"]
            command += ["-out", f"{name}.pem", *options]
            subprocess.run(command, cwd=root, check=True, capture_output=True)
            return root / f"{name}.pem", root / f"{name}.key"

        usage = ("-addext", "keyUsage=keyCertSign")
        self.ca, self.other_ca = make("ca", *usage)[0], make("other", *usage)[0]
        signed = ("-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE")
        names = "subjectAltName=DNS:localhost,DNS:mirror.test,IP:127.0.0.1"
        self.server = make("server", *signed, "-addext", names)
        self.client, self.key = make("client", *signed)
        self.client_with_key = root / "both.pem"
        self.client_with_key.write_bytes(self.client.read_bytes() + self.key.read_bytes())
        self.folder = root / "hashed"
        self.folder.mkdir()
        (self.folder / "ca.pem").write_bytes(self.ca.read_bytes())
        subprocess.run(["openssl", "rehash", self.folder], check=True)


def company_authority(folder):
    """Write a ca.pem like many companies', with no key usage, and return a server's context."""
    folder.mkdir()
    (folder / "empty.cnf").write_text("[req]\ndistinguished_name = names\n[names]\n")
    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "subjectAltName=IP:127.0.0.1"]
    for name, options in (("ca", ["-addext", "basicConstraints=CA:TRUE"]), ("server", signed)):
        command = ["openssl", "req", "-x509", "-config", "empty.cnf", "-newkey", "ed25519"]
        command += ["-nodes", "-subj", f"/CN={name}", "-keyout", f"{name}.key"]
        command += ["-out", f"{name}.pem", *options]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "server.pem", folder / "server.key")
    return context


class Network:
    """`answer(request)` returns a status, a body and headers. `seen` logs every request."""

    def __init__(self, certificates, isolate, answer):
        self.answer = answer
        self.seen = []
        self._isolate = isolate
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(*certificates.server)
        self._tls.load_verify_locations(certificates.ca)
        self._tls.verify_mode = ssl.CERT_OPTIONAL

    def run(self, command, folder, environment):
        """Run `command` with only the variables in `environment`. `seen` starts anew."""
        self.seen = []
        ours, theirs = socket.socketpair()
        opener = [sys.executable, "-I", __file__, theirs.fileno()]
        with ours:
            with theirs:
                process = subprocess.Popen(
                    [*map(str, [*self._isolate, *opener, *command])],
                    cwd=folder,
                    env={key: str(value) for key, value in environment.items()},
                    pass_fds=[theirs.fileno()],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    text=True,
                )
            listeners = socket.recv_fds(ours, 1, len(PORTS))[1]
        with self._accepting([socket.socket(fileno=each) for each in listeners]):
            said = process.communicate()[0]
        assert listeners, said
        return subprocess.CompletedProcess(command, process.returncode, said)

    @contextmanager
    def _accepting(self, listeners):
        def accept():
            while not done.is_set():
                for key, _ in selector.select(0.02):
                    connection = key.fileobj.accept()[0]
                    threading.Thread(target=self._serve, args=[connection], daemon=True).start()

        done, selector = threading.Event(), DefaultSelector()
        for listener in listeners:
            selector.register(listener, EVENT_READ)
        thread = threading.Thread(target=accept)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
            for each in (selector, *listeners):
                each.close()

    def _serve(self, connection, via="direct"):
        network, port = self, connection.getsockname()[1]

        class Handler(BaseHTTPRequestHandler):
            def do_CONNECT(self):
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                network._serve(self.connection.dup(), f"connect:{port}")

            def do_GET(self):
                secure = isinstance(self.connection, ssl.SSLSocket)
                origin = f"{'https' if secure else 'http'}://{self.headers['Host']}"
                proxied = bool(urlsplit(self.path).scheme)
                request = Seen(
                    f"{'https' if secure else 'http'}:{port}" if proxied else via,
                    self.path if proxied else origin + self.path,
                    dict(self.headers),
                    secure and bool(self.connection.getpeercert()),
                )
                network.seen.append(request)
                status, body, headers = network.answer(request)
                self.send_response(status)
                for name, value in {"Content-Length": len(body), **headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body * (self.command == "GET"))

            do_HEAD = do_GET

            def log_message(self, *_):
                pass

        with suppress(OSError), connection:
            first = connection.recv(1, socket.MSG_PEEK)
            if first == b"\x05":
                connection.recv(256)  # the greeting
                connection.sendall(b"\x05\x00")
                connection.recv(512)  # the address
                connection.sendall(b"\x05\x00\x00\x01" + bytes(6))
                self._serve(connection, f"socks:{port}")
            elif first == b"\x16":
                with self._tls.wrap_socket(connection, server_side=True) as secured:
                    Handler(secured, ("", 0), None)
            else:
                Handler(connection, ("", 0), None)


if __name__ == "__main__":
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    opened = [socket.create_server(("127.0.0.1", port), backlog=128) for port in PORTS]
    with socket.socket(fileno=int(sys.argv[1])) as parent:
        socket.send_fds(parent, [b"."], [each.fileno() for each in opened])
    os.execvp(sys.argv[2], sys.argv[2:])
