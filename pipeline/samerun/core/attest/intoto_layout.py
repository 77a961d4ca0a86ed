"""Build the in-toto layout and links that let the standard `in-toto-verify` check a bundle.

That tool does not read statements, so these files are exported for it. Like the statements, they
are part of format 1.
"""

import re
from collections.abc import Mapping
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from samerun.core.attest.contents import BundleContents
from samerun.core.attest.signatures import PublicKey, parse_pem
from samerun.core.formats import sealing

STEPS = ("pin", "build", "run", "attest")

# The step that produces each top-level name in a bundle. Everything else belongs to `pin`.
_STEP_OF_TOP_NAME = {
    "images": "build",
    "builds": "build",
    "cells": "run",
    sealing.ATTESTATIONS: "attest",
    sealing.README: "attest",
    sealing.REPORT: "attest",
}
# in-toto skips these paths when it hashes a folder, so a REQUIRE rule for one would always fail.
_UNRECORDED = re.compile(r"\.link|(\.pyc|~|/\.git)(/|$)")


def link_path(step: str, signer: PublicKey) -> str:
    """The path of a step's link, under the file name that `in-toto-verify` looks for."""
    return f"{sealing.ATTESTATIONS}/{step}.{signer.fingerprint[:8]}.link"


def export_paths(signer: PublicKey) -> list[str]:
    """The paths of the layout and of every link."""
    return [sealing.LAYOUT, *(link_path(step, signer) for step in STEPS)]


def links(
    evidence: BundleContents, sums: Mapping[str, str], signer: PublicKey
) -> dict[str, dict[str, Any]]:
    """Build each step's link, by step name.

    Every file in `sums` is a product of exactly one step, except for the layout and links
    themselves.
    """
    products: dict[str, dict[str, dict[str, str]]] = {step: {} for step in STEPS}
    exported = set(export_paths(signer))
    for path, sha256 in sums.items():
        if path not in exported:
            step = _STEP_OF_TOP_NAME.get(path.partition("/")[0], "pin")
            products[step][path] = {"sha256": sha256}
    pinned = {path: products["pin"][path] for path in evidence.plan_files}
    return {
        step: {
            "_type": "link",
            "name": step,
            "command": [],
            "materials": {} if step == "pin" else pinned,
            "products": products[step],
            "byproducts": {},
            "environment": {},
        }
        for step in STEPS
    }


def root_layout(evidence: BundleContents, signer: PublicKey) -> dict[str, Any]:
    """Build the layout, which has `in-toto-verify` compare the files on disk with the links."""
    required = [*evidence.plan_files, *evidence.verdict_files]
    unlinked = [sealing.SUMS, sealing.SIGNATURE, sealing.LAYOUT, *sealing.CLUTTER]
    return {
        "_type": "layout",
        "expires": "2999-12-31T00:00:00Z",
        "readme": "Checks the files of a samerun bundle, not what its verdicts say.",
        "keys": {signer.fingerprint: _key(signer)},
        "steps": [
            {
                "_type": "step",
                "name": step,
                "pubkeys": [signer.fingerprint],
                "threshold": 1,
                "expected_command": [],
                "expected_materials": [_made_by("pin"), ["DISALLOW", "*"]],
                "expected_products": [["CREATE", "*"], ["DISALLOW", "*"]],
            }
            for step in STEPS
        ],
        # Only an inspection makes in-toto-verify look at the files on disk.
        "inspect": [
            {
                "_type": "inspection",
                "name": sealing.INSPECTION,
                "run": ["true"],
                "expected_materials": [
                    *(["REQUIRE", path] for path in required if not _UNRECORDED.search(path)),
                    *map(_made_by, STEPS),
                    *(["ALLOW", pattern] for pattern in unlinked),
                    ["DISALLOW", "*"],
                ],
                "expected_products": [],
            }
        ],
    }


def _made_by(step: str) -> list[str]:
    return ["MATCH", "*", "WITH", "PRODUCTS", "FROM", step]


def key_in(layout: object) -> PublicKey:
    """The key that `root_layout` has put into a layout. Raises ValueError if there is none."""
    keys = layout.get("keys") if isinstance(layout, dict) else None
    match list(keys.values()) if isinstance(keys, dict) else []:
        case [{"keytype": "ed25519", "keyval": {"public": str(public)}}]:
            return PublicKey.of(Ed25519PublicKey.from_public_bytes(bytes.fromhex(public)))
        case [{"keytype": "ecdsa", "keyval": {"public": str(public)}}]:
            return parse_pem(public)
    raise ValueError("it names no key")


def _key(key: PublicKey) -> dict[str, Any]:
    if isinstance(key.material, Ed25519PublicKey):
        kind, scheme, public = "ed25519", "ed25519", key.material.public_bytes_raw().hex()
    else:
        kind, scheme, public = "ecdsa", "ecdsa-sha2-nistp256", key.pem
    return {
        "keyid": key.fingerprint,
        "keytype": kind,
        "scheme": scheme,
        "keyval": {"public": public},
    }
