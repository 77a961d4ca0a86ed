"""Reach an engine through OpenSSH, so that the user's settings and agent apply."""

import shlex
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from io import BufferedReader
from typing import IO
from urllib.parse import unquote, urlsplit

from samerun.host.engines import beyond_ctrl_c
from samerun.host.process import find_program
from samerun.runtime.endpoints import Endpoint
from samerun.runtime.protocol import RuntimeName
from samerun.store.tree import CHUNK

LOG_IN_SECONDS = 25


class SshStream:
    """A `Stream` to the engine at an `ssh://` address. OpenSSH's complaints go to `said`."""

    def __init__(self, name: RuntimeName, endpoint: Endpoint, said: IO[bytes]) -> None:
        if not (program := find_program("ssh")):
            raise OSError("OpenSSH's `ssh` is not installed")
        self._ssh = subprocess.Popen(
            [program, *_arguments(name, endpoint)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=said,
            **beyond_ctrl_c(),
        )
        assert self._ssh.stdin and isinstance(self._ssh.stdout, BufferedReader)
        self._input, self._output = self._ssh.stdin, self._ssh.stdout

    def chunks(self) -> Iterator[bytes]:
        with self._output:
            while data := self._output.read1(CHUNK):
                yield data

    def write(self, data: bytes) -> None:
        self._input.write(data)
        self._input.flush()

    def close(self) -> None:
        self._ssh.terminate()
        with suppress(OSError):
            self._input.close()
        self._ssh.wait()


def _arguments(name: RuntimeName, endpoint: Endpoint) -> list[str]:
    url = urlsplit(endpoint.address)
    remote: list[str] = [name]
    if url.path.strip("/"):
        remote += ["--host" if name == RuntimeName.DOCKER else "--url", f"unix://{url.path}"]
    ssh = ["-T", "-o", "BatchMode=yes", "-o", f"ConnectTimeout={LOG_IN_SECONDS}"]
    options = {"-l": unquote(url.username or ""), "-p": url.port, "-i": endpoint.ssh_key}
    for flag, value in options.items():
        if value:
            ssh += [flag, str(value)]
    return [*ssh, "--", url.hostname or "", shlex.join([*remote, "system", "dial-stdio"])]
