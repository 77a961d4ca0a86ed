"""A Podman of the tests' own, and ways to reach the Docker engine by TLS and by SSH."""

import getpass
import json
import os
import re
import shutil
import socket
import socketserver
import ssl
import subprocess
import threading
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from select import select

from support.processes import wait_until

DOCKER_SOCKET = os.environ.get("DOCKER_HOST", "/var/run/docker.sock").removeprefix("unix://")


def install_podman(folder):
    """Write a `podman` that keeps its settings and images in `folder`, and return its path."""
    settings, program = folder / ".config/containers", folder / "bin/podman"
    for each in (settings, program.parent):
        each.mkdir(parents=True, exist_ok=True)
    (settings / "policy.json").write_text('{"default": [{"type": "insecureAcceptAnything"}]}')
    (settings / "storage.conf").write_text(
        f'[storage]\ndriver = "overlay"\ngraphroot = "{folder}/images"\nrunroot = "{folder}/run"\n'
    )
    program.write_text(
        f"#!/bin/sh\nexport HOME={folder} CONTAINERS_STORAGE_CONF={settings}/storage.conf\n"
        f'PODMAN_IGNORE_CGROUPSV1_WARNING=1 exec {shutil.which("podman")} "$@"\n'
    )
    program.chmod(0o755)
    return program


class EngineProxy:
    """Stands between samerun and the Docker engine, until it is cut.

    It listens at `path`, or with `tls` on a port of the loopback. `edit` may change each request.
    `claims` replaces values in the engine's answers, with ones that are no longer.
    """

    def __init__(self, path=None, tls=None, edit=lambda request: request, claims=None):
        self._claims = claims or {}
        place, family = (str(path), socket.AF_UNIX) if path else (("127.0.0.1", 0), socket.AF_INET)
        self._sockets, self._tls, self._edit = (
            [socket.create_server(place, family=family)],
            tls,
            edit,
        )
        self.address = f"unix://{path}" if path else f"tcp://127.0.0.1:{self._port()}"
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cut()

    def _port(self):
        return self._sockets[0].getsockname()[1]

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._sockets[0].accept()[0]
                threading.Thread(target=self._copy, args=[client], daemon=True).start()

    def _copy(self, client):
        with suppress(OSError, ValueError), ExitStack() as stack:
            client = stack.enter_context(client)
            if self._tls:
                client = stack.enter_context(self._tls.wrap_socket(client, server_side=True))
            engine = stack.enter_context(socket.socket(socket.AF_UNIX))
            engine.connect(DOCKER_SOCKET)
            self._sockets += [client, engine]
            while True:
                source = select([client, engine], [], [])[0][0]
                if not (data := source.recv(2**16)):
                    return
                if source is client:
                    engine.sendall(self._edit(data))
                else:
                    client.sendall(self._with_claims(data))

    def _with_claims(self, answer):
        for key, value in self._claims.items():
            claim = f'"{key}":{json.dumps(value)}'.encode()
            for old in re.findall(rf'"{key}":(?:"\w*"|\d+)'.encode(), answer):
                answer = answer.replace(old, claim.ljust(len(old)))
        return answer

    def cut(self):
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        self._sockets[0].close()


@contextmanager
def described_engine(path, status=200, **claims):
    """Listen at `path` as an engine that only describes itself. The socket's file stays."""
    usual = {"ApiVersion": "1.41", "Version": "28", "Os": "linux", "Arch": "amd64"}
    description = json.dumps(usual | claims).encode()

    class Describer(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def log_message(self, *_):
            pass

        def do_GET(self):
            self.send_response_only(status)
            self.send_header("Content-Length", str(len(description)))
            self.end_headers()
            self.wfile.write(description)

    with socketserver.ThreadingUnixStreamServer(str(path), Describer) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def mutual_tls(folder):
    """Write Docker's ca.pem, cert.pem and key.pem, and return the server's side of them."""
    folder.mkdir()
    cert, key = folder / "cert.pem", folder / "key.pem"
    subprocess.run(
        [
            *("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=engine"),
            *("-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key),
            *("-addext", "keyUsage=digitalSignature,keyCertSign"),
        ],
        check=True,
        capture_output=True,
    )
    shutil.copy(cert, folder / "ca.pem")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=cert)
    context.load_cert_chain(cert, key)
    context.verify_mode = ssl.CERT_REQUIRED
    return context


@contextmanager
def ssh_server(folder):
    """Run OpenSSH's server on loopback. Yields its address, and a folder with an `ssh` for it."""
    (folder / "bin").mkdir(parents=True)
    for name in ("host", "user"):
        subprocess.run(["ssh-keygen", "-qN", "", "-t", "ed25519", "-f", folder / name], check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "bin/ssh").write_text(
        f"#!/bin/sh\nexec {shutil.which('ssh')} -F none -i {folder}/user "
        f'-o UserKnownHostsFile={folder}/known "$@"\n'
    )
    (folder / "bin/ssh").chmod(0o755)
    (folder / "config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nPidFile none\nStrictModes no\n"
        f"AuthorizedKeysFile {folder}/user.pub\nPasswordAuthentication no\n"
        # The user's own shell may be slow to start.
        f"SetEnv DOCKER_HOST=unix://{DOCKER_SOCKET} HOME={folder} "
        f"PATH={os.path.dirname(shutil.which('docker'))}:/usr/bin\n"
    )
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)

    def answers():
        with socket.socket() as caller:
            return server.poll() is not None or not caller.connect_ex(("127.0.0.1", port))

    with subprocess.Popen([shutil.which("sshd"), "-D", "-f", folder / "config"]) as server:
        try:
            wait_until(answers)
            yield f"ssh://{getpass.getuser()}@127.0.0.1:{port}", folder / "bin"
        finally:
            server.terminate()
