"""Count the API tokens that `release` would see in much-used projects, which should have none.

    python benchmarks/tokens.py

Prints the figures of docs/reference/secrets.md. It reads the sdists of projects.toml, and runs none
of their code.
"""

import tempfile
import time
import tomllib
from pathlib import Path

from common import unpack_sdist
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from samerun.core.attest.signatures import SigningKey
from samerun.release.scanning import Scanner
from samerun.release.secrets import KeyWatch
from samerun.reporting.secrets import TOKEN
from samerun.store.tree import read_chunks


def main() -> None:
    projects = tomllib.loads(Path(__file__).with_name("projects.toml").read_text())["projects"]
    files = size = alarms = 0
    seconds = 0.0
    for name, project in projects.items():
        with tempfile.TemporaryDirectory() as scratch:
            top = unpack_sdist(name, project["version"], project["sha256"], Path(scratch))
            scanner = Scanner(KeyWatch(SigningKey(Ed25519PrivateKey.generate())), Path(scratch))
            started = time.process_time()
            for file in filter(Path.is_file, sorted(top.rglob("*"))):
                path, length = str(file.relative_to(top)), file.stat().st_size
                with file.open("rb") as stream:
                    secrets = scanner.scan(path, length, read_chunks(stream))
                files += 1
                size += length
                for secret in secrets:
                    if secret.kind == TOKEN:
                        alarms += 1
                        print(name, path, secret.member, secret.line, secret.source, flush=True)
            seconds += time.process_time() - started
    print(f"{len(projects)} projects, {files:,} files, {size / 1e6:.0f} MB: {alarms} tokens")
    print(f"The search for all kinds of secrets took {seconds:.0f} s of processor time.")


if __name__ == "__main__":
    main()
