"""A TUF repository that stands in for the one from which Sigstore's clients update their root."""

import json
import os
from datetime import UTC, datetime, timedelta

from securesystemslib.signer import CryptoSigner
from tuf.api.metadata import Metadata, MetaFile, Root, Snapshot, TargetFile, Targets, Timestamp

from support.network import PORTS, Certificates, Network
from support.surroundings import host_with


class TrustRepository:
    """A repository in `folder`. Its clients have only loopback, and take it for the public one."""

    URL = f"http://127.0.0.1:{PORTS[0]}"

    def __init__(self, folder):
        folder.mkdir()
        self._folder, self._files, self._version = folder, {}, 0
        self._signer = CryptoSigner.generate_ecdsa()
        self._expires = datetime.now(UTC).replace(microsecond=0) + timedelta(days=1)
        self._network = Network(Certificates(folder), host_with("--unshare-net"), self._answer)
        root = Root(expires=self._expires, consistent_snapshot=False)
        for role in root.roles:
            root.add_key(self._signer.public_key, role)
        self.root = folder / "root.json"
        self.root.write_bytes(self._signed(root))
        redirect = f"import sigstore.models\nsigstore.models.DEFAULT_TUF_URL = {self.URL!r}\n"
        (folder / "sitecustomize.py").write_text(redirect)

    def publish(self, trusted_root, signing_config):
        self._version += 1
        common = {"version": self._version, "expires": self._expires}
        documents = {"trusted_root.json": trusted_root, "signing_config.v0.2.json": signing_config}
        targets = Targets(**common)
        for name, document in documents.items():
            self._files[f"targets/{name}"] = data = json.dumps(document).encode()
            targets.targets[name] = TargetFile.from_data(name, data)
        snapshot = Snapshot(**common, meta={"targets.json": MetaFile(self._version)})
        timestamp = Timestamp(**common, snapshot_meta=MetaFile(self._version))
        for role in (targets, snapshot, timestamp):
            self._files[f"{role.type}.json"] = self._signed(role)

    def run_client(self, command, home):
        path = os.pathsep.join(filter(None, [str(self._folder), os.environ.get("PYTHONPATH")]))
        environment = {"HOME": home, "PATH": os.environ["PATH"], "PYTHONPATH": path}
        return self._network.run(command, home, environment)

    def _signed(self, role):
        metadata = Metadata(role)
        metadata.sign(self._signer)
        return metadata.to_bytes()

    def _answer(self, request):
        body = self._files.get(request.url.removeprefix(f"{self.URL}/"))
        return (200, body, {}) if body else (404, b"", {})
