"""The very commands of a bundle's README, run with no network."""

import re
import subprocess


def commands(files, tools):
    """Each line but the rerun's. `tools` says how each must start."""
    blocks = re.findall(r"^```sh\n(.*?)^```$", files["README.md"].decode(), re.M | re.S)
    lines = [line for line in "".join(blocks).splitlines() if not line.startswith("samerun rerun")]
    assert all(line.startswith(tool) for line, tool in zip(lines, tools, strict=True))
    return lines


def run(line, folder):
    command = ["unshare", "--map-root-user", "--net", "sh", "-c", line]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)
    assert done.returncode != 127 and "unshare:" not in done.stderr, done.stderr
    return done


def passing(lines, folder):
    """Whether each line succeeds, when someone runs them all without reading what they print."""
    return [run(line, folder).returncode == 0 for line in lines]
