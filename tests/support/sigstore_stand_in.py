"""A private Sigstore instance, which real clients sign against and whose results they verify.

Each command gets a new network namespace. This file, run there as a script, serves until the
command ends.
"""

import json
import os
import re
import shlex
import socket
import subprocess
import sys
import threading
import time
from base64 import b64decode, b64encode
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import TCPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, ExtensionOID

HOST = "127.0.0.1"
PORTS = {"login": 8701, "token": 8702, "fulcio": 8703, "rekor": 8704, "timestamps": 8705}
URLS = {service: f"http://{HOST}:{port}" for service, port in PORTS.items()}
ECDSA = ec.ECDSA(hashes.SHA256())
# They would lead a client to another login, to a real browser or to a proxy.
FOREIGN = re.compile(
    r"CI|(GITHUB|ACTIONS|GITLAB|CI|GOOGLE|SIGSTORE)_.*|(BUILDKITE|CIRCLE).*|.*_ID_TOKEN"
    r"|BROWSER|(WAYLAND_)?DISPLAY|(?i:.*_proxy)"
)
TSA_SETTINGS = """\
[stamps]
serial = serial
signer_cert = tsa.pem
signer_key = tsa.key
signer_digest = sha256
digests = sha256
ess_cert_id_alg = sha256
default_policy = 1.3.6.1.4.1.57264.2
"""


def offline():
    """A command prefix for a network with nothing but loopback."""
    from support.surroundings import host_with  # the script must start without samerun

    return [*map(str, host_with("--unshare-net"))]


class StandIn:
    """New keys in `folder`. `config` is for sigstore-python, and `trusted_root` for cosign."""

    def __init__(self, folder, rekor=1, timestamps=True):
        assert rekor == 1 or (rekor == 2 and timestamps), "Rekor 2 gives no time of its own"
        self.folder, self.rekor = Path(folder).resolve(), rekor
        self.config = self.folder / "config.json"
        self.trusted_root = self.folder / "trusted_root.json"
        self.folder.mkdir(parents=True, exist_ok=True)
        keys = {n: ec.generate_private_key(ec.SECP256R1()) for n in ("ca", "ct", "tsa", "token")}
        keys["tsa_ca"], keys["rekor"] = (ec.generate_private_key(ec.SECP256R1()) for _ in "12")
        if rekor == 2:
            keys["rekor"] = ed25519.Ed25519PrivateKey.generate()
        for name, key in keys.items():
            pem = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, serialization.NoEncryption())
            (self.folder / f"{name}.key").write_bytes(pem)

        start = datetime.now(UTC) - timedelta(days=1)
        since = {"validFor": {"start": f"{start:%Y-%m-%dT%H:%M:%SZ}"}}
        certificates = {}
        for name, issuer in {"ca": "ca", "tsa_ca": "tsa_ca", "tsa": "tsa_ca"}.items():
            usage = None if name == issuer else ExtendedKeyUsageOID.TIME_STAMPING
            draft = _draft(name, keys[name].public_key(), issuer, keys[issuer], usage, start)
            certificates[name] = draft.sign(keys[issuer], hashes.SHA256())
            (self.folder / f"{name}.pem").write_bytes(certificates[name].public_bytes(Encoding.PEM))

        def authority(service, *names):
            chain = [{"rawBytes": _b64(certificates[n].public_bytes(Encoding.DER))} for n in names]
            subject = {"organization": "stand-in", "commonName": names[-1]}
            return {"subject": subject, "uri": URLS[service], "certChain": {"certificates": chain}}

        def log(service, key):
            kind = "PKIX_ED25519" if _is_ed25519(key) else "PKIX_ECDSA_P256_SHA_256"
            public = {"rawBytes": _b64(_public(key)), "keyDetails": kind} | since
            named = {"baseUrl": URLS[service], "logId": {"keyId": _b64(_key_id(key))}}
            return named | {"hashAlgorithm": "SHA2_256", "publicKey": public}

        def at(service, version=1):
            return [{"url": URLS[service], "majorApiVersion": version, "operator": "test"} | since]

        root = {
            "mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1",
            "certificateAuthorities": [authority("fulcio", "ca") | since],
            "timestampAuthorities": [authority("timestamps", "tsa", "tsa_ca") | since] * timestamps,
            "tlogs": [log("rekor", keys["rekor"])],
            "ctlogs": [log("fulcio", keys["ct"])],
        }
        signing = {
            "mediaType": "application/vnd.dev.sigstore.signingconfig.v0.2+json",
            "oidcUrls": at("login"),
            "caUrls": at("fulcio"),
            "rekorTlogUrls": at("rekor", rekor),
            "rekorTlogConfig": {"selector": "ANY"},
            "tsaUrls": at("timestamps") * timestamps,
            "tsaConfig": {"selector": "ANY"},
        }
        config = {"mediaType": "application/vnd.dev.sigstore.clienttrustconfig.v0.1+json"}
        self.config.write_text(json.dumps(config | {"trustedRoot": root, "signingConfig": signing}))
        self.trusted_root.write_text(json.dumps(root))
        (self.folder / "tsa.cnf").write_text(TSA_SETTINGS)
        (self.folder / "requests").write_text("")
        visit = "import sys, urllib.request; urllib.request.urlopen(sys.argv[1]).read()"
        browser = self.folder / "browser"
        browser.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -Ic "{visit}" "$1"\n')
        browser.chmod(0o755)

    def within(
        self, identity, issuer, *, repository=None, commit=None, login="ci", failing=None,
        token_seconds=300,
    ):  # fmt: skip
        """A command prefix. Behind it, `login` leads to `identity`, and `failing` answers 500."""
        assert login in ("ci", "browser", None) and failing in (*PORTS, None)
        claims = {"san": identity, "repository": repository, "commit": commit}
        settings = {"folder": str(self.folder), "rekor": self.rekor, "claims": claims}
        settings |= {"issuer": issuer, "login": login, "failing": failing, "seconds": token_seconds}
        return [*offline(), sys.executable, "-I", __file__, json.dumps(settings)]

    def requests(self):
        """The services that the last command asked, in order, and with every retry."""
        return (self.folder / "requests").read_text().split()


def _b64(data):
    return b64encode(data).decode()


def _canonical(value):
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def _sized(data, width=2):
    return len(data).to_bytes(width) + data


def _der(tag, data):
    size = len(data).to_bytes((len(data).bit_length() + 7) // 8 or 1)
    return bytes([tag] if len(data) < 128 else [tag, 128 + len(size)]) + size + data


def _is_ed25519(key):
    return isinstance(key, ed25519.Ed25519PrivateKey)


def _public(key):
    return key.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)


def _key_id(key):
    if _is_ed25519(key):  # as in a signed note, whose signer is named after the log's host
        return sha256(f"{HOST}\n\x01".encode() + key.public_key().public_bytes_raw()).digest()
    return sha256(_public(key)).digest()


def _draft(name, public, issuer, issuer_key, usage, start, life=timedelta(days=365)):
    """An unsigned certificate. Without `usage` it is an authority's."""
    names = [x509.Name.from_rfc4514_string(f"CN={n}" if n else "") for n in (issuer, name)]
    draft = x509.CertificateBuilder(*names, public, x509.random_serial_number())
    draft = draft.not_valid_before(start).not_valid_after(start + life)
    signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key())
    draft = draft.add_extension(signer, False)
    draft = draft.add_extension(x509.SubjectKeyIdentifier.from_public_key(public), False)
    may = x509.KeyUsage(bool(usage), *[False] * 4, not usage, not usage, False, False)
    draft = draft.add_extension(may, True)
    if not usage:
        return draft.add_extension(x509.BasicConstraints(True, None), True)
    critical = usage == ExtendedKeyUsageOID.TIME_STAMPING  # RFC 3161 demands it
    return draft.add_extension(x509.ExtendedKeyUsage([usage]), critical)


class _Handler(BaseHTTPRequestHandler):
    """Each service is a method, which returns JSON, bytes, or an address to redirect to."""

    def do_GET(self):
        service, self.url = self.server.service, urlsplit(self.path)
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with (FOLDER / "requests").open("a") as log:
            print(service, file=log)
        status, answer = 500, {"code": 500, "message": f"the {service} service is out of order"}
        if service != SETTINGS["failing"]:
            try:
                status, answer = 201 if service == "rekor" else 200, getattr(self, service)()
            except (AssertionError, KeyError, ValueError, jwt.PyJWTError) as error:
                status, answer = 400, {"code": 400, "message": repr(error)}
        self.send_response(302 if isinstance(answer, str) else status)
        if isinstance(answer, str):
            self.send_header("Location", answer)
        body = answer if isinstance(answer, bytes) else _canonical(answer)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass

    def login(self):
        if self.url.path == "/.well-known/openid-configuration":
            return {"authorization_endpoint": URLS["login"], "token_endpoint": URLS["token"]}
        asked = dict(parse_qsl(self.url.query))
        # The code carries the audience to the token endpoint.
        reply = urlencode({"code": asked["client_id"], "state": asked["state"]})
        return f"{asked['redirect_uri']}?{reply}"

    def token(self):
        now, claims = int(time.time()), SETTINGS["claims"]
        # As with real issuers, the token's subject is not the name in the certificate.
        claims = claims | {"sub": "subject-1", "iat": now, "exp": now + SETTINGS["seconds"]}
        if "://" not in claims["san"]:
            claims |= {"email": claims["san"], "email_verified": True}
        if self.command == "GET":
            assert self.headers.get("Authorization", "").lower() == "bearer runner-secret"
            claims |= {
                "iss": SETTINGS["issuer"],
                "aud": dict(parse_qsl(self.url.query))["audience"],
            }
            return {"value": jwt.encode(claims, KEYS["token"], "ES256")}
        claims |= {"iss": URLS["login"], "aud": dict(parse_qsl(self.body.decode()))["code"]}
        claims |= {"federated_claims": {"connector_id": SETTINGS["issuer"]}}
        return dict.fromkeys(
            ["access_token", "id_token"], jwt.encode(claims, KEYS["token"], "ES256")
        )

    def fulcio(self):
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        claims = jwt.decode(token, KEYS["token"].public_key(), ["ES256"], audience="sigstore")
        issuer = claims.get("federated_claims", {}).get("connector_id", claims["iss"])
        asked = b64decode(json.loads(self.body)["certificateSigningRequest"])
        public, now = x509.load_pem_x509_csr(asked).public_key(), datetime.now(UTC)
        usage, life = ExtendedKeyUsageOID.CODE_SIGNING, timedelta(minutes=10)
        draft = _draft(None, public, "ca", KEYS["ca"], usage, now, life)
        kind = x509.RFC822Name if "email" in claims else x509.UniformResourceIdentifier
        draft = draft.add_extension(x509.SubjectAlternativeName([kind(claims["san"])]), True)
        facts = {1: issuer, 8: issuer, 12: claims["repository"], 13: claims["commit"]}
        for number, text in facts.items():
            if text:
                oid = x509.ObjectIdentifier(f"1.3.6.1.4.1.57264.1.{number}")
                value = text.encode() if number == 1 else _der(12, text.encode())  # 1 predates DER
                draft = draft.add_extension(x509.UnrecognizedExtension(oid, value), False)

        # RFC 6962: the CT log signs the certificate as it is without the log's own extension.
        unlogged = draft.sign(KEYS["ca"], hashes.SHA256()).tbs_certificate_bytes
        when = int(now.timestamp() * 1000).to_bytes(8)
        signed = b"\0\0" + when + b"\0\1" + _key_id(KEYS["ca"]) + _sized(unlogged, 3) + b"\0\0"
        sct = b"\0" + _key_id(KEYS["ct"]) + when + b"\0\0\4\3"
        scts = _der(4, _sized(_sized(sct + _sized(KEYS["ct"].sign(signed, ECDSA)))))
        oid = ExtensionOID.PRECERT_SIGNED_CERTIFICATE_TIMESTAMPS
        draft = draft.add_extension(x509.UnrecognizedExtension(oid, scts), False)
        leaf = draft.sign(KEYS["ca"], hashes.SHA256()).public_bytes(Encoding.PEM).decode()
        chain = {"certificates": [leaf, (FOLDER / "ca.pem").read_text()]}
        return {"signedCertificateEmbeddedSct": {"chain": chain}}

    def rekor(self):
        version, key, entry = SETTINGS["rekor"], KEYS["rekor"], json.loads(self.body)
        assert self.url.path == f"/api/v{version}/log/entries"
        if version == 2:
            asked = entry["hashedRekordRequestV002"]
            data = {"algorithm": "SHA2_256", "digest": asked["digest"]}
            spec = {"hashedRekordV002": {"data": data, "signature": asked["signature"]}}
            entry = {"apiVersion": "0.0.2", "kind": "hashedrekord", "spec": spec}
        assert entry["kind"] == "hashedrekord"
        # Every entry is the second of two leaves, so that its proof is not empty.
        body, log_id = _canonical(entry), _key_id(key)
        first, leaf = sha256(b"\0").digest(), sha256(b"\0" + body).digest()
        root = sha256(b"\1" + first + leaf).digest()
        note = f"{HOST}{' - 1' * (version == 1)}\n2\n{_b64(root)}\n"
        signature = key.sign(note.encode(), *[ECDSA] * (version == 1))
        checkpoint = f"{note}\n\N{EM DASH} {HOST} {_b64(log_id[:4] + signature)}\n"
        if version == 2:
            proof = {"logIndex": "1", "treeSize": "2", "checkpoint": {"envelope": checkpoint}}
            return {
                "logIndex": "1",
                "logId": {"keyId": _b64(log_id)},
                "kindVersion": {"kind": "hashedrekord", "version": "0.0.2"},
                "inclusionProof": proof | {"rootHash": _b64(root), "hashes": [_b64(first)]},
                "canonicalizedBody": _b64(body),
            }
        logged = {"body": _b64(body), "logID": log_id.hex(), "logIndex": 1}
        logged["integratedTime"] = int(time.time())
        proof = {"logIndex": 1, "treeSize": 2, "checkpoint": checkpoint}
        proof |= {"rootHash": root.hex(), "hashes": [first.hex()]}
        promise = _b64(key.sign(_canonical(logged), ECDSA))
        logged["verification"] = {"inclusionProof": proof, "signedEntryTimestamp": promise}
        return {leaf.hex(): logged}

    def timestamps(self):
        (FOLDER / "query").write_bytes(self.body)
        command = ["openssl", "ts", "-reply", "-config", "tsa.cnf", "-section", "stamps"]
        command += ["-queryfile", "query"]
        return subprocess.run(command, cwd=FOLDER, check=True, capture_output=True).stdout


if __name__ == "__main__":
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    SETTINGS = json.loads(sys.argv[1])
    FOLDER = Path(SETTINGS["folder"])
    KEYS = {
        file.stem: serialization.load_pem_private_key(file.read_bytes(), None)
        for file in FOLDER.glob("*.key")
    }
    (FOLDER / "requests").write_text("")
    for service, port in PORTS.items():
        server = TCPServer((HOST, port), _Handler)
        server.service = service
        threading.Thread(target=server.serve_forever, daemon=True).start()
    variables = {name: value for name, value in os.environ.items() if not FOREIGN.fullmatch(name)}
    if SETTINGS["login"] == "ci":
        variables["GITHUB_ACTIONS"] = "true"
        variables["ACTIONS_ID_TOKEN_REQUEST_URL"] = f"{URLS['token']}/?api-version=2.0"
        variables["ACTIONS_ID_TOKEN_REQUEST_TOKEN"] = "runner-secret"
    elif SETTINGS["login"] == "browser":
        variables["BROWSER"] = str(FOLDER / "browser")
    # bubblewrap kills only this process when a test gives up, and the command must follow it.
    status = subprocess.call(["setpriv", "--pdeathsig=KILL", *sys.argv[2:]], env=variables)
    sys.exit(status if status >= 0 else 128 - status)
