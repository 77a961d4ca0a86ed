"""Fixtures: a real ssh-agent, and SSH keys of every type in it."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from samerun.signers.choose import choose_signing
from samerun.store.progress import Progress

# OpenSSH's own software stand-in for a security key, from Debian's openssh-tests.
SOFT_TOKEN = "/usr/lib/openssh/regress/misc/sk-dummy/sk-dummy.so"
TYPES = {
    "alice": ["-t", "ed25519"],
    "bob": ["-t", "ed25519"],
    "mallory": ["-t", "ed25519"],
    "p256": ["-t", "ecdsa"],
    "p384": ["-t", "ecdsa", "-b", "384"],
    "p521": ["-t", "ecdsa", "-b", "521"],
    "rsa": ["-t", "rsa", "-b", "2048"],
    "ed25519-sk": ["-t", "ed25519-sk", "-w", SOFT_TOKEN],
    "ecdsa-sk": ["-t", "ecdsa-sk", "-w", SOFT_TOKEN, "-O", "application=ssh:other"],
}


class Agent:
    """An agent at `socket`. A key is made, and added to it, when it is first asked for."""

    def __init__(self, folder, socket):
        self.folder = folder
        self.environment = {"SSH_AUTH_SOCK": str(socket), "SSH_SK_PROVIDER": SOFT_TOKEN}

    def run(self, *command, **options):
        environment = os.environ | self.environment
        return subprocess.run(command, env=environment, capture_output=True, **options)

    def private(self, name):
        if not (path := self.folder / name).exists():
            comment = f"{name} at her café"
            self.run("ssh-keygen", *TYPES[name], "-N", "", "-C", comment, "-f", path, check=True)
            self.run("ssh-add", path, check=True)
        return path

    def public(self, name):
        return Path(f"{self.private(name)}.pub")

    def text(self, name):
        return " ".join(self.public(name).read_text().split()[:2])

    def signing(self, name):
        return choose_signing(self.public(name), False, None, Progress())

    def sign(self, name, message, namespace="samerun", *options):
        command = ["ssh-keygen", "-Y", "sign", "-n", namespace, "-f", self.public(name), *options]
        return self.run(*command, input=message, check=True).stdout


@pytest.fixture(scope="session")
def running_agent(tmp_path_factory):
    with tempfile.TemporaryDirectory() as short:  # a socket's path may have only 108 bytes
        command = ["ssh-agent", "-D", "-a", f"{short}/agent", "-P", SOFT_TOKEN]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            yield Agent(tmp_path_factory.mktemp("ssh"), f"{short}/agent")
            process.terminate()


@pytest.fixture
def agent(running_agent, monkeypatch):
    monkeypatch.setenv("SSH_AUTH_SOCK", running_agent.environment["SSH_AUTH_SOCK"])
    return running_agent
