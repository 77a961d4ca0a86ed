"""The documents that describe an image: its OCI config and manifest, and a listing of its files."""

from collections.abc import Sequence
from typing import Literal

from samerun.core.formats.digests import Digest, digest_of
from samerun.core.formats.document import Document, Model, Size, canonical
from samerun.core.formats.locks import ImageSpec

SPEC_LABEL = "samerun.spec"
MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"
ARCHITECTURES = {"linux-64": "amd64", "linux-aarch64": "arm64"}


class LayerListing(Model):
    """One layer of an image: its name, the digest and size of its tar, and the files in it."""

    name: str
    blob: Digest
    size: Size
    # By path: "<sha256>", "<sha256> executable" or "link to <target>". These are short strings
    # and not objects, because an image has thousands of files.
    files: dict[str, str]


class ImageListing(Document):
    """An image's `files.json`, which lists every layer and its files.

    `verify` recomputes the image's digest from it, and `compare` uses it to name files that differ.
    """

    format: Literal[1] = 1
    layers: list[LayerListing]


def oci_config(spec: ImageSpec, layer_digests: Sequence[str]) -> bytes:
    """Build an image's OCI config. It holds no timestamp, so its bytes are reproducible."""
    return canonical(
        {
            "architecture": ARCHITECTURES[spec.platform],
            "os": "linux",
            "config": {
                "Cmd": ["python3"],
                "Env": [f"{key}={value}" for key, value in sorted(spec.recipe.environment.items())],
                "Labels": {SPEC_LABEL: spec.digest()},
                "User": "1000:1000",
            },
            "rootfs": {"type": "layers", "diff_ids": list(layer_digests)},
        }
    )


def oci_manifest(config: bytes, layers: Sequence[tuple[str, int]]) -> bytes:
    """Build an image's OCI manifest, whose digest is the image's digest.

    `layers` holds the digest and size of each layer's uncompressed tar.
    """
    return canonical(
        {
            "schemaVersion": 2,
            "mediaType": MANIFEST_TYPE,
            "config": {
                "mediaType": "application/vnd.oci.image.config.v1+json",
                "digest": digest_of(config),
                "size": len(config),
            },
            "layers": [
                {
                    "mediaType": "application/vnd.oci.image.layer.v1.tar",
                    "digest": digest,
                    "size": size,
                }
                for digest, size in layers
            ],
        }
    )
