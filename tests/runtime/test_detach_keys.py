"""Podman looks for the keys that detach in a container's input, which carries the user's files."""

import hashlib

import pytest

from support.project import GREETERS


@pytest.mark.container
@pytest.mark.parametrize("setting", ["ctrl-p,ctrl-q", "no such key"])
def test_no_bytes_detach_from_podman(greeters, podman, tmp_path, setting):
    """Podman refuses to attach with the second setting, which shows whether it is overridden."""
    settings = tmp_path / "containers.conf"
    settings.write_text(f'[engine]\ndetach_keys = "{setting}"\n')
    data = b"\x10\x11" * 2**19 + b"\x10"
    greeters.write("keys.bin", data)
    test = f"echo {hashlib.sha256(data).hexdigest()} keys.bin | sha256sum --check"
    check = f'[checks.c]\nsnapshots = "new"\ninputs = "keys.bin"\ncommand = ["sh", "-c", "{test}"]'
    greeters.plan(GREETERS, check)
    greeters.samerun("run", "--runtime", "podman", env={"CONTAINERS_CONF_OVERRIDE": settings})
